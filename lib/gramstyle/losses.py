"""The losses and measures of Kim et al., and the relative losses that the shipped models use.

Features are (N, C, H, W), with n = H * W positions. Images are (N, 3, H, W) RGB in [0, 1]. A loss
is a scalar, averaged over the N items. Every function computes in at least float32.
"""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.moments import Moments, compute_outer_product, flatten_positions, without_autocast


@without_autocast
def gram(features: Tensor) -> Tensor:
    """Compute the Gram matrix F F' / n.

    Args:
        features: (N, C, H, W).

    Returns:
        (N, C, C).
    """
    rows = flatten_positions(features)
    return rows.mT @ rows / rows.shape[1]


def correlation(features: Tensor, floor: float = 0.0) -> Tensor:
    """Compute Kim Eq. 1-2, Pearson's r between channels.

    A constant (inactive) channel has r = 0 / 0, which is defined as 0, also on the diagonal.

    Args:
        features: (N, C, H, W).
        floor: The fraction of the mean variance that is added to each channel's variance. It
            bounds the gradient of a channel that is almost constant.

    Returns:
        (N, C, C).
    """
    moments = Moments.of(features)
    is_active = moments.variance > 1e-10 * moments.mean.square()
    variance = moments.variance + floor * moments.variance.detach().mean(1, keepdim=True)
    inverse_std = variance.where(is_active, 1).rsqrt() * is_active
    return moments.covariance * compute_outer_product(inverse_std)


def off_diagonal(r: Tensor) -> Tensor:
    """Sum the absolute correlations over all pairs of different channels, and divide by C.

    Args:
        r: Correlation matrices, (N, C, C).

    Returns:
        (N,).
    """
    return r.abs().triu(1).sum((1, 2)) * 2 / r.shape[1]


def uncorrelation_loss(
    content: Tensor, style: Tensor, floor: float = 0.0, *, per_channel: bool = True
) -> Tensor:
    """Compute Kim Eq. 3 with absolute values, averaged over the content and the style.

    Args:
        content: The content's features, (N, C, H, W).
        style: The style's features, with the same C.
        floor: As for `correlation`.
        per_channel: Divide the sum by C. The paper's weight of 0.01 is for the undivided sum.
    """
    content_sum, style_sum = (
        off_diagonal(correlation(features, floor)).mean() for features in (content, style)
    )
    return (content_sum + style_sum) / 2 * (1 if per_channel else content.shape[1])


def live_share(content: Tensor, style: Tensor) -> Tensor:
    """Compute Kim Eq. 5: D, the fraction of channels that are active (not constant).

    Args:
        content: The content's features, (N, C, H, W).
        style: The style's features.
    """
    content_fraction, style_fraction = (
        correlation(features).diagonal(dim1=1, dim2=2).mean() for features in (content, style)
    )
    return (content_fraction + style_fraction) / 2


def silence_loss(features: Tensor, thresholds: Tensor, least: float = 0.3) -> Tensor:
    """Compute how far the fraction of active channels is below `least`.

    An inactive ReLU passes no gradient, so this loss sends its gradient directly to the biases.

    Args:
        features: The output of a ReLU, (N, C, H, W).
        thresholds: The biases of the convolution before that ReLU, (C,).
        least: The minimum fraction of active channels.
    """
    is_inactive = features.detach().amax((2, 3)) <= 0
    active_fraction = 1 - (is_inactive * (1 + thresholds.detach() - thresholds)).mean(1)
    return (least - active_fraction).relu().mean()


def content_loss(output: Tensor, content: Tensor) -> Tensor:
    """Compute the mean squared difference of two feature maps.

    Args:
        output: The stylized image's features, (N, C, H, W).
        content: The content's features, of the same shape.
    """
    return F.mse_loss(flatten_positions(output), flatten_positions(content))


def style_loss(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Compute the mean squared difference of Gram matrices, summed over layers and divided by 16.

    The paper states no normalization. This one is from its first author's code.

    Args:
        outputs: The stylized image's `gram` at each layer, (N, C, C).
        targets: The style's `gram` at the same layers.
    """
    errors = [F.mse_loss(output, target) for output, target in zip(outputs, targets, strict=True)]
    return torch.stack(errors).sum() / 16


def total_loss(terms: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    """Compute Kim Eq. 4, the weighted sum of the loss terms.

    Args:
        terms: Scalars, by name. A term without a weight is left out.
        weights: The weights, by name. At least one is not zero.
    """
    return torch.stack([weight * terms[name] for name, weight in weights.items() if weight]).sum()


def relative_error(output: Tensor, target: Tensor) -> Tensor:
    """Divide each item's error norm by its target's norm, so that all targets count equally.

    Args:
        output: (N, ...).
        target: Of the same shape.
    """
    output, target = output.float(), target.float()
    dimensions = tuple(range(1, output.ndim))
    error = torch.linalg.vector_norm(output - target, dim=dimensions)
    return (error / (torch.linalg.vector_norm(target, dim=dimensions) + 1e-6)).mean()


def relative_style_loss(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Average `relative_error` over layers. The arguments are those of `style_loss`."""
    errors = [relative_error(*pair) for pair in zip(outputs, targets, strict=True)]
    return torch.stack(errors).mean()


def structure_loss(output: Tensor, content: Tensor) -> Tensor:
    """Compute one minus the mean correlation of each channel with the same channel of the content.

    Unlike `content_loss`, it does not fall when the contrast does.

    Args:
        output: The stylized image's features, (N, C, H, W).
        content: The content's features, of the same shape.
    """

    def standardize(features: Tensor) -> Tensor:
        rows = flatten_positions(features)
        centered = rows - rows.mean(1, keepdim=True)
        return centered * (centered.square().mean(1, keepdim=True) + 1e-2).rsqrt()

    return 1 - (standardize(output) * standardize(content)).mean()


def opponent_colours(images: Tensor) -> Tensor:
    """Convert RGB to lightness, red-green and yellow-blue, in about CIELAB's units over 100.

    Args:
        images: (N, 3, H, W).

    Returns:
        (N, H * W, 3).
    """
    red, green, blue = flatten_positions(images).unbind(2)
    lightness = 0.3 * red + 0.6 * green + 0.1 * blue
    red_green = 0.9 * red - 1.4 * green + 0.5 * blue
    yellow_blue = 0.3 * red + 0.8 * green - 1.1 * blue
    return torch.stack([lightness, red_green, yellow_blue], 2)


@without_autocast
def palette_loss(output: Tensor, style: Tensor) -> Tensor:
    """Compute the sliced Wasserstein distance between two images' colors, along 13 directions.

    VGG16's features are almost insensitive to color, so the style loss alone does not match it.

    Args:
        output: The stylized image, (N, 3, H, W).
        style: The style image, of the same shape.
    """
    colors = [opponent_colours(images[..., ::3, ::3]) for images in (output, style)]
    steps = torch.arange(-1, 2, dtype=colors[0].dtype, device=output.device)
    directions = F.normalize(torch.cartesian_prod(steps, steps, steps)[:13], dim=1)
    output_quantiles, style_quantiles = ((directions @ rows.mT).sort().values for rows in colors)
    return (output_quantiles - style_quantiles).abs().mean()


def pixel_loss(output: Tensor, target: Tensor) -> Tensor:
    """Compute the mean absolute error in opponent colors, which weights hue more than RGB does.

    Args:
        output: (N, 3, H, W).
        target: Of the same shape.
    """
    return opponent_colours(output - target).abs().mean()
