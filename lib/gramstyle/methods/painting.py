"""The default method: the centered iterative transform in a cascade that carries the colors."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.iterative import centred_transform, mean_share
from gramstyle.methods.cascades import expand_to_levels
from gramstyle.methods.job import Job, Stage
from gramstyle.methods.options import IterativeOptions
from gramstyle.methods.palette import match_palette
from gramstyle.networks.color_level import get_color_level
from gramstyle.networks.noise import create_noise

N_UPD = (0, 40, 30, 30)
NOISE_AMPLITUDE, NOISE_STRIDES = 0.01, (2, 4, 8)
FLAT_CONTRAST = 0.02  # the local range of lightness from which an area gets no noise
QUANTILE_WEIGHT = 0.6


def add_noise_to_flat_areas(pixels: Tensor, amplitude: float) -> None:
    """Add noise to (N, 3, H, W) `pixels` in place, where they have no detail.

    An affine map turns a constant area into another constant, and a smooth one into amplified JPEG
    blocks. Noise gives the transform something to shape into strokes.
    """
    lightness = F.avg_pool2d(pixels.mean(1, keepdim=True), 2)
    contrast = F.max_pool2d(lightness, 4) + F.max_pool2d(-lightness, 4)
    flatness = F.avg_pool2d((1 - contrast / FLAT_CONTRAST).relu(), 3, 1, 1, count_include_pad=False)
    noise = create_noise(lightness[:1], len(NOISE_STRIDES))
    total = torch.zeros_like(lightness[:1])
    for index, stride in enumerate(NOISE_STRIDES):
        octave = noise[:, index : index + 1, :: stride // 2, :: stride // 2]
        total = total + F.interpolate(octave, lightness.shape[2:], mode="bilinear")
    total = total * F.interpolate(flatness, lightness.shape[2:], mode="bilinear")
    pixels.add_(F.interpolate(total, pixels.shape[2:], mode="bilinear"), alpha=amplitude)


def run_iterative(job: Job, options: IterativeOptions) -> Tensor:
    """Match the colors, run the levels that have updates, deepest first, and match the palette."""
    plain = job.load("plain")
    n_upd = expand_to_levels(N_UPD if options.n_upd is None else options.n_upd)
    fractions = list(map(mean_share, options.lambdas, n_upd))
    indices = [index for index, fraction in enumerate(fractions) if fraction]
    if not indices:
        return job.content.pixels
    style_network = get_color_level(plain, indices[-1] + 1, include_shallower=True)
    transform = partial(centred_transform, eta=options.eta, solve=job.backend.solve_descent)

    def create_stage(i: int) -> Stage:
        return Stage(
            get_color_level(plain, i + 1),
            lambda content, style: [transform(content[0], style[i], options.lambdas[i], n_upd[i])],
            style_network,
        )

    amount = max(fractions)
    match_palette(job, job.content.pixels, quantile_weight=0, amount=amount)
    add_noise_to_flat_areas(job.content.pixels, NOISE_AMPLITUDE * amount * job.strength)
    pixels = job.through([create_stage(index) for index in reversed(indices)] * options.n_iter)
    return match_palette(job, pixels, QUANTILE_WEIGHT, amount, smoothing_size=8)
