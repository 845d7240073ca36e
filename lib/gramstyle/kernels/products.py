"""The innermost loop of a matrix product: a tile of sums that fills the vector registers."""

import numpy as np

from gramstyle.kernels.vectors import LANES, broadcast, full, helper, load, prefetch, store

TILE_ROWS, PANEL_WIDTH = 6, 2 * LANES

Matrix = tuple[np.ndarray, int, int, int]  # an array, a first offset, a row's and a column's step
Rows = tuple[np.ndarray, int, int]  # the same, with adjacent columns


@helper
def multiply_tile(
    left: Matrix,
    right: Rows,
    result: Rows,
    depth: int,
    add: bool,
    prefetch_offset: int,
    prefetch_step: int,
) -> None:
    """Write or add (TILE_ROWS, depth) @ (depth, PANEL_WIDTH) to `result`.

    It also prefetches `depth * prefetch_step` floats of `right`, from `prefetch_offset`.
    """
    x, left_offset, row_step, column_step = left
    y, start, step = right
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = e0 = e1 = f0 = f1 = full(0)
    for k in range(depth):
        prefetch(y, prefetch_offset + k * prefetch_step)
        y0, y1 = load(y, start + k * step), load(y, start + k * step + LANES)
        a = broadcast(x, left_offset + k * column_step)
        a0, a1 = a0 + a * y0, a1 + a * y1
        b = broadcast(x, left_offset + k * column_step + row_step)
        b0, b1 = b0 + b * y0, b1 + b * y1
        c = broadcast(x, left_offset + k * column_step + 2 * row_step)
        c0, c1 = c0 + c * y0, c1 + c * y1
        d = broadcast(x, left_offset + k * column_step + 3 * row_step)
        d0, d1 = d0 + d * y0, d1 + d * y1
        e = broadcast(x, left_offset + k * column_step + 4 * row_step)
        e0, e1 = e0 + e * y0, e1 + e * y1
        f = broadcast(x, left_offset + k * column_step + 5 * row_step)
        f0, f1 = f0 + f * y0, f1 + f * y1
    out, output_offset, row = result
    for first, second in (a0, a1), (b0, b1), (c0, c1), (d0, d1), (e0, e1), (f0, f1):
        if add:
            first, second = (
                first + load(out, output_offset),
                second + load(out, output_offset + LANES),
            )
        store(out, output_offset, first)
        store(out, output_offset + LANES, second)
        output_offset += row
