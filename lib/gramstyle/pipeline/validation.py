"""Validation of options with pydantic, and its errors as one line. It does not import torch."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gramstyle.errors import InputError

MAX_STYLE_SIZE = 4096

StyleSize = Annotated[
    Annotated[int, Field(ge=16, le=MAX_STYLE_SIZE)] | None,
    Field(
        description="The style's short side in pixels; a larger size gives larger strokes. "
        "By default the style is reduced to at most 512."
    ),
]


class Options(BaseModel):
    """The base of all option models. Types are strict, but lists and NumPy values are accepted."""

    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )
    image_options: ClassVar[tuple[str, ...]] = ()  # these keep their arrays

    @model_validator(mode="before")
    @classmethod
    def _convert_arrays(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value if name in cls.image_options else _to_builtin(value)
            for name, value in values.items()
        }


def _to_builtin(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_to_builtin, value)) if isinstance(value, list | tuple) else value


def validate_options[M: BaseModel](model: type[M], values: Mapping[str, Any]) -> M:
    """Return `model` with these `values` and its defaults.

    Raises:
        InputError: Naming the first invalid option, its value and the constraint.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        if name not in values:
            raise InputError(f"the option {name} is required") from None
        details = [detail for detail in error.errors() if detail["loc"][0] == name]
        # Of a union's alternatives, those of the value's own type are the informative ones.
        details = [detail for detail in details if not detail["type"].endswith("_type")] or details
        messages = (detail["msg"].removeprefix("Input should ") for detail in details)
        constraint = " or ".join(dict.fromkeys(messages))
        constraint = f"it must {constraint}" if constraint.startswith("be ") else constraint
        value = " ".join(repr(values[name]).split())[:80]
        raise InputError(f"invalid {name}={value}: {constraint}") from None
