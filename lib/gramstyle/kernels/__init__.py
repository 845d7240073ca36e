"""Optional faster equivalents of the stock layers, moments and updates.

On a CPU these are float32 kernels that Numba compiles on first use; on CUDA they are graphs.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn


def accelerate[M: "nn.Module"](module: M) -> M:
    """Return a copy of `module` in which every `ConvLayer` uses the fastest exact algorithm.

    Trainable parameters are shared with `module`, so an optimizer of either trains both. Frozen
    parameters are copied, so that the kernels prepared from them cannot become stale.
    """
    from gramstyle.kernels.layers import replace_convolutions  # imports Numba

    return replace_convolutions(module)
