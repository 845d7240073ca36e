from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import gramstyle
from gramstyle import InputError
from gramstyle.methods import METHODS
from gramstyle.metrics import METRICS, Scorer, candidates, compute_ssim, evaluate, parse_method
from gramstyle.metrics.pairs import select_pairs


@pytest.fixture(autouse=True)
def input_directories(tmp_path, monkeypatch, photo, painting):
    monkeypatch.chdir(tmp_path)
    for name in "contents", "paintings", "other":
        Path(name).mkdir()
    photo.save("contents/a.png")
    photo.rotate(90).resize((96, 64)).save("contents/a_b.png")
    painting.save("paintings/cafe.png")


@pytest.fixture
def stylized_sizes(monkeypatch):
    """The content size of each call to `stylize`, except the warm-up calls."""
    sizes = []

    def record_call(content, *arguments, **options):
        if content.size != (64, 64):
            sizes.append(content.size)
        return gramstyle.stylize(content, *arguments, **options)

    monkeypatch.setattr(candidates, "stylize", record_call)
    return sizes


def run_evaluation(*methods, **options):
    defaults = {"size": 32, "metrics": ["ssim"], "device": "cpu", "progress": False}
    return evaluate("contents", "paintings", "out", methods, **defaults | options)


def read_files():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_scores_are_those_of_stylize_and_scorer(photo, painting):
    evaluation = run_evaluation(
        "compact", "adain(strength=0.5)", size=64, metrics=None, export=True
    )
    table = pd.read_csv("out/scores.csv")
    assert list(table["method"]) == ["compact"] * 2 + ["adain(strength=0.5)"] * 2
    assert list(table["content"]) == ["a.png", "a_b.png"] * 2
    expected_image = gramstyle.stylize(photo, painting, "adain", 0.5, device="cpu")
    expected = Scorer(photo, painting, "cpu").compute_scores(expected_image)
    assert table.loc[2, list(METRICS)].to_dict() == pytest.approx(expected, rel=1e-4)
    assert np.array_equal(Image.open(Path("out", table["output"][2])), expected_image)
    assert (table["seconds"] > 0).all()

    summary = pd.read_csv("out/summary.csv", index_col="method").loc["compact"]
    assert summary["pair_count"] == 2 and evaluation.failure_count == 0
    assert summary["ssim_mean"] == pytest.approx(table["ssim"][:2].mean(), rel=1e-4)
    assert summary["ssim_low"] == pytest.approx(table["ssim"][:2].min(), rel=1e-4)
    assert f"{summary['ssim_mean']:.3f}" in evaluation.format_summary()
    assert "AdaIN (strength=0.5) &" in Path("out/export/summary.tex").read_text()
    assert len(list(Path("out/export/comparison").iterdir())) == 8
    assert Image.open("out/contact-sheet.jpg").width == 4 * 320


