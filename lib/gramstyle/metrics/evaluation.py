"""`evaluate`: score methods on content and style pairs, resuming from stored results."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from numbers import Integral
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

from gramstyle import plots
from gramstyle.errors import InputError, require_choice
from gramstyle.files import PathLike
from gramstyle.files.outputs import OutputDirectory, make_refusal
from gramstyle.images import read_image
from gramstyle.metrics import backbones
from gramstyle.metrics.candidates import Candidate, DirectoryCandidate, MethodCandidate
from gramstyle.metrics.pairs import InputImage, Pair, Preprocessing, find_inputs, select_pairs
from gramstyle.metrics.records import Record, get_result_name, read_records, write_result
from gramstyle.metrics.report import EXPORT_NAMES, REPORT_NAMES, write_report
from gramstyle.metrics.scorer import METRICS, ImageStatistics, Scorer, flatten_alpha
from gramstyle.metrics.summary import Evaluation
from gramstyle.networks.devices import choose_device, is_out_of_memory, isolate_torch_state
from gramstyle.parameters import as_list

logger = logging.getLogger("gramstyle")


def evaluate(
    content: PathLike | Sequence[PathLike],
    style: PathLike | Sequence[PathLike],
    output_directory: PathLike,
    methods: Sequence[str] = (),
    *,
    results: Sequence[PathLike] = (),
    size: int = 512,
    crop: bool = False,
    pair_count: int | None = None,
    metrics: Sequence[str] | None = None,
    export: bool = False,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score methods, or directories of results, on every content and style pair.

    Writes scores.csv, summary.csv, summary.png, contact-sheet.jpg and each result. Results that
    are already in the directory are reused, and the report includes the methods of earlier calls.

    Args:
        content: An image file, a directory, a bundled name such as "photos", or a list of them.
        style: The same for the styles, such as "styles".
        output_directory: The directory to write to.
        methods: Method names, each optionally with options, such as "wct(levels=3)".
        results: Directories of results from other programs, with files named CONTENT--STYLE.png.
        size: The short side, in pixels, at which images are stylized and scored.
        crop: Crop each image to its center square first.
        pair_count: Use only this many pairs, chosen to use the images evenly.
        metrics: The metrics to compute. The default is all of them.
        export: Also write a LaTeX table, PDF figures and lossless panels, in export/.
        device: The device for stylizing and scoring.
        precision: The precision for stylizing. Scoring is always in float32.
        overwrite: Replace changed files and results of another size, and keep no old versions.
        progress: Show a progress bar.

    Returns:
        The scores and their summary. A result that failed has its cause in the "error" column.

    Raises:
        InputError: An argument is invalid, or a file that gramstyle does not own would be replaced.
    """
    _check_integer("size", size, 32, 2048)
    if pair_count is not None:
        _check_integer("pair_count", pair_count, 1, 10**9)
    metric_names = list(dict.fromkeys(as_list(metrics or list(METRICS))))
    for name in metric_names:
        require_choice("metric", name, [*METRICS, "seconds"])
    metric_names = [name for name in metric_names if name != "seconds"]
    preprocessing = Preprocessing(int(size), bool(crop))
    pairs = select_pairs(find_inputs(content, "content"), find_inputs(style, "style"), pair_count)
    candidates: list[Candidate] = [
        *(MethodCandidate(method, device, precision) for method in as_list(methods)),
        *(DirectoryCandidate(path, pairs, preprocessing) for path in as_list(results)),
    ]
    labels = [candidate.label for candidate in candidates]
    _check_labels(labels)

    with OutputDirectory(output_directory, overwrite=overwrite) as directory:
        directory.check(*REPORT_NAMES, *(EXPORT_NAMES if export else ()))
        directory.check(*(_get_name(candidate, pair) for pair in pairs for candidate in candidates))
        run = _Run(directory, preprocessing, metric_names, choose_device(device))
        # Consecutive pairs share their content, whose features are too large to cache for all.
        ordered_pairs = sorted(pairs, key=lambda pair: pair.content.name)
        tasks = [(candidate, pair) for pair in ordered_pairs for candidate in candidates]
        for candidate, pair in tqdm(tasks, "evaluate", unit="image", disable=not progress):
            run.update_record(candidate, pair)
        scores = run.build_table(pairs, labels)
        directory.write_text("scores.csv", plots.format_csv(scores), keep_previous=run.has_replaced)
        return write_report(
            directory, scores, pairs, labels, metric_names, preprocessing, export=export
        )


def _check_integer(name: str, value: Any, minimum: int, maximum: int) -> None:
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value!r}")


def _check_labels(labels: Sequence[str]) -> None:
    if not labels:
        raise InputError("nothing to evaluate: give methods, results or both")
    label, count = Counter([*labels, "content", "style"]).most_common(1)[0]
    if count > 1:
        raise InputError(f"two columns would be labeled {label!r}; omit or rename one")


