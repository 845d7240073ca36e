"""The records, stock baselines and parameters of the comparison notebooks."""

import json

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch

from gramstyle import InputError, samples, stylize
from gramstyle.course.experiments import records, speed
from gramstyle.course.experiments.cases import Case, Results, generate_rows, resolve_methods
from gramstyle.course.recorded import read_record
from gramstyle.course.runner import get_declared_parameters, reproduce
from gramstyle.files import NOTEBOOKS
from gramstyle.metrics import parse_method

CPU = torch.device("cpu")
KNOBS = "n_upd", "n_iter", "eta", "lambdas"
PLUGIN = """
import gramstyle

@gramstyle.register_transform("shift", layers=("relu2_1",))
def shift_mean(content, style, *, amount: float = 1.0):
    return content + amount * (style.mean((2, 3), True) - content.mean((2, 3), True))
"""


def read_parameters(number):
    (path,) = NOTEBOOKS.glob(f"{number}-*.ipynb")
    return get_declared_parameters(nbformat.read(path, 4))


def resolve_default_methods(number):
    parameters = read_parameters(number)
    return resolve_methods(parameters["methods"], **{name: parameters[name] for name in KNOBS})


@pytest.mark.parametrize(
    "method",
    ["wct", "wct(levels=2, n_iter=2)", "avatar", "iterative-paper(eta=1e-5, n_iter=1)", "adain"],
)
def test_the_stock_and_the_tuned_implementation_give_the_same_image(method):
    content, style = samples.square("chelsea", 96), samples.square("hokusai-great-wave", 80)
    expected = speed.stylize_stock(content, style, CPU, **parse_method(method))
    actual = stylize(content, style, device=CPU, precision="float32", **parse_method(method))
    tolerance = 3 if method == "avatar" else 1  # Rounding can decide between two similar patches.
    assert np.abs(np.asarray(actual, float) - np.asarray(expected)).mean() < tolerance
    assert np.abs(np.asarray(actual, float) - np.asarray(content)).mean() > 10


def test_knobs_reach_only_the_papers_method_and_defaults_are_omitted():
    methods = ["wct", "wct(levels=4)", "iterative-paper", "iterative-paper(n_upd=3)"]
    assert list(resolve_methods(methods, n_upd=15, lambdas=[1e4, 1e4, 1e3, 1e2]).values()) == [
        "wct",
        "wct",
        "iterative-paper(n_upd=15)",
        "iterative-paper(n_upd=3)",
    ]


@pytest.mark.parametrize("methods", [[], ["wtc"], ["wct(level=3)"], ["wct(levels=9)"]])
def test_invalid_methods_are_refused(methods):
    with pytest.raises(InputError):
        resolve_methods(methods)


def test_a_record_serves_only_its_own_cases(capsys):
    recorded_case = Case("chelsea", ("durer-lion",), 32, "gatys")
    (row,) = generate_rows([recorded_case], ["ssim"], CPU, gatys_steps=1)
    record = pd.DataFrame([row, row | {"method": "compact", "ssim": -1.0}])
    results = Results(record, CPU)
    cases = [
        Case("chelsea", ("durer-lion",), size, method)
        for size in (32, 40)
        for method in ("gatys", "compact")
    ]
    scores = results.get_scores(cases, ["ssim"]).ssim
    assert list(scores[:3]) == [row["ssim"], -1, row["ssim"]]
    assert scores[3] > 0
    assert results.describe_gatys() == "32 px, 1 steps"
    assert results.get_image(recorded_case).size == (32, 32)
    assert results.get_image(Case("coffee", ("durer-lion",), 32, "gatys")) is None
    assert "recompute = True" in capsys.readouterr().out


def test_the_records_cover_the_notebooks_defaults():
    def read_pairs(name):
        return {*read_record(name).table[["content", "style"]].itertuples(False, None)}

    parameters = read_parameters("09")
    assert read_pairs("comparison") == {
        *zip(parameters["contents"], parameters["styles"], strict=True)
    }
    parameters = read_parameters("08")
    styles = parameters["first_style"], parameters["second_style"]
    expected = {(parameters["content"], style) for style in (*styles, " + ".join(styles))}
    assert read_pairs("mixing") == expected
    assert read_pairs("distortion") == {*samples.photo_pairs(read_parameters("07")["pair_count"])}
    assert read_pairs("distortion-gatys") >= {*samples.photo_pairs(3)}
    methods = {*resolve_default_methods("07").values()} - {"gatys"}
    assert {*read_record("distortion").table.method} >= methods
    expected = resolve_methods(records.SPEED_METHODS, eta=speed.STABLE_ETA)
    assert resolve_default_methods("10") == expected
    assert {*read_record("speed").table.method} >= {"gatys", speed.ONE_ROUND}


def test_recording_stops_at_its_deadline_and_replaces_nothing(tmp_path):
    options = {"device": "cpu", "size": 32, "gatys_steps": 1, "seconds": 0}
    records.write_records(tmp_path, "distortion-gatys", **options)
    record = json.loads((tmp_path / "distortion-gatys.json").read_text())
    assert record["hardware"].startswith("cpu")
    assert [row["steps"] for row in record["table"]["data"]] == [1, 1, 1, 2]
    with pytest.raises(InputError, match="exists"):
        records.write_records(tmp_path, **options)


@pytest.mark.parametrize(
    ("number", "table"),
    [
        ("07", "chiu/table3-distortion"),
        ("09", "chiu/table1-capabilities"),
        ("10", "chiu/table2-speed"),
    ],
)
def test_a_plugin_reaches_the_papers_tables(number, table, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    parameters = {"methods": "shift(amount=0.5)", "plugin": str(tmp_path / "plugin.py"), "size": 32}
    parameters |= {"pair_count": 2} if number == "07" else {}
    output_directory = reproduce("smoke", [number], tmp_path / "out", parameters)
    assert "shift(amount=0.5)" in (output_directory / f"{table}.csv").read_text("utf-8")
