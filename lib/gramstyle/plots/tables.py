"""Tables as LaTeX and CSV text."""

import math
from itertools import batched
from numbers import Integral, Real

import pandas as pd
from pylatexenc.latexencode import UnicodeToLatexEncoder

from gramstyle.files import tables
from gramstyle.plots.labels import METRIC_LABELS, get_paper_label

_ENCODER = UnicodeToLatexEncoder(
    replacement_latex_protection="braces-all",
    # pdfLaTeX stops at a character that it has no macro for, so its code point is printed.
    unknown_char_policy=lambda character: f"{{[U+{ord(character):04X}]}}",
    unknown_char_warning=False,
)


def format_csv(table: pd.DataFrame) -> str:
    """Format a table as CSV in which no text is a spreadsheet formula.

    Args:
        table: The table. An unnamed integer index is omitted, and the levels of a column's name
            are joined with "_".

    Returns:
        The text, with six significant digits per number.
    """
    table = _move_index_to_columns(table)
    header = ["_".join(_get_name_parts(name)) for name in table.columns]
    rows = [
        dict(zip(header, map(_round_cell, row), strict=True))
        for row in table.itertuples(index=False)
    ]
    return tables.format_csv(rows, header)


def _round_cell(value: object) -> object:
    if pd.isna(value):
        return ""
    return float(f"{value:.6g}") if isinstance(value, float) else value


def format_latex(table: pd.DataFrame) -> str:
    """Format a table as a `tabular` that needs only the booktabs package.

    All text is escaped, methods have their names in the papers, and there is no caption. In a
    table from `gramstyle.metrics.summarize_scores`, each interval is printed below its mean,
    and more than six metrics are wrapped into blocks of four.

    Args:
        table: The table. An unnamed integer index is omitted.

    Returns:
        The LaTeX source.
    """
    blocks = [_format_block(block) for block in _split_summary(table)]
    body = "\n\\midrule\n".join(text for _, text in blocks)
    start = rf"\begin{{tabular}}{{{blocks[0][0]}}}"
    return "\n".join([start, r"\toprule", body, r"\bottomrule", r"\end{tabular}", ""])


def _split_summary(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Split a summary that is too wide for a page into groups of four metrics."""
    names = list(table.columns.unique(0))
    if len(names) <= 6 or not all((name, "low") in list(table.columns) for name in names):
        return [table]
    return [table[list(group)] for group in batched(names, 4)]


def _format_block(table: pd.DataFrame) -> tuple[str, str]:
    """Return a table's column specification, and its header and rows."""
    table = _move_index_to_columns(table)
    columns, intervals, alignment = [], [], ""
    for index, name in enumerate(table.columns):
        parts, values = _get_name_parts(name), table.iloc[:, index]
        is_summary = len(parts) == 2 and (parts[0], "low") in table.columns
        if is_summary and parts[1] != "mean":
            continue
        decimal_count = _choose_decimal_count(values)
        header = _format_header(parts[0] if is_summary else ", ".join(parts))
        columns.append([header, *(_format_cell(value, decimal_count) for value in values)])
        alignment += "r" if pd.api.types.is_numeric_dtype(values) else "l"
        intervals.append(
            [
                _format_interval(low, high, decimal_count)
                for low, high in table[parts[0]][["low", "high"]].to_numpy()
            ]
            if is_summary
            else [""] * len(table)
        )
    header_row, *rows = zip(*columns, strict=True)
    lines = [_join_row(header_row), r"\midrule"]
    for row, interval_row in zip(rows, zip(*intervals, strict=True), strict=True):
        if any(interval_row):
            lines += [_join_row(row) + "[-2pt]", _join_row(interval_row) + "[2pt]"]
        else:
            lines.append(_join_row(row))
    return alignment, "\n".join(lines)


def _move_index_to_columns(table: pd.DataFrame) -> pd.DataFrame:
    if table.index.names == [None] and isinstance(table.index, pd.RangeIndex):
        return table
    names = [name or (f"level {i}" if i else "") for i, name in enumerate(table.index.names)]
    return table.reset_index(names=names, allow_duplicates=True)


def _get_name_parts(name: object) -> list[str]:
    return [str(part) for part in (name if isinstance(name, tuple) else (name,)) if part != ""]


def _choose_decimal_count(values: pd.Series) -> int:
    """Give the median three significant digits, and the minimum two within three decimals."""
    magnitudes = pd.Series([abs(value) for value in values if isinstance(value, Real)], dtype=float)
    magnitudes = magnitudes[magnitudes.between(0, math.inf, inclusive="neither")]
    if magnitudes.empty or (magnitudes % 1 == 0).all():
        return 0
    median, minimum = (math.floor(math.log10(x)) for x in (magnitudes.median(), magnitudes.min()))
    return max(0, 2 - median, min(1 - minimum, 3))


def _format_header(name: str) -> str:
    return _escape_text(METRIC_LABELS.get(name, name))


def _format_cell(value: object, decimal_count: int) -> str:
    if pd.isna(value):
        return "--"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, Real):
        return _escape_text(str(value))
    text = str(value) if isinstance(value, Integral) else f"{value:z.{decimal_count}f}"
    return text.replace("-", "$-$")


def _format_interval(low: float, high: float, decimal_count: int) -> str:
    if pd.isna(low):
        return ""
    bounds = ", ".join(_format_cell(bound, decimal_count) for bound in (low, high))
    return rf"{{\scriptsize [{bounds}]}}"


def _escape_text(text: str) -> str:
    escaped = _ENCODER.unicode_to_latex(get_paper_label(" ".join(text.split())))
    # A row's leading "[" or "*" would be parsed as an argument of the preceding line break or rule.
    return f"{{{escaped}}}" if escaped.startswith(("[", "*")) else escaped


def _join_row(cells: tuple[str, ...]) -> str:
    return " & ".join(cells) + r" \\"
