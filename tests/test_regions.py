"""Spatial control: which style each region of the content receives."""

import numpy as np
import pytest
import torch
from helpers import HALVES, compute_mean_color, compute_mean_error, run_method
from PIL import Image

from gramstyle import InputError, Style
from gramstyle.images.masks import read_mask
from gramstyle.iterative import paper_transform
from gramstyle.literal import chiu
from gramstyle.methods import METHODS
from gramstyle.pipeline.backend import Backend
from gramstyle.pipeline.mixing import assign_styles
from gramstyle.pipeline.padded_image import upload_images
from gramstyle.pipeline.regions import combine_regions, measure_regions

MASKED_METHODS = [name for name, method in METHODS.items() if method.masks]
LEFT, RIGHT = slice(24), slice(40, 64)
ZEROS = np.zeros((64, 64), int)


def create_mask(left, right):
    mask = Image.new("RGBA", (64, 64), left)
    mask.paste(right, (32, 0, 64, 64))
    return mask


def compute_contrast(image):
    return (compute_mean_color(image, RIGHT) - compute_mean_color(image, LEFT)).mean()


@pytest.mark.parametrize("method", MASKED_METHODS)
def test_each_region_takes_the_style_region_of_its_label(method, photo, painting):
    style = np.asarray(painting) // 3 + 160 * HALVES[..., None].astype(np.uint8)
    for content_mask, sign in (HALVES, 1), (1 - HALVES, -1):
        result = run_method(photo, style, method, content_mask=content_mask, style_mask=HALVES)
        assert sign * compute_contrast(result) > 15


@pytest.mark.parametrize("method", MASKED_METHODS)
def test_each_region_can_take_its_own_style(method, photo, painting):
    styles = [np.asarray(painting) // 3 + offset for offset in (160, 0)]
    result = run_method(photo, styles, method, content_mask=HALVES, style_mask=[ZEROS, ZEROS + 1])
    assert compute_contrast(result) < -40


def test_weights_are_normalized_per_region(painting):
    styles = [Style(painting, mask=mask) for mask in (HALVES, ZEROS + 1)]
    mixture = assign_styles(styles, [3, 1], False, read_mask(HALVES))
    actual = [[(s.style_index, s.region, s.weight) for s in sources] for sources in mixture.sources]
    assert actual == [[(0, 0, 1)], [(0, 1, 0.75), (1, 0, 0.25)]]


def test_regional_updates_are_eq_7():
    backend, blank = Backend(torch.device("cpu"), torch.float32), Image.new("RGB", (64, 64))
    labels = (np.arange(64) >= 16) * np.ones((64, 1), int)
    image = upload_images([blank], read_mask(labels), backend.device)
    content, style = torch.rand(2, 1, 6, 64, 64)
    style[..., :16] *= 2
    moments = [measure_regions(image, [x], backend) for x in (content, style)]
    maps = [
        [paper_transform(*(m.select(region)[0] for m in moments), 1000, 10, 0.01)]
        for region in image.regions
    ]
    actual = combine_regions(maps, image, backend)[0](content)[0, ..., :16].flatten(1)
    start, target = (x[0, ..., :16].flatten(1) for x in (content, style))
    expected = chiu.iterate_region(start, target, 64 * 64, 1000, 10, 0.01)
    assert (actual - expected).norm() < 0.02 * (expected - start).norm()


def test_a_small_style_region_gives_its_own_color(photo):
    style, labels = np.full((512, 512, 3), (20, 40, 220), np.uint8), np.zeros((512, 512), int)
    style[100:130, 100:130], labels[100:130, 100:130] = (220, 30, 30), 1
    result = run_method(photo, style, "compact", content_mask=HALVES, style_mask=labels)
    assert np.abs(compute_mean_color(result, RIGHT) - (220, 30, 30)).max() < 25


def test_a_missing_or_one_pixel_region_takes_the_whole_style(photo, painting, caplog):
    painting, labels = painting.resize((256, 256)), np.zeros((256, 256), int)
    expected, masks = run_method(photo, painting, "compact"), {"content_mask": ZEROS + 1}
    actual = run_method(photo, painting, "compact", style_mask=labels, **masks)
    assert compute_mean_error(actual, expected) < 0.1
    assert "no style mask has the region label 1" in caplog.text
    labels[5, 5] = 1
    actual = run_method(photo, painting, "compact", style_mask=labels, **masks)
    assert compute_mean_error(actual, expected) < 6


def test_an_unused_style_is_reported(photo, painting, caplog):
    masks = {"content_mask": HALVES, "style_mask": [HALVES, ZEROS + 7]}
    run_method(photo, [painting, painting], "compact", **masks)
    assert "is unused" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"content_mask": HALVES},
        {"content_mask": create_mask("black", "white")},
        {"content_mask": create_mask((0, 0, 0, 0), "black")},
        {"content_mask": create_mask((240, 10, 10), "black"), "unstylized_region": "red"},
        {"content_mask": HALVES + 4, "style_mask": ZEROS + 5, "unstylized_region": 4},
    ],
)
def test_an_unstylized_region_keeps_its_pixels(options, photo, painting, caplog):
    result, original = (
        np.asarray(run_method(photo, painting, "compact", **options)),
        np.asarray(photo),
    )
    assert np.array_equal(result[:, :32], original[:, :32])
    assert compute_mean_error(result[:, 32:], original[:, 32:]) > 15
    assert not caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"content_mask": create_mask("red", "blue")}, "no transparent or black region.*#ff0000"),
        ({"content_mask": HALVES, "unstylized_region": 2}, "not in content_mask.*label 1"),
        ({"content_mask": HALVES, "unstylized_region": "sky"}, "must be a color"),
        ({"unstylized_region": "red"}, "needs a content_mask"),
        ({"style_mask": HALVES}, "needs a content_mask"),
        ({"content_mask": HALVES, "style_mask": [HALVES] * 2}, "1 style masks, not 2"),
    ],
)
def test_inconsistent_masks_are_refused(options, message, photo, painting):
    with pytest.raises(InputError, match=message):
        run_method(photo, painting, "compact", **options)
