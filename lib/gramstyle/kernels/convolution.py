"""Winograd's convolution as a torch operation, with its gradients."""

from functools import cached_property, lru_cache, partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.kernels import winograd, workers
from gramstyle.kernels.channels import pad_channels, round_up, view_channels
from gramstyle.kernels.products import PANEL_WIDTH, TILE_ROWS
from gramstyle.kernels.vectors import LANES
from gramstyle.kernels.winograd import BAND_SIZE, BLOCK_SIDE, INPUT_SIDE, ZERO_PADDING_OFFSET

_KERNEL_TRANSFORM = torch.from_numpy(np.kron(winograd.G, winograd.G)).float()
_BLOCKS_PER_CHUNK = 256


class Kernel:
    """A (K, C, 3, 3) weight, and its cached transforms."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    @cached_property
    def packed(self) -> Tensor:
        """G w G' as (64, panels, C, PANEL_WIDTH)."""
        weight = F.pad(self.weight.detach(), [0] * 7 + [-len(self.weight) % PANEL_WIDTH])
        taps = weight.unflatten(0, (-1, PANEL_WIDTH)).flatten(3).permute(3, 0, 2, 1)
        packed = torch.from_numpy(workers.empty(INPUT_SIDE**2, *taps.shape[1:]))
        torch.mm(_KERNEL_TRANSFORM, taps.flatten(1), out=packed.flatten(1))
        return packed

    @cached_property
    def adjoint(self) -> "Kernel":
        return Kernel(self.weight.detach().flip(2, 3).transpose(0, 1))


def needs_gradient(*tensors: Tensor) -> bool:
    """Return whether an operation on `tensors` must be recorded for autograd."""
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def convolve(
    x: Tensor,
    kernel: Kernel,
    bias: Tensor,
    mode: str,
    relu: bool,
    pool: bool,
    reserved_channels: int,
) -> Tensor:
    """Compute `ConvLayer.forward` for float32 (N, C, H, W) `x` on a CPU."""
    if not needs_gradient(x, kernel.weight, bias):
        return torch.ops.gramstyle.convolve(
            x, kernel.packed, bias, mode, 1, relu, pool, reserved_channels
        )
    if mode == "upsample":
        x = F.interpolate(x, scale_factor=2)
    if mode != "zeros":
        x = F.pad(x, [1] * 4, "reflect")
    y = _ZeroPadded.apply(x, kernel.weight, bias, kernel, int(mode == "zeros"), relu)
    return F.max_pool2d(y, 2) if pool else y


class _ZeroPadded(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, kernel: Kernel, padding: int, relu: bool
    ) -> Tensor:
        y = torch.ops.gramstyle.convolve(x, kernel.packed, bias, "zeros", padding, relu, False)
        ctx.save_for_backward(x if weight.requires_grad else None, y if relu else None, weight)
        # Attributes outlive the backward pass, and a trained layer has a new kernel at every step.
        ctx.frozen, ctx.padding = None if weight.requires_grad else kernel, padding
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y, weight = ctx.saved_tensors
        if y is not None:
            grad = torch.ops.aten.threshold_backward(grad, y, 0)
        grads: list[Tensor | None] = [None] * 6
        if ctx.needs_input_grad[0]:
            packed = (ctx.frozen or Kernel(weight)).adjoint.packed
            no_bias = grad.new_zeros(weight.shape[1])
            grads[0] = torch.ops.gramstyle.convolve(
                grad, packed, no_bias, "zeros", 2 - ctx.padding, False, False
            )
        if ctx.needs_input_grad[1]:
            grads[1] = _compute_weight_gradient(x, grad, ctx.padding)
        if ctx.needs_input_grad[2]:
            grads[2] = grad.sum((0, 2, 3))
        return tuple(grads)


@lru_cache(maxsize=256)
def _compute_offsets(length: int, step: int, mode: str, padding: int) -> np.ndarray:
    """For each block along one axis, the offsets of the eight positions that it reads."""
    scale = 2 if mode == "upsample" else 1
    last = length * scale - 1
    positions = (
        np.arange(0, last + 2 * padding - 1, BLOCK_SIDE)[:, None] + np.arange(INPUT_SIDE) - padding
    )
    if mode == "zeros":
        return np.where(
            (positions >= 0) & (positions <= last), positions * step, ZERO_PADDING_OFFSET
        )
    reflected = last - abs(last - abs(positions.clip(-1, last + 1)))
    return reflected.clip(0) // scale * step


