import json

import pandas as pd
import pytest
from matplotlib.figure import Figure

from gramstyle import InputError
from gramstyle.course import claims, notebook, recorded
from gramstyle.course.labels import get_label
from gramstyle.course.ledger import format_gallery, format_ledger, read_claims


@pytest.fixture
def outputs(monkeypatch):
    displayed = []

    def display(data, raw=False, metadata=None):
        displayed.append({"data": data if raw else data.data, "metadata": metadata or {}})

    monkeypatch.setattr(notebook, "display", display)
    return displayed


@pytest.fixture
def nb(tmp_path, outputs):
    return notebook.Notebook("02", "smoke", "cpu", 0, str(tmp_path))


def create_figure():
    figure = Figure((2, 2))
    figure.suptitle("The title")
    figure.subplots().plot([0, 1])
    return figure


def test_figures_keep_their_numbers_and_the_gallery_links_to_them(nb, outputs, tmp_path):
    nb.show(create_figure(), "beyond/toy")
    nb.show(create_figure(), "kim/fig04-losses", caption="a < b", alt="A rising line.")
    nb.show(create_figure(), "beyond/toy")
    labels = list(filter(None, map(get_label, outputs)))
    assert [(label.heading, label.caption) for label in labels] == [
        ("Figure 2.1", "The title"),
        ("Figure 2.2 (Kim Fig. 4)", "a < b"),
        ("Figure 2.1", "The title"),
    ]
    assert outputs[3]["data"]["text/html"].endswith("</strong> a &lt; b</p>")
    gallery = format_gallery({"02.ipynb": labels})
    assert "![A rising line.](kim/fig04-losses.png)" in gallery
    assert "(02.ipynb#figure-kim-fig04-losses)" in gallery
    assert (tmp_path / "kim/fig04-losses.png").exists()


def test_a_users_figure_is_not_replaced(nb, tmp_path):
    (tmp_path / "toy.png").write_text("mine")
    with pytest.raises(InputError, match="not written by gramstyle"):
        nb.show(create_figure(), "toy")
    assert (tmp_path / "toy.png").read_text() == "mine"


def test_tables_show_text_literally_and_missing_values_as_dashes(nb, outputs):
    nb.table(pd.DataFrame({"score": [0.12345, None], "note": [None, "<b>"]}), "chiu/table3-x")
    markup = outputs[0]["data"]["text/html"]
    assert "Table 2.1 (Chiu Table 3)" in markup and "&lt;b&gt;" in markup and "0.1235" in markup
    assert markup.count("<td>\N{EN DASH}</td>") == 2


def test_the_ledger_links_each_claim_to_its_output(nb, outputs, tmp_path):
    nb.claim("Kim 4.2", "|r| falls", "by 5%", claims.at_most(0.95, 0.5, partly=0.9))
    ledger = format_ledger({"02-x.ipynb": read_claims(tmp_path / "claims/02.json")})
    assert "Of 1 claims: 0 reproduced, 0 partly, 1 not reproduced." in ledger
    assert r"| [Kim 4.2](02-x.ipynb#claim-2-1): \|r\| falls | by 5% |" in ledger
    assert 'id="claim-2-1"' in outputs[0]["data"]


@pytest.mark.parametrize(
    "verdicts",
    [
        [claims.at_most(value, 1, partly=2) for value in (1, 2, 3)],
        [claims.at_least(value, 3, partly=2) for value in (3, 2, float("nan"))],
        [claims.near(value, 5, 1) for value in (4, 7, 8)],
        [claims.all_of(True, True), claims.all_of(True, False), claims.all_of(False, False)],
    ],
)
def test_each_rule_gives_all_three_verdicts(verdicts):
    assert tuple(verdict.word for verdict in verdicts) == claims.VERDICTS


def test_a_record_is_stored_labeled_and_checked_against_the_weights(
    nb, outputs, tmp_path, monkeypatch
):
    monkeypatch.setattr(recorded, "RECORDED_DIRECTORY", tmp_path / "recorded")
    table = pd.DataFrame({"SSIM": [0.5, None]}, pd.Index(["adain", "wct"], name="method"))
    with pytest.raises(InputError, match="no recorded result 'scores'"):
        nb.load_recorded("scores", table.copy, recompute=False)
    nb.load_recorded("scores", table.copy, recompute=True, models=["compact"])
    pd.testing.assert_frame_equal(nb.load_recorded("scores", pytest.fail, recompute=False), table)
    (label,) = (output["data"] for output in outputs)
    assert "Recorded, not computed" in label and "--only 02 -p recompute true" in label
    assert "changed" not in label

    path = tmp_path / "recorded/scores.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"weight_digests": {"compact": "0"}}))
    nb.load_recorded("scores", pytest.fail, recompute=False)
    assert "weights of compact have changed" in outputs[-1]["data"]


def test_export_adds_files_for_latex(outputs, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAMSTYLE_EXPORT", "1")
    nb = notebook.Notebook("02", "smoke", "cpu", 0, str(tmp_path))
    nb.show(create_figure(), "kim/fig04")
    nb.table(pd.DataFrame({"seconds": [1.5]}, ["wct"]), "kim/table1")
    assert (tmp_path / "export/kim/fig04.pdf").read_bytes().startswith(b"%PDF")
    assert "WCT" in (tmp_path / "export/kim/table1.tex").read_text()
