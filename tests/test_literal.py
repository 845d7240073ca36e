"""The literal algorithms against autograd and NumPy, and the library against them."""

import numpy as np
import pytest
import torch
from helpers import compute_mean_error, run_method
from hypothesis import given
from hypothesis import strategies as st

import gramstyle
from gramstyle import losses, vgg
from gramstyle.images import to_image, to_tensor
from gramstyle.literal import chiu, gatys, kim


@given(st.integers(0, 10_000), st.floats(0.1, 1e4))
def test_chiu_eq_5_is_the_gradient_of_eq_4(seed, lam):
    start, features, style = torch.randn(3, 5, 60, generator=torch.manual_seed(seed)).double()
    arguments = features.requires_grad_(), start, chiu.compute_gram(style), lam
    (expected,) = torch.autograd.grad(chiu.compute_objective(*arguments), features)
    assert torch.allclose(chiu.gradient(*arguments), expected)


@torch.no_grad()
def test_iterative_paper_is_the_literal_cascade(photo, painting):
    options = {"n_upd": 6, "n_iter": 2, "eta": 0.01, "lambdas": (30, 3, 0.3, 0.03)}
    pair = to_tensor(photo), to_tensor(painting)
    expected = to_image(chiu.stylize_image(gramstyle.load("plain"), *pair, **options))
    actual = run_method(photo, painting, "iterative-paper", guard=False, **options)
    assert compute_mean_error(actual, expected) < 0.05
    untransformed = run_method(photo, painting, "iterative-paper", **options | {"n_upd": 0})
    assert compute_mean_error(untransformed, expected) > 3


@torch.no_grad()
def test_nonlinear_mixing_is_chiu_eq_8(photo, painting, other_painting):
    plain, options = gramstyle.load("plain"), {"n_upd": 10, "n_iter": 1, "lambdas": (40, 0, 0, 0)}
    second_style = chiu.encode_levels(plain, to_tensor(other_painting), ["relu1_1"])[0][0].flatten(
        1
    )

    def transform(start, style, lam, n_upd, eta):
        if not lam:
            return start
        return chiu.iterate_mixed(start, [style, second_style], [30, 10], n_upd, eta)

    pair = to_tensor(photo), to_tensor(painting)
    expected = to_image(chiu.stylize_image(plain, *pair, transform=transform, **options))
    styles = [painting, other_painting]
    actual = run_method(
        photo, styles, "iterative-paper", style_weights=[3, 1], guard=False, **options
    )
    assert compute_mean_error(actual, expected) < 0.05


@torch.no_grad()
def test_uncorrelated_is_the_literal_network(photo, painting):
    model, pair = gramstyle.load("uncorrelated"), (to_tensor(photo), to_tensor(painting))
    expected = to_image(kim.stylize_image(model, *pair))
    assert compute_mean_error(run_method(photo, painting, "uncorrelated"), expected) < 0.05
    assert compute_mean_error(to_image(model(*pair)), expected) < 0.05


def test_kim_eq_2_3_and_5_against_numpy():
    content, style = torch.randn(2, 4, 50).double()
    off_diagonal_sums = [np.abs(np.corrcoef(x)).sum() - 4 for x in (content, style)]
    np.testing.assert_allclose(kim.compute_correlation(content), np.corrcoef(content))
    assert kim.compute_uncorrelation_loss(content, style) == pytest.approx(
        np.mean(off_diagonal_sums)
    )
    content[0] = 0
    assert kim.compute_active_fraction(content, style) == pytest.approx(7 / 8)


@torch.no_grad()
def test_the_librarys_losses_assemble_to_kim_eq_4(photo, painting):
    model, loss_network = gramstyle.load("adain"), vgg.loss_network(torch.device("cpu"))
    pair = to_tensor(photo), to_tensor(painting)
    output, content, style = (loss_network(x, vgg.KIM_LAYERS) for x in (model(*pair), *pair))
    terms = [
        losses.content_loss(output[2], content[2]),
        losses.style_loss([*map(losses.gram, output)], [*map(losses.gram, style)]),
        256 * losses.uncorrelation_loss(*map(model.encode, pair)),  # it is divided by C
    ]
    for actual, weights in zip(terms, torch.eye(3).tolist(), strict=True):
        expected = kim.compute_total_loss(model, loss_network, *pair, weights)
        assert float(actual) == pytest.approx(float(expected), rel=1e-3)


def test_gatys_lowers_chiu_eq_1(photo, painting):
    encoder = gramstyle.load("plain").encoder
    content, style = (to_tensor(image.resize((32, 32))) for image in (photo, painting))
    targets = (
        gatys.extract_statistics(encoder, content)[0],
        gatys.extract_statistics(encoder, style)[1],
    )
    result = gatys.stylize_image(encoder, content, style, 10, (1, 1, 1, 1))
    before, after = (
        gatys.compute_objective(encoder, x, *targets, (1, 1, 1, 1)) for x in (content, result)
    )
    assert after < 0.7 * before
