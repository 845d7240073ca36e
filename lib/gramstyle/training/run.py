"""The state of a training run, and its checkpoint."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.files.outputs import OutputDirectory
from gramstyle.networks import MODELS, weights
from gramstyle.networks.tensor_files import read_tensors
from gramstyle.training.logs import LogRow, format_log, read_log
from gramstyle.training.objectives import check_terms
from gramstyle.training.optimizers import ParameterUpdater, get_peak_rate
from gramstyle.training.recipe import Recipe
from gramstyle.training.run_directory import get_file_names


class Run:
    """A model in training. The checkpoint holds all of this state.

    Args:
        stored: The model. Its header's history lists the runs before this one.
        recipe: This run's recipe.
        device: The device to train on.
        log: The log so far, including that of the earlier runs.
        step: The number of steps that this run has taken.
        seconds: The time that those steps took.

    Raises:
        InputError: The recipe has a loss term that the model does not.
    """

    def __init__(
        self,
        stored: weights.StoredModel,
        recipe: Recipe,
        device: torch.device,
        log: list[LogRow],
        step: int = 0,
        seconds: float = 0.0,
    ) -> None:
        self.stored, self.log, self.step, self.seconds = stored, log, step, seconds
        self.name, self.earlier_runs = stored.header["model"], stored.header["history"]
        self.recipe = replace(recipe, architecture=stored.header["architecture"])
        check_terms(self.name, stored.model, recipe)
        if any(run["recipe"]["weights"].get("uncorrelation_excess") for run in self.earlier_runs):
            # Such an encoder already meets a limit, which a high first limit would undo.
            last_limit = recipe.correlation_limits[1]
            self.recipe = replace(self.recipe, correlation_limits=(last_limit, last_limit))
        self.model = stored.model.to(device)
        self.parameters: dict[str, nn.Parameter] = self.model.get_trainable_parameters()
        self.updater = ParameterUpdater(self.parameters, recipe, step)

    def append_log_row(self, means: LogRow) -> None:
        """Log the terms. The step and the minutes include those of the earlier runs."""
        step = self.step + sum(run["steps"] for run in self.earlier_runs)
        minutes = self.seconds / 60 + sum(run["minutes"] for run in self.earlier_runs)
        self.log.append({"step": step, "minutes": minutes, **means})

    def save(self, directory: OutputDirectory, conditions: dict[str, Any]) -> None:
        """Write the checkpoint and, after the first step, the weights and the log.

        Args:
            directory: The run's directory.
            conditions: The image counts and the hardware, for the history.

        Raises:
            FloatingPointError: A parameter is not finite in float16. Nothing is written.
        """
        if not all(parameter.half().isfinite().all() for parameter in self.parameters.values()):
            raise FloatingPointError(
                f"the weights are not finite at step {self.step}: lower the learning rate; "
                "the last checkpoint is kept"
            )
        run = {"recipe": asdict(self.recipe), "steps": self.step, "minutes": self.seconds / 60}
        header = self.stored.header | {"history": [*self.earlier_runs, run | conditions]}
        state: dict[str, Tensor] = {**self.parameters, **self.updater.get_state()}
        checkpoint = self.stored._replace(header=header | {"log": self.log})
        checkpoint_name, weights_name, log_name = get_file_names(self.name)
        directory.write_bytes(checkpoint_name, weights.serialize_model(checkpoint, state))
        if self.step:
            trained = self.stored._replace(header=header)
            directory.write_bytes(weights_name, weights.serialize_model(trained))
            directory.write_text(log_name, format_log(self.log))


def start_run(
    name: str, recipe: Recipe, directory: Path, start_path: Path | None, device: torch.device
) -> Run:
    """Begin a run from the weights file `start_path`, or from random weights.

    A derived model builds on its parent's file in `directory`. Without one, it keeps the parent of
    `start_path`, or takes the shipped parent.
    """
    parent_path = directory / f"{MODELS[name].parent}.safetensors"
    has_own_parent = name in weights.PARENT_PREFIXES and parent_path.exists()
    parent = weights.read_parent(name, parent_path) if has_own_parent else None
    if start_path is None:
        if name in weights.PARENT_PREFIXES:
            parent = parent or weights.read_parent(name)
        stored = weights.build_model(name, recipe.architecture, parent)
        stored.model.initialize(torch.Generator().manual_seed(recipe.seed))
        return Run(stored, recipe, device, log=[])
    stored = weights.read_model(name, start_path)
    if parent and stored.parent:
        if parent.header["architecture"] != stored.parent.header["architecture"]:
            raise InputError(
                f"{start_path}: was trained on another architecture than that of {parent_path}; "
                "train from random weights, or into another directory"
            )
        rebuilt = weights.build_model(name, stored.header["architecture"], parent)
        weights.load_parameters(rebuilt.model, stored.model.get_trainable_parameters(), start_path)
        stored = rebuilt._replace(header=rebuilt.header | {"history": stored.header["history"]})
    return Run(stored, recipe, device, read_log(start_path.with_suffix(".csv")))


def resume_run(name: str, recipe: Recipe | None, path: Path, device: torch.device) -> Run:
    """Restore a run from the checkpoint `path`.

    Raises:
        InputError: The checkpoint is damaged, or was made with a recipe other than `recipe`.
    """
    tensors, header = read_tensors(path)
    *earlier_runs, record = header["history"]
    optimizer_state = {key: tensors.pop(key) for key in list(tensors) if "/" in key}
    stored = weights.restore_model(name, tensors, header | {"history": earlier_runs}, path)
    recorded = Recipe(**record["recipe"])
    run = Run(
        stored, recipe or recorded, device, header["log"], record["steps"], 60 * record["minutes"]
    )
    changed = [key for key, value in vars(recorded).items() if value != getattr(run.recipe, key)]
    if all(
        get_peak_rate(recorded, key) == get_peak_rate(run.recipe, key) for key in run.parameters
    ):
        changed = [key for key in changed if not key.endswith("_rate")]  # No parameter uses these.
    if changed:
        raise InputError(
            f"{path}: was made with another {', '.join(changed)}; resume without a recipe or "
            "preset to keep the run's own"
        )
    run.updater.load_state(optimizer_state)
    return run


def read_checkpoint_recipe(name: str, directory: PathLike) -> Recipe | None:
    """Return the recipe of the model's run in `directory`, or None if it has no checkpoint."""
    path = expand_path(directory) / get_file_names(name)[0]
    return Recipe(**read_tensors(path)[1]["history"][-1]["recipe"]) if path.exists() else None
