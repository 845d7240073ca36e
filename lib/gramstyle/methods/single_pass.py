"""The centered iterative transform at four levels, decoded in one pass."""

from collections.abc import Sequence
from functools import lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle.iterative import centred_transform, mean_share
from gramstyle.methods.cascades import expand_to_levels
from gramstyle.methods.job import Job, Stage
from gramstyle.methods.options import IterativeOptions, IterativePhotoOptions
from gramstyle.methods.palette import match_palette
from gramstyle.networks.fusion import N_UPD
from gramstyle.pipeline.smoothing import apply_guided_filter

DITHER_AMPLITUDE = 1.5 / 255
CONTENT_LIGHTNESS_WEIGHT = 0.15  # preserves the shadow detail of a day scene in a night style


def _get_update_counts(options: IterativeOptions | IterativePhotoOptions) -> Sequence[int]:
    return expand_to_levels(N_UPD if options.n_upd is None else options.n_upd)


def _run_fusion(job: Job, options: IterativeOptions | IterativePhotoOptions) -> Tensor:
    transform = partial(centred_transform, eta=options.eta, solve=job.backend.solve_descent)
    n_upd = _get_update_counts(options)
    stage = Stage(
        job.load("iterative"),
        lambda content, style: list(map(transform, content, style, options.lambdas, n_upd)),
    )
    return job.through([stage] * options.n_iter)


def _get_color_amount(options: IterativeOptions | IterativePhotoOptions) -> float:
    return mean_share(options.lambdas[0], _get_update_counts(options)[0])


@lru_cache(maxsize=2)
def _get_noise(size: torch.Size, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(size, generator=generator, dtype=torch.float32).to(device)


def add_dither(pixels: Tensor, max_amplitude: float) -> None:
    """Add noise that masks faint JPEG blocks, which the transform amplifies in smooth areas.

    The noise is as strong as the local range of values, so a constant area stays constant.
    """
    # The windows overlap, so that each contains borders between blocks.
    local_range = F.max_pool2d(pixels, 24, 16, 4) + F.max_pool2d(-pixels, 24, 16, 4)
    amplitude = local_range.amax(1, True).clamp_max(max_amplitude)
    amplitude = F.interpolate(amplitude, pixels.shape[2:], mode="bilinear")
    pixels.addcmul_(amplitude, _get_noise(pixels.shape[2:], pixels.device))


def run_iterative(job: Job, options: IterativeOptions) -> Tensor:
    """Run the default method with a user's `iterative` model: dither, decode, match the palette."""
    amount = _get_color_amount(options)
    add_dither(job.content.pixels, DITHER_AMPLITUDE * amount * job.strength)
    pixels = _run_fusion(job, options)
    return match_palette(job, pixels, quantile_weight=0.6, amount=amount, smoothing_size=8)


def run_iterative_photo(job: Job, options: IterativePhotoOptions) -> Tensor:
    """Run the fusion network, smooth its change to the content, and match the palette."""
    content, pixels = job.content.pixels, _run_fusion(job, options)
    if options.smooth:
        change = pixels.sub_(content)
        pixels = apply_guided_filter(content, change, relative_radius=0.035, epsilon=1e-3)
        pixels.add_(content)
    pixels = match_palette(job, pixels, quantile_weight=0.36, amount=_get_color_amount(options))
    lightness_change = content.mean(1, True) - pixels.mean(1, True)
    return pixels.add_(lightness_change, alpha=CONTENT_LIGHTNESS_WEIGHT)
