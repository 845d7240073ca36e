"""The region of a content mask that keeps its original pixels."""

import numpy as np
from PIL import Image, ImageColor

from gramstyle.errors import InputError
from gramstyle.images.masks import Mask

MAX_NAMED_COLOR_DISTANCE = 48  # in 8-bit RGBA; a painted "red" is seldom exactly #ff0000


def parse_region_color(region: str | int) -> tuple[tuple[int, ...], int]:
    """Return the RGBA color that `region` names, and how far a mask's color may be from it.

    Raises:
        InputError: If `region` is not a CSS color, "transparent" or an integer label.
    """
    text = str(region).strip().lower().removeprefix("label ")
    if text.removeprefix("-").isdecimal():
        return (*[int(text)] * 3, 255), 0
    try:
        color = (0, 0, 0, 0) if text == "transparent" else (*ImageColor.getrgb(text)[:3], 255)
    except ValueError:
        raise InputError(
            f"invalid unstylized_region={region!r}: it must be a color, transparent or a label"
        ) from None
    return color, MAX_NAMED_COLOR_DISTANCE


def find_unstylized_region(mask: Mask, region: str | int | None) -> int:
    """Return the index of the named `region`; for None, of the transparent or else the black one.

    Raises:
        InputError: If `mask` has no such region.
    """
    for candidate in ["transparent", "black"] if region is None else [region]:
        color, max_distance = parse_region_color(candidate)
        distances = np.linalg.norm(mask.colors - np.array(color), axis=1)
        if distances.min() <= (max_distance if mask.tolerance else 0):
            return int(distances.argmin())
    colors = ", ".join(map(mask.format_color, range(len(mask.colors))))
    if region is None:
        raise InputError(
            f"content_mask has no transparent or black region to leave unstylized, only {colors}; "
            "pass unstylized_region or style_mask"
        )
    raise InputError(f"unstylized_region={region!r} is not in content_mask, which has {colors}")


def restore_region(result: Image.Image, content: Image.Image, mask: Mask, region: int) -> None:
    """Copy the pixels of `content` inside `region` of `mask` into `result`."""
    selection = Image.fromarray(np.asarray(mask.resize_labels(result.size)) == region)
    result.paste(content.resize(result.size), mask=selection)
