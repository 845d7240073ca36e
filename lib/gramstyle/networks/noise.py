"""The noise inputs of the decoders: random in training, and a fixed pattern at inference."""

import math
from functools import lru_cache

import torch
from torch import Tensor

PATTERN_SIDE = 256


@lru_cache(maxsize=8)
def _get_pattern(channels: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    shape = 1, PATTERN_SIDE, PATTERN_SIDE, channels
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)


def create_noise(like: Tensor, channels: int, generator: torch.Generator | None = None) -> Tensor:
    """Return standard normal noise for each position of (N, C, H, W) `like`.

    Args:
        like: Sets the size, the dtype and the device.
        channels: The number of noise channels.
        generator: The source of new noise. Without one, every image on every device gets the
            same pattern, so a result depends only on its inputs.

    Returns:
        (N, channels, H, W), channels-last.
    """
    count, _, height, width = like.shape
    if generator is None:
        repeats = (math.ceil(side / PATTERN_SIDE) for side in (height, width))
        pattern = _get_pattern(channels, like.device)[:, :height, :width]
        noise = pattern.repeat(count, *repeats, 1)[:, :height, :width]
    else:
        shape = count, height, width, channels
        noise = torch.randn(shape, generator=generator, device=like.device)
    return noise.to(like.dtype).permute(0, 3, 1, 2)
