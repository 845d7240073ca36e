"""Edge-aware smoothing: He et al.'s guided filter, with coefficients fitted at low resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_FITTING_SIDE = 192


def _apply_box_filter(x: Tensor, radius: int) -> Tensor:
    """Average (N, ..., H, W) over the part of a square window that lies inside the image."""
    planes = x.flatten(1, -3)
    for size, margin in ((2 * radius + 1, 1), (radius, 0)), ((1, 2 * radius + 1), (0, radius)):
        planes = F.avg_pool2d(planes, size, 1, margin, count_include_pad=False)
    return planes.unflatten(1, x.shape[1:-2])


def apply_guided_filter(
    guide: Tensor, target: Tensor, relative_radius: float, epsilon: float
) -> Tensor:
    """Approximate `target`, in every window, by an affine function of `guide`.

    Args:
        guide: (N, 3, H, W).
        target: (N, 3, H, W).
        relative_radius: The window's radius as a fraction of the short side.
        epsilon: The variance of `guide` below which a window is treated as flat.

    Returns:
        (N, 3, H, W).
    """
    size = guide.shape[2:]
    x, y = (F.avg_pool2d(i, max(1, min(size) // MIN_FITTING_SIDE)) for i in (guide, target))
    radius = max(1, round(relative_radius * min(x.shape[2:])))
    x_mean, y_mean = _apply_box_filter(x, radius), _apply_box_filter(y, radius)

    def compute_covariance(other: Tensor, other_mean: Tensor) -> Tensor:
        second_moment = _apply_box_filter(x[:, :, None] * other[:, None], radius)
        return (second_moment - x_mean[:, :, None] * other_mean[:, None]).permute(0, 3, 4, 1, 2)

    def upsample(coefficients: Tensor) -> Tensor:
        smoothed = _apply_box_filter(coefficients, radius)
        return F.interpolate(
            smoothed.contiguous(memory_format=torch.channels_last), size, mode="bilinear"
        )

    variance = compute_covariance(x, x_mean) + epsilon * torch.eye(
        3, dtype=x.dtype, device=x.device
    )
    slopes = torch.linalg.solve_ex(variance, compute_covariance(y, y_mean))[0].permute(
        0, 3, 4, 1, 2
    )
    result = upsample(y_mean - (slopes * x_mean[:, :, None]).sum(1))
    for channel in range(3):
        result.addcmul_(upsample(slopes[:, channel]), guide[:, channel, None])
    return result
