from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from safetensors import safe_open
from safetensors.torch import save_file
from scipy import ndimage
from torchmetrics.functional.image import lpips
from torchvision.models.vgg import cfgs, make_layers
from torchvision.transforms.functional import normalize, to_tensor

from gramstyle import InputError, metrics, vgg
from gramstyle.metrics import METRICS, Scorer, backbones
from gramstyle.metrics.scorer import compute_self_similarity


@pytest.fixture(scope="module")
def result(photo, painting):
    return Image.blend(photo, painting, 0.4)


@pytest.fixture(scope="module")
def scorer(photo, painting):
    return Scorer(photo, painting, "cpu")


@pytest.fixture(scope="module")
def scores(scorer, result):
    return scorer.compute_scores(result)


@pytest.fixture(scope="module")
def torchvision_vgg():
    layers = make_layers(cfgs["D"])
    with safe_open(vgg.get_weights_path(), "pt") as file:
        layers.load_state_dict({k: file.get_tensor(f"features.{k}") for k in layers.state_dict()})
    return layers.requires_grad_(False)


def test_ssim_and_structure_follow_matlabs_definition(photo):
    blurred = photo.filter(ImageFilter.GaussianBlur(1.5))
    x, y = (np.asarray(image) @ [0.2125, 0.7154, 0.0721] / 255 for image in (photo, blurred))
    kernel = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)
    window = np.outer(kernel, kernel) / kernel.sum() ** 2
    mx, my, xx, yy, xy = (
        ndimage.correlate(z, window, mode="nearest") for z in (x, y, x * x, y * y, x * y)
    )
    vx, vy, cov = xx - mx**2, yy - my**2, xy - mx * my
    ssim = (2 * mx * my + 1e-4) * (2 * cov + 9e-4) / (mx**2 + my**2 + 1e-4) / (vx + vy + 9e-4)
    structure = (cov + 4.5e-4) / (np.sqrt(np.abs(vx * vy)) + 4.5e-4)
    distortion = metrics.compute_distortion(photo, blurred)
    assert distortion["SSIM"] == pytest.approx(ssim.mean())
    assert distortion["structure"] == pytest.approx(structure.mean())


def test_fsim_decreases_with_distortion(photo):
    distorted = [Image.blend(photo, photo.rotate(90), alpha) for alpha in (0, 0.3, 0.9)]
    values = [metrics.compute_fsim(photo, image) for image in distorted]
    assert values[0] == pytest.approx(1) and values[0] > values[1] > values[2]


def test_vgg_metrics_match_torchvision(photo, painting, result, scores, torchvision_vgg):
    def extract_features(image):
        batch = normalize(to_tensor(image), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None]
        return [
            torchvision_vgg[:end](batch)[0].flatten(1).double().numpy() for end in (4, 9, 16, 23)
        ]

    features = [extract_features(image) for image in (photo, painting, result)]
    grams = [[f @ f.T / f.shape[1] for f in layers] for layers in features]
    layers = list(zip(*grams, strict=True))
    content, output = features[0][2], features[2][2]
    correlations = [
        np.corrcoef(x, y)[0, 1] if x.std() and y.std() else 0
        for x, y in zip(content, output, strict=True)
    ]
    expected = {
        "content_loss": np.mean((output - content) ** 2),
        "content_correlation": np.mean(correlations),
        "gram_loss": sum(np.mean((r - s) ** 2) for _, s, r in layers),
        "gram_ratio": np.mean(
            [np.linalg.norm(r - s) / np.linalg.norm(c - s) for c, s, r in layers]
        ),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_lpips_matches_torchmetrics(photo, result, scores, torchvision_vgg, monkeypatch):
    monkeypatch.setattr(lpips, "_get_tv_model_features", lambda *_: torchvision_vgg)
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))
    expected = lpips.learned_perceptual_image_patch_similarity(
        to_tensor(photo)[None], to_tensor(result)[None], "vgg", normalize=True
    )
    assert scores["lpips"] == pytest.approx(float(expected), rel=1e-3)


def test_color_distance_of_two_colors_is_half_their_cielab_distance():
    # The mean of |d . u| over unit vectors u in three dimensions is |d| / 2.
    red, blue = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
    distance = np.linalg.norm(np.subtract([53.24, 80.09, 67.20], [32.30, 79.19, -107.86]))
    scores = Scorer(red, blue, "cpu").compute_scores(red, ["color_swd"])
    assert scores["color_swd"] == pytest.approx(distance / 2, rel=0.15)


