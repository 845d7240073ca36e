"""Image files out, with the checks that can precede the work."""

import json
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import putchunk

from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import write_atomically
from gramstyle.images.decoding import configure_decoders, open_image


@dataclass(frozen=True)
class _OutputFormat:
    name: str
    max_side: int = 2**31 - 1
    has_alpha: bool = True
    options: dict[str, Any] = field(default_factory=dict)


_JPEG = _OutputFormat("JPEG", 65500, has_alpha=False, options={"quality": 95})
_OUTPUT_FORMATS = {
    ".png": _OutputFormat("PNG"),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": _OutputFormat("WEBP", 16383, options={"quality": 95}),
    ".tif": _OutputFormat("TIFF"),
    ".tiff": _OutputFormat("TIFF"),
}
_STAMP_KEY = "gramstyle"  # the PNG text chunk
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
_TIFF_XMP_TAG = 700
_XMP_STAMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"'
    b' xmp:CreatorTool="gramstyle"/></rdf:RDF></x:xmpmeta>'
)


def check_output_format(
    path: PathLike, size: tuple[int, int] = (1, 1), has_alpha: bool = False
) -> None:
    """Check that the suffix of `path` names a format that can hold such an image.

    Raises:
        InputError: The suffix is unknown, `size` is too large, or transparency would be lost.
    """
    output_format = _OUTPUT_FORMATS.get(Path(path).suffix.lower())
    if output_format is None:
        raise InputError(f"{path}: the name must end in one of {', '.join(_OUTPUT_FORMATS)}")
    if has_alpha and not output_format.has_alpha:
        raise InputError(f"{path}: JPEG cannot hold the content's transparency; use .png")
    if max(size) > output_format.max_side:
        raise InputError(
            f"{path}: {size[0]} x {size[1]} pixels is over {output_format.name}'s limit of "
            f"{output_format.max_side} a side; use .png"
        )


def save_image(image: Image.Image, path: Path, stamp: dict[str, Any] | None = None) -> None:
    """Encode `image` directly to `path`, marked as gramstyle's if there is a `stamp`.

    Only a PNG stores the stamp's items; other formats get a fixed XMP packet.
    """
    output_format = _OUTPUT_FORMATS[path.suffix.lower()]
    if output_format.name == "PNG":
        _save_png(image, path, stamp)
        return
    options = dict(output_format.options)
    if "dpi" in image.info:
        options["dpi"] = image.info["dpi"]
    if stamp is not None:
        is_tiff = output_format.name == "TIFF"
        options |= {"tiffinfo": {_TIFF_XMP_TAG: _XMP_STAMP}} if is_tiff else {"xmp": _XMP_STAMP}
    image.save(path, format=output_format.name, **options)


def _save_png(image: Image.Image, path: Path, stamp: dict[str, Any] | None) -> None:
    """Encode with one fixed row filter, which is several times faster than Pillow's search."""
    pixels = np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGBA"))
    data = memoryview(imagecodecs.png_encode(pixels, level=1, strategy="rle", filter="up"))
    with path.open("wb") as file:
        file.write(data[:_PNG_HEADER_BYTES])
        if "dpi" in image.info:
            per_meter = (round(dpi / 0.0254) for dpi in image.info["dpi"])
            putchunk(file, b"pHYs", struct.pack(">IIB", *per_meter, 1))
        if stamp is not None:
            putchunk(file, b"tEXt", f"{_STAMP_KEY}\0{json.dumps(stamp)}".encode())
        file.write(data[_PNG_HEADER_BYTES:])


def write_image(
    image: Image.Image,
    path: PathLike,
    stamp: dict[str, Any] | None = None,
    *,
    keep_previous: bool = False,
) -> None:
    """Check the format, then `save_image` through `write_atomically`.

    Raises:
        InputError: The format cannot hold the image, or `path` is not writable.
    """
    check_output_format(path, image.size, image.mode == "RGBA")
    with write_atomically(path, keep_previous=keep_previous) as temporary_path:
        save_image(image, temporary_path, stamp)


def read_stamp(path: Path) -> dict[str, Any] | None:
    """Return the stamp of an image that gramstyle wrote (possibly empty), or else None."""
    if path.suffix.lower() in _OUTPUT_FORMATS and path.is_file():
        with suppress(Exception), configure_decoders(), path.open("rb") as file:
            info = open_image(file).info
            if _STAMP_KEY in info:
                return dict(json.loads(info[_STAMP_KEY]))
            if info.get("xmp") == _XMP_STAMP:
                return {}
    return None
