"""Where and how one call computes: the device, the dtype, and the stock or accelerated code."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gramstyle import iterative
from gramstyle.affine import Affine
from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.kernels import accelerate
from gramstyle.layers import ConvLayer
from gramstyle.moments import Moments
from gramstyle.networks import MODELS, Model
from gramstyle.networks.weights import get_cached_model

_prepared_models: WeakKeyDictionary[nn.Module, dict[object, nn.Module]] = WeakKeyDictionary()


def _call(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return function(*arguments)


@dataclass(frozen=True)
class Backend:
    """The defaults are stock torch. `create_backend` replaces them with those of `kernels`.

    Attributes:
        device: Where to compute.
        dtype: The dtype of the features. Moments and maps are always float32.
        weights: A weights file, a directory of them, a model, or None for the shipped weights.
        is_accelerated: Whether `load` replaces the convolutions.
        compute_moments: `Moments.of`, or an equivalent.
        solve_descent: `iterative.solve_descent`, or an equivalent.
        run_graphed: Calls a function with arguments; see `kernels.graphs.run_graphed`.
        affine_type: The class that applies maps in a decoder.
    """

    device: torch.device
    dtype: torch.dtype
    weights: PathLike | nn.Module | None = None
    is_accelerated: bool = False
    compute_moments: Callable[..., Moments] = Moments.of
    solve_descent: iterative.Solver = iterative.solve_descent
    run_graphed: Callable[..., Tensor] = _call
    affine_type: type[Affine] = Affine

    def load(self, name: str) -> Any:
        """Return the frozen model `name`, ready for features of `dtype` on `device`.

        Raises:
            InputError: If `weights` is not that model's.
        """
        if not isinstance(self.weights, nn.Module):
            model = get_cached_model(name, self.weights, self.device)
            variants, key = (
                _prepared_models.setdefault(model, {}),
                (self.is_accelerated, self.dtype),
            )
            if key not in variants:
                variants[key] = self._prepare_model(model)
            return variants[key]
        actual: type = type(self.weights)
        expected: type[Model] = MODELS[name]
        if not issubclass(actual, expected):
            raise InputError(
                f"weights: {name!r} needs a {expected.__name__}, not {actual.__name__}"
            )
        # The caller may change the model between calls, so nothing derived from it is cached.
        snapshot = copy.deepcopy(self.weights).requires_grad_(False)
        return self._prepare_model(snapshot.to(self.device, torch.float32))

    def _prepare_model(self, model: nn.Module) -> nn.Module:
        if self.is_accelerated:
            return accelerate(model)
        model = copy.deepcopy(model)
        for layer in model.modules():
            if isinstance(layer, ConvLayer):
                layer.to(self.dtype)
        return model


def create_backend(
    device: torch.device,
    dtype: torch.dtype,
    weights: PathLike | nn.Module | None = None,
    accelerate: bool = True,
) -> Backend:
    """Return a `Backend`. Without `accelerate`, Numba is not imported."""
    if not accelerate:
        return Backend(device, dtype, weights)
    from gramstyle.kernels import descent, folding, graphs, moments

    return Backend(
        device,
        dtype,
        weights,
        is_accelerated=True,
        compute_moments=moments.compute_moments,
        solve_descent=descent.solve_descent,
        run_graphed=graphs.run_graphed,
        affine_type=folding.FoldedAffine,
    )
