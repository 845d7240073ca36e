"""The options and the fingerprint of a user's function, derived from the function itself."""

import hashlib
import inspect
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model

from gramstyle.errors import InputError
from gramstyle.methods.options import CommonOptions

_RESERVED_NAMES = {"content", "contents", "style", "method", "watch", *CommonOptions.model_fields}
_LIBRARY_DIRECTORIES = [
    Path(__file__).parents[1],
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
]


def create_options_model(function: Callable[..., Any], positional_count: int) -> type[BaseModel]:
    """Return a pydantic model of the parameters of `function` after the first `positional_count`.

    A parameter's type is its annotation, or else its default's type. Constraints and descriptions
    may be given with `Annotated[..., pydantic.Field(...)]`.

    Raises:
        InputError: If the function takes too few arguments, or an option's name is reserved.
    """
    label = getattr(function, "__name__", type(function).__name__)
    try:
        signature = inspect.signature(function, eval_str=True)
        signature.bind_partial(*range(positional_count))
    except (NameError, TypeError, ValueError) as error:
        raise InputError(
            f"{label} must be a function of {positional_count} positional arguments ({error})"
        ) from error
    fields: dict[str, Any] = {}
    for name, parameter in list(signature.parameters.items())[positional_count:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in _RESERVED_NAMES or name.startswith("_"):
            raise InputError(f"{label}: the option name {name!r} is reserved; rename the parameter")
        default = ... if parameter.default is parameter.empty else parameter.default
        annotation = parameter.annotation
        if annotation is parameter.empty:
            annotation = type(default) if isinstance(default, int | float | str) else Any
        fields[name] = annotation, default
    config = ConfigDict(
        extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, protected_namespaces=()
    )
    return create_model("Options", __doc__=function.__doc__, __config__=config, **fields)


def compute_fingerprint(function: Callable[..., Any]) -> str:
    """Hash the code of `function`, and the user's functions, modules and data that it refers to.

    Installed libraries contribute only their names. Files that the code reads are not covered.
    """
    digest = hashlib.sha256()
    for part in _serialize(function, {}):
        digest.update(part if isinstance(part, bytes) else part.encode(errors="replace") + b"\0")
    return digest.hexdigest()[:16]


def _is_library_file(filename: str | None) -> bool:
    return filename is None or any(map(Path(filename).is_relative_to, _LIBRARY_DIRECTORIES))


def _list_global_names(code: CodeType) -> list[str]:
    nested = [_list_global_names(item) for item in code.co_consts if isinstance(item, CodeType)]
    return sorted(set(code.co_names).union(*nested))


def _serialize(value: Any, visited: dict[int, Any]) -> Iterator[str | bytes]:
    if value is None or isinstance(value, int | float | complex | str | bytes | range | Path):
        yield repr(value)
        return
    if id(value) in visited:
        return
    visited[id(value)] = value  # the reference keeps the id from being reused
    yield getattr(value, "__name__", None) or type(value).__name__
    children: Any = ()
    if isinstance(value, CodeType):
        children = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, FunctionType) and not _is_library_file(value.__code__.co_filename):
        names = [name for name in _list_global_names(value.__code__) if name in value.__globals__]
        children = [value.__code__, value.__defaults__, value.__kwdefaults__]
        children += [cell.cell_contents for cell in value.__closure__ or ()]
        children += [value.__globals__[name] for name in names]
    elif hasattr(value, "__wrapped__"):
        children = [value.__wrapped__]
    elif isinstance(value, ModuleType):
        if not _is_library_file(getattr(value, "__file__", None)):
            children = [item for name, item in vars(value).items() if not name.startswith("__")]
    elif isinstance(value, type):
        methods = [item for item in vars(value).values() if isinstance(item, FunctionType)]
        children = [item for item in methods if not _is_library_file(item.__code__.co_filename)]
    elif isinstance(value, partial):
        children = value.func, value.args, value.keywords
    elif isinstance(value, MethodType):
        children = value.__func__, value.__self__
    elif isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list | tuple):
        children = value
    elif isinstance(value, set | frozenset):
        children = sorted(value, key=repr)
    elif hasattr(value, "tolist"):
        yield repr(value.tolist())
    elif callable(value) or not _is_library_file(_find_source_file(type(value))):
        children = type(value), getattr(value, "__dict__", None)
    for child in children:
        yield from _serialize(child, visited)


def _find_source_file(kind: type) -> str | None:
    module = inspect.getmodule(kind)
    if module is None or module.__name__ == "__main__":
        return kind.__module__  # defined in a plugin or a notebook
    return getattr(module, "__file__", None)
