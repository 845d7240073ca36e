"""The settings that determine the result of a training run."""

from dataclasses import dataclass, field
from typing import Annotated, Any, get_type_hints

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from gramstyle.errors import InputError

Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
SideRange = tuple[PositiveInt, PositiveInt]


def validate_value(name: str, value: object, annotation: Any) -> Any:
    """Return `value` converted to the annotated type, or raise an InputError that names it."""
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Input ")
        raise InputError(f"{name}={value!r}: {cause}") from None


@dataclass(frozen=True)
class Recipe:
    """Everything that determines the result of a training run, except the images.

    A pair is one content crop and one style crop. `dataclasses.replace` derives a recipe from one
    in `RECIPES`.

    Args:
        steps: The number of optimizer steps.
        batch: The number of pairs per step, over all processes.
        crop: The side of a crop in pixels, a multiple of 16.
        resize: The range from which an image's short side is drawn before cropping.
        recolour: The fraction of crops whose color channels are permuted and stretched.
        weights: The weight of each loss term, by name. A term with weight 0 is only logged. If it
            is empty, the weights of the model's default recipe apply.
        relative: Whether `content` and `style` are relative errors and `uncorrelation` is divided
            by the channel count. False gives Kim et al.'s three terms.
        regression_crops: The number of crops for the data-dependent initialization; 0 skips it.
        soap: Whether kernels and matrices are optimized with SOAP instead of Adam.
        rate: The peak learning rate.
        encoder_rate: The peak learning rate of an encoder that starts as VGG16.
        threshold_rate: The peak learning rate of that encoder's relu3_3 biases.
        decay: Whether to warm up, clip gradients and decay. False keeps the rates constant.
        seed: The seed of the initial weights and of the crops.
        reuse: The number of pairs that each crop is used in. Its targets are computed once.
        brush_share: The factor on `rate` for the linear layers of `compact`.
        architecture: The network's constructor arguments. A run that starts from a weights file
            keeps that file's architecture instead.
        style_resize: Replaces `resize` for style crops.
        style_recolor: Replaces `recolour` for style crops.
        grayscale: The fraction of the recolored crops that become gray.
        flip: The fraction of crops that are mirrored horizontally.
        transpose: The fraction of style crops that are transposed. For a model that is trained
            without styles, it applies to the content crops.
        loss_margin: The number of rows and columns that are removed, at a random offset, before
            the loss network. A model then cannot adapt to that network's pooling grid.
        correlation_limits: The first and the last limit of `uncorrelation_excess`. The limit falls
            geometrically during the first half of the run.
        min_active_fraction: The value of D below which `activity_shortfall` is positive.
        warmup_steps: The number of steps over which the rates rise to their peaks.
        decay_fraction: The final fraction of the steps, over which the rates fall linearly to 0.
        clip_encoder_separately: Whether the encoder's gradient is clipped apart from the rest.
        soap_interval: The number of steps between SOAP's eigendecompositions.

    Raises:
        InputError: A value has the wrong type or is out of range.
    """

    # Files store these fields by name. A new field's default must be the earlier behavior.
    steps: PositiveInt
    batch: PositiveInt = 4
    crop: Annotated[int, Field(ge=32, multiple_of=16)] = 96
    resize: SideRange = (128, 256)
    recolour: Fraction = 0.3
    weights: dict[str, NonNegative] = field(default_factory=dict)
    relative: bool = True
    regression_crops: NonNegativeInt = 0
    soap: bool = True
    rate: Positive = 1e-3
    encoder_rate: NonNegative = 2e-4
    threshold_rate: NonNegative = 2e-4
    decay: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    reuse: PositiveInt = 1
    brush_share: NonNegative = 1.0
    architecture: dict[str, JsonValue] = field(default_factory=dict)
    style_resize: SideRange | None = None
    style_recolor: Fraction | None = None
    grayscale: Fraction = 0.0
    flip: Fraction = 0.0
    transpose: Fraction = 0.0
    loss_margin: Annotated[int, Field(ge=0, le=16)] = 0
    correlation_limits: tuple[Positive, Positive] = (3700.0, 145.0)
    min_active_fraction: Fraction = 0.5
    warmup_steps: PositiveInt = 40
    decay_fraction: Fraction = 1.0
    clip_encoder_separately: bool = False
    soap_interval: Annotated[int, Field(ge=2)] = 20

    def __post_init__(self) -> None:
        for name, annotation in get_type_hints(Recipe, include_extras=True).items():
            object.__setattr__(self, name, validate_value(name, getattr(self, name), annotation))
        for name in "resize", "style_resize":
            if (sides := getattr(self, name)) and sides[0] > sides[1]:
                raise InputError(f"{name}={sides}: the smaller side must come first")
        if self.weights and not any(self.weights.values()):
            raise InputError(f"weights={self.weights}: at least one weight must be positive")
