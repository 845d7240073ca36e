"""The loss network's features of the output, the content and the style (Kim section 4.1)."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gramstyle import vgg
from gramstyle.moments import Moments
from gramstyle.training.crop_cache import CropCache, get_crop_numbers
from gramstyle.training.recipe import Recipe
from gramstyle.training.texture_losses import compute_precision

# A key is a layer's name for its features, or LAYER/count, /mean, /covariance or /precision.
Targets = dict[str, Tensor]


class TargetEncoder:
    """Runs the loss network, and keeps only what the recipe's terms need of each reused crop."""

    def __init__(self, loss_network: vgg.Vgg, recipe: Recipe) -> None:
        self.loss_network, self.recipe = loss_network, recipe
        self._content_cache: CropCache[Targets] = CropCache()
        self._style_cache: CropCache[Targets] = CropCache()

    def encode_batch(
        self, indices: Sequence[int], output: Tensor, content: Tensor, style: Tensor
    ) -> tuple[Targets, Targets, Targets]:
        """Return the output's features, the content's targets and the style's targets."""
        crop_numbers = [get_crop_numbers(index, self.recipe.reuse) for index in indices]
        content_numbers, style_numbers = zip(*crop_numbers, strict=True)
        return (
            self._encode_layers(self._remove_margins(output, content_numbers), vgg.KIM_LAYERS),
            self._get_targets(self._content_cache, self._encode_content, content, content_numbers),
            self._get_targets(self._style_cache, self._encode_style, style, style_numbers),
        )

    def _get_targets(
        self,
        cache: CropCache[Targets],
        encode: Callable[[Tensor], Targets],
        crops: Tensor,
        crop_numbers: Sequence[int],
    ) -> Targets:
        crops = self._remove_margins(crops, crop_numbers)
        if self.recipe.reuse == 1:
            return encode(crops)
        # Crops are encoded singly: a resumed run would batch them, and so round, differently.
        items = [
            cache.get_or_compute(number, partial(encode, crop))
            for number, crop in zip(crop_numbers, crops.split(1), strict=True)
        ]
        return {key: torch.cat([item[key] for item in items]) for key in items[0]}

    def _remove_margins(self, images: Tensor, crop_numbers: Sequence[int]) -> Tensor:
        if not (margin := self.recipe.loss_margin):
            return images
        side, windows = images.shape[2] - margin, []
        for number, image in zip(crop_numbers, images, strict=True):
            top, left = np.random.default_rng(number).integers(margin + 1, size=2).tolist()
            windows.append(image[:, top : top + side, left : left + side])
        return torch.stack(windows)

    def _encode_layers(self, images: Tensor, layers: Sequence[str]) -> Targets:
        return dict(zip(layers, self.loss_network(images, layers), strict=True))

    def _uses_any(self, *terms: str) -> bool:
        return any(term in self.recipe.weights for term in terms)

    def _encode_content(self, images: Tensor) -> Targets:
        is_deep = self._uses_any("deep_content", "self_similarity")
        return self._encode_layers(images, ["relu3_3", "relu4_3"] if is_deep else ["relu3_3"])

    def _encode_style(self, images: Tensor) -> Targets:
        targets: Targets = {}
        for layer, features in self._encode_layers(images, vgg.KIM_LAYERS).items():
            moments = Moments.of(features)
            targets |= {f"{layer}/{key}": value for key, value in vars(moments).items()}
            if self._uses_any("covariance"):
                targets[f"{layer}/precision"] = compute_precision(moments)
            if layer >= "relu3_3" and self._uses_any("nearest_neighbor"):
                targets[layer] = features
        return targets


def get_style_moments(targets: Targets, layer: str) -> Moments:
    """Return the moments of one layer from a style's targets."""
    return Moments(*(targets[f"{layer}/{key}"] for key in ("count", "mean", "covariance")))
