"""The content and style pairs of an evaluation, and the size at which they are scored."""

import logging
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image, ImageOps

from gramstyle import samples
from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.files.outputs import compute_file_digest
from gramstyle.images import read_image
from gramstyle.images.discovery import describe_empty_listing, list_directory
from gramstyle.metrics.scorer import flatten_alpha
from gramstyle.parameters import as_list

MAX_PIXELS = 2048 * 2048
logger = logging.getLogger("gramstyle")


@dataclass(frozen=True)
class InputImage:
    """An image file. `name` is its path within the directory given, or else its file name."""

    path: Path
    name: str

    @cached_property
    def digest(self) -> str:
        return compute_file_digest(self.path)


@dataclass(frozen=True)
class Pair:
    content: InputImage
    style: InputImage

    @property
    def names(self) -> tuple[str, str]:
        return self.content.name, self.style.name


@dataclass(frozen=True)
class Preprocessing:
    """Resampling to a short side of `size` pixels, after a center crop to a square if `crop`."""

    size: int
    crop: bool

    def apply(self, image: Image.Image, path: Path) -> Image.Image:
        """Return the RGB image that is stylized or scored. `path` is used in error messages."""
        scale = self.size / min(image.size)
        width, height = (self.size if self.crop else round(side * scale) for side in image.size)
        if width * height > MAX_PIXELS:
            raise InputError(
                f"{path}: would be scored at {width} x {height} pixels, over the limit of "
                f"{MAX_PIXELS / 1e6:.1f} megapixels; lower size, or use crop"
            )
        image = flatten_alpha(image)
        return ImageOps.fit(image, (width, height)) if self.crop else image.resize((width, height))

    def read_image(self, source: InputImage) -> Image.Image:
        return self.apply(read_image(source.path), source.path)


def _list_images(directory: Path) -> list[InputImage]:
    listing = list_directory(directory)
    if not listing.images:
        raise InputError(describe_empty_listing(directory, listing))
    if listing.skipped:
        path, reason = next(iter(listing.skipped.items()))
        logger.warning("skipped %d file(s), such as %s: %s", len(listing.skipped), path, reason)
    return [InputImage(path, path.relative_to(directory).as_posix()) for path in listing.images]


def find_inputs(sources: PathLike | Sequence[PathLike], role: str) -> list[InputImage]:
    """List the images of the given files, directories and bundled names, in that order."""
    images = []
    for source in as_list(sources):
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"{role} must be a file or directory, not a {type(source).__name__}")
        root = samples.path(os.fspath(expand_path(source)))
        if root.is_dir():
            images += _list_images(root)
        elif root.is_file():
            images.append(InputImage(root, root.name))
        else:
            raise InputError(f"{source}: no such file, directory or bundled image")
    if not images:
        raise InputError(f"no {role} images were given")
    names = Counter(image.name for image in set(images))
    if duplicates := [name for name, count in names.items() if count > 1]:
        raise InputError(f"two {role} files are named {duplicates[0]}; rename one")
    return images


def select_pairs(
    contents: Sequence[InputImage], styles: Sequence[InputImage], pair_count: int | None
) -> list[Pair]:
    """Return the first `pair_count` of all pairs, in an order that uses the images evenly.

    The order follows the diagonals of the content by style matrix, so it begins by pairing the
    i-th content with the i-th style.
    """
    period = math.lcm(len(contents), len(styles))
    total = len(contents) * len(styles)
    pairs = (
        Pair(contents[index % len(contents)], styles[(index + index // period) % len(styles)])
        for index in range(min(total, pair_count or total))
    )
    return list(dict.fromkeys(pairs))
