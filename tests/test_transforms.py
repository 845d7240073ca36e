"""Moments, transforms and the iteration, against NumPy, SciPy and the literal forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from scipy.optimize import minimize_scalar

from gramstyle import InputError, iterative, literal, transforms
from gramstyle.methods.palette import add_upsampled
from gramstyle.methods.patches import swap_patches
from gramstyle.moments import Moments
from gramstyle.pipeline.smoothing import apply_guided_filter

seeds = st.integers(0, 10_000)


def create_features(seed, positions=60, channels=5):
    generator = torch.Generator().manual_seed(seed)
    mixing = torch.eye(channels) + 0.2 * torch.randn(channels, channels, generator=generator)
    points = mixing @ torch.randn(channels, positions, generator=generator) + 1
    return points.double()[None, :, None]


def to_matrix(features):
    return features[0, :, 0]


@given(seeds, st.integers(1, 59), st.booleans())
def test_moments_add_up_and_match_numpy(seed, split_index, diagonal):
    x, weights = create_features(seed), torch.rand(1, 1, 1, 60).double()
    a, b = (
        Moments.of(x[..., s], weights[..., s], diagonal=diagonal)
        for s in (slice(split_index), slice(split_index, 60))
    )
    expected = np.cov(to_matrix(x), aweights=weights.flatten(), ddof=0)
    np.testing.assert_allclose((a + b).covariance[0], expected.diagonal() if diagonal else expected)
    np.testing.assert_allclose((a + b).mean[0], np.average(to_matrix(x), 1, weights.flatten()))


@given(seeds)
def test_closed_form_transforms(seed):
    content, style = create_features(seed), create_features(seed + 1, 80)
    c, s = Moments.of(content), Moments.of(style)
    transformed = to_matrix(transforms.adain(c, s, ridge=0)(content))
    np.testing.assert_allclose(transformed.mean(1), to_matrix(style).mean(1))
    np.testing.assert_allclose(
        transformed.var(1, correction=0), to_matrix(style).var(1, correction=0)
    )
    expected = sqrtm(s.covariance[0]) @ np.linalg.inv(sqrtm(c.covariance[0]))
    np.testing.assert_allclose(transforms.wct(c, s, ridge=0).matrix[0], expected, atol=1e-6)
    transport = transforms.transport(c, s, ridge=0)
    np.testing.assert_allclose(Moments.of(transport(content)).covariance, s.covariance, atol=1e-6)
    np.testing.assert_allclose(transport.matrix, transport.matrix.mT, atol=1e-6)


@given(seeds, st.integers(1, 3), st.integers(1, 3))
def test_color_transport_matches_scipy_at_every_rank(seed, content_rank, style_rank):
    content, style = create_features(seed, channels=3), create_features(seed + 1, channels=3)
    content[:, content_rank:], style[:, style_rank:] = content[:, :1], style[:, :1]
    moments = Moments.of(content), Moments.of(style)
    floor = float(transforms.noise_floor(*moments, 1e-3))
    root = sqrtm(moments[0].covariance[0].numpy() + floor * np.eye(3))
    values, vectors = np.linalg.eigh(root @ moments[1].covariance[0].numpy() @ root)
    inverse = np.linalg.inv(root)
    expected = inverse @ (vectors * values.clip(0) ** 0.5) @ vectors.T @ inverse
    error = transforms.transport(*moments).matrix[0].numpy() - expected
    assert np.abs(error @ root).max() < 1e-3  # in the units of the transformed colors


@given(st.sampled_from([1, 2, 8]), st.integers(2, 23), st.integers(2, 23))
def test_a_color_shift_is_upsampled_bilinearly(factor, height, width):
    shift = torch.randn(1, 3, height, width)
    pixels = torch.randn(1, factor * height, factor * width, 3).permute(0, 3, 1, 2)
    expected = pixels + torch.nn.functional.interpolate(shift, None, factor, "bilinear")
    add_upsampled(pixels, shift, factor)
    torch.testing.assert_close(pixels, expected)


@given(seeds, st.integers(0, 30), st.booleans())
def test_the_small_matrix_form_is_the_literal_one(seed, n_upd, guard):
    content, style = create_features(seed), create_features(seed + 1, 45)
    affine = iterative.paper_transform(
        Moments.of(content), Moments.of(style), 30, n_upd, 0.01, guard
    )
    assert torch.allclose(
        to_matrix(affine(content)),
        literal.iterate(to_matrix(content), to_matrix(style), 30, n_upd, 0.01),
    )


@given(seeds, st.integers(-3, 8), st.sampled_from([None, 0.01, 1.0]), st.sampled_from([3, 60]))
def test_the_objective_never_rises(seed, exponent, eta, positions):
    start, target = (
        Moments.of(10 * create_features(seed + k, positions).float()).gram for k in (0, 1)
    )
    problem = start, target, torch.tensor([10.0**exponent])
    values = torch.cat(
        [iterative.objective(a, *problem) for a in iterative.descend(*problem, 15, eta)]
    )
    assert values.isfinite().all() and values[-1] < values[0]
    assert (values.diff() <= 1e-5 * values[0]).all()


@given(seeds)
def test_line_search_is_as_good_as_scipys(seed):
    problem = (
        Moments.of(create_features(seed)).gram,
        Moments.of(create_features(seed + 1)).gram,
        torch.ones(1).double(),
    )
    before, after = iterative.descend(*problem, 1, None)

    def evaluate_objective(t):
        return iterative.objective(before.lerp(after, t), *problem).item()

    best = minimize_scalar(evaluate_objective, bounds=(0, 2)).fun
    assert evaluate_objective(0) - evaluate_objective(1) > 0.99 * (evaluate_objective(0) - best)


def test_divergence_without_the_guard_names_its_cause():
    with pytest.raises(InputError, match=r"diverged.*lambda = 1e\+06"):
        iterative.paper_transform(
            Moments.of(create_features(0)), Moments.of(create_features(1)), 1e6, 20, 0.01, False
        )


@given(seeds, st.floats(0.01, 100))
def test_the_centered_transform_ignores_size_and_scale(seed, scale):
    content, style = create_features(seed), create_features(seed + 1)
    small = iterative.centred_transform(Moments.of(content), Moments.of(style), 10, 5)
    big = Moments.of(scale * content.repeat(1, 1, 50, 1)), Moments.of(scale * style)
    assert torch.allclose(iterative.centred_transform(*big, 10, 5).matrix, small.matrix, atol=1e-5)


@pytest.mark.parametrize("size", [3, 5])
def test_patch_swapping_matches_the_textbook_form(size, monkeypatch):
    monkeypatch.setattr("gramstyle.methods.patches.MAX_SCORES_PER_BLOCK", 1)
    content, style, margin = torch.randn(1, 6, 19, 35), torch.randn(1, 6, 8, 11), size // 2
    content_patches, style_patches = (
        torch.nn.functional.unfold(torch.nn.functional.pad(x, [margin] * 4, "reflect"), size)[0]
        for x in (content, style)
    )
    chosen = style_patches[
        :, (content_patches.T @ (style_patches / style_patches.norm(dim=0))).argmax(1)
    ]
    fold = torch.nn.Fold((19, 35), size, padding=margin)
    expected = fold(chosen) / fold(torch.ones_like(chosen))
    assert torch.allclose(swap_patches(content, style, size)[0], expected, atol=1e-5)


def test_the_guided_filter_keeps_an_affine_change_and_drops_noise():
    guide = torch.rand(1, 3, 48, 64)
    change = guide[:, [2, 0, 1]] * 0.5 + 0.1
    filtered = apply_guided_filter(guide, change + 0.1 * torch.randn_like(guide), 0.15, 1e-6)
    assert (filtered - change).abs().mean() < 0.015
