"""A companion to two style transfer papers. Start with `stylize`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gramstyle.errors import InputError

if TYPE_CHECKING:
    from gramstyle.methods.plugins import register_transform
    from gramstyle.methods.stylization import stylize, stylize_many
    from gramstyle.metrics import evaluate
    from gramstyle.networks.weights import load
    from gramstyle.pipeline.style import Style

__all__ = [
    "InputError",
    "Style",
    "evaluate",
    "load",
    "register_transform",
    "stylize",
    "stylize_many",
]
_MODULE_BY_NAME = {
    "Style": "pipeline.style",
    "evaluate": "metrics",
    "load": "networks.weights",
    "register_transform": "methods.plugins",
    "stylize": "methods.stylization",
    "stylize_many": "methods.stylization",
}


def __getattr__(name: str) -> Any:
    # Torch is imported on first use, so that `gramstyle --help` does not load it.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'gramstyle' has no attribute {name!r}")
    return getattr(import_module(f"gramstyle.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
