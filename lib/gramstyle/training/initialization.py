"""Data-dependent initialization of the mirrored decoders, by least squares.

Color lies in low-variance directions of VGG16's features. Gradient descent needs thousands of steps
to find them, and least squares finds them in closed form.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle import vgg
from gramstyle.layers import ConvLayer
from gramstyle.networks import Model
from gramstyle.networks.kim import Uncorrelated
from gramstyle.networks.mirror import MirrorDecoder, Plain, append_colors
from gramstyle.training.data import CropSampler, PairDataset

CHUNK_SIZE = 8  # The number of crops that are encoded together.
POSITIONS_PER_CROP = 200


def initialize_from_data(model: Model, dataset: PairDataset) -> None:
    """Fit the model's mirrored decoders, if any, on `regression_crops` crops."""
    crop_count = dataset.recipe.regression_crops
    if crop_count and isinstance(model, Plain | Uncorrelated):
        color_gain = model.color_gain if isinstance(model, Plain) else 0.0
        for module in model.modules():
            if isinstance(module, MirrorDecoder):
                fit_decoder(model.encoder, module, dataset.content, crop_count, color_gain)


@torch.no_grad()
def fit_decoder(
    encoder: vgg.Vgg,
    decoder: MirrorDecoder,
    sampler: CropSampler,
    crop_count: int,
    color_gain: float = 0.0,
) -> None:
    """Regress each layer, from the deepest, on the encoder's features that it should restore."""
    generator = np.random.default_rng(sampler.recipe.seed)
    layers = vgg.get_layers_to(decoder.input_layer)
    chunks = []  # For each chunk, the images and every layer's features. Float16 halves the memory.
    for _ in range(0, crop_count, CHUNK_SIZE):
        images = torch.stack([sampler.sample_crop(generator) for _ in range(CHUNK_SIZE)])
        images = images.to(encoder.mean.device)
        chunks.append([tensor.half() for tensor in (images, *encoder(images, layers))])
    inputs = [append_colors(chunk.pop(), chunk[0].float(), color_gain) for chunk in chunks]
    for layer in reversed(layers):
        targets = [chunk.pop() for chunk in chunks]
        if layer in vgg.AFTER_POOLING:
            targets = [F.max_pool2d(target, 2) for target in targets]
        conv = decoder.get_conv(layer)
        _fit_convolution(conv, inputs, targets, generator)
        inputs = [conv(features.float()).half() for features in inputs]


def _fit_convolution(
    conv: ConvLayer, inputs: list[Tensor], targets: list[Tensor], generator: np.random.Generator
) -> None:
    """Solve the normal equations of ridge regression on a random subset of 3 x 3 patches."""
    unknown_count, sample_count = conv.weight[0].numel() + 1, 0
    normal_matrix = conv.weight.new_zeros(unknown_count, unknown_count)
    right_side = conv.weight.new_zeros(unknown_count, conv.out_channels)
    for features, target in zip(inputs, targets, strict=True):
        features = F.pad(F.interpolate(features.float(), target.shape[2:]), [1] * 4, "reflect")
        patches = features.permute(0, 2, 3, 1).unfold(1, 3, 1).unfold(2, 3, 1)
        order = generator.permutation(patches.shape[:3].numel())
        positions = np.unravel_index(order[: len(target) * POSITIONS_PER_CROP], patches.shape[:3])
        rows = F.pad(patches[positions].flatten(1), (0, 1), value=1.0)
        normal_matrix.addmm_(rows.T, rows)
        right_side.addmm_(rows.T, target.permute(0, 2, 3, 1)[positions].float())
        sample_count += len(rows)
    # The ridge grows as the number of samples per unknown falls.
    ridge = normal_matrix.diagonal().mean() * (1e-3 + (unknown_count / sample_count) ** 2)
    normal_matrix.diagonal().add_(ridge)
    solution = torch.linalg.solve(normal_matrix, right_side).T
    conv.weight.copy_(solution[:, :-1].reshape_as(conv.weight))
    conv.bias.copy_(solution[:, -1])
