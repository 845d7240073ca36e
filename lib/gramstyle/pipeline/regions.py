"""Spatial control (Chiu Eq. 7): moments measured, and maps applied, region by region."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

import torch
from torch import Tensor

from gramstyle.affine import Affine, FeatureTransform
from gramstyle.moments import Moments
from gramstyle.pipeline.backend import Backend
from gramstyle.pipeline.padded_image import PaddedImage

PRIOR_PIXELS, MAX_PRIOR_FRACTION = 16, 1e-3
STRIP_HEIGHT = 64


def compute_prior_fraction(pixel_count: int) -> float:
    """Return the weight of the whole image in each region's statistics, per pixel.

    A region of a few pixels has no reliable statistics, and takes the whole image's.
    """
    return min(MAX_PRIOR_FRACTION, PRIOR_PIXELS / pixel_count)


@dataclass(frozen=True)
class RegionMoments:
    """The moments of each of a network's feature maps, for the `whole` image and by region."""

    whole: list[Moments]
    by_region: list[list[Moments]]
    pixel_count: int

    def select(self, region: int | None) -> list[Moments]:
        """Return a region's moments, with the whole image's as a prior and as count (Eq. 7)."""
        if region is None:
            return self.whole
        fraction = compute_prior_fraction(self.pixel_count)
        return [
            (moments + whole.counting(fraction * whole.count)).counting(whole.count)
            for moments, whole in zip(self.by_region[region], self.whole, strict=True)
        ]

    def __add__(self, other: "RegionMoments") -> "RegionMoments":
        """Return the moments of two disjoint parts of an image together."""
        pairs = zip(self.by_region, other.by_region, strict=True)
        return RegionMoments(
            list(map(add, self.whole, other.whole)),
            [list(map(add, first, second)) for first, second in pairs],
            self.pixel_count + other.pixel_count,
        )


def measure_regions(
    image: PaddedImage, features: Sequence[Tensor], backend: Backend, diagonal: bool = False
) -> RegionMoments:
    """Compute the moments of `features`, the (N, C, h, w) feature maps of `image`."""
    whole, *by_region = (
        [
            backend.compute_moments(x, image.compute_weights(region, x), diagonal=diagonal)
            for x in features
        ]
        for region in (None, *range(image.region_count))
    )
    return RegionMoments(whole, by_region, image.pixels.shape[2:].numel())


@dataclass(frozen=True)
class RegionalTransform(FeatureTransform):
    """One affine map per region of `image`, blended at the positions that span a border."""

    maps: Sequence[Affine]
    image: PaddedImage

    def __call__(self, features: Tensor) -> Tensor:
        result = torch.zeros_like(features)
        # On a CPU, strips skip the rows without the region and avoid a second full-size map.
        height = STRIP_HEIGHT if features.is_cpu else features.shape[2]
        for region, affine in enumerate(self.maps):
            membership = self.image.compute_membership(region, features).to(features.dtype)
            strips = (x.split(height, 2) for x in (result, features, membership))
            for result_strip, feature_strip, weights in zip(*strips, strict=True):
                if not features.is_cpu or weights.any():
                    result_strip.addcmul_(affine(feature_strip), weights)
        return result


def combine_regions(
    maps: Sequence[Sequence[Affine]], image: PaddedImage, backend: Backend
) -> Sequence[FeatureTransform]:
    """Turn one list of `maps` per region into one list of transforms that cover `image`."""
    maps = [[backend.affine_type(a.matrix, a.offset) for a in region_maps] for region_maps in maps]
    if image.labels is None:
        return maps[0]
    if image.labels.is_cpu:  # on a GPU, reading the labels would synchronize
        lowest, highest = image.labels.aminmax()
        if lowest == highest:
            return maps[int(lowest)]
    return [RegionalTransform(by_region, image) for by_region in zip(*maps, strict=True)]
