"""A drop-in replacement for `ConvLayer` that fuses its upsampling, padding, ReLU and pooling."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gramstyle.kernels import convolution, narrow
from gramstyle.kernels.channels import round_up, widen_view
from gramstyle.kernels.vectors import LANES
from gramstyle.layers import ConvLayer

MIN_ELEMENTS_FOR_EDGE_REPAIR = 1 << 19


class FastConvLayer(ConvLayer):
    """Takes over the parameters of `layer`, and computes in the dtype of its input."""

    def __init__(self, layer: ConvLayer) -> None:
        self.__dict__.update(layer.__dict__)
        self._stock_type = type(layer)
        self._cache: tuple[object, tuple[Any, Tensor]] | None = None

    def get_weights(self) -> tuple[Tensor, Tensor]:
        return self._stock_type.get_weights(self)

    def with_weights(self, weight: Tensor, bias: Tensor) -> "FastConvLayer":
        return FastConvLayer(super().with_weights(weight, bias))

    def forward(self, x: Tensor, pool: bool = False, extra: Tensor | None = None) -> Tensor:
        if extra is None:
            return self._convolve(x, pool, reserved_channels=0)
        output, channel_count = (
            self._convolve(x, pool, extra.shape[1]),
            self.out_channels + extra.shape[1],
        )
        buffer = widen_view(output, round_up(channel_count, LANES)) if x.is_cpu else None
        if buffer is None or convolution.needs_gradient(output, extra):
            return torch.cat([output, extra.to(output.dtype)], 1)
        buffer[..., self.out_channels : channel_count] = extra.permute(0, 2, 3, 1)
        return buffer[..., :channel_count].permute(0, 3, 1, 2)

    def _convolve(self, x: Tensor, pool: bool, reserved_channels: int) -> Tensor:
        if x.is_cpu and torch.is_autocast_enabled("cpu"):
            x = x.to(torch.get_autocast_dtype("cpu"))
        kernel, bias = self._get_prepared_weights(x)
        if self._uses_narrow_kernel(x) and not pool:
            options = self.mode, self.relu, reserved_channels
            return narrow.convolve_narrow(x, kernel.weight, bias, *options)
        if self._uses_winograd(x):
            return convolution.convolve(
                x, kernel, bias, self.mode, self.relu, pool, reserved_channels
            )
        if self.mode == "upsample":
            x = F.conv_transpose2d(_pad(x, "replicate"), kernel, bias, 2, padding=3)
        elif self.padding_mode == "zeros":
            x = F.conv2d(x, kernel, bias, self.stride, self.padding)
        else:
            x = convolve_reflected(x, kernel, bias, self.stride[0])
        x = F.max_pool2d(x, 2) if pool else x
        return x.relu_() if self.relu else x

    def _uses_narrow_kernel(self, x: Tensor) -> bool:
        return (
            self._uses_winograd(x)
            and self.mode != "upsample"
            and narrow.is_supported(x, self.weight)
            and not convolution.needs_gradient(x, self.weight, self.bias)
        )

    def _uses_winograd(self, x: Tensor) -> bool:
        is_supported = (self.kernel_size, self.stride) == ((3, 3), (1, 1))
        return is_supported and x.is_cpu and x.dtype == torch.float32

    def _get_prepared_weights(self, x: Tensor) -> tuple[Any, Tensor]:
        if self.weight.requires_grad or self.bias.requires_grad:
            self._cache = None  # a fused optimizer changes parameters without a new `_version`
            return self._prepare_weights(x)
        key = x.dtype, x.device, self.weight.data_ptr(), self.weight._version, self.bias._version
        if (cache := self._cache) is None or cache[0] != key:
            with torch.inference_mode(False):  # a later caller may differentiate through it
                self._cache = cache = key, self._prepare_weights(x)
        return cache[1]

    def _prepare_weights(self, x: Tensor) -> tuple[Any, Tensor]:
        weight, bias = self.get_weights()
        if self._uses_winograd(x):
            return convolution.Kernel(weight), bias
        if self.mode == "upsample":
            # Nearest upsampling followed by a 3 x 3 kernel equals one 4 x 4 transposed
            # convolution, whose taps are sums of neighboring taps.
            weight = F.avg_pool2d(weight, 2, 1, padding=1).mul(4).flip(2, 3).transpose(0, 1)
        return weight.to(x.dtype).contiguous(memory_format=torch.channels_last), bias.to(x.dtype)


def replace_convolutions[M: nn.Module](module: M) -> M:
    """Implement `gramstyle.kernels.accelerate`."""
    # Glibc reuses blocks up to the largest size freed so far (at most 32 MiB), and unmaps larger
    # ones. Freeing one, as any large image would, spares small images repeated page faults.
    bytes(31 << 20)
    memo: dict[int, Any] = {id(p): p for p in module.parameters() if p.requires_grad}
    with torch.inference_mode(False):
        for layer in module.modules():
            if isinstance(layer, ConvLayer) and not isinstance(layer, FastConvLayer):
                memo[id(layer)] = FastConvLayer(copy.deepcopy(layer, memo))
        return copy.deepcopy(module, memo)


def _pad(x: Tensor, mode: str) -> Tensor:
    """Pad H and W by one, keeping the channels-last layout, which CUDA's 2-D padding does not."""
    return F.pad(x, [1] * 4, mode) if x.is_cpu or x.is_mps else pad_channels_last(x, mode)


def pad_channels_last(x: Tensor, mode: str) -> Tensor:
    """Pad H and W of (N, C, H, W) by one, treating the memory as an (H, W, C) volume."""
    return F.pad(x.permute(0, 2, 3, 1)[:, None], [0, 0, 1, 1, 1, 1], mode)[:, 0].permute(0, 3, 1, 2)


def convolve_reflected(x: Tensor, kernel: Tensor, bias: Tensor, stride: int = 1) -> Tensor:
    """Apply a 3 x 3 `kernel` to (N, C, H, W) with reflection padding.

    Reflection padding copies the input. For a large input on a CPU, it is faster to convolve
    with zero padding and then recompute the outermost rows and columns.
    """
    if x.numel() < MIN_ELEMENTS_FOR_EDGE_REPAIR or not x.is_cpu or x.requires_grad:
        return F.conv2d(_pad(x, "reflect"), kernel, bias, stride)
    y = F.conv2d(x, kernel, bias, stride, padding=1)
    for axis, padding in (2, [1, 1, 0, 0]), (3, [0, 0, 1, 1]):
        last = x.shape[axis] - 1
        for edge, inner in (0, 1), (last, last - 1):
            if edge % stride == 0:
                strip = torch.cat([x.narrow(axis, i, 1) for i in (inner, edge, inner)], axis)
                corrected = F.conv2d(F.pad(strip, padding, "reflect"), kernel, bias, stride)
                y.narrow(axis, edge // stride, 1).copy_(corrected)
    return y
