"""The text that `gramstyle benchmark` prints."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pandas as pd

from gramstyle import timing
from gramstyle.benchmark import speedups, timings
from gramstyle.errors import InputError, require_choice
from gramstyle.methods import METHODS
from gramstyle.methods.plugins import load_plugin
from gramstyle.networks.devices import choose_device, supports_bfloat16
from gramstyle.training import RECIPES

_COMPARISONS: dict[str, Callable[..., pd.DataFrame]] = {
    "iterative-paper": partial(speedups.ladder, all_steps=False),
    "uncorrelated": speedups.compare_uncorrelated,
}


def generate_report(
    sizes: Sequence[int] = (240, 256, 512, 768, 1024),
    methods: Sequence[str] = (),
    repeats: int = 3,
    device: str = "auto",
    training: Sequence[str] = (),
    megapixels: Sequence[float] = (),
    masks: bool = False,
    plugins: Sequence[str] = (),
) -> Iterator[str]:
    """Run the benchmark, and yield each table as soon as it is measured.

    Args:
        sizes: The content's sides in pixels.
        methods: The cases to time. By default all, except stock AdaIN with `megapixels`, where it
            needs about 1 GB per megapixel.
        repeats: The number of timed calls per row.
        device: The device's name.
        training: Time the training of these models instead.
        megapixels: Time photographs of these sizes instead.
        masks: Give those photographs two regions.
        plugins: Plugin files to load, here and in the processes that time `megapixels`.

    Raises:
        InputError: If an argument is invalid.
    """
    if repeats < 1 or any(size < 32 or size % 16 for size in sizes):
        raise InputError("sizes must be multiples of 16 from 32, and repeats at least 1")
    if not all(size >= 0.01 for size in megapixels) or (masks and not megapixels):
        raise InputError("megapixels must be at least 0.01, and masks requires megapixels")
    for plugin in plugins:
        load_plugin(plugin)
    for name in methods:
        require_choice("method", name, timings.list_cases())
    for name in training:
        require_choice("model", name, RECIPES)
    cases = methods or [
        c for c in timings.list_cases() if c != timings.STOCK_ADAIN or not megapixels
    ]
    target = choose_device(device)
    precisions = ["float32", "bfloat16"] if supports_bfloat16(target) else ["float32"]
    peaks = {name: speedups.measure_convolution_peak(target, name) for name in precisions}

    def format_with_peak(table: pd.DataFrame) -> str:
        fraction = table.GFLOP / table.seconds / table.precision.map(peaks)
        table = table.assign(**{"fraction of peak": fraction}).dropna(axis=1, how="all")
        return table.round(4).round({"GFLOP": 1, "speedup": 2, "fraction of peak": 2}).to_string()

    rates = ", ".join(f"{peak:.0f} GFLOP/s in {name}" for name, peak in peaks.items())
    yield f"{timing.describe_device(target)}; convolution peak {rates}"
    if training:
        yield format_with_peak(timings.time_training(training, target))
    if megapixels:
        table = timings.time_large(megapixels, cases, masks, target, plugins)
        yield table.round(2).to_string(index=False)
    if training or megapixels:
        return
    table = timings.time_methods(sizes, target, repeats, cases)
    if timings.STOCK_ADAIN in cases:
        baseline = table[table.method == timings.STOCK_ADAIN].groupby("size").seconds.first()
        speedup = table["size"].map(baseline) / table.seconds
        table.insert(4, f"speedup over {timings.STOCK_ADAIN}", speedup.round(2))
    yield table.round(4).to_string(index=False)
    if target.type != "cpu":
        batched = [name for name in cases if name in METHODS and METHODS[name].batched]
        yield timings.time_batches(512, target, repeats, batched).round(4).to_string(index=False)
    for name in (name for name in _COMPARISONS if name in cases):
        for size in sizes:
            table = _COMPARISONS[name](size, target, repeats)
            yield f"{name} at {size} px\n{format_with_peak(table)}"
