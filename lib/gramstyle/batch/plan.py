"""Which pairs a batch holds, and the name of each result."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import MAX_NAME_BYTES, expand_path, truncate_name
from gramstyle.images.discovery import describe_empty_listing, list_directory
from gramstyle.parameters import as_list


@dataclass(frozen=True)
class Pair:
    """One content and the styles that are mixed for it."""

    content: Path
    styles: tuple[Path, ...]
    stem: Path  # "CONTENT--STYLE", relative to the output directory

    def get_result_name(self, variant: str = "") -> Path:
        """Return the result's relative path. An overlong name is shortened and gets a hash."""
        name = self.stem.name + variant
        if len(os.fsencode(f"{name}.png")) > MAX_NAME_BYTES:
            digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:12]
            name = f"{truncate_name(name, 200)}-{digest}"
        return self.stem.with_name(f"{name}.png")


@dataclass(frozen=True)
class Plan:
    """The pairs, grouped by style, and the reason why each other input file is skipped."""

    pairs: list[Pair]
    skipped_contents: dict[Path, str]
    skipped_styles: dict[Path, str]


def plan_batch(content: PathLike, styles: Sequence[PathLike], output_directory: Path) -> Plan:
    """Pair every content with every style of one directory, or with the mixture of `styles`.

    Raises:
        InputError: An input is missing or empty, or two results would have the same name.
    """
    if not styles:
        raise InputError("the list of styles is empty")
    contents, skipped_contents = _list_images(content, output_directory)
    labels: dict[tuple[Path, ...], str]
    if len(styles) == 1:
        names, skipped_styles = _list_images(styles[0], output_directory)
        labels = {(path,): "-".join(name.parts) for path, name in names.items()}
    else:
        mixture, skipped_styles = tuple(map(expand_path, styles)), {}
        for path in filter(Path.is_dir, mixture):
            raise InputError(f"{path}: is a directory, and only files can be mixed")
        labels = {mixture: "+".join(path.name for path in mixture)}
    pairs = [
        Pair(path, style_paths, Path(f"{name}--{label}"))
        for style_paths, label in labels.items()
        for path, name in contents.items()
    ]
    name, use_count = Counter(pair.get_result_name() for pair in pairs).most_common(1)[0]
    if use_count > 1:
        path = output_directory / name
        raise InputError(f"{path}: two results would get this name; rename a style")
    return Plan(pairs, skipped_contents, skipped_styles)


def _list_images(
    source: PathLike, output_directory: Path
) -> tuple[dict[Path, Path], dict[Path, str]]:
    """Return each image of a file or directory with its relative name, and the skipped files."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a batch takes paths, not a {type(source).__name__}")
    root = expand_path(source)
    if not root.exists():
        raise InputError(f"{source}: no such file or directory")
    if not root.is_dir():
        return {root: Path(root.name)}, {}
    if output_directory.exists() and output_directory.samefile(root):
        raise InputError(f"{source}: holds the inputs; the results need a directory of their own")
    listing = list_directory(root, excluded=output_directory)
    if not listing.images:
        raise InputError(describe_empty_listing(source, listing))
    return {path: path.relative_to(root) for path in listing.images}, listing.skipped


def get_masks(options: dict[str, Any]) -> list[Any]:
    """Return the content mask and then the style masks among the options of `stylize`."""
    masks = [options.get("content_mask"), *as_list(options.get("style_mask"))]
    return [mask for mask in masks if mask is not None]


def check_outputs_are_not_inputs(outputs: Iterable[Path], inputs: Iterable[Any]) -> None:
    """Raise InputError if an output is the same file as an input, under any name."""
    paths = (expand_path(source) for source in inputs if isinstance(source, str | os.PathLike))
    input_ids = set(map(_get_file_id, paths)) - {None}
    for output in outputs:
        if _get_file_id(output) in input_ids:
            raise InputError(f"{output}: is one of the inputs, and will not be overwritten")


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
