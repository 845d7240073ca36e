"""Tables that take too long for the default profile, stored with their provenance."""

import hashlib
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gramstyle.errors import InputError
from gramstyle.files import ROOT, WEIGHTS

RECORDED_DIRECTORY = ROOT / "data" / "recorded"


@dataclass(frozen=True)
class Record:
    """A table, and the date, hardware, duration and shipped weights that produced it."""

    table: pd.DataFrame
    date: str
    hardware: str
    seconds: float
    weight_digests: dict[str, str]

    def serialize(self) -> str:
        """Return the record as JSON, in the format that `read_record` reads."""
        table: Any = json.loads(self.table.to_json(orient="table", double_precision=10))
        return json.dumps(vars(self) | {"table": table}, indent=1) + "\n"

    def find_changed_models(self) -> list[str]:
        """Return the models whose shipped weights differ from those that produced the table."""
        current = compute_weight_digests(self.weight_digests)
        return [model for model in current if current[model] != self.weight_digests[model]]


def compute_weight_digests(models: Iterable[str]) -> dict[str, str]:
    """Return a short SHA-256 digest of each model's shipped weights file."""
    return {
        model: hashlib.sha256((WEIGHTS / f"{model}.safetensors").read_bytes()).hexdigest()[:16]
        for model in models
    }


def read_record(name: str) -> Record:
    """Read `data/recorded/NAME.json`.

    Raises:
        InputError: There is no record of that name.
    """
    path = RECORDED_DIRECTORY / f"{name}.json"
    if not path.exists():
        raise InputError(f"no recorded result {name!r}; set recompute = True to compute it")
    fields = json.loads(path.read_text(encoding="utf-8"))
    table = pd.read_json(io.StringIO(json.dumps(fields["table"])), orient="table")
    return Record(**fields | {"table": table})
