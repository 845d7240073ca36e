"""A batch's report: a table of settings and times, and a contact sheet."""

import csv
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from gramstyle.errors import InputError
from gramstyle.files.outputs import OutputDirectory
from gramstyle.files.tables import format_csv
from gramstyle.images import read_image
from gramstyle.images.discovery import SHEET_NAME as SHEET
from gramstyle.images.discovery import TABLE_NAME as TABLE
from gramstyle.images.discovery import is_batch_report
from gramstyle.images.writing import save_image

COLUMNS = ("content", "style", "output", "status", "seconds", "settings", "error")
_MARGIN, _LINE_HEIGHT = 4, 13  # pixels


def _count_columns(image_count: int) -> int:
    return max(1, math.ceil(math.sqrt(image_count)))


def choose_thumbnail_side(image_count: int) -> int:
    """Return the long side, in pixels, that keeps a contact sheet about 3200 pixels wide."""
    return max(32, min(320, 3200 // _count_columns(image_count))) - _MARGIN


def create_thumbnail(image: Image.Image, long_side: int) -> Image.Image:
    """Return a copy of `image` that is scaled down to at most `long_side`."""
    scale = min(1, long_side / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1)


def read_thumbnail(path: Path, long_side: int) -> Image.Image | None:
    """Return the thumbnail of an image file, or None if the file is unreadable."""
    with suppress(InputError):
        return create_thumbnail(read_image(path, min_side=1), long_side)
    return None


def write_report(
    directory: OutputDirectory, rows: list[dict[str, Any]], thumbnails: dict[str, Image.Image]
) -> None:
    """Write the table and the contact sheet, which also list the results of earlier runs.

    Args:
        directory: The batch's open directory.
        rows: This run's rows, with the keys of `COLUMNS`.
        thumbnails: This run's results by their `output`.
    """
    earlier_rows = [
        row
        for row in _read_table(directory)
        if row["output"] not in thumbnails and (directory.path / row["output"]).is_file()
    ]
    directory.write_text(TABLE, format_csv([*earlier_rows, *rows], COLUMNS))
    side = choose_thumbnail_side(len(earlier_rows) + len(thumbnails))
    earlier = {
        row["output"]: thumbnail
        for row in earlier_rows
        if (thumbnail := read_thumbnail(directory.path / row["output"], side))
    }
    with directory.write(SHEET) as temporary_path:
        save_image(_draw_sheet(earlier | thumbnails, side), temporary_path, stamp={})


def is_unedited_report(path: Path) -> bool:
    """Return whether `path` is a report file beside a table that is exactly in a batch's format."""
    table_path = path.with_name(TABLE)
    with suppress(ValueError, csv.Error):
        if is_batch_report(path):
            rows = _parse_table(table_path)
            return format_csv(rows, COLUMNS).encode() == table_path.read_bytes()
    return False


def _parse_table(path: Path) -> list[dict[str, Any]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, restval="", quoting=csv.QUOTE_NONNUMERIC))


def _read_table(directory: OutputDirectory) -> list[dict[str, Any]]:
    rows = _parse_table(directory.path / TABLE) if directory.owns(TABLE) else []
    for row in rows:
        if not (directory.path / row["output"]).is_file():
            row["output"] = row["output"].removeprefix("'")  # added by `format_csv`
    return rows


def _draw_sheet(thumbnails: dict[str, Image.Image], side: int) -> Image.Image:
    """Lay out the thumbnails in a grid, each below its content's and its style's name."""
    column_count = _count_columns(len(thumbnails))
    row_count = max(1, math.ceil(len(thumbnails) / column_count))
    caption_height = 2 * _LINE_HEIGHT + 2
    width, height = side + _MARGIN, side + _MARGIN + caption_height
    sheet = Image.new("RGB", (column_count * width, row_count * height), "white")
    font = ImageFont.load_default()
    for index, (name, thumbnail) in enumerate(thumbnails.items()):
        cell = Image.new("RGB", (side, side + caption_height), "white")
        caption = name.removesuffix(".png").encode(errors="replace").decode()
        for line_index, line in enumerate(caption.split("--", 1)):
            ImageDraw.Draw(cell).text((0, line_index * _LINE_HEIGHT), line, "black", font)
        thumbnail = create_thumbnail(thumbnail, side).convert("RGBA")
        cell.paste(thumbnail, (0, caption_height), thumbnail)
        row_index, column_index = divmod(index, column_count)
        sheet.paste(cell, (column_index * width + _MARGIN // 2, row_index * height + _MARGIN // 2))
    return sheet
