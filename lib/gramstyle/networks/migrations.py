"""Convert the weights and checkpoints of earlier releases, in memory, to the current format."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

FORMAT = 3

# The components of format 2's parameter names, in the order in which its models registered them.
_REGISTRATION_ORDER = (
    *("compress", "expand", "content_branch", "style_branch", "second", "third", "encoder"),
    *("decoder", "decoders", "laterals", "blocks", "finish", "brush", "convs", "predict"),
    *("weight", "bias"),
)
# With `relative=False`, format 2 divided these terms by the squared and the plain channel count.
_RENAMED_TERMS = {"style": "per_channel_style", "uncorrelation": "per_channel_uncorrelation"}


def migrate_file(
    tensors: dict[str, Tensor], header: dict[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the header of a file of any format, as the current format has them."""
    if header["format"] < 2 and "finish.weight" in tensors:
        tensors = {name: _append_gate_output(name, tensor) for name, tensor in tensors.items()}
    if header["format"] < 3:
        tensors = _key_optimizer_state_by_name(tensors)
        history = [run | {"recipe": _rename_terms(run["recipe"])} for run in header["history"]]
        header = header | {"architecture": {}, "history": history}
    return tensors, header | {"format": FORMAT}


def _append_gate_output(name: str, tensor: Tensor) -> Tensor:
    """Add format 2's thirteenth output to the last layer of `compact`. At zero it has no effect.

    Only that layer's tensors and its optimizer state have twelve rows.
    """
    if tensor.shape[:1] != (12,):
        return tensor
    if name.endswith("/basis0"):
        return torch.block_diag(tensor, tensor.new_ones(1))
    if name.endswith("/covariance0"):
        return F.pad(tensor, [0, 1, 0, 1])
    return torch.cat([tensor, torch.zeros_like(tensor[:1])])


def _key_optimizer_state_by_name(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Replace the keys OPTIMIZER/INDEX/STATE by PARAMETER/STATE.

    Optimizer 1, if there is one, is SOAP and has every matrix and kernel. Adam has the rest.
    """
    migrated = {key: tensor for key, tensor in tensors.items() if "/" not in key}
    if len(migrated) == len(tensors):
        return tensors
    uses_soap = any(key.startswith("1/") for key in tensors)
    names: dict[str, list[str]] = {"0": [], "1": []}
    for name in sorted(migrated, key=_get_registration_key):
        names["1" if uses_soap and tensors[name].ndim > 1 else "0"].append(name)
    for key in tensors.keys() - migrated.keys():
        optimizer, index, state = key.split("/")
        migrated[f"{names[optimizer][int(index)]}/{state}"] = tensors[key]
    return migrated


def _get_registration_key(name: str) -> list[int]:
    """Return the key that sorts parameter names as format 2's `named_parameters` listed them."""
    parts = name.split(".")
    key = []
    for previous, part in zip(["", *parts], parts, strict=False):
        if part in _REGISTRATION_ORDER:
            key.append(_REGISTRATION_ORDER.index(part))
        else:  # An index or a layer such as relu3_1. A decoder starts at its deepest layer.
            is_reversed = previous == "convs" and "decoder" in name
            key.append(int(part.removeprefix("relu")) * (-1 if is_reversed else 1))
    return key


def _rename_terms(recipe: dict[str, Any]) -> dict[str, Any]:
    if recipe.get("relative", True):
        return recipe
    weights = {_RENAMED_TERMS.get(term, term): weight for term, weight in recipe["weights"].items()}
    return recipe | {"weights": weights}
