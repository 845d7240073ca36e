import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gramstyle import batch, stylize
from gramstyle.cli import main
from gramstyle.methods import METHODS, get_method_option_fields
from gramstyle.methods.options import CommonOptions

STYLIZE = "stylize in/a.png s.png -o o.png "
PLUGIN = """
import gramstyle

@gramstyle.register_transform("scaled", layers=("relu1_1",))
def scale_features(content, style, *, feature_gain: float = 1.0):
    return content * feature_gain
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, photo, painting):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    photo.save("in/a.png")
    painting.save("s.png")


def run_command(line):
    return main(line.split())


def test_result_equals_that_of_the_library():
    flags = "--lambdas 1e1,5,2,0 --n-upd 3 --eta none --style-weights 2,1 --mixing linear"
    assert run_command(f"stylize in/a.png s.png in/a.png -o o.png --strength 0.8 {flags}") == 0
    options = {"lambdas": (10, 5, 2, 0), "n_upd": 3, "eta": None, "style_weights": (2, 1)}
    expected = stylize("in/a.png", ["s.png", "in/a.png"], strength=0.8, mixing="linear", **options)
    assert np.array_equal(Image.open("o.png"), expected)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {}),
        ("--strength 1 --strength 0.5", {"strength": 0.5}),
        ("--guard false --smooth True", {"guard": False, "smooth": True}),
        (
            "--guard=False --no-smooth --accelerate",
            {"guard": False, "smooth": False, "accelerate": True},
        ),
        ("--eta none --n-upd 1,2,3,4", {"eta": None, "n_upd": (1, 2, 3, 4)}),
        (
            "--keep .5 --levels 2 --steps=3 --n-iter 2",
            {"keep": 0.5, "levels": 2, "steps": 3, "n_iter": 2},
        ),
        (
            "--weights 2025_01 --device cuda:1 --precision float32",
            {"weights": "2025_01", "device": "cuda:1", "precision": "float32"},
        ),
        (
            "--style-mask 1 --style-mask [b] --content-mask none",
            {"style_mask": ["1", "[b]"], "content_mask": "none"},
        ),
    ],
)
def test_flags_become_options(flags, expected, monkeypatch):
    calls = []
    monkeypatch.setattr(
        batch, "stylize_file", lambda *_, overwrite, **options: calls.append(options)
    )
    assert run_command(STYLIZE + flags) == 0
    assert calls == [expected]


def test_notebook_parameters_and_numbers_stay_text(monkeypatch):
    calls = []
    monkeypatch.setattr("gramstyle.course.runner.reproduce", lambda **flags: calls.append(flags))
    assert run_command("reproduce --only 03 4 -p seed -1 --parameter out 2025_01 --export") == 0
    assert calls == [
        {
            "parameters": {"seed": "-1", "out": "2025_01"},
            "only": ["03", "4"],
            "export": True,
            "overwrite": False,
        }
    ]


def test_every_declared_option_is_in_the_help(capsys):
    assert run_command("stylize --help") == 0
    help_text = capsys.readouterr().out
    for name in [*CommonOptions.model_fields, *get_method_option_fields()]:
        assert f"--{name.replace('_', '-')}" in help_text


def test_plugin_adds_a_method_and_its_flags(capsys):
    Path("plugin.py").write_text(PLUGIN)
    try:
        assert run_command(STYLIZE + "--feature-gain 0.5 --method scaled --plugin plugin.py") == 0
        expected = stylize("in/a.png", "s.png", "scaled", feature_gain=0.5)
        assert np.array_equal(Image.open("o.png"), expected)
        assert run_command("methods --plugin=plugin.py") == 0
        assert "feature_gain=1.0" in capsys.readouterr().out
    finally:
        METHODS.pop("scaled", None)


@pytest.mark.parametrize("out", ["results", "sweep-0.5", "v1.final/", "~/results"])
def test_output_directory_names(out, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert run_command(f"stylize in/a.png s.png --out={out} --method compact") == 0
    assert Path(out, "a.png--s.png.png").expanduser().exists()


def test_size_and_stroke_options_reach_a_batch():
    flags = "--stroke-scale 1.5 --preserve-color --output-long-side 96 --refinement-steps 1"
    assert run_command(f"stylize in s.png -o out --method compact {flags}") == 0
    options = {"stroke_scale": 1.5, "preserve_color": True, "refinement_steps": 1}
    expected = stylize("in/a.png", "s.png", "compact", output_long_side=96, **options)
    assert expected.size == (96, 96)
    assert np.array_equal(Image.open("out/a.png--s.png.png"), expected)


def test_failed_pair_gives_status_1(capsys):
    Path("in/bad.jpg").write_text("text")
    assert run_command("stylize in s.png -o out --method compact") == 1
    first_line, last_line = capsys.readouterr().err.splitlines()
    assert "bad.jpg: not an image" in first_line and "1 of 2 failed" in last_line


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stylize none.jpg s.png -o o.png", "none.jpg: No such file"),
        ("stylize in/a.png s.png -o o.pdf", "must end in"),
        ("stylize in/a.png s.png", "--out"),
        ("stylize in/a.png s.png -o o.webp --output-long-side 16384", "limit of 16383"),
        ("stylize in s.png -o out --method best", "choose from: iterative"),
        ("stylize in s.png -o out --method wct --eta 1", "no option 'eta'"),
        ("stylize in s.png -o out --style-size 2", "style_size"),
        ("stylize in s.png -o out --strength 0,5", "strength"),
        ("stylize in s.png -o out --strenght 1", "--strength"),
        ("stylize in s.png -o out --content-mask none.png", "none.png"),
        ("stylize in s.png -o out --weights none", "none"),
        ("stylize in s.png -o out --plugin none.py", "none.py"),
        ("stylize in s.png -o out --plugin", "--plugin"),
        ("stylise in s.png -o out", "stylize"),
        ("train nothing --content in", "uncorrelated"),
        ("train compact --content in", "style"),
        ("train compact --content in --style in --rate -1", "rate"),
        ("train compact --content in --steps many", "--steps"),
        ("reproduce --only 99", "'99'"),
        ("reproduce -p sead 1", "'sead'"),
        ("reproduce -p seed one", "seed"),
        ("benchmark --sizes 50", "16"),
        ("benchmark --sizes", "--sizes"),
        ("benchmark --megapixels 1 --methods fast", "compact"),
    ],
)
def test_refusal_is_one_line_and_writes_nothing(line, message, capsys):
    assert run_command(line) in (1, 2)
    (error_line,) = capsys.readouterr().err.splitlines()
    assert error_line.startswith("gramstyle: ") and message in error_line
    assert sorted(path.name for path in Path().iterdir()) == ["in", "s.png"]


def test_interrupt_is_one_line(monkeypatch, capsys):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(batch, "stylize_file", interrupt)
    assert run_command(STYLIZE) == 130
    assert capsys.readouterr().err == "gramstyle: interrupted\n"


@pytest.mark.parametrize("line", ["stylize --help", "methods"])
def test_help_does_not_import_torch(line):
    command = [sys.executable, "-X", "importtime", "-m", "gramstyle", *line.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "iterative" in process.stdout and "torch" not in process.stderr
