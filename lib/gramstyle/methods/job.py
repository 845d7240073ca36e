"""The inputs of a method, and the loop that runs autoencoders over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from gramstyle.affine import Affine
from gramstyle.networks import Autoencoder
from gramstyle.pipeline.backend import Backend
from gramstyle.pipeline.mixing import Fit, StyleMixture
from gramstyle.pipeline.padded_image import PaddedImage
from gramstyle.pipeline.regions import RegionMoments
from gramstyle.pipeline.tiling import TiledAutoencoder


@dataclass(frozen=True)
class Stage:
    """One pass of an image through an autoencoder.

    Attributes:
        network: The autoencoder.
        fit: Computes the maps from the content's and a style's moments. Default: `network.fit`.
        style_network: Encodes the styles. Default: `network`.
    """

    network: Autoencoder
    fit: Fit | None = None
    style_network: Autoencoder | None = None


@dataclass(frozen=True)
class Job:
    """What a method receives.

    Attributes:
        content: The images to stylize. The method may overwrite their pixels.
        mixture: The styles, and their assignment to the content's regions.
        backend: The device, the dtype and the weights.
        strength: From 0 to 1.
        watch: Receives intermediate (N, 3, H, W) results.
    """

    content: PaddedImage
    mixture: StyleMixture
    backend: Backend
    strength: float
    watch: Callable[[Tensor], None]

    def load(self, model: str) -> Any:
        """Return the frozen model of this name, prepared by the backend."""
        return self.backend.load(model)

    def fit_maps(
        self, fit: Fit, content_moments: RegionMoments, style_moments: Sequence[RegionMoments]
    ) -> list[list[Affine]]:
        """Return, per content region, the maps from `fit`, mixed and at the job's strength."""
        maps = self.mixture.fit_maps(fit, content_moments, style_moments)
        if self.strength == 1:
            return maps
        return [[affine.weakened(self.strength) for affine in region_maps] for region_maps in maps]

    def through(self, stages: Sequence[Stage]) -> Tensor:
        """Pass the content through `stages` in order, and return the (N, 3, H, W) pixels."""
        pixels = self.content.pixels
        for stage in stages:
            style_moments = self.mixture.measure(stage.style_network or stage.network, self.backend)
            image = replace(self.content, pixels=pixels)
            tiled = TiledAutoencoder(stage.network, image, self.backend)
            maps = self.fit_maps(stage.fit or stage.network.fit, tiled.measure(), style_moments)
            pixels = tiled.decode(maps)
            self.watch(pixels)
        return pixels
