"""The rules for Kim et al.'s claims, on degenerate networks and on ones that meet the claims."""

import pandas as pd
import pytest
import torch
from notebook_functions import load_definitions

import gramstyle
from gramstyle import samples
from gramstyle.course.claims import kim as rules
from gramstyle.images import to_tensor
from gramstyle.metrics import Scorer

PAIR = ("berlin-cathedral-day", "van-gogh-night-cafe")


@pytest.fixture(scope="module")
def notebook():
    return load_definitions("03")


@pytest.fixture(scope="module")
def vgg_features():
    network = gramstyle.load("adain", device="cpu")
    return [network.encode(to_tensor(samples.square(name, 160))) for name in PAIR]


def deactivate_channels(features, active_count):
    return features * (torch.arange(256) < active_count)[:, None, None]


def amplify_first_channel(features):
    return torch.cat([1000 * features[:, :1], features[:, 1:]], 1)


@pytest.mark.parametrize(
    "degenerate",
    [
        pytest.param(lambda x, _: x, id="untrained"),
        pytest.param(lambda x, _: deactivate_channels(x, 0), id="all inactive"),
        pytest.param(lambda x, _: deactivate_channels(x, 1), id="one active"),
        pytest.param(lambda x, _: deactivate_channels(x, 48), id="mostly inactive"),
        pytest.param(lambda x, _: amplify_first_channel(x), id="one dominant"),
        pytest.param(lambda x, notebook: notebook["thin_features"](x, 36), id="thinned"),
    ],
)
def test_degenerate_encoders_fail_both_correlation_claims(notebook, vgg_features, degenerate):
    reference = notebook["measure_encoder"](vgg_features)
    statistics = notebook["measure_encoder"]([degenerate(x, notebook) for x in vgg_features])
    assert rules.judge_decorrelation(statistics, reference).word == "not reproduced"
    assert rules.judge_adain_sufficiency(statistics, reference).word == "not reproduced"


def test_a_mostly_inactive_encoder_meets_the_papers_number(notebook, vgg_features):
    reference, statistics = (
        notebook["measure_channels"](x)
        for x in (vgg_features[0], deactivate_channels(vgg_features[0], 48))
    )
    assert statistics["Eq. 3"] < 0.05 * reference["Eq. 3"]
    assert statistics["active |r|"] == pytest.approx(reference["active |r|"], rel=0.25)


def test_whitened_features_pass_both_correlation_claims(notebook, vgg_features):
    reference = notebook["measure_encoder"](vgg_features)
    statistics = notebook["measure_encoder"](list(map(notebook["whiten_features"], vgg_features)))
    assert rules.judge_decorrelation(statistics, reference).word == "reproduced"
    assert rules.judge_adain_sufficiency(statistics, reference).word == "reproduced"


def summarize_run(**final_values):
    first_row = {"uncorrelation": 3700.0, "D": 1.0, "content": 10.0, "style": 1.0}
    last_row = first_row | {"style": 0.1} | final_values
    return rules.summarize_log(pd.DataFrame([first_row, last_row]))


@pytest.mark.parametrize(
    ("final_values", "expected"),
    [
        pytest.param({"uncorrelation": 150, "D": 0.5}, "reproduced", id="the paper's"),
        pytest.param({"uncorrelation": 3700 * 0.2**2, "D": 0.2}, "not reproduced", id="inactive"),
        pytest.param({"uncorrelation": 0, "D": 0}, "not reproduced", id="all inactive"),
        pytest.param({}, "not reproduced", id="encoder unchanged"),
    ],
)
def test_training_claims(final_values, expected):
    trained, control = summarize_run(**final_values), summarize_run()
    assert rules.judge_uncorrelation_drop(trained, control).word == expected
    assert rules.judge_loss_rise(trained, control, "content", 0.1).word == expected


def test_two_networks_that_never_learned_have_no_equal_style_loss():
    trained = summarize_run(uncorrelation=150, D=0.5, style=1.0)
    verdict = rules.judge_loss_rise(trained, summarize_run(style=1.0), "style", 0.05)
    assert verdict.word == "not reproduced"


@pytest.mark.parametrize(("content", "expected"), [(11.5, "partly"), (13, "not reproduced")])
def test_a_larger_rise_lowers_the_verdict(content, expected):
    trained = summarize_run(uncorrelation=150, D=0.5, content=content)
    assert rules.judge_loss_rise(trained, summarize_run(), "content", 0.1).word == expected


@pytest.mark.parametrize(
    ("active_fraction", "is_imposed", "expected"),
    [(0.5, False, "reproduced"), (0.5, True, "partly"), (0.22, False, "not reproduced")],
)
def test_an_imposed_active_fraction_is_not_reproduced(active_fraction, is_imposed, expected):
    assert rules.judge_active_fraction(active_fraction, is_imposed).word == expected


@pytest.fixture(scope="module")
def scores():
    content, style = (samples.square(name, 96) for name in PAIR)
    results = {
        "stylized": gramstyle.stylize(content, style, "adain", device="cpu"),
        "content": content,
        "style": style,
        "gray": torch.full((1, 3, 96, 96), 0.5),
    }
    scorer = Scorer(content, style, "cpu")
    names = ["gram_loss", "content_loss", "gram_ratio", "content_correlation"]
    return {name: pd.Series(scorer.compute_scores(x, names)) for name, x in results.items()}


@pytest.mark.parametrize(
    ("before", "after", "removed_active_count", "expected"),
    [
        ("stylized", "stylized", 72, "reproduced"),
        ("stylized", "stylized", 3, "not reproduced"),
        ("stylized", "gray", 72, "not reproduced"),
        ("gray", "gray", 72, "not reproduced"),
        ("content", "content", 72, "not reproduced"),
        ("style", "style", 72, "not reproduced"),
    ],
)
def test_channel_elimination(scores, before, after, removed_active_count, expected):
    verdict = rules.judge_channel_elimination(scores[before], scores[after], removed_active_count)
    assert verdict.word == expected


@pytest.mark.parametrize(
    ("name", "factors", "expected"),
    [
        pytest.param("stylized", [0.95] * 10, "reproduced", id="closer on every pair"),
        pytest.param("stylized", [0.9, 1.05] * 5, "partly", id="closer on half"),
        pytest.param("stylized", [0.9], "partly", id="one pair"),
        pytest.param("stylized", [1.0] * 10, "not reproduced", id="identical"),
        pytest.param("style", [1.0] * 10, "not reproduced", id="returns the style"),
    ],
)
def test_style_advantage(scores, name, factors, expected):
    candidate, baseline = (pd.DataFrame([scores[x]] * len(factors)) for x in (name, "stylized"))
    candidate["gram_ratio"] *= factors
    assert rules.judge_style_advantage(candidate, baseline).word == expected
