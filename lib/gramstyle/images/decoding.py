"""Image files to samples. Pillow decodes what it represents exactly; other libraries the rest."""

import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile

from gramstyle.images.color import ColorEncoding

MAX_PIXELS = 210_000_000
FORMAT_NAMES = "JPEG, PNG, WebP, AVIF, HEIC, JPEG XL, JPEG 2000, TIFF, BMP, GIF, PNM"
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000")
_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF", "HEIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_IGNORE_PILLOW_WARNINGS = ("ignore", None, Warning, re.compile(r"PIL\."), 0)

# Receives (width, height) before any pixel is decoded, and raises ValueError to refuse it.
SizeCheck = Callable[[int, int], None]


@dataclass(frozen=True)
class DecodedImage:
    """An image as stored, before color conversion and rotation."""

    pixels: Image.Image | np.ndarray  # L, RGB, CMYK or LAB; or (H, W, C) of any depth
    alpha: np.ndarray | None = None  # (H, W), not premultiplied
    encoding: ColorEncoding = field(default_factory=ColorEncoding)
    orientation: Any = 1  # the EXIF value that remains to be applied
    dpi: Any = None
    is_lossy: bool = False

    @staticmethod
    def from_samples(samples: np.ndarray, **fields: Any) -> "DecodedImage":
        """Split (H, W) or (H, W, C) gray or RGB samples from their alpha channel."""
        samples = np.atleast_3d(samples)
        if samples.shape[2] in (2, 4):
            return DecodedImage(samples[..., :-1], samples[..., -1], **fields)
        return DecodedImage(samples, **fields)


class _PillowLimit:
    """Raises Pillow's process-wide pixel limit only while some thread is reading."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reader_count = 0
        self._original: int | None = None

    @contextmanager
    def lift(self) -> Iterator[None]:
        with self._lock:
            if not self._reader_count:
                self._original = Image.MAX_IMAGE_PIXELS
                # Pillow's AVIF decoder allows half of this value.
                Image.MAX_IMAGE_PIXELS = self._original and max(self._original, 2 * MAX_PIXELS)
            self._reader_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reader_count -= 1
                if not self._reader_count:
                    Image.MAX_IMAGE_PIXELS = self._original


_PILLOW_LIMIT = _PillowLimit()
_LAZY_IMAGE_LOCK = threading.Lock()


@contextmanager
def configure_decoders() -> Iterator[None]:
    """Allow `MAX_PIXELS` and silence warnings about metadata, for the duration of the block."""
    # `warnings.catch_warnings` is not thread-safe.
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_PILLOW_WARNINGS)
    loggers = [logging.getLogger(name) for name in ("tifffile", "imagecodecs")]

    def discard_record(record: logging.LogRecord) -> bool:
        return False

    for logger in loggers:
        logger.addFilter(discard_record)
    try:
        with _PILLOW_LIMIT.lift():
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(discard_record)
        with suppress(ValueError):
            filters.remove(_IGNORE_PILLOW_WARNINGS)


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read the header of a file in one of the supported formats that Pillow identifies."""
    return Image.open(file, formats=_PILLOW_FORMATS)


def decode_file(
    file: IO[bytes], check_size: SizeCheck, min_short_side: int | None = None
) -> DecodedImage:
    """Decode the first or primary image of a seekable file, whose format its bytes determine."""
    file.seek(0)
    signature = file.read(16)
    file.seek(0)
    if not signature:
        raise ValueError("the file is empty")
    if signature.startswith(_TIFF_SIGNATURES):
        from gramstyle.images.tiff import decode_tiff  # tifffile is slow to import.

        return decode_tiff(file, check_size)
    if signature.startswith(_JPEG_XL_SIGNATURES):
        return _decode_jpeg_xl(file.read(), check_size)
    try:
        image = open_image(file)
    except Image.UnidentifiedImageError:
        if not pillow_heif.is_supported(signature):
            raise
        return _decode_heif(file, check_size)
    check_size(*image.size)
    if image.format == "PNG":
        return _decode_png(image, _read_all(file))
    if image.format == "AVIF":
        return _decode_avif(image, _read_all(file))
    if min_short_side and image.format in ("JPEG", "MPO"):
        image.draft(None, (min_short_side, min_short_side))
    is_lossy = image.format in _LOSSY_FORMATS or signature.endswith(b"VP8 ")
    return replace(decode_pillow_image(image), is_lossy=is_lossy)


