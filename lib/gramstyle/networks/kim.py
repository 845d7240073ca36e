"""Kim et al.'s network (encoder, AdaIN, mirrored decoder), its control and its cascade."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gramstyle import vgg
from gramstyle.affine import Affine, FeatureTransform
from gramstyle.layers import ConvLayer
from gramstyle.moments import Moments
from gramstyle.networks.base import Autoencoder, Model, init_output_conv
from gramstyle.networks.mirror import MirrorDecoder
from gramstyle.transforms import adain

_STRIDE_AND_HALO = {"relu1_2": (1, 4), "relu2_2": (2, 12), "relu3_3": (4, 36)}


class Uncorrelated(Model, Autoencoder):
    """Kim Fig. 1. The encoder starts as VGG16 up to `layer` and is trained with the decoder."""

    per_channel = True

    def __init__(self, layer: str = "relu3_3") -> None:
        super().__init__()
        self.layer = layer
        self.stride, self.halo = _STRIDE_AND_HALO[layer]
        self.encoder = vgg.Vgg(layer)
        self.decoder = MirrorDecoder(layer)

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        """Stylize (N, 3, H, W) `content` images with (N, 3, H', W') `style` images."""
        content_features, style_features = self.encode(content), self.encode(style)
        transform = adain(
            Moments.of(content_features, diagonal=True), Moments.of(style_features, diagonal=True)
        )
        return self.decoder(transform(content_features))

    def encode(self, images: Tensor) -> Tensor:
        """Encode (N, 3, H, W) RGB in [0, 1]; at relu3_3 the result is (N, 256, H / 4, W / 4)."""
        return self.encoder(images, [self.layer])[0]

    def features(self, images: Tensor) -> list[Tensor]:
        return [self.encode(images)]

    def fit(self, content: Sequence[Moments], style: Sequence[Moments]) -> list[Affine]:
        return [adain(content[0], style[0])]

    def decode(self, features: Sequence[Tensor], maps: Sequence[FeatureTransform]) -> Tensor:
        return self.decoder(features[0], maps[0])

    def initialize(self, generator: torch.Generator | None = None) -> None:
        super().initialize(generator)
        self.encoder.load_pretrained(vgg.read_channel_scales())
        init_output_conv(self.decoder.get_conv("relu1_1"), 0.45)

    def select_channels(self, channels: Tensor) -> "Uncorrelated":
        """Kim section 4.3: return the network with only these bottleneck channel indices.

        The two convolutions next to the bottleneck are sliced, and the others are shared.
        """
        shared = {id(conv): conv for conv in self.modules() if isinstance(conv, ConvLayer)}
        last, first = shared[id(self.encoder.convs[self.layer])], self.decoder.get_conv(self.layer)
        shared[id(last)] = last.with_weights(last.weight[channels], last.bias[channels])
        shared[id(first)] = first.with_weights(first.weight[:, channels], first.bias)
        return copy.deepcopy(self, shared)


def strongest_channels(magnitudes: Tensor, share: float) -> Tensor:
    """Return the indices of the fewest (C,) `magnitudes` that sum to `share` of the total."""
    sorted_magnitudes, channels = magnitudes.sort(descending=True, stable=True)
    cumulative = sorted_magnitudes.cumsum(0)
    return channels[: int((cumulative < share * cumulative[-1]).sum()) + 1]


class Control(Uncorrelated):
    """Huang and Belongie's AdaIN: the same network with the encoder frozen as VGG16."""

    frozen_modules = ("encoder",)

    def __init__(self) -> None:
        super().__init__()
        self.encoder = vgg.build_rescaled_encoder(self.layer)


class Refiner(Uncorrelated):
    """A finer network of the cascade. Its decoder predicts a residual of the input image."""

    forward = Autoencoder.forward

    def features(self, images: Tensor) -> list[Tensor]:
        return [self.encode(images), images]

    def fit(self, content: Sequence[Moments], style: Sequence[Moments]) -> list[Affine]:
        return list(map(adain, content, style))

    def decode(self, features: Sequence[Tensor], maps: Sequence[FeatureTransform]) -> Tensor:
        return maps[1](features[1]) + super().decode(features, maps)

    def initialize(self, generator: torch.Generator | None = None) -> None:
        super().initialize(generator)
        nn.init.zeros_(self.decoder.get_conv("relu1_1").bias)


class Cascade(Model):
    """Kim Fig. 2: the frozen relu3_3 network `first`, then one at relu2_2 and one at relu1_2."""

    frozen_modules = ("first",)
    parent = "uncorrelated"

    def __init__(self, first: Uncorrelated) -> None:
        super().__init__()
        self.first = first
        self.second, self.third = Refiner("relu2_2"), Refiner("relu1_2")

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        """Stylize (N, 3, H, W) `content` images with (N, 3, H', W') `style` images."""
        return self.third(self.second(self.first(content, style), style), style)

    def networks(self) -> list[Uncorrelated]:
        """Return the three networks, coarsest first."""
        return [self.first, self.second, self.third]

    def initialize(self, generator: torch.Generator | None = None) -> None:
        self.second.initialize(generator)
        self.third.initialize(generator)
