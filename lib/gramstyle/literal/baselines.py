"""Two methods that both papers compare with: Li et al.'s WCT and Sheng et al.'s Avatar-Net.

Features are (C, n) matrices, with C channels and n positions. Images are (1, 3, H, W) in [0, 1],
with sides that are multiples of 8. `plain` is the `Plain` model that holds the weights.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.literal import vgg16
from gramstyle.literal.chiu import LAYERS, encode_levels
from gramstyle.literal.kim import apply_adain

RIDGE = 1e-3  # as a fraction of the mean variance


def multiply_by_covariance_power(
    x: Tensor, features: Tensor, exponent: float, ridge: Tensor | float = 0
) -> Tensor:
    """Return (covariance of `features` + `ridge` I) ^ `exponent`, times the (C, n) matrix `x`.

    The decomposition is a singular value decomposition on the CPU, as in WCT's published code.
    """
    vectors, values, _ = torch.linalg.svd(features.cov(correction=0).cpu())
    vectors, values = vectors.to(x.device), values.to(x.device)
    return (vectors * (values + ridge) ** exponent) @ vectors.T @ x


def whiten_features(features: Tensor, mean_variance: Tensor) -> Tensor:
    """Give `features` zero mean and identity covariance, with a ridge that `mean_variance` sets."""
    centered = features - features.mean(1, keepdim=True)
    return multiply_by_covariance_power(centered, features, -0.5, RIDGE * mean_variance)


def color_features(whitened: Tensor, style: Tensor) -> Tensor:
    """Give `whitened` features the mean and the covariance of `style`."""
    return multiply_by_covariance_power(whitened, style, 0.5) + style.mean(1, keepdim=True)


def stylize_with_wct(
    plain: Any, content: Tensor, style: Tensor, levels: int = 4, n_iter: int = 1
) -> Tensor:
    """Whiten and color in the `levels` shallowest autoencoders, deepest first, `n_iter` times."""
    targets = list(zip(LAYERS, encode_levels(plain, style, LAYERS[:levels]), strict=False))
    image = content
    for layer, style_features in targets[::-1] * n_iter:
        (features,) = encode_levels(plain, image, [layer])
        source, target = features[0].flatten(1), style_features[0].flatten(1)
        mean_variance = (source.var(1, correction=0) + target.var(1, correction=0)).mean() / 2
        result = color_features(whiten_features(source, mean_variance), target)
        image = vgg16.decode(plain.decoders[layer].convs, result.view(features.shape))
    return image


def swap_patches(content: Tensor, style: Tensor, size: int) -> Tensor:
    """Replace each patch of a (1, C, H, W) map by the style's nearest in angle, and average."""
    content_patches, style_patches = (
        F.unfold(F.pad(x, [size // 2] * 4, "reflect"), size)[0] for x in (content, style)
    )
    indices = (content_patches.T @ F.normalize(style_patches, dim=0)).argmax(1)
    matches = style_patches[None, :, indices]
    total, overlap_count = (
        F.fold(x, content.shape[2:], size, padding=size // 2)
        for x in (matches, torch.ones_like(matches[:, : size**2]))
    )
    return total / overlap_count


def stylize_with_avatar(plain: Any, content: Tensor, style: Tensor) -> Tensor:
    """Swap whitened 5 x 5 patches at relu4_1, color them, and apply AdaIN while decoding.

    AdaIN's targets are the decoder's own activations when it reconstructs the style.
    """
    x, target = (encode_levels(plain, image, ["relu4_1"])[0] for image in (content, style))
    whitened_content, whitened_style = (
        whiten_features(y[0].flatten(1), y.var((2, 3), correction=0).mean()).view(y.shape)
        for y in (x, target)
    )
    blend = 0.2 * whitened_content + 0.8 * swap_patches(whitened_content, whitened_style, 5)
    x = color_features(blend[0].flatten(1), target[0].flatten(1)).view(x.shape)
    convs = plain.decoders["relu4_1"].convs
    for name in sorted(convs, reverse=True):
        if name in LAYERS[:3]:
            x = apply_adain(x[0].flatten(1), target[0].flatten(1)).view(x.shape)
        step = torch.nn.ModuleDict({name: convs[name]})
        x, target = vgg16.decode(step, x), vgg16.decode(step, target)
    return x
