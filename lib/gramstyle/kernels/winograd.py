"""3 x 3 convolution with a fifth of the multiplications: Winograd's F(6 x 6, 3 x 3).

A 6 x 6 block of output is  A' [ (G w G') * (B' x B) ] A  for the 8 x 8 block x under it, with the
points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. Over all channels, the 64 products are 64 matrix
multiplications. A thread takes a band of blocks through all three steps while it is in cache.
"""

from typing import Any

import numpy as np

from gramstyle.kernels.compilation import compile_kernel
from gramstyle.kernels.products import PANEL_WIDTH, TILE_ROWS, Rows, multiply_tile
from gramstyle.kernels.vectors import (
    LANES,
    fetch_and_increment,
    full,
    helper,
    inlined,
    load,
    maximum,
    store,
)
from gramstyle.kernels.workers import CACHE_LINE

BLOCK_SIDE, INPUT_SIDE = 6, 8
BAND_SIZE = 4 * TILE_ROWS  # blocks
ZERO_PADDING_OFFSET = -1 << 40  # the offset of a row or a column that reads as zeros

_SCALES = {1: -2 / 9, -1: -2 / 9, 2: 1 / 90, -2: 1 / 90, 1 / 2: 1 / 45, -1 / 2: 1 / 45}
G = np.array([[1, 0, 0], *([s, s * p, s * p * p] for p, s in _SCALES.items()), [0, 0, 1]])
_MINUS_ONE = 2  # an upsampled block reads a b b c c d d e, which is zero at this point


@inlined
def _transform_input(x: Any, out: np.ndarray, offset: int, step: int) -> None:
    """B' x, for eight vectors."""
    a, b, c, d, e, f, g, h = x
    store(out, offset, a - g + 5.25 * (e - c))
    even, odd = c + g - 4.25 * e, b + f - 4.25 * d
    store(out, offset + step, even + odd)
    store(out, offset + 2 * step, even - odd)
    even, odd = g + 0.25 * c - 1.25 * e, 0.5 * b - 2.5 * d + 2.0 * f
    store(out, offset + 3 * step, even + odd)
    store(out, offset + 4 * step, even - odd)
    even, odd = g + 4.0 * c - 5.0 * e, 2.0 * b - 2.5 * d + 0.5 * f
    store(out, offset + 5 * step, even + odd)
    store(out, offset + 6 * step, even - odd)
    store(out, offset + 7 * step, h - b + 5.25 * (d - f))


@inlined
def _transform_output(x: Any, out: np.ndarray, offset: int, step: int) -> None:
    """A' x, from eight vectors to six."""
    a, b, c, d, e, f, g, h = x
    b, c, d, e, f, g = b + c, b - c, d + e, d - e, f + g, f - g
    store(out, offset, a + b + d + 32.0 * f)
    store(out, offset + step, c + 2.0 * e + 16.0 * g)
    store(out, offset + 2 * step, b + 4.0 * d + 8.0 * f)
    store(out, offset + 3 * step, c + 8.0 * e + 4.0 * g)
    store(out, offset + 4 * step, b + 16.0 * d + 2.0 * f)
    store(out, offset + 5 * step, h + c + 32.0 * e + g)


@inlined
def _transform_gradient(x: Any, out: np.ndarray, offset: int, step: int) -> None:
    """A x, from the middle six of eight vectors: the adjoint of `_transform_output`."""
    _, a, b, c, d, e, f, _ = x
    store(out, offset, a)
    even, odd = a + c + e, b + d + f
    store(out, offset + step, even + odd)
    store(out, offset + 2 * step, even - odd)
    even, odd = a + 4.0 * c + 16.0 * e, 2.0 * b + 8.0 * d + 32.0 * f
    store(out, offset + 3 * step, even + odd)
    store(out, offset + 4 * step, even - odd)
    even, odd = 32.0 * a + 8.0 * c + 2.0 * e, f + 16.0 * b + 4.0 * d
    store(out, offset + 5 * step, even + odd)
    store(out, offset + 6 * step, even - odd)
    store(out, offset + 7 * step, f)


@inlined
def _load_strided(x: np.ndarray, offset: int, step: int) -> Any:
    def load_item(i: int) -> Any:
        return load(x, offset + i * step)

    return (
        load_item(0),
        load_item(1),
        load_item(2),
        load_item(3),
        load_item(4),
        load_item(5),
        load_item(6),
        load_item(7),
    )


@inlined
def _load_indexed(x: np.ndarray, offset: int, offsets: np.ndarray) -> Any:
    def load_item(i: int) -> Any:
        return load(x, offset + offsets[i]) if offset + offsets[i] >= 0 else full(0)

    return (
        load_item(0),
        load_item(1),
        load_item(2),
        load_item(3),
        load_item(4),
        load_item(5),
        load_item(6),
        load_item(7),
    )


@helper
def _transform_block(
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    is_gradient: bool,
    intermediate: np.ndarray,
    destination: Rows,
) -> None:
    """B' x B for one block, or A x A' if `is_gradient`, into one row per product."""
    width, (out, offset, step) = x.shape[3], destination
    line = INPUT_SIDE * width + CACHE_LINE
    for j in range(INPUT_SIDE):
        for c in range(0, width, LANES):
            column = _load_indexed(x, columns[j] + c, rows)
            if is_gradient:
                _transform_gradient(column, intermediate, j * width + c, line)
            else:
                _transform_input(column, intermediate, j * width + c, line)
    for i in range(INPUT_SIDE):
        for c in range(0, width, LANES):
            row = _load_strided(intermediate, i * line + c, width)
            if is_gradient:
                _transform_gradient(row, out, offset + INPUT_SIDE * i * step + c, step)
            else:
                _transform_input(row, out, offset + INPUT_SIDE * i * step + c, step)


