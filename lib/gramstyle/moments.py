"""Count, mean and covariance: the statistics from which every affine transform is computed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

import torch
from torch import Tensor


def without_autocast[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function whose matrix products are too inaccurate in 16-bit floats."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return function(*args, **kwargs)

    return wrapper


def flatten_positions(features: Tensor) -> Tensor:
    """Reshape (N, C, H, W) to (N, H * W, C), in at least float32."""
    rows = features.permute(0, 2, 3, 1).flatten(1, 2)
    return rows.to(torch.promote_types(rows.dtype, torch.float32))


def compute_outer_product(vectors: Tensor) -> Tensor:
    """Return v v' for each vector v: (..., C) -> (..., C, C)."""
    return vectors[..., :, None] * vectors[..., None, :]


@dataclass(frozen=True)
class Moments:
    """The moments of N feature maps with C channels, over their positions.

    Attributes:
        count: (N,), the number of positions, or the sum of their weights.
        mean: (N, C).
        covariance: (N, C, C), divided by `count`; or (N, C) if only the diagonal was computed.
    """

    count: Tensor
    mean: Tensor
    covariance: Tensor

    @staticmethod
    @without_autocast
    def of(features: Tensor, weights: Tensor | None = None, *, diagonal: bool = False) -> "Moments":
        """Compute the moments of each feature map in a batch.

        Args:
            features: (N, C, H, W).
            weights: (N, 1, H, W), the weight of each position. By default all are 1.
            diagonal: Compute only the variances. With at most three channels, as in an image,
                the whole matrix is computed regardless.

        Returns:
            The moments, in at least float32.
        """
        rows = flatten_positions(features)
        if weights is None:
            count = rows.new_full((len(rows),), rows.shape[1])
            mean = rows.mean(1)
            weighted = centered = rows - mean[:, None]
        else:
            weights = flatten_positions(weights).to(rows.dtype)
            count = weights.sum((1, 2)).clamp_min(1e-12).expand(len(rows))
            mean = (weights.mT @ rows)[:, 0] / count[:, None]
            centered = rows - mean[:, None]
            weighted = centered * weights
        if diagonal and rows.shape[2] > 3:
            return Moments(count, mean, (weighted * centered).sum(1) / count[:, None])
        return Moments(count, mean, weighted.mT @ centered / count[:, None, None])

    @property
    def is_diagonal(self) -> bool:
        return self.covariance.ndim == 2

    @property
    def variance(self) -> Tensor:
        """(N, C), the diagonal of the covariance."""
        return self.covariance if self.is_diagonal else self.covariance.diagonal(dim1=1, dim2=2)

    @property
    def gram(self) -> Tensor:
        """(N, C, C), the Gram matrix F F' / n of features F with n positions."""
        return self.covariance + compute_outer_product(self.mean)

    @property
    def magnitude(self) -> Tensor:
        """(N, C), each channel's root mean square."""
        return (self.variance + self.mean.square()).sqrt()

    def counting(self, count: Tensor | float) -> "Moments":
        """Return the same distribution with another `count`, which is its weight in a sum."""
        return Moments(torch.zeros_like(self.count) + count, self.mean, self.covariance)

    def expand(self, batch_size: int) -> "Moments":
        """Repeat the moments of one feature map `batch_size` times, without copying."""
        fields = self.count, self.mean, self.covariance
        return Moments(*(field.expand(batch_size, *field.shape[1:]) for field in fields))

    def __add__(self, other: "Moments") -> "Moments":
        """Return the moments of the union of both sets of positions."""
        count = self.count + other.count
        fraction = (other.count / count)[:, None]
        difference = other.mean - self.mean
        mean = self.mean + fraction * difference
        if self.is_diagonal:
            between = difference.square()
        else:
            between, fraction = compute_outer_product(difference), fraction[..., None]
        within = self.covariance.lerp(other.covariance, fraction)
        return Moments(count, mean, within + fraction * (1 - fraction) * between)
