"""The tables and figures that an evaluation writes."""

import logging
from collections import Counter
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from gramstyle import plots
from gramstyle.files.outputs import OutputDirectory
from gramstyle.images import read_image
from gramstyle.metrics.pairs import Pair, Preprocessing
from gramstyle.metrics.records import get_result_name
from gramstyle.metrics.summary import Evaluation, summarize_scores

REPORT_NAMES = ("scores.csv", "summary.csv", "summary.png", "contact-sheet.jpg")
EXPORT_NAMES = ("export/summary.tex", "export/summary.pdf", "export/comparison.pdf")
_MAX_SHEET_ROW_COUNT = 8
_SHEET_CELL_SIZE = 320  # pixels
logger = logging.getLogger("gramstyle")


def write_report(
    directory: OutputDirectory,
    scores: pd.DataFrame,
    pairs: Sequence[Pair],
    labels: Sequence[str],
    metric_names: Sequence[str],
    preprocessing: Preprocessing,
    *,
    export: bool,
) -> Evaluation:
    """Summarize `scores` over those `pairs` that all of `labels` have, and write the files."""
    pairs, rows = _select_common_pairs(scores, pairs, labels)
    names = [name for name in (*metric_names, "seconds") if rows[name].notna().any()]
    summary = summarize_scores(rows[["method", *names]])
    if len(set(rows["hardware"]) - {""}) > 1:
        logger.warning("seconds were measured on different hardware, which scores.csv lists")
    if summary.empty:
        for name in REPORT_NAMES[1:]:
            directory.remove(name)
        return Evaluation(scores, summary, 0, directory.path)

    counted_summary = summary.copy()
    counted_summary.insert(0, ("pair_count", ""), len(pairs))
    directory.write_text("summary.csv", plots.format_csv(counted_summary))
    title = f"Means and 95% intervals over {len(pairs)} pair(s) at {preprocessing.size} px"
    chart = plots.plot_intervals(title, summary)
    directory.write_bytes("summary.png", plots.encode_figure(chart)[1])
    sheet = _plot_results(directory, pairs[:_MAX_SHEET_ROW_COUNT], summary.index, preprocessing)
    with directory.write("contact-sheet.jpg") as temporary_path:
        dpi = _SHEET_CELL_SIZE * (len(summary) + 2) / sheet.get_figwidth()
        sheet.savefig(temporary_path, dpi=dpi, pil_kwargs={"quality": 85})
    if export:
        directory.write_text("export/summary.tex", plots.format_latex(summary))
        files = plots.render_figure_files(chart, "export/summary")
        files |= plots.render_figure_files(sheet, "export/comparison")
        for path in list(directory.path.glob("export/comparison/*.png")):
            directory.remove(path.relative_to(directory.path))
        for name, contents in files.items():
            directory.write_bytes(name, contents)
    return Evaluation(scores, summary, len(pairs), directory.path, sheet)


def _select_common_pairs(
    scores: pd.DataFrame, pairs: Sequence[Pair], labels: Sequence[str]
) -> tuple[list[Pair], pd.DataFrame]:
    """Return the pairs that all of `labels` scored, and the rows of every method that has them.

    A method that failed on every pair does not restrict the selection.
    """
    pairs_by_name = {pair.names: pair for pair in pairs}
    rows = scores[scores["error"] == ""].set_index(["content", "style"])
    rows = rows[rows.index.isin(pairs_by_name)]
    requested = rows["method"][rows["method"].isin(labels)]
    method_counts, method_count = Counter(requested.index), requested.nunique()
    common = [name for name in pairs_by_name if 0 < method_counts[name] == method_count]
    if 0 < len(common) < len(pairs):
        logger.warning(
            "the summary covers the %d of %d pairs that all methods have", len(common), len(pairs)
        )
    rows = rows[rows.index.isin(common)]
    is_complete = rows.groupby("method")["method"].transform("size") == len(common)
    return [pairs_by_name[name] for name in common], rows[is_complete.to_numpy()]


def _plot_results(
    directory: OutputDirectory,
    pairs: Sequence[Pair],
    methods: Sequence[str],
    preprocessing: Preprocessing,
) -> Figure:
    rows = []
    for pair in pairs:
        row = {
            "content": preprocessing.read_image(pair.content),
            "style": preprocessing.read_image(pair.style),
        }
        for method in methods:
            name = get_result_name(method, *pair.names)
            row[method] = read_image(directory.path / name)
        rows.append(row)
    return plots.plot_image_grid("", rows)
