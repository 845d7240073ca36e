"""Results of methods on pairs of images, read from a record if it has them and else computed."""

import base64
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pandas as pd
import torch
from PIL import Image

from gramstyle import samples
from gramstyle.errors import InputError
from gramstyle.methods import METHODS
from gramstyle.methods.plugins import load_plugin
from gramstyle.methods.settings import validate_settings
from gramstyle.methods.stylization import stylize
from gramstyle.metrics import METRICS, Scorer, parse_method

SLOW_METHOD = "gatys"
GATYS_STEPS = 500
THUMBNAIL_SIDE = 128
PANEL_QUALITY = 55  # of the WebP images in a record

Row = dict[str, Any]
load_square = lru_cache(maxsize=32)(samples.square)


def resolve_methods(methods: Sequence[str], plugin: str = "", **knobs: Any) -> dict[str, str]:
    """Validate a notebook's `methods` parameter, and apply its knobs to `iterative-paper`.

    Args:
        methods: Method names, each optionally with options, such as "wct(levels=3)".
        plugin: A Python file that registers transforms, to load first.
        **knobs: Options for `iterative-paper`. An entry's own options take precedence.

    Returns:
        For each entry, its canonical text: the options are sorted, and defaults are omitted.

    Raises:
        InputError: `methods` is empty, or a method or an option is invalid.
    """
    if not methods:
        raise InputError("methods must name at least one method")
    if plugin:
        load_plugin(plugin)
    resolved = {}
    for label in methods:
        options = parse_method(label)
        name = options.pop("method")
        if name == "iterative-paper":
            options = knobs | options
        validate_settings(1 + ("mixing" in options or "style_weights" in options), name, **options)
        arguments = ", ".join(
            f"{key}={value!r}"
            for key, value in sorted(options.items())
            if (tuple(value) if isinstance(value, list) else value)
            != METHODS[name].options.get(key, ...)
        )
        resolved[label] = f"{name}({arguments})" if arguments else name
    return resolved


@dataclass(frozen=True)
class Case:
    """One result to compute, from the central squares of its images.

    Attributes:
        content: The content image's path or bundled name.
        styles: The same for each style. Several styles are mixed equally.
        size: The side of the squares, in pixels.
        method: A method with its options, as `resolve_methods` returns it.
    """

    content: str
    styles: tuple[str, ...]
    size: int
    method: str

    @property
    def key(self) -> Row:
        """The columns that identify this case in a record."""
        styles = " + ".join(self.styles)
        return {"content": self.content, "style": styles, "size": self.size, "method": self.method}

    def compute_image(self, device: torch.device, gatys_steps: int = GATYS_STEPS) -> Image.Image:
        """Stylize the content. `gatys_steps` applies if `method` is "gatys" with no options."""
        content, *styles = (load_square(name, self.size) for name in (self.content, *self.styles))
        options: Row = {"steps": gatys_steps} if self.method == SLOW_METHOD else {}
        return stylize(content, styles, device=device, **parse_method(self.method), **options)


@lru_cache(maxsize=2)
def _get_scorer(content: str, style: str, size: int, device: torch.device) -> Scorer:
    return Scorer(load_square(content, size), load_square(style, size), device)


def score_image(case: Case, image: Image.Image, names: Sequence[str], device: torch.device) -> Row:
    """Score a result against its content and its first style.

    Args:
        case: What `image` was computed from.
        image: The result.
        names: Keys of `metrics.METRICS`; "color_ratio", which is the result's "color_swd" divided
            by the content's; or "thumbnail_correlation", which is "content_correlation" at
            `THUMBNAIL_SIDE` pixels, where it costs far less.
        device: The device that the networks run on.

    Returns:
        The case's key, and one value per name.
    """
    scorer = _get_scorer(case.content, case.styles[0], case.size, device)
    scores = scorer.compute_scores(image, [name for name in names if name in METRICS])
    if "color_ratio" in names:
        distance, content_distance = (
            scorer.compute_scores(source, ["color_swd"])["color_swd"]
            for source in (image, load_square(case.content, case.size))
        )
        scores["color_ratio"] = distance / (content_distance or math.nan)
    if "thumbnail_correlation" in names:
        scorer = _get_scorer(case.content, case.styles[0], min(case.size, THUMBNAIL_SIDE), device)
        (scores["thumbnail_correlation"],) = scorer.compute_scores(
            image, ["content_correlation"]
        ).values()
    return case.key | {name: round(scores[name], 4) for name in names}


def generate_rows(
    cases: Iterable[Case],
    names: Sequence[str],
    device: torch.device,
    gatys_steps: int = GATYS_STEPS,
    panel_count: int = 3,
) -> Iterator[Row]:
    """Compute the rows of a record.

    Args:
        cases: The cases to compute.
        names: The metrics, as for `score_image`. They are computed before any compression.
        device: The device to compute on.
        gatys_steps: The number of steps of "gatys".
        panel_count: How many results of "gatys" also keep their image, as Base64 WebP.

    Yields:
        One row per case. A row of "gatys" also has "steps", and may have "image".
    """
    for case in cases:
        image = case.compute_image(device, gatys_steps)
        row = score_image(case, image, names, device)
        if case.method == SLOW_METHOD:
            row["steps"] = gatys_steps
            if (panel_count := panel_count - 1) >= 0:
                buffer = io.BytesIO()
                image.save(buffer, "WEBP", quality=PANEL_QUALITY, method=6)
                row["image"] = base64.b64encode(buffer.getvalue()).decode()
        yield row


class Results:
    """Serves images and scores.

    "gatys" takes minutes, so it comes only from the record, at the size that the record has.

    Args:
        record: The rows of `generate_rows`.
        device: The device that computes the cases that `record` lacks.
    """

    def __init__(self, record: pd.DataFrame, device: torch.device) -> None:
        self.device = device
        self._rows = [row.dropna().to_dict() for _, row in record.iterrows()]
        self._images: dict[Case, Image.Image] = {}
        self._has_reported = False

    def describe_gatys(self) -> str:
        """Return the size and the step count of the recorded "gatys" results, as text."""
        row = next(row for row in self._rows if row["method"] == SLOW_METHOD)
        return f"{row['size']} px, {row['steps']:.0f} steps"

    def get_image(self, case: Case) -> Image.Image | None:
        """Return the result. For "gatys", it is None if the record lacks it."""
        if case.method != SLOW_METHOD:
            if case not in self._images:
                self._images[case] = case.compute_image(self.device)
            return self._images[case]
        if row := self._find_row(case, ["image"]):
            return Image.open(io.BytesIO(base64.b64decode(row["image"])))
        if not self._has_reported:
            print(f"No {SLOW_METHOD} result is recorded for these images. Set recompute = True.")
            self._has_reported = True
        return None

    def get_scores(self, cases: Sequence[Case], names: Sequence[str]) -> pd.DataFrame:
        """Return a row per case and a column per metric. Unrecorded rows of "gatys" are NaN."""
        rows = [self._get_row(case, names) for case in cases]
        return pd.DataFrame(rows, columns=list(names), dtype=float)

    def _get_row(self, case: Case, names: Sequence[str]) -> Row:
        if row := self._find_row(case, names):
            return row
        if case.method == SLOW_METHOD:
            return {}
        image = self._images.get(case) or case.compute_image(self.device)
        return score_image(case, image, names, self.device)

    def _find_row(self, case: Case, columns: Iterable[str]) -> Row | None:
        key = case.key
        if case.method == SLOW_METHOD:
            del key["size"]
        matches = (row for row in self._rows if row.items() >= key.items())
        return next((row for row in matches if row.keys() >= {*columns}), None)
