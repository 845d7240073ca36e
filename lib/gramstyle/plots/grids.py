"""Grids of images. A figure keeps its panels at full size, and only its rendering is reduced."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.transforms import Bbox
from PIL import Image
from torch import Tensor

from gramstyle.errors import InputError
from gramstyle.images import to_image
from gramstyle.plots.theme import FIGURE_WIDTH, apply_theme, create_figure

PanelImage = Image.Image | Tensor

_MAX_CELL_WIDTH = 3.4  # inches, as are the next two
_GAP = 0.035
_LINE_HEIGHT = 0.17


class Panel(AxesImage):
    """An image in a figure that export also writes as a file. Its label is its caption."""


def draw_image(axes: Axes, image: PanelImage, caption: str, **options: Any) -> None:
    """Add a PIL image or a (1, 3, H, W) tensor to `axes` as a `Panel`."""
    pixels = _convert_to_pil(image)
    panel = Panel(axes, label=caption, **options)
    panel.set_data(np.asarray(pixels if pixels.mode == "RGBA" else pixels.convert("RGB")))
    panel.set_extent(panel.get_extent())
    axes.add_image(panel)
    axes.set_aspect("equal")


def _convert_to_pil(image: PanelImage) -> Image.Image:
    return to_image(image) if isinstance(image, Tensor) else image


@apply_theme
def plot_image_grid(
    title: str, rows: Sequence[Mapping[str, PanelImage | None]], row_labels: Sequence[str] = ()
) -> Figure:
    """Plot rows of captioned images. A row omits captions that repeat the previous row's.

    Args:
        title: The figure's title.
        rows: Each maps a caption to a PIL image, to a (1, 3, H, W) tensor in [0, 1], or to None
            for an empty cell.
        row_labels: A label for the left of each row.

    Returns:
        The figure.

    Raises:
        InputError: There is no row, or a row has no image.
    """
    image_rows = [
        {name: _convert_to_pil(image) for name, image in row.items() if image is not None}
        for row in rows
    ]
    if not image_rows or not all(image_rows):
        raise InputError("rows must contain at least one row, and each row at least one image")
    column_count = max(map(len, rows))
    margin = 0.45 if row_labels else _GAP
    width = min(FIGURE_WIDTH, _MAX_CELL_WIDTH * column_count)
    cell_width = (width - margin) / column_count - _GAP
    captions = [
        [_wrap_label(name, cell_width) for name in row]
        if index == 0 or list(row) != list(rows[index - 1])
        else []
        for index, row in enumerate(rows)
    ]
    caption_heights = [
        max((_LINE_HEIGHT * (text.count("\n") + 1) + 0.08 for text in row), default=0)
        for row in captions
    ]
    image_heights = [
        cell_width * min(2, max(image.height / image.width for image in row.values()))
        for row in image_rows
    ]
    top = sum(caption_heights) + sum(image_heights) + _GAP * len(rows)
    figure, grid = create_figure(title, len(rows), column_count, top, width)
    # Positions are in inches from the bottom left, so they hold when export removes the title.
    figure.set_layout_engine("none")
    for index, row in enumerate(rows):
        top -= caption_heights[index] + image_heights[index] + _GAP
        for column, axes in enumerate(grid[index]):
            left = margin + column * (cell_width + _GAP)
            bounds = (left, top + _GAP, cell_width, image_heights[index])
            axes.set_axes_locator(_FixedLocator(bounds))
            axes.set(xticks=[], yticks=[], frame_on=False, anchor="N")
        for axes, name in zip(grid[index], row, strict=False):
            if name in image_rows[index]:
                draw_image(axes, image_rows[index][name], str(name))
        for axes, caption in zip(grid[index], captions[index], strict=False):
            axes.set_title(caption, fontsize=10, pad=4)
    for axes, label, height in zip(grid[:, 0], row_labels, image_heights, strict=False):
        axes.set_ylabel(_wrap_label(label, height), fontsize=10)
    return figure


class _FixedLocator:
    """Positions axes at (left, bottom, width, height), in inches."""

    def __init__(self, bounds: tuple[float, float, float, float]) -> None:
        self.bounds = bounds

    def __call__(self, axes: Axes, renderer: object) -> Bbox:
        figure = axes.figure
        return Bbox.from_bounds(*self.bounds).transformed(
            figure.dpi_scale_trans - figure.transSubfigure
        )


def _wrap_label(label: object, width: float) -> str:
    return textwrap.fill(str(label), max(8, int(13.5 * width)))


def plot_image_row(title: str, images: Mapping[str, PanelImage], column_count: int = 8) -> Figure:
    """Plot captioned images in reading order.

    Args:
        title: The figure's title.
        images: Maps a caption to a PIL image or to a (1, 3, H, W) tensor in [0, 1].
        column_count: The number of images after which a new row starts.

    Returns:
        The figure.

    Raises:
        InputError: `images` is empty.
    """
    return plot_image_grid(title, [dict(row) for row in batched(images.items(), column_count)])
