"""From a result at its working size to a sharp result at the output's size."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.networks.noise import create_noise
from gramstyle.networks.upscaler import Upscaler
from gramstyle.pipeline.padded_image import Box
from gramstyle.pipeline.tiling import plan_tiles

TILE_SIZE, TILE_ALIGNMENT = 768, 8
MAX_INTERPOLATION = 1.2  # the largest enlargement that is left to interpolation alone
DETAIL_GAIN, MIN_DETAIL_VARIANCE = 0.8, 2e-4


def resample(pixels: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize (N, C, H, W) `pixels` to the (height, width) `size` by bicubic interpolation."""
    if pixels.shape[2:] == size:
        return pixels
    return F.interpolate(pixels, size, mode="bicubic", antialias=True)


def _remove_checkerboard(pixels: Tensor) -> Tensor:
    """Filter with (1, 2, 1) / 4 along both axes, which cancels every pattern of period 2.

    The upscaler produces such a pattern, and the next doubling would enlarge it into a grid.
    """
    x = F.pad(pixels, [1] * 4, "replicate")
    x = (x[..., :-2, :] + x[..., 2:, :]).add_(x[..., 1:-1, :], alpha=2)
    return (x[..., :-2] + x[..., 2:]).add_(x[..., 1:-1], alpha=2).div_(16)


def _double_size(upscaler: Upscaler, pixels: Tensor, dtype: torch.dtype) -> Tensor:
    height, width = pixels.shape[2:]
    padding = [0, -width % TILE_ALIGNMENT, 0, -height % TILE_ALIGNMENT]
    pixels = F.pad(pixels, padding, "replicate")
    noise = create_noise(pixels, 1).to(dtype)
    result = pixels.new_empty(len(pixels), 2 * pixels.shape[2], 2 * pixels.shape[3], 3)
    result = result.permute(0, 3, 1, 2)

    def double_box(box: Box) -> Box:
        return Box(2 * box.top, 2 * box.bottom, 2 * box.left, 2 * box.right)

    for tile, window in plan_tiles(pixels, TILE_SIZE, 1, upscaler.halo):
        doubled = _remove_checkerboard(upscaler.upscale(window.crop(pixels), window.crop(noise)))
        double_box(tile).crop(result).copy_(double_box(tile.relative_to(window)).crop(doubled))
    return result[..., : 2 * height, : 2 * width]


def _add_content_detail(enlarged: Tensor, small: Tensor, content: Tensor) -> None:
    """Add the content's detail that is finer than `small`, wherever the result follows the content.

    The local gain is the regression slope of the result's finest detail on the content's. It is
    near 0 where the method has replaced that detail, so a painted sky gets no sensor noise.
    """

    def blur(x: Tensor, side: int) -> Tensor:
        return F.avg_pool2d(x, side, 1, side // 2, count_include_pad=False)

    lightness = content.mean(1, keepdim=True)
    small_lightness = resample(lightness, small.shape[2:])
    source, target = (x - blur(x, 3) for x in (small_lightness, small.mean(1, keepdim=True)))
    slope = blur(source * target, 7) / (blur(source.square(), 7) + MIN_DETAIL_VARIANCE)
    gain = F.interpolate(DETAIL_GAIN * slope.clamp(0, 1), content.shape[2:], mode="bilinear")
    enlarged.addcmul_(gain, lightness.sub_(resample(small_lightness, content.shape[2:])))


def enlarge(upscaler: Upscaler, pixels: Tensor, content: Tensor, dtype: torch.dtype) -> Tensor:
    """Enlarge a result to the size of its content.

    Args:
        upscaler: Doubles the size, as often as needed.
        pixels: (N, 3, h, w), the result at its working size.
        content: (N, 3, H, W), the content at the output's size.
        dtype: The dtype that `upscaler` computes in.

    Returns:
        (N, 3, H, W).
    """
    height, width = content.shape[2:]
    factor = math.sqrt(height * width / pixels.shape[2:].numel())
    result = pixels
    for remaining in reversed(range(max(0, math.ceil(math.log2(factor / MAX_INTERPOLATION))))):
        # The odd factor is absorbed after the first doubling, where resampling is cheap.
        size = math.ceil(height / 2**remaining), math.ceil(width / 2**remaining)
        is_first, result = result is pixels, _double_size(upscaler, result.clamp(0, 1), dtype)
        result = resample(result, size) if is_first else result[..., : size[0], : size[1]]
    result = resample(result, (height, width))
    # Reducing the result should give `pixels` again, so that only finer detail is new.
    result.add_(resample(pixels - resample(result, pixels.shape[2:]), (height, width)))
    _add_content_detail(result, pixels, content)
    return result
