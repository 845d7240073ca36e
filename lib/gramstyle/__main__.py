"""The `gramstyle` command, with the settings that suit a process of its own."""

import atexit
import gc
import sys

from gramstyle.cli import main
from gramstyle.kernels.process import configure_process


def _skip_final_collection() -> None:
    # Triton, which torch's optimizers import, reports uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def run() -> int:
    """Configure this process, run the command, and return its exit status."""
    configure_process()
    # Searching torch's and Numba's modules for garbage, as they load and at exit, costs 0.8 s.
    gc.set_threshold(50_000)
    atexit.register(_skip_final_collection)
    return main()


if __name__ == "__main__":
    sys.exit(run())
