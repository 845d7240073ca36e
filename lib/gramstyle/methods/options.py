"""Every option of `stylize`. Validation, flags, help and docs are generated from these models.

A method's model has the method's summary as its docstring. This module does not import torch.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from gramstyle.pipeline.validation import Options, StyleSize

PAPER_LAMBDAS = (1e4, 1e4, 1e3, 1e2)
# The options whose command-line values are paths or names, and must not be parsed as literals.
TEXT_OPTIONS = ("content_mask", "style_mask", "unstylized_region", "weights", "device")

NonNegativeInt = Annotated[int, Field(ge=0)]
UpdateCounts = Annotated[
    NonNegativeInt | Annotated[tuple[NonNegativeInt, ...], Field(min_length=4, max_length=4)],
    Field(description="Updates per level: one number, or four starting at relu1_1."),
]
RoundCount = Annotated[int, Field(ge=1, description="Passes of the image through all levels.")]
StepSize = Annotated[
    Annotated[float, Field(ge=1e-30, le=1e6)] | None,
    Field(description="The step size of an update, or None for a line search."),
]
Lambdas = Annotated[
    tuple[Annotated[float, Field(ge=0, le=1e12)], ...],
    Field(min_length=4, max_length=4, description="Four style weights, starting at relu1_1."),
]


class CommonOptions(Options):
    """The options of every method."""

    image_options = ("content_mask", "style_mask")

    strength: float = Field(
        1.0, ge=0, le=1, description="How much of the style to apply, from 0 to 1."
    )
    style_weights: tuple[Annotated[float, Field(ge=0)], ...] | None = Field(
        None, description="One weight per style, such as 2,1. By default they are equal."
    )
    mixing: Literal["nonlinear", "linear"] | None = Field(
        None,
        description="How to combine several styles: nonlinear averages their statistics, and "
        "linear their transforms. The default is nonlinear where the method supports it.",
    )
    stroke_scale: float = Field(
        1.0, ge=0.25, le=8, description="The factor on the size of the strokes, from 0.25 to 8."
    )
    preserve_color: bool = Field(
        False, description="Keep the content's colors, and take only the style's strokes."
    )
    output_long_side: Annotated[int, Field(ge=16, le=65_500)] | None = Field(
        None, description="The result's longer side in pixels. By default it is the content's."
    )
    refinement_steps: int = Field(
        0,
        ge=0,
        le=10_000,
        description="Optimization steps on the result's pixels. About 20 bring out the style's "
        "motifs, and each takes about as long as the default method.",
    )
    style_size: StyleSize = None
    content_mask: Any = Field(
        None,
        description="The content's regions, by color or integer label. Without style_mask, the "
        "transparent or else the black region is left unstylized.",
    )
    style_mask: Any = Field(
        None,
        description="One mask per style. A content region takes the style regions of its color.",
    )
    unstylized_region: str | int | None = Field(
        None,
        description="The region of content_mask that keeps its pixels: a color such as red or "
        "#ff0000, transparent, or an integer label.",
    )
    weights: Any = Field(
        None, description="A weights file or a training run's directory; in Python, also a model."
    )
    device: Any = Field("auto", description="cpu, mps, cuda, cuda:N, or auto for the best one.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="The features' format: float32, bfloat16, or auto for the faster one."
    )
    accelerate: bool = Field(
        True, description="Use the optimized kernels. False runs stock torch only, more slowly."
    )


class IterativeOptions(Options):
    """The default: Chiu and Gurari's iterative transform, centered and with a line search."""

    n_upd: UpdateCounts | None = Field(
        None,
        description="Updates per level: one number, or four starting at relu1_1. None selects "
        "the decoder's own numbers, which are (0, 40, 30, 30) for the shipped one.",
    )
    n_iter: RoundCount = 1
    eta: StepSize = None
    lambdas: Lambdas = (100.0, 100.0, 100.0, 100.0)


class IterativePhotoOptions(Options):
    """The iterative transform for photorealistic results."""

    n_upd: UpdateCounts = (20, 10, 5, 0)
    n_iter: RoundCount = 1
    eta: StepSize = None
    lambdas: Lambdas = (100.0, 100.0, 100.0, 0.0)
    smooth: bool = Field(True, description="Apply edge-aware smoothing to the result.")


class IterativePaperOptions(Options):
    """Chiu and Gurari's method as published."""

    n_upd: UpdateCounts = 20
    n_iter: RoundCount = 2
    eta: StepSize = 0.01
    lambdas: Lambdas = PAPER_LAMBDAS
    guard: bool = Field(True, description="Shorten any step that would raise the objective.")


class UncorrelatedOptions(Options):
    """Kim et al.: AdaIN on an encoder trained for uncorrelated channels."""

    keep: float = Field(
        1.0, gt=0, le=1, description="The fraction of the total channel magnitude to keep."
    )


class UncorrelatedCascadeOptions(UncorrelatedOptions):
    """Kim et al.'s three networks, from coarse to fine."""


class CompactOptions(Options):
    """The fastest method: a small network that needs no VGG16."""


class AdainOptions(Options):
    """Huang and Belongie's AdaIN, trained as the control for `uncorrelated`."""


class WctOptions(Options):
    """Li et al.'s whitening and coloring transform."""

    levels: int = Field(4, ge=1, le=4, description="The number of autoencoders in the cascade.")
    n_iter: RoundCount = 1


class AvatarOptions(Options):
    """Sheng et al.'s Avatar-Net: whitened patches at relu4_1, then AdaIN in the decoder."""


class SwapOptions(Options):
    """Chen and Schmidt's Style Swap: 3 x 3 patches at relu3_1."""


class LstOptions(Options):
    """Li et al.'s learned linear transform."""


class GatysOptions(Options):
    """Gatys et al.'s optimization of the pixels: slow, and the reference for the others."""

    steps: int = Field(100, ge=1, description="The number of gradient steps.")