@helper
def _write_block(
    products: Rows,
    intermediate: np.ndarray,
    bias: np.ndarray,
    min_value: float,
    pool: bool,
    out: np.ndarray,
    top: int,
    left: int,
    channels: tuple[int, int],
) -> None:
    """A' m A for one block, then the 2 x 2 maximum, the bias and the ReLU, into a (H, W, K) map."""
    (m, offset, step), (height, length, width) = products, out.shape
    first, last = channels[0], min(channels[1], width)
    line = INPUT_SIDE * width + CACHE_LINE
    for j in range(INPUT_SIDE):
        for k in range(first, last, LANES):
            _transform_output(
                _load_strided(m, offset + j * step + k, INPUT_SIDE * step),
                intermediate,
                j * width + k,
                line,
            )
    for i in range(BLOCK_SIDE):
        for k in range(first, last, LANES):
            _transform_output(
                _load_strided(intermediate, i * line + k, width), intermediate, i * line + k, width
            )
    side = BLOCK_SIDE // 2 if pool else BLOCK_SIDE
    top, left = top * side, left * side
    for i in range(min(side, height - top)):
        for j in range(min(side, length - left)):
            source = (i * line + j * width) * (2 if pool else 1)
            target = ((top + i) * length + left + j) * width
            for k in range(first, last, LANES):
                y = load(intermediate, source + k)
                if pool:
                    for other in width, line, line + width:
                        y = maximum(y, load(intermediate, source + other + k))
                store(out, target + k, maximum(y + load(bias, k), full(min_value)))


def get_scratch_size(width: int) -> int:
    """Floats in each of a thread's three buffers, if no side of the kernel exceeds `width`."""
    return INPUT_SIDE**2 * (BAND_SIZE * width + CACHE_LINE)


@compile_kernel
def convolve_bands(
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    upsampled: bool,
    kernel: np.ndarray,
    bias: np.ndarray,
    min_value: float,
    pool: bool,
    out: np.ndarray,
    tasks: np.ndarray,
    task_counter: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Run tasks of (N, H, W, C) -> (N, H', W', K) until none is left. LANES divides C and K.

    `rows` and `columns` hold the eight offsets that each block reads along that axis, which is all
    that padding and upsampling change. `kernel` is G w G' as (64, panels, C, PANEL_WIDTH).
    Each task, a range of blocks and a range of panels, is claimed by incrementing `task_counter`.
    """
    inputs, outputs, intermediate = scratch[0], scratch[1], scratch[2]
    _, panels, depth, _ = kernel.shape
    column_count, row_count = len(columns), len(rows) // len(out)
    in_width, out_width = x.shape[3], panels * PANEL_WIDTH
    # One cache line between products keeps them from competing for the same cache sets.
    step_in, step_out = BAND_SIZE * in_width + CACHE_LINE, BAND_SIZE * out_width + CACHE_LINE
    while True:
        task = fetch_and_increment(task_counter)
        if task >= len(tasks):
            return
        first, count = tasks[task, 0], tasks[task, 1] - tasks[task, 0]
        first_panel, last_panel = tasks[task, 2], tasks[task, 3]
        tiles = -(-count // TILE_ROWS)
        for block in range(tiles * TILE_ROWS):
            row, column = divmod(first + min(block, count - 1), column_count)
            _transform_block(
                x,
                rows[row],
                columns[column],
                False,
                intermediate,
                (inputs, block * in_width, step_in),
            )
        prefetch_step = -(-PANEL_WIDTH // tiles)  # each tile prefetches part of the next panel
        for product in range(INPUT_SIDE**2):
            zero = upsampled and _MINUS_ONE in divmod(product, INPUT_SIDE)
            for panel in range(first_panel, last_panel):
                offset = (product * panels + panel) * depth * PANEL_WIDTH
                for tile in range(tiles):
                    source = product * step_in + tile * TILE_ROWS * in_width
                    target = product * step_out + tile * TILE_ROWS * out_width + panel * PANEL_WIDTH
                    multiply_tile(
                        (inputs, source, in_width, 1),
                        (kernel, offset, PANEL_WIDTH),
                        (outputs, target, out_width),
                        0 if zero else depth,
                        False,
                        offset + depth * (PANEL_WIDTH + tile * prefetch_step),
                        prefetch_step,
                    )
        channels = first_panel * PANEL_WIDTH, last_panel * PANEL_WIDTH
        for block in range(count):
            row, column = divmod(first + block, column_count)
            products = outputs, block * out_width, step_out
            image, top = divmod(row, row_count)
            _write_block(
                products, intermediate, bias, min_value, pool, out[image], top, column, channels
            )


@compile_kernel
def transform_blocks(
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    is_gradient: bool,
    first: int,
    out: np.ndarray,
) -> None:
    """`_transform_block` the blocks from `first` on into (blocks, 64, C)."""
    width = x.shape[3]
    intermediate = np.empty(INPUT_SIDE * (INPUT_SIDE * width + CACHE_LINE), np.float32)
    for block in range(len(out)):
        row, column = divmod(first + block, len(columns))
        _transform_block(
            x,
            rows[row],
            columns[column],
            is_gradient,
            intermediate,
            (out, block * INPUT_SIDE**2 * width, width),
        )
