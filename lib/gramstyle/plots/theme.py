"""The size, fonts and colors that all figures share."""

import copy
import textwrap
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator, NullFormatter

FIGURE_WIDTH = 10.0  # inches
CHART_WIDTH = 7.5
# Seaborn's colorblind palette, without the colors that have low contrast on white.
COLORS = [sns.color_palette("colorblind")[index] for index in (0, 1, 2, 4, 3, 9, 7)]
MARKERS = "osD^vP<X>p*"

_RC_PARAMS = sns.axes_style("ticks") | {
    "font.family": "DejaVu Sans",
    "font.size": 10.5,
    "axes.titlesize": 10.5,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.fontsize": 10,
    "xtick.labelsize": 9.5,
    "ytick.labelsize": 9.5,
    "text.parse_math": False,  # A "$" in a file name or method name is literal text.
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType, because publishers reject the default Type 3 fonts.
}


def apply_theme[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to run under the theme, restoring the caller's rcParams afterwards."""
    return mpl.rc_context(_RC_PARAMS)(function)


def create_figure(
    title: str,
    row_count: int,
    column_count: int,
    height: float,
    width: float = FIGURE_WIDTH,
    **subplot_options: Any,
) -> tuple[Figure, np.ndarray]:
    """Return a titled figure and its (row_count, column_count) array of axes.

    `height` and `width` are in inches, and `height` excludes the title.
    """
    lines = textwrap.wrap(title, int(width * 11))
    figure = Figure((width, height + 0.1 + 0.2 * len(lines)), layout="constrained")
    if lines:
        figure.suptitle("\n".join(lines), fontsize=11.5, x=0.005, ha="left")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **subplot_options)


def copy_without_title(figure: Figure) -> Figure:
    """Return a deep copy of `figure` with its title, and the title's height, removed."""
    duplicate = copy.deepcopy(figure)
    if title := figure.get_suptitle():
        duplicate.suptitle("").set_in_layout(False)
        duplicate.set_figheight(figure.get_figheight() - 0.2 * len(title.splitlines()))
    return duplicate


def format_log_axis(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, at 1, 2 and 5 if it spans few decades."""
    low, high = sorted(axis.get_view_interval())
    if high < 200 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
