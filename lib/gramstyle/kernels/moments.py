"""A faster equivalent of `Moments.of`, for inference only."""

import math

from torch import Tensor

from gramstyle.kernels import scatter
from gramstyle.moments import Moments, flatten_positions

MIN_ELEMENTS_FOR_VARIANCE_KERNEL = 1 << 22


def compute_moments(
    features: Tensor, weights: Tensor | None = None, *, diagonal: bool = False
) -> Moments:
    """Return `Moments.of(features, weights, diagonal=diagonal)`."""
    if features.requires_grad:
        return Moments.of(features, weights, diagonal=diagonal)
    is_worthwhile = not diagonal or features.numel() >= MIN_ELEMENTS_FOR_VARIANCE_KERNEL
    if is_worthwhile and scatter.is_supported(features):
        counts, means, scatter_matrix = scatter.compute_scatter(features, weights, diagonal)
        between = Moments.of(means, counts, diagonal=diagonal)
        count = between.count[:, None] if diagonal else between.count[:, None, None]
        covariance = between.covariance + scatter_matrix / count
        return Moments(between.count, between.mean, covariance)
    if weights is not None:
        return Moments.of(features, weights, diagonal=diagonal)
    rows = flatten_positions(features)
    batch_size, position_count, channel_count = rows.shape
    count, mean = rows.new_full((batch_size,), position_count), _compute_column_means(rows)
    rows, pixel_count = pack_pixels(rows)
    centered = rows - mean.repeat(1, pixel_count)[:, None]
    if diagonal and channel_count > 3:
        return Moments(count, mean, _compute_column_means(centered.square_()))
    # A small product with a long inner dimension occupies few of a GPU's cores, so it is split.
    part_count = (
        1 if rows.is_cpu else math.gcd(rows.shape[1], 1 << (rows.shape[1] >> 11).bit_length())
    )
    parts = centered.unflatten(1, (part_count, -1))
    blocks = (parts.mT @ parts).sum(1).view(batch_size, *(pixel_count, channel_count) * 2)
    return Moments(count, mean, blocks.diagonal(dim1=1, dim2=3).sum(3) / position_count)


def pack_pixels(rows: Tensor) -> tuple[Tensor, int]:
    """Reshape (N, n, 3) colors to k <= 8 pixels per row for vectorization, and return k too."""
    pixel_count = math.gcd(rows.shape[1], 8) if rows.shape[2] == 3 else 1
    return rows.reshape(len(rows), -1, pixel_count * rows.shape[2]), pixel_count


def _compute_column_means(rows: Tensor) -> Tensor:
    """Compute `rows.mean(1)`, which is several times slower when the rows are short."""
    group_size = math.gcd(rows.shape[1], 64) if rows.shape[2] < 64 else 1
    grouped = rows.reshape(len(rows), -1, group_size * rows.shape[2])
    return grouped.mean(1).unflatten(1, (group_size, -1)).mean(1)
