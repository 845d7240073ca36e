import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gramstyle import losses
from gramstyle.moments import Moments
from gramstyle.training import Recipe, encoder_terms, texture_losses


@given(st.integers(2, 9), st.integers(2, 9), st.floats(1e-3, 1e3))
def test_correlation_matches_numpy(channel_count, side, scale):
    features = scale * torch.rand(2, channel_count, side, side + 1, dtype=torch.float64)
    for actual, feature_map in zip(losses.correlation(features), features, strict=True):
        np.testing.assert_allclose(actual, np.corrcoef(feature_map.flatten(1)), atol=1e-9)


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_a_constant_channel_has_zero_correlation_and_finite_gradients(value):
    features = torch.rand(1, 4, 7, 7)
    features[:, 2] = value
    r = losses.correlation(features.requires_grad_())
    assert not r[0, 2].any() and not r[0, :, 2].any()
    assert torch.autograd.grad(losses.off_diagonal(r), features)[0].isfinite().all()
    assert losses.live_share(features, torch.rand(1, 4, 7, 7)).item() == pytest.approx(7 / 8)


def test_silence_loss_raises_only_inactive_channels_and_only_below_its_minimum():
    features, thresholds = torch.rand(1, 10, 4, 4), torch.randn(10, requires_grad=True)
    features[:, 2:] = 0
    loss = losses.silence_loss(features, thresholds, least=0.3)
    (gradient,) = torch.autograd.grad(loss, thresholds)
    assert loss.item() == pytest.approx(0.1, abs=1e-6)
    assert not gradient[:2].any() and (gradient[2:] < 0).all()
    assert losses.silence_loss(features, thresholds, least=0.1) == 0


def test_uncorrelation_loss_counts_negative_correlations():
    channel = torch.rand(1, 1, 8, 8)
    opposite, equal = torch.cat([channel, -channel], 1), torch.cat([channel] * 3, 1)
    assert losses.uncorrelation_loss(opposite, equal).item() == pytest.approx((1 + 2) / 2)
    assert losses.uncorrelation_loss(equal, equal, per_channel=False).item() == pytest.approx(6)


def test_content_style_and_total_losses_have_the_first_authors_normalization():
    output, target = torch.rand(2, 1, 3, 4, 5).double()
    grams = [x.reshape(3, 20) @ x.reshape(3, 20).T / 20 for x in (output, target)]
    terms = {
        "content": losses.content_loss(output, target),
        "style": losses.style_loss([losses.gram(output)] * 2, [losses.gram(target)] * 2),
    }
    expected = (output - target).square().mean() + 50 * 2 * (
        grams[0] - grams[1]
    ).square().mean() / 16
    assert torch.isclose(losses.total_loss(terms, {"content": 1, "style": 50}), expected)


def test_structure_loss_ignores_contrast_and_palette_loss_ignores_layout():
    features, image = 20 * torch.rand(1, 4, 9, 9), torch.rand(1, 3, 10, 10)
    assert losses.structure_loss(features / 2 + 3, features) < 0.01
    assert losses.structure_loss(features.flip(3), features) > 0.5
    assert losses.palette_loss(image.flip(2), image) < 1e-6
    assert losses.palette_loss(image * torch.tensor([1, 0.2, 1])[:, None, None], image) > 0.1


def test_losses_stay_in_float32_under_autocast():
    output, style = torch.rand(2, 1, 3, 12, 12)
    expected = losses.gram(output), losses.palette_loss(output, style), losses.correlation(output)
    with torch.autocast("cpu", torch.bfloat16):
        actual = losses.gram(output), losses.palette_loss(output, style), losses.correlation(output)
    torch.testing.assert_close(actual, expected)


def test_nearest_neighbor_loss_matches_scipy():
    output, style = torch.rand(1, 6, 4, 5), torch.rand(1, 6, 3, 3)
    output_rows, style_rows = (x[0].flatten(1).T.numpy() for x in (output, style))
    center = style_rows.mean(0)
    distances = cdist(output_rows - center, style_rows - center, "cosine")
    expected = (distances.min(0).mean() + distances.min(1).mean()) / 2
    actual = texture_losses.compute_nearest_neighbor_loss(output, style)
    assert actual.item() == pytest.approx(expected, abs=1e-5)


def test_self_similarity_ignores_a_rotation_of_the_channels_but_not_the_layout():
    content, rotation = torch.rand(1, 8, 8, 8), torch.linalg.qr(torch.randn(8, 8))[0]
    rotated = 3 * torch.einsum("dc,nchw->ndhw", rotation, content) + 1
    assert texture_losses.compute_self_similarity_loss(rotated, content) < 1e-4
    assert texture_losses.compute_self_similarity_loss(content.flip(3), content) > 0.5


@given(st.integers(4, 64), st.floats(0.1, 100))
def test_precision_is_the_regularized_inverse(channel_count, scale):
    moments = Moments.of(scale * torch.rand(1, channel_count, 6, 6))
    covariance = moments.covariance[0].double().numpy()
    ridge = covariance.diagonal().mean() + 1e-3
    product = texture_losses.compute_precision(moments)[0].numpy() @ (
        covariance + ridge * np.eye(channel_count)
    )
    np.testing.assert_allclose(product, np.eye(channel_count), atol=1e-3)


def test_covariance_loss_prefers_another_sample_of_the_style_to_a_faded_or_different_one():
    mixing, other_mixing = torch.randn(2, 8, 8)

    def sample_moments(matrix):
        return Moments.of((matrix @ torch.randn(8, 400)).reshape(1, 8, 20, 20))

    style = sample_moments(mixing)
    precision = texture_losses.compute_precision(style)
    same, faded, different = (
        texture_losses.compute_covariance_loss(sample_moments(matrix), style, precision)
        for matrix in (mixing, mixing / 2, other_mixing)
    )
    assert 1.5 * same < min(faded, different)


@pytest.mark.parametrize(("progress", "limit"), [(0, 8), (0.25, 4), (0.5, 2), (0.9, 2)])
def test_the_correlation_limit_falls_geometrically_and_is_one_sided(progress, limit):
    features = torch.rand(2, 1, 8, 8).expand(2, 3, 8, 8)  # Six pairs with r = 1.
    recipe = Recipe(steps=1, correlation_limits=(8, 2))
    terms = encoder_terms.compute_correlation_terms([features], recipe, progress)
    expected = {"correlation_sum": 6, "uncorrelation": 2, "D": 1}
    expected["uncorrelation_excess"] = max(0, np.log(6 / limit)) ** 2
    assert {name: terms[name].item() for name in expected} == pytest.approx(expected, abs=1e-4)


def test_activity_shortfall_raises_inactive_channels():
    noise, biases = torch.randn(1, 4, 6, 6), torch.tensor([0.0, -3.5, -3.5, -3.5]).requires_grad_()
    preactivations = noise.clamp_max(3) + biases[:, None, None]
    loss = encoder_terms.compute_activity_shortfall(preactivations, 0.5)
    assert loss.item() == pytest.approx((0.5 - 0.25) ** 2)
    assert (torch.autograd.grad(loss, biases)[0][1:] < 0).all()
    assert encoder_terms.compute_activity_shortfall(preactivations, 0.25) == 0
