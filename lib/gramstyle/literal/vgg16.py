"""VGG16 and its mirror image, one torch operation at a time.

`convs` maps each layer's name to a convolution, as in `model.encoder.convs`.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

FIRST_IN_BLOCK = ("relu2_1", "relu3_1", "relu4_1")


def convolve(conv: nn.Module, x: Tensor, padding: str = "reflect") -> Tensor:
    """Pad (N, C, H, W) features by one position, and apply the weight and bias of `conv`."""
    weight, bias = conv.get_parameter("weight"), conv.get_parameter("bias")
    return F.conv2d(F.pad(x, [1, 1, 1, 1], padding), weight, bias)


def encode(
    convs: nn.ModuleDict, images: Tensor, layers: Sequence[str], padding: str = "reflect"
) -> list[Tensor]:
    """Return the features of (N, 3, H, W) RGB `images` in [0, 1] at `layers`, shallowest first."""
    imagenet_mean = images.new_tensor([0.485, 0.456, 0.406])[:, None, None]
    imagenet_deviation = images.new_tensor([0.229, 0.224, 0.225])[:, None, None]
    x, features = (images - imagenet_mean) / imagenet_deviation, []
    for name in sorted(name for name in convs if name <= max(layers)):
        if name in FIRST_IN_BLOCK:
            x = F.max_pool2d(x, 2)
        x = convolve(convs[name], x, padding).relu_()
        if name in layers:
            features.append(x)
    return features


def decode(convs: nn.ModuleDict, x: Tensor) -> Tensor:
    """Decode (N, C, h, w) features as (N, 3, H, W) images."""
    for name in sorted(convs, reverse=True):
        x = convolve(convs[name], x)
        if name != "relu1_1":
            x = x.relu_()
        if name in FIRST_IN_BLOCK:
            x = F.interpolate(x, scale_factor=2)
    return x
