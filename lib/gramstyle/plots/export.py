"""Files for a paper: vector PDF figures, lossless panels and LaTeX tables."""

import io
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from gramstyle.files import PathLike
from gramstyle.files.atomic_write import expand_path, write_atomically
from gramstyle.plots.grids import Panel
from gramstyle.plots.labels import get_paper_label
from gramstyle.plots.tables import format_csv, format_latex
from gramstyle.plots.theme import apply_theme, copy_without_title


@apply_theme
def render_figure_files(figure: Figure, name: str) -> dict[str, bytes]:
    """Render the files that `export_figure` writes.

    Args:
        figure: The figure, which is not modified.
        name: The name of the PDF file, without its suffix, and of the panels' directory.

    Returns:
        The contents of each file, by relative path.
    """
    figure = copy_without_title(figure)
    _translate_labels(figure)
    files = {}
    for index, panel in enumerate(figure.findobj(Panel), 1):
        panel.set_interpolation("none")  # The PDF then embeds the pixels without resampling.
        caption = re.sub(r"[^a-z0-9]+", "-", str(panel.get_label()).lower())[:60].strip("-")
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(panel.get_array())).save(buffer, "PNG")
        files[f"{name}/{f'{index:02}-{caption}'.rstrip('-')}.png"] = buffer.getvalue()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})
    return {f"{name}.pdf": buffer.getvalue()} | files


def _translate_labels(figure: Figure) -> None:
    for axes in figure.axes:
        # A formatter regenerates tick labels at each draw, so they are replaced through the axis.
        for axis in axes.xaxis, axes.yaxis:
            labels = [text.get_text() for text in axis.get_ticklabels()]
            if (translated := list(map(get_paper_label, labels))) != labels:
                axis.set_ticks(axis.get_ticklocs(), translated)
    for text in figure.findobj(Text):
        # A caption may have been wrapped at a hyphen or a space.
        label = text.get_text().replace("-\n", "-").replace("\n", " ")
        if (paper_label := get_paper_label(label)) != label:
            line_width = max(map(len, text.get_text().splitlines()))
            is_caption = any(text is axes.title and axes.images for axes in figure.axes)
            wrapped = textwrap.fill(paper_label, max(line_width, 15), break_long_words=False)
            text.set_text(wrapped if is_caption else paper_label)


def export_figure(figure: Figure, stem: PathLike) -> list[Path]:
    """Write a figure as a vector PDF without its title, and each image panel as a full-size PNG.

    Methods are labeled with their names in the papers. Existing files are replaced.

    Args:
        figure: The figure, which is not modified.
        stem: The PDF is `stem`.pdf. The panels are in the directory `stem`, in reading order.

    Returns:
        The paths written, the PDF first.

    Raises:
        InputError: A file cannot be written.
    """
    stem = expand_path(stem)
    return _write_files(stem.parent, render_figure_files(figure, stem.name))


def export_table(table: pd.DataFrame, stem: PathLike) -> list[Path]:
    """Write a table as a booktabs `tabular` (see `format_latex`) and as CSV.

    Existing files are replaced.

    Args:
        table: The table.
        stem: The files are `stem`.tex and `stem`.csv.

    Returns:
        The two paths.

    Raises:
        InputError: A file cannot be written.
    """
    stem = expand_path(stem)
    texts = {f"{stem.name}.tex": format_latex(table), f"{stem.name}.csv": format_csv(table)}
    return _write_files(
        stem.parent, {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    )


def _write_files(directory: Path, files: Mapping[str, bytes]) -> list[Path]:
    for name, contents in files.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(contents)
    return [directory / name for name in files]
