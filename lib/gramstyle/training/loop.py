"""`train`, the entry point for every model, in one process or under torchrun."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt

from gramstyle.errors import InputError, require_choice
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.networks.devices import (
    choose_device,
    choose_dtype,
    is_out_of_memory,
    isolate_torch_state,
)
from gramstyle.networks.weights import get_weights_path
from gramstyle.training.data import PairDataset
from gramstyle.training.initialization import initialize_from_data
from gramstyle.training.processes import join_process_group
from gramstyle.training.recipe import Recipe, validate_value
from gramstyle.training.recipes import RECIPES
from gramstyle.training.run import resume_run, start_run
from gramstyle.training.run_directory import get_file_names, open_run_directory, retire_parent
from gramstyle.training.trainer import Trainer

MODELS_WITHOUT_STYLES = ("plain", "upscaler")


def train(
    model: str,
    content: PathLike,
    style: PathLike | None = None,
    out: PathLike = "runs",
    recipe: Recipe | None = None,
    *,
    start: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    minutes: float = math.inf,
    stop_at: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    workers: int = 0,
    log_every: int = 20,
    save_every: int = 200,
    progress: bool = True,
) -> Path:
    """Train a model until its recipe ends, until step `stop_at`, or for `minutes`.

    Args:
        model: The model's name, a key of `RECIPES`.
        content: A directory of photographs or, for `upscaler`, of paintings.
        style: A directory of paintings. `plain` and `upscaler` take none.
        out: The directory for the weights, the log and the checkpoint.
        recipe: By default, the resumed run's recipe, or else `RECIPES[model]["default"]`.
        start: "shipped", or a weights file to start from. By default, random weights.
        resume: Continue the run in `out`. If there is none, `recipe` or `start` must be given, and
            a new run begins.
        overwrite: Replace the model's files in `out`, whatever their origin.
        minutes: The time limit of this call. It is checked after each step.
        stop_at: The step after which to stop. The schedule remains that of the whole recipe.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        precision: "auto", "float32" or "bfloat16".
        workers: The number of processes that load images. With 0, a thread loads them.
        log_every: The number of steps between rows of the log.
        save_every: The number of steps between checkpoints.
        progress: Whether to show a progress bar.

    Returns:
        The path of the weights file.

    Raises:
        InputError: An argument is invalid, `out` is in use or holds files that would be replaced,
            or memory ran out.
        FloatingPointError: The run diverged. Its last checkpoint is kept.
    """
    require_choice("model", model, RECIPES)
    if (style is None) != (model in MODELS_WITHOUT_STYLES):
        preposition = "with" if style is None else "without"
        raise InputError(f"{model} is trained {preposition} a directory of styles")
    if not isinstance(recipe, Recipe | None):
        raise InputError(f"recipe must be a Recipe, not {type(recipe).__name__}")
    stop_at = validate_value("stop_at", stop_at, PositiveInt | None)
    schedule = {
        "minutes": validate_value("minutes", minutes, Annotated[float, Field(ge=0)]),
        "workers": validate_value("workers", workers, NonNegativeInt),
        "log_every": validate_value("log_every", log_every, PositiveInt),
        "save_every": validate_value("save_every", save_every, PositiveInt),
    }
    default_recipe = RECIPES[model]["default"]
    if recipe and not recipe.weights:
        recipe = replace(recipe, weights=default_recipe.weights)
    path = expand_path(out)
    checkpoint_path, weights_path, _ = (path / name for name in get_file_names(model))

    with ExitStack() as stack:
        processes = stack.enter_context(join_process_group(choose_device(device)))
        dtype = choose_dtype(processes.device, precision, training=True)
        stack.enter_context(isolate_torch_state(processes.device))
        stack.enter_context(torch.enable_grad())
        directory = None
        if processes.rank == 0:
            directory = stack.enter_context(open_run_directory(model, path, resume, overwrite))

        if resume and checkpoint_path.exists():
            run = resume_run(model, recipe, checkpoint_path, processes.device)
        elif resume and recipe is None and start is None:
            raise InputError(f"{path}: holds no run of {model} to resume")
        else:
            start_path = None
            if start is not None:
                start_path = get_weights_path(model, None if start == "shipped" else start)
            run = start_run(model, recipe or default_recipe, path, start_path, processes.device)
        if run.recipe.batch % processes.size:
            raise InputError(
                f"batch={run.recipe.batch}: not divisible by {processes.size} processes"
            )
        dataset = PairDataset(content, style, run.recipe)
        dataset[0]  # A directory without a readable image is refused before anything is written.

        trainer = Trainer(run, dataset, processes, dtype, directory)
        if directory is not None:
            retire_parent(model, directory)
        try:
            if run.step == 0:
                trainer.save_run()  # From here on, `resume` finds this recipe and these weights.
                if not run.earlier_runs:
                    initialize_from_data(run.model, dataset)
            last_step = min(stop_at or run.recipe.steps, run.recipe.steps)
            trainer.run_steps(last_step, progress=progress, **schedule)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            sizes = f"batch={run.recipe.batch} and crop={run.recipe.crop}"
            raise InputError(f"out of memory on {processes.device} with {sizes}") from error
    return weights_path
