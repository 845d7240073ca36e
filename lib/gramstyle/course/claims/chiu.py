"""Rules for the claims of Chiu and Gurari, and for Kim Table 1, which notebooks 06 to 10 measure.

A model that returns its input, the style, a constant or noise can be fast, converge or preserve
the content. Every rule therefore also requires that the results are stylizations.
"""

from collections.abc import Mapping, Sequence

import pandas as pd

from gramstyle.course.claims import Verdict, select_verdict
from gramstyle.metrics import summarize_scores

MAX_GRAM_RATIO, MIN_CONTENT_CORRELATION = 0.9, 0.15
STYLIZATION_METRICS = ("gram_ratio", "content_correlation")
DISTORTION_METRICS = ("ssim", "structure_index", "fsim")

type Scores = Mapping[str, float] | pd.Series


def is_stylization(scores: Scores) -> bool:
    """Return whether a result is nearer to the style than its content is, and retains the content.

    Args:
        scores: The result's `STYLIZATION_METRICS`, from `metrics.Scorer`. NaN gives False.
    """
    return bool(
        scores["gram_ratio"] <= MAX_GRAM_RATIO
        and scores["content_correlation"] >= MIN_CONTENT_CORRELATION
    )


def _select_verdict(is_valid: bool, holds: bool, holds_partly: bool, rule: str) -> Verdict:
    return select_verdict(
        is_valid and holds, is_valid and holds_partly, f"{rule}; the results must be stylizations"
    )


def judge_convergence(rounds: pd.DataFrame) -> Verdict:
    """Judge footnote 3: the third round of the cascade changes little.

    Args:
        rounds: One row for each of the first three rounds, with `STYLIZATION_METRICS` and
            "pixel_change", the mean absolute difference from the previous round.
    """
    first, second, third = (rounds.iloc[index] for index in range(3))
    has_settled = abs(third.gram_ratio - second.gram_ratio) <= 0.1 * (1 - first.gram_ratio)
    return _select_verdict(
        is_stylization(third),
        has_settled and third.pixel_change <= 0.25 * first.pixel_change,
        has_settled,
        "round 3 changes the Gram ratio by at most 10%, and the pixels by at most 25%, "
        "of what round 1 does; partly if only the Gram ratio settles",
    )


def trades_content_for_style(sweep: pd.DataFrame) -> bool:
    """Return whether both `STYLIZATION_METRICS` fall at every row, and by 0.03 or more in all."""
    scores = sweep[list(STYLIZATION_METRICS)]
    is_decreasing = (scores.diff().iloc[1:] < 0).all(axis=None)
    is_large = (scores.iloc[0] - scores.iloc[-1] >= 0.03).all()
    return bool(is_decreasing and is_large and is_stylization(scores.iloc[-1]))


def judge_knobs(sweeps: Sequence[pd.DataFrame]) -> Verdict:
    """Judge section 3.2: each knob trades content for style.

    Args:
        sweeps: For each knob, the `STYLIZATION_METRICS` of its values in increasing order.
    """
    count = sum(map(trades_content_for_style, sweeps))
    return _select_verdict(
        count > 0,
        count == len(sweeps),
        2 * count >= len(sweeps),
        "raising each knob lowers the Gram ratio and the content correlation at every step, "
        "by at least 0.03 in all; partly if half of the knobs do",
    )


def judge_distortion(scores: pd.DataFrame, baseline_scores: pd.DataFrame) -> Verdict:
    """Judge Table 3: a method distorts less than a baseline, and still transfers the colors.

    Args:
        scores: The method's `DISTORTION_METRICS`, "thumbnail_correlation" and "color_ratio", with
            one row per pair. The last is the color distance to the style, over the content's.
        baseline_scores: The same for the baseline, with the same index.
    """
    differences = (scores - baseline_scores)[list(DISTORTION_METRICS)]
    summary = summarize_scores(differences.assign(method="difference")).iloc[0]
    is_better = [summary[name, "low"] > 0 for name in DISTORTION_METRICS]
    is_valid = scores.color_ratio.mean() <= 0.5 and all(
        table.thumbnail_correlation.mean() >= MIN_CONTENT_CORRELATION
        for table in (scores, baseline_scores)
    )
    return select_verdict(
        is_valid and all(is_better),
        is_valid and any(is_better),
        "the 95% interval of the paired difference is above 0 for all three measures; partly for "
        "some; it must halve the color distance to the style, and both must retain the content",
    )


def judge_spatial_control(regions: pd.DataFrame) -> Verdict:
    """Judge Fig. 4: with masks, each region takes the style of the matching region.

    Args:
        regions: One row per region. "content", "no masks" and "masks" are the distances from that
            image's mean color in the region to the style's mean color in the matching region.
            "content_correlation" is that of the result with masks.
    """
    is_valid = (regions["content_correlation"] >= MIN_CONTENT_CORRELATION).all()
    ratio = regions["masks"].mean() / regions[["content", "no masks"]].mean().min()
    return select_verdict(
        is_valid and ratio <= 0.5,
        is_valid and ratio <= 0.8,
        "the regions' color error with masks is at most 0.5 times both the content's and that "
        "without masks; partly up to 0.8; the results must retain the content",
    )


def judge_mixing(distance: float, wct_distance: float, scores: pd.DataFrame) -> Verdict:
    """Judge section 4.3: a two-style result is further than WCT's from the average of singles.

    Args:
        distance: The two-style result's distance from the average of the single-style results,
            divided by the distance between those.
        wct_distance: The same for WCT.
        scores: The `STYLIZATION_METRICS` of the results, one per row.
    """
    return _select_verdict(
        all(is_stylization(row) for _, row in scores.iterrows()),
        distance >= 1.25 * wct_distance,
        distance >= 1.1 * wct_distance,
        "at least 1.25 times as far from the average as WCT; partly from 1.1",
    )


def compute_speedup(timings: pd.DataFrame, baseline_timings: pd.DataFrame) -> float:
    """Return the median ratio of "seconds" over the sizes that index both tables, or NaN."""
    return float((baseline_timings.seconds / timings.seconds).dropna().median())


def judge_speedup(
    timings: pd.DataFrame, baseline_timings: pd.DataFrame, limit: float, partly: float
) -> Verdict:
    """Judge a claim that a method is `limit` times as fast as a baseline.

    Args:
        timings: The method's "seconds" and `STYLIZATION_METRICS`, indexed by the image size.
        baseline_timings: The same for the baseline, in the same implementation on the same device.
        limit: The least speedup that reproduces the claim.
        partly: The least speedup that partly reproduces it.
    """
    speedup = compute_speedup(timings, baseline_timings)
    # A baseline that stylizes poorly is not thereby slower, so only the faster method is tested.
    return _select_verdict(
        is_stylization(timings[list(STYLIZATION_METRICS)].mean()),
        speedup >= limit,
        speedup >= partly,
        f"at least {limit:g} times as fast; partly from {partly:g}",
    )
