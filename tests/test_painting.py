"""The default method, the working size, and the options that every method shares."""

import numpy as np
import pytest
import torch
from helpers import compute_mean_error, run_method
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import rgb2ycbcr

import gramstyle
from gramstyle import InputError, samples
from gramstyle.images import to_image, to_tensor
from gramstyle.methods import METHODS
from gramstyle.methods.painting import add_noise_to_flat_areas
from gramstyle.methods.stylization import enlarge_result
from gramstyle.metrics import Scorer
from gramstyle.pipeline import enlargement, sizes

SIDES = st.integers(16, 12_000)


@pytest.fixture
def small_standard_size(monkeypatch):
    monkeypatch.setattr(sizes, "STANDARD_PIXELS", 64 * 64)


def measure_detail(image):
    return np.abs(np.diff(np.asarray(image.convert("L"), float), axis=1)).mean()


@given(SIDES, SIDES, st.floats(0.25, 8))
def test_the_working_area_is_independent_of_the_image_size(width, height, stroke_scale):
    actual = sizes.compute_working_size((width, height), stroke_scale, is_standardized=True)
    factor = min(512 / (width * height) ** 0.5, 2) / stroke_scale
    assert actual == pytest.approx((factor * width, factor * height), rel=0.101, abs=1)


@pytest.mark.usefixtures("small_standard_size")
def test_a_large_image_gets_the_strokes_of_a_small_one(painting):
    content = samples.square("astronaut", 300)
    small = run_method(content.resize((64, 64), Image.Resampling.LANCZOS), painting, "iterative")
    large = run_method(content, painting, "iterative")
    assert large.size == content.size
    reduced = large.resize((64, 64), Image.Resampling.LANCZOS)
    assert compute_mean_error(reduced, small) < 0.2 * np.std(small)
    interpolated = small.resize(large.size, Image.Resampling.BICUBIC)
    assert measure_detail(large) > 1.1 * measure_detail(interpolated)


def test_enlargement_in_tiles_equals_enlargement_at_once(photo, monkeypatch):
    content = samples.square("astronaut", 250).crop((0, 0, 250, 181))
    small = photo.crop((0, 0, 64, 46))
    expected = enlarge_result(small, content, "cpu")
    monkeypatch.setattr(enlargement, "TILE_SIZE", 24)
    assert np.abs(np.asarray(enlarge_result(small, content, "cpu"), int) - expected).max() <= 1


def test_stroke_scale_equals_painting_a_smaller_copy(painting):
    content = samples.square("astronaut", 128)
    small = run_method(content.resize((64, 64), Image.Resampling.LANCZOS), painting, "compact")
    actual = run_method(content, painting, "compact", stroke_scale=2)
    assert compute_mean_error(actual, enlarge_result(small, content, "cpu")) < 1


@pytest.mark.parametrize(("long_side", "expected"), [(32, (32, 20)), (128, (128, 80))])
def test_output_long_side_sets_the_size(long_side, expected, photo, painting):
    content = photo.crop((0, 0, 64, 40)).convert("RGBA")
    content.putalpha(200)
    result = run_method(content, painting, "compact", output_long_side=long_side)
    assert (result.size, result.getextrema()[3]) == (expected, (200, 200))


def test_the_size_limit_applies_to_the_working_size(photo, painting):
    large = photo.resize((1600, 1600))
    assert run_method(large, painting, "swap", output_long_side=32).size == (32, 32)
    with pytest.raises(InputError, match="at most 2,100,000 pixels"):
        run_method(photo, painting, "swap", output_long_side=2000)
    with pytest.raises(InputError, match="output_long_side=60000"):
        run_method(photo, painting, "compact", output_long_side=60_000)


@pytest.mark.parametrize("option", [{"stroke_scale": 2}, {"refinement_steps": 1}])
def test_the_photographic_method_refuses_stroke_options(option, photo, painting):
    with pytest.raises(InputError, match=next(iter(option))):
        run_method(photo, painting, "iterative-photo", **option)


def test_preserve_color_keeps_the_chroma(photo, painting):
    result = run_method(photo, painting, "compact", preserve_color=True)
    error = np.abs(rgb2ycbcr(np.asarray(result)) - rgb2ycbcr(np.asarray(photo)))
    assert error[..., 1:].max() < 1.5
    assert error[..., 0].mean() > 4


@pytest.mark.usefixtures("small_standard_size")
def test_refinement_lowers_the_style_loss_and_shows_progress(photo, painting, capsys):
    score = Scorer(photo, painting, torch.device("cpu"))
    before, after = (
        score(run_method(photo, painting, "iterative", refinement_steps=steps))["style loss"]
        for steps in (0, 8)
    )
    assert after < before
    assert "refining" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["iterative", "iterative-photo", "compact"])
def test_the_result_is_continuous_from_strength_zero(method, photo, painting):
    assert run_method(photo, painting, method, 0).tobytes() == photo.tobytes()
    assert compute_mean_error(run_method(photo, painting, method, 0.01), photo) < 1.5


def test_the_cascades_refiners_do_nothing_at_strength_zero(photo, painting):
    expected = run_method(photo, painting, "uncorrelated", 0)
    assert (
        compute_mean_error(run_method(photo, painting, "uncorrelated-cascade", 0), expected) < 0.1
    )


@pytest.mark.parametrize("method", ["iterative", "compact", "uncorrelated"])
def test_a_gray_style_gives_a_gray_result(method, photo, painting):
    assert np.ptp(np.asarray(run_method(photo, painting.convert("L"), method)), axis=2).max() <= 2


@pytest.mark.parametrize("method", [name for name in METHODS if name != "gatys"])
def test_a_single_color_gives_a_single_color(method, painting):
    content = np.full((32, 32, 3), 200, np.uint8)
    content[9, 9] += 1
    assert np.ptp(np.asarray(run_method(content, painting, method)), axis=(0, 1)).max() <= 1


def test_lst_reconstructs_an_image_that_is_its_own_style(photo):
    plain = gramstyle.load("plain")
    (features,) = plain.encode(to_tensor(photo), ["relu3_1"])
    expected = to_image(plain.get_decoder("relu3_1")(features))
    assert compute_mean_error(run_method(photo, photo, "lst"), expected) < 0.1


def test_noise_is_added_only_to_flat_areas():
    pixels = torch.full((1, 3, 64, 128), 0.5)
    pixels[..., :64] += 0.1 * (torch.arange(64) // 4 % 2)
    original = pixels.clone()
    add_noise_to_flat_areas(pixels, 0.01)
    assert torch.equal(pixels[..., :40], original[..., :40])
    assert 0.005 < (pixels - original)[..., 88:].std() < 0.02
