"""Images: files, PIL images, arrays and tensors in; upright 8-bit sRGB out."""

from gramstyle.images.arrays import to_image, to_tensor
from gramstyle.images.discovery import SUFFIXES, find_images
from gramstyle.images.reading import MAX_PIXELS, MIN_SIDE, ImageLike, describe_source, read_image
from gramstyle.images.resizing import rescale, shrink
from gramstyle.images.writing import write_image

__all__ = [
    "MAX_PIXELS",
    "MIN_SIDE",
    "SUFFIXES",
    "ImageLike",
    "describe_source",
    "find_images",
    "read_image",
    "rescale",
    "shrink",
    "to_image",
    "to_tensor",
    "write_image",
]