def decode_shared_image(image: Image.Image) -> DecodedImage:
    """Decode a caller's PIL image, which other threads may be loading too."""
    with _LAZY_IMAGE_LOCK:
        return replace(decode_pillow_image(image), is_lossy=image.format in _LOSSY_FORMATS)


def decode_pillow_image(image: Image.Image) -> DecodedImage:
    """Load a PIL image of any mode, and separate its alpha channel."""
    image.load()
    metadata = _read_metadata(image)
    if image.mode.startswith("I") or image.mode == "F":
        samples = np.asarray(image)
        if image.format == "PPM" and image.mode == "I":
            samples = samples.astype(np.uint16)
        key = image.info.get("transparency")
        return DecodedImage(samples[..., None], None if key is None else samples != key, **metadata)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
        alpha = np.asarray(image.getchannel("A"))
    if image.mode not in ("RGB", "L", "CMYK", "LAB"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    is_hdr = metadata["encoding"].hdr_transfer is not None
    return DecodedImage(np.atleast_3d(np.asarray(image)) if is_hdr else image, alpha, **metadata)


def _read_all(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()


def _read_orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow raises many types for damaged EXIF, which viewers ignore.
        return 1


def _read_metadata(image: Image.Image) -> dict[str, Any]:
    return {
        "encoding": ColorEncoding.from_info(image.info),
        "orientation": _read_orientation(image),
        "dpi": image.info.get("dpi"),
    }


def _decode_png(image: Image.Image, data: bytes) -> DecodedImage:
    decoded = decode_pillow_image(image)
    try:
        header = imagecodecs.png_info(data)
    except imagecodecs.PngError:  # libpng is stricter than Pillow about ancillary chunks.
        return decoded
    encoding = decoded.encoding
    if header["transfer"] is not None:
        encoding = ColorEncoding.from_code_points(header["primaries"], header["transfer"])
    # Pillow drops the low byte of 16-bit color, which matters before a color conversion.
    if encoding.hdr_transfer or (header["bit_depth"] == 16 and encoding.profile):
        samples = imagecodecs.png_decode(data)
        metadata = {"orientation": decoded.orientation, "dpi": decoded.dpi}
        return DecodedImage.from_samples(samples, encoding=encoding, **metadata)
    return replace(decoded, encoding=encoding)


def _decode_avif(image: Image.Image, data: bytes) -> DecodedImage:
    header = imagecodecs.avif_info(data, index=0)
    profile = image.info.get("icc_profile")
    encoding = ColorEncoding.from_code_points(header["primaries"], header["transfer"], profile)
    if not encoding.hdr_transfer:
        return replace(decode_pillow_image(image), encoding=encoding, is_lossy=True)
    white = np.float32(2 ** header["bitspersample"] - 1)
    samples = imagecodecs.avif_decode(data, index=0) / white
    orientation = _read_orientation(image)
    return DecodedImage.from_samples(
        samples, encoding=encoding, orientation=orientation, is_lossy=True
    )


def _decode_heif(file: IO[bytes], check_size: SizeCheck) -> DecodedImage:
    heif = pillow_heif.open_heif(_read_all(file), convert_hdr_to_8bit=False)
    check_size(*heif.size)
    # libheif applies the container's rotation, which supersedes the EXIF orientation.
    encoding = ColorEncoding.from_info(heif.info)
    decoded = DecodedImage.from_samples(np.array(heif), encoding=encoding, is_lossy=True)
    return unpremultiply(decoded) if heif.premultiplied_alpha else decoded


def _decode_jpeg_xl(data: bytes, check_size: SizeCheck) -> DecodedImage:
    header = imagecodecs.jpegxl_info(data)
    height, width = header["shape"][header["frames"] > 1 :][:2]
    check_size(width, height)
    samples = imagecodecs.jpegxl_decode(data, index=0)
    if samples.dtype.kind == "u" and header["bitspersample"] not in (8, 16):
        samples = samples / np.float32(2 ** header["bitspersample"] - 1)
    code_points = header["primaries"], header["transfer"]
    encoding = ColorEncoding.from_code_points(*code_points, header["iccprofile"])
    return DecodedImage.from_samples(samples, encoding=encoding, is_lossy=header["xyb"])


def unpremultiply(decoded: DecodedImage) -> DecodedImage:
    """Divide samples by their associated alpha, which has the same type."""
    if decoded.alpha is None:
        return decoded
    alpha = decoded.alpha.astype(np.float32)[..., None]
    samples = np.asarray(decoded.pixels, np.float32) / np.where(alpha > 0, alpha, np.inf)
    return replace(decoded, pixels=samples.clip(0, 1))
