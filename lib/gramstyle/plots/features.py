"""Plots of feature statistics: two-channel point clouds and correlation matrices."""

from collections.abc import Mapping

from matplotlib.figure import Figure
from torch import Tensor

from gramstyle.plots.grids import PanelImage, draw_image
from gramstyle.plots.theme import FIGURE_WIDTH, apply_theme, create_figure


@apply_theme
def plot_point_clouds(
    title: str, panels: Mapping[str, Tensor], background: Tensor | None = None
) -> Figure:
    """Plot two-channel features. A point's color encodes its index, the same in every panel.

    Args:
        title: The figure's title.
        panels: Maps a panel's title to its (2, n) points.
        background: (2, m) points drawn in gray behind every panel.

    Returns:
        The figure.
    """
    height = min(3.2, FIGURE_WIDTH / len(panels) + 0.4)
    figure, (row,) = create_figure(title, 1, len(panels), height, sharex=True, sharey=True)
    for axes, (name, points) in zip(row, panels.items(), strict=True):
        if background is not None:
            axes.scatter(*background.numpy(force=True), s=7, color="0.78", linewidths=0)
        indices = range(points.shape[1])
        axes.scatter(*points.numpy(force=True), s=7, c=indices, cmap="viridis", linewidths=0)
        axes.set(title=name, xlabel="channel 1")
    row[0].set_ylabel("channel 2")
    return figure


@apply_theme
def plot_correlation_matrices(
    title: str,
    panels: Mapping[str, Tensor],
    image: PanelImage | None = None,
    *,
    max_value: float = 0.2,
) -> Figure:
    """Plot the absolute values of correlation matrices on one color scale.

    Args:
        title: The figure's title.
        panels: Maps a panel's title to its (C, C) matrix of Pearson correlations.
        image: The image whose features were correlated, drawn before the matrices.
        max_value: The absolute correlation at which the color scale saturates. Most of VGG16's
            are below 0.2, and are invisible on a scale that extends to 1.

    Returns:
        The figure.
    """
    column_count = len(panels) + (image is not None)
    height = min(3.8, (FIGURE_WIDTH - 1) / column_count + 0.35)
    width = min(FIGURE_WIDTH, 3.7 * column_count + 1)
    figure, (row,) = create_figure(title, 1, column_count, height, width)
    figure.set_layout_engine("compressed")
    if image is not None:
        draw_image(row[0], image, "content")
        row[0].set_axis_off()
    matrix_axes = row[-len(panels) :]
    for axes, (name, matrix) in zip(matrix_axes, panels.items(), strict=True):
        values = matrix.float().abs().numpy(force=True)
        heatmap = axes.imshow(values, cmap="Blues", vmin=0, vmax=max_value, interpolation="none")
        axes.set(title=name, xlabel="channel")
        axes.spines[:].set_visible(True)
    matrix_axes[0].set_ylabel("channel")
    extend = "max" if max_value < 1 else "neither"
    figure.colorbar(heatmap, ax=row[-1], label="absolute correlation |r|", extend=extend)
    return figure
