"""Closed-form transforms, each a function from content and style moments to an affine map.

N is the batch size and C the number of channels. `ridge` scales the `noise_floor`.
"""

import torch
from torch import Tensor

from gramstyle.affine import Affine
from gramstyle.moments import Moments, without_autocast

_ALL_CHANNELS = slice(None)


def noise_floor(content: Moments, style: Moments, ridge: float) -> Tensor:
    """Compute a variance that is negligible at the features' scale.

    Added to the content's variances, it stops a transform from amplifying rounding errors.

    Args:
        content: The content's moments.
        style: The style's moments.
        ridge: The result as a fraction of the mean variance.

    Returns:
        (N, 1), without gradients.
    """
    scale = (content.variance + style.variance).mean(1) / 2 + 1e-4 * content.mean.square().mean(1)
    return ridge * scale.detach()[:, None] + 1e-12


def _to_float64(tensor: Tensor) -> Tensor:
    return (tensor.cpu() if tensor.is_mps else tensor).double()  # MPS has no float64


def compute_eigendecomposition(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return `torch.linalg.eigh(matrix)`, computed in float64, where it always converges."""
    values, vectors = torch.linalg.eigh(_to_float64(matrix))
    return values.to(matrix), vectors.to(matrix)


@without_autocast
def matrix_power(matrix: Tensor, power: float, floor: Tensor | float = 0.0) -> Tensor:
    """Compute (M + floor I) ^ power.

    Args:
        matrix: M, symmetric and positive semi-definite, as (..., C, C).
        power: The exponent.
        floor: A number or (..., 1), added to the eigenvalues.

    Returns:
        (..., C, C).
    """
    values, vectors = compute_eigendecomposition(matrix)
    return (vectors * (values.clamp_min(0) + floor).pow(power)[..., None, :]) @ vectors.mT


def adain(
    content: Moments, style: Moments, ridge: float = 1e-3, channels: Tensor | slice = _ALL_CHANNELS
) -> Affine:
    """Give each channel the style's mean and standard deviation (Huang and Belongie).

    Args:
        content: The content's moments.
        style: The style's moments.
        ridge: See `noise_floor`.
        channels: The indices of the style's channels that the content has, after elimination.

    Returns:
        A diagonal map.
    """
    style_deviation = (style.variance[:, channels] + 1e-12).sqrt()
    scale = style_deviation * (content.variance + noise_floor(style, style, ridge)).rsqrt()
    return Affine.between(scale, content.mean, style.mean[:, channels])


def whitening(moments: Moments, ridge: float = 1e-3) -> Affine:
    """Return the ZCA map from `moments` to zero mean and identity covariance."""
    matrix = matrix_power(moments.covariance, -0.5, noise_floor(moments, moments, ridge))
    return Affine.between(matrix, moments.mean, torch.zeros_like(moments.mean))


def colouring(moments: Moments) -> Affine:
    """Return the symmetric map from zero mean and identity covariance to `moments`."""
    return Affine(matrix_power(moments.covariance, 0.5), moments.mean)


@without_autocast
def wct(content: Moments, style: Moments, ridge: float = 1e-3) -> Affine:
    """Whiten the content and color it with the style's mean and covariance (Li et al.).

    Args:
        content: The content's moments, with covariance Cc.
        style: The style's moments, with covariance Cs.
        ridge: See `noise_floor`.

    Returns:
        The map with matrix Cs^(1/2) Cc^(-1/2).
    """
    whitening_matrix = matrix_power(content.covariance, -0.5, noise_floor(content, style, ridge))
    return Affine.between(colouring(style).matrix @ whitening_matrix, content.mean, style.mean)


@without_autocast
def transport(content: Moments, style: Moments, ridge: float = 1e-3) -> Affine:
    """Match mean and covariance with the least mean squared displacement (optimal transport).

    Args:
        content: The content's moments, with covariance Cc.
        style: The style's moments, with covariance Cs.
        ridge: See `noise_floor`.

    Returns:
        The map with matrix Cc^(-1/2) (Cc^(1/2) Cs Cc^(1/2))^(1/2) Cc^(-1/2).
    """
    floor = noise_floor(content, style, ridge)
    if content.mean.shape[1] == 3:
        source = content.covariance + floor.expand_as(content.mean).diag_embed()
        matrix = _compute_color_transport(source, style.covariance)
    else:
        root, inverse = (matrix_power(content.covariance, power, floor) for power in (0.5, -0.5))
        matrix = inverse @ matrix_power(root @ style.covariance @ root, 0.5) @ inverse
    return Affine.between(matrix, content.mean, style.mean)


def _compute_color_transport(source: Tensor, target: Tensor) -> Tensor:
    """Compute Cc^-1 (Cc Cs)^(1/2) for (N, 3, 3) covariances without `eigh`, which waits for a GPU.

    By the Cayley-Hamilton theorem, the root of M = Cc Cs is a polynomial in M. Its coefficients
    depend on the root's invariants, which a contracting iteration finds from those of M.
    """
    both = _to_float64(torch.stack([source, target]))
    # Rounding can make an eigenvalue of a singular covariance slightly negative.
    diagonal = both.diagonal(dim1=2, dim2=3)
    diagonal += torch.finfo(torch.float32).eps * diagonal.sum(2, keepdim=True) + 1e-24
    adjugates = torch.linalg.cross(both.roll(-1, 2), both.roll(1, 2))
    determinants = (both[:, :, :1] * adjugates[:, :, :1]).sum(3, keepdim=True).clamp_min(1e-100)
    trace, minor_sum = ((a * b).sum((1, 2), keepdim=True) for a, b in (both, adjugates))
    root_determinant = (determinants[0] * determinants[1]).sqrt()
    root_trace = trace.sqrt()
    for _ in range(9):  # each iteration divides the error by at least 9
        root_minor_sum = (
            minor_sum.clamp_min(0).addcmul(root_trace, root_determinant, value=2).sqrt()
        )
        root_trace = trace.add(root_minor_sum, alpha=2).sqrt()
    numerator = (
        (root_trace.square() - root_minor_sum) * both[1]
        - both[1] @ both[0] @ both[1]
        + root_trace * root_determinant * adjugates[0] / determinants[0]
    )
    return (numerator / (root_trace * root_minor_sum - root_determinant)).to(source)
