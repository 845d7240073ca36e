"""Properties of every method's result, through `stylize`."""

import numpy as np
import pytest
import torch
from helpers import HALVES, compute_mean_error, run_method
from PIL import Image

import gramstyle
from gramstyle import Style, samples
from gramstyle.affine import Affine
from gramstyle.images import to_image, to_tensor
from gramstyle.methods import METHODS
from gramstyle.methods.single_pass import add_dither
from gramstyle.metrics import Scorer
from gramstyle.networks.compact import Compact
from gramstyle.networks.kim import strongest_channels
from gramstyle.pipeline import tiling

TILED_METHODS = [name for name in METHODS if name not in ("gatys", "swap", "avatar")]


def fit_model(name, content, style):
    """Return the model, both images' features and the first map."""
    model = gramstyle.load(name)
    features = [model.features(to_tensor(image)) for image in (content, style)]
    return model, *features, model.fit(*map(model.measure, features))[0]


@pytest.mark.parametrize("method", METHODS)
def test_the_style_loss_falls_and_the_result_is_deterministic(method):
    content = samples.square("golden-temple-day", 96)
    style = samples.square("van-gogh-cafe-terrace", 96)
    score, result = Scorer(content, style, torch.device("cpu")), run_method(content, style, method)
    assert score(result)["style loss"] < score(content)["style loss"]
    assert result == run_method(content, style, method)


@pytest.mark.parametrize("method", METHODS)
def test_stock_torch_gives_the_same_result(method, photo, painting):
    options = {"steps": 1} if method == "gatys" else {}  # later Adam steps amplify rounding
    fast, stock = (
        run_method(photo, painting, method, accelerate=a, **options) for a in (True, False)
    )
    assert compute_mean_error(fast, stock) < 0.1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [(16, 16), (131, 17)])
def test_the_result_has_the_contents_size(method, size, photo, painting):
    assert run_method(photo.resize(size), painting.resize((19, 40)), method).size == size


@pytest.mark.parametrize("method", METHODS)
def test_constant_images_give_bounded_results(method, photo, painting):
    constant = Image.new("RGB", (48, 48), (120, 130, 140))
    assert 20 < np.mean(run_method(constant, painting, method)) < 235
    assert np.asarray(run_method(photo, constant, method)).std() < np.asarray(photo).std()


@pytest.mark.parametrize("method", [name for name in METHODS if name != "gatys"])
def test_the_change_increases_with_strength(method, photo, painting):
    none, half, full = (run_method(photo, painting, method, strength) for strength in (0, 0.5, 1))
    assert 0 < compute_mean_error(none, half) < compute_mean_error(none, full)


def test_inactive_channels_are_kept_at_partial_strength(photo, painting):
    model, content_features, _, affine = fit_model("uncorrelated", photo, painting)
    expected = to_image(model.decode(content_features, [affine.weakened(0.3)]))
    assert compute_mean_error(run_method(photo, painting, "uncorrelated", 0.3), expected) < 0.05


def test_elimination_slices_the_layers_and_equals_zeroing(photo, painting):
    model, content_features, style_features, affine = fit_model("uncorrelated", photo, painting)
    magnitudes = style_features[0][0].flatten(1).square().mean(1).sqrt()
    channels = strongest_channels(magnitudes, 0.8)
    assert magnitudes[channels[:-1]].sum() < 0.8 * magnitudes.sum() <= magnitudes[channels].sum()
    assert model.select_channels(channels).encode(to_tensor(photo)).shape[1] == len(channels) < 256
    is_kept = torch.isin(torch.arange(256), channels)
    zeroed = Affine(affine.matrix * is_kept, affine.offset * is_kept)
    expected = to_image(model.decode(content_features, [zeroed]))
    assert (
        compute_mean_error(run_method(photo, painting, "uncorrelated", keep=0.8), expected) < 0.05
    )


