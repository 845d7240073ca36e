"""The decoder that mirrors VGG16, and the plain autoencoders of Chiu and Gurari's cascade."""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gramstyle import vgg
from gramstyle.affine import Affine, FeatureTransform
from gramstyle.layers import ConvLayer, Mode
from gramstyle.moments import Moments
from gramstyle.networks.base import Autoencoder, Model, init_output_conv
from gramstyle.transforms import wct

MEAN_COLOR = 0.45


def append_colors(features: Tensor, images: Tensor, gain: float) -> Tensor:
    """Concatenate the images' average-pooled, centered RGB values to their VGG16 features.

    Deep VGG16 features barely determine color, so a decoder that has only them produces blotches.

    Args:
        features: (N, C, h, w).
        images: (N, 3, H, W) in [0, 1].
        gain: The factor on the colors, which sets their weight in a transform.

    Returns:
        (N, C + 3, h, w), or `features` itself if `gain` is 0.
    """
    if not gain:
        return features
    colors = _pool_colors(images, images.shape[2] // features.shape[2], gain)
    return torch.cat([features, colors.to(features.dtype)], 1)


def encode_with_colors(
    encoder: vgg.Vgg, images: Tensor, layers: Sequence[str], gains: Sequence[float]
) -> list[Tensor]:
    """Apply `append_colors` to the features at `layers`, within the convolutions that make them."""
    colors = {
        layer: _pool_colors(images, 2 ** vgg.CHIU_LAYERS.index(layer), gain)
        for layer, gain in zip(layers, gains, strict=True)
        if gain
    }
    return encoder(images, layers, colors)


def _pool_colors(images: Tensor, stride: int, gain: float) -> Tensor:
    colors = F.avg_pool2d(images, stride) if stride > 1 else images
    return (gain * (colors - MEAN_COLOR)).contiguous(memory_format=torch.channels_last)


class MirrorDecoder(nn.Module):
    """VGG16 reversed from `input_layer`, with nearest-neighbor upsampling instead of pooling."""

    def __init__(self, input_layer: str, extra_channels: int = 0) -> None:
        super().__init__()
        self.input_layer, self.convs = input_layer, nn.ModuleDict()
        mode: Mode = "reflect"
        for name in reversed(vgg.get_layers_to(input_layer)):
            _, out_channels, in_channels = vgg.LAYERS[name]
            in_channels += extra_channels if name == input_layer else 0
            self.convs[name] = ConvLayer(in_channels, out_channels, mode, relu=name != "relu1_1")
            mode = "upsample" if name in vgg.AFTER_POOLING else "reflect"

    def get_conv(self, layer: str) -> ConvLayer:
        """Return the convolution that inverts the encoder's `layer`."""
        conv = self.convs[layer]
        assert isinstance(conv, ConvLayer)
        return conv

    def forward(self, x: Tensor, transform: FeatureTransform | None = None) -> Tensor:
        """Decode (N, C, h, w) features, after `transform` if given, as (N, 3, H, W) images."""
        first_conv, *other_convs = map(self.get_conv, self.convs)
        x = first_conv(x) if transform is None else transform.then(first_conv, x)
        for conv in other_convs:
            x = conv(x)
        return x


class Plain(Model):
    """The rescaled VGG16, and a reconstruction decoder for each of relu1_1 to relu4_1.

    Args:
        color_gain: See `append_colors`. With 0, the decoders take VGG16's channels alone.
    """

    frozen_modules = ("encoder",)

    def __init__(self, color_gain: float = 0.0) -> None:
        super().__init__()
        self.color_gain, self.color_channels = color_gain, 3 if color_gain else 0
        self.encoder = vgg.build_rescaled_encoder("relu4_1")
        self.decoders = nn.ModuleDict(
            {layer: MirrorDecoder(layer, self.color_channels) for layer in vgg.CHIU_LAYERS}
        )

    def append_colors(self, features: Tensor, images: Tensor) -> Tensor:
        """Return a decoder's input, given the output of `encoder` for `images`."""
        return append_colors(features, images, self.color_gain)

    def encode(self, images: Tensor, layers: Sequence[str]) -> list[Tensor]:
        """Return the decoders' inputs at `layers`, for (N, 3, H, W) images in [0, 1]."""
        return encode_with_colors(self.encoder, images, layers, [self.color_gain] * len(layers))

    def get_decoder(self, layer: str) -> MirrorDecoder:
        """Return the decoder of the features at `layer`."""
        decoder = self.decoders[layer]
        assert isinstance(decoder, MirrorDecoder)
        return decoder

    def initialize(self, generator: torch.Generator | None = None) -> None:
        super().initialize(generator)
        for layer in self.decoders:
            init_output_conv(self.get_decoder(layer).get_conv("relu1_1"), MEAN_COLOR)


class Level(Autoencoder):
    """One autoencoder of `plain`.

    Args:
        plain: The encoder and the decoders.
        number: 1 to 4, for the bottleneck relu1_1 to relu4_1.
        include_shallower: Make `features` also return the shallower levels, from the same pass.
    """

    def __init__(self, plain: Plain, number: int, include_shallower: bool = False) -> None:
        super().__init__()
        self.plain = plain
        self.layers = vgg.CHIU_LAYERS[0 if include_shallower else number - 1 : number]
        self.stride = 2 ** (number - 1)
        self.halo = (2, 8, 24, 64)[number - 1]

    def features(self, images: Tensor) -> list[Tensor]:
        return self.plain.encode(images, self.layers)

    def fit(self, content: Sequence[Moments], style: Sequence[Moments]) -> list[Affine]:
        return list(map(wct, content, style))

    def decode(self, features: Sequence[Tensor], maps: Sequence[FeatureTransform]) -> Tensor:
        return self.plain.get_decoder(self.layers[-1])(features[-1], maps[-1])


# A `Style` caches its moments per network object, so equal levels must be the same object.
level = lru_cache(maxsize=16)(Level)
