"""Results equal those of release 0.3.0, given the same weights.

The images in fixtures/release-0.3.0 were written by that release, in float32 with OPTIONS, from
weights files filled by `seeded_weights.fill_parameters`.
"""

from pathlib import Path

import numpy as np
import pytest
from helpers import run_method
from PIL import Image
from seeded_weights import fill_parameters

from gramstyle.methods import METHODS
from gramstyle.networks import MODELS

FIXTURES = Path(__file__).parent / "fixtures" / "release-0.3.0"
RECORDED_METHODS = [name for name in METHODS if (FIXTURES / f"{name}.png").exists()]
OPTIONS = {
    "wct": {"levels": 2},  # deeper covariances of a thumbnail are singular, and amplify rounding
    "iterative-paper": {"n_upd": 4, "n_iter": 1, "lambdas": (30, 3, 0.3, 0.03)},
}


def build_seeded_model(name):
    model_type = MODELS[name]
    model = model_type(build_seeded_model(model_type.parent)) if model_type.parent else model_type()
    fill_parameters(model.get_trainable_parameters())
    return model


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("method", RECORDED_METHODS)
def test_the_result_equals_the_releases(method, accelerate):
    model_name = "iterative" if method == "iterative" else METHODS[method].model
    model, pair = build_seeded_model(model_name), ("content.png", "style.png")
    options = OPTIONS.get(method, {}) | {"weights": model, "accelerate": accelerate}
    actual = run_method(*(FIXTURES / name for name in pair), method, **options)
    with Image.open(FIXTURES / f"{method}.png") as image:
        expected = np.asarray(image, int)
    assert expected.std((0, 1)).min() > 3
    assert np.abs(np.asarray(actual) - expected).max() <= 1
