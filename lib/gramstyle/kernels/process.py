"""Process-wide settings that speed up the CPU path. The library itself never applies them."""

import os


def configure_process() -> None:
    """Tune memory allocation and OpenMP for this process. Call it before importing torch."""
    # Feature maps are large and short-lived, and faulting them in 4 kB pages is slow on Linux.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Idle OpenMP threads otherwise spin for milliseconds after each operation.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
