"""The `steadiness` term, which makes a network's output move with its input."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle import losses
from gramstyle.affine import Affine
from gramstyle.networks import Autoencoder

MAX_SHIFT = 8  # Half of the coarsest stride.


def compute_equivariance_loss(
    network: Autoencoder,
    maps: Sequence[Affine],
    indices: Sequence[int],
    content: Tensor,
    output: Tensor,
) -> Tensor:
    """Compare the shifted output with the output for a shifted and slightly noisy content.

    A small network can match a Gram matrix by repeating one pattern on the grid of its stride, or
    by amplifying noise. Both raise this loss.

    Args:
        network: The network that decoded `output` from `content` through `maps`.
        maps: The affine maps, which are kept for the shifted content.
        indices: Each pair's index, which seeds its shift and its noise.
        content: (N, 3, H, W).
        output: (N, 3, H, W).
    """
    shifted_contents, shifted_outputs = [], []
    for index, content_image, output_image in zip(indices, content, output, strict=True):
        generator = torch.Generator().manual_seed(index)
        down, right = torch.randint(-MAX_SHIFT, MAX_SHIFT + 1, (2,), generator=generator).tolist()
        pixel_noise = torch.randn(content_image.shape, generator=generator, dtype=torch.float32)
        # Noise that is constant over 8 x 8 blocks imitates JPEG compression.
        block_noise = pixel_noise[:, ::8, ::8].repeat_interleave(8, 1).repeat_interleave(8, 2)
        noise = (pixel_noise + block_noise / 2).to(content_image, non_blocking=True) / 255
        padding = [right, -right, down, -down]
        shifted_contents.append(F.pad(content_image + noise, padding, "reflect"))
        shifted_outputs.append(F.pad(output_image, padding))
    actual = network.decode(network.features(torch.stack(shifted_contents)), maps)
    interior = (..., slice(MAX_SHIFT, -MAX_SHIFT), slice(MAX_SHIFT, -MAX_SHIFT))
    return losses.pixel_loss(actual[interior], torch.stack(shifted_outputs)[interior])
