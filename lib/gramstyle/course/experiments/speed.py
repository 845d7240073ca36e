"""The timings of Chiu Table 2 and Kim Table 1, with stock and with tuned implementations."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import chain, product
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from gramstyle import literal, timing
from gramstyle.benchmark.timings import CONTENT, STYLE
from gramstyle.course.claims.chiu import STYLIZATION_METRICS
from gramstyle.course.experiments.cases import GATYS_STEPS, SLOW_METHOD, Row, load_square
from gramstyle.images import to_image, to_tensor
from gramstyle.literal import baselines
from gramstyle.methods.stylization import stylize
from gramstyle.metrics import Scorer, parse_method
from gramstyle.networks.devices import isolate_torch_state
from gramstyle.networks.weights import load

ONE_ROUND = "iterative-paper(n_iter=1)"
STABLE_ETA = 0.001  # The stock iteration has no guard, and diverges with the paper's 0.01.
PAPER_METHODS = {
    "chiu": [
        *("gatys", "wct", "wct(n_iter=2)", "avatar", ONE_ROUND, "iterative-paper"),
        *("swap", "adain", "lst"),
    ],
    "kim": ["gatys", "adain", "wct(levels=3)", "uncorrelated(keep=0.8)", "uncorrelated-cascade"],
}
_CLAIMED_METHODS = {"chiu": ["wct", "avatar", ONE_ROUND], "kim": PAPER_METHODS["kim"]}
_LITERAL_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "iterative-paper": literal.chiu.stylize_image,
    "wct": baselines.stylize_with_wct,
    "avatar": baselines.stylize_with_avatar,
    "gatys": lambda plain, *images, **options: literal.gatys.stylize_image(
        plain.encoder, *images, **options
    ),
}
_LITERAL_OPTIONS = {"method", "n_upd", "n_iter", "eta", "lambdas", "levels", "steps"}
_load_model = cache(load)


def stylize_stock(
    content: Image.Image, style: Image.Image, device: torch.device, **options: Any
) -> Image.Image:
    """Stylize in float32 on torch's own layers, with the literal algorithm where there is one.

    Args:
        content: The content image. Its sides must be multiples of 8.
        style: The style image, with the same condition.
        device: The device to compute on.
        **options: The method and its options, as for `stylize`.
    """
    if options["method"] not in _LITERAL_FUNCTIONS or options.keys() - _LITERAL_OPTIONS:
        stock_options: dict[str, Any] = options | {"accelerate": False, "precision": "float32"}
        return stylize(content, style, device=device, **stock_options)
    function = _LITERAL_FUNCTIONS[options.pop("method")]
    with isolate_torch_state(device), torch.no_grad():
        images = (to_tensor(image).contiguous().to(device) for image in (content, style))
        return to_image(function(_load_model("plain", device=device), *images, **options))


def time_method(
    method: str,
    implementation: str,
    size: int,
    style_size: int,
    device: torch.device,
    repeats: int,
    gatys_steps: int = GATYS_STEPS,
) -> Row:
    """Time one method from PIL images to a PIL image, and score that image.

    Args:
        method: A method with its options, as `resolve_methods` returns it.
        implementation: "stock" for `stylize_stock`, or "tuned" for `stylize`.
        size: The content's side in pixels.
        style_size: The style's side in pixels.
        device: The device to compute on.
        repeats: The number of timed calls. "gatys" is called once, after two steps of warm-up.
        gatys_steps: The number of steps of "gatys".

    Returns:
        The median "seconds" and the `STYLIZATION_METRICS`; for a stock method of Kim Table 1
        also "gigaflop". It is empty if memory ran out.
    """
    content, style = load_square(CONTENT, size), load_square(STYLE, style_size)
    options = parse_method(method)
    if options["method"] == "iterative-paper" and (eta := options.get("eta")):
        options["eta"] = eta * min(1, size / 512) ** 2
    function = stylize_stock if implementation == "stock" else stylize
    images = []

    def run_method(**changes: Any) -> None:
        images.append(function(content, style, device=device, **options | changes))

    if method == SLOW_METHOD:
        run_all_steps = partial(run_method, steps=gatys_steps)
        result = timing.measure(run_all_steps, device, 1, warm_up=partial(run_method, steps=2))
    else:
        count_flops = implementation == "stock" and method in PAPER_METHODS["kim"]
        result = timing.measure(run_method, device, repeats, count_flops)
    if "seconds" not in result:
        return {}
    scores = Scorer(content, style, device).compute_scores(images[-1], STYLIZATION_METRICS)
    values = {"seconds": result["seconds"], "gigaflop": result.get("GFLOP")} | scores
    return {name: float(f"{value:.4g}") for name, value in values.items() if value is not None}


def _list_entries(labels: list[str], sizes: Mapping[str, list[float]]) -> Iterator[Row]:
    """Yield the rows of both tables. A method that neither paper timed goes into Chiu's."""
    other_labels = [label for label in labels if label not in chain(*PAPER_METHODS.values())]
    for paper, paper_labels in PAPER_METHODS.items():
        selected = [label for label in paper_labels if label in labels]
        selected += other_labels if paper == "chiu" else []
        sides = dict.fromkeys(max(32, int(size) // 8 * 8) for size in sizes[paper])
        for size, label, implementation in product(sides, selected, ("stock", "tuned")):
            yield {"paper": paper, "method": label, "implementation": implementation, "size": size}


def _time_entries(
    entries: list[Row],
    settings: Mapping[str, str],
    base_size: int,
    device: torch.device,
    repeats: int,
    gatys_steps: int = GATYS_STEPS,
) -> Iterator[Row]:
    time_once = cache(time_method)  # The two tables have entries of "gatys" in common.
    for entry in entries:
        style_size = entry["size"] if entry["paper"] == "kim" else max(32, base_size // 8 * 8)
        key = settings[entry["method"]], entry["implementation"], entry["size"], style_size
        # Kim Table 1 compares short times that differ little, so it needs more calls.
        is_short = entry["paper"] == "kim" and entry["method"] != SLOW_METHOD
        call_count = 3 * repeats if is_short else repeats
        yield entry | time_once(*key, device, call_count, gatys_steps)


def generate_record(
    settings: Mapping[str, str],
    size: int,
    device: torch.device,
    repeats: int,
    gatys_steps: int = GATYS_STEPS,
) -> Iterator[Row]:
    """Time both papers' tables in both implementations, with "gatys" last and only up to `size`.

    On a CPU that would take hours, so only "gatys" and `ONE_ROUND` are timed, at `size` alone.

    Args:
        settings: The result of `resolve_methods`.
        size: 512 gives the papers' image sizes, and another value scales them in proportion.
        device: The device to compute on.
        repeats: The number of timed calls per row.
        gatys_steps: The number of steps of "gatys".

    Yields:
        "paper", "method", "implementation" and "size", and the values of `time_method`. A row of
        "gatys" also has "steps".
    """
    sizes = {"chiu": [size / 2, size, 1.5 * size, 2 * size], "kim": [size * 240 / 512, size]}
    labels = list(settings)
    if device.type == "cpu":
        sizes = {paper: [size] for paper in sizes}
        labels = [label for label in labels if label in (SLOW_METHOD, ONE_ROUND)]
    entries = list(_list_entries(labels, sizes))
    slow_entries = [
        entry | {"steps": gatys_steps}
        for entry in entries
        if entry["method"] == SLOW_METHOD and entry["size"] <= max(32, size)
    ]
    entries = [entry for entry in entries if entry["method"] != SLOW_METHOD] + slow_entries
    return _time_entries(entries, settings, size, device, repeats, gatys_steps)


def generate_live_timings(
    settings: Mapping[str, str], size: int, device: torch.device, repeats: int
) -> Iterator[Row]:
    """Time the part of `generate_record` that takes about two minutes on two CPU cores.

    It omits "gatys", the larger sizes, and the stock methods that no claim refers to.
    """
    sizes = {"chiu": [size / 2, size], "kim": [size * 240 / 512]}
    entries = [
        entry
        for entry in _list_entries([label for label in settings if label != SLOW_METHOD], sizes)
        if entry["implementation"] == "tuned" or entry["method"] in _CLAIMED_METHODS[entry["paper"]]
    ]
    return _time_entries(entries, settings, size, device, repeats)
