"""TIFF files of any depth, sample format, color model and layout."""

from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from gramstyle.images.color import ColorEncoding
from gramstyle.images.decoding import (
    DecodedImage,
    SizeCheck,
    decode_pillow_image,
    open_image,
    unpremultiply,
)

_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_MAX_SAMPLES_PER_PIXEL = 16


def decode_tiff(file: IO[bytes], check_size: SizeCheck) -> DecodedImage:
    """Decode the first page.

    Raises:
        ValueError: The file is damaged, is a camera raw file, or has an unsupported color model.
    """
    with tifffile.TiffFile(file, name="image") as tiff:
        if not len(tiff.pages):
            raise ValueError("the TIFF file is truncated or has no image")
        page = tiff.pages.first
        if page.is_dng or (page.is_reduced and page.subifds):
            raise ValueError("a camera raw file; export it as JPEG or TIFF first")
        check_size(page.imagewidth, page.imagelength)
        if page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.YCBCR) or page.bitspersample == 1:
            return decode_pillow_image(open_image(file))
        if page.photometric not in _CHANNEL_COUNTS:
            name = getattr(page.photometric, "name", page.photometric)
            raise ValueError(f"the TIFF color model {name} is not supported")
        if page.samplesperpixel > _MAX_SAMPLES_PER_PIXEL or page.imagedepth > 1:
            raise ValueError(f"a TIFF page of shape {page.shape} is not one image")
        return _decode_page(page)


def _decode_page(page: Any) -> DecodedImage:
    samples = page.asarray()
    samples = np.moveaxis(samples, 0, 2) if page.axes == "SYX" else np.atleast_3d(samples)
    # 32-bit files often hold small counts or labels, and not fractions of 2 ** 32.
    is_unscaled = page.bitspersample >= 32 and samples.max() <= 65535
    if samples.dtype.kind == "u" and page.bitspersample not in (8, 16) and not is_unscaled:
        samples = (samples / (2.0**page.bitspersample - 1)).astype(np.float32)
    channel_count = _CHANNEL_COUNTS[page.photometric]
    color, profile = samples[..., :channel_count], page.iccprofile
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        color = ~color if color.dtype.kind == "u" else 1 - color
    elif page.photometric == PHOTOMETRIC.CIELAB:
        color, profile = _scale_cielab(color), imagecodecs.cms_profile("lab4")
    alpha_kind = page.extrasamples[0] if page.extrasamples else None
    if alpha_kind is None and samples.shape[2] == channel_count + 1:
        alpha_kind = EXTRASAMPLE.UNASSALPHA
    decoded = DecodedImage(
        color,
        samples[..., channel_count] if alpha_kind else None,
        ColorEncoding(profile),
        orientation=page.tags.valueof("Orientation", 1),
        dpi=None if page.resolutionunit == RESUNIT.NONE else page.get_resolution(RESUNIT.INCH),
        is_lossy=page.compression == COMPRESSION.JPEG,
    )
    return unpremultiply(decoded) if alpha_kind == EXTRASAMPLE.ASSOCALPHA else decoded


def _scale_cielab(samples: np.ndarray) -> np.ndarray:
    """Convert TIFF's unsigned L* and signed a* and b* to float32 CIELAB units."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32)
    byte_count = samples.dtype.itemsize
    lab = samples.astype(f"i{byte_count}").astype(np.float32) / 256 ** (byte_count - 1)
    lab[..., 0] = samples[..., 0].astype(f"u{byte_count}") * (100 / (256**byte_count - 1))
    return lab
