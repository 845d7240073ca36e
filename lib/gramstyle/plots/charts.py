"""Line, bar, scatter and interval charts in which no series hides another."""

import math
import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gramstyle.plots.labels import METRIC_LABELS, get_axis_label
from gramstyle.plots.theme import (
    CHART_WIDTH,
    COLORS,
    FIGURE_WIDTH,
    MARKERS,
    apply_theme,
    create_figure,
    format_log_axis,
)

_LINE_STYLES = ("-", (0, (5, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2)), (0, (3, 3)), (0, (1, 3)))
_HATCHES = ("", "///", "...", "xxx", "\\\\\\")
_MAX_MARKER_COUNT = 16


@apply_theme
def plot_curves(
    title: str,
    panels: Mapping[str, pd.DataFrame | pd.Series],
    *,
    paper_y: Mapping[str, float] | None = None,
    paper_x: Mapping[str, float] | None = None,
    log_axes: str = "",
    share_y: bool = False,
) -> Figure:
    """Plot one line per column, in one panel per table.

    Each line is thinner than the one before and has its own color, dashes and marker, so
    coincident lines stay visible. With more than six series, each gets a subplot of its own, with
    the others in gray behind it.

    Args:
        title: The figure's title.
        panels: Maps a y-axis label to a table. The table's index gives x, and its name the label.
        paper_y: Maps a y-axis label to the paper's value, drawn as a horizontal line.
        paper_x: The same, drawn as a vertical line.
        log_axes: The logarithmic axes: "", "x", "y" or "xy".
        share_y: Whether all panels have the same y range.

    Returns:
        The figure.
    """
    tables = {
        label: data.to_frame(label) if isinstance(data, pd.Series) else data
        for label, data in panels.items()
    }
    names = list(dict.fromkeys(name for table in tables.values() for name in table))
    if max(table.shape[1] for table in tables.values()) > len(_LINE_STYLES):
        figure, subplots = _draw_small_multiples(title, tables)
    else:
        height, width = (3.9, CHART_WIDTH) if len(tables) == 1 else (3.4, FIGURE_WIDTH)
        figure, (row,) = create_figure(title, 1, len(tables), height, width, sharey=share_y)
        subplots = list(zip(row, tables, strict=True))
        handles: dict[str, Line2D] = {}
        for axes, label in subplots:
            for name, column in tables[label].items():
                line = _draw_series(axes, column.dropna(), names.index(name), len(names))
                if name != label:
                    handles[str(name)] = line
            axes.set(xlabel=tables[label].index.name, ylabel=label)
        if handles:
            label_width = 0.09 * max(map(len, handles)) + 0.9
            figure.legend(
                handles.values(),
                handles,
                loc="outside lower center",
                ncols=max(1, int(width / label_width)),
                handlelength=3.5,
            )
    for axes, label in subplots:
        _mark_paper_values(axes, (paper_x or {}).get(label), (paper_y or {}).get(label))
        axes.set(**{f"{axis_name}scale": "log" for axis_name in log_axes})
        if "x" not in log_axes and pd.api.types.is_integer_dtype(tables[label].index):
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.grid(axis="y")
    for axes, _ in subplots:
        for axis_name in log_axes:
            format_log_axis(getattr(axes, f"{axis_name}axis"))
    return figure


def _draw_series(axes: Axes, series: pd.Series, index: int, series_count: int) -> Line2D:
    later_count = min(series_count - 1 - index, len(_LINE_STYLES))
    width_step = min(1.2, 3.5 / series_count)
    has_markers = len(series) <= _MAX_MARKER_COUNT
    (line,) = axes.plot(
        series,
        color=COLORS[index % len(COLORS)],
        linestyle=_LINE_STYLES[index % len(_LINE_STYLES)],
        linewidth=1.3 + width_step * later_count,
        marker=MARKERS[index % len(MARKERS)] if has_markers else "",
        markersize=5 + 2.5 * width_step * later_count,
        markerfacecolor="none",
        markeredgewidth=1.2,
    )
    return line


def _draw_small_multiples(
    title: str, tables: Mapping[str, pd.DataFrame]
) -> tuple[Figure, list[tuple[Axes, str]]]:
    column_count = 4
    row_counts = [math.ceil(table.shape[1] / column_count) for table in tables.values()]
    figure, grid = create_figure(title, sum(row_counts), column_count, 1.65 * sum(row_counts) + 0.4)
    subplots = []
    blocks = np.split(grid, np.cumsum(row_counts)[:-1])
    for block, (label, table) in zip(blocks, tables.items(), strict=True):
        for index, axes in enumerate(block.flat):
            if index >= table.shape[1]:
                axes.remove()
                continue
            for _, column in table.items():
                axes.plot(column.dropna(), color="0.85", linewidth=0.8)
            _draw_series(axes, table.iloc[:, index].dropna(), 0, 1).set_linewidth(2.2)
            is_left, is_bottom = index % column_count == 0, index + column_count >= table.shape[1]
            axes.set(title=table.columns[index], ylabel=label if is_left else "")
            axes.set_xlabel(table.index.name if is_bottom else "")
            axes.tick_params(labelleft=is_left, labelbottom=is_bottom)
            subplots.append((axes, label))
    return figure, subplots


