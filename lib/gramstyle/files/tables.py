"""CSV text that a spreadsheet opens without interpreting any cell as a formula."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_BYTE_ORDER_MARK = "\ufeff"  # Excel detects UTF-8 by it.


def _escape_formula(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def format_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    """Format `rows` as CSV, with a header and a byte-order mark.

    Args:
        rows: One mapping per row. A missing column gives an empty cell.
        columns: The column names, in order.

    Returns:
        The text, in which a string that resembles a formula has a leading apostrophe.
    """
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_escape_formula, columns))
    writer.writerows([_escape_formula(row.get(column, "")) for column in columns] for row in rows)
    return _BYTE_ORDER_MARK + text.getvalue()
