"""An evaluation's stored results. Each PNG holds its own provenance and scores in a text chunk."""

import hashlib
import os
import re
import time

from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from gramstyle.errors import InputError
from gramstyle.files.atomic_write import truncate_name
from gramstyle.files.outputs import OutputDirectory
from gramstyle.images.writing import read_stamp, save_image


class Record(BaseModel):
    """One method's result for one pair. `input_digests` are the content's and the style's."""

    method: str
    content: str
    style: str
    size: int
    crop: bool
    input_digests: tuple[str, str]
    fingerprint: str
    version: str
    created_ns: int = Field(default_factory=time.time_ns)
    seconds: float | None = None
    hardware: str = ""
    scores: dict[str, float] = {}


def _sanitize_name(name: str) -> str:
    """Return a portable file name, with a hash appended if `name` had to change."""
    sanitized = truncate_name(re.sub(r"^\.|[^\w .,=()+-]", "_", name), 100)
    if sanitized == name:
        return name
    return f"{sanitized}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"


def get_result_name(method: str, content: str, style: str) -> str:
    """Return a result's path, relative to the output directory."""
    method, content, style = map(_sanitize_name, (method, content, style))
    return f"images/{method}/{content}--{style}.png"


def read_records(directory: OutputDirectory) -> dict[str, Record]:
    """Read the records of the directory's unchanged results, by result name, oldest first."""
    records = {}
    for path in directory.path.glob("images/*/*.png"):
        name = path.relative_to(directory.path).as_posix()
        if directory.owns(name):
            try:
                records[name] = Record.model_validate(read_stamp(path))
            except ValidationError as error:
                raise InputError(
                    f"{path}: is not an evaluation's; choose another output"
                ) from error
    return dict(sorted(records.items(), key=lambda item: item[1].created_ns))


def write_result(
    directory: OutputDirectory, image: Image.Image, record: Record, *, keep_previous: bool
) -> None:
    """Write `image` and its record in one atomic step."""
    name = get_result_name(record.method, record.content, record.style)
    with directory.write(name, keep_previous=keep_previous) as temporary_path:
        save_image(image, temporary_path, record.model_dump())
