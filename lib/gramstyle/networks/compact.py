"""Kim et al.'s future work: a network with few channels, AdaIN at every scale, and no VGG."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gramstyle.affine import Affine, FeatureTransform
from gramstyle.layers import ConvLayer, LinearLayer
from gramstyle.moments import Moments, without_autocast
from gramstyle.networks.base import Autoencoder, Model, init_output_conv
from gramstyle.transforms import adain, transport

WIDTHS = (16, 32, 64, 96)  # channel counts at 1/2, 1/4, 1/8 and 1/16 of the image's size


class InputConv(ConvLayer):
    """A convolution of 4 x - 1.8, which has about zero mean for an image x in [0, 1]."""

    def get_weights(self) -> tuple[Tensor, Tensor]:
        return 4 * self.weight, self.bias - 1.8 * self.weight.sum((1, 2, 3))


class SubpixelConv(ConvLayer):
    """Predicts the 2 x 2 x 3 color values under each position, and then a gate for fine detail.

    The four pixels' kernels are constrained to agree on constant input, which prevents
    checkerboard artifacts in flat regions.
    """

    def get_weights(self) -> tuple[Tensor, Tensor]:
        # Parameters are stored in (color, pixel) order, and outputs are in (pixel, color) order.
        kernel, bias = self.weight[:12].unflatten(0, (3, 4)), self.bias[:12].view(3, 4)
        constant_gain = kernel.mean((3, 4), keepdim=True)
        kernel = kernel - constant_gain + constant_gain.mean(1, keepdim=True)
        return (
            torch.cat([kernel.transpose(0, 1).flatten(0, 1), self.weight[12:]]),
            torch.cat([bias.mean(1).repeat(4), self.bias[12:]]),
        )


class HighPass(nn.Module):
    """Subtracts from each pixel the mean of its 3 x 3 neighborhood, except along the border."""

    kernel: Tensor

    def __init__(self) -> None:
        super().__init__()
        taps = F.pad(torch.ones(1, 1, dtype=torch.float32), [1] * 4) - 1 / 9
        corners = [F.pad(taps, [x, 1 - x, y, 1 - y]) for y in (0, 1) for x in (0, 1)]
        colors = torch.eye(3, dtype=torch.float32)[..., None, None]
        # Sixteen output channels fill the vector registers, and are faster than twelve.
        kernel = F.pad(torch.cat([colors * corner for corner in corners]), [0] * 7 + [4])
        kernel = kernel.contiguous(memory_format=torch.channels_last)
        self.register_buffer("kernel", kernel, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Filter (N, 3, H, W) images into 2 x 2 blocks: (N, H / 2, W / 2, 2 x 2 x 3)."""
        detail = F.conv2d(images, self.kernel.to(images.dtype), stride=2, padding=1)
        for axis in 2, 3:
            detail.select(axis, 0).zero_()
            detail.select(axis, -1).zero_()
        return detail.permute(0, 2, 3, 1)[..., :12]


class Compact(Model, Autoencoder):
    """A narrow U-Net that adds a residual to the color-matched content.

    `fit` returns, in order: the color match, AdaIN at each scale, a scale and shift for the input
    of each decoder layer, and the residual's opacity. The MLP `brush` predicts the scales and
    shifts from the moments.
    """

    per_channel = True
    stride, halo, tile_size = 16, 96, 1280

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            [
                InputConv(3, 16, stride=2),
                ConvLayer(16, 32, stride=2),
                nn.Sequential(ConvLayer(32, 64, stride=2), ConvLayer(64, 64)),
                ConvLayer(64, 96, stride=2),
            ]
        )
        decoder_convs = [
            ConvLayer(96, 96),
            ConvLayer(96, 64, "upsample"),
            ConvLayer(64, 64),
            ConvLayer(64, 64),
            ConvLayer(64, 32, "upsample"),
            ConvLayer(32, 32),
            ConvLayer(32, 16, "upsample"),
        ]
        self.decoder = nn.ModuleList(decoder_convs)
        # Weights files and optimizer states store the names `finish` and `brush`.
        self.finish = SubpixelConv(16, 3 * 4 + 1, relu=False)
        self.modulated_widths = [conv.in_channels for conv in (*decoder_convs, self.finish)]
        self.brush = nn.Sequential(
            LinearLayer(4 * (3 + sum(WIDTHS)), 192),
            nn.GELU(),
            LinearLayer(192, 2 * sum(self.modulated_widths) + 1),
        )
        self.high_pass = HighPass()

    def features(self, images: Tensor) -> list[Tensor]:
        features = [images]
        for block in self.encoder:
            features.append(block(features[-1]))
        return features

    @without_autocast
    def fit(self, content: Sequence[Moments], style: Sequence[Moments]) -> list[Affine]:
        style_descriptor = _compute_descriptor(style)
        difference = style_descriptor - _compute_descriptor(content)
        # The modulation vanishes as the style approaches the content, which preserves identity.
        distance = difference.detach().square().mean(1, keepdim=True)
        modulation = self.brush(torch.cat([style_descriptor, difference], 1))
        modulation = torch.tanh(100 * distance) * modulation
        gain, *per_layer = modulation.split([1, *(2 * n for n in self.modulated_widths)], 1)
        # A resized copy of an image has the same colors, but only approximately the same features.
        color_distance = difference.detach()[:, :6].square().mean(1, keepdim=True)
        opacity = torch.tanh((40 * distance).square() + 300 * color_distance)
        color_matrix = transport(content[0], style[0]).matrix * (1 + gain[..., None])
        return [
            Affine.between(color_matrix, content[0].mean, style[0].mean),
            *map(adain, content[1:], style[1:]),
            *(Affine(1 + scale, shift) for scale, shift in (x.chunk(2, 1) for x in per_layer)),
            Affine(torch.ones_like(distance), opacity),
        ]

    def decode(self, features: Sequence[Tensor], maps: Sequence[FeatureTransform]) -> Tensor:
        scale = len(WIDTHS)
        x = maps[scale](features[scale])
        for conv, modulation in zip(self.decoder, maps[len(features) : -2], strict=True):
            assert isinstance(conv, ConvLayer)
            x = modulation.then(conv, x)
            if conv.mode == "upsample":
                scale -= 1
                x = maps[scale].add_to(x, features[scale])
        pixels = maps[0](features[0])
        subpixels, gate = maps[-2].then(self.finish, x).permute(0, 2, 3, 1).split(12, 3)
        residual = torch.addcmul(subpixels, gate, self.high_pass(pixels)).unflatten(3, (2, 2, 3))
        opacity = maps[-1](torch.zeros_like(x[:, :1]))[:, 0, ..., None, None, None]
        if pixels.requires_grad:
            pixels = pixels.clone()  # the backward pass of `high_pass` needs the original values
        blocks = pixels.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 3, 5, 1)
        blocks.addcmul_(residual, opacity)
        return pixels

    def initialize(self, generator: torch.Generator | None = None) -> None:
        super().initialize(generator)
        init_output_conv(self.finish, 0.0)
        for parameter in self.brush[-1].parameters():
            nn.init.zeros_(parameter)


def _compute_descriptor(moments: Sequence[Moments]) -> Tensor:
    """Concatenate the means and standard deviations of all scales, normalized for the MLP."""
    colors, *features = (torch.cat([m.mean, (m.variance + 1e-6).sqrt()], 1) for m in moments)
    # Logarithms, because the scale of the features is unconstrained and shrinks during training.
    logarithms = (torch.cat(features, 1) + 1e-2).log()
    return torch.cat([4 * colors - 1, logarithms / 2 + 0.5], 1)