@pytest.mark.parametrize(("index", "method"), list(enumerate(TILED_METHODS)))
def test_tiles_give_the_untiled_result(index, method, painting, monkeypatch):
    content = samples.square("colosseum-day", 336).crop((0, 150, 330, 198))
    labels = np.array([[0, 1, 0, 1, 1, 1, 1, 1], [1, 0, 1, 1, 1, 1, 1, 1]])
    if index % 2:
        content, labels = content.transpose(Image.Transpose.TRANSPOSE), labels.T
    masks = {"content_mask": labels, "style_mask": HALVES}
    expected, plan_tiles = run_method(content, painting, method, **masks), tiling.plan_tiles
    assert len(plan_tiles(torch.zeros(1, 3, 48, 336), 96, 8, 64)) == 4
    monkeypatch.setattr(tiling, "CACHE_BYTES", 1 << 20)
    monkeypatch.setattr(tiling, "plan_tiles", lambda x, _, *geometry: plan_tiles(x, 96, *geometry))
    actual = run_method(content, painting, method, **masks)
    assert np.abs(np.asarray(actual, int) - np.asarray(expected)).max() <= 1


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.mixing])
def test_a_mixture_lies_between_its_styles(method, photo, painting, other_painting):
    styles = [painting, other_painting]
    first, second = (run_method(photo, style, method) for style in styles)
    assert run_method(photo, styles, method, style_weights=[3, 0]) == first
    assert np.mean(first) < np.mean(run_method(photo, styles, method)) < np.mean(second)


def test_lst_is_low_rank_and_matches_the_styles_mean(photo, painting):
    _, content_features, style_features, affine = fit_model("lst", photo, painting)
    assert torch.linalg.matrix_rank(affine.matrix[0]) <= 32
    actual = affine(content_features[0]).mean((2, 3))
    assert torch.allclose(actual, style_features[0].mean((2, 3)), atol=1e-3)


def test_compact_adds_no_pattern_to_a_constant_area(painting):
    content = np.full((384, 384, 3), (110, 160, 220), np.uint8)
    content[-32:] = np.tile(painting, (1, 6, 1))[:32]
    result = np.asarray(run_method(content, painting, "compact"))
    assert np.ptp(result[:192], axis=(0, 1)).max() <= 1


def test_dither_is_added_only_where_the_image_varies():
    pixels = torch.full((1, 3, 64, 256), 0.5)
    pixels[..., :64] += (torch.arange(64) // 8 % 2) * 2 / 255
    original = pixels.clone()
    add_dither(pixels, 1.5 / 255)
    assert 255 * (pixels - original)[..., :48].std() == pytest.approx(1.5, rel=0.1)
    assert torch.equal(pixels[..., 112:], original[..., 112:])


def test_compact_preserves_an_image_that_is_its_own_style(photo, painting):
    assert compute_mean_error(run_method(photo, photo, "compact"), photo) < 0.1
    large = samples.square("eiffel-tower-day", 640)
    assert compute_mean_error(run_method(large, large, "compact"), large) < 4
    assert run_method(photo, painting, "compact", strength=0).tobytes() == photo.tobytes()


def test_a_style_is_encoded_once(photo, painting, monkeypatch):
    style, extract_features, widths = Style(painting.resize((80, 80))), Compact.features, []

    def record_width(model, images):
        widths.append(images.shape[3])
        return extract_features(model, images)

    monkeypatch.setattr(Compact, "features", record_width)
    assert run_method(photo, style, "compact") == run_method(photo, style, "compact")
    assert widths == [80, 64, 64]


def test_style_size_sets_the_working_scale(painting):
    assert Style(painting.resize((2000, 1000))).image.size == (1024, 512)
    assert Style(painting).image.size == (64, 64)
    assert Style(painting, 200).image.size == (200, 200)


def test_transparent_pixels_have_no_influence(photo, painting):
    def hide_left_half(image, hidden_color):
        rgba = np.dstack([image, 255 * HALVES]).astype(np.uint8)
        rgba[:, :32, :3] = hidden_color
        return rgba

    red, blue = (
        run_method(hide_left_half(photo, color), hide_left_half(painting, color), "compact")
        for color in ([255, 0, 0], [0, 0, 255])
    )
    assert red == blue
    assert np.array_equal(red.getchannel("A"), 255 * HALVES)
    style = samples.square("van-gogh-cafe-terrace", 384)
    expected = run_method(photo, style.crop((192, 0, 384, 384)), "compact")
    half_hidden = np.dstack([style, 255 * np.kron(HALVES, np.ones((6, 6)))]).astype(np.uint8)
    errors = [
        compute_mean_error(run_method(photo, s, "compact"), expected) for s in (half_hidden, style)
    ]
    assert errors[0] < errors[1] / 3
