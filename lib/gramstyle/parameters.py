"""Parsing of values from a command line or from `papermill -p`, which mostly arrive as text."""

import ast
import json
import os
from contextlib import suppress
from typing import Any

import yaml

from gramstyle.errors import InputError

_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}


def as_list(value: Any) -> list[Any]:
    """Return a list or tuple as a list, and any other value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def parse_value(value: Any) -> Any:
    """Parse a JSON or Python literal. Other text, and any other type, is returned unchanged."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return value


def parse_as(kind: type, name: str, value: Any) -> Any:
    """Parse the parameter `name` as the type `kind`. An int is accepted for a float.

    Raises:
        InputError: `value` has another type. A number is refused as text, because papermill has
            already lost its spelling: 2025_01 arrives as 202501.
    """
    parsed = value if kind is str else parse_value(value)
    if (kind, type(parsed)) in ((float, int), (list, tuple)):
        return kind(parsed)
    if type(parsed) is not kind:
        hint = f"; give papermill the text with -r {name}, not -p" if kind is str else ""
        raise InputError(f"{name} must be of type {kind.__name__}, not {value!r}{hint}")
    return parsed


def parse_paths(value: Any) -> list[str]:
    """Parse one path, a list of paths, or a list written as `[a.jpg, b.jpg]`.

    Raises:
        InputError: `value` has brackets but is neither an existing path nor a list.
    """
    if isinstance(value, str) and value[:1] + value[-1:] == "[]" and not os.path.lexists(value):
        try:
            value = yaml.load(value, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{value}: neither a file nor a list of files") from error
    return [str(path) for path in as_list(value)]
