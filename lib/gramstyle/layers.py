"""The two layers of every network here.

Constructors fill parameters with float32 zeros, so loading a model draws no random numbers and
ignores the default dtype. `initialize` sets the values that training starts from.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Mode = Literal["reflect", "zeros", "upsample"]


class ConvLayer(nn.Conv2d):
    """`nn.Conv2d` with same-size padding, optional upsampling before it and a ReLU after it.

    Args:
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        mode: "reflect" or "zeros" selects the padding. "upsample" doubles the input's sides by
            nearest-neighbor interpolation and then pads by reflection.
        kernel_size: Side of the kernel.
        stride: Stride of the convolution.
        relu: Whether to apply a ReLU to the output.
    """

    bias: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        mode: Mode = "reflect",
        *,
        kernel_size: int = 3,
        stride: int = 1,
        relu: bool = True,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding=kernel_size // 2,
            padding_mode="zeros" if mode == "zeros" or kernel_size == 1 else "reflect",
            dtype=torch.float32,
        )
        self.mode, self.relu = mode, relu

    def forward(self, x: Tensor, pool: bool = False, extra: Tensor | None = None) -> Tensor:
        """Convolve (N, C, H, W) features.

        Args:
            x: The input.
            pool: Apply 2 x 2 max pooling to the output.
            extra: Channels to append to the output, which they must match in size.
        """
        if self.mode == "upsample":
            x = F.interpolate(x, scale_factor=2.0)
        x = self._conv_forward(x, *self.get_weights())
        x = F.relu(x) if self.relu else x
        x = F.max_pool2d(x, 2) if pool else x
        return x if extra is None else torch.cat([x, extra.to(x.dtype)], 1)

    def get_weights(self) -> tuple[Tensor, Tensor]:
        """Return the kernel and bias to convolve with. A subclass may reparameterize them."""
        return self.weight, self.bias

    def with_weights(self, weight: Tensor, bias: Tensor) -> "ConvLayer":
        """Return a frozen layer with these weights, which may have any number of channels."""
        layer = ConvLayer(
            1, 1, self.mode, kernel_size=self.kernel_size[0], stride=self.stride[0], relu=self.relu
        )
        layer.out_channels, layer.in_channels = weight.shape[:2]
        layer.weight, layer.bias = nn.Parameter(weight, False), nn.Parameter(bias, False)
        return layer

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def initialize(self, generator: torch.Generator | None = None) -> None:
        """Draw the kernel by He initialization."""
        nonlinearity: Literal["relu", "linear"] = "relu" if self.relu else "linear"
        nn.init.kaiming_normal_(self.weight, nonlinearity=nonlinearity, generator=generator)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, upsample={self.mode == 'upsample'}, relu={self.relu}"


class LinearLayer(nn.Linear):
    """`nn.Linear` whose random initialization is deferred to `initialize`."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features, dtype=torch.float32)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def initialize(self, generator: torch.Generator | None = None) -> None:
        """Draw the parameters from `nn.Linear`'s default distribution."""
        bound = self.in_features**-0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound, generator)