def _index_blocks(x: Tensor, mode: str, padding: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the map as (N, H, W, C), and the offsets that each row and column of blocks reads."""
    # A view of the first channels of a slightly wider map is also read in place.
    is_padded = x.stride(3) % LANES == 0 and x.shape[1] <= x.stride(3) <= x.shape[1] + LANES
    source = pad_channels(x.detach(), x.stride(3) if is_padded else LANES).contiguous().numpy()
    count, height, length, width = source.shape
    images = np.arange(count)[:, None, None] * height * length * width
    rows = images + _compute_offsets(height, length * width, mode, padding)
    return source, rows.reshape(-1, INPUT_SIDE), _compute_offsets(length, width, mode, padding)


@lru_cache(maxsize=256)
def _plan_tasks(blocks: int, panels: int, thread_count: int) -> np.ndarray:
    """Split the blocks into nearly equal bands of whole tiles, the same number for each thread.

    A small map with a wide kernel is also split by panels, so that the kernel is read only once.
    """
    parts = max(1, min(thread_count, panels // 4)) if blocks < 2 * BAND_SIZE * thread_count else 1
    tiles, thread_group_count = -(-blocks // TILE_ROWS), -(-thread_count // parts)
    bands = max(1, min(tiles, -(-blocks // (BAND_SIZE * thread_group_count)) * thread_group_count))
    edges = np.minimum(np.arange(bands + 1) * tiles // bands * TILE_ROWS, blocks)
    boundaries = np.arange(parts + 1) * panels // parts
    return np.array(
        [(*band, *part) for band, part in product(pairwise(edges), pairwise(boundaries))]
    )


def count_multiplications(x: torch.Size, packed: torch.Size, mode: str, padding: int) -> int:
    row_count, column_count = (len(_compute_offsets(side, 1, mode, padding)) for side in x[2:])
    return (
        x[0]
        * row_count
        * column_count
        * (INPUT_SIDE - (mode == "upsample")) ** 2
        * packed[1:].numel()
    )


torch.library.define(
    "gramstyle::convolve",
    "(Tensor x, Tensor packed, Tensor bias, str mode, int padding, bool relu, bool pool, "
    "int reserved_channels=0) -> Tensor",
)


@torch.library.impl("gramstyle::convolve", "cpu")
def _convolve(
    x: Tensor,
    packed: Tensor,
    bias: Tensor,
    mode: str,
    padding: int,
    relu: bool,
    pool: bool,
    reserved_channels: int = 0,
) -> Tensor:
    # The compiled code checks no bounds.
    if x.ndim != 4 or packed.shape[1:3] != (-(-len(bias) // PANEL_WIDTH), x.shape[1]):
        raise RuntimeError(f"a kernel for {packed.shape[2]} channels cannot take {tuple(x.shape)}")
    source, rows, columns = _index_blocks(x, mode, padding)
    pixel_step = round_up(len(bias) + reserved_channels, LANES)
    biases = F.pad(bias.detach(), [0, pixel_step - len(bias)]).numpy()
    scale = 2 if mode == "upsample" else 1
    sides = ((side * scale + 2 * padding - 2) >> pool for side in x.shape[2:])
    out = workers.empty(len(x), *sides, pixel_step)
    thread_count = workers.choose_thread_count(
        count_multiplications(x.shape, packed.shape, mode, padding)
    )
    tasks = _plan_tasks(len(rows) * len(columns), packed.shape[1], thread_count)
    task_counter, min_value = np.zeros(1, np.int64), 0.0 if relu else -np.inf
    scratch = winograd.get_scratch_size(max(source.shape[3], packed.shape[1] * PANEL_WIDTH))
    arguments = source, rows, columns, scale == 2, packed.numpy(), biases, min_value, pool, out

    def run_tasks() -> None:
        winograd.convolve_bands(*arguments, tasks, task_counter, workers.empty(3, scratch))

    if out.size:
        workers.run_in_parallel([run_tasks] * min(thread_count, len(tasks)))
    return view_channels(out, len(bias))


def _compute_weight_gradient(x: Tensor, grad: Tensor, padding: int) -> Tensor:
    """G' [ sum over blocks of (B' x B) * (A grad A') ] G."""
    operands = _index_blocks(x, "zeros", padding), _index_blocks(grad, "zeros", 1)
    _, rows, columns = operands[0]
    blocks, widths = len(rows) * len(columns), [source.shape[3] for source, _, _ in operands]
    total = torch.from_numpy(workers.empty(INPUT_SIDE**2, *widths))

    def transform(products: list[np.ndarray], first: int, start: int, stop: int) -> None:
        for is_gradient in False, True:
            winograd.transform_blocks(
                *operands[is_gradient],
                is_gradient,
                first + start,
                products[is_gradient][start:stop],
            )

    for first in range(0, blocks, _BLOCKS_PER_CHUNK):
        count = min(_BLOCKS_PER_CHUNK, blocks - first)
        products = [workers.empty(count, INPUT_SIDE**2, width) for width in widths]
        thread_count = workers.choose_thread_count(count * total.numel())
        boundaries = [count * thread // thread_count for thread in range(thread_count + 1)]
        workers.run_in_parallel(
            [partial(transform, products, first, *part) for part in pairwise(boundaries)]
        )
        inputs, outputs = (torch.from_numpy(tensor).transpose(0, 1) for tensor in products)
        total.baddbmm_(inputs.mT, outputs, beta=int(first > 0))
    taps = (_KERNEL_TRANSFORM.T @ total.flatten(1)).view(3, 3, *widths)
    return taps.permute(3, 2, 0, 1)[: grad.shape[1], : x.shape[1]]
