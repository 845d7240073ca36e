"""Validation of a notebook's parameters, for `gramstyle reproduce` and for plain papermill."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gramstyle.errors import require_choice
from gramstyle.parameters import parse_as, parse_value

COMMON_PARAMETERS = ("profile", "device", "seed", "figures")
_INJECTED_CELL_HEADER = "# Parameters\n"


def parse_assignments(source: str) -> dict[str, Any]:
    """Return the values that a cell assigns as `name = literal`, without running the cell."""
    values = {}
    with suppress(SyntaxError):
        for statement in ast.parse(source).body:
            if isinstance(statement, ast.Assign):
                with suppress(ValueError):
                    values[ast.unparse(statement.targets[0])] = ast.literal_eval(statement.value)
    return values


def convert_parameter(name: str, value: Any, default: Any) -> Any:
    """Convert a parameter to the type of its default.

    Args:
        name: The parameter's name, for the error message.
        value: The value, or text that spells it. A list may be written `[a, b]` or `a,b`.
        default: The value in the parameters cell. None accepts any type. A list's first element
            gives the type of all elements.

    Returns:
        The converted value.

    Raises:
        InputError: `value` does not have the type of `default`.
    """
    if default is None:
        return parse_value(value)
    if isinstance(default, list):
        element_default = default[0] if default else ""
        return [convert_parameter(name, item, element_default) for item in _split_list(value)]
    if isinstance(default, str) and isinstance(value, list | dict):
        return value  # The notebook parses such text into a list or a dict itself.
    return parse_as(type(default), name, value)


def _split_list(value: Any) -> list[Any]:
    if not isinstance(value, str):
        return list(value) if isinstance(value, list | tuple) else [value]
    text = value.strip()
    with suppress(ValueError, SyntaxError):
        if isinstance(parsed := ast.literal_eval(text), list):
            return parsed
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    # A comma inside brackets, as in "wct(levels=3, strength=0.5)", does not separate elements.
    elements = re.split(r",(?![^(\[]*[)\]])", text)
    return [element.strip() for element in elements if element.strip()]


def validate_injected_parameters(history: Sequence[str]) -> Mapping[str, Any]:
    """Validate the cell that papermill injects. Papermill only warns about an unknown name.

    Args:
        history: The sources of the cells that the kernel has run, the current cell last.

    Returns:
        The injected parameters, converted to the types of their defaults. The result is empty
        unless the two cells before the current one are the parameters cell and the injected cell.

    Raises:
        InputError: A name is not in the parameters cell, or a value has the wrong type.
    """
    if len(history) < 3 or not history[-2].startswith(_INJECTED_CELL_HEADER):
        return {}
    defaults, injected = parse_assignments(history[-3]), parse_assignments(history[-2])
    if not defaults.keys() >= set(COMMON_PARAMETERS):
        return {}
    for name in injected:
        require_choice("parameter", name, defaults)
    return {name: convert_parameter(name, injected[name], defaults[name]) for name in injected}
