"""A small network that doubles the size of a painting and keeps its edges sharp."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gramstyle.layers import ConvLayer
from gramstyle.networks.base import Model, init_output_conv
from gramstyle.networks.mirror import MEAN_COLOR
from gramstyle.networks.noise import create_noise


class Upscaler(Model):
    """Bilinear interpolation plus predicted detail. A noise input lets it add grain."""

    halo = 6  # the receptive field's radius, in input pixels

    def __init__(self) -> None:
        super().__init__()
        self.input = ConvLayer(4, 32)
        self.residual = nn.Sequential(ConvLayer(32, 32), ConvLayer(32, 32, relu=False))
        self.hidden = ConvLayer(32, 32)
        self.upsample = ConvLayer(32, 16, "upsample")
        self.output = ConvLayer(16, 3, relu=False)

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Enlarge (N, 3, H, W) images in [0, 1] to (N, 3, 2 H, 2 W). See `create_noise`."""
        return self.upscale(images, create_noise(images, 1, generator))

    def upscale(self, images: Tensor, noise: Tensor) -> Tensor:
        """Return `forward` for this (N, 1, H, W) noise, whose dtype the layers compute in."""
        x = torch.cat([(4 * (images - MEAN_COLOR)).to(noise.dtype), 0.2 * noise], 1)
        x = self.input(x.contiguous(memory_format=torch.channels_last))
        detail = self.output(self.upsample(self.hidden((self.residual(x) + x).relu_())))
        return F.interpolate(images, scale_factor=2.0, mode="bilinear").add_(detail, alpha=0.25)

    def initialize(self, generator: torch.Generator | None = None) -> None:
        super().initialize(generator)
        init_output_conv(self.output, 0.0)
