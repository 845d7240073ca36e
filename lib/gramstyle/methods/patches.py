"""The methods that copy patches of the style's features: Style Swap and Avatar-Net."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle import vgg
from gramstyle.methods.job import Job
from gramstyle.methods.options import AvatarOptions, SwapOptions
from gramstyle.networks.mirror import MirrorDecoder
from gramstyle.pipeline.backend import Backend
from gramstyle.pipeline.padded_image import PaddedImage
from gramstyle.pipeline.regions import RegionMoments, combine_regions, measure_regions
from gramstyle.transforms import adain, colouring, whitening

AVATAR_PATCH_WEIGHT = 0.8  # the authors' blend of swapped and original features
MAX_SCORES_PER_BLOCK = 1 << 23


def find_best_matches(content: Tensor, style: Tensor, size: int, allowed: Tensor | None) -> Tensor:
    """For each patch of padded (H, W, C) content, find the best style patch's flat index.

    Two patches' inner product is a sum of their positions' inner products along a diagonal, so one
    matrix product serves all size x size offsets.
    """
    rows, columns = (side - size + 1 for side in style.shape[:2])
    norms = F.avg_pool2d(style.square().sum(2)[None], size, 1)[0].sqrt() + 1e-7
    side = max(16, int((MAX_SCORES_PER_BLOCK / (rows * columns)) ** 0.5))
    best = content.new_empty([extent - size + 1 for extent in content.shape[:2]], dtype=torch.long)
    for top in range(0, best.shape[0], side):
        for left in range(0, best.shape[1], side):
            block = best[top : top + side, left : left + side]
            height, width = block.shape
            window = content[top : top + height + size - 1, left : left + width + size - 1]
            scores = torch.tensordot(window, style, ([2], [2]))
            row_sums = scores[:height, :, :rows] + scores[1 : 1 + height, :, 1 : 1 + rows]
            for shift in range(2, size):
                row_sums += scores[shift : shift + height, :, shift : shift + rows]
            scores = (
                row_sums[:, :width, :, :columns] + row_sums[:, 1 : 1 + width, :, 1 : 1 + columns]
            )
            for shift in range(2, size):
                scores += row_sums[:, shift : shift + width, :, shift : shift + columns]
            scores /= norms
            if allowed is not None:
                scores.masked_fill_(~allowed, -torch.inf)
            block.copy_(scores.flatten(2).max(2).indices)
    return best // columns * style.shape[1] + best % columns


def swap_patches(
    content: Tensor, style: Tensor, size: int, weights: Tensor | None = None
) -> Tensor:
    """Replace every patch of (1, C, H, W) content by its best match, averaging the overlaps.

    Patches are taken only from where `weights` (1, 1, h, w) is at least half its maximum.
    """
    margin, (height, width) = size // 2, content.shape[2:]
    content, style = (
        F.pad(x.float(), [margin] * 4, "reflect")[0].permute(1, 2, 0).contiguous()
        for x in (content, style)
    )
    allowed = None if weights is None else weights[0, 0] >= weights.max() / 2
    corners = find_best_matches(content, style, size, allowed)
    total, overlap_counts = torch.zeros_like(content), torch.zeros_like(content[..., :1])
    for y in range(size):
        for x in range(size):
            total[y : y + height, x : x + width] += style.flatten(0, 1)[
                corners + y * style.shape[1] + x
            ]
            overlap_counts[y : y + height, x : x + width] += 1
    return (total / overlap_counts)[margin:-margin, margin:-margin].permute(2, 0, 1)[None]


def run_swap(job: Job, options: SwapOptions) -> Tensor:
    """Swap 3 x 3 patches at relu3_1, and decode."""
    plain, dtype = job.load("plain"), job.backend.dtype
    style_image = job.mixture.styles[0].upload(job.backend.device)
    (content,) = plain.encode(job.content.pixels.to(dtype), ["relu3_1"])
    (style,) = plain.encode(style_image.pixels.to(dtype), ["relu3_1"])
    swapped = swap_patches(content, style, 3, style_image.compute_weights(None, style)).to(dtype)
    return plain.get_decoder("relu3_1")(content.lerp(swapped, job.strength))


def _measure_decoder(
    decoder: MirrorDecoder, x: Tensor, image: PaddedImage, backend: Backend
) -> dict[str, RegionMoments]:
    """Measure the decoder's activations on `x`; training did not align them with the encoder's."""
    moments = {}
    for layer, next_layer in pairwise(reversed(vgg.get_layers_to("relu4_1"))):
        x = decoder.get_conv(layer)(x)
        if next_layer in vgg.CHIU_LAYERS:
            moments[next_layer] = measure_regions(image, [x], backend, diagonal=True)
    return moments


def run_avatar(job: Job, options: AvatarOptions) -> Tensor:
    """Swap whitened 5 x 5 patches at relu4_1, and decode with AdaIN at the shallower levels."""
    plain, backend = job.load("plain"), job.backend
    decoder = plain.get_decoder("relu4_1")
    images = [job.content, *(style.upload(backend.device) for style in job.mixture.styles)]
    features = [plain.encode(image.pixels.to(backend.dtype), ["relu4_1"])[0] for image in images]
    moments = [measure_regions(i, [x], backend) for i, x in zip(images, features, strict=True)]
    decorated = torch.zeros_like(features[0])
    for region, sources in zip(job.content.regions, job.mixture.sources, strict=True):
        content = whitening(moments[0].select(region)[0])(features[0])
        membership = 1 if region is None else job.content.compute_membership(region, content)
        for source in sources:
            index = 1 + source.style_index
            (style_moments,) = moments[index].select(source.region)
            style = whitening(style_moments)(features[index])
            weights = images[index].compute_weights(source.region, style)
            swapped = swap_patches(content, style, 5, weights)
            colored = colouring(style_moments)(content.float().lerp(swapped, AVATAR_PATCH_WEIGHT))
            decorated += source.weight * membership * colored
    decoder_moments = [
        _measure_decoder(decoder, x, image, backend)
        for x, image in zip(features[1:], images[1:], strict=True)
    ]
    x = features[0].lerp(decorated, job.strength)
    for layer in reversed(vgg.get_layers_to("relu4_1")):
        if layer in vgg.CHIU_LAYERS[:-1]:
            maps = job.fit_maps(
                lambda content, style: [adain(content[0], style[0])],
                measure_regions(job.content, [x], backend, diagonal=True),
                [by_layer[layer] for by_layer in decoder_moments],
            )
            x = combine_regions(maps, job.content, backend)[0](x)
        x = decoder.get_conv(layer)(x)
    return x
