"""Losses that compare features beyond their Gram matrices. Features are (N, C, H, W)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle import losses
from gramstyle.moments import Moments, flatten_positions, without_autocast

_NEWTON_ITERATIONS = 9


def compute_self_similarity_loss(output: Tensor, content: Tensor) -> Tensor:
    """Compute the relative error between the matrices of cosine similarities of positions.

    It constrains which regions resemble each other, whatever their texture (Kolkin et al., 2019).
    """

    def compute_similarities(features: Tensor) -> Tensor:
        rows = flatten_positions(F.avg_pool2d(features, 2))
        rows = F.normalize(rows - rows.mean(1, keepdim=True), dim=2)
        return rows @ rows.mT

    return losses.relative_error(compute_similarities(output), compute_similarities(content))


def compute_nearest_neighbor_loss(output: Tensor, style: Tensor) -> Tensor:
    """Compute the mean cosine distance to the nearest position, in both directions."""
    center = style.float().mean((2, 3), keepdim=True)
    output_rows, style_rows = (
        F.normalize(flatten_positions(features - center), dim=2) for features in (output, style)
    )
    similarities = (output_rows @ style_rows.mT).float()
    return 1 - (similarities.amax(1).mean() + similarities.amax(2).mean()) / 2


@without_autocast
def compute_precision(moments: Moments) -> Tensor:
    """Return the (N, C, C) inverse of the covariance plus its mean variance times the identity.

    Newton's iteration replaces `torch.linalg.inv`, which synchronizes with the device.
    """
    identity = torch.ones_like(moments.mean).diag_embed()
    matrix = moments.covariance + (moments.variance.mean(1)[:, None, None] + 1e-3) * identity
    inverse = identity / torch.linalg.matrix_norm(matrix, keepdim=True)
    for _ in range(_NEWTON_ITERATIONS):
        inverse = 2 * inverse - inverse @ matrix @ inverse
    return inverse


@without_autocast
def compute_covariance_loss(output: Moments, style: Moments, precision: Tensor) -> Tensor:
    """Compare the covariances' directions after whitening, and the means and deviations.

    A distance between covariances would reward a low contrast, because both contain sampling noise.
    `precision` is `compute_precision(style)`.
    """
    output_matrix, style_matrix = precision @ output.covariance, precision @ style.covariance

    def trace_product(left: Tensor, right: Tensor) -> Tensor:
        return (left * right.mT).sum((1, 2))

    output_norm, style_norm = (
        (trace_product(matrix, matrix).abs() + 1e-4).sqrt()
        for matrix in (output_matrix, style_matrix)
    )
    cosine = trace_product(output_matrix, style_matrix) / (output_norm * style_norm)
    output_std, style_std = ((moments.variance + 1e-4).sqrt() for moments in (output, style))
    errors = torch.stack([output.mean - style.mean, output_std - style_std]).square().sum(2)
    relative_errors = (errors / (style_std.square() + 0.05).sum(1) + 1e-6).sqrt()
    return ((2 - 2 * cosine).clamp_min(1e-3).sqrt() + 0.7 * relative_errors.sum(0)).mean()
