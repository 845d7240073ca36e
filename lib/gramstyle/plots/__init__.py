"""Figures and their export. Each `plot_*` function returns a matplotlib `Figure`."""

from gramstyle.plots.charts import plot_bars, plot_curves, plot_intervals, plot_scatter
from gramstyle.plots.diagrams import plot_cascade_diagram, plot_network_diagram
from gramstyle.plots.export import export_figure, export_table, render_figure_files
from gramstyle.plots.features import plot_correlation_matrices, plot_point_clouds
from gramstyle.plots.grids import plot_image_grid, plot_image_row
from gramstyle.plots.labels import get_paper_label
from gramstyle.plots.raster import describe_figure, encode_figure
from gramstyle.plots.tables import format_csv, format_latex

__all__ = [
    "describe_figure",
    "encode_figure",
    "export_figure",
    "export_table",
    "format_csv",
    "format_latex",
    "get_paper_label",
    "plot_bars",
    "plot_cascade_diagram",
    "plot_correlation_matrices",
    "plot_curves",
    "plot_image_grid",
    "plot_image_row",
    "plot_intervals",
    "plot_network_diagram",
    "plot_point_clouds",
    "plot_scatter",
    "render_figure_files",
]
