"""Time per image of each method, from PIL image to PIL image, and training throughput."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from PIL import Image

from gramstyle import samples, timing
from gramstyle.benchmark.stock_adain import run_stock_adain
from gramstyle.errors import require_choice
from gramstyle.files import PHOTOS, STYLES
from gramstyle.methods import METHODS
from gramstyle.methods.plugins import load_plugin
from gramstyle.methods.stylization import stylize, stylize_many
from gramstyle.networks.devices import choose_dtype
from gramstyle.pipeline.style import Style
from gramstyle.training import RECIPES, Recipe, train

CONTENT, STYLE = "chenonceau-day", "van-gogh-starry-night"
STOCK_ADAIN = "stock AdaIN"
GATYS_STEPS, GATYS_TIMED_STEPS = 500, 20  # the papers' step count, and how many are run here

# The keyword arguments of `stylize` in the cases that are not a method with its defaults.
CASES: dict[str, dict[str, Any]] = {
    "gatys": {"method": "gatys", "steps": GATYS_TIMED_STEPS},
    "wct, 3 levels": {"method": "wct", "levels": 3},
    "wct, 2 rounds": {"method": "wct", "n_iter": 2},
    "iterative-paper, 1 round": {"method": "iterative-paper", "n_iter": 1},
    "uncorrelated, 80% kept": {"method": "uncorrelated", "keep": 0.8},
}


def list_cases() -> list[str]:
    """Return the name of every case: the registered methods, their variants and the baseline."""
    return list(dict.fromkeys([*METHODS, *CASES, STOCK_ADAIN]))


def _get_settings(case: str) -> dict[str, Any]:
    require_choice("method", case, list_cases())
    return CASES.get(case, {"method": case})


def _supports(case: str, pixel_count: float, masks: bool = False) -> bool:
    if case == STOCK_ADAIN:
        return not masks
    method = METHODS[_get_settings(case)["method"]]
    return pixel_count <= method.max_pixels and (method.masks or not masks)


def _bind_case(case: str, style: Image.Image, device: torch.device) -> Callable[..., Any]:
    """Return the case as a function of the content."""
    if case == STOCK_ADAIN:
        return partial(run_stock_adain, style=style, device=device)
    # The time of `gatys` is extrapolated from a few steps, so it must exclude the style's encoding.
    source = Style(style) if case == "gatys" else style
    return partial(stylize, style=source, device=device, **_get_settings(case))


def time_methods(
    sizes: Sequence[int],
    device: torch.device,
    repeats: int,
    cases: Sequence[str] | None = None,
    style_side: int | None = 512,
) -> pd.DataFrame:
    """Time square images, including the style's encoding.

    Args:
        sizes: The content's sides in pixels.
        device: Where to run.
        repeats: The number of timed calls per row.
        cases: Names from `list_cases`; by default all.
        style_side: The style's side, or None for the content's.

    Returns:
        One row per size and case.
    """
    rows = []
    for size, case in product(sizes, cases or list_cases()):
        row: dict[str, Any] = {"method": case, "size": size, "note": ""}
        if not _supports(case, size**2):
            rows.append(row | {"note": "over its size limit"})
            continue
        run_case = _bind_case(case, samples.square(STYLE, style_side or size), device)
        row |= timing.measure(partial(run_case, samples.square(CONTENT, size)), device, repeats)
        if case == "gatys" and "seconds" in row:
            row |= {
                key: row[key] * GATYS_STEPS / GATYS_TIMED_STEPS for key in ("seconds", "spread")
            }
            row["note"] = f"{GATYS_STEPS} steps, scaled from {GATYS_TIMED_STEPS}"
        rows.append(row)
    return pd.DataFrame(rows, columns=["method", "size", "seconds", "spread", "peak MiB", "note"])


def time_batches(
    size: int, device: torch.device, repeats: int, methods: Sequence[str], image_count: int = 16
) -> pd.DataFrame:
    """Return the seconds per image of `stylize_many` on `image_count` squares of side `size`."""
    contents, style = [samples.square(CONTENT, size)] * image_count, samples.square(STYLE, 512)
    rows = [
        {"method": method, "size": size}
        | timing.measure(
            partial(stylize_many, contents, style, method, device=device), device, repeats
        )
        for method in methods
    ]
    table = pd.DataFrame(rows, columns=["method", "size", "seconds", "peak MiB"])
    return table.assign(**{"seconds per image": table.seconds / image_count})


def _time_large_image(
    case: str, megapixels: float, masks: bool, device: torch.device, plugins: Sequence[str]
) -> dict[str, Any]:
    for plugin in plugins:
        load_plugin(plugin)
    style, width = samples.whole(STYLE, 512), round((megapixels * 1e6 * 4 / 3) ** 0.5)
    content = samples.whole(CONTENT, 512).resize((width, width * 3 // 4))
    run_case = _bind_case(case, style, device)
    if masks:
        halves = torch.arange(64).expand(64, 64) // 32
        run_case = partial(run_case, content_mask=halves, style_mask=halves)
    return timing.measure(partial(run_case, content), device, 1, warm_up=partial(run_case, style))


def time_large(
    megapixels: Sequence[float],
    cases: Sequence[str],
    masks: bool,
    device: torch.device,
    plugins: Sequence[str] = (),
) -> pd.DataFrame:
    """Time 4:3 photographs, each in a new process so that its peak memory is measured alone.

    Args:
        megapixels: The sizes.
        cases: Names from `list_cases`.
        masks: Whether to split both images into two regions.
        device: Where to run.
        plugins: The plugin files that define any of `cases`.
    """
    rows = []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for case, size in product(cases, megapixels):
            result: dict[str, Any] = {"note": "beyond its limits"}
            if _supports(case, size * 1e6, masks):
                future = executor.submit(_time_large_image, case, size, masks, device, plugins)
                result = future.result()
            rows.append({"method": case, "megapixels": size} | result)
    table = pd.DataFrame(rows, columns=["method", "megapixels", "seconds", "peak MiB", "note"])
    table.insert(3, "per megapixel", table.seconds / table.megapixels)
    return table.fillna({"note": ""})


def time_training(models: Sequence[str], device: torch.device, pairs: int = 256) -> pd.DataFrame:
    """Time each model's default recipe on `pairs` bundled pairs, including loading and saving."""

    def run_training(model: str, recipe: Recipe) -> None:
        with TemporaryDirectory() as output_directory:
            styles = None if model == "plain" else STYLES
            settings: dict[str, Any] = {"start": "shipped", "device": str(device)}
            train(model, PHOTOS, styles, output_directory, recipe, progress=False, **settings)

    rows = {}
    for model in models:
        recipe = RECIPES[model]["default"]
        recipe = replace(recipe, steps=-(-pairs // recipe.batch))
        result = timing.measure(partial(run_training, model, recipe), device, 1, count_flops=True)
        rows[model] = {"crop": recipe.crop} | result
    table = pd.DataFrame.from_dict(rows, "index").reindex(columns=["crop", "seconds", "GFLOP"])
    precision = str(choose_dtype(device, training=True)).removeprefix("torch.")
    return table.assign(precision=precision, **{"pairs per second": pairs / table.seconds})
