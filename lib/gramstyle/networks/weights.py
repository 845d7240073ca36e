"""Weights files: a model's float16 parameters, its architecture, and how it was trained.

A derived model (`lst`, `uncorrelated-cascade`) runs on frozen layers of a parent model. Its file
carries those layers. The shipped files and the files of release 0.3.0 only name their parent, by
the `encoder` id in their header.
"""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gramstyle.errors import InputError, require_choice
from gramstyle.files import WEIGHTS, PathLike
from gramstyle.files.atomic_write import expand_path
from gramstyle.networks import MODELS, Model
from gramstyle.networks.devices import choose_device
from gramstyle.networks.tensor_files import (
    Header,
    compute_checksum,
    read_tensors,
    serialize_tensors,
)

# Derived model -> the prefix of the parent's parameters that it uses.
PARENT_PREFIXES = {"lst": "decoders.relu3_1.", "uncorrelated-cascade": ""}
# The subdirectory that keeps those parameters of replaced parents, in files named ID.safetensors.
RETIRED_DIRECTORY = "retired"

_PARENT_KEY_PREFIX = "parent:"


class Parent(NamedTuple):
    """The header of a parent model's file, its id, and the layers that the derived model uses."""

    header: Header
    id: str
    tensors: dict[str, Tensor]


class StoredModel(NamedTuple):
    """A model with everything that its file records."""

    model: Model
    header: Header
    parent: Parent | None


def load(name: str, weights: PathLike | None = None, device: str | torch.device = "cpu") -> Any:
    """Return a trained model with frozen parameters. Each call returns a separate copy.

    Args:
        name: "uncorrelated", "adain", "uncorrelated-cascade", "plain", "iterative", "lst",
            "compact" or "upscaler".
        weights: A weights file or a training run's directory. By default, the shipped weights.
        device: "cpu", "cuda", "cuda:N", "mps" or "auto".

    Raises:
        InputError: The name or device is unknown, or the file is missing, damaged or another
            model's.
    """
    with torch.inference_mode(False):
        return read_model(name, weights).model.requires_grad_(False).to(choose_device(device))


def get_cached_model(
    name: str, weights: PathLike | None = None, device: str | torch.device = "cpu"
) -> Any:
    """Return the result of `load`, shared between callers until the file changes."""
    path = get_weights_path(name, weights).absolute()
    status = path.stat() if path.exists() else None
    version = status and (status.st_ino, status.st_mtime_ns, status.st_size)
    return _load_version(name, path, choose_device(device), version)


@lru_cache(maxsize=8)
def _load_version(name: str, path: Path, device: torch.device, version: object) -> Any:
    return load(name, path, device)


def get_weights_path(name: str, weights: PathLike | None = None) -> Path:
    """Return the shipped file, the file `weights`, or the model's file in that directory."""
    require_choice("model", name, MODELS)
    if not isinstance(weights, str | os.PathLike | None):
        raise InputError(f"weights must be a file or directory path, not {type(weights).__name__}")
    path = WEIGHTS if weights is None else expand_path(weights)
    return path / f"{name}.safetensors" if path.is_dir() else path


def read_model(name: str, weights: PathLike | None = None) -> StoredModel:
    """Read a new, trainable copy of a model. The arguments and errors are those of `load`."""
    path = get_weights_path(name, weights)
    tensors, header = read_tensors(path)
    if "log" in header:
        raise InputError(f"{path}: is a checkpoint; the weights are in {name}.safetensors")
    if header.get("model") != name:
        raise InputError(f"{path}: holds {header.get('model', 'no model')!r}, not {name!r}")
    return restore_model(name, tensors, header, path)


def restore_model(
    name: str, tensors: Mapping[str, Tensor], header: Header, path: Path
) -> StoredModel:
    """Build the model that the tensors and header of the file `path` describe.

    Raises:
        InputError: The parent is unavailable, or the tensors belong to another network.
    """
    parent = _find_parent(name, tensors, header, path) if name in PARENT_PREFIXES else None
    stored = build_model(name, header["architecture"], parent)
    if header["encoder"] != stored.header["encoder"]:
        raise InputError(f"{path}: these weights belong to another encoder")
    load_parameters(stored.model, tensors, path)
    return stored._replace(header=stored.header | {"history": header["history"]})


