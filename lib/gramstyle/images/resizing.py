"""Resizing by the short side."""

from PIL import Image


def rescale(image: Image.Image, short_side: int) -> Image.Image:
    """Scale `image` up or down to `short_side` pixels, keeping its aspect ratio."""
    width, height = (round(side * short_side / min(image.size)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)


def shrink(image: Image.Image, short_side: int) -> Image.Image:
    """Scale `image` down to `short_side` pixels. A smaller image is returned unchanged."""
    return image if min(image.size) <= short_side else rescale(image, short_side)
