import io
import os
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from gramstyle import InputError
from gramstyle.images import find_images, read_image, write_image
from gramstyle.images.discovery import list_directory
from gramstyle.images.writing import check_output_format, read_stamp

pillow_heif.register_heif_opener()


def compute_mean_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("a.png", 0),
        ("A.TIFF", 0),
        ("[1] 写真 é.bmp", 0),
        ("a.JPG", 5),
        ("a.webp", 5),
        ("a.gif", 6),
        ("a.heic", 5),
        ("a.HIF", 5),
        ("a.avif", 5),
        ("a.jp2", 0),
        ("a.ppm", 0),
    ],
)
def test_formats(name, tolerance, photo, tmp_path):
    photo.save(tmp_path / name, **({"quality": 95} if tolerance else {}))
    assert find_images(tmp_path) == [tmp_path / name]
    assert compute_mean_error(read_image(tmp_path / name), photo) <= tolerance


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic"])
def test_rotation_is_applied_once_and_metadata_dropped(suffix, photo, tmp_path):
    upright, exif = photo.crop((0, 0, 48, 64)), Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = 6, "SecretCamera"
    options = {} if suffix == "tif" else {"quality": 95}
    upright.rotate(90, expand=True).save(tmp_path / f"a.{suffix}", exif=exif.tobytes(), **options)
    image = read_image(tmp_path / f"a.{suffix}")
    assert compute_mean_error(image, upright) < 5
    write_image(image, tmp_path / "out.jpg")
    assert b"SecretCamera" not in (tmp_path / "out.jpg").read_bytes()


@pytest.mark.parametrize("mode", ["L", "LA", "P", "1", "CMYK", "RGBA"])
def test_modes(mode, photo, tmp_path):
    photo.convert(mode).save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif").tobytes() == photo.convert(mode).convert("RGB").tobytes()


@pytest.mark.parametrize(("suffix", "dtype"), [("png", "<u2"), ("tif", "<u2"), ("tif", ">u2")])
def test_sixteen_bits(suffix, dtype, photo, tmp_path):
    gray = photo.convert("L")
    Image.fromarray((np.asarray(gray, int) * 257).astype(dtype)).save(tmp_path / f"a.{suffix}")
    assert compute_mean_error(read_image(tmp_path / f"a.{suffix}"), gray.convert("RGB")) == 0