def test_interrupted_run_resumes(monkeypatch, stylized_sizes):
    def interrupt_second_content(content, *arguments, **options):
        if content.size == (48, 32):
            raise KeyboardInterrupt
        return gramstyle.stylize(content, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(candidates, "stylize", interrupt_second_content)
        run_evaluation("compact")
    assert run_evaluation("compact").pair_count == 2
    files = read_files()
    run_evaluation("compact")
    assert read_files() == files
    scores = run_evaluation("compact", metrics=["color_swd"]).scores
    assert scores[["ssim", "color_swd"]].notna().all(axis=None)
    assert stylized_sizes == [(48, 32)]


def test_later_calls_add_methods_to_one_table():
    run_evaluation("compact(strength=0.2)", pair_count=1)
    run_evaluation("compact(strength=0.5)")
    evaluation = run_evaluation("compact")
    assert len(evaluation.scores) == 5 and evaluation.pair_count == 2
    assert list(evaluation.summary.index) == ["compact(strength=0.5)", "compact"]


def test_changed_input_is_rescored_and_previous_results_are_kept(photo, stylized_sizes):
    run_evaluation("compact", "compact(strength=0.5)")
    previous_table = Path("out/scores.csv").read_bytes()
    ImageOps.invert(photo).save("contents/a.png")
    stylized_sizes.clear()
    scores = run_evaluation("compact").scores
    assert stylized_sizes == [(32, 32)]
    assert list(scores.query("content == 'a.png'")["method"]) == ["compact"]
    assert Path("out/scores.1.csv").read_bytes() == previous_table
    assert Path("out/images/compact/a.png--cafe.png.1.png").exists()


def test_changed_transform_is_rescored():
    try:
        gramstyle.register_transform("scale", layers=("relu1_1",))(lambda content, style: content)
        before = run_evaluation("scale").means["ssim"]["scale"]
        gramstyle.register_transform("scale", layers=("relu1_1",))(
            lambda content, style: 0 * content
        )
        assert run_evaluation("scale").means["ssim"]["scale"] < before - 0.2
    finally:
        METHODS.pop("scale", None)


@pytest.mark.parametrize(
    "pattern",
    ["{}--cafe.png", "{}_stylized_cafe.bmp", "{}.png--cafe.png.png", "Cafe/{}.PNG", "{}.png"],
)
def test_results_of_other_programs_are_matched_by_name(pattern):
    for name in "a", "a_b":
        path = Path("other", pattern.format(name))
        path.parent.mkdir(exist_ok=True)
        Image.open(f"contents/{name}.png").save(path)
    evaluation = run_evaluation(results=["other"], size=64)
    assert evaluation.pair_count == 2
    assert evaluation.means.to_dict() == {"ssim": {"other": pytest.approx(1)}}


def test_crop_applies_to_uncropped_results_only():
    content = Image.open("contents/a_b.png")
    for result in content, ImageOps.fit(content, (64, 64)):
        result.save("other/a_b--cafe.png")
        evaluation = run_evaluation(results=["other"], size=64, crop=True)
        assert evaluation.means["ssim"]["other"] == pytest.approx(1)


def test_failures_are_reported_and_the_summary_uses_common_pairs(photo, painting):
    Path("contents/empty.jpg").touch()
    painting.save("other/a--cafe.png")
    painting.save("other/a_b--cafe.png")
    evaluation = run_evaluation("compact", results=["other"], size=64)
    errors = evaluation.scores.set_index(["method", "content"])["error"]
    assert "empty" in errors["compact", "empty.jpg"]
    assert "aspect ratio" in errors["other", "a_b.png"]
    assert "empty--cafe.png" in errors["other", "empty.jpg"]
    assert (evaluation.failure_count, evaluation.pair_count) == (3, 1)
    assert evaluation.means["ssim"]["other"] == pytest.approx(compute_ssim(photo, painting))


def test_run_in_which_everything_fails_still_writes_the_causes():
    for path in Path("contents").iterdir():
        path.write_text("not an image")
    evaluation = run_evaluation("compact")
    assert "2 result(s) failed" in evaluation.format_summary()
    assert pd.read_csv("out/scores.csv")["error"].str.contains("not an image").all()


def test_names_stay_text(photo):
    Path("other").rename("=x_$y$")
    Path("contents/a.png").rename("contents/@a.png")
    photo.save("=x_$y$/@a--cafe.png")
    run_evaluation(results=["=x_$y$"], export=True)
    row = pd.read_csv("out/scores.csv").iloc[0]
    assert (row["content"], row["method"]) == ("'@a.png", "'=x_$y$")
    assert r"=x{\_}{\$}y{\$}" in Path("out/export/summary.tex").read_text()


def test_users_file_is_refused_before_any_work(stylized_sizes):
    Path("out").mkdir()
    Path("out/summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"summary\.csv.*--overwrite"):
        run_evaluation("compact")
    assert read_files() == {Path("out/summary.csv"): b"mine"} and not stylized_sizes


def test_other_size_needs_overwrite():
    run_evaluation("compact(strength=0.5)")
    files = read_files()
    with pytest.raises(InputError, match="size=32"):
        run_evaluation("compact", size=48)
    assert read_files() == files
    assert list(run_evaluation("compact", size=48, overwrite=True).summary.index) == ["compact"]


def test_output_inside_the_content_directory_is_not_read_as_content():
    for _ in range(2):
        options = {"size": 32, "metrics": ["ssim"], "progress": False}
        evaluation = evaluate("contents", "paintings", "contents/out", "compact", **options)
        assert len(evaluation.scores) == 2


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ([], {}, "nothing to evaluate"),
        (["wtc"], {}, "unknown method 'wtc'"),
        (["wct(levels=9)"], {}, "levels"),
        (["wct(content_mask='a.png')"], {}, "mask"),
        (["wct(levels=3)", "wct( levels = 3 )"], {}, "two columns"),
        (["compact"], {"size": 10**6}, "size must be"),
        (["compact"], {"pair_count": 0}, "pair_count must be"),
        (["compact"], {"metrics": ["fid"]}, "unknown metric"),
        ([], {"results": ["other"]}, "a--cafe.png"),
        ([], {"results": ["missing"]}, "must be a directory"),
    ],
)
def test_invalid_arguments_write_nothing(methods, options, message):
    with pytest.raises(InputError, match=message):
        run_evaluation(*methods, **options)
    assert not Path("out").exists()


def test_ambiguous_results_are_refused(photo):
    photo.save("other/a--cafe.png")
    photo.save("other/a_cafe.jpg")
    with pytest.raises(InputError, match="match the same pair"):
        run_evaluation(results=["other"])


def test_parse_method():
    assert parse_method("iterative-paper(n_upd=[1, 2], guard=false, mixing='linear')") == {
        "method": "iterative-paper",
        "n_upd": [1, 2],
        "guard": False,
        "mixing": "linear",
    }
    assert parse_method("a(b=print(1))") == {"method": "a", "b": "print(1)"}
    for text in "", "wct(3)", "wct(a=1", "wct(a=1, a=2)", "wct(**a)", "wct()()", "wct,adain":
        with pytest.raises(InputError, match="NAME"):
            parse_method(text)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 200))
def test_selected_pairs_are_distinct_and_balanced(content_count, style_count, pair_count):
    pairs = select_pairs(range(content_count), range(style_count), pair_count)
    assert len(set(pairs)) == min(pair_count, content_count * style_count)
    for counts in Counter(p.content for p in pairs), Counter(p.style for p in pairs):
        assert max(counts.values()) - min(counts.values()) <= 1
