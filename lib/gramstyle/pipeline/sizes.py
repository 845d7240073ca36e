"""The size of a result, and the working size at which a method computes it.

A network's strokes have a fixed size in pixels. Stylizing at another size and resizing the result
therefore changes their size relative to the image.
"""

import math

Size = tuple[int, int]  # width and height

STANDARD_PIXELS = 512 * 512
MAX_ENLARGEMENT = 2.0  # a thumbnail is not enlarged further to reach STANDARD_PIXELS
TOLERANCE = 1.1  # a smaller factor is not worth resampling the result


def _scale_size(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def compute_output_size(size: Size, long_side: int | None) -> Size:
    """Return `size` scaled to `long_side`, or unchanged if that is None."""
    return size if long_side is None else _scale_size(size, long_side / max(size))


def compute_working_size(output_size: Size, stroke_scale: float, is_standardized: bool) -> Size:
    """Return the size at which to stylize.

    Args:
        output_size: The size of the result.
        stroke_scale: The factor on the size of the strokes.
        is_standardized: Whether `stroke_scale` = 1 means an area of STANDARD_PIXELS, whatever the
            output's size. Otherwise it means the output's size.
    """
    factor = 1.0
    if is_standardized:
        factor = min(math.sqrt(STANDARD_PIXELS / math.prod(output_size)), MAX_ENLARGEMENT)
        factor = 1.0 if 1 / TOLERANCE < factor < TOLERANCE else factor
    return _scale_size(output_size, factor / stroke_scale)
