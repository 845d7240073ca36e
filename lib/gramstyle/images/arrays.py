"""Conversions between PIL images, arrays and tensors."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def to_tensor(image: Image.Image) -> Tensor:
    """Convert `image` to a (1, 3, H, W) float32 RGB tensor in [0, 1], stored channels-last."""
    pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    return torch.from_numpy(pixels)[None].permute(0, 3, 1, 2).float().div_(255)


def to_image(batch: Tensor) -> Image.Image:
    """Convert a (1, 3, H, W) tensor in [0, 1] to an RGB image, clamping other values."""
    pixels = batch[0].detach().permute(1, 2, 0).float().mul(255).add_(0.5).clamp_(0, 255)
    return Image.fromarray(pixels.byte().cpu().numpy())


def to_channels_last(source: np.ndarray | Tensor) -> np.ndarray:
    """Convert one image of shape (H, W), (H, W, C), (C, H, W) or a batch of one to (H, W, C).

    Raises:
        ValueError: `source` has another shape, or more than four channels.
    """
    channel_axes = (2, 0)
    if isinstance(source, Tensor):
        channel_axes = (0, 2)
        source = source.detach().cpu()
        source = (source.float() if source.is_floating_point() else source).numpy()
    array = source[0] if source.ndim == 4 and len(source) == 1 else source
    array = array[..., None] if array.ndim == 2 else array
    axes = [axis for axis in channel_axes if array.ndim == 3 and 1 <= array.shape[axis] <= 4]
    if not axes or not array.size:
        raise ValueError(f"shape {source.shape} is not one image: (H, W), (H, W, C) or (C, H, W)")
    return np.moveaxis(array, axes[0], 2)


def get_white_level(dtype: np.dtype) -> int:
    """Return the value of white: 1 for floats and booleans, 65535 for uint16, else 255."""
    return 65535 if dtype.str[1:] == "u2" else 1 if dtype.kind in "bf" else 255


def quantize_to_uint8(array: np.ndarray) -> np.ndarray:
    """Scale `array` from 0 to `get_white_level` into uint8.

    Raises:
        ValueError: The values are not finite numbers, or are on another scale.
    """
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "buif":
        raise ValueError(f"values of type {array.dtype} are not pixels")
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("it holds NaN or infinite values")
    white = get_white_level(array.dtype)
    # The margin admits the overshoot of resampling.
    if low < -0.25 * white or high > 1.25 * white:
        raise ValueError(f"values span {low:g} to {high:g}, but {array.dtype} means 0 to {white}")
    return (array * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
