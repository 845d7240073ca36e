"""Finding the images below a directory, with a reason for every other file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.files.outputs import compute_file_digest, read_record
from gramstyle.images.decoding import configure_decoders, open_image
from gramstyle.images.writing import read_stamp

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".jxl"),
    *(".heic", ".heif", ".hif", ".tif", ".tiff", ".jp2", ".j2k", ".bmp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
}
TABLE_NAME, SHEET_NAME = "batch.csv", "contact-sheet.jpg"
OUTPUT_REASON = "an output of gramstyle"
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_TABLE_HEADER = b'\xef\xbb\xbf"content","style","output","status"'


@dataclass
class DirectoryListing:
    """The sorted `images` below a directory, and the reason why each other path is `skipped`."""

    images: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)


def is_batch_report(path: Path) -> bool:
    """Return whether `path` is a batch's table or the contact sheet beside it, as in 0.3.0."""
    table_path = path.with_name(TABLE_NAME)
    if path.name not in (TABLE_NAME, SHEET_NAME) or not table_path.is_file():
        return False
    with table_path.open("rb") as table:
        return table.read(len(_TABLE_HEADER)) == _TABLE_HEADER


def list_directory(directory: PathLike, excluded: Path | None = None) -> DirectoryListing:
    """Classify the files at any depth, following links to directories once.

    Hidden directories, hidden files that are not images, and file managers' files are ignored.

    Args:
        directory: The root.
        excluded: A directory that is not entered.
    """
    root = expand_path(directory)
    visited = {os.path.realpath(path) for path in (root, excluded) if path}
    listing = DirectoryListing()
    for path, reason in sorted(_classify_entries(root, visited, {}), key=lambda entry: entry[0]):
        if reason is None:
            listing.images.append(path)
        else:
            listing.skipped[path] = reason
    return listing


def _classify_entries(
    directory: Path, visited: set[str], output_digests: dict[Path, set[str]]
) -> Iterator[tuple[Path, str | None]]:
    try:
        # Links come last, so that a directory is listed under its own name if it has one.
        paths = sorted(directory.iterdir(), key=lambda path: (path.is_symlink(), path))
        record = read_record(directory)
    except OSError as error:
        yield directory, f"cannot be listed: {error.strerror}"
        return
    output_digests = output_digests | {directory / name: record[name] for name in record}
    for path in paths:
        if path.name.lower() in _SYSTEM_NAMES or path.name.startswith(("._", ".gramstyle")):
            continue
        if path.name.startswith("."):
            if path.suffix.lower() in SUFFIXES:
                yield path, "hidden"
        elif not os.path.isdir(path):  # noqa: PTH112
            yield path, _find_skip_reason(path, output_digests.get(path))
        elif (real_path := os.path.realpath(path)) not in visited:
            visited.add(real_path)
            yield from _classify_entries(path, visited, output_digests)
        elif path.is_symlink():
            yield path, "a link to a directory that is already listed or holds the output"


def _find_skip_reason(path: Path, output_digests: set[str] | None) -> str | None:
    has_image_suffix = path.suffix.lower() in SUFFIXES
    try:
        if path.exists() and not path.is_file():
            return "not a regular file"
        is_recorded = output_digests and compute_file_digest(path) in output_digests
        if is_recorded or is_batch_report(path) or read_stamp(path) is not None:
            return OUTPUT_REASON
        if has_image_suffix:
            return None
        with configure_decoders(), path.open("rb") as file:
            # Camera raw files are TIFF containers whose first page is a preview.
            if open_image(file).format != "TIFF":
                return None
    except Exception:  # The reader reports the cause for a file that is named as an image.
        if has_image_suffix:
            return None
    return "not a supported image format"


def find_images(directory: PathLike) -> list[Path]:
    """Return the images of `list_directory`, which excludes gramstyle's own outputs.

    Raises:
        InputError: `directory` does not exist or holds no images.
    """
    if not expand_path(directory).is_dir():
        raise InputError(f"{directory}: no such directory")
    listing = list_directory(directory)
    if not listing.images:
        raise InputError(describe_empty_listing(directory, listing))
    return listing.images


def describe_empty_listing(directory: PathLike, listing: DirectoryListing) -> str:
    """Return the message for a directory without images, naming its first skipped file."""
    examples = [f" (skipped {path}: {reason})" for path, reason in listing.skipped.items()]
    return f"{directory}: no images in this directory{''.join(examples[:1])}"
