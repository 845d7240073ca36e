"""A feature map's second moments in one pass over memory, with half of the multiplications.

Each chunk of positions is centered on its own mean while it is in cache, and only one triangle of
its product is computed. The caller adds the covariance of the chunks' means.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from gramstyle.kernels import workers
from gramstyle.kernels.channels import pad_channels, round_up
from gramstyle.kernels.compilation import compile_kernel
from gramstyle.kernels.products import PANEL_WIDTH, TILE_ROWS, multiply_tile
from gramstyle.kernels.vectors import LANES, full, load, store

CHUNK_SIZE = 128  # positions


@compile_kernel
def _scatter_chunks(
    x: np.ndarray,
    weights: np.ndarray,
    first: int,
    last: int,
    diagonal: bool,
    centered: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    total: np.ndarray,
) -> None:
    """Accumulate the lower triangle of `total` from (H, W, C) `x`, whose channels are padded.

    With `diagonal`, the first row of `total` receives only the diagonal. Chunks whose
    weights are all 0 are never read.
    """
    (_, length, width), line = x.shape, centered.shape[1]
    channel_count, total_step = len(total) - TILE_ROWS, total.shape[1]
    for chunk in range(first, last):
        position_weights = weights[chunk * CHUNK_SIZE : (chunk + 1) * CHUNK_SIZE]
        mean = chunk * width
        count = np.float32(0)
        for weight in position_weights:
            count += weight
        counts[chunk] = count
        if count == 0:
            continue
        row, column = divmod(chunk * CHUNK_SIZE, length)
        for i in range(len(position_weights)):
            offset = (row * x.strides[0] + column * x.strides[1]) // x.itemsize
            for c in range(0, width, LANES):
                store(centered, i * line + c, load(x, offset + c))
            row, column = (row, column + 1) if column + 1 < length else (row + 1, 0)
        for c in range(0, width, LANES):
            weighted_sum = full(0)
            for i, weight in enumerate(position_weights):
                weighted_sum = weighted_sum + full(weight) * load(centered, i * line + c)
            store(means, mean + c, full(1 / count) * weighted_sum)
        if diagonal:
            for c in range(0, width, LANES):
                center, square_sum = load(means, mean + c), full(0)
                for i, weight in enumerate(position_weights):
                    deviation = load(centered, i * line + c) - center
                    square_sum = square_sum + full(weight) * deviation * deviation
                store(total, c, load(total, c) + square_sum)
            continue
        for i, weight in enumerate(position_weights):
            root = full(weight**0.5)
            for c in range(0, width, LANES):
                value = load(centered, i * line + c) - load(means, mean + c)
                store(centered, i * line + c, root * value)
        for column in range(0, channel_count, PANEL_WIDTH):
            for row in range(column, channel_count, TILE_ROWS):
                left, right = (centered, row, 1, line), (centered, column, line)
                result = total, row * total_step + column, total_step
                multiply_tile(left, right, result, len(position_weights), True, 0, 0)


def is_supported(features: Tensor) -> bool:
    return features.is_cpu and features.shape[1] >= 16 and features.dtype != torch.float64


def count_multiplications(features: torch.Size, diagonal: bool) -> int:
    return features.numel() * (4 if diagonal else (features[1] + PANEL_WIDTH) // 2)


torch.library.define(
    "gramstyle::scatter",
    "(Tensor features, Tensor? weights, bool diagonal) -> (Tensor, Tensor, Tensor)",
)

compute_scatter = torch.ops.gramstyle.scatter


@torch.library.impl("gramstyle::scatter", "cpu")
def _scatter(
    features: Tensor, weights: Tensor | None, diagonal: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Split (N, C, H, W) features into K chunks of positions.

    Returns:
        The chunks' counts (N, 1, K, 1), their means (N, C, K, 1), and the sum of
        `weight (x - mean) (x - mean)'` over all of them: (N, C, C), or (N, C) if `diagonal`.
    """
    x = pad_channels(features.detach().float(), LANES).numpy()
    (batch_size, height, length, width), channel_count = x.shape, features.shape[1]
    total_shape = channel_count + TILE_ROWS, round_up(channel_count, PANEL_WIDTH)
    position_weights = np.empty((batch_size, 1, height, length), np.float32)
    position_weights[:] = 1 if weights is None else weights.numpy()
    chunk_count = -(-height * length // CHUNK_SIZE)
    thread_count = workers.choose_thread_count(count_multiplications(features.shape, diagonal))
    counts = np.zeros((batch_size, chunk_count), np.float32)
    means = np.zeros((batch_size, chunk_count, width), np.float32)
    totals = np.zeros((batch_size, thread_count, *total_shape), np.float32)

    def process_chunks(thread: int) -> None:
        centered = workers.empty(CHUNK_SIZE, total_shape[1] + workers.CACHE_LINE)
        centered[:, width:] = 0
        span = chunk_count * thread // thread_count, chunk_count * (thread + 1) // thread_count
        for n in range(batch_size):
            results = counts[n], means[n], totals[n, thread]
            _scatter_chunks(x[n], position_weights[n].ravel(), *span, diagonal, centered, *results)

    workers.run_in_parallel([partial(process_chunks, thread) for thread in range(thread_count)])
    lower = torch.from_numpy(totals[:, :, :channel_count, :channel_count]).sum(1)
    return (
        torch.from_numpy(counts)[:, None, :, None],
        torch.from_numpy(means[..., :channel_count]).mT[..., None],
        lower[:, 0] if diagonal else lower.tril() + lower.tril(-1).mT,
    )
