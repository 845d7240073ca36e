"""The bundled photographs, paintings and masks, by name."""

import os
from itertools import permutations
from pathlib import Path

from PIL import Image, ImageOps

from gramstyle.errors import InputError, require_choice
from gramstyle.files import MASKS, PHOTOS, STYLES, PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.images import read_image, rescale


def path(name: PathLike) -> Path:
    """Return the existing path `name`, or else the bundled image or directory of that name.

    The bundled directories are "photos" and "styles".

    Raises:
        InputError: `name` is a bare word that is neither. The message lists the bundled names.
    """
    given = expand_path(name)
    if os.path.lexists(given) or given.suffix or len(given.parts) > 1:
        return given
    bundled = {
        file.stem: file for file in (PHOTOS, STYLES, *_list_images(PHOTOS), *_list_images(STYLES))
    }
    if given.name not in bundled:
        raise InputError(f"{name}: no such file; the bundled names are: {', '.join(bundled)}")
    return bundled[given.name]


def square(name: PathLike, side: int) -> Image.Image:
    """Return the central square of the image at `path(name)`, scaled to `side` pixels."""
    return ImageOps.fit(read_image(path(name)), (side, side))


def whole(name: PathLike, short_side: int) -> Image.Image:
    """Return the uncropped image at `path(name)`, scaled to `short_side` pixels."""
    return rescale(read_image(path(name)), short_side)


def mask(name: str) -> Path:
    """Return the path of a bundled photograph's mask.

    Raises:
        InputError: That photograph has no mask.
    """
    require_choice("mask", name, [file.stem for file in _list_images(MASKS)])
    return MASKS / f"{name}.png"


def _list_images(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*.[jp][pn]g"), key=lambda file: file.stem)


def photos() -> list[str]:
    """Return the names of the 20 photographs, sorted."""
    return [file.stem for file in _list_images(PHOTOS)]


def paintings() -> list[str]:
    """Return the names of the 20 paintings, sorted."""
    return [file.stem for file in _list_images(STYLES)]


def art_pairs(count: int) -> list[tuple[str, str]]:
    """Return up to 400 distinct (photograph, painting) pairs. The first 20 use each image once."""
    contents, styles = photos(), paintings()
    return [
        (contents[3 * index % 20], styles[(7 * index + index // 20 + 2) % 20])
        for index in range(count)
    ]


def photo_pairs(count: int = 30) -> list[tuple[str, str]]:
    """Return the first `count` of 30 (content, style) pairs of related scenes, for Chiu Table 3.

    Six buildings by day are each paired with four by night, and three landscapes with each other.

    Raises:
        InputError: `count` is not from 1 to 30.
    """
    if not 1 <= count <= 30:
        raise InputError(f"the number of pairs must be from 1 to 30, not {count}")
    day = [name for name in photos() if name.endswith("-day")]
    night = [name for name in photos() if name.endswith(("-dusk", "-night"))]
    pairs = [(day[index % 6], night[(index + index // 12) % 4]) for index in range(24)]
    landscapes = permutations(["machu-picchu", "canyon-de-chelly", "great-wall"], 2)
    for index, pair in enumerate(landscapes):
        pairs.insert(5 * index + 2, pair)
    return pairs[:count]
