"""The methods whose transform was fixed when their network was trained."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gramstyle.affine import Affine
from gramstyle.methods.job import Job, Stage
from gramstyle.methods.options import AdainOptions, CompactOptions, LstOptions, UncorrelatedOptions
from gramstyle.methods.palette import match_palette
from gramstyle.moments import Moments
from gramstyle.networks import Autoencoder
from gramstyle.networks.kim import Uncorrelated, strongest_channels
from gramstyle.transforms import adain


def create_elimination_stage(job: Job, network: Uncorrelated, keep: float) -> Stage:
    """Kim section 4.3: drop the channels with the least magnitude in the styles.

    At full strength, channels that are inactive in the styles do not affect the result. With
    `keep` = 1 they are dropped only on a CPU, because counting them would wait for a GPU.
    """
    if keep == 1 and (job.strength != 1 or job.backend.device.type != "cpu"):
        return Stage(network)
    style_moments = job.mixture.measure(network, job.backend)
    magnitudes = torch.cat([moments.whole[0].magnitude for moments in style_moments])
    channels = strongest_channels(magnitudes.amax(0), keep)

    def fit(content: Sequence[Moments], style: Sequence[Moments]) -> list[Affine]:
        return [adain(content[0], style[0], channels=channels)]

    return Stage(network.select_channels(channels), fit, style_network=network)


def _blend_pixels(job: Job, network: Autoencoder) -> Tensor:
    """Run a residual network, whose decoder knows only full strength, and interpolate pixels."""
    pixels = replace(job, strength=1.0, watch=lambda _: None).through([Stage(network)])
    if job.strength != 1:
        pixels.lerp_(job.content.pixels, 1 - job.strength)
    job.watch(pixels)
    return pixels


def run_uncorrelated(job: Job, options: UncorrelatedOptions) -> Tensor:
    """Run Kim Fig. 1."""
    return job.through([create_elimination_stage(job, job.load("uncorrelated"), options.keep)])


def run_uncorrelated_cascade(job: Job, options: UncorrelatedOptions) -> Tensor:
    """Run Kim Fig. 2."""
    first, *refiners = job.load("uncorrelated-cascade").networks()
    pixels = job.through([create_elimination_stage(job, first, options.keep)])
    for refiner in refiners:
        pixels = _blend_pixels(replace(job, content=replace(job.content, pixels=pixels)), refiner)
    return pixels


def run_adain(job: Job, options: AdainOptions) -> Tensor:
    """Run Kim Fig. 1 with the frozen VGG16 encoder."""
    return job.through([Stage(job.load("adain"))])


def run_lst(job: Job, options: LstOptions) -> Tensor:
    """Run the learned linear transform."""
    return job.through([Stage(job.load("lst"))])


def run_compact(job: Job, options: CompactOptions) -> Tensor:
    """Run the compact network, and then the palette match."""
    pixels = _blend_pixels(job, job.load("compact"))
    return match_palette(job, pixels, quantile_weight=0.95, amount=1.0, smoothing_size=8)
