"""The loss terms that depend only on the stylized image, the content and the style."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle import losses, vgg
from gramstyle.moments import Moments
from gramstyle.training import texture_losses
from gramstyle.training.targets import TargetEncoder, get_style_moments

_COVARIANCE_LAYER_WEIGHTS = (0.15, 0.25, 0.3, 0.3)  # From relu1_2 to relu4_3.


class EncodedBatch:
    """Three batches of (N, 3, H, W) images, and the loss network's features of them."""

    def __init__(
        self,
        encoder: TargetEncoder,
        indices: Sequence[int],
        output: Tensor,
        content: Tensor,
        style: Tensor,
    ) -> None:
        self.output, self.style, self.is_relative = output, style, encoder.recipe.relative
        self.features, self.content_targets, self.style_targets = encoder.encode_batch(
            indices, output, content, style
        )
        self.style_moments = [get_style_moments(self.style_targets, k) for k in vgg.KIM_LAYERS]

    @cached_property
    def output_moments(self) -> list[Moments]:
        """The moments of the output's features at each layer."""
        return [Moments.of(features) for features in self.features.values()]

    @cached_property
    def grams(self) -> tuple[list[Tensor], list[Tensor]]:
        """The output's and the style's Gram matrices at each layer."""
        output_grams = [moments.gram for moments in self.output_moments]
        return output_grams, [moments.gram for moments in self.style_moments]

    def get_content_pair(self, layer: str) -> tuple[Tensor, Tensor]:
        """Return the output's and the content's features at `layer`."""
        return self.features[layer], self.content_targets[layer]


def _compute_content(batch: EncodedBatch) -> Tensor:
    compute_loss = losses.structure_loss if batch.is_relative else losses.content_loss
    return compute_loss(*batch.get_content_pair("relu3_3"))


def _compute_style(batch: EncodedBatch) -> Tensor:
    return (losses.relative_style_loss if batch.is_relative else losses.style_loss)(*batch.grams)


def _compute_per_channel_style(batch: EncodedBatch) -> Tensor:
    """Compute the style term with which the non-relative runs of format 2 checkpoints resume."""
    pairs = zip(*batch.grams, strict=True)
    errors = [F.mse_loss(output, target) / output.shape[1] ** 2 for output, target in pairs]
    return torch.stack(errors).sum()


def _compute_covariance(batch: EncodedBatch) -> Tensor:
    precisions = [batch.style_targets[f"{layer}/precision"] for layer in vgg.KIM_LAYERS]
    layer_arguments = zip(batch.output_moments, batch.style_moments, precisions, strict=True)
    layer_losses = [
        weight * texture_losses.compute_covariance_loss(*arguments)
        for weight, arguments in zip(_COVARIANCE_LAYER_WEIGHTS, layer_arguments, strict=True)
    ]
    return torch.stack(layer_losses).sum()


def _compute_nearest_neighbor(batch: EncodedBatch) -> Tensor:
    layer_losses = [
        texture_losses.compute_nearest_neighbor_loss(
            batch.features[layer][..., ::stride, ::stride],
            batch.style_targets[layer][..., ::stride, ::stride],
        )
        for layer, stride in (("relu3_3", 2), ("relu4_3", 1))
    ]
    return torch.stack(layer_losses).mean()


IMAGE_TERMS: dict[str, Callable[[EncodedBatch], Tensor]] = {
    "content": _compute_content,
    "style": _compute_style,
    "palette": lambda batch: losses.palette_loss(batch.output, batch.style),
    "deep_content": lambda batch: losses.structure_loss(*batch.get_content_pair("relu4_3")),
    "self_similarity": lambda batch: texture_losses.compute_self_similarity_loss(
        *batch.get_content_pair("relu4_3")
    ),
    "covariance": _compute_covariance,
    "nearest_neighbor": _compute_nearest_neighbor,
    "out_of_range": lambda batch: (batch.output - batch.output.clamp(0, 1)).abs().mean().float(),
    "content_mse": lambda batch: losses.content_loss(*batch.get_content_pair("relu3_3")),
    "style_mse": lambda batch: losses.style_loss(*batch.grams),
    "per_channel_style": _compute_per_channel_style,
}
