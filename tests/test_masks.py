import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageFilter

from gramstyle import InputError, samples
from gramstyle.images.masks import read_mask


def encode_image(image, format_name="PNG", **options):
    image.save(file := io.BytesIO(), format_name, **options)
    return file.getvalue()


def draw_mask(colors, scale=1):
    """A background, a rectangle, a disk, and a disk of 20 pixels, the documented minimum."""
    image = Image.new("RGBA", (300 * scale, 200 * scale), colors[0])
    draw = ImageDraw.Draw(image)
    shapes = [
        (draw.rectangle, (171, 0, 300, 133)),
        (draw.ellipse, (20, 40, 140, 160)),
        (draw.ellipse, (230, 160, 249, 179)),
    ]
    for (draw_shape, box), color in zip(shapes, colors[1:], strict=False):
        draw_shape([scale * value for value in box], color)
    return image


PALETTES = {
    "black and white": ["black", "white", "white"],
    "primaries": ["blue", "red", "lime", "yellow"],
    "grays": ["black", "white", "white", "gray"],
    "muted": ["#e69f00", "#0072b2", "#009e73", "#cc79a7"],
    "similar": ["#c80000", "#0000ff", "#d40a00"],
}
DEGRADATIONS = {
    "JPEG 95": lambda image: encode_image(image, "JPEG", quality=95),
    "JPEG 60": lambda image: encode_image(image, "JPEG", quality=60),
    "JPEG, then PNG": lambda image: encode_image(
        Image.open(io.BytesIO(encode_image(image, "JPEG")))
    ),
    "WebP": lambda image: encode_image(image, "WEBP"),
    "AVIF": lambda image: encode_image(image, "AVIF"),
    "resized": lambda image: image.resize((450, 300), Image.Resampling.LANCZOS),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
}


def compute_agreement(mask, reference):
    indices = [reference.find_region(mask, region) for region in range(len(mask.colors))]
    assert sorted(indices, key=str) == list(range(len(reference.colors)))
    labels = np.array(indices)[np.asarray(mask.resize_labels(reference.labels.size))]
    return (labels == np.asarray(reference.labels)).mean()


@pytest.mark.parametrize("degradation", DEGRADATIONS)
@pytest.mark.parametrize("palette", PALETTES)
def test_degraded_mask_has_the_regions_of_the_clean_mask(palette, degradation):
    clean = draw_mask(PALETTES[palette]).convert("RGB")
    reference = read_mask(clean)
    assert len(reference.colors) == len(set(PALETTES[palette]))
    assert compute_agreement(read_mask(DEGRADATIONS[degradation](clean)), reference) > 0.985


@pytest.mark.parametrize("radius", [1, 8, 20])
def test_feathered_edge_adds_no_region(radius):
    clean = draw_mask(["black", "white", "white"], scale=2).convert("L")
    mask = read_mask(clean.filter(ImageFilter.GaussianBlur(radius)))
    assert compute_agreement(mask, read_mask(clean)) > 0.98


def test_antialiased_strokes_on_a_transparent_layer():
    colors = [(9, 9, 9, 0), "red", "blue", "black"]
    mask = read_mask(draw_mask(colors, scale=4).reduce(4))
    assert compute_agreement(mask, read_mask(draw_mask(colors))) > 0.99
    assert {mask.format_color(region) for region in range(4)} == {
        "transparent",
        "#ff0000",
        "#0000ff",
        "#000000",
    }


def test_one_pixel_of_a_hard_edged_mask_is_a_region():
    image = draw_mask(["blue", "red"])
    image.putpixel((5, 5), (0, 255, 0, 255))
    assert len(read_mask(image).colors) == 3


def test_colors_match_within_a_few_levels_and_ignore_profiles():
    reference = read_mask(draw_mask(["#e69f00", "#0072b2"]))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"tXYZ").replace(b"gXYZ", b"rXYZ").replace(b"tXYZ", b"gXYZ")
    shifted = encode_image(draw_mask(["#e39f02", "#0075b1"]), icc_profile=profile)
    assert compute_agreement(read_mask(shifted), reference) == 1
    assert reference.find_region(read_mask(Image.new("RGB", (4, 4), "lime")), 0) is None


@given(st.sets(st.integers(0, 20), min_size=2), st.sets(st.integers(0, 20), min_size=2))
def test_labels_match_only_when_equal(first, second):
    first, second = sorted(first), sorted(second)
    saved = read_mask(encode_image(Image.fromarray(np.array([first], np.uint8))))
    given_mask = read_mask(torch.tensor([second]))
    actual = [saved.find_region(given_mask, region) for region in range(len(second))]
    assert actual == [first.index(label) if label in first else None for label in second]


@pytest.mark.parametrize(("dtype", "format_name"), [("u2", "PNG"), ("i4", "TIFF"), ("f4", "TIFF")])
def test_deep_labels_stay_distinct(dtype, format_name):
    labels = np.array([[0, 1, 2, 1000, 1001]])
    mask = read_mask(encode_image(Image.fromarray(labels.astype(dtype)), format_name))
    assert np.array_equal(mask.labels, [[0, 1, 2, 3, 4]])
    assert compute_agreement(mask, read_mask(labels)) == 1


@pytest.mark.parametrize("white", [True, 1.0, np.uint16(65535), 255])
def test_binary_masks_match_at_any_depth(white):
    pattern = np.tri(20, dtype=bool)
    assert compute_agreement(read_mask(pattern * white), read_mask(Image.fromarray(pattern))) == 1


LABELS = np.arange(40).reshape(5, 8).repeat(20, 0).repeat(20, 1)
COLORS = (
    np.random.default_rng(0).permutation(np.mgrid[:4, :4, :4].reshape(3, -1).T * 85).astype("u1")
)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (LABELS, "40 regions, and the limit is 32"),
        (Image.fromarray((LABELS * 6).astype("u1")), "40 regions"),
        (COLORS[LABELS], "40 regions"),
        (encode_image(Image.fromarray(COLORS[LABELS]), "JPEG", quality=95), "limit is 32"),
        (encode_image(Image.fromarray((LABELS % 3).astype("u1")), "JPEG"), "save the mask as PNG"),
        (np.random.default_rng(0).integers(0, 256, (64, 64, 3), "u1"), "flat colors"),
        (samples.path("great-wall"), "flat colors"),
    ],
    ids=["labels", "grays", "colors", "JPEG colors", "JPEG labels", "noise", "photograph"],
)
def test_unusable_mask_is_refused_with_the_cause(source, message):
    with pytest.raises(InputError, match=message):
        read_mask(source)
