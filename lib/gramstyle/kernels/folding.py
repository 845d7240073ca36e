"""An affine map that is merged into the operation that follows it."""

import torch
from torch import Tensor

from gramstyle.affine import Affine
from gramstyle.kernels.moments import pack_pixels
from gramstyle.layers import ConvLayer
from gramstyle.moments import flatten_positions


class FoldedAffine(Affine):
    """Equivalent to `Affine`, for inference only."""

    def __call__(self, features: Tensor) -> Tensor:
        if self.is_diagonal or features.shape[1] != 3:
            return super().__call__(features)
        rows, pixel_count = pack_pixels(flatten_positions(features))
        identity = torch.eye(pixel_count, dtype=rows.dtype, device=rows.device)
        matrix = torch.kron(identity, self.matrix.contiguous())
        rows = torch.baddbmm(self.offset[:, None].repeat(1, 1, pixel_count), rows, matrix.mT)
        return rows.to(features.dtype).view(-1, *features.shape[2:], 3).permute(0, 3, 1, 2)

    def then(self, conv: ConvLayer, features: Tensor) -> Tensor:
        """Fold the map into the kernel and bias if that is cheaper than transforming `features`."""
        # A folded kernel must be prepared again, which seldom pays for a cheap diagonal map.
        break_even = conv.weight.numel() * (16 if self.is_diagonal else 1)
        has_zero_padding = conv.padding_mode == "zeros" and conv.kernel_size != (1, 1)
        if len(features) > 1 or features.numel() < break_even or has_zero_padding:
            return conv(self(features))
        weight, bias = conv.get_weights()
        taps = weight.permute(0, 2, 3, 1).contiguous()
        weight = taps * self.matrix[0] if self.is_diagonal else taps @ self.matrix[0]
        bias = bias + taps.sum((1, 2)) @ self.offset[0]
        return conv.with_weights(weight.permute(0, 3, 1, 2), bias)(features)

    def add_to(self, other: Tensor, features: Tensor) -> Tensor:
        if not self.is_diagonal or other.dtype != self.matrix.dtype:
            return self(features).add_(other)
        other.addcmul_(features, self.matrix[..., None, None])
        return other.add_(self.offset[..., None, None])
