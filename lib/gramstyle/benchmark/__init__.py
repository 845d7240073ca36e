"""The timings of Kim Table 1 and Chiu Table 2, and the fast path against its references."""

from gramstyle.benchmark.speedups import breakdown, compare_uncorrelated, ladder
from gramstyle.benchmark.timings import CASES, time_batches, time_large, time_methods, time_training

__all__ = [
    "CASES",
    "breakdown",
    "compare_uncorrelated",
    "ladder",
    "time_batches",
    "time_large",
    "time_methods",
    "time_training",
]
