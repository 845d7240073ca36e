"""The rules of notebooks 06 to 10 accept the papers' results and reject degenerate models."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gramstyle import samples, stylize
from gramstyle.course.claims import chiu as rules
from gramstyle.course.experiments.cases import Case, score_image
from gramstyle.course.experiments.records import DISTORTION_COLUMNS
from gramstyle.networks.devices import choose_device

CASE = Case("colosseum-day", ("van-gogh-starry-night",), 96, "")
CONTENT, STYLE = (samples.square(name, CASE.size) for name in (CASE.content, *CASE.styles))
NOISE = np.random.default_rng(0).integers(0, 256, (96, 96, 3), dtype=np.uint8)
DEGENERATE_OUTPUTS = {
    "content": CONTENT,
    "style": STYLE,
    "mean style color": STYLE.resize((1, 1)).resize(STYLE.size),
    "noise": Image.fromarray(NOISE),
}
VALID = {"gram_ratio": 0.5, "content_correlation": 0.4, "thumbnail_correlation": 0.4}


def compute_scores(image):
    names = [*DISTORTION_COLUMNS, *rules.STYLIZATION_METRICS]
    row = score_image(CASE, image, names, choose_device("cpu"))
    return {name: row[name] for name in names}


@pytest.fixture(scope="module", params=DEGENERATE_OUTPUTS)
def degenerate(request):
    return compute_scores(DEGENERATE_OUTPUTS[request.param])


def create_rounds(scores, gram_changes, pixel_changes):
    return pd.DataFrame(
        scores | {"gram_ratio": scores["gram_ratio"] - change, "pixel_change": pixel_change}
        for change, pixel_change in zip(gram_changes, pixel_changes, strict=True)
    )


def create_sweep(scores, step):
    return pd.DataFrame([scores] * 3).add(step * np.array([2, 1, 0]), axis=0)


def create_pair_scores(scores, offset=0.0, seed=0):
    table = pd.DataFrame([scores] * 30)
    table[list(rules.DISTORTION_METRICS)] += np.random.default_rng(seed).normal(
        offset, 0.02, (30, 3)
    )
    return table


def create_timings(scores, *seconds):
    return pd.DataFrame([scores | {"seconds": value} for value in seconds], [256, 512])


def test_a_real_result_is_a_stylization():
    assert rules.is_stylization(compute_scores(stylize(CONTENT, STYLE, "compact", device="cpu")))


def test_a_degenerate_model_reproduces_no_claim(degenerate):
    """Apart from the model's own scores, each measurement is the best that the claim could have."""
    baseline = dict.fromkeys(rules.DISTORTION_METRICS, -0.5) | VALID | {"color_ratio": 0.2}
    verdicts = [
        rules.judge_convergence(create_rounds(degenerate, [0, 0, 0], [0.2, 0, 0])),
        rules.judge_knobs([create_sweep(degenerate, 0.1)] * 4),
        rules.judge_distortion(create_pair_scores(degenerate), create_pair_scores(baseline)),
        rules.judge_mixing(5.0, 0.3, pd.DataFrame([degenerate] * 2)),
        rules.judge_speedup(create_timings(degenerate, 1, 1), create_timings(VALID, 99, 99), 3, 2),
    ]
    assert {verdict.word for verdict in verdicts} == {"not reproduced"}


def test_beating_a_degenerate_baseline_does_not_reproduce_table_3(degenerate):
    scores = dict.fromkeys(rules.DISTORTION_METRICS, 0.9) | VALID | {"color_ratio": 0.2}
    verdict = rules.judge_distortion(create_pair_scores(scores), create_pair_scores(degenerate))
    assert verdict.word == "not reproduced"


@pytest.mark.parametrize(
    ("gram_changes", "pixel_changes", "expected"),
    [
        ([0, 0.05, 0.06], [0.2, 0.05, 0.02], "reproduced"),
        ([0, 0.05, 0.06], [0.2, 0.15, 0.1], "partly"),
        ([0, 0.1, 0.2], [0.2, 0.05, 0.02], "not reproduced"),
        ([0, -0.1, -0.2], [0.2, 0.05, 0.02], "not reproduced"),
    ],
)
def test_convergence(gram_changes, pixel_changes, expected):
    rounds = create_rounds(VALID, gram_changes, pixel_changes)
    assert rules.judge_convergence(rounds).word == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([0.05] * 4, "reproduced"),
        ([0.05, 0.05, 0.05, -0.05], "partly"),
        ([0.001] * 4, "not reproduced"),
    ],
)
def test_knobs(steps, expected):
    assert rules.judge_knobs([create_sweep(VALID, step) for step in steps]).word == expected


@pytest.mark.parametrize(("offset", "expected"), [(0.05, "reproduced"), (0, "not reproduced")])
def test_a_lower_distortion_must_be_significant(offset, expected):
    scores = dict.fromkeys(rules.DISTORTION_METRICS, 0.5) | VALID | {"color_ratio": 0.2}
    baseline, table = create_pair_scores(scores, seed=1), create_pair_scores(scores, seed=2)
    columns = list(rules.DISTORTION_METRICS)
    table[columns] += baseline[columns].mean() - table[columns].mean() + 0.001 + offset
    assert rules.judge_distortion(table, baseline).word == expected


@pytest.mark.parametrize(
    ("errors", "correlation", "expected"),
    [
        ((120, 60, 10), 0.4, "reproduced"),
        ((120, 60, 45), 0.4, "partly"),
        ((120, 60, 60), 0.4, "not reproduced"),  # ignores the masks
        ((120, 250, 120), 1.0, "not reproduced"),  # returns the content when given masks
        ((120, 60, 0), 0.0, "not reproduced"),  # fills each region with one color
    ],
)
def test_spatial_control(errors, correlation, expected):
    regions = pd.DataFrame([errors], columns=["content", "no masks", "masks"])
    verdict = rules.judge_spatial_control(regions.assign(content_correlation=correlation))
    assert verdict.word == expected


@pytest.mark.parametrize(
    ("distance", "expected"), [(0.6, "reproduced"), (0.46, "partly"), (0.4, "not reproduced")]
)
def test_mixing(distance, expected):
    assert rules.judge_mixing(distance, 0.4, pd.DataFrame([VALID])).word == expected


@pytest.mark.parametrize(
    ("baseline_seconds", "expected"),
    [((1.15, 1.24), "reproduced"), ((0.3, 0.5), "partly"), ((np.nan, np.nan), "not reproduced")],
)
def test_speedup(baseline_seconds, expected):
    timings = create_timings(VALID, 0.15, 0.33), create_timings(VALID, *baseline_seconds)
    assert rules.judge_speedup(*timings, 3, 1.2).word == expected
