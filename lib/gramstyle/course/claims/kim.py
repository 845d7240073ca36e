"""Rules for the claims of Kim et al., which notebooks 02 to 05 measure.

Each rule has conditions that reject the degenerate networks that meet the paper's number: those
that deactivate channels, do not train, ignore their features, or ignore the content.
"""

import pandas as pd
from scipy import stats

from gramstyle.course.claims import Verdict, select_verdict

_CHANNEL_COUNT = 256
_STYLIZES = "gram_ratio at most 0.75 and content_correlation at least 0.2"


def summarize_log(log: pd.DataFrame) -> pd.Series:
    """Average the last tenth of a training log.

    Args:
        log: One row per logged step, with the columns "uncorrelation" (Eq. 3 as a plain sum), "D",
            "content" and "style".

    Returns:
        The mean of each column; "active |r|", the mean correlation among active channels that
        they imply; and "style progress", the final style loss divided by the first row's.
    """
    final = log.tail(max(1, len(log) // 10)).mean()
    active_count = _CHANNEL_COUNT * final["D"]
    pair_count = active_count * (active_count - 1)
    final["active |r|"] = final["uncorrelation"] / pair_count if pair_count > 0 else float("nan")
    final["style progress"] = final["style"] / log["style"].iloc[0]
    return final


def _has_trained(trained: pd.Series, control: pd.Series) -> bool:
    has_decorrelated = trained["active |r|"] <= 0.5 * control["active |r|"]
    return has_decorrelated and max(trained["style progress"], control["style progress"]) <= 0.5


def _is_stylizing(scores: pd.Series) -> bool:
    return scores["gram_ratio"] <= 0.75 and scores["content_correlation"] >= 0.2


def judge_uncorrelation_drop(trained: pd.Series, control: pd.Series) -> Verdict:
    """Judge "Eq. 3 falls to about 4%", given `summarize_log` of the run and of its control."""
    ratio = trained["uncorrelation"] / control["uncorrelation"]
    has_trained = _has_trained(trained, control)
    return select_verdict(
        has_trained and ratio <= 0.05 and trained["D"] >= 0.4,
        has_trained and ratio <= 0.2,
        "at most 5% with D at least 0.4; partly up to 20%; in both cases training at least halves "
        "the style loss and the correlation among active channels",
    )


def judge_loss_rise(
    trained: pd.Series, control: pd.Series, column: str, allowed_rise: float
) -> Verdict:
    """Judge a claim that decorrelation raises a loss by little.

    Args:
        trained: `summarize_log` of the run.
        control: `summarize_log` of its control.
        column: The name of the loss.
        allowed_rise: The largest rise that reproduces the claim, as a fraction of the control's.

    Returns:
        The verdict.
    """
    rise = trained[column] / control[column] - 1
    has_trained = _has_trained(trained, control)
    return select_verdict(
        has_trained and rise <= allowed_rise,
        has_trained and rise <= 2 * allowed_rise,
        f"a rise of at most {allowed_rise:.0%}; partly up to {2 * allowed_rise:.0%}; in both cases "
        "training at least halves the style loss and the correlation among active channels",
    )


def judge_decorrelation(trained: pd.Series, reference: pd.Series) -> Verdict:
    """Judge "correlation almost vanishes".

    The paper's 4% at D = 0.5 implies 16% among active channels.

    Args:
        trained: The encoder's "Eq. 3", "active |r|", "weighted |r|" and "effective channels", as
            in notebook 03.
        reference: The same for VGG16.

    Returns:
        The verdict.
    """
    ratios = (trained / reference)[["Eq. 3", "active |r|", "weighted |r|"]]
    is_active = trained["effective channels"] >= 10
    return select_verdict(
        is_active and (ratios <= [0.05, 0.25, 0.5]).all(),
        is_active and (ratios <= [0.2, 0.5, 0.65]).all(),
        "at most 5%, 25% and 50%; partly up to 20%, 50% and 65%; in both cases with at least 10 "
        "effective channels",
    )


def judge_adain_sufficiency(trained: pd.Series, reference: pd.Series) -> Verdict:
    """Judge "AdaIN can replace WCT".

    Having fewer channels lowers AdaIN's error by itself, so the correlation has to fall too.

    Args:
        trained: The encoder's "AdaIN error", "weighted |r|" and "effective channels", as in
            notebook 03.
        reference: The same for VGG16.

    Returns:
        The verdict.
    """
    ratio = (trained / reference)[["AdaIN error", "weighted |r|"]].max(skipna=False)
    is_active = trained["effective channels"] >= 10
    return select_verdict(
        is_active and ratio <= 0.5,
        is_active and ratio <= 0.65,
        "the error and the weighted correlation are at most 50% of VGG16's; partly up to 65%; in "
        "both cases with at least 10 effective channels",
    )


def judge_active_fraction(active_fraction: float, is_imposed: bool) -> Verdict:
    """Judge "D falls to about 0.5", given D and whether the training penalized a lower one."""
    distance = abs(active_fraction - 0.5)
    return select_verdict(
        distance <= 0.1 and not is_imposed,
        distance <= 0.15,
        "within 0.1 of 0.5, with no penalty on D in training; partly within 0.15",
    )


def judge_channel_elimination(
    before: pd.Series, after: pd.Series, removed_active_count: float
) -> Verdict:
    """Judge "200 channels can be removed". At the paper's D = 0.5, 72 of them are active.

    Args:
        before: The complete network's mean "gram_loss", "content_loss", "gram_ratio" and
            "content_correlation".
        after: The same with 200 channels removed.
        removed_active_count: The mean number of the removed channels that were active.

    Returns:
        The verdict.
    """
    rise = (after / before - 1)[["gram_loss", "content_loss"]].max(skipna=False)
    is_meaningful = removed_active_count >= 36 and _is_stylizing(before)
    return select_verdict(
        is_meaningful and rise <= 0.05,
        is_meaningful and rise <= 0.15,
        "both losses rise by at most 5%; partly up to 15%; in both cases at least 36 removed "
        f"channels were active, and the complete network has {_STYLIZES}",
    )


def judge_style_advantage(candidate: pd.DataFrame, baseline: pd.DataFrame) -> Verdict:
    """Judge a claim that one method is closer to the style than another.

    Args:
        candidate: Its "gram_ratio" and "content_correlation", with one row per pair of images.
        baseline: The other method's, on the same pairs and with the same index.

    Returns:
        The verdict.
    """
    win_count = int((candidate["gram_ratio"] < baseline["gram_ratio"]).sum())
    p_value = stats.binomtest(win_count, len(candidate), alternative="greater").pvalue
    means, baseline_means = (table.mean(numeric_only=True) for table in (candidate, baseline))
    is_closer = (
        means["gram_ratio"] < baseline_means["gram_ratio"]
        and means["content_correlation"] >= 0.75 * baseline_means["content_correlation"]
        and _is_stylizing(means)
    )
    return select_verdict(
        is_closer and p_value < 0.05,
        is_closer,
        "a lower mean, and a one-sided sign test with p < 0.05; partly without the test; in both "
        f"cases {_STYLIZES}, and at least 75% of the other method's content_correlation",
    )
