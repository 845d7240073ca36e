"""User-defined transforms, registered from a notebook or from a plugin file."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gramstyle.errors import InputError, require_choice
from gramstyle.methods import METHODS, Method
from gramstyle.methods.introspection import create_options_model

LAYERS = ("relu1_1", "relu2_1", "relu3_1", "relu4_1")  # those that `plain` has a decoder for
MAX_PIXELS = 4_200_000  # a function of whole feature maps cannot be tiled


def register_transform[F: Callable[..., Any]](
    name: str, layers: Sequence[str] | str = ("relu3_1", "relu2_1", "relu1_1")
) -> Callable[[F], F]:
    """Return a decorator that makes a function of features available as the method `name`.

    The function receives the (N, C, H, W) content features and the (N, C, H', W') style features
    in float32, and returns features of the content's shape. Its other parameters become options,
    validated by their annotations. The method supports `strength` and linear style mixing. It
    refuses masks, and images above 4.2 megapixels.

    Args:
        name: The method's name. Registering it again replaces the earlier function.
        layers: Where to transform, in order, from relu1_1, relu2_1, relu3_1 and relu4_1. At each
            layer the image is encoded, transformed and decoded.

    Returns:
        A decorator, which returns the function unchanged.

    Raises:
        InputError: If `name` is malformed or built in, a layer is unknown, or the function's
            signature is unsuitable.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(
            "register_transform needs a name of letters, digits, dots and hyphens, "
            f'as in @register_transform("histogram"), not {name!r}'
        )
    if name in METHODS and isinstance(METHODS[name].run, str):
        raise InputError(f"{name!r} is a built-in method; choose another name")
    layers = (layers,) if isinstance(layers, str) else tuple(layers)
    for layer in layers or [None]:
        require_choice("layer", layer, LAYERS)

    def register(function: F) -> F:
        METHODS[name] = Method(
            partial(_run_transform, name, function, layers),
            "plain",
            create_options_model(function, positional_count=2),
            masks=False,
            max_pixels=MAX_PIXELS,
        )
        return function

    return register


def _run_transform(
    name: str, function: Callable[..., Any], layers: Sequence[str], job: Any, /, **options: Any
) -> Any:
    from gramstyle.methods.user_transform import run_user_transform  # imports torch

    return run_user_transform(job, name, partial(function, **options), layers)


def load_plugin(path: str | os.PathLike[str]) -> list[str]:
    """Run a Python file that calls `register_transform`. It may import the modules beside it.

    Returns:
        The names of the methods that it registered.

    Raises:
        InputError: If the file is missing, raises an exception, or registers nothing.
    """
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise InputError(f"{path}: no such plugin file")
    previous_methods = dict(METHODS)
    sys.path.append(str(file.parent))
    try:
        runpy.run_path(str(file), run_name=f"gramstyle_plugin_{file.stem}")
    except (Exception, SystemExit) as error:
        raise InputError(describe_user_error(error, str(path), str(file))) from error
    finally:
        sys.path.remove(str(file.parent))
    names = [name for name, method in METHODS.items() if method is not previous_methods.get(name)]
    if not names:
        raise InputError(f"{path}: registers no method; use @gramstyle.register_transform")
    return names


def describe_user_error(error: BaseException, label: str, filename: str | None) -> str:
    """Format an exception as one line, with its last line number in the user's file `filename`."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f", line {frame.lineno}" for frame in frames if frame.filename == filename]
    return f"{label}{''.join(lines[-1:])}: {type(error).__name__}: {' '.join(str(error).split())}"
