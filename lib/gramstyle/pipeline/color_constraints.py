"""Constraints on a result's colors that a decoder does not respect by itself."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

SAMPLE_SIZE = 64, 64
LUMA_WEIGHTS = 0.299, 0.587, 0.114
# Each pair is the interval, in 8-bit levels, over which a constraint fades out.
MONOCHROME_DEVIATIONS = 2.0, 4.0
FLAT_RANGES = 2.0, 8.0


def _sample_image(image: Image.Image) -> np.ndarray:
    colors = np.asarray(image.resize(SAMPLE_SIZE, Image.Resampling.NEAREST))
    colors = colors.reshape(-1, colors.shape[2])
    return colors[colors[:, 3] > 0, :3] if image.mode == "RGBA" else colors


def constrain_to_monochrome(pixels: Tensor, styles: Sequence[Image.Image], amount: float) -> None:
    """If the styles' colors lie on one line in RGB, as gray or sepia do, project onto that line.

    Args:
        pixels: (N, 3, H, W), modified in place.
        styles: RGB or RGBA images.
        amount: The fraction of the projection to apply.
    """
    colors = np.concatenate([_sample_image(style) for style in styles])
    if len(colors) < 2:
        return
    # The constant makes gray the axis of a style that has a single color.
    variances, axes = np.linalg.eigh(np.cov(colors.T) + 1)
    amount *= float(np.interp(np.sqrt(abs(variances[1])), MONOCHROME_DEVIATIONS, (1, 0)))
    if amount == 0:
        return
    axis, mean = axes[:, 2].tolist(), (colors.mean(0) / 255).tolist()
    channels = list(zip(pixels.unbind(1), axis, mean, strict=True))
    position = torch.zeros_like(pixels[:, 0])
    for channel, component, center in channels:
        position.add_(channel - center, alpha=component)
    for channel, component, center in channels:
        channel.lerp_(component * position + center, amount)


def constrain_flat_image(pixels: Tensor, content: Image.Image) -> None:
    """If `content` has a single color, give its (1, 3, H, W) result `pixels` a single color too.

    Any texture there would be amplified rounding error.
    """
    sample = _sample_image(content)
    if len(sample) and np.ptp(sample, axis=0).max() >= FLAT_RANGES[1]:
        return
    value_range = max(int(np.ptp(band.getextrema())) for band in content.split())
    amount = float(np.interp(value_range, FLAT_RANGES, (1, 0)))
    if amount:
        pixels.lerp_(pixels.mean((2, 3), keepdim=True), amount)


def _compute_luma(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, 1)
    luma = LUMA_WEIGHTS[0] * red
    return luma.add_(green, alpha=LUMA_WEIGHTS[1]).add_(blue, alpha=LUMA_WEIGHTS[2])


def preserve_content_color(pixels: Tensor, content: Tensor) -> Tensor:
    """Combine the luma of `pixels` with the chroma of `content`, both (N, 3, H, W).

    The luma takes the content's mean and deviation. Where the sum would leave [0, 1], the luma
    gives way, because clipping a channel would change the hue.
    """
    luma, content_luma = _compute_luma(pixels), _compute_luma(content)
    (deviation, mean), (target_deviation, target_mean) = (
        torch.std_mean(x, (2, 3), correction=0, keepdim=True) for x in (luma, content_luma)
    )
    luma.sub_(mean).mul_((target_deviation + 1e-3) / (deviation + 1e-3)).add_(target_mean)
    change = luma.sub_(content_luma).clamp_(-content.amin(1, True), 1 - content.amax(1, True))
    return pixels.copy_(content).add_(change)
