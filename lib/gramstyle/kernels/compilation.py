"""Numba compilation with a disk cache that cannot return machine code for other sources."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

from gramstyle.kernels.vectors import LANES

_INLINED_MODULES = ("vectors.py", "products.py", "workers.py")


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, to run without the GIL.

    Numba's cache key covers only the function's own file and the CPU's name. The vector width and
    the modules that kernels inline are therefore added to the name of the cache file.
    """
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in _INLINED_MODULES)
    function.__qualname__ += f"_x{LANES}_{hashlib.sha256(sources).hexdigest()[:8]}"
    compiled: Any
    try:
        compiled = njit(nogil=True, cache=True)(function)
    except RuntimeError:  # neither the package nor the user's cache directory is writable
        _warn_uncached()
        compiled = njit(nogil=True)(function)
    return compiled


@cache
def _warn_uncached() -> None:
    logging.getLogger(__name__).warning(
        "the CPU kernels are recompiled in every process, because no cache directory is writable; "
        "set NUMBA_CACHE_DIR to one"
    )
