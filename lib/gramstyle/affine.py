"""The map F -> A F + b, which is the form of nearly every transform in both papers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gramstyle.layers import ConvLayer
from gramstyle.moments import flatten_positions, without_autocast


class FeatureTransform:
    """A function of (N, C, H, W) features.

    Decoders call `then` and `add_to`, so that a subclass can fuse the transform with the
    operation that follows it.
    """

    def __call__(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def then(self, conv: ConvLayer, features: Tensor) -> Tensor:
        """Return `conv(self(features))`."""
        return conv(self(features))

    def add_to(self, other: Tensor, features: Tensor) -> Tensor:
        """Return `other + self(features)`. A subclass may overwrite `other`."""
        return other + self(features)


@dataclass(frozen=True)
class Affine(FeatureTransform):
    """One affine map for each of N feature maps with C channels. Call it on the features.

    Attributes:
        matrix: A, as (N, C, C); or (N, C) if it is diagonal.
        offset: b, as (N, C).
    """

    matrix: Tensor
    offset: Tensor

    @staticmethod
    def identity(like: Tensor) -> "Affine":
        """Return the identity for `like`: features or means whose first two axes are (N, C)."""
        zeros = torch.zeros(like.shape[:2], dtype=torch.float32, device=like.device)
        return Affine(zeros + 1, zeros)

    @staticmethod
    @without_autocast
    def between(matrix: Tensor, source: Tensor, target: Tensor) -> "Affine":
        """Return the map with this `matrix` that takes the (N, C) mean `source` to `target`."""
        mapped = matrix * source if matrix.ndim == 2 else (matrix @ source[..., None])[..., 0]
        return Affine(matrix, target - mapped)

    @staticmethod
    def average(maps: Sequence["Affine"], weights: Sequence[float]) -> "Affine":
        """Return the weighted sum of `maps`, which is linear style mixing."""
        pairs = list(zip(maps, weights, strict=True))
        return Affine(
            torch.stack([weight * affine.matrix for affine, weight in pairs]).sum(0),
            torch.stack([weight * affine.offset for affine, weight in pairs]).sum(0),
        )

    @property
    def is_diagonal(self) -> bool:
        return self.matrix.ndim == 2

    def weakened(self, strength: float) -> "Affine":
        """Return (1 - s) I + s A and s b, which interpolates from the identity at strength 0."""
        ones = torch.ones_like(self.offset)
        identity = ones if self.is_diagonal else ones.diag_embed()
        return Affine(identity.lerp(self.matrix, strength), strength * self.offset)

    @without_autocast
    def __call__(self, features: Tensor) -> Tensor:
        rows, offset = flatten_positions(features), self.offset[:, None]
        if self.is_diagonal:
            rows = torch.addcmul(offset, rows, self.matrix[:, None])
        else:
            rows = torch.baddbmm(offset, rows, self.matrix.mT)
        return rows.to(features.dtype).unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)
