"""Direct 3 x 3 convolutions from or to RGB, where Winograd's transforms cost more than they save.

`rows` and `columns` give the input index of each padded position, or -1 for zero padding.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.kernels import workers
from gramstyle.kernels.channels import pad_channels, round_up, view_channels
from gramstyle.kernels.compilation import compile_kernel
from gramstyle.kernels.products import PANEL_WIDTH, TILE_ROWS, multiply_tile
from gramstyle.kernels.vectors import LANES, full, load, maximum, store

TAP_COUNT = 27  # 3 x 3 positions times 3 colors
PRODUCT_WIDTH = round_up(TAP_COUNT, PANEL_WIDTH)


@compile_kernel
def _convolve_from_rgb(
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    kernel: np.ndarray,
    bias: np.ndarray,
    min_value: float,
    out: np.ndarray,
    first_row: int,
    last_row: int,
) -> None:
    """Compute rows of (H, W, 3) -> (H, W, K). `kernel` is (27, K), by column, row and color."""
    (_, width, pixel_step), channel_count = out.shape, kernel.shape[1]
    # With three rows interleaved, each pixel's 27 inputs are adjacent.
    patches = np.zeros((len(columns) + TILE_ROWS, 3, 3), np.float32)
    tile = np.empty(TILE_ROWS * PANEL_WIDTH, np.float32)
    for y in range(first_row, last_row):
        for tap in range(3):
            row = rows[y + tap]
            for j, column in enumerate(columns):
                for color in range(3):
                    patches[j, tap, color] = x[row, column, color] if min(row, column) >= 0 else 0
        for left in range(0, width, TILE_ROWS):
            for panel in range(0, channel_count, PANEL_WIDTH):
                inputs, weights = (
                    (patches, 9 * left, 9, 1),
                    (kernel, panel, channel_count),
                )
                multiply_tile(inputs, weights, (tile, 0, PANEL_WIDTH), TAP_COUNT, False, 0, 0)
                for i in range(min(TILE_ROWS, width - left)):
                    target = (y * width + left + i) * pixel_step + panel
                    for k in range(0, PANEL_WIDTH, LANES):
                        value = load(tile, i * PANEL_WIDTH + k) + load(bias, panel + k)
                        store(out, target + k, maximum(value, full(min_value)))


@compile_kernel
def _convolve_to_rgb(
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    kernel: np.ndarray,
    bias: np.ndarray,
    min_value: float,
    out: np.ndarray,
    first_row: int,
    last_row: int,
) -> None:
    """Compute rows of (H, W, C) -> (H, W, 3). `kernel` is (C, 27), by row, column and color.

    Each input position is multiplied with all nine taps, and each output sums nine products.
    """
    (_, width, pixel_step), depth = x.shape, len(kernel)
    row_step = (width + 1) * PRODUCT_WIDTH  # a leading position of zeros serves as padding
    products = np.zeros(3 * row_step + LANES, np.float32)
    pixels = np.empty(3 * width + LANES, np.float32)
    for y in range(first_row - 2, last_row):
        row, slot = rows[y + 2], (y + 2) % 3 * row_step + PRODUCT_WIDTH
        if row < 0:
            products[slot : slot + width * PRODUCT_WIDTH] = 0
        for start in range(0, width if row >= 0 else 0, TILE_ROWS):
            left = min(start, width - TILE_ROWS)  # the last tile overlaps the one before it
            for panel in range(0, PRODUCT_WIDTH, PANEL_WIDTH):
                inputs = x, (row * width + left) * pixel_step, pixel_step, 1
                result = products, slot + left * PRODUCT_WIDTH + panel, PRODUCT_WIDTH
                multiply_tile(inputs, (kernel, panel, PRODUCT_WIDTH), result, depth, False, 0, 0)
        if y < first_row:
            continue
        slots = y % 3 * row_step, (y + 1) % 3 * row_step + 9, (y + 2) % 3 * row_step + 18
        for j in range(width):
            total = load(bias, 0)
            for tap in range(3):
                offset = (columns[j + tap] + 1) * PRODUCT_WIDTH + 3 * tap
                for slot in slots:
                    total = total + load(products, slot + offset)
            store(pixels, 3 * j, maximum(total, full(min_value)))  # the next overwrites the rest
        target = out[y].reshape(-1)
        for i in range(3 * width):
            target[i] = pixels[i]


def is_supported(x: Tensor, weight: Tensor) -> bool:
    """Return whether `convolve_narrow` accepts (N, C, H, W) `x` and a (K, C, 3, 3) `weight`."""
    has_rgb_side = weight.shape[1] == 3 or len(weight) == 3
    is_large_enough = x.shape[2] > 1 and x.shape[3] >= TILE_ROWS
    return has_rgb_side and is_large_enough and x.shape[1] == weight.shape[1]


def _list_padded_indices(length: int, mode: str) -> np.ndarray:
    before, after = (-1, -1) if mode == "zeros" else (1, length - 2)
    return np.array([before, *range(length), after])


torch.library.define(
    "gramstyle::convolve_narrow",
    "(Tensor x, Tensor weight, Tensor bias, str mode, bool relu, int reserved_channels) -> Tensor",
)
convolve_narrow = torch.ops.gramstyle.convolve_narrow


@torch.library.impl("gramstyle::convolve_narrow", "cpu")
def _convolve_narrow(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mode: str,
    relu: bool,
    reserved_channels: int,
) -> Tensor:
    (batch_size, in_channels, *sides), out_channels = x.shape, len(weight)
    rows, columns = (_list_padded_indices(side, mode) for side in sides)
    height, width = sides
    source = pad_channels(x.detach(), 1 if in_channels == 3 else LANES).contiguous().numpy()
    weight, min_value = weight.detach(), 0.0 if relu else -np.inf
    padded_count = round_up(out_channels, PANEL_WIDTH)
    biases = F.pad(bias.detach(), [0, padded_count - out_channels]).numpy()
    if in_channels == 3:
        kernel = F.pad(weight.permute(3, 2, 1, 0).flatten(0, 2), [0, padded_count - out_channels])
        pixel_step = max(padded_count, round_up(out_channels + reserved_channels, LANES))
        function = _convolve_from_rgb
    else:
        kernel = F.pad(weight.permute(1, 2, 3, 0).flatten(1), [0, PRODUCT_WIDTH - TAP_COUNT])
        function, pixel_step = _convolve_to_rgb, 3
    out = workers.empty(batch_size, height, width, pixel_step)
    arguments = rows, columns, kernel.contiguous().numpy(), biases, min_value

    def convolve_rows(first_row: int, last_row: int) -> None:
        for index in range(batch_size):
            function(source[index], *arguments, out[index], first_row, last_row)

    thread_count = workers.choose_thread_count(batch_size * height * width * weight.numel())
    spans = pairwise(height * i // thread_count for i in range(thread_count + 1))
    workers.run_in_parallel([partial(convolve_rows, *span) for span in spans])
    return view_channels(out, out_channels)
