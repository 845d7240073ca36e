"""The exception for invalid input."""

from collections.abc import Collection


class InputError(ValueError):
    """Invalid input. The message is one line that names the input and the cause."""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise `InputError`, listing `choices`, unless `value` is one of them."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {name} {value!r}; choose from: {', '.join(choices)}")
