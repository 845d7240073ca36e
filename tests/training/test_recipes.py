"""What the recipes optimize, and the parts that they are built from."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import default_collate

import gramstyle
from gramstyle import InputError, losses, samples, vgg
from gramstyle.images import to_tensor
from gramstyle.networks import Autoencoder
from gramstyle.networks.kim import Uncorrelated
from gramstyle.networks.mirror import Plain
from gramstyle.networks.tensor_files import read_header, read_tensors
from gramstyle.training import RECIPES, Recipe, train
from gramstyle.training.crop_cache import GROUP_SIZE, get_crop_numbers
from gramstyle.training.data import CropSampler, PairDataset
from gramstyle.training.encoder_terms import compute_preactivations
from gramstyle.training.equivariance import compute_equivariance_loss
from gramstyle.training.image_terms import IMAGE_TERMS, EncodedBatch
from gramstyle.training.initialization import fit_decoder
from gramstyle.training.objectives import build_objective
from gramstyle.training.optimizers import ParameterUpdater
from gramstyle.training.rescaling import measure_scales
from gramstyle.training.soap import Soap
from gramstyle.training.targets import TargetEncoder

CPU = torch.device("cpu")


def encode_batch(recipe, output, content, style):
    return EncodedBatch(TargetEncoder(vgg.loss_network(CPU), recipe), [0], output, content, style)


@pytest.mark.parametrize("preset", ["paper", "default"])
@pytest.mark.parametrize(
    "names", [("chelsea", "van-gogh-starry-night"), ("great-wall", "hokusai-great-wave")]
)
def test_a_stylized_image_has_a_lower_total_loss_than_the_content(preset, names):
    recipe = RECIPES["uncorrelated"][preset]
    content, style = (to_tensor(samples.square(name, 128)) for name in names)
    term_weights = {term: weight for term, weight in recipe.weights.items() if term in IMAGE_TERMS}

    def compute_total(output):
        batch = encode_batch(recipe, output, content, style)
        terms = {term: IMAGE_TERMS[term](batch) for term in term_weights}
        return losses.total_loss(terms, term_weights)

    assert compute_total(gramstyle.load("adain")(content, style)) < compute_total(content)


def test_the_paper_preset_assembles_equation_4(photo, painting):
    content, style = to_tensor(photo), to_tensor(painting)
    model, loss_network = gramstyle.load("uncorrelated"), vgg.loss_network(CPU)
    output_maps, content_maps, style_maps = (
        [features[0].flatten(1).double().numpy() for features in loss_network(x, vgg.KIM_LAYERS)]
        for x in (model(content, style), content, style)
    )
    content_loss = np.mean((output_maps[2] - content_maps[2]) ** 2)
    layers = zip(output_maps, style_maps, strict=True)
    style_loss = sum(np.mean(((a @ a.T - b @ b.T) / a.shape[1]) ** 2) for a, b in layers) / 16
    correlation_sums = []
    for images in content, style:
        channels = model.encode(images)[0].flatten(1).double().numpy()
        active = channels[channels.std(1) > 0]
        correlation_sums.append(np.abs(np.corrcoef(active)).sum() - len(active))
    objective = build_objective(model, RECIPES["uncorrelated"]["paper"], CPU, torch.float32)
    terms = objective([0], content, style)
    assert terms["uncorrelation"].item() == pytest.approx(np.mean(correlation_sums), rel=0.01)
    expected = content_loss + 50 * style_loss + 0.01 * np.mean(correlation_sums)
    assert terms["total"].item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_kims_recipes_lower_the_correlation_and_keep_channels_active(
    preset, images, make_recipe, photo, tmp_path
):
    recipe = make_recipe("uncorrelated", preset, steps=8, warmup_steps=1)
    train("uncorrelated", images, images, tmp_path, recipe)
    before, after = (
        model.encode(to_tensor(photo))
        for model in (gramstyle.load("adain"), gramstyle.load("uncorrelated", tmp_path))
    )
    assert losses.uncorrelation_loss(after, after) < losses.uncorrelation_loss(before, before)
    assert losses.live_share(after, after) > 0.6


@pytest.mark.parametrize(
    "changes",
    [
        {"steps": 0},
        {"steps": 2.5},
        {"rate": -1},
        {"rate": math.nan},
        {"encoder_rate": -1e-3},
        {"crop": 40},
        {"resize": (256, 128)},
        {"recolour": 2},
        {"seed": -1},
        {"weights": {"style": -1}},
        {"weights": {"style": 0}},
    ],
)
def test_a_recipe_names_the_field_that_is_invalid(changes):
    with pytest.raises(InputError, match=f"^{next(iter(changes))}="):
        Recipe(**{"steps": 1} | changes)


def test_a_recipe_without_weights_takes_the_default_terms(images, tmp_path):
    path = train("compact", images, images, tmp_path, Recipe(steps=np.int64(1), crop=32))
    recorded = read_header(path)["history"][-1]["recipe"]
    assert recorded["weights"] == RECIPES["compact"]["default"].weights


@pytest.mark.parametrize("first_step", [0, 3])
def test_the_rate_warms_up_holds_and_decays(first_step):
    parameter = torch.nn.Parameter(torch.zeros(1))
    recipe = Recipe(steps=10, rate=2.0, warmup_steps=2, decay_fraction=0.4)
    updater, rates = ParameterUpdater({"bias": parameter}, recipe, first_step), []
    for _ in range(first_step, 10):
        rates.append(updater.optimizers[0].param_groups[0]["lr"])
        parameter.grad = torch.ones(1)
        updater.step()
    assert rates == pytest.approx([1, 2, 2, 2, 2, 2, 2, 1.5, 1, 0.5][first_step:])


@given(st.integers(1, 12), st.integers(0, 5))
def test_each_crop_is_used_in_reuse_different_pairs(reuse, group):
    indices = range(group * GROUP_SIZE * reuse, (group + 1) * GROUP_SIZE * reuse)
    pairs = {get_crop_numbers(index, reuse) for index in indices}
    assert len(pairs) == len(indices)
    expected = dict.fromkeys(range(group * GROUP_SIZE, (group + 1) * GROUP_SIZE), reuse)
    for crop_numbers in zip(*pairs, strict=True):
        assert Counter(crop_numbers) == expected


def test_cached_targets_belong_to_the_current_crops(images, make_recipe):
    recipe, loss_network = make_recipe("uncorrelated", reuse=2), vgg.loss_network(CPU)
    dataset, encoder = PairDataset(images, images, recipe), TargetEncoder(loss_network, recipe)
    for first_index in 0, GROUP_SIZE, 2 * GROUP_SIZE:
        indices = [first_index, first_index + 5]
        _, content, style = default_collate([dataset[index] for index in indices])
        actual = encoder.encode_batch(indices, content, content, style)
        expected = TargetEncoder(loss_network, recipe).encode_batch(
            indices, content, content, style
        )
        torch.testing.assert_close(actual, expected)
        # The output loses the same margin as the content.
        torch.testing.assert_close(actual[0]["relu3_3"], actual[1]["relu3_3"], rtol=1e-3, atol=1e-3)


def test_augmentations_apply_to_the_crops_that_they_name(images):
    recipe = Recipe(steps=1, crop=32, recolour=0)
    _, content, style = PairDataset(images, images, recipe)[0]
    assert torch.equal(PairDataset(images, None, replace(recipe, flip=1))[0][1], content.flip(2))
    assert torch.equal(PairDataset(images, None, replace(recipe, transpose=1))[0][1], content.mT)
    pair = PairDataset(images, images, replace(recipe, transpose=1))[0]
    assert torch.equal(pair[1], content) and torch.equal(pair[2], style.mT)
    pair = PairDataset(images, images, replace(recipe, style_recolor=1, grayscale=1))[0]
    assert torch.equal(pair[1], content) and not pair[2].std(0).any()


def test_unreadable_files_are_skipped_and_reported_once(tmp_path, photo, caplog, monkeypatch):
    monkeypatch.setattr("gramstyle.training.data.MAX_TRAINING_PIXELS", 10_000)
    (tmp_path / "corrupt.jpg").write_text("no")
    photo.resize((200, 200)).save(tmp_path / "oversized.png")
    recipe, generator = Recipe(steps=1, crop=32), np.random.default_rng(0)
    with pytest.raises(InputError, match="none of its images"):
        CropSampler(tmp_path, recipe).sample_crop(generator)
    caplog.clear()
    photo.save(tmp_path / "valid.png")
    sampler = CropSampler(tmp_path, recipe)
    assert all(sampler.sample_crop(generator).shape == (3, 32, 32) for _ in range(20))
    assert caplog.text.count("corrupt.jpg") == caplog.text.count("oversized.png") == 1


def test_equivariance_loss_detects_a_pattern_fixed_to_the_grid():
    class GridPattern(Autoencoder):
        def features(self, images):
            return [images]

        def decode(self, features, maps):
            return features[0] + maps[0] * (torch.arange(48) % 16 < 4)

    content, network = torch.rand(4, 3, 48, 48), GridPattern()
    without_pattern, with_pattern = (
        compute_equivariance_loss(network, maps, range(4), content, network.decode([content], maps))
        for maps in ([0.0], [0.5])
    )
    assert without_pattern < 0.008 and with_pattern > 0.03


def test_preactivations_are_the_encoders_output_before_its_relu(photo):
    model, images = gramstyle.load("uncorrelated"), to_tensor(photo)
    preactivations = compute_preactivations(model, images)
    assert preactivations.min() < 0
    torch.testing.assert_close(preactivations.relu(), model.encode(images), rtol=1e-4, atol=1e-4)


def test_soap_converges_faster_than_adam_on_correlated_inputs():
    mixing = torch.logspace(0, -1.5, 24)[:, None] * torch.linalg.qr(torch.randn(24, 24))[0]
    inputs, solution = torch.rand(500, 24) @ mixing, torch.randn(24, 24)

    def compute_final_error(optimizer_class):
        weight = torch.zeros(24, 24, requires_grad=True)
        optimizer = optimizer_class([weight], lr=0.3)
        for _ in range(200):
            optimizer.zero_grad()
            (inputs @ (weight - solution).T).square().mean().backward()
            optimizer.step()
        return (weight - solution).norm()

    assert compute_final_error(Soap) < 0.7 * compute_final_error(torch.optim.Adam)


def test_least_squares_alone_gives_a_decoder(images, photo):
    model = Uncorrelated("relu1_2")
    model.initialize(torch.Generator().manual_seed(0))
    sampler = CropSampler(images, Recipe(steps=1, crop=32, resize=(64, 64)))
    fit_decoder(model.encoder, model.decoder, sampler, 32)
    image = to_tensor(photo)
    assert (model.decoder(model.encode(image)) - image).abs().mean() < 0.1


def test_least_squares_uses_the_color_channels_of_plain(images, photo):
    image, errors = to_tensor(photo), []
    sampler = CropSampler(images, Recipe(steps=1, crop=32, resize=(64, 64)))
    for color_gain in 0.0, 20.0:
        model = Plain(color_gain)
        decoder = model.get_decoder("relu2_1")
        fit_decoder(model.encoder, decoder, sampler, 32, color_gain)
        errors.append((decoder(*model.encode(image, ["relu2_1"])) - image).abs().mean())
    assert errors[1] < errors[0]


def test_measured_scales_give_unit_mean_activations(images, tmp_path):
    measure_scales(images, tmp_path / "scales.safetensors", crops=4)
    scales = {k: v.float() for k, v in read_tensors(tmp_path / "scales.safetensors")[0].items()}
    sampler = CropSampler(images, Recipe(steps=1, crop=128, recolour=0))
    generator = np.random.default_rng(0)
    crops = torch.stack([sampler.sample_crop(generator) for _ in range(4)])
    (features,) = vgg.Vgg("relu2_1").load_pretrained(scales)(crops, ["relu2_1"])
    assert features.mean((0, 2, 3)).median().item() == pytest.approx(1, abs=0.01)
