"""The one image reader."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np
from PIL import Image
from torch import Tensor

from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.images.arrays import quantize_to_uint8, to_channels_last
from gramstyle.images.color import convert_image_to_srgb, convert_samples_to_srgb
from gramstyle.images.decoding import (
    FORMAT_NAMES,
    MAX_PIXELS,
    DecodedImage,
    configure_decoders,
    decode_file,
    decode_shared_image,
)

ImageLike = PathLike | bytes | IO[bytes] | Image.Image | np.ndarray | Tensor

MIN_SIDE = 16
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def describe_source(source: object, role: str = "image") -> str:
    """Return an input's name for messages: its path, or else "the `role`"."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {role}"


def read_image(
    source: ImageLike,
    role: str = "image",
    *,
    max_pixels: int = MAX_PIXELS,
    min_side: int = MIN_SIDE,
    min_short_side: int | None = None,
) -> Image.Image:
    """Read an image as upright 8-bit sRGB.

    Args:
        source: A path, encoded bytes, a binary file object, a PIL image, an array or a tensor.
        role: The input's name in messages, if it is not a path.
        max_pixels: The largest accepted width times height.
        min_side: The smallest accepted width and height.
        min_short_side: Allows a JPEG file to be decoded at a reduced scale, down to this size.

    Returns:
        A new RGB image, or an RGBA image if any pixel is transparent. Its only metadata is the
        source's `info["dpi"]`.

    Raises:
        InputError: The source is unreadable, outside the limits, or too large for the memory.
    """
    with translate_errors(source, role):
        decoded = decode_source(source, max_pixels, min_side, min_short_side)
        return convert_decoded_image(decoded)


@contextmanager
def translate_errors(source: object, role: str) -> Iterator[None]:
    """Configure the decoders, and convert their exceptions to an InputError naming `source`."""
    name = describe_source(source, role)
    try:
        with configure_decoders():
            yield
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{name}: not an image that can be read ({FORMAT_NAMES})") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: over the limit of {MAX_PIXELS / 1e6:g} megapixels") from error
    except MemoryError as error:
        raise InputError(f"{name}: not enough memory to read an image of this size") from error
    except (OSError, ValueError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"{name}: {cause}") from error
    except Exception as error:  # On damaged data, the codecs raise nearly every type.
        raise InputError(f"{name}: damaged ({' '.join(str(error).split())})") from error


def decode_source(
    source: ImageLike, max_pixels: int, min_side: int, min_short_side: int | None = None
) -> DecodedImage:
    """Decode any `ImageLike`, checking its size first. Call it inside `translate_errors`."""

    def check_size(width: int, height: int) -> None:
        size = f"{width} x {height} pixels"
        if width * height > max_pixels:
            raise ValueError(f"{size} is over the limit of {max_pixels / 1e6:g} megapixels")
        if min(width, height) < min_side:
            raise ValueError(f"{size} is under the minimum of {min_side} a side")

    if isinstance(source, np.ndarray | Tensor):
        samples = to_channels_last(source)
        check_size(*samples.shape[1::-1])
        return DecodedImage.from_samples(samples)
    if isinstance(source, Image.Image):
        check_size(*source.size)
        return decode_shared_image(source)
    with _open_binary(source) as file:
        return decode_file(file, check_size, min_short_side)


@contextmanager
def _open_binary(source: object) -> Iterator[IO[bytes]]:
    if isinstance(source, bytes | bytearray | memoryview):
        yield io.BytesIO(source)
    elif isinstance(source, str | os.PathLike):
        # Nonblocking, because opening a FIFO that has no writer would never return.
        flag = getattr(os, "O_NONBLOCK", 0)
        with open(
            expand_path(source), "rb", opener=lambda path, flags: os.open(path, flags | flag)
        ) as file:
            mode = os.fstat(file.fileno()).st_mode
            if stat.S_ISFIFO(mode):
                os.set_blocking(file.fileno(), True)
                yield io.BytesIO(file.read())
            elif stat.S_ISREG(mode):
                yield file
            else:
                raise ValueError("not a regular file")
    elif isinstance(source, io.TextIOBase):
        raise ValueError('the file must be opened in binary mode, "rb"')
    elif hasattr(source, "read"):
        with suppress(AttributeError, OSError):
            source.seek(0)  # type: ignore[attr-defined]
        yield io.BytesIO(source.read())
    else:
        raise ValueError(f"a {type(source).__name__} is not a path, image, array or tensor")


def apply_orientation(image: Image.Image, orientation: object) -> Image.Image:
    """Rotate or flip `image` as the EXIF `orientation` says. An invalid value means upright."""
    transposition = _TRANSPOSITIONS.get(orientation) if isinstance(orientation, int) else None
    return image if transposition is None else image.transpose(transposition)


def convert_decoded_image(decoded: DecodedImage) -> Image.Image:
    """Apply the color encoding, alpha channel and orientation, giving what `read_image` returns."""
    if isinstance(decoded.pixels, Image.Image):
        image = convert_image_to_srgb(decoded.pixels, decoded.encoding.profile)
    else:
        image = convert_samples_to_srgb(decoded.pixels, decoded.encoding)
    if decoded.alpha is not None and (alpha := quantize_to_uint8(decoded.alpha)).min() < 255:
        image.putalpha(Image.fromarray(alpha))
    upright = apply_orientation(image, decoded.orientation)
    if upright is decoded.pixels:
        upright = upright.copy()  # It may be the caller's, and it caches its EXIF data.
    upright.info = {}
    with suppress(TypeError, ValueError, ZeroDivisionError):
        dpi = tuple(float(value) for value in decoded.dpi)
        if all(1 < value < 65536 for value in dpi):
            upright.info["dpi"] = dpi if upright.size == image.size else dpi[::-1]
    return upright
