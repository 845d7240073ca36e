"""The records of notebooks 07 to 10: what each holds, and how it is computed and written."""

import math
import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from gramstyle import samples, timing
from gramstyle.course.claims.chiu import DISTORTION_METRICS, STYLIZATION_METRICS
from gramstyle.course.experiments import speed
from gramstyle.course.experiments.cases import (
    GATYS_STEPS,
    SLOW_METHOD,
    Case,
    Row,
    generate_rows,
    resolve_methods,
)
from gramstyle.course.recorded import Record, compute_weight_digests
from gramstyle.errors import InputError, require_choice
from gramstyle.files.atomic_write import expand_path, write_atomically
from gramstyle.methods.options import PAPER_LAMBDAS
from gramstyle.networks.devices import choose_device

StylePair = tuple[str, tuple[str, ...]]

DISTORTION_COLUMNS = (*DISTORTION_METRICS, "color_ratio", "thumbnail_correlation")
CONTROL_PAIR_COUNT = 6
GATYS_MODELS = ("plain",)
DISTORTION_MODELS = ("plain", "lst", "iterative")
# These repeat the notebooks' default parameters, which a test compares them with.
COMPARISON_PAIRS: list[StylePair] = [
    ("astronaut", ("van-gogh-starry-night",)),
    ("chenonceau-day", ("hokusai-great-wave",)),
    ("red-panda", ("kandinsky-composition-viii",)),
]
_MIXED_STYLES = "van-gogh-cafe-terrace", "hokusai-great-wave"
MIXING_PAIRS: list[StylePair] = [
    ("neuschwanstein-day", styles)
    for styles in (_MIXED_STYLES[:1], _MIXED_STYLES[1:], _MIXED_STYLES)
]
DISTORTION_METHODS = ["wct", "lst", "iterative-paper", "iterative-photo"]
PHOTO_KNOBS: Row = {"n_upd": 15, "n_iter": 1}
SPEED_METHODS = [*speed.PAPER_METHODS["chiu"], *speed.PAPER_METHODS["kim"], "compact", "iterative"]


def get_distortion_controls(**knobs: Any) -> dict[str, str]:
    """Return the variants of `iterative-paper` with these knobs that locate its distortion."""
    quarter_lambdas = [lam / 4 for lam in knobs.get("lambdas", PAPER_LAMBDAS)]
    variants: dict[str, Row] = {
        "as in the table": {},
        "a quarter of lambda": {"lambdas": quarter_lambdas},
        "no updates": {"n_upd": 0},
    }
    return {
        label: resolve_methods(["iterative-paper"], **knobs | changes)["iterative-paper"]
        for label, changes in variants.items()
    }


def generate_panels(
    pairs: Sequence[StylePair], size: int, device: torch.device, gatys_steps: int = GATYS_STEPS
) -> Iterator[Row]:
    """Yield the image and the scores of "gatys" for each (content, styles) pair."""
    cases = [Case(*pair, size, SLOW_METHOD) for pair in pairs]
    return generate_rows(cases, STYLIZATION_METRICS, device, gatys_steps, len(cases))


def generate_distortion(
    methods: Mapping[str, str],
    controls: Mapping[str, str],
    pairs: Sequence[tuple[str, str]],
    size: int,
    device: torch.device,
) -> Iterator[Row]:
    """Yield the `DISTORTION_COLUMNS` of each of `methods` but "gatys", on each pair.

    The methods in `controls` run on the first `CONTROL_PAIR_COUNT` pairs only.
    """
    cases = dict.fromkeys(
        Case(content, (style,), size, method)
        for index, (content, style) in enumerate(pairs)
        for method in [
            *methods.values(),
            *(controls.values() if index < CONTROL_PAIR_COUNT else ()),
        ]
        if method != SLOW_METHOD
    )
    return generate_rows(cases, DISTORTION_COLUMNS, device)


def generate_gatys_distortion(
    pairs: Sequence[tuple[str, str]],
    size: int,
    device: torch.device,
    gatys_steps: int = GATYS_STEPS,
) -> Iterator[Row]:
    """Yield the `DISTORTION_COLUMNS` of "gatys" for each pair, and its first three images.

    After those three comes the first pair with twice the steps, to show whether it had converged.
    """
    cases = [Case(content, (style,), size, SLOW_METHOD) for content, style in pairs]
    longer_case = Case(cases[0].content, cases[0].styles, size, f"gatys(steps={2 * gatys_steps})")
    cases.insert(3, longer_case)
    for row in generate_rows(cases, DISTORTION_COLUMNS, device, gatys_steps):
        yield {"steps": 2 * gatys_steps} | row