def _mark_paper_values(axes: Axes, x: float | None, y: float | None) -> None:
    lines = [
        draw(value, color="0.2", linewidth=0.9, linestyle="--", label=f"paper: {value:g}")
        for value, draw in ((x, axes.axvline), (y, axes.axhline))
        if value is not None
    ]
    if lines:
        axes.legend(handles=lines)


@apply_theme
def plot_bars(
    title: str,
    values: pd.DataFrame | pd.Series,
    value_label: str,
    *,
    stacked: bool = True,
    log_scale: bool = False,
) -> Figure:
    """Plot horizontal bars, one per row.

    Args:
        title: The figure's title.
        values: The bar lengths. Each column of a table has its own color and hatching.
        value_label: The x-axis label.
        stacked: Whether a table's columns are stacked, or drawn as separate bars.
        log_scale: Whether the x-axis is logarithmic.

    Returns:
        The figure.
    """
    table = pd.DataFrame(values)
    bars_per_row = 1 if stacked else table.shape[1]
    height = 0.9 + len(table) * (0.14 + 0.2 * bars_per_row)
    figure, ((axes,),) = create_figure(title, 1, 1, height, CHART_WIDTH)
    table.plot.barh(ax=axes, stacked=stacked, width=0.75, logx=log_scale, legend=False)
    for index, container in enumerate(axes.containers):
        for bar in container:
            bar.set(hatch=_HATCHES[index % len(_HATCHES)], edgecolor="white")
        if table.shape[1] == 1 or not stacked:
            labels = [_format_value(value) for value in table.iloc[:, index]]
            axes.bar_label(container, labels, padding=3, fontsize=9.5)
    if table.shape[1] > 1:
        names = [str(name) for name in table]
        axes.legend(axes.containers, names, loc="center left", bbox_to_anchor=(1, 0.5))
    axes.set(xlabel=value_label, ylabel="")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    if log_scale:
        format_log_axis(axes.xaxis)
    return figure


def _format_value(value: float) -> str:
    return "" if pd.isna(value) else f"{float(f'{value:.3g}'):g}"


@apply_theme
def plot_scatter(title: str, table: pd.DataFrame, x: str, y: str, log_x: bool = False) -> Figure:
    """Plot one point per row, with a line to its label in the right margin.

    Args:
        title: The figure's title.
        table: One row per point. The index gives the labels.
        x: The column on the x-axis.
        y: The column on the y-axis.
        log_x: Whether the x-axis is logarithmic.

    Returns:
        The figure.
    """
    points = table.dropna(subset=[x, y]).sort_values(y)
    figure, ((axes,),) = create_figure(title, 1, 1, max(4.2, 0.26 * len(points)), CHART_WIDTH)
    for index, (name, point) in enumerate(points.iterrows()):
        color, marker = COLORS[index % len(COLORS)], MARKERS[index % len(MARKERS)]
        axes.plot(point[x], point[y], marker=marker, color=color, ms=9, mew=1.8, mfc="none")
        axes.annotate(
            str(name),
            (point[x], point[y]),
            (1.04, (index + 0.5) / len(points)),
            textcoords="axes fraction",
            va="center",
            arrowprops={"arrowstyle": "-", "color": color, "lw": 0.6, "relpos": (0, 0.5)}
            | {"shrinkB": 6},
        )
    axes.set(xlabel=get_axis_label(x), ylabel=get_axis_label(y))
    if log_x:
        axes.set_xscale("log")
        format_log_axis(axes.xaxis)
    return figure


@apply_theme
def plot_intervals(title: str, summary: pd.DataFrame) -> Figure:
    """Plot each method's mean and confidence interval, in one panel per metric.

    Args:
        title: The figure's title.
        summary: A table from `gramstyle.metrics.summarize_scores`.

    Returns:
        The figure.
    """
    names = [name for name, statistic in summary.columns if statistic == "mean"]
    row_count = math.ceil(len(names) / 4)
    column_count = math.ceil(len(names) / row_count)
    height, width = row_count * (0.8 + 0.27 * len(summary)), 3 + 1.75 * column_count
    figure, grid = create_figure(title, row_count, column_count, height, width, sharey=True)
    positions = range(len(summary))
    for axes, name in zip(grid.flat, names, strict=False):
        axes.hlines(positions, summary[name, "low"], summary[name, "high"], COLORS[0])
        axes.plot(summary[name, "mean"].to_numpy(), positions, "o", markersize=5)
        axes.set_xlabel(METRIC_LABELS.get(name, name))
        axes.locator_params("x", nbins=3)
        axes.grid(axis="y")
    for axes in grid.flat[len(names) :]:
        axes.remove()
    grid[0, 0].set_yticks(positions, [textwrap.fill(str(name), 40) for name in summary.index])
    grid[0, 0].set_ylim(len(summary) - 0.5, -0.5)
    return figure
