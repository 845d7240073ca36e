"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight's gradient covariances.

Rectified features are positive and strongly correlated, which makes Adam converge slowly. A kernel
is treated as an (outputs, inputs, taps) tensor, with one orthogonal basis per dimension.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gramstyle.transforms import compute_eigendecomposition

BETA1, BETA2 = 0.9, 0.99
COVARIANCE_INTERVAL = 4  # The number of steps between updates of the covariances.


class Soap(Optimizer):
    """The optimizer, for parameters with two or four dimensions.

    Args:
        params: Parameters or parameter groups.
        lr: The learning rate.
        basis_interval: The number of steps between eigendecompositions, which are the only
            operations that synchronize with the device.
    """

    def __init__(self, params: Iterable[Any], lr: float, basis_interval: int = 20) -> None:
        super().__init__(params, {"lr": lr})
        self.basis_interval = basis_interval

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    gradient = weight.grad.flatten(2) if weight.ndim == 4 else weight.grad
                    update = self._compute_update(self.state[weight], gradient)
                    weight.sub_(update.reshape_as(weight), alpha=group["lr"])

    def _compute_update(self, state: dict[str, Tensor], gradient: Tensor) -> Tensor:
        dimensions = range(gradient.ndim)
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
            for dim, size in enumerate(gradient.shape):
                state[f"basis{dim}"] = gradient.new_ones(size).diag_embed()
                state[f"covariance{dim}"] = gradient.new_zeros(size, size)
        step = int(state["step"].add_(1))
        bases = [state[f"basis{dim}"] for dim in dimensions]
        rotated = _change_basis(gradient, bases)
        mean = state["mean"].lerp_(rotated, 1 - BETA1) / (1 - BETA1**step)
        square = state["square"].lerp_(rotated.square(), 1 - BETA2) / (1 - BETA2**step)
        update = _change_basis(mean / (square.sqrt() + 1e-10), [basis.T for basis in bases])
        if step % COVARIANCE_INTERVAL == 1:
            for dim in dimensions:
                rows = gradient.movedim(dim, 0).flatten(1)
                state[f"covariance{dim}"].lerp_(rows @ rows.T, COVARIANCE_INTERVAL * (1 - BETA2))
        if step % self.basis_interval == 1:
            # The training loop reports a non-finite gradient; `eigh` would raise an obscure error.
            covariances = [state[f"covariance{dim}"].nan_to_num(0, 0, 0) for dim in dimensions]
            new_bases = [compute_eigendecomposition(matrix)[1] for matrix in covariances]
            rotations = [old.T @ new for old, new in zip(bases, new_bases, strict=True)]
            state["mean"] = _change_basis(state["mean"], rotations)
            state["square"] = _change_basis(state["square"], [r.square() for r in rotations])
            state.update({f"basis{dim}": new_bases[dim].contiguous() for dim in dimensions})
        return update


def _change_basis(tensor: Tensor, bases: list[Tensor]) -> Tensor:
    # Each product removes the first dimension and appends a new one, which restores their order.
    for basis in bases:
        tensor = torch.tensordot(tensor, basis, ([0], [0]))
    return tensor
