"""The default method's autoencoders: those of `plain`, with the colors carried beside VGG16."""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.affine import FeatureTransform
from gramstyle.networks.mirror import MEAN_COLOR, Level, Plain, encode_with_colors

# At relu1_1 to relu4_1. They give the colors about a quarter of the features' variance.
COLOR_GAINS = (15.0, 30.0, 50.0, 80.0)
LIGHTNESS_WINDOW = 5  # in positions; finer lightness is left to the decoder


class ColorLevel(Level):
    """A `Level` whose pooled colors are transformed jointly with its features.

    VGG16's features barely determine color, so the decoder alone produces blotches. Its output is
    corrected to the transformed colors instead.
    """

    def __init__(self, plain: Plain, number: int, include_shallower: bool = False) -> None:
        super().__init__(plain, number, include_shallower)
        self.gains: Sequence[float] = COLOR_GAINS[number - len(self.layers) : number]
        if plain.color_gain:  # its decoders take the colors in, at that scale
            self.gains = (plain.color_gain,) * len(self.layers)
        self.halo += (LIGHTNESS_WINDOW // 2 + 2) * self.stride

    def features(self, images: Tensor) -> list[Tensor]:
        return encode_with_colors(self.plain.encoder, images, self.layers, self.gains)

    def decode(self, features: Sequence[Tensor], maps: Sequence[FeatureTransform]) -> Tensor:
        x = maps[-1](features[-1])
        colors = x[:, -3:].float() / self.gains[-1] + MEAN_COLOR
        decoder = self.plain.get_decoder(self.layers[-1])
        x = x if self.plain.color_gain else x[:, :-3]
        pixels = decoder(x.contiguous(memory_format=torch.channels_last)).float()
        error = colors - F.avg_pool2d(pixels, self.stride)
        lightness = error.mean(1, keepdim=True)
        padding = LIGHTNESS_WINDOW // 2
        blurred = F.avg_pool2d(lightness, LIGHTNESS_WINDOW, 1, padding, count_include_pad=False)
        correction = F.interpolate(error - lightness + blurred, pixels.shape[2:], mode="bilinear")
        return pixels.add_(correction).clamp_(0, 1)


# A `Style` caches its moments per network object, so equal levels must be the same object.
get_color_level = lru_cache(maxsize=16)(ColorLevel)
