"""The CSV log beside a weights file: a row of mean loss terms for each logged step."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

LogRow = dict[str, float]


def read_log(path: Path) -> list[LogRow]:
    """Return the rows of a log, without their empty cells. Any other file gives no rows."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [
                {key: float(value) for key, value in row.items() if value}
                for row in csv.DictReader(file)
            ]
    except (OSError, ValueError, TypeError, csv.Error):
        return []
    return rows if all({"step", "minutes"} <= row.keys() for row in rows) else []


def format_log(rows: Sequence[LogRow]) -> str:
    """Return the text of a log whose columns are the keys of all rows."""
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: f"{value:.7g}" for key, value in row.items()} for row in rows)
    return text.getvalue()
