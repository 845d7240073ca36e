"""A speed baseline: Huang and Belongie's AdaIN network on VGG19, in stock torch and float32.

Its weights are random, which does not affect its speed.
"""

from functools import cache
from itertools import pairwise

import torch
from PIL import Image
from torch import nn

from gramstyle.images import to_image, to_tensor
from gramstyle.layers import ConvLayer
from gramstyle.networks.devices import isolate_torch_state

WIDTHS = (3, 64, 64, 128, 128, 256, 256, 256, 256, 512)  # from the image to relu4_1
AFTER_POOLING = (2, 4, 8)  # the indices of relu2_1, relu3_1 and relu4_1


@cache
def build_stock_adain(device: torch.device) -> tuple[nn.Sequential, nn.Sequential]:
    """Return the encoder and its mirrored decoder."""
    encoder, decoder, generator = nn.Sequential(), nn.Sequential(), torch.Generator().manual_seed(0)
    for index, (in_channels, out_channels) in enumerate(pairwise(WIDTHS)):
        if index in AFTER_POOLING:
            encoder.append(nn.MaxPool2d(2))
            decoder.insert(0, nn.Upsample(scale_factor=2))
        forward = ConvLayer(in_channels, out_channels, relu=False)
        backward = ConvLayer(out_channels, in_channels, relu=False)
        forward.initialize(generator)
        backward.initialize(generator)
        encoder.extend([forward, nn.ReLU(inplace=True)])
        if index:
            decoder.insert(0, nn.ReLU(inplace=True))
        decoder.insert(0, backward)
    return encoder.to(device), decoder.to(device)


@torch.no_grad()
def run_stock_adain(content: Image.Image, style: Image.Image, device: torch.device) -> Image.Image:
    """Encode both images, apply AdaIN and decode."""
    with isolate_torch_state(device):
        encoder, decoder = build_stock_adain(device)
        x, y = (encoder(to_tensor(image).contiguous().to(device)) for image in (content, style))
        (x_std, x_mean), (y_std, y_mean) = (torch.std_mean(f, (2, 3), keepdim=True) for f in (x, y))
        return to_image(decoder((x - x_mean) / (x_std + 1e-5) * y_std + y_mean))
