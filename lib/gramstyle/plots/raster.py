"""Small raster renderings of figures, and their alternative text."""

import io

from matplotlib.figure import Figure
from PIL import Image

from gramstyle.plots.grids import Panel
from gramstyle.plots.theme import apply_theme, copy_without_title


@apply_theme
def encode_figure(
    figure: Figure, *, inline: bool = False, include_title: bool = True
) -> tuple[str, bytes]:
    """Render a figure as JPEG if it has image panels, and otherwise as a 256-color PNG.

    The file size depends on the figure's size, and not on the resolution of its panels.

    Args:
        figure: The figure, which is not modified.
        inline: Whether to use the lower resolution of a notebook's stored output.
        include_title: Whether the title is rendered.

    Returns:
        The file suffix, "jpg" or "png", and the file's contents.
    """
    figure = figure if include_title else copy_without_title(figure)
    rendered, encoded = io.BytesIO(), io.BytesIO()
    figure.savefig(rendered, format="tiff", dpi=100 if inline else 144, facecolor="white")
    image = Image.open(rendered).convert("RGB")
    if figure.findobj(Panel):
        image.save(encoded, "JPEG", quality=72, optimize=True, progressive=True)
        return "jpg", encoded.getvalue()
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(encoded, "PNG", optimize=True)
    return "png", encoded.getvalue()


def describe_figure(figure: Figure) -> str:
    """Build alternative text from a figure's title, panels, axis labels and legends.

    Args:
        figure: The figure.

    Returns:
        One line of text.
    """
    legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    parts: dict[str, list[str]] = {
        "Panels": [str(panel.get_label()) for panel in figure.findobj(Panel)]
        + [axes.get_title() for axes in figure.axes if not axes.findobj(Panel)],
        "Horizontal axis": [axes.get_xlabel() for axes in figure.axes],
        "Vertical axis": [axes.get_ylabel() for axes in figure.axes],
        "Series": [text.get_text() for legend in legends for text in legend.get_texts()],
    }
    sentences = [figure.get_suptitle()] + [
        f"{name}: {'; '.join(dict.fromkeys(filter(None, labels)))}"
        for name, labels in parts.items()
        if any(labels)
    ]
    text = " ".join(
        sentence if sentence.endswith((".", "?")) else f"{sentence}."
        for sentence in filter(None, sentences)
    )
    return " ".join(text.split())
