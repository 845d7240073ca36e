"""One result, with every check made before the work."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gramstyle.batch.plan import check_outputs_are_not_inputs, get_masks
from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import check_writable, expand_path, remove_stale_temporary_files
from gramstyle.files.outputs import make_refusal
from gramstyle.images import read_image, write_image
from gramstyle.images.writing import check_output_format, read_stamp
from gramstyle.methods import DEFAULT_METHOD
from gramstyle.methods.settings import validate_settings
from gramstyle.methods.stylization import stylize
from gramstyle.networks.devices import is_out_of_memory
from gramstyle.pipeline.sizes import compute_output_size


def stylize_file(
    content: PathLike,
    styles: Sequence[PathLike],
    out: PathLike,
    method: str = DEFAULT_METHOD,
    *,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Stylize one file into another. A different earlier result is kept as `NAME.1.EXT`.

    Args:
        content: The content's path.
        styles: The paths of the styles to mix.
        out: The result's path. Its suffix selects the format.
        method: The method's name.
        overwrite: Replace an existing file whatever its origin, and keep no copy.
        **options: The options of `stylize`.

    Raises:
        InputError: An input or option is invalid, or `out` cannot or must not be written.
    """
    path = expand_path(out)
    check_output_format(path)
    check_outputs_are_not_inputs([path], [content, *styles, *get_masks(options)])
    check_replaceable(path, overwrite)
    settings = validate_settings(len(styles), method, **options)
    image = read_image(content, "content")
    size = compute_output_size(image.size, settings.common.output_long_side)
    check_output_format(path, size, image.mode == "RGBA")
    with attribute_errors_to(content):
        result = stylize(image, list(styles), method, **options)
    remove_stale_temporary_files(path.parent)
    write_image(result, path, stamp={}, keep_previous=not overwrite and has_data(path))


def has_data(path: Path) -> bool:
    """Return whether `path` exists and is not empty, as a placeholder from `mktemp` is."""
    return path.exists() and path.stat().st_size > 0


def check_replaceable(path: Path, overwrite: bool) -> None:
    """Raise InputError unless `path` is writable and is absent, empty or a gramstyle result."""
    check_writable(path)
    if not overwrite and has_data(path) and read_stamp(path) is None:
        raise make_refusal(path)


@contextmanager
def attribute_errors_to(content: PathLike) -> Iterator[None]:
    """Name the file in errors about an already decoded content, and in out-of-memory errors."""
    try:
        yield
    except InputError as error:
        if not str(error).startswith("the content:"):
            raise
        raise InputError(f"{content}{str(error).removeprefix('the content')}") from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{content}: not enough memory for an image of this size") from error
