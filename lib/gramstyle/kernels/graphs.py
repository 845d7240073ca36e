"""CUDA graphs, which replace the many small kernel launches of a function by one."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

SWITCH_VARIABLE, SWITCH_DEFAULT = "GRAMSTYLE_CUDA_GRAPHS", "0"

_lock = threading.RLock()  # a graph's input and output buffers serve one caller at a time


@dataclass(frozen=True)
class _TensorSpec:
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device


def run_graphed(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Return `function(*arguments)`, by replaying a CUDA graph if the first argument is on CUDA.

    Graphs are used only if the environment variable SWITCH_VARIABLE, or else SWITCH_DEFAULT, is 1.

    Args:
        function: A pure function that never synchronizes with the device.
        arguments: Tensors, and hashable constants. One graph is captured for each combination
            of shapes and constants. Gradients are not recorded.
    """
    is_enabled = os.environ.get(SWITCH_VARIABLE, SWITCH_DEFAULT) == "1"
    if not (is_enabled and arguments[0].is_cuda) or torch.cuda.is_current_stream_capturing():
        return function(*arguments)
    specs = tuple(
        _TensorSpec(value.shape, value.dtype, value.device) if isinstance(value, Tensor) else value
        for value in arguments
    )
    with _lock, torch.no_grad(), torch.cuda.device(arguments[0].device):
        graph, inputs, output = _capture_graph(function, specs, torch.cuda.current_stream())
        for buffer, value in zip(inputs, arguments, strict=True):
            if isinstance(value, Tensor):
                buffer.copy_(value)
        graph.replay()
        return output.clone()


@lru_cache(maxsize=32)
def _capture_graph(
    function: Callable[..., Tensor], specs: tuple[Any, ...], replay_stream: torch.cuda.Stream
) -> tuple[torch.cuda.CUDAGraph, list[Any], Tensor]:
    with torch.inference_mode(False), torch.no_grad():
        inputs = [
            torch.ones(spec.shape, dtype=spec.dtype, device=spec.device)
            if isinstance(spec, _TensorSpec)
            else spec
            for spec in specs
        ]
        graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(replay_stream.device)
        stream.wait_stream(replay_stream)
        with torch.cuda.stream(stream):
            function(*inputs)  # creates library handles and cached constants before the capture
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = function(*inputs)
        replay_stream.wait_stream(stream)
    return graph, inputs, output


@lru_cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # cuBLAS keeps a workspace for every stream that it has seen
