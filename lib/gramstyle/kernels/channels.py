"""Feature maps whose channels are padded in memory to a whole number of vector registers."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def round_up(count: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple


def view_channels(buffer: np.ndarray, channel_count: int) -> Tensor:
    """Return the first channels of an (N, H, W, C) `buffer` as an (N, C', H, W) view."""
    return torch.from_numpy(buffer)[..., :channel_count].permute(0, 3, 1, 2)


def widen_view(x: Tensor, channel_count: int) -> Tensor | None:
    """View (N, C, H, W) `x` as (N, H, W, `channel_count`), or return None if it has no padding."""
    view = x.permute(0, 2, 3, 1)
    shape = (*view.shape[:3], channel_count)
    last_index = view.storage_offset() + sum(
        (size - 1) * stride for size, stride in zip(shape, view.stride(), strict=True)
    )
    is_in_bounds = last_index * x.element_size() < x.untyped_storage().nbytes()
    if view.stride()[2:] != (channel_count, 1) or not is_in_bounds:
        return None
    return view.as_strided(shape, view.stride())


def pad_channels(x: Tensor, multiple: int) -> Tensor:
    """Return (N, C, H, W) `x` as (N, H, W, C'), with C' rounded up to `multiple`.

    The channels are adjacent in memory. The values of the added ones are arbitrary.
    """
    padded_count = round_up(x.shape[1], multiple)
    if (view := widen_view(x, padded_count)) is not None:
        return view
    return F.pad(x.permute(0, 2, 3, 1), [0, padded_count - x.shape[1]]).contiguous()
