"""Training by preset name, as the command line does."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gramstyle.errors import require_choice
from gramstyle.files import PathLike
from gramstyle.networks.tensor_files import read_tensors
from gramstyle.networks.weights import get_weights_path
from gramstyle.training.loop import train
from gramstyle.training.recipe import Recipe
from gramstyle.training.recipes import RECIPES
from gramstyle.training.run import read_checkpoint_recipe


def train_preset(
    model: str,
    preset: str = "default",
    changes: Mapping[str, Any] | None = None,
    *,
    out: PathLike = "runs",
    **arguments: Any,
) -> Path:
    """Train a model with a named recipe.

    Args:
        model: The model's name.
        preset: A key of `RECIPES[model]`, or "shipped" to repeat the runs that the shipped weights
            record. With `resume=True`, "default" stands for the recipe that the run began with.
        changes: `Recipe` fields that replace the preset's.
        out: The run's directory. Of several shipped runs, all but the last go to its subdirectories
            `phase-1`, `phase-2` and so on.
        **arguments: The other arguments of `train`.

    Returns:
        The path of the weights file.

    Raises:
        InputError: The model or preset is unknown, or `train` refuses an argument.
    """
    require_choice("model", model, RECIPES)
    require_choice(f"preset for {model}", preset, [*RECIPES[model], "shipped"])
    changes = changes or {}
    if preset == "shipped":
        return _repeat_shipped_runs(model, changes, Path(out), **arguments)
    recipe = RECIPES[model][preset]
    if preset == "default" and arguments.get("resume"):
        if not changes:
            return train(model, out=out, **arguments)
        recipe = read_checkpoint_recipe(model, out) or recipe
    return train(model, out=out, recipe=replace(recipe, **changes), **arguments)


def read_shipped_runs(model: str) -> list[tuple[Recipe, int]]:
    """Return the recipe of each run behind the shipped weights, and the step at which it ended."""
    history = read_tensors(get_weights_path(model))[1]["history"]
    return [(Recipe(**run["recipe"]), run["steps"]) for run in history]


def _repeat_shipped_runs(
    model: str,
    changes: Mapping[str, Any],
    output_directory: Path,
    start: PathLike | None = None,
    minutes: float = math.inf,
    **arguments: Any,
) -> Path:
    runs, start_time = read_shipped_runs(model), time.monotonic()
    for number, (recipe, last_step) in enumerate(runs, 1):
        recipe = replace(recipe, **changes)
        directory = output_directory / (f"phase-{number}" if number < len(runs) else "")
        remaining_minutes = max(minutes - (time.monotonic() - start_time) / 60, min(minutes, 0))
        arguments |= {"start": start, "stop_at": last_step, "minutes": remaining_minutes}
        start = weights_path = train(model, out=directory, recipe=recipe, **arguments)
        if read_tensors(weights_path)[1]["history"][-1]["steps"] < min(last_step, recipe.steps):
            break  # The time limit stopped this run.
    return weights_path
