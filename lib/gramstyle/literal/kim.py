"""Kim et al., "Uncorrelated Feature Encoding for Faster Image Style Transfer".

Features are (C, n) matrices, with C channels and n positions. Images are (1, 3, H, W) in [0, 1].
"""

from typing import Any

import torch
from torch import Tensor

from gramstyle.literal import vgg16

LOSS_LAYERS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3")


def apply_adain(content: Tensor, style: Tensor, ridge: float = 1e-3) -> Tensor:
    """Give each channel of `content` the mean and standard deviation of that channel of `style`.

    `ridge` times the style's mean variance is added to the content's variances, which may be 0.
    """
    content_variance, content_mean = torch.var_mean(content, 1, correction=0, keepdim=True)
    style_variance, style_mean = torch.var_mean(style, 1, correction=0, keepdim=True)
    normalized = (content - content_mean) / (
        content_variance + ridge * style_variance.mean()
    ).sqrt()
    return normalized * (style_variance + 1e-12).sqrt() + style_mean


def stylize_image(network: Any, content: Tensor, style: Tensor) -> Tensor:
    """Fig. 1: encode, apply AdaIN and decode, with the weights of an `Uncorrelated` network."""
    (content_features,) = vgg16.encode(network.encoder.convs, content, [network.layer])
    (style_features,) = vgg16.encode(network.encoder.convs, style, [network.layer])
    transformed = apply_adain(content_features[0].flatten(1), style_features[0].flatten(1))
    return vgg16.decode(network.decoder.convs, transformed.view(content_features.shape))


def compute_correlation(features: Tensor) -> Tensor:
    """Eq. 1-2: Pearson's r of every pair of channels, as (C, C). An inactive channel has r = 0."""
    centered = features - features.mean(1, keepdim=True)
    unit_vectors = centered / centered.norm(dim=1, keepdim=True).clamp_min(1e-12)
    return unit_vectors @ unit_vectors.T


def compute_uncorrelation_loss(content: Tensor, style: Tensor) -> Tensor:
    """Eq. 3: half the sum of r over pairs of different channels of both images.

    It sums absolute values, as the first author's code does. As printed, it rewards negative r.
    """
    correlations = compute_correlation(content).abs() + compute_correlation(style).abs()
    return (correlations.sum() - correlations.trace()) / 2


def compute_total_loss(
    network: Any,
    loss_network: Any,
    content: Tensor,
    style: Tensor,
    weights: tuple[float, float, float] = (1.0, 50.0, 0.01),
) -> Tensor:
    """Eq. 4: the sum of the content, style and uncorrelation losses, with these `weights`.

    The paper does not state how Gram matrices are normalized. As in the first author's code, they
    are divided by n, and the sum over layers by 16. `loss_network` is the fixed VGG16.
    """
    output_features, content_features, style_features = (
        [x[0].flatten(1) for x in vgg16.encode(loss_network.convs, image, LOSS_LAYERS, "constant")]
        for image in (stylize_image(network, content, style), content, style)
    )
    content_loss = (output_features[2] - content_features[2]).square().mean()
    style_loss = sum(
        (x @ x.T / x.shape[1] - target @ target.T / target.shape[1]).square().mean() / 16
        for x, target in zip(output_features, style_features, strict=True)
    )
    encoded = (
        vgg16.encode(network.encoder.convs, image, [network.layer])[0][0].flatten(1)
        for image in (content, style)
    )
    uncorrelation_loss = compute_uncorrelation_loss(*encoded)
    return weights[0] * content_loss + weights[1] * style_loss + weights[2] * uncorrelation_loss


def compute_active_fraction(content: Tensor, style: Tensor) -> Tensor:
    """Eq. 5: D, the fraction of channels that are not constant, averaged over both images."""
    traces = compute_correlation(content).trace() + compute_correlation(style).trace()
    return traces / (2 * len(content))