@dataclass(frozen=True)
class Recorder:
    """Computes the records with the notebooks' default parameters.

    Attributes:
        device: The device to compute on.
        size: The images' side in pixels.
        pair_count: The number of pairs in Table 3.
        gatys_steps: The number of steps of "gatys".
        deadline: The `time.time()` after which "gatys" starts no further pair of Table 3.
    """

    device: torch.device
    size: int = 512
    pair_count: int = 30
    gatys_steps: int = GATYS_STEPS
    deadline: float = math.inf

    def generate_records(self, name: str) -> Iterator[Record]:
        """Yield the record `name`, a key of `RECORDS`, again after each row that it gains."""
        generate, models = RECORDS[name]
        hardware, digests = timing.describe_device(self.device), compute_weight_digests(models)
        start_time, rows = time.perf_counter(), []
        for row in generate(self):
            rows.append(row)
            seconds = round(time.perf_counter() - start_time, 1)
            yield Record(pd.DataFrame(rows), date.today().isoformat(), hardware, seconds, digests)

    def _generate_speed(self) -> Iterator[Row]:
        settings = resolve_methods(SPEED_METHODS, eta=speed.STABLE_ETA)
        return speed.generate_record(settings, self.size, self.device, 3, self.gatys_steps)

    def _generate_comparison(self) -> Iterator[Row]:
        return generate_panels(COMPARISON_PAIRS, self.size, self.device, self.gatys_steps)

    def _generate_mixing(self) -> Iterator[Row]:
        return generate_panels(MIXING_PAIRS, self.size, self.device, self.gatys_steps)

    def _generate_distortion(self) -> Iterator[Row]:
        methods = resolve_methods(DISTORTION_METHODS, **PHOTO_KNOBS)
        controls = get_distortion_controls(**PHOTO_KNOBS)
        pairs = samples.photo_pairs(self.pair_count)
        return generate_distortion(methods, controls, pairs, self.size, self.device)

    def _generate_gatys_distortion(self) -> Iterator[Row]:
        pairs = samples.photo_pairs(self.pair_count)
        rows = generate_gatys_distortion(pairs, self.size, self.device, self.gatys_steps)
        for row_count, row in enumerate(rows, 1):
            yield row
            if row_count >= 4 and time.time() > self.deadline:
                return


# Each record's row generator, and the shipped weights that its values depend on.
RECORDS: dict[str, tuple[Callable[[Recorder], Iterator[Row]], Sequence[str]]] = {
    "speed": (Recorder._generate_speed, ()),
    "comparison": (Recorder._generate_comparison, GATYS_MODELS),
    "mixing": (Recorder._generate_mixing, GATYS_MODELS),
    "distortion": (Recorder._generate_distortion, DISTORTION_MODELS),
    "distortion-gatys": (Recorder._generate_gatys_distortion, GATYS_MODELS),
}


def write_record(recorder: Recorder, output_directory: Path, name: str) -> None:
    """Compute one record, and rewrite `NAME.json` in `output_directory` after each row."""
    for record in recorder.generate_records(name):
        with write_atomically(output_directory / f"{name}.json") as temporary_path:
            temporary_path.write_text(record.serialize(), encoding="utf-8", newline="")
    print(f"{name}: {len(record.table)} rows in {record.seconds:g} s", flush=True)


def write_records(
    output_directory: Path,
    *names: str,
    device: str = "auto",
    size: int = 512,
    pair_count: int = 30,
    gatys_steps: int = GATYS_STEPS,
    seconds: float = math.inf,
    jobs: int = 1,
) -> None:
    """Compute the recorded results of notebooks 07 to 10. Copy them to data/recorded to use them.

    Args:
        output_directory: Where to write NAME.json. It must not hold those files yet.
        names: The records: speed, comparison, mixing, distortion, distortion-gatys. Default: all.
        device: The device to compute on.
        size: The images' side in pixels.
        pair_count: The number of pairs in Table 3.
        gatys_steps: The number of steps of gatys.
        seconds: After this long, gatys starts no further pair of Table 3, beyond the first three.
        jobs: The number of records to compute at once. The speed record always runs alone, first.

    Raises:
        InputError: An argument is invalid, or a file exists.
    """
    names, output_directory = names or tuple(RECORDS), expand_path(output_directory)
    if size < 32 or min(gatys_steps, jobs) < 1:
        raise InputError("size must be at least 32, and gatys_steps and jobs at least 1")
    samples.photo_pairs(pair_count)
    for name in names:
        require_choice("record", name, RECORDS)
        if (path := output_directory / f"{name}.json").exists():
            raise InputError(f"{path}: exists; move it or choose another output directory")
    recorder = Recorder(choose_device(device), size, pair_count, gatys_steps, time.time() + seconds)
    if "speed" in names:
        write_record(recorder, output_directory, "speed")
    other_names = [name for name in dict.fromkeys(names) if name != "speed"]
    thread_count = max(1, torch.get_num_threads() // jobs)
    # CUDA cannot be used after a fork.
    with ProcessPoolExecutor(
        jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (thread_count,)
    ) as executor:
        futures = [
            executor.submit(write_record, recorder, output_directory, name) for name in other_names
        ]
    for future in futures:
        future.result()
