"""Memory and threads for the kernels."""

import ctypes
import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from threading import Thread
from typing import Any

import numpy as np
import torch

CACHE_LINE = 16  # floats in a cache line

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def empty(*shape: int) -> np.ndarray:
    """Allocate a float32 array that is aligned to a cache line.

    NumPy asks for huge pages and torch does not, which makes a large map five times cheaper.
    """
    size = math.prod(shape)
    memory = np.empty(size + CACHE_LINE, np.float32)
    start = -memory.ctypes.data // 4 % CACHE_LINE
    return memory[start : start + size].reshape(shape)


def choose_thread_count(multiplication_count: int) -> int:
    """Return torch's thread count, limited so that each thread's work exceeds its startup cost."""
    return max(1, min(torch.get_num_threads(), multiplication_count >> 24))


@cache
def _find_openmp_entry() -> Any:
    """Return `GOMP_parallel` of the OpenMP runtime that torch links to, or None if it has none."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if function is not None:
        function.argtypes = [_Worker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        function.restype = None
    return function


def run_in_parallel(calls: Sequence[Callable[[], object]]) -> None:
    """Run `calls` concurrently, and raise the first exception of any of them.

    They run on torch's OpenMP threads, which would otherwise spin on the same cores while idle.
    Where that runtime is not accessible, each call gets a new thread.
    """
    pending = deque(calls)
    errors: list[BaseException] = []

    def run_pending(_: object = None) -> None:
        while pending:
            try:
                call = pending.popleft()
            except IndexError:  # another thread took the last call
                return
            try:
                call()
            except BaseException as error:
                errors.append(error)

    if len(calls) > 1 and (run_openmp := _find_openmp_entry()):
        # A team of another size would make the runtime discard and recreate its threads.
        run_openmp(_Worker(run_pending), None, torch.get_num_threads(), 0)
    else:
        threads = [Thread(target=run_pending) for _ in calls[1:]]
        for thread in threads:
            thread.start()
        run_pending()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]
