"""A faster equivalent of `iterative.solve_descent`.

On CUDA it replays the loop as a graph. On a CPU it factors G0 = L L' and updates B = A L. The Gram
matrix is then B B', a symmetric product, and an update costs about two matrix products, not four.
"""

from itertools import pairwise

import torch
from torch import Tensor

from gramstyle import iterative
from gramstyle.kernels.graphs import run_graphed

MIN_FACTORED_CHANNELS, MIN_FACTORED_UPDATES = 128, 4  # below these, factoring does not pay
RELATIVE_RIDGE = 1e-5  # exceeds the rounding errors that make a singular G0 indefinite
BLOCK_HEIGHT = 96


def solve_descent(
    start: Tensor, target: Tensor, weight: Tensor, n_upd: int, eta: float | None, guard: bool = True
) -> Tensor:
    """Return `iterative.solve_descent` of the same arguments, for inference only."""
    arguments = start, target, weight, n_upd, eta, guard
    is_large = start.shape[1] >= MIN_FACTORED_CHANNELS and n_upd >= MIN_FACTORED_UPDATES
    if start.is_cpu and is_large and len(start) == 1 and guard:
        variances = start.diagonal(dim1=1, dim2=2)
        ridge = (RELATIVE_RIDGE * variances + 1e-12 * variances.mean()).diag_embed()
        factor, status = torch.linalg.cholesky_ex(start.double() + ridge)
        if not status.any():
            return _solve_factored(
                factor.to(start).contiguous(), target + ridge, weight, n_upd, eta
            )
    return (
        run_graphed(iterative.solve_descent, *arguments)
        if n_upd
        else iterative.solve_descent(*arguments)
    )


def _compute_gram(x: Tensor) -> Tensor:
    """Return x x' for (1, C, C) `x`, computing only the blocks of one triangle."""
    result, size = torch.empty_like(x), x.shape[1]
    count = max(1, size // BLOCK_HEIGHT)
    for top, bottom in pairwise(size * i // count for i in range(count + 1)):
        block = x[0, top:bottom] @ x[0, top:].T
        result[0, top:bottom, top:] = block
        result[0, bottom:, top:bottom] = block[:, bottom - top :].T
    return result


def _compute_squared_norm(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dim=2).double().square().sum())


def _solve_factored(
    factor: Tensor, target: Tensor, weight: Tensor, n_upd: int, eta: float | None
) -> Tensor:
    style_weight, step_sizes = float(weight), iterative.list_step_sizes(eta, factor)
    displacement, error = torch.zeros_like(factor), _compute_gram(factor).sub_(target)
    factor_scale, try_eta = float(factor.abs().max()), eta is not None

    def evaluate_objective(displacement: Tensor, error: Tensor) -> float:
        return _compute_squared_norm(displacement) + style_weight * _compute_squared_norm(error)

    for _ in range(n_upd):
        current = factor + displacement
        gradient = torch.baddbmm(displacement, error, current, beta=2, alpha=4 * style_weight)
        if try_eta and eta is not None:
            next_displacement = displacement.sub(gradient, alpha=eta)
            next_error = _compute_gram(factor + next_displacement).sub_(target)
            objective = evaluate_objective(displacement, error)
            if evaluate_objective(next_displacement, next_error) <= objective:
                displacement, error = next_displacement, next_error
                continue
        # With the direction D at the scale of B, (B - D) (B - D)' gives B D' + D B' accurately.
        scale = float(gradient.abs().max()) / factor_scale
        if not scale > 1e-30:
            break
        direction = gradient.div_(scale)
        quadratic = _compute_gram(direction)
        linear = (error + target).add_(quadratic).sub_(_compute_gram(current.sub_(direction)))
        curvature = quadratic.diagonal(dim1=1, dim2=2).sum()
        terms, steps = (error, linear, quadratic), scale * step_sizes[None, None]
        step = iterative.choose_step(steps, scale * curvature, curvature, weight, terms, bool(eta))
        try_eta, length = bool(step == steps[..., 1]), float(step)
        displacement = displacement.sub_(direction, alpha=length)
        error = error.sub_(linear.sub_(quadratic, alpha=length), alpha=length)
    matrix = torch.linalg.solve_triangular(factor, displacement, upper=False, left=False)
    matrix.diagonal(dim1=1, dim2=2).add_(1)
    return matrix