def load_parameters(model: Model, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Set the model's trainable parameters from the tensors of the file `path`."""
    tensors = {k: v for k, v in tensors.items() if not k.startswith(_PARENT_KEY_PREFIX)}
    expected_shapes = {key: value.shape for key, value in model.get_trainable_parameters().items()}
    if {key: value.shape for key, value in tensors.items()} != expected_shapes:
        raise InputError(f"{path}: its layers do not fit this {type(model).__name__} network")
    model.load_state_dict(tensors, strict=False)


def build_model(
    name: str, architecture: Mapping[str, Any], parent: Parent | None = None
) -> StoredModel:
    """Build a model whose frozen layers are loaded and whose trainable parameters are not set.

    Args:
        name: A key of `MODELS`.
        architecture: The constructor's keyword arguments. Their defaults give release 0.3.0's
            network, because that release's files record none.
        parent: The frozen layers of a derived model, from `read_parent`.

    Raises:
        InputError: The model has no such architecture.
    """
    header = {"model": name, "architecture": dict(architecture), "history": []}
    parent_models = []
    if parent:
        parent_model = build_model(parent.header["model"], parent.header["architecture"])
        if parent_model.header["encoder"] != parent.header["encoder"]:
            raise InputError(f"the parent model of {name} belongs to another encoder")
        parent_model.model.load_state_dict(parent.tensors, strict=False)
        parent_models.append(parent_model.model.requires_grad_(False))
    try:
        model = MODELS[name](*parent_models, **architecture)
    except TypeError as error:
        raise InputError(f"{name} has no architecture {dict(architecture)}") from error
    encoder_id = (
        parent.id if parent else _compute_id(model, excluded=model.get_trainable_parameters())
    )
    return StoredModel(model, header | {"encoder": encoder_id}, parent)


def read_parent(name: str, weights: PathLike | None = None) -> Parent:
    """Read the layers that the derived model `name` uses from its parent's weights."""
    model, header, _ = read_model(str(MODELS[name].parent), weights)
    tensors = {
        key: value.detach().half()
        for key, value in model.get_trainable_parameters().items()
        if key.startswith(PARENT_PREFIXES[name])
    }
    return Parent(header, _compute_id(model), tensors)


def serialize_model(stored: StoredModel, tensors: Mapping[str, Tensor] | None = None) -> bytes:
    """Return the bytes of a weights file, or of a checkpoint if `tensors` holds its state."""
    model, header, parent = stored
    if tensors is None:
        tensors = {key: value.half() for key, value in model.get_trainable_parameters().items()}
    if parent:
        header = header | {"parent": parent.header}
        tensors = {**tensors, **{_PARENT_KEY_PREFIX + k: v for k, v in parent.tensors.items()}}
    return serialize_tensors(tensors, header)


def _find_parent(name: str, tensors: Mapping[str, Tensor], header: Header, path: Path) -> Parent:
    parent_id, file_name = header["encoder"], f"{MODELS[name].parent}.safetensors"
    if "parent" in header:
        carried = {
            key.removeprefix(_PARENT_KEY_PREFIX): value
            for key, value in tensors.items()
            if key.startswith(_PARENT_KEY_PREFIX)
        }
        return Parent(header["parent"], parent_id, carried)
    directories = path.parent, WEIGHTS
    for directory in directories:
        if (retired_path := directory / RETIRED_DIRECTORY / f"{parent_id}.safetensors").exists():
            retired_tensors, retired_header = read_tensors(retired_path)
            return Parent(retired_header, parent_id, retired_tensors)
    for directory in directories:
        candidate = directory / file_name
        if candidate.exists() and (parent := read_parent(name, candidate)).id == parent_id:
            return parent
    raise InputError(
        f"{path}: these weights belong to another encoder; put the {file_name} that they were "
        "trained with in the same directory"
    )


def _compute_id(model: Model, excluded: Mapping[str, Tensor] | None = None) -> str:
    """Identify a model's layers by their biases. Without any layer, the id is "own"."""
    biases = {
        name: value.half()
        for name, value in model.named_parameters()
        if name.endswith("bias") and name not in (excluded or {})
    }
    return compute_checksum(biases) if biases else "own"
