import csv
import io
import shutil
import subprocess
from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

from gramstyle import InputError, plots, samples

SPECIAL_TEXTS = [
    r"\input{missing}",
    "50% & $x_1^2$ #1 ~{",
    "[a]",
    "*b",
    "=1+1",
    "Dürer 北斎",
    "two\n\nlines",
    "_private",
]
needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="needs pdflatex and pdftotext",
)


def render_pixels(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3] / 255


def extract_pdf_text(path):
    return subprocess.check_output(["pdftotext", "-layout", path, "-"], text=True)


@pytest.fixture
def summary():
    columns = pd.MultiIndex.from_product([["ssim"], ["mean", "low", "high"]])
    index = pd.Index(["wct(levels=3)", "gatys"], name="method")
    return pd.DataFrame([[0.5, 0.4, 0.6], [-0.25, np.nan, np.nan]], index, columns)


@pytest.mark.parametrize("series_count", [2, 3, 6])
@pytest.mark.parametrize("point_count", [4, 40])
def test_coincident_lines_are_all_visible(series_count, point_count):
    table = pd.DataFrame({f"line {i}": np.linspace(0, 1, point_count) for i in range(series_count)})
    figure = plots.plot_curves("Title", {"loss": table})
    figure.legends[0].set_visible(False)
    pixels = render_pixels(figure)
    lines = figure.axes[0].lines
    assert len({line.get_color() for line in lines}) == series_count
    for line in lines:
        assert (np.abs(pixels - line.get_color()).max(2) < 0.12).sum() > 30


def test_series_keeps_its_color_across_panels():
    table = pd.DataFrame({"a": [1, 2], "b": [2, 3]})
    first, second = plots.plot_curves("Title", {"x": table, "y": table[["b"]]}).axes
    assert second.lines[0].get_color() == first.lines[1].get_color()


def test_many_series_get_one_subplot_each():
    table = pd.DataFrame({f"method {i}": [i + 1, i + 2] for i in range(9)})
    figure = plots.plot_curves("Title", {"seconds": table}, log_axes="y")
    assert [axes.get_title() for axes in figure.axes] == list(table)
    for axes, name in zip(figure.axes, table, strict=True):
        assert list(axes.lines[-1].get_ydata()) == list(table[name])
        assert axes.get_ylim() == figure.axes[0].get_ylim()


def test_labels_of_coincident_points_do_not_overlap():
    table = pd.DataFrame({"x": 1.0, "y": 2.0}, [f"method {i}" for i in range(16)])
    figure = plots.plot_scatter("Title", table, "x", "y")
    render_pixels(figure)
    boxes = [Text.get_window_extent(label) for label in figure.axes[0].texts]
    assert len(boxes) == 16
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_typical_vgg16_correlation_is_visible():
    matrix = torch.tensor([[0.0, 0.06], [-0.06, 1.0]])
    (heatmap,) = plots.plot_correlation_matrices("Title", {"VGG16": matrix}).axes[0].images
    gray = heatmap.to_rgba(heatmap.get_array())[..., :3].mean(2)
    assert gray[0, 0] - gray[0, 1] > 0.12
    assert gray[0, 1] == gray[1, 0]


def test_every_plot_takes_text_literally_and_restores_rc_params(photo, summary):
    text, rc_params = r"_$\undefined$", dict(mpl.rcParams)
    table = pd.DataFrame({text: [1.0, 2.0], "b": [2.0, 3.0]}, [text, "b"])
    figures = [
        plots.plot_curves(text, {"y": table.reset_index(drop=True)}, paper_y={"y": 2}),
        plots.plot_bars(text, table, text, stacked=False, log_scale=True),
        plots.plot_scatter(text, table, text, "b", log_x=True),
        plots.plot_intervals(text, summary.set_axis([text, "b"])),
        plots.plot_point_clouds(text, {text: torch.randn(2, 9, requires_grad=True)}),
        plots.plot_correlation_matrices(text, {text: torch.eye(3)}, photo),
        plots.plot_image_grid(text, [{text: photo, "empty": None}], [text]),
        plots.plot_network_diagram(text, photo, photo, photo),
        plots.plot_cascade_diagram(text, [photo, photo], ["relu1_1"], text, trained=True),
    ]
    for figure in figures:
        assert plots.render_figure_files(figure, "name")["name.pdf"].startswith(b"%PDF")
        assert plots.describe_figure(figure).startswith(text)
    assert dict(mpl.rcParams) == rc_params


