"""Validation of the options of `stylize`, and what is generated from their declarations."""

import numpy as np
import pytest
import torch
from helpers import HALVES
from PIL import Image

from gramstyle import InputError, stylize
from gramstyle.methods import METHODS, format_options_table, get_method_option_fields
from gramstyle.methods.options import CommonOptions
from gramstyle.methods.settings import validate_settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "adaIN"}, "choose from: iterative, "),
        ({"device": "tpu"}, "choose from: auto, .*cpu"),
        ({"precision": "half"}, "'float32' or 'bfloat16'"),
        ({"n_udp": 3}, "no option 'n_udp'.*n_upd"),
        ({"method": "compact", "eta": 0.1}, "compact has no option 'eta'"),
        ({"strength": 2}, "strength=2: it must be less than or equal to 1"),
        ({"strength": float("nan")}, "strength=nan"),
        ({"strength": True}, "strength=True"),
        ({"eta": 1e39}, r"eta=1e\+39"),
        ({"lambdas": (1, 2)}, "lambdas.*at least 4 items"),
        ({"n_upd": -1}, "n_upd=-1: it must be greater than or equal to 0$"),
        ({"n_iter": 1.5}, "n_iter=1.5.*integer"),
        ({"style_weights": [1, 2]}, "style_weights must be 1 numbers"),
        ({"style_weights": [0]}, "not all 0"),
        ({"mixing": "linear"}, "several styles"),
        ({"style_size": 3}, "style_size=3"),
        ({"weights": 3}, "path or a model"),
        ({"method": "swap", "content_mask": HALVES, "style_mask": HALVES}, "cannot use masks"),
        ({"method": "gatys", "precision": "bfloat16"}, "float32 only"),
    ],
)
def test_invalid_options_are_refused_before_any_image_is_read(options, message):
    with pytest.raises(InputError, match=message) as raised:
        stylize("absent.jpg", "absent.jpg", **options)
    assert "\n" not in str(raised.value)


def test_unsupported_requests_are_refused(photo, painting):
    with pytest.raises(InputError, match="cannot mix"):
        stylize(photo, [painting, painting], "swap")
    with pytest.raises(InputError, match="choose from: linear"):
        stylize(photo, [painting, painting], "wct", mixing="nonlinear")
    with pytest.raises(InputError, match=r"limit of 1\.1 megapixels"):
        stylize(Image.new("RGB", (2000, 1000)), painting, "gatys")
    with pytest.raises(InputError, match="every pixel is transparent"):
        stylize(photo, Image.new("RGBA", (32, 32)))


def test_array_values_are_accepted():
    settings = validate_settings(
        2,
        "iterative",
        strength=torch.tensor(0.5),
        style_weights=np.array([1e308, 5e307]),
        style_size=np.int64(96),
        n_upd=[np.int32(1), 2, 3, 4],
    )
    assert (settings.common.strength, settings.common.style_size) == (0.5, 96)
    assert (settings.style_weights, settings.method_options.n_upd) == ([1, 0.5], (1, 2, 3, 4))


def test_every_option_is_documented_from_its_declaration():
    table = format_options_table()
    for name, field in (CommonOptions.model_fields | get_method_option_fields()).items():
        assert f"| `{name}` |" in table and f"| {field.description} |" in table
    assert all(f"{name}: " in stylize.__doc__ for name in CommonOptions.model_fields)
    assert len({method.summary for method in METHODS.values()}) == len(METHODS)
