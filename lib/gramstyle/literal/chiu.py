"""Chiu and Gurari, "Iterative Feature Transformation for Fast and Versatile Universal Style
Transfer".

Features are (C, n) matrices, with C channels and n positions. Images are (1, 3, H, W) in [0, 1].
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.literal import vgg16

LAYERS = ("relu1_1", "relu2_1", "relu3_1", "relu4_1")


def compute_gram(features: Tensor) -> Tensor:
    """Return F F' / n, as (C, C)."""
    return features @ features.T / features.shape[1]


def compute_objective(features: Tensor, start: Tensor, style_gram: Tensor, lam: float) -> Tensor:
    """Eq. 4: stay near the features `start`, and approach the style's Gram matrix."""
    content_loss = (features - start).square().sum()
    return content_loss + lam * (compute_gram(features) - style_gram).square().sum()


def gradient(features: Tensor, start: Tensor, style_gram: Tensor, lam: float) -> Tensor:
    """Eq. 5: the gradient of Eq. 4 with respect to `features`."""
    n = features.shape[1]
    return 2 * (features - start) + 4 * lam / n * (compute_gram(features) - style_gram) @ features


def iterate(start: Tensor, style: Tensor, lam: float, n_upd: int, eta: float) -> Tensor:
    """Eq. 6: take `n_upd` steps of size `eta` from the content's features toward the style's."""
    features, style_gram = start, compute_gram(style)
    for _ in range(n_upd):
        features = features - eta * gradient(features, start, style_gram, lam)
    return features


def iterate_region(
    start: Tensor, style: Tensor, total_count: int, lam: float, n_upd: int, eta: float
) -> Tensor:
    """Eq. 7: the updates of one region's features, in a map of `total_count` positions."""
    features, style_gram = start, compute_gram(style)
    for _ in range(n_upd):
        style_term = 4 * lam / total_count * (compute_gram(features) - style_gram) @ features
        features = features - eta * (2 * (features - start) + style_term)
    return features


def iterate_mixed(
    start: Tensor, styles: Sequence[Tensor], lambdas: Sequence[float], n_upd: int, eta: float
) -> Tensor:
    """Eq. 8: the updates with one style term, and one lambda, per style."""
    features, n = start, start.shape[1]
    for _ in range(n_upd):
        style_term = sum(
            4 * lam / n * (compute_gram(features) - compute_gram(style)) @ features
            for style, lam in zip(styles, lambdas, strict=True)
        )
        features = features - eta * (2 * (features - start) + style_term)
    return features


def encode_levels(plain: Any, image: Tensor, layers: Sequence[str]) -> list[Tensor]:
    """Return the inputs of the decoders of `plain` at `layers`.

    Decoders that were trained with a `color_gain` also take the pooled RGB values as channels.
    """
    features = vgg16.encode(plain.encoder.convs, image, layers)
    if not (gain := getattr(plain, "color_gain", 0)):
        return features
    colors = [F.avg_pool2d(image, image.shape[2] // x.shape[2]) for x in features]
    return [torch.cat([x, gain * (c - 0.45)], 1) for x, c in zip(features, colors, strict=True)]


def stylize_image(
    plain: Any,
    content: Tensor,
    style: Tensor,
    n_upd: int = 20,
    n_iter: int = 2,
    eta: float = 0.01,
    lambdas: Sequence[float] = (1e4, 1e4, 1e3, 1e2),
    transform: Callable[[Tensor, Tensor, float, int, float], Tensor] = iterate,
) -> Tensor:
    """Fig. 1B: `n_iter` passes through four autoencoders, deepest first.

    Args:
        plain: The `Plain` model that holds the weights.
        content: The content image. Its sides must be multiples of 8.
        style: The style image.
        n_upd: The number of updates at each level.
        n_iter: The number of passes.
        eta: The step size.
        lambdas: The style term's weight at each level, starting at relu1_1.
        transform: A replacement for `iterate`.
    """
    levels = list(zip(LAYERS, encode_levels(plain, style, LAYERS), lambdas, strict=True))
    image = content
    for _ in range(n_iter):
        for layer, style_features, lam in reversed(levels):
            (features,) = encode_levels(plain, image, [layer])
            result = transform(
                features[0].flatten(1), style_features[0].flatten(1), lam, n_upd, eta
            )
            image = vgg16.decode(plain.decoders[layer].convs, result.reshape(features.shape))
    return image
