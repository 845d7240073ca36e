"""A decoder that takes the transformed features of all four levels in one pass."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gramstyle import vgg
from gramstyle.affine import Affine, FeatureTransform
from gramstyle.iterative import centred_transform
from gramstyle.layers import ConvLayer
from gramstyle.moments import Moments
from gramstyle.networks.base import Autoencoder, Model, init_output_conv

# The transform's settings during training, relu1_1 first. An update costs C^3 operations.
LAMBDAS = (100.0, 100.0, 100.0, 100.0)
N_UPD = (20, 10, 5, 2)


class Fusion(Model, Autoencoder):
    """Each level's transformed features enter a narrow decoder through a 1 x 1 convolution."""

    frozen_modules = ("encoder",)
    stride, halo, tile_size = 8, 64, 832

    def __init__(self) -> None:
        super().__init__()
        self.encoder = vgg.build_rescaled_encoder("relu4_1")
        self.laterals = nn.ModuleList(
            ConvLayer(in_channels, out_channels, kernel_size=1, relu=False)
            for in_channels, out_channels in ((64, 32), (128, 64), (256, 128), (512, 128))
        )
        self.blocks = nn.ModuleList(
            [
                ConvLayer(32, 3, relu=False),
                nn.Sequential(ConvLayer(64, 64), ConvLayer(64, 32, "upsample", relu=False)),
                nn.Sequential(
                    ConvLayer(128, 128),
                    ConvLayer(128, 128),
                    ConvLayer(128, 64, "upsample", relu=False),
                ),
                nn.Sequential(ConvLayer(128, 128), ConvLayer(128, 128, "upsample", relu=False)),
            ]
        )

    def features(self, images: Tensor) -> list[Tensor]:
        return self.encoder(images, vgg.CHIU_LAYERS)

    def fit(self, content: Sequence[Moments], style: Sequence[Moments]) -> list[Affine]:
        return list(map(centred_transform, content, style, LAMBDAS, N_UPD))

    def decode(self, features: Sequence[Tensor], maps: Sequence[FeatureTransform]) -> Tensor:
        x = None
        for level in reversed(range(4)):
            lateral = self.laterals[level]
            assert isinstance(lateral, ConvLayer)
            projected = maps[level].then(lateral, features[level])
            x = self.blocks[level](torch.relu_(projected if x is None else projected.add_(x)))
        assert x is not None
        return x

    def initialize(self, generator: torch.Generator | None = None) -> None:
        super().initialize(generator)
        assert isinstance(self.blocks[0], ConvLayer)
        init_output_conv(self.blocks[0], 0.45)