def build_display_p3_profile():
    """sRGB's profile with Display P3's primaries; the two share a tone curve."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.2920, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("suffix", ["png", "jpg", "heic"])
def test_a_display_p3_image_keeps_its_colors(suffix, tmp_path):
    srgb_red_in_p3 = Image.new("RGB", (64, 64), (234, 51, 35))
    srgb_red_in_p3.save(
        tmp_path / f"a.{suffix}", icc_profile=build_display_p3_profile(), quality=100
    )
    assert read_image(tmp_path / f"a.{suffix}").getpixel((9, 9)) == pytest.approx(
        (255, 0, 0), abs=9
    )


@given(
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["u1", "u2", "i8", "f2", "f4", "f8"]),
)
def test_arrays_and_tensors(as_tensor, channels_first, batched, dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3))
    array = (pixels / 255 if "f" in dtype else pixels * (257 if dtype == "u2" else 1)).astype(dtype)
    array = array.transpose(2, 0, 1) if channels_first else array
    array = array[None] if batched else array
    assert np.array_equal(read_image(torch.from_numpy(array) if as_tensor else array), pixels)


def test_the_callers_image_is_not_modified(photo):
    original = photo.copy()
    original.info["comment"] = "original"
    read_image(original).paste(0, (0, 0, 9, 9))
    assert original.info["comment"] == "original" and original.tobytes() == photo.tobytes()


def encode_image(image, format_name, **options):
    file = io.BytesIO()
    image.save(file, format_name, **options)
    return file.getvalue()


def build_png_header(width, height):
    data = bytearray(encode_image(Image.new("RGB", (16, 16)), "PNG"))
    struct.pack_into(">2I", data, 16, width, height)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
BAD_FILES = {
    "No such file": None,
    "empty": b"",
    "not an image": b"Dear reader",
    "truncated": encode_image(NOISE, "JPEG")[:2000],
    "minimum of 16": encode_image(NOISE.resize((8, 64)), "PNG"),
    "limit of 210 megapixels": build_png_header(60_000, 60_000),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(cause, tmp_path):
    if BAD_FILES[cause] is not None:
        (tmp_path / "bad.jpg").write_bytes(BAD_FILES[cause])
    with pytest.raises(InputError, match=rf"^.*bad\.jpg: .*{cause}.*$"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("format_name", ["PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF"])
def test_a_truncated_file_of_any_format_is_refused(format_name):
    data = encode_image(NOISE, format_name)
    with pytest.raises(InputError, match="the image: "):
        read_image(data[: len(data) // 2])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.full((20, 20), np.nan), "NaN"),
        (np.full((20, 20), 200.0), "float64 means 0 to 1"),
        (np.zeros((2, 3, 20, 20)), "not one image"),
        (None, "not a path"),
    ],
)
def test_a_bad_array_is_refused(array, cause):
    with pytest.raises(InputError, match=cause):
        read_image(array)


def test_a_large_jpeg_is_decoded_no_larger_than_needed(photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side
    photo.resize((1200, 900)).save(tmp_path / "large.jpg", exif=exif)
    small, full = (
        read_image(tmp_path / "large.jpg", min_short_side=200),
        read_image(tmp_path / "large.jpg"),
    )
    assert (small.size, full.size) == ((225, 300), (900, 1200))
    assert compute_mean_error(small, full.reduce(4)) < 2
    with pytest.raises(InputError, match="1200 x 900 pixels is over the limit"):
        read_image(tmp_path / "large.jpg", max_pixels=1_000_000, min_short_side=200)


def decode_srgb(levels):
    values = np.asarray(levels) / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


RGB = np.asarray(NOISE)
GRAY = RGB[..., :1].repeat(3, 2)
DEEP = RGB.astype("u2") * 257
HALF_OPAQUE = np.full((64, 64, 1), 128, "u1")
TIFF_KINDS = {
    "float": (RGB / np.float32(255), {"photometric": "rgb", "compression": "zlib"}, RGB),
    "half": ((RGB / 255).astype("f2"), {"photometric": "rgb"}, RGB),
    "32-bit": (RGB.astype("u4") * 0x01010101, {"photometric": "rgb"}, RGB),
    "12-bit": (DEEP[..., 0] >> 4, {"bitspersample": 12}, GRAY),
    "white is zero": (~DEEP[..., 0], {"photometric": "miniswhite"}, GRAY),
    "planar": (DEEP.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, RGB),
    "tiled BigTIFF": (RGB, {"tile": (16, 16), "bigtiff": True, "compression": "lzw"}, RGB),
    "gray and alpha": (
        np.dstack([DEEP[..., 0], HALF_OPAQUE.astype("u2") * 257]),
        {"photometric": "minisblack", "extrasamples": ["unassalpha"]},
        np.dstack([GRAY, HALF_OPAQUE]),
    ),
    "premultiplied": (
        np.dstack([DEEP * (128 / 255), HALF_OPAQUE * 257.0]).astype("u2"),
        {"photometric": "rgb", "extrasamples": ["assocalpha"]},
        np.dstack([RGB, HALF_OPAQUE]),
    ),
    "CMYK and alpha": (
        np.dstack([~RGB, 0 * HALF_OPAQUE, HALF_OPAQUE]),
        {"photometric": "separated", "extrasamples": ["unassalpha"]},
        np.dstack([RGB, HALF_OPAQUE]),
    ),
    "linear profile": (
        (decode_srgb(RGB) * 65535).round().astype("u2"),
        {"photometric": "rgb", "iccprofile": imagecodecs.cms_profile("linearrgb")},
        RGB,
    ),
}


@pytest.mark.parametrize("kind", TIFF_KINDS)
def test_tiff_kinds(kind):
    samples, options, expected = TIFF_KINDS[kind]
    actual = np.asarray(read_image(encode_tiff(samples, **options)), int)
    assert np.abs(actual - expected).max() <= 1


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_cielab_tiff(dtype):
    white = np.iinfo(dtype).max
    # sRGB (0, 0, 255) under D50.
    lab = np.array([29.57 / 100 * white, 68.3 * (white + 1) / 256, -112.03 * (white + 1) / 256])
    samples = np.tile(lab.round().astype(int).astype(dtype), (16, 16, 1))
    image = read_image(encode_tiff(samples, photometric="cielab"))
    assert image.getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=6)


def test_camera_raw_preview_is_refused():
    with pytest.raises(InputError, match="camera raw"):
        read_image(encode_tiff(RGB, extratags=[(50706, "B", 4, (1, 4, 0, 0))]))


def test_16_bit_png_keeps_its_transparent_level():
    samples = np.full((16, 16), 30000, "u2")
    samples[0] = 65535
    image = read_image(encode_image(Image.fromarray(samples), "PNG", transparency=65535))
    assert (image.getpixel((0, 0))[3], image.getpixel((0, 1))) == (0, (117, 117, 117, 255))


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
@pytest.mark.parametrize(("gamma", "expected"), [(100_000, 128), (45_455, 55), (0, 55)])
def test_png_gamma(mode, gamma, expected):
    chunks = PngInfo()
    chunks.add(b"gAMA", gamma.to_bytes(4))
    data = encode_image(Image.new("L", (16, 16), 55).convert(mode), "PNG", pnginfo=chunks)
    assert read_image(data).getpixel((0, 0)) == pytest.approx((expected,) * 3, abs=1)


def encode_hdr(nits, transfer, format_name):
    """Encode BT.709 display light as BT.2100 does."""
    nits = nits @ np.array(
        [[0.6274, 0.0691, 0.0164], [0.3293, 0.9195, 0.088], [0.0433, 0.0114, 0.8956]]
    )
    if transfer == 16:
        power = (nits / 1e4) ** (2610 / 16384)
        signal = ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
        logarithm = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-6)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithm)
    if format_name == "AVIF":
        samples = (signal * 1023).round().astype("u2")
        return imagecodecs.avif_encode(samples, bitspersample=10, primaries=9, transfer=transfer)
    samples = (signal * 65535).round().astype("<u2")
    if format_name == "PNG":
        data, chunk = imagecodecs.png_encode(samples), b"cICP" + bytes([9, transfer, 0, 1])
        return data[:33] + (4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + data[33:]
    pillow_heif.from_bytes("RGB;16", samples.shape[1::-1], samples.tobytes()).save(
        file := io.BytesIO(),
        quality=95,
        color_primaries=9,
        transfer_characteristics=transfer,
        matrix_coefficients=9,
        full_range_flag=1,
    )
    return file.getvalue()


@pytest.mark.parametrize("format_name", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_keeps_midtones_and_compresses_highlights(transfer, format_name):
    nits = np.tile(decode_srgb([200, 60, 40]) * 203, (64, 96, 1))
    nits[:, 32:], nits[:, 64:] = 300, 900
    image = read_image(encode_hdr(nits, transfer, format_name))
    assert image.getpixel((16, 32)) == pytest.approx((200, 60, 40), abs=3)
    assert 235 < image.getpixel((48, 32))[1] < image.getpixel((80, 32))[1] - 3


@pytest.mark.parametrize("format_name", ["HEIF", "AVIF"])
def test_display_p3_tagged_by_code_points(format_name):
    srgb_red = Image.new("RGB", (64, 64), (234, 51, 35))
    data = imagecodecs.avif_encode(np.asarray(srgb_red), primaries=12, transfer=13)
    if format_name == "HEIF":
        data = encode_image(
            srgb_red, "HEIF", quality=100, color_primaries=12, transfer_characteristics=13
        )
    assert read_image(data).getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=9)


@pytest.mark.parametrize("samples", [RGB, DEEP, RGB[..., 0]])
def test_jpeg_xl(samples):
    expected = RGB if samples.ndim == 3 else GRAY
    assert compute_mean_error(read_image(imagecodecs.jpegxl_encode(samples)), expected) < 0.1


@pytest.mark.filterwarnings("error")
def test_damaged_exif_is_ignored_but_its_orientation_applied():
    # Orientation 6, and XResolution stored as text.
    entries = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    wide = NOISE.resize((32, 16))
    assert read_image(encode_image(wide, "JPEG", exif=exif)).size == (16, 32)
    assert read_image(encode_image(wide, "JPEG", exif=exif[:20])).size == (32, 16)
    assert read_image(encode_image(wide, "WEBP", exif=b"garbage!")).size == (32, 16)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_resolution_is_kept(suffix, tmp_path):
    NOISE.save(tmp_path / f"in{suffix}", dpi=(300, 300))
    write_image(read_image(tmp_path / f"in{suffix}"), tmp_path / f"out{suffix}")
    assert Image.open(tmp_path / f"out{suffix}").info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_file_objects_and_lazy_images_shared_by_threads():
    large = NOISE.resize((512, 512))
    large.save(file := io.BytesIO(), "PNG")
    assert read_image(file).tobytes() == large.tobytes()
    with ThreadPoolExecutor(4) as executor:
        images = list(executor.map(read_image, [Image.open(file)] * 8))
    assert {image.tobytes() for image in images} == {large.tobytes()}


def test_fifo_without_a_writer_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(InputError, match="empty"):
        read_image(tmp_path / "a.png")


def test_pillow_settings_are_unchanged():
    code = """
