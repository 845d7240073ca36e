"""The directory of a training run: its lock, and the files that a run may replace."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gramstyle.errors import InputError
from gramstyle.files import WEIGHTS
from gramstyle.files.outputs import OutputDirectory
from gramstyle.networks import MODELS, weights
from gramstyle.networks.tensor_files import read_header, serialize_tensors
from gramstyle.training.logs import read_log


def get_file_names(name: str) -> tuple[str, str, str]:
    """Return the names of a model's checkpoint, weights file and log."""
    return f"{name}.checkpoint.safetensors", f"{name}.safetensors", f"{name}.csv"


@contextmanager
def open_run_directory(
    name: str, path: Path, resume: bool, overwrite: bool
) -> Iterator[OutputDirectory]:
    """Lock the directory, and check that a run of the model `name` may write its files there.

    Raises:
        InputError: The directory is in use, is not writable, holds the shipped weights, or holds
            files that the run would replace.
    """
    if path.resolve() == WEIGHTS.resolve():
        raise InputError(f"{path}: holds the shipped weights; train into another directory")
    with OutputDirectory(path, overwrite=overwrite, recognize=_is_run_file) as directory:
        checkpoint_path, weights_path, _ = (path / file_name for file_name in get_file_names(name))
        if resume and checkpoint_path.exists():
            read_header(checkpoint_path)  # A damaged checkpoint is reported as such.
        elif not overwrite and (_is_run_file(weights_path) or _has_steps(checkpoint_path)):
            remedy = "resume it" if checkpoint_path.exists() else "start from its weights"
            raise InputError(
                f"{path}: already holds a run of {name}; {remedy}, choose another directory, or "
                "pass --overwrite"
            )
        directory.check(*get_file_names(name))
        yield directory


def retire_parent(name: str, directory: OutputDirectory) -> None:
    """Keep the layers of the model `name` that a derived file beside it uses and does not carry."""
    if not _is_run_file(directory.path / f"{name}.safetensors"):
        return
    for derived_name in weights.PARENT_PREFIXES:
        paths = [directory.path / file_name for file_name in get_file_names(derived_name)[:2]]
        headers = [read_header(path) for path in paths if _is_run_file(path)]
        parent_ids = [header["encoder"] for header in headers if "parent" not in header]
        if MODELS[derived_name].parent == name and parent_ids:
            parent = weights.read_parent(derived_name, directory.path)
            if parent.id in parent_ids:
                file_name = f"{weights.RETIRED_DIRECTORY}/{parent.id}.safetensors"
                directory.write_bytes(file_name, serialize_tensors(parent.tensors, parent.header))


def _is_run_file(path: Path) -> bool:
    if path.suffix == ".csv":
        return bool(read_log(path)) and path.with_suffix(".checkpoint.safetensors").exists()
    try:
        return "history" in read_header(path)
    except InputError:
        return False


def _has_steps(checkpoint_path: Path) -> bool:
    return (
        _is_run_file(checkpoint_path) and read_header(checkpoint_path)["history"][-1]["steps"] > 0
    )
