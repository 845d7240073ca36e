"""Validation of the arguments of `stylize`, before any image is read."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from gramstyle.errors import InputError, require_choice
from gramstyle.methods import METHODS, Method
from gramstyle.methods.options import CommonOptions
from gramstyle.networks import MODELS, Model
from gramstyle.networks.devices import choose_device, choose_dtype
from gramstyle.networks.weights import read_tensors
from gramstyle.pipeline.unstylized import parse_region_color
from gramstyle.pipeline.validation import validate_options


@dataclass(frozen=True)
class Settings:
    """Validated options, with their defaults filled in and their names resolved."""

    method_name: str
    method: Method
    common: CommonOptions
    method_options: BaseModel
    style_weights: list[float]
    is_nonlinear: bool
    device: torch.device
    dtype: torch.dtype

    @property
    def method_weights(self) -> Any:
        """The option `weights`, or None if it holds only an upscaler for the shipped method."""
        weights = self.common.weights
        is_upscaler = holds_model(weights, "upscaler")
        return None if is_upscaler and not holds_model(weights, self.method.model) else weights


def holds_model(weights: Any, name: str) -> bool:
    """Return whether the option `weights` provides the model `name`."""
    if not isinstance(weights, str | os.PathLike):
        return isinstance(weights, MODELS[name])
    path = Path(weights).expanduser()
    if path.is_dir():
        return (path / f"{name}.safetensors").exists()
    return read_tensors(path)[1].get("model") == name


def _select_network(name: str, weights: Any) -> Method:
    """Return the method. `iterative` decodes in one pass if `weights` holds the model for that."""
    method = METHODS[name]
    if name != "iterative" or not holds_model(weights, "iterative"):
        return method
    return replace(
        method, run="single_pass:run_iterative", model="iterative", has_standard_size=False
    )


def validate_settings(style_count: int, name: str, /, **options: Any) -> Settings:
    """Validate the keyword arguments of `stylize` for the method `name`.

    Args:
        style_count: The number of styles to mix.
        name: A key of `METHODS`.
        **options: Fields of `CommonOptions` and of the method's options model.

    Raises:
        InputError: If an option is unknown, out of range, or unsupported by the method.
    """
    require_choice("method", name, METHODS)
    method = METHODS[name]
    common_values = {key: options.pop(key) for key in CommonOptions.model_fields if key in options}
    if unknown := [key for key in options if key not in method.options]:
        raise InputError(
            f"{name} has no option {unknown[0]!r}; its own options are: "
            f"{', '.join(method.options) or 'none'}; "
            f"the common ones are: {', '.join(CommonOptions.model_fields)}"
        )
    common = validate_options(CommonOptions, common_values)
    method_options = validate_options(method.options_model, options)
    _validate_masks(name, common)
    for option in "stroke_scale", "refinement_steps":
        is_default = getattr(common, option) == CommonOptions.model_fields[option].default
        if not method.has_strokes and not is_default:
            raise InputError(f"{name} makes photographs without strokes, so it has no {option}")
    style_weights, is_nonlinear = _resolve_mixing(name, style_count, common)
    if not isinstance(common.weights, str | os.PathLike | Model | None):
        raise InputError(f"weights must be a path or a model, not {type(common.weights).__name__}")
    if common.precision == "bfloat16" and not method.bfloat16:
        raise InputError(f"{name} runs in float32 only")
    method = _select_network(name, common.weights)
    device = choose_device(common.device)
    dtype = choose_dtype(device, common.precision if method.bfloat16 else "float32")
    return Settings(
        name, method, common, method_options, style_weights, is_nonlinear, device, dtype
    )


def _validate_masks(name: str, common: CommonOptions) -> None:
    if not METHODS[name].masks and not (common.content_mask is common.style_mask is None):
        raise InputError(f"{name} cannot use masks")
    for option in "style_mask", "unstylized_region":
        if common.content_mask is None and getattr(common, option) is not None:
            raise InputError(f"{option} needs a content_mask")
    if common.unstylized_region is not None:
        parse_region_color(common.unstylized_region)


def _resolve_mixing(name: str, style_count: int, common: CommonOptions) -> tuple[list[float], bool]:
    """Return each style's weight, at most 1, and whether the mixing is nonlinear."""
    supported = METHODS[name].mixing
    if style_count == 0:
        raise InputError("the list of styles is empty")
    if style_count > 1 and not supported:
        raise InputError(f"{name} cannot mix several styles")
    if common.mixing is not None:
        if style_count == 1:
            raise InputError("mixing needs several styles")
        require_choice(f"mixing for {name}", common.mixing, supported)
    weights = [1.0] * style_count if common.style_weights is None else common.style_weights
    if len(weights) != style_count or not any(weights):
        raise InputError(
            f"style_weights must be {style_count} numbers, not all 0, not {list(weights)}"
        )
    is_nonlinear = style_count > 1 and (common.mixing or supported[0]) == "nonlinear"
    return [weight / max(weights) for weight in weights], is_nonlinear
