"""The fast path against the literal algorithms, and where its time goes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from gramstyle import literal, samples, timing
from gramstyle.benchmark.timings import CONTENT, STYLE
from gramstyle.images import to_image, to_tensor
from gramstyle.iterative import paper_transform
from gramstyle.methods.options import PAPER_LAMBDAS
from gramstyle.methods.stylization import stylize
from gramstyle.moments import Moments
from gramstyle.networks.devices import choose_dtype, isolate_torch_state, supports_bfloat16
from gramstyle.networks.mirror import level
from gramstyle.networks.weights import load
from gramstyle.pipeline.backend import create_backend
from gramstyle.pipeline.padded_image import upload_images
from gramstyle.pipeline.style import Style
from gramstyle.pipeline.tiling import TiledAutoencoder

ImagePair = tuple[Image.Image, Image.Image]


@torch.no_grad()
def _run_literal(
    function: Callable[..., Tensor], pair: ImagePair, device: torch.device, **options: Any
) -> Image.Image:
    with isolate_torch_state(device):
        content, style = (to_tensor(image).contiguous().to(device) for image in pair)
        return to_image(function(content, style, **options))


def _iterate_on_moments(start: Tensor, style: Tensor, lam: float, n_upd: int, eta: float) -> Tensor:
    moments = (Moments.of(features[None, :, None]) for features in (start, style))
    affine = paper_transform(next(moments), next(moments), lam, n_upd, eta)
    return affine.matrix[0] @ start


def ladder(size: int, device: torch.device, repeats: int, all_steps: bool = True) -> pd.DataFrame:
    """Time `iterative-paper` from its literal form to `stylize`, one optimization at a time.

    Args:
        size: The content's side in pixels, a multiple of 8.
        device: Where to run.
        repeats: The number of timed calls per row.
        all_steps: Whether to include the variants between the literal and the fast one.

    Returns:
        One row per variant, with its speedup over the literal one.
    """
    pair = samples.square(CONTENT, size), samples.square(STYLE, min(512, 2 * size))
    cascade = partial(literal.chiu.stylize_image, load("plain", device=device))
    run_fast = partial(stylize, *pair, "iterative-paper", device=device)
    variants: dict[str, Callable[[], Any]] = {
        "literal": partial(_run_literal, cascade, pair, device)
    }
    if all_steps:
        cascade = partial(cascade, transform=_iterate_on_moments)
        variants["C x C updates"] = partial(_run_literal, cascade, pair, device)
        variants["+ channels-last"] = partial(run_fast, precision="float32", accelerate=False)
    return _time_variants(variants, run_fast, device, repeats)


def compare_uncorrelated(size: int, device: torch.device, repeats: int) -> pd.DataFrame:
    """Time `uncorrelated` and its literal form, in a table like that of `ladder`."""
    pair = samples.square(CONTENT, size), samples.square(STYLE, 512)
    network = partial(literal.kim.stylize_image, load("uncorrelated", device=device))
    run_fast = partial(stylize, *pair, "uncorrelated", device=device)
    run_literal = partial(_run_literal, network, pair, device)
    return _time_variants({"literal": run_literal}, run_fast, device, repeats)


def _time_variants(
    variants: dict[str, Callable[[], Any]],
    run_fast: Callable[..., Any],
    device: torch.device,
    repeats: int,
) -> pd.DataFrame:
    variants = variants | {"+ fused layers, folding": partial(run_fast, precision="float32")}
    if supports_bfloat16(device):
        variants["+ bfloat16"] = partial(run_fast, precision="bfloat16")
    # The counter does not see the kernels inside a CUDA graph.
    count_flops = device.type != "cuda"
    rows = {
        name: timing.measure(run, device, repeats, count_flops) for name, run in variants.items()
    }
    columns = ["seconds", "spread", "peak MiB", "GFLOP"]
    table = pd.DataFrame.from_dict(rows, "index").reindex(columns=columns)
    precision = ["bfloat16" if "bfloat16" in name else "float32" for name in variants]
    return table.assign(precision=precision, speedup=table.seconds.iloc[0] / table.seconds)


@torch.no_grad()
def breakdown(size: int, device: torch.device) -> pd.DataFrame:
    """Return the seconds in each part of one pass of `iterative-paper`, with a row per level."""
    backend = create_backend(device, choose_dtype(device))
    content = upload_images([samples.square(CONTENT, size)], None, device)
    style = Style(samples.square(STYLE, min(size, 512)))

    def time_level(number: int) -> dict[str, float]:
        network = level(backend.load("plain"), number)
        tiled = TiledAutoencoder(network, content, backend)
        moments = tiled.measure(cache_features=False)  # also warms up
        pair = moments.whole[0], style.measure(network, backend).whole[0]
        fit = partial(paper_transform, *pair, PAPER_LAMBDAS[number - 1], 20, 0.01)
        affine = fit(solve=backend.solve_descent)
        parts: dict[str, Callable[[], Any]] = {
            "encoder and moments": tiled.measure,
            "transform": partial(fit, solve=backend.solve_descent),
            "decoder": partial(tiled.decode, [[affine]]),
        }
        tiled.decode([[affine]])
        return {name: timing.seconds(run, device) for name, run in parts.items()}

    return pd.DataFrame({f"relu{number}_1": time_level(number) for number in (4, 3, 2, 1)}).T


@torch.no_grad()
def measure_convolution_peak(device: torch.device, precision: str) -> float:
    """Return the GFLOP/s of torch's own 256-channel convolution."""
    dtype = choose_dtype(device, precision)
    x, weight = (
        torch.ones(shape).to(device, dtype, memory_format=torch.channels_last)
        for shape in ((1, 256, 130, 130), (256, 256, 3, 3))
    )
    with isolate_torch_state(device):
        result = timing.measure(partial(torch.nn.functional.conv2d, x, weight), device, 7)
    return 2 * weight.numel() * 128**2 / result["seconds"] / 1e9
