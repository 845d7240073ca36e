"""The optimizer and the learning rate of each parameter, and the schedule that scales the rates."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor, nn
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from gramstyle.training.recipe import Recipe
from gramstyle.training.soap import Soap


def compute_rate_factor(recipe: Recipe, step: int) -> float:
    """Return the factor on the peak learning rates at a step, which counts from 0."""
    if not recipe.decay:
        return 1.0
    remaining = (1 - step / recipe.steps) / recipe.decay_fraction if recipe.decay_fraction else 1.0
    return min((step + 1) / recipe.warmup_steps, remaining, 1.0)


def get_peak_rate(recipe: Recipe, name: str) -> float:
    """Return the peak learning rate of the parameter `name`."""
    if name == "encoder.convs.relu3_3.bias":
        return recipe.threshold_rate
    if "encoder.convs.relu" in name:
        return recipe.encoder_rate
    return recipe.rate * (recipe.brush_share if name.startswith("brush.") else 1)


class ParameterUpdater:
    """Clips the gradients, and steps the optimizers and their schedules.

    Args:
        parameters: The trainable parameters, by name.
        recipe: The run's recipe.
        first_step: The number of steps that the run has already taken.
    """

    def __init__(
        self, parameters: Mapping[str, nn.Parameter], recipe: Recipe, first_step: int = 0
    ) -> None:
        groups: dict[tuple[str, float], list[tuple[str, nn.Parameter]]] = defaultdict(list)
        self._clipping_groups: dict[str, list[nn.Parameter]] = defaultdict(list)
        for name, parameter in parameters.items():
            kind = "soap" if recipe.soap and parameter.ndim > 1 else "adam"
            is_separate = recipe.clip_encoder_separately and name.startswith("encoder.")
            part = "encoder" if is_separate else "model"
            groups[kind, get_peak_rate(recipe, name)].append((name, parameter))
            if recipe.decay:
                self._clipping_groups[part].append(parameter)
        self.optimizers: list[Optimizer] = [
            Soap(group, rate, recipe.soap_interval)
            if kind == "soap"
            else Adam(group, rate, fused=True)
            for (kind, rate), group in groups.items()
        ]
        self._schedulers = [
            LambdaLR(optimizer, lambda step: compute_rate_factor(recipe, first_step + step))
            for optimizer in self.optimizers
        ]

    def step(self) -> None:
        """Update the parameters from their gradients, and clear the gradients."""
        for parameters in self._clipping_groups.values():
            nn.utils.clip_grad_norm_(parameters, 1.0)
        for optimizer, scheduler in zip(self.optimizers, self._schedulers, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()

    def get_state(self) -> dict[str, Tensor]:
        """Return the optimizers' tensors, under keys of the form PARAMETER/STATE."""
        return {
            f"{optimizer.param_groups[0]['param_names'][index]}/{key}": value
            for optimizer in self.optimizers
            for index, state in optimizer.state_dict()["state"].items()
            for key, value in state.items()
        }

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the result of `get_state`."""
        states: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for label, value in tensors.items():
            name, key = label.split("/")
            states[name][key] = value.clone()
        for optimizer in self.optimizers:
            names = optimizer.param_groups[0]["param_names"]
            state = {index: states[name] for index, name in enumerate(names) if name in states}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