def _get_name(candidate: Candidate, pair: Pair) -> str:
    return get_result_name(candidate.label, *pair.names)


class _Run:
    """The records in an output directory, and the caches used to update them."""

    def __init__(
        self,
        directory: OutputDirectory,
        preprocessing: Preprocessing,
        metric_names: Sequence[str],
        device: torch.device,
    ) -> None:
        self.directory, self.preprocessing = directory, preprocessing
        self.metric_names, self.device = metric_names, device
        self.records = read_records(directory)
        self.failures: list[dict[str, str]] = []
        self.has_replaced = False
        for name, record in list(self.records.items()):
            if Preprocessing(record.size, record.crop) != preprocessing:
                if not directory.overwrite:
                    cause = f"has results with size={record.size} and crop={record.crop}"
                    raise make_refusal(directory.path, cause)
                directory.remove(name)
                del self.records[name]
        self._analyze_content = lru_cache(1)(self._analyze_image)
        self._analyze_style = lru_cache(128)(self._analyze_image)
        # A missing network is reported once, before any stylizing.
        with isolate_torch_state(device):
            if "lpips" in metric_names:
                backbones.load_block5_weights(device)
            if {"texture_gain", "self_similarity"} & set(metric_names):
                backbones.load_dino(device)

    def _analyze_image(self, source: InputImage) -> ImageStatistics:
        return ImageStatistics(self.preprocessing.read_image(source), self.device)

    def update_record(self, candidate: Candidate, pair: Pair) -> None:
        """Make and score one result unless it is up to date, or else note why that failed."""
        try:
            self._score_result(candidate, pair)
            return
        except (InputError, PermissionError, FileNotFoundError) as error:
            message = str(error)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            message = f"{pair.content.path}: out of memory; lower size"
        logger.warning("%s failed: %s", candidate.label, message)
        self.has_replaced |= self.records.pop(_get_name(candidate, pair), None) is not None
        self.failures.append(
            {"content": pair.content.name, "style": pair.style.name}
            | {"method": candidate.label, "error": message}
        )

    def _score_result(self, candidate: Candidate, pair: Pair) -> None:
        name = _get_name(candidate, pair)
        key = (pair.content.digest, pair.style.digest), candidate.compute_fingerprint(pair)
        record = self.records.get(name)
        is_outdated = record is not None and (record.input_digests, record.fingerprint) != key
        if record and not is_outdated and record.scores.keys() >= set(self.metric_names):
            return
        content, style = self._analyze_content(pair.content), self._analyze_style(pair.style)
        if record and not is_outdated:
            image = read_image(self.directory.path / name)
        else:
            image, measurements = candidate.make_result(pair, content.image, style.image)
            image = flatten_alpha(image).resize(content.image.size)
            record = Record(
                method=candidate.label,
                content=pair.content.name,
                style=pair.style.name,
                size=self.preprocessing.size,
                crop=self.preprocessing.crop,
                input_digests=key[0],
                fingerprint=key[1],
                version=version("gramstyle"),
                **measurements,
            )
        missing_names = [metric for metric in self.metric_names if metric not in record.scores]
        record.scores |= Scorer(content, style, self.device).compute_scores(image, missing_names)
        write_result(self.directory, image, record, keep_previous=is_outdated)
        self.records[name] = record
        self.has_replaced |= is_outdated

    def build_table(self, pairs: Sequence[Pair], labels: Sequence[str]) -> pd.DataFrame:
        """Return a row per record and failure, with the methods in `labels` after earlier ones."""
        pairs_by_name = {pair.names: pair for pair in pairs}
        rows = []
        for name, record in self.records.items():
            pair = pairs_by_name.get((record.content, record.style))
            if pair and not _has_current_inputs(record, pair):
                self.has_replaced = True
            else:
                rows.append(record.model_dump() | record.scores | {"output": name, "error": ""})
        numeric_columns = [
            name
            for name in METRICS
            if name in self.metric_names or any(name in row for row in rows)
        ] + ["seconds"]
        text_columns = ["output", "hardware", "version", "error"]
        table = pd.DataFrame(
            rows + self.failures,
            columns=["content", "style", "method", *numeric_columns, *text_columns],
        )
        table = table.astype(
            dict.fromkeys(numeric_columns, float) | dict.fromkeys(text_columns, "object")
        )
        table = table.fillna(dict.fromkeys(text_columns, ""))
        order = [*table["method"][~table["method"].isin(labels)].unique(), *labels]
        table = table.sort_values(["content", "style"])
        return table.sort_values(
            "method", key=lambda column: column.map(order.index), kind="stable", ignore_index=True
        )


def _has_current_inputs(record: Record, pair: Pair) -> bool:
    try:
        return record.input_digests == (pair.content.digest, pair.style.digest)
    except OSError:
        return False