import warnings, numpy, torch
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
from gramstyle import samples
filters = list(warnings.filters)
samples.square("astronaut", 16)
assert Image.MAX_IMAGE_PIXELS == limit and "HEIF" not in Image.OPEN and warnings.filters == filters
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_own_limit_applies_instead_of_pillows(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(encode_image(NOISE, "PNG")).size == (64, 64)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize(
    ("name", "size", "has_alpha", "message"),
    [
        ("a.pdf", (16, 16), False, "must end in"),
        ("a.JPG", (16, 16), True, "transparency"),
        ("a.jpg", (65501, 16), False, "limit of 65500"),
        ("a.webp", (16, 16384), False, "limit of 16383"),
    ],
)
def test_output_format_limits(name, size, has_alpha, message):
    with pytest.raises(InputError, match=message):
        check_output_format(name, size, has_alpha)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_stamped_images_are_not_listed_as_inputs(suffix, tmp_path):
    write_image(NOISE, tmp_path / f"result{suffix}", stamp={})
    write_image(NOISE, tmp_path / f"photo{suffix}")
    assert read_stamp(tmp_path / f"result{suffix}") == {}
    assert find_images(tmp_path) == [tmp_path / f"photo{suffix}"]


def test_listing_accounts_for_every_file(tmp_path):
    root, linked = tmp_path / "root", tmp_path / "linked"
    root.mkdir(), linked.mkdir()
    for path in root / "no-suffix", root / ".hidden.png", linked / "a.png":
        NOISE.save(path, "PNG")
    for name in "notes.txt", "damaged.jpg", "Thumbs.db", "._a.jpg", ".DS_Store":
        (root / name).write_text("text")
    (root / "link").symlink_to(linked)
    (root / "loop").symlink_to(root)
    os.mkfifo(root / "fifo.png")
    listing = list_directory(root)
    assert listing.images == [root / "damaged.jpg", root / "link/a.png", root / "no-suffix"]
    assert [path.name for path in listing.skipped] == [
        ".hidden.png",
        "fifo.png",
        "loop",
        "notes.txt",
    ]
