"""The palette match: a last step that moves an image's colors toward the style's distribution.

VGG16 features are insensitive to color, and a mean and covariance only approximate a palette. So
after the affine match, quantiles are matched along a few rotated axes (Pitie et al.). The mapping
is fitted on a sample of pixels and applied through a small lookup table, which keeps it smooth.
"""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.methods.job import Job
from gramstyle.moments import Moments
from gramstyle.pipeline.padded_image import PaddedImage
from gramstyle.pipeline.regions import compute_prior_fraction
from gramstyle.transforms import transport

SAMPLE_COUNT, QUANTILE_COUNT, ROTATION_COUNT, TABLE_SIDE = 2048, 12, 6, 17
TABLE_MIN, TABLE_MAX = -0.125, 1.125  # decoders overshoot [0, 1] slightly
INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sample_colors(image: PaddedImage, region: int | None, count: int) -> Tensor:
    """Return (3, count) colors, evenly sampled from the visible part of a region of one image."""
    pixel_count = image.pixels.shape[2:].numel()
    step = max(1, math.isqrt(pixel_count) // 128) | 1
    colors = image.pixels[0, :, ::step, ::step].flatten(1)
    weights = torch.ones_like(colors[0])
    if image.alpha is not None:
        weights = image.alpha[..., ::step, ::step].flatten().float() + 1e-6
    if region is not None and image.labels is not None:
        membership = (image.labels[..., ::step, ::step].flatten() == region).float()
        weights = weights * (membership + compute_prior_fraction(pixel_count))
    cumulative = weights.cumsum(0)
    # Equal steps could select the same few columns in every row; this sequence is aperiodic.
    indices = torch.arange(1, count + 1, dtype=torch.float32, device=colors.device)
    positions = (indices * INVERSE_GOLDEN_RATIO).frac() * cumulative[-1]
    return colors[:, torch.searchsorted(cumulative, positions)]


@cache
def _get_constants(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the (3, TABLE_SIDE^3) colors of the table's nodes, and the seeded rotations."""
    axis = torch.linspace(TABLE_MIN, TABLE_MAX, TABLE_SIDE, dtype=torch.float32)
    generator = torch.Generator().manual_seed(0)
    gaussian = torch.randn(ROTATION_COUNT, 3, 3, generator=generator, dtype=torch.float32)
    nodes = torch.cartesian_prod(axis, axis, axis).flip(1).T
    return nodes.to(device), torch.linalg.qr(gaussian)[0].to(device)


def fit_color_table(source: Tensor, target: Tensor, quantile_weight: float) -> Tensor:
    """Fit the color shifts that take the (3, n) colors `source` to the (3, m) colors `target`.

    Args:
        source: The image's colors.
        target: The style's colors.
        quantile_weight: From 0, the affine match alone, to 1, the whole quantile match, which
            flattens detail if the style has a large uniform area.

    Returns:
        (1, 3, TABLE_SIDE, TABLE_SIDE, TABLE_SIDE), the shift at each node.
    """
    nodes, rotations = _get_constants(source.device)
    affine = transport(Moments.of(source[None, :, None]), Moments.of(target[None, :, None]))
    points = matched = affine(torch.cat([source, nodes], 1)[None, :, None])[0, :, 0]
    target_quantiles = _compute_quantiles(rotations @ target)
    for rotation, targets in zip(rotations, target_quantiles, strict=True):
        projected = rotation @ points
        quantiles = _compute_quantiles(projected[:, : source.shape[1]])
        points = points + rotation.T @ _interpolate(projected, quantiles, targets - quantiles)
    mapped_nodes = matched.lerp(points, quantile_weight)[:, source.shape[1] :]
    return (mapped_nodes - nodes).reshape(1, 3, *[TABLE_SIDE] * 3)


def _compute_quantiles(rows: Tensor) -> Tensor:
    numerators = torch.arange(1, 2 * QUANTILE_COUNT, 2, device=rows.device)
    # On a CPU, NumPy sorts ten times as fast as torch.
    ordered = torch.from_numpy(np.sort(rows.numpy())) if rows.is_cpu else rows.sort().values
    return ordered[..., numerators * rows.shape[-1] // (2 * QUANTILE_COUNT)]


def _interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    right = torch.searchsorted(knots, x).clamp(1, QUANTILE_COUNT - 1)
    low, high = knots.gather(1, right - 1), knots.gather(1, right)
    fraction = ((x - low) / (high - low + 1e-6)).clamp(0, 1)
    return values.gather(1, right - 1).lerp(values.gather(1, right), fraction)


def _look_up_shifts(table: Tensor, pixels: Tensor) -> Tensor:
    # Each row is a batch item, because `grid_sample` parallelizes only over the batch on a CPU.
    grid = (pixels[0].permute(1, 2, 0) * 2).sub_(TABLE_MIN + TABLE_MAX).div_(TABLE_MAX - TABLE_MIN)
    tables = table.expand(len(grid), -1, -1, -1, -1)
    shifts = F.grid_sample(tables, grid[:, None, None], padding_mode="border", align_corners=True)
    return shifts[:, :, 0, 0].transpose(0, 1)[None]


def _average_blocks(pixels: Tensor, side: int) -> Tensor:
    if side == 1:
        return pixels
    rows = pixels.permute(0, 2, 3, 1).unflatten(1, (-1, side)).mean(2)  # faster than one pooling
    return F.avg_pool2d(rows.permute(0, 3, 1, 2), (1, side))


def add_upsampled(pixels: Tensor, small: Tensor, factor: int) -> None:
    """Add `small`, bilinearly upsampled, to channels-last (1, 3, H, W) `pixels` without a copy."""
    if factor == 1:
        pixels.add_(small)
        return
    wide = F.interpolate(F.pad(small, (0, 0, 1, 1), "replicate"), None, (1, factor), "bilinear")
    neighbors = wide[0].permute(1, 2, 0).flatten(1).unfold(0, 3, 1).mT
    identity = torch.eye(3, dtype=small.dtype, device=small.device)
    weights = F.interpolate(identity[None], None, factor, "linear")[..., factor : 2 * factor].mT
    bands = pixels[0].permute(1, 2, 0).view(len(neighbors), factor, -1)
    bands.baddbmm_(weights.expand(len(neighbors), -1, -1), neighbors)


def match_palette(
    job: Job, pixels: Tensor, quantile_weight: float, amount: float, smoothing_size: int = 1
) -> Tensor:
    """Recolor `pixels` in place, region by region. Several styles pool their colors.

    Args:
        job: The styles, the content's regions and the strength.
        pixels: (N, 3, H, W), channels-last, of the size of `job.content`.
        quantile_weight: See `fit_color_table`.
        amount: The fraction of the color shift to apply, which `job.strength` multiplies.
        smoothing_size: The shift is low-pass filtered over this many pixels, so that an increase
            in contrast does not also sharpen the strokes.

    Returns:
        `pixels`.
    """
    styles = [style.upload(job.backend.device) for style in job.mixture.styles]
    region_targets = [
        torch.cat(
            [
                sample_colors(styles[s.style_index], s.region, math.ceil(s.weight * SAMPLE_COUNT))
                for s in sources
            ],
            1,
        )
        for sources in job.mixture.sources
    ]
    for image_pixels in pixels.split(1):
        image = replace(job.content, pixels=image_pixels)
        means = _average_blocks(image_pixels, smoothing_size)
        shift = torch.zeros_like(means)
        for region, target in zip(image.regions, region_targets, strict=True):
            source = sample_colors(image, region, SAMPLE_COUNT)
            table = job.backend.run_graphed(fit_color_table, source, target, quantile_weight)
            region_shift = _look_up_shifts(table, means)
            if region is not None:
                region_shift *= image.compute_membership(region, means)
            shift.add_(region_shift, alpha=amount * job.strength)
        add_upsampled(image_pixels, shift, smoothing_size)
    job.watch(pixels)
    return pixels
