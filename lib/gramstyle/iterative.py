"""Chiu and Gurari's iterative transform, computed on C x C matrices instead of on the features.

F0 is the (C, n) matrix of content features and Gs the style's Gram matrix. Every update of
Eq. 5-6 multiplies the features from the left, so after any number of updates F = A F0. With
G0 = F0 F0' / n and w = lambda / n, Eq. 4 divided by n and its gradient become::

    objective(A) = trace((A - I) G0 (A - I)') + w |A G0 A' - Gs|^2
    dl/dF = (2 (A - I) + 4 w (A G0 A' - Gs) A) F0

The features are therefore read twice: to compute G0, and to apply the final A.
"""

from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gramstyle.affine import Affine
from gramstyle.errors import InputError
from gramstyle.moments import Moments, without_autocast
from gramstyle.transforms import noise_floor

Solver = Callable[[Tensor, Tensor, Tensor, int, float | None, bool], Tensor]


def compute_inner_product(a: Tensor, b: Tensor) -> Tensor:
    """Return the Frobenius inner products of two (N, C, C) batches, as (N, 1, 1)."""
    return (a * b).sum((1, 2), keepdim=True)


def _create_identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[1], dtype=like.dtype, device=like.device).expand_as(like)


def objective(matrix: Tensor, start: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Evaluate Eq. 4, divided by n, at F = A F0.

    Args:
        matrix: A, as (N, C, C).
        start: G0, as (N, C, C).
        target: Gs, as (N, C, C).
        weight: w, as (N,).

    Returns:
        (N,).
    """
    displacement, error = matrix - _create_identity(matrix), matrix @ start @ matrix.mT - target
    content_term = compute_inner_product(displacement @ start, displacement).flatten()
    return content_term + weight * compute_inner_product(error, error).flatten()


def list_step_sizes(eta: float | None, like: Tensor) -> Tensor:
    """Return the candidates of a line search: 0, then decreasing from `eta`, or from 1/2."""
    exponents = torch.arange(0, 48, 1 / 8, dtype=like.dtype, device=like.device)
    return torch.cat([like.new_zeros(1), (0.5 if eta is None else eta) * 2**-exponents])


def choose_step(
    steps: Tensor,
    slope: Tensor,
    curvature: Tensor,
    weight: Tensor,
    error_terms: tuple[Tensor, Tensor, Tensor],
    prefer_longest: bool,
) -> Tensor:
    """Choose the step t that minimizes the objective along a direction.

    The step turns the Gram matrix's error into `error - t linear + t^2 quadratic`, so the
    objective is a quartic in t, which is evaluated at every candidate.

    Args:
        steps: (N, 1, K), the candidates in the order of `list_step_sizes`.
        slope: (N, 1, 1), the objective's rate of decrease at t = 0.
        curvature: (N, 1, 1), the coefficient of t^2 in the content term.
        weight: w, as (N, 1, 1).
        error_terms: `error`, `linear` and `quadratic`, each (N, C, C).
        prefer_longest: Take the longest step unless it raises the objective.

    Returns:
        (N, 1, 1).
    """
    (error, linear, quadratic), inner, t = error_terms, compute_inner_product, steps
    second = curvature + weight * (inner(linear, linear) + 2 * inner(error, quadratic))
    third = -2 * weight * inner(linear, quadratic)
    fourth = weight * inner(quadratic, quadratic)
    change = t * (t * (second + t * (third + t * fourth)) - slope)
    best = t.gather(2, change.nan_to_num(torch.inf).argmin(2, keepdim=True))
    return t[..., 1:2].where(change[..., 1:2] <= 0, best) if prefer_longest else best


def descend(
    start: Tensor, target: Tensor, weight: Tensor, n_upd: int, eta: float | None, guard: bool = True
) -> Iterator[Tensor]:
    """Run the updates of Eq. 6, without synchronizing with the device.

    Args:
        start: G0, as (N, C, C).
        target: Gs, as (N, C, C).
        weight: w, as (N,).
        n_upd: The number of updates.
        eta: The step size, or None for a line search at every update.
        guard: Use a line search whenever a step of `eta` would raise the objective.

    Yields:
        A as (N, C, C): first the identity, then its value after each update.
    """
    identity, weight = _create_identity(start), weight[:, None, None]
    matrix, error = identity, start - target
    step_sizes = list_step_sizes(eta, start)
    yield matrix
    for _ in range(n_upd):
        gradient = 2 * (matrix - identity) + 4 * weight * (error @ matrix)  # Eq. 5
        # Normalizing keeps the fourth powers of the line search within float32's range.
        norm = gradient.abs().amax((1, 2), keepdim=True).clamp_min(1e-30)
        direction = gradient / norm
        product = direction @ start
        linear, quadratic = product @ matrix.mT, product @ direction.mT
        linear = linear + linear.mT
        if eta is None or guard:
            curvature = compute_inner_product(product, direction)
            terms = error, linear, quadratic
            slope = norm * curvature
            step = choose_step(norm * step_sizes, slope, curvature, weight, terms, eta is not None)
        else:
            step = norm * eta
        matrix = matrix - step * direction  # Eq. 6
        error = error - step * (linear - step * quadratic)
        yield matrix


@without_autocast
def solve_descent(
    start: Tensor, target: Tensor, weight: Tensor, n_upd: int, eta: float | None, guard: bool = True
) -> Tensor:
    """Return the last matrix that `descend` yields for these arguments."""
    return deque(descend(start, target, weight, n_upd, eta, guard), maxlen=1).pop()


@without_autocast
def paper_transform(
    content: Moments,
    style: Moments,
    lam: float,
    n_upd: int,
    eta: float | None,
    guard: bool = True,
    solve: Solver = solve_descent,
) -> Affine:
    """Compute Eq. 4-6 as printed: on uncentered Gram matrices, with the weight lambda / n.

    Args:
        content: The content's moments.
        style: The style's moments.
        lam: The style term's weight, lambda.
        n_upd: The number of updates.
        eta: The step size, or None for a line search.
        guard: See `descend`.
        solve: `solve_descent`, or a faster equivalent.

    Returns:
        A map with a zero offset.

    Raises:
        InputError: If `guard` is off and the objective rose.
    """
    problem = content.gram, style.gram, lam / content.count
    matrix = solve(*problem, n_upd, eta, guard)
    if not guard:
        before, after = objective(_create_identity(matrix), *problem), objective(matrix, *problem)
        if not (after <= 1.001 * before).all():
            raise InputError(
                f"the iteration diverged: eta = {eta} is too large for lambda = {lam:g} "
                f"on {content.count.min():.0f} positions; lower either, or set guard=True"
            )
    return Affine(matrix, torch.zeros_like(content.mean))


def mean_share(lam: float, n_upd: int) -> float:
    """Return the fraction s by which the mean moves, which minimizes s^2 + lam (1 - s)^2."""
    return lam / (1 + lam) if n_upd else 0.0


def centred_transform(
    content: Moments,
    style: Moments,
    lam: float,
    n_upd: int,
    eta: float | None = None,
    solve: Solver = solve_descent,
) -> Affine:
    """Run the descent on covariances, with a lambda independent of image size and feature scale.

    Each term of the objective is normalized by its own scale, so `lam` near 1 goes about halfway.

    Args:
        content: The content's moments.
        style: The style's moments.
        lam: The style term's weight.
        n_upd: The number of updates.
        eta: The step size, or None for a line search.
        solve: `solve_descent`, or a faster equivalent.

    Returns:
        A map that also moves the mean by `mean_share`.
    """
    floor = noise_floor(content, style, 1e-3).expand_as(content.mean).diag_embed()
    start, target = content.covariance + floor, style.covariance + floor
    total = start + target
    trace = total.diagonal(dim1=1, dim2=2).sum(1)
    weight = 2 * lam * trace / compute_inner_product(total, total).flatten()
    mean = content.mean.lerp(style.mean, mean_share(lam, n_upd))
    return Affine.between(solve(start, target, weight, n_upd, eta, True), content.mean, mean)
