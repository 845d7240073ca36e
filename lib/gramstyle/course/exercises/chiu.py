"""The coding exercises of notebooks 06 to 10."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.course.exercises.checker import Exercise

LevelFunction = Callable[[Tensor, int], Tensor]


def _create_gram(channel_count: int) -> Tensor:
    features = 2 * torch.rand(channel_count, 20)
    return features @ features.T / 20


def _compute_gradient(features: Tensor, start: Tensor, style_gram: Tensor, lam: float) -> Tensor:
    features = features.requires_grad_()
    error = features @ features.T / features.shape[1] - style_gram
    objective = (features - start).square().sum() + lam * error.square().sum()
    return torch.autograd.grad(objective, features)[0]


def _scale_style_term(get_factor: Callable[[int], float]) -> Callable[..., Tensor]:
    """Return a wrong gradient, whose style term is multiplied by a function of n."""
    return lambda features, start, style_gram, lam, *_: _compute_gradient(
        features, start, style_gram, lam * get_factor(features.shape[1])
    )


def _create_gradient_arguments(index: int) -> tuple[Tensor, Tensor, Tensor, float]:
    features, start = torch.rand(2, 4 + index, 30 - index).unbind()
    return features.clone(), start, _create_gram(4 + index), 7.0 + index


def _update_matrix(
    matrix: Tensor,
    start_gram: Tensor,
    style_gram: Tensor,
    weight: float,
    eta: float,
    mistake: str = "",
) -> Tensor:
    error = matrix @ start_gram @ (matrix if mistake == "transpose" else matrix.T) - style_gram
    anchor = 1 if mistake == "identity" else torch.eye(len(matrix))
    product = matrix @ error if mistake == "order" else error @ matrix
    return matrix - eta * (2 * (matrix - anchor) + 4 * weight * product)


def _run_cascade(
    image: Tensor,
    encode: LevelFunction,
    transform: LevelFunction,
    decode: LevelFunction,
    n_iter: int,
    levels: Sequence[int] = (4, 3, 2, 1),
) -> Tensor:
    for number in [*levels] * n_iter:
        image = decode(transform(encode(image, number), number), number)
    return image


def _create_cascade_arguments(index: int) -> tuple[Any, ...]:
    def create_function() -> LevelFunction:
        # Each level has its own rotation, so no two calls commute. Level 0 is a usual mistake.
        rotations = torch.linalg.qr(torch.randn(5, 3, 3)).Q
        return lambda x, number: torch.einsum("ij,njhw->nihw", rotations[number], x)

    return torch.rand(1, 3, 4, 4), *(create_function() for _ in range(3)), 1 + index % 3


def _create_windows(index: int) -> tuple[Tensor, Tensor]:
    x = torch.rand(9 + index)
    return x, 0.5 + (-0.6, 0.4)[index % 2] * x + 0.3 * torch.rand_like(x)


def _compute_structure(x: Tensor, y: Tensor, constant: float, correction: int = 0) -> Tensor:
    covariance = torch.stack([x, y]).cov(correction=correction)
    return (covariance[0, 1] + constant) / (covariance.diagonal().prod().sqrt() + constant)


def _compute_window_ssim(x: Tensor, y: Tensor, c1: float, c2: float, correction: int = 0) -> Tensor:
    covariance = torch.stack([x, y]).cov(correction=correction)
    luminance = (2 * x.mean() * y.mean() + c1) / (x.mean() ** 2 + y.mean() ** 2 + c1)
    return luminance * (2 * covariance[0, 1] + c2) / (covariance.trace() + c2)


def _fit_local_affine(
    guide: Tensor, values: Tensor, epsilon: float, correction: int = 0
) -> tuple[Tensor, Tensor]:
    covariance = torch.stack([guide, values]).cov(correction=correction)
    slope = covariance[0, 1] / (covariance[0, 0] + epsilon)
    return slope, values.mean() - slope * guide.mean()


def _compute_region_gradient(
    features: Tensor, start: Tensor, style_gram: Tensor, lam: float, position_count: int
) -> Tensor:
    return _compute_gradient(features, start, style_gram, lam * features.shape[1] / position_count)


def _sum_grams(grams: Tensor, lambdas: Tensor) -> Tensor:
    return (grams * lambdas[:, None, None]).sum(0)


def _apply_adain(content: Tensor, style: Tensor, correction: int = 0) -> Tensor:
    content_std, content_mean = torch.std_mean(content, 1, correction=correction, keepdim=True)
    style_std, style_mean = torch.std_mean(style, 1, correction=correction, keepdim=True)
    return (content - content_mean) / content_std * style_std + style_mean


def _apply_wct(content: Tensor, style: Tensor, correction: int = 0, swap: bool = False) -> Tensor:
    def compute_power(features: Tensor, exponent: float) -> Tensor:
        values, vectors = torch.linalg.eigh(features.cov(correction=correction))
        return vectors * values**exponent @ vectors.T

    coloring, whitening = compute_power(style, 0.5), compute_power(content, -0.5)
    matrix = whitening @ coloring if swap else coloring @ whitening
    return matrix @ (content - content.mean(1, keepdim=True)) + style.mean(1, keepdim=True)


def _create_wct_arguments(index: int) -> list[Tensor]:
    mixing = torch.eye(3) + torch.rand(2, 3, 3) / 2
    return [mixing[0] @ torch.randn(3, 30) + 1, mixing[1] @ torch.randn(3, 10 + index) + 2]


def _match_patches(content_patches: Tensor, style_patches: Tensor) -> Tensor:
    return style_patches[(content_patches @ F.normalize(style_patches).T).argmax(1)]


def _count_multiplications(channel_count: int, position_count: int) -> tuple[int, int]:
    return 2 * channel_count**2 * position_count, 3 * channel_count**3


def _fit_cost_model(megapixels: Tensor, seconds: Tensor) -> tuple[float, float]:
    slope, intercept = np.polyfit(megapixels.numpy(), seconds.numpy(), 1)
    return intercept, slope


_DIVIDE_BY_COUNT = "Divide by the number of values, not by one less: pass correction=0."

EXERCISES = {
    "gradient": Exercise(
        _compute_gradient,
        _create_gradient_arguments,
        {
            "Count the divisions by n: one is outside the bracket.": _scale_style_term(float),
            "F appears twice in F F', which doubles the style term.": _scale_style_term(
                lambda _: 0.5
            ),
            "Check the sign of the style term.": _scale_style_term(lambda _: -1),
            "The proximity term is missing.": lambda features, _, *arguments: _compute_gradient(
                features, features.detach(), *arguments
            ),
        },
    ),
    "update_matrix": Exercise(
        _update_matrix,
        lambda index: (torch.rand(3, 3), _create_gram(3), _create_gram(3), 0.3 + index, 0.1),
        {
            "A is not symmetric, so its transpose matters.": partial(
                _update_matrix, mistake="transpose"
            ),
            "I is the identity matrix, not a matrix of ones.": partial(
                _update_matrix, mistake="identity"
            ),
            "Matrix products do not commute: check their order.": partial(
                _update_matrix, mistake="order"
            ),
        },
    ),
    "run_iterative_cascade": Exercise(
        _run_cascade,
        _create_cascade_arguments,
        {
            "Start with the deepest level.": partial(_run_cascade, levels=(1, 2, 3, 4)),
            "The levels are numbered from 1, not from 0.": partial(
                _run_cascade, levels=(3, 2, 1, 0)
            ),
            "Repeat the round n_iter times, each from the previous result.": (
                lambda image, encode, transform, decode, _: _run_cascade(
                    image, encode, transform, decode, 1
                )
            ),
        },
    ),
    "structure": Exercise(
        _compute_structure,
        lambda index: (*_create_windows(index), 0.02 * (index + 1)),
        {
            "Add the constant to the numerator and the denominator.": lambda x, y, _: (
                _compute_structure(x, y, 0)
            ),
            _DIVIDE_BY_COUNT: partial(_compute_structure, correction=1),
        },
    ),
    "compute_window_ssim": Exercise(
        _compute_window_ssim,
        lambda index: (*_create_windows(index), 0.01, 0.09),
        {
            _DIVIDE_BY_COUNT: partial(_compute_window_ssim, correction=1),
            "The luminance and contrast factors are missing.": lambda x, y, _, c2: (
                _compute_structure(x, y, c2 / 2)
            ),
        },
    ),
    "fit_local_affine": Exercise(
        _fit_local_affine,
        lambda index: (*_create_windows(index), 0.05),
        {
            _DIVIDE_BY_COUNT: partial(_fit_local_affine, correction=1),
            "epsilon is missing.": lambda guide, values, _: _fit_local_affine(guide, values, 0),
            "Return the slope first.": lambda *arguments: _fit_local_affine(*arguments)[::-1],
        },
    ),
    "compute_region_gradient": Exercise(
        _compute_region_gradient,
        lambda index: (*_create_gradient_arguments(index), 70 + index),
        {"That is Eq. 5. Eq. 7 divides by two different counts.": _scale_style_term(lambda _: 1)},
    ),
    "mixed_target": Exercise(
        lambda grams, lambdas: _sum_grams(grams, lambdas) / lambdas.sum(),
        lambda index: (torch.rand(2 + index, 4, 4), torch.rand(2 + index)),
        {
            "The weights must add up to 1.": _sum_grams,
            "The lambdas are unused.": lambda grams, _: grams.mean(0),
        },
    ),
    "adain": Exercise(
        _apply_adain,
        lambda index: (torch.rand(4, 30), torch.rand(4, 8 + index)),
        {
            "Add the style's mean at the end.": lambda content, style: (
                _apply_adain(content, style) - style.mean(1, keepdim=True)
            ),
            _DIVIDE_BY_COUNT: partial(_apply_adain, correction=1),
        },
    ),
    "apply_wct": Exercise(
        _apply_wct,
        _create_wct_arguments,
        {
            "Add the style's mean at the end.": lambda content, style: (
                _apply_wct(content, style) - style.mean(1, keepdim=True)
            ),
            _DIVIDE_BY_COUNT: partial(_apply_wct, correction=1),
            "Whiten first: the rightmost matrix acts first.": partial(_apply_wct, swap=True),
        },
    ),
    "match_patches": Exercise(
        _match_patches,
        lambda index: (torch.randn(20, 6), torch.randn(9 + index, 6) * torch.rand(9 + index, 1)),
        {
            "Without normalization, the patches with the largest norms are chosen too often.": (
                lambda content, style: style[(content @ style.T).argmax(1)]
            ),
            "Normalize only to compare, and return the original patches.": lambda content, style: (
                _match_patches(content, F.normalize(style))
            ),
            "Compare directions, not distances.": lambda content, style: style[
                torch.cdist(content, style).argmin(1)
            ],
        },
    ),
    "count_multiplications": Exercise(
        _count_multiplications,
        lambda index: (int(torch.randint(2, 64, ())), int(torch.randint(100, 900, ()))),
        {
            "Eq. 5 has two matrix products.": lambda channels, positions: (
                channels**2 * positions,
                3 * channels**3,
            ),
            "The C x C update has three matrix products.": lambda channels, positions: (
                2 * channels**2 * positions,
                2 * channels**3,
            ),
        },
    ),
    "fit_cost_model": Exercise(
        _fit_cost_model,
        lambda index: (torch.rand(3 + index).cumsum(0), torch.rand(3 + index).cumsum(0)),
        {"Return the fixed time first.": lambda *arguments: _fit_cost_model(*arguments)[::-1]},
    ),
    "fold": Exercise(
        lambda weight, bias, matrix, offset: (weight @ matrix, weight @ offset + bias),
        lambda _: (torch.rand(3, 4), torch.rand(3), torch.rand(4, 4), torch.rand(4)),
        {
            "The offset passes through the weights too.": lambda weight, bias, matrix, _: (
                weight @ matrix,
                bias,
            ),
            "The convolution's own bias is missing.": lambda weight, _, matrix, offset: (
                weight @ matrix,
                weight @ offset,
            ),
        },
    ),
}
