"""The registry of methods. It does not import torch: a method's code is imported when it runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from gramstyle.methods import options
from gramstyle.methods.introspection import compute_fingerprint, create_options_model

DEFAULT_METHOD = "iterative"


@dataclass(frozen=True)
class Method:
    """A way to stylize, and what it supports.

    Attributes:
        run: A function from a `Job` to (N, 3, H, W) pixels, whose keyword-only parameters are its
            options. A built-in method gives "module:function" within this package instead, and
            that function receives the job and an instance of `declared_options`.
        model: The name of the weights that it loads.
        declared_options: The options model, unless it is derived from the signature of `run`.
        masks: Whether it supports masks.
        mixing: The ways in which it can mix styles. The first is the default.
        max_pixels: The largest content or style that it accepts.
        bfloat16: Whether it can run in bfloat16.
        batched: Whether a job may hold several content images.
        has_strokes: Whether `stroke_scale` and `refinement_steps` apply.
        has_standard_size: Whether it always runs at an area of about 512 x 512 pixels, so that
            its strokes are relative to the image's size.
        blends_content: Whether the result fades to the content's own pixels as the strength
            falls, instead of to their reconstruction.
    """

    run: Callable[..., Any] | str
    model: str
    declared_options: type[BaseModel] | None = None
    masks: bool = True
    mixing: tuple[str, ...] = ("linear",)
    max_pixels: int = 210_000_000
    bfloat16: bool = True
    batched: bool = False
    has_strokes: bool = True
    has_standard_size: bool = False
    blends_content: bool = False

    @cached_property
    def options_model(self) -> type[BaseModel]:
        """The pydantic model of the method's own options."""
        if self.declared_options is not None:
            return self.declared_options
        assert callable(self.run)
        return create_options_model(self.run, positional_count=1)

    @property
    def options(self) -> dict[str, Any]:
        """The default of each of the method's own options."""
        return {name: field.default for name, field in self.options_model.model_fields.items()}

    @property
    def summary(self) -> str:
        """A description in one line."""
        return inspect.cleandoc(self.options_model.__doc__ or "").partition("\n")[0]

    @property
    def is_built_in(self) -> bool:
        """Whether the method is this package's own, and not a user's."""
        return isinstance(self.run, str)

    @property
    def fingerprint(self) -> str:
        """A hash that changes with a user-defined method's code; empty for a built-in method."""
        return "" if isinstance(self.run, str) else compute_fingerprint(self.run)

    def apply(self, job: Any, method_options: BaseModel) -> Any:
        """Run the method on a `Job` with validated options, and return the pixels."""
        if isinstance(self.run, str):
            return resolve_name(f"{__name__}.{self.run}")(job, method_options)
        return self.run(job, **dict(method_options))


_ITERATIVE: dict[str, Any] = {"mixing": ("nonlinear", "linear"), "batched": True}

METHODS = {
    "iterative": Method(
        "painting:run_iterative",
        "plain",
        options.IterativeOptions,
        has_standard_size=True,
        blends_content=True,
        **_ITERATIVE,
    ),
    "iterative-photo": Method(
        "single_pass:run_iterative_photo",
        "iterative",
        options.IterativePhotoOptions,
        has_strokes=False,
        blends_content=True,
        **_ITERATIVE,
    ),
    "iterative-paper": Method(
        "cascades:run_iterative_paper", "plain", options.IterativePaperOptions, **_ITERATIVE
    ),
    "uncorrelated": Method(
        "feedforward:run_uncorrelated", "uncorrelated", options.UncorrelatedOptions, batched=True
    ),
    "uncorrelated-cascade": Method(
        "feedforward:run_uncorrelated_cascade",
        "uncorrelated-cascade",
        options.UncorrelatedCascadeOptions,
        batched=True,
    ),
    "compact": Method("feedforward:run_compact", "compact", options.CompactOptions, batched=True),
    "adain": Method("feedforward:run_adain", "adain", options.AdainOptions, batched=True),
    "wct": Method("cascades:run_wct", "plain", options.WctOptions, batched=True),
    "avatar": Method("patches:run_avatar", "plain", options.AvatarOptions, max_pixels=2_100_000),
    "swap": Method(
        "patches:run_swap",
        "plain",
        options.SwapOptions,
        masks=False,
        mixing=(),
        max_pixels=2_100_000,
    ),
    "lst": Method("feedforward:run_lst", "lst", options.LstOptions, batched=True),
    "gatys": Method(
        "gatys:run_gatys",
        "plain",
        options.GatysOptions,
        mixing=("nonlinear",),
        max_pixels=1_100_000,
        bfloat16=False,
    ),
}


def get_method_option_fields() -> dict[str, FieldInfo]:
    """Return the field of every method option, from the first method that declares it."""
    fields: dict[str, FieldInfo] = {}
    for method in METHODS.values():
        for name, field in method.options_model.model_fields.items():
            fields.setdefault(name, field)
    return fields


def format_options_table() -> str:
    """Return a Markdown table of every option, with its defaults and its description."""
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for name, field in (options.CommonOptions.model_fields | get_method_option_fields()).items():
        methods_by_default: dict[str, list[str]] = {}
        for method_name, method in METHODS.items():
            if name in method.options:
                methods_by_default.setdefault(repr(method.options[name]), []).append(method_name)
        defaults = [
            f"`{value}` in {', '.join(names)}" for value, names in methods_by_default.items()
        ]
        default = "; ".join(defaults) or f"`{field.default!r}`"
        rows.append(f"| `{name}` | {default} | {field.description or ''} |")
    return "\n".join(rows)
