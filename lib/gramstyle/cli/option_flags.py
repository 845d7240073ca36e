"""The flags of `gramstyle stylize`, generated from the options models.

A flag's text is only converted here. The models validate it, as they do for a Python caller.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from gramstyle.methods import get_method_option_fields
from gramstyle.methods.options import TEXT_OPTIONS, CommonOptions
from gramstyle.parameters import parse_value

_REPEATED_OPTIONS = ("style_mask",)


def _get_fields() -> dict[str, FieldInfo]:
    return CommonOptions.model_fields | get_method_option_fields()


def _is_boolean(field: FieldInfo) -> bool:
    return field.annotation is bool or set(get_args(field.annotation)) == {bool, type(None)}


def _create_parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    is_common = name in CommonOptions.model_fields
    description = field.description or ""
    # A method option's default depends on the method.
    if is_common and field.default is not None:
        description += f" [default: {field.default}]"
    annotation: Any = list[str] if name in _REPEATED_OPTIONS else str
    flag = Parameter(
        help=description,
        group="Options of every method" if is_common else "Options of some methods",
        negative_bool="no-",
        negative=None if _is_boolean(field) else (),
        metavar=None if _is_boolean(field) else "VALUE",
    )
    annotation = Annotated[(bool if _is_boolean(field) else annotation) | None, flag]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=None, annotation=annotation)


def add_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with its `**options` replaced by one keyword per declared option."""
    *own_parameters, _ = inspect.signature(command).parameters.values()
    own_names = {parameter.name for parameter in own_parameters}
    fields = {name: field for name, field in _get_fields().items() if name not in own_names}

    @wraps(command)
    def convert_and_run(*arguments: Any, **keywords: Any) -> None:
        for name in keywords.keys() & fields.keys():
            if name not in TEXT_OPTIONS and fields[name].annotation is not str:
                keywords[name] = parse_value(keywords[name])
        command(*arguments, **keywords)

    parameters = [*own_parameters, *map(_create_parameter, fields, fields.values())]
    convert_and_run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    convert_and_run.__annotations__ = {item.name: item.annotation for item in parameters}
    return convert_and_run


def join_boolean_values(arguments: list[str]) -> list[str]:
    """Rewrite `--guard false` as `--guard=false`, so that a bare `--guard` can mean true."""
    flags = {
        "--" + name.replace("_", "-") for name, field in _get_fields().items() if _is_boolean(field)
    }
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in flags and argument.lower() in ("true", "false"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined
