"""The container of weights and checkpoints: safetensors with a JSON header and a checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from gramstyle.errors import InputError
from gramstyle.networks.migrations import FORMAT, migrate_file

Header = dict[str, Any]

_METADATA_KEY = "gramstyle"
_MAX_HEADER_BYTES = 100_000_000  # The limit of the safetensors format.


def compute_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of the tensors' values, in order of name."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def serialize_tensors(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> bytes:
    """Return the bytes of a file in the current format. `header` must be JSON-serializable."""
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {**header, "format": FORMAT, "checksum": compute_checksum(stored)}
    return safetensors.torch.save(stored, {_METADATA_KEY: json.dumps(header)})


def read_header(path: Path) -> Header:
    """Return a file's header as it is stored, without reading the tensors.

    Raises:
        InputError: The file is missing, unreadable, not gramstyle's, or from a newer release.
    """
    # Python opens the file, because safetensors accepts only paths that are valid UTF-8.
    with _report_errors(path):
        if not path.is_file():
            raise InputError(f"{path}: no such weights file")
        with path.open("rb") as file:
            size = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)
            header: Header = json.loads(json.loads(file.read(size))["__metadata__"][_METADATA_KEY])
        if header["format"] not in range(1, FORMAT + 1):
            raise InputError(f"{path}: format {header['format']} needs a newer gramstyle")
        return header


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Header]:
    """Return a file's tensors and header, migrated to the current format. Nothing is unpickled.

    Raises:
        InputError: `read_header` refuses the file, or the file is damaged.
    """
    header = read_header(path)
    with _report_errors(path):
        tensors = safetensors.torch.load(path.read_bytes())
        if compute_checksum(tensors) != header["checksum"]:
            raise InputError(f"{path}: damaged (its checksum does not match)")
        return migrate_file(tensors, header)


@contextmanager
def _report_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged, or not a gramstyle weights file") from error