def test_dino_scores_match_an_independent_implementation(scores):
    # Recorded from a DINOv2 forward pass written directly on the checkpoint's tensors.
    assert scores["texture_gain"] == pytest.approx(0.1153, abs=2e-3)
    assert scores["self_similarity"] == pytest.approx(0.7350, abs=2e-3)


@given(st.integers(3, 30), st.integers(2, 8), st.integers(0, 1000))
def test_self_similarity_is_the_correlation_of_the_full_matrices(count, channel_count, seed):
    a, b = np.random.default_rng(seed).normal(0.5, 1, (2, count, channel_count))
    expected = np.corrcoef((a @ a.T).ravel(), (b @ b.T).ravel())[0, 1]
    assert float(compute_self_similarity(torch.tensor(a), torch.tensor(b))) == pytest.approx(
        expected
    )


def test_scores_of_the_inputs_themselves(scorer, photo, painting):
    expected = {"content_loss": 0, "lpips": 0, "texture_gain": 0, "gram_ratio": 1}
    expected |= dict.fromkeys(["ssim", "structure_index", "fsim", "self_similarity"], 1)
    assert scorer.compute_scores(photo, expected) == pytest.approx(expected, abs=1e-4)
    expected = {"gram_loss": 0, "gram_ratio": 0, "color_swd": 0, "texture_gain": 1}
    assert scorer.compute_scores(painting, expected) == pytest.approx(expected, abs=1e-4)


def test_ratios_are_nan_if_the_content_is_the_style(photo, result):
    scores = Scorer(photo, photo, "cpu").compute_scores(result, ["gram_ratio", "texture_gain"])
    assert np.isnan(list(scores.values())).all()


def test_scorer_takes_paths_arrays_and_other_sizes(tmp_path, photo, painting, result, scorer):
    photo.save(tmp_path / "photo.png")
    other_scorer = Scorer(tmp_path / "photo.png", np.asarray(painting), torch.device("cpu"))
    assert other_scorer(result) == pytest.approx(scorer(result))
    enlarged = result.resize((256, 256), Image.Resampling.LANCZOS)
    assert scorer(enlarged) == pytest.approx(scorer(result), abs=0.03)
    with pytest.raises(InputError, match=r"100 x 50 pixels.*aspect ratio"):
        scorer(result.resize((100, 50)))
    with pytest.raises(InputError, match="unknown metric 'fid'"):
        scorer.compute_scores(result, ["fid"])


def test_scores_ignore_the_callers_autocast(photo, painting, result, scores):
    with torch.autocast("cpu", torch.bfloat16):
        assert Scorer(photo, painting, "cpu").compute_scores(result) == pytest.approx(scores)


def test_lpips_names_the_layers_missing_from_a_partial_vgg16(tmp_path, monkeypatch):
    save_file({"features.0.bias": torch.zeros(64)}, tmp_path / "partial.safetensors")
    monkeypatch.setenv("GRAMSTYLE_VGG16", str(tmp_path / "partial.safetensors"))
    with pytest.raises(InputError, match=r"lpips needs VGG16's features\.24"):
        backbones.load_block5_weights(torch.device("meta"))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
def test_gpu_scores_match_the_cpus(photo, painting, result, scores):
    scorer = Scorer(photo, painting)
    assert scorer.device.type != "cpu"
    assert scorer.compute_scores(result, METRICS) == pytest.approx(scores, rel=2e-3, abs=1e-4)


def test_bootstrap_interval_matches_the_normal_approximation():
    values = np.random.default_rng(0).normal(3, 2, 400)
    table = pd.DataFrame({"method": ["b"] * 401 + ["a"], "ssim": [*values, np.nan, 7]})
    summary = metrics.summarize_scores(table)["ssim"]
    half_width = 1.96 * values.std() / 20
    expected = values.mean() + np.array([0, -half_width, half_width])
    assert list(summary.index) == ["b", "a"]
    assert summary.loc["b"].to_numpy() == pytest.approx(expected, abs=0.05 * half_width)
    assert summary.loc["a"].to_numpy() == pytest.approx([7, np.nan, np.nan], nan_ok=True)
