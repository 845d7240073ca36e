"""Wall-clock timing with warm-up, device synchronization, medians and peak memory."""

import platform
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from gramstyle.networks.devices import choose_dtype, is_out_of_memory

MEMORY_SAMPLING_INTERVAL = 0.02  # seconds


def describe_device(device: torch.device) -> str:
    """Return the hardware and default precision of `device`, to print beside a measurement."""
    name = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    name += f", {torch.get_num_threads()} threads"
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    return f"{device} ({name}), {str(choose_dtype(device)).removeprefix('torch.')}"


def _synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def seconds(function: Callable[[], Any], device: torch.device) -> float:
    """Return the duration of one call of `function`, including the work it queues on `device`."""
    _synchronize(device)
    start_time = time.perf_counter()
    function()
    _synchronize(device)
    return time.perf_counter() - start_time


def count_gigaflop(function: Callable[[], Any]) -> float:
    """Return the GFLOP of the convolutions and matrix products that `function` dispatches."""
    from gramstyle.kernels import convolution, narrow, scatter  # imports Numba

    formulas: dict[Any, Callable[..., int]] = {
        torch.ops.gramstyle.convolve: lambda x, packed, bias, mode, padding, *_, **__: (
            2 * convolution.count_multiplications(x, packed, mode, padding)
        ),
        narrow.convolve_narrow: lambda x, weight, *_, out_shape, **__: (
            2 * out_shape.numel() * weight[1:].numel()
        ),
        torch.ops.gramstyle.scatter: lambda x, weights, diagonal, **_: (
            2 * scatter.count_multiplications(x, diagonal)
        ),
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        function()
    return counter.get_total_flops() / 1e9


@contextmanager
def track_peak_memory(device: torch.device) -> Iterator[list[int]]:
    """Yield a list whose only item is, on exit, the peak bytes of the CUDA device or process."""
    process, stop_event, peak = psutil.Process(), threading.Event(), [0]

    def sample_memory() -> None:
        while not stop_event.wait(MEMORY_SAMPLING_INTERVAL):
            peak[0] = max(peak[0], process.memory_info().rss)

    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats(device)
    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield peak
    finally:
        stop_event.set()
        sampler.join()
        peak[0] = max(peak[0], process.memory_info().rss)
        if device.type == "cuda":
            peak[0] = torch.cuda.max_memory_allocated(device)


def measure(
    function: Callable[[], Any],
    device: torch.device,
    repeats: int,
    count_flops: bool = False,
    warm_up: Callable[[], Any] | None = None,
) -> dict[str, Any]:
    """Time `function` after one warm-up call.

    Args:
        function: The call to time.
        device: The device to synchronize with.
        repeats: The number of timed calls.
        count_flops: Also count the arithmetic, during the warm-up.
        warm_up: A cheaper call to warm up with.

    Returns:
        The median "seconds", their "spread", "peak MiB" and, if counted, "GFLOP"; or only a
        "note" if memory ran out.
    """
    row: dict[str, Any] = {}
    try:
        with track_peak_memory(device) as peak:
            if count_flops:
                row["GFLOP"] = count_gigaflop(function)
            else:
                (warm_up or function)()
            durations = [seconds(function, device) for _ in range(repeats)]
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return {"note": "out of memory"}
    row |= {"seconds": statistics.median(durations), "spread": max(durations) - min(durations)}
    return row | {"peak MiB": peak[0] >> 20}
