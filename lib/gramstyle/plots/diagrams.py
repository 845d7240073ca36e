"""The papers' block diagrams, drawn around real images."""

from collections.abc import Sequence

import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle
from matplotlib.typing import ColorType
from PIL import Image, ImageOps

from gramstyle.plots.grids import draw_image
from gramstyle.plots.theme import FIGURE_WIDTH, apply_theme, create_figure

Point = tuple[float, float]
_TRAINED_COLOR, _TRANSFORM_COLOR = sns.color_palette("pastel")[:2]
_FROZEN_COLOR = "0.87"


def _create_canvas(title: str, width: float, height: float) -> tuple[Figure, Axes]:
    figure, ((axes,),) = create_figure(title, 1, 1, FIGURE_WIDTH * height / width)
    axes.set(xlim=(0, width), ylim=(0, height), aspect="equal")
    axes.set_axis_off()
    return figure, axes


def _draw_thumbnail(axes: Axes, image: Image.Image, center: Point, caption: str) -> None:
    x, y = center
    square = ImageOps.fit(image, (min(image.size),) * 2)
    draw_image(axes, square, caption, extent=(x - 0.9, x + 0.9, y - 0.9, y + 0.9))
    axes.text(x, y - 1, caption, ha="center", va="top", fontsize=9.5)


def _draw_block(
    axes: Axes, center: Point, text: str, color: ColorType, left: float, right: float
) -> None:
    """Draw a trapezoid 1.5 units wide, whose sides have the half-heights `left` and `right`."""
    x, y = center
    corners = [(-0.75, -left), (0.75, -right), (0.75, right), (-0.75, left)]
    axes.add_patch(Polygon([(x + dx, y + dy) for dx, dy in corners], facecolor=color, ec="0.3"))
    axes.text(x, y, text, ha="center", va="center", fontsize=9)


def _draw_arrow(axes: Axes, start: Point, end: Point) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "0.25"})


@apply_theme
def plot_network_diagram(
    title: str, content: Image.Image, style: Image.Image, result: Image.Image
) -> Figure:
    """Plot Kim Fig. 1: the encoder, AdaIN, the decoder and the three losses.

    Args:
        title: The figure's title.
        content: The content image.
        style: The style image.
        result: The network's output for them.

    Returns:
        The figure.
    """
    figure, axes = _create_canvas(title, 16.6, 4.9)
    for image, name, y in (content, "content", 3.8), (style, "style", 1.4):
        _draw_thumbnail(axes, image, (1, y), name)
        _draw_arrow(axes, (1.9, y), (2.55, y))
    _draw_block(axes, (3.3, 2.6), "encoder\n(starts as\nVGG16)", _TRAINED_COLOR, 1.9, 0.8)
    _draw_block(axes, (5.6, 2.6), "AdaIN", _TRANSFORM_COLOR, 0.6, 0.6)
    _draw_block(axes, (7.9, 2.6), "decoder", _TRAINED_COLOR, 0.8, 1.9)
    _draw_thumbnail(axes, result, (10.3, 2.6), "result")
    _draw_block(axes, (12.7, 2.6), "loss network\n(VGG16)", _FROZEN_COLOR, 1.9, 0.8)
    for start, end in (4.05, 4.85), (6.35, 7.15), (8.65, 9.4), (11.2, 11.95):
        _draw_arrow(axes, (start, 2.6), (end, 2.6))
    _draw_arrow(axes, (4.4, 2.6), (4.9, 0.75))
    axes.text(5.3, 0.45, "uncorrelation loss\n(Eq. 3)", ha="center", va="center")
    for name, y in ("content loss\n(relu3_3)", 3.3), ("style loss\n(Gram matrices)", 1.9):
        _draw_arrow(axes, (13.45, 2.6), (14.05, y))
        axes.text(14.1, y, name, va="center")
    return figure


@apply_theme
def plot_cascade_diagram(
    title: str,
    images: Sequence[Image.Image],
    layers: Sequence[str],
    transform: str,
    trained: bool,
) -> Figure:
    """Plot Kim Fig. 2 or Chiu Fig. 1B, with one row per autoencoder.

    Args:
        title: The figure's title.
        images: The content image, then each autoencoder's output.
        layers: The layer at which each autoencoder transforms the features.
        transform: The text in each transform's box.
        trained: Whether the encoders have the color of trained networks, or of frozen ones.

    Returns:
        The figure.
    """
    figure, axes = _create_canvas(title, 15.4, 2.4 * len(layers))
    for index, layer in enumerate(layers):
        y = 2.4 * (len(layers) - index) - 1
        _draw_thumbnail(axes, images[index], (1.2, y), f"result {index}" if index else "content")
        _draw_block(
            axes,
            (4.2, y),
            f"encoder to\n{layer}",
            _TRAINED_COLOR if trained else _FROZEN_COLOR,
            0.95,
            0.5,
        )
        axes.add_patch(Rectangle((6.2, y - 0.5), 3, 1, facecolor=_TRANSFORM_COLOR, ec="0.3"))
        axes.text(7.7, y, transform, ha="center", va="center", fontsize=9.5)
        _draw_block(axes, (11.2, y), "decoder", _TRAINED_COLOR, 0.5, 0.95)
        _draw_thumbnail(axes, images[index + 1], (14.2, y), f"result {index + 1}")
        for start, end in (2.1, 3.45), (4.95, 6.2), (9.2, 10.45), (11.95, 13.3):
            _draw_arrow(axes, (start, y), (end, y))
    return figure
