"""Masks as people draw them, converted to numbered regions."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from gramstyle.images.color import ColorEncoding
from gramstyle.images.decoding import MAX_PIXELS, DecodedImage
from gramstyle.images.mask_colors import MAX_REGIONS, check_region_count, segment_colors
from gramstyle.images.reading import (
    ImageLike,
    apply_orientation,
    convert_decoded_image,
    decode_source,
    translate_errors,
)

# Euclidean distances in 8-bit RGBA, within which two masks' colors denote the same region.
_EXACT_TOLERANCE = 16.0
_LOSSY_TOLERANCE = 48.0
_MAX_GRAY_LABEL = 63  # A gray image that is this dark holds class indices.


@dataclass(frozen=True)
class Mask:
    """The regions of a mask.

    Attributes:
        labels: Each pixel's region index, in mode L and at the mask's own size.
        colors: (regions, 4) premultiplied RGBA. An integer label is given as an opaque gray.
        tolerance: How far another mask's color may lie from one of `colors` and still match.
    """

    labels: Image.Image
    colors: np.ndarray
    tolerance: float

    def find_region(self, other: "Mask", region: int) -> int | None:
        """Return the index of the region here with the color of `other`'s `region`, or None."""
        distances = np.linalg.norm(self.colors - other.colors[region], axis=1)
        nearest = int(distances.argmin())
        # Colors that one mask tells apart are never confused between masks.
        separation = min(self._compute_separation(nearest), other._compute_separation(region))
        tolerance = max(self.tolerance, other.tolerance)
        is_match = distances[nearest] <= tolerance and distances[nearest] < separation / 2
        return nearest if is_match else None

    def resize_labels(self, size: tuple[int, int]) -> Image.Image:
        """Return `labels` at `size`, which is (width, height)."""
        return self.labels.resize(size, Image.Resampling.NEAREST)

    def format_color(self, region: int) -> str:
        """Describe a region for messages: "#ff0000", "label 3" or "transparent"."""
        red, green, blue, alpha = self.colors[region]
        if not alpha:
            return "transparent"
        if not self.tolerance:
            return f"label {red:g}"
        return "#" + "".join(f"{round(value * 255 / alpha):02x}" for value in (red, green, blue))

    def _compute_separation(self, region: int) -> float:
        others = np.delete(self.colors, region, axis=0)
        return float(np.linalg.norm(others - self.colors[region], axis=1).min(initial=np.inf))


def read_mask(source: ImageLike, role: str = "mask") -> Mask:
    """Read a mask: an image of flat colors, or a single-channel image of integer labels.

    Color profiles are ignored, because a mask's values identify regions and are not displayed.

    Args:
        source: Anything that `read_image` accepts.
        role: The input's name in messages, if it is not a path.

    Raises:
        InputError: The source is unreadable, has no flat colors, or has over 32 regions.
    """
    with translate_errors(source, role):
        decoded = decode_source(source, MAX_PIXELS, min_side=1)
        if (mask := _read_integer_labels(decoded)) is not None:
            return replace(mask, labels=apply_orientation(mask.labels, decoded.orientation))
        image = convert_decoded_image(replace(decoded, encoding=ColorEncoding()))
        # Premultiplication gives every transparent pixel the same color.
        pixels = np.asarray(image.convert("RGBA").convert("RGBa"))
        labels, colors, is_exact = segment_colors(pixels, decoded.is_lossy)
        tolerance = _EXACT_TOLERANCE if is_exact else _LOSSY_TOLERANCE
        return Mask(Image.fromarray(labels), colors, tolerance)


def _read_integer_labels(decoded: DecodedImage) -> Mask | None:
    """Return the mask if the samples are labels, or None if they are shades of a drawing."""
    samples = np.atleast_3d(np.asarray(decoded.pixels))
    gray = samples[..., 0]
    if decoded.alpha is not None and decoded.alpha.min() != decoded.alpha.max():
        return None
    if gray.dtype.kind not in "iuf" or (gray.dtype == np.uint8 and gray.max() > _MAX_GRAY_LABEL):
        return None
    if (samples != gray[..., None]).any():
        return None
    values = np.unique(gray)
    if gray.dtype.kind == "f" and (values.max() <= 1 or (values % 1).any()):
        return None
    if decoded.is_lossy:
        if len(values) > 1 and values.max() < MAX_REGIONS:
            raise ValueError("lossy compression has mixed its labels; save the mask as PNG")
        return None
    is_16_bit = gray.dtype.str[1:] == "u2"
    is_full_scale = values.max() == (65535 if is_16_bit else 255)
    if len(values) > MAX_REGIONS and is_full_scale:
        return None
    check_region_count(len(values))
    labels = Image.fromarray(np.searchsorted(values, gray).astype(np.uint8))
    is_scaled = is_16_bit and (is_full_scale or not (values % 257).any())
    levels = values / 257 if is_scaled else values.astype(float)
    colors = np.column_stack([levels, levels, levels, np.full(len(levels), 255.0)])
    return Mask(labels, colors, _EXACT_TOLERANCE if is_scaled else 0.0)
