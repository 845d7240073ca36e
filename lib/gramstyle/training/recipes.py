"""The named recipes. Those of the shipped weights are in the weights files: see `presets`."""

from dataclasses import replace

from gramstyle.training.recipe import Recipe

_GRAM_WEIGHTS = {"content": 1.0, "style": 4.0, "palette": 10.0}
_STYLIZATION_WEIGHTS = {
    "content": 0.8,
    "deep_content": 1.0,
    "self_similarity": 1.0,
    "style": 3.0,
    "covariance": 3.0,
    "nearest_neighbor": 3.0,
    "palette": 30.0,
    "out_of_range": 10.0,
}

# On crops much smaller than 240 px, sampling noise dominates Eq. 3, and only deactivating channels
# lowers it. Eq. 3 is therefore a limit, not a term to minimize, and D has a lower limit too.
_KIM = Recipe(
    steps=2000,
    batch=2,
    crop=240,
    resize=(240, 256),
    weights=_STYLIZATION_WEIGHTS
    | {"palette": 40.0, "uncorrelation": 0.0}
    | {"uncorrelation_excess": 3.0, "activity_shortfall": 20.0},
    regression_crops=64,
    rate=6e-4,
    reuse=4,
    flip=0.5,
    loss_margin=8,
    clip_encoder_separately=True,
)
# Kim et al., section 4.1.
_KIM_PAPER = Recipe(
    steps=40_000,
    batch=8,
    crop=240,
    resize=(256, 256),
    recolour=0.0,
    weights={"content": 1.0, "style": 50.0, "uncorrelation": 0.01},
    relative=False,
    soap=False,
    rate=1e-4,
    encoder_rate=1e-5,
    threshold_rate=1e-5,
    decay=False,
)


def _make_control(recipe: Recipe) -> Recipe:
    """Return the recipe without the terms that train only the encoder."""
    encoder_terms = "uncorrelation_excess", "activity_shortfall"
    weights = {term: weight for term, weight in recipe.weights.items() if term not in encoder_terms}
    return replace(recipe, weights=weights | {"uncorrelation": 0.0})


# Model name -> preset name -> recipe.
RECIPES = {
    "uncorrelated": {"default": _KIM, "paper": _KIM_PAPER},
    "adain": {"default": _make_control(_KIM), "paper": _make_control(_KIM_PAPER)},
    "uncorrelated-cascade": {
        "default": replace(
            _KIM,
            weights=_STYLIZATION_WEIGHTS | {"content": 0.6, "style": 4.5, "correlation_sum": 2e-4},
            regression_crops=0,
            rate=8e-4,
            clip_encoder_separately=False,
        ),
        "paper": _KIM_PAPER,
    },
    "plain": {
        "default": Recipe(
            4000,
            weights={"pixels": 6.0, "features": 2.0},
            regression_crops=256,
            rate=6e-4,
            flip=0.5,
            architecture={"color_gain": 20.0},
        )
    },
    "iterative": {"default": Recipe(4000, weights=_GRAM_WEIGHTS | {"identity": 3.0}, reuse=4)},
    "upscaler": {
        "default": Recipe(
            4000, weights={"pixels": 6.0, "features": 1.0, "texture": 1.0}, rate=2e-3, flip=0.5
        )
    },
    "lst": {"default": Recipe(2000, weights=_GRAM_WEIGHTS, reuse=4, architecture={"rank": 24})},
    "compact": {
        "default": Recipe(
            4000,
            weights={"content": 0.6, "style": 4.5, "palette": 30.0}
            | {"uncorrelation": 0.002, "steadiness": 10.0},
            rate=4e-3,
            reuse=4,
            brush_share=0.2,
        )
    },
}