def test_grid_of_large_panels_encodes_small():
    row = {name: samples.square(name, 512) for name in samples.paintings()[:6]}
    figure = plots.plot_image_grid("Title", [row, row])
    suffix, contents = plots.encode_figure(figure, inline=True)
    assert suffix == "jpg" and len(contents) < 130_000
    _, untitled = plots.encode_figure(figure, inline=True, include_title=False)
    assert Image.open(io.BytesIO(untitled)).height < Image.open(io.BytesIO(contents)).height
    assert figure.get_suptitle() == "Title"


def test_empty_grid_is_refused():
    with pytest.raises(InputError, match="at least one"):
        plots.plot_image_row("Title", {})


def test_exported_panels_are_lossless_and_full_size(tmp_path, photo):
    large = samples.whole("great-wall", 600)
    figure = plots.plot_image_row("Title", {"content": photo, "../wct": large})
    paths = plots.export_figure(figure, tmp_path / "fig.1")
    names = [path.relative_to(tmp_path).as_posix() for path in paths]
    assert names == ["fig.1.pdf", "fig.1/01-content.png", "fig.1/02-wct.png"]
    assert np.array_equal(Image.open(paths[2]), large)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("gatys", "NST"),
        ("wct, 3 levels", "WCT, 3 levels"),
        ("wct(levels=3)", "WCT (levels=3)"),
        ("uncorrelated-cascade", "Kim et al. (cascade)"),
        ("uncorrelated channels", "uncorrelated channels"),
        ("swap.jpg", "swap.jpg"),
    ],
)
def test_paper_labels(label, expected):
    assert plots.get_paper_label(label) == expected


def test_latex_summary(summary):
    assert plots.format_latex(summary).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"method & SSIM {\textuparrow} \\",
        r"\midrule",
        r"WCT (levels=3) & 0.500 \\[-2pt]",
        r" & {\scriptsize [0.400, 0.600]} \\[2pt]",
        r"NST & $-$0.250 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_wide_latex_summary_is_wrapped(summary):
    wide_summary = pd.concat(dict.fromkeys("abcdefg", summary["ssim"]), axis=1)
    lines = plots.format_latex(wide_summary).splitlines()
    assert lines[0] == r"\begin{tabular}{lrrrr}"
    headers = [line for line in lines if line.startswith("method")]
    assert headers == [r"method & a & b & c & d \\", r"method & e & f & g \\"]


@given(st.text(), st.floats(-1e6, 1e6))
def test_csv_neutralizes_formulas_and_keeps_numbers(text, number):
    table = pd.DataFrame({"@name": [f"={text}"], "value": [number]})
    contents = plots.format_csv(table).removeprefix("\ufeff")
    header, row = csv.reader(io.StringIO(contents, newline=""))
    assert header == ["'@name", "value"]
    assert row[0] == f"'={text}"
    assert float(row[1]) == pytest.approx(number, rel=1e-5)


@needs_latex
def test_exports_compile_with_paper_labels_and_no_title(tmp_path, photo, summary):
    plots.export_figure(plots.plot_intervals("Hidden", summary), tmp_path / "chart")
    plots.export_figure(plots.plot_image_row("Hidden", {"avatar": photo}), tmp_path / "grid")
    texts = pd.DataFrame({"a_b": range(len(SPECIAL_TEXTS))}, SPECIAL_TEXTS)
    plots.export_table(texts, tmp_path / "texts")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\includegraphics{chart}\par\includegraphics{grid}\par\input{texts}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, input=b"")
    text = extract_pdf_text(tmp_path / "paper.pdf")
    for expected in "WCT (levels=3)", "NST", "Avatar-Net", "input{missing}", "50% &", "[a]", "*b":
        assert expected in text
    assert "Hidden" not in text and "gatys" not in text
