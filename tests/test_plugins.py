"""`register_transform`, plugin files and fingerprints."""

import runpy
from typing import Annotated

import pytest
import torch
from helpers import HALVES, compute_mean_error, run_method
from pydantic import Field

import gramstyle
from gramstyle import InputError, register_transform
from gramstyle.images import to_image, to_tensor
from gramstyle.literal import chiu, kim, vgg16
from gramstyle.methods import METHODS, get_method_option_fields
from gramstyle.methods.plugins import load_plugin

PLUGIN = """
import torch
import gramstyle

GAINS = torch.tensor([1.0, 2.0])

class Scaler:
    def apply(self, x):
        return x * GAINS[1]

def shift(x):
    return Scaler().apply(x) + 0.25

@gramstyle.register_transform("shifted", layers="relu1_1")
def transform(content, style, *, offset=3):
    return shift(content) + offset
"""


@pytest.fixture(autouse=True)
def restore_registry():
    original = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(original)


def apply_adain(content, style, *, gain: Annotated[float, Field(gt=0)] = 1.0):
    """AdaIN with a gain."""
    rows = kim.apply_adain(content.view(content.shape[1], -1), style.view(style.shape[1], -1))
    return gain * rows.view_as(content)


@pytest.mark.parametrize(("strength", "gain"), [(1, 1), (0.4, 1.5)])
def test_a_transform_runs_at_each_layer_in_order(strength, gain, photo, painting):
    layers = "relu3_1", "relu1_1"
    assert register_transform("gain", layers)(apply_adain) is apply_adain
    plain, image, style_image = gramstyle.load("plain"), to_tensor(photo), to_tensor(painting)
    for layer in layers:
        content, style = (chiu.encode_levels(plain, x, [layer])[0] for x in (image, style_image))
        transformed = apply_adain(content.contiguous(), style.contiguous(), gain=gain)
        image = vgg16.decode(plain.decoders[layer].convs, content.lerp(transformed, strength))
    actual = run_method(photo, painting, "gain", strength, gain=gain)
    assert compute_mean_error(actual, to_image(image)) < 0.05


def test_styles_are_mixed_linearly(photo, painting, other_painting):
    register_transform("gain", "relu2_1")(apply_adain)
    mixed = run_method(photo, [painting, other_painting], "gain", style_weights=[3, 1])
    first, second = (run_method(photo, style, "gain") for style in (painting, other_painting))
    assert 0 < compute_mean_error(mixed, first) < compute_mean_error(mixed, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gain": -1}, "gain=-1: it must be greater than 0"),
        ({"gain": "high"}, "gain='high'.*number"),
        ({"gian": 2}, "no option 'gian'; its own options are: gain"),
        ({"content_mask": HALVES, "style_mask": HALVES}, "cannot use masks"),
    ],
)
def test_invalid_and_unsupported_options_are_refused(options, message, photo, painting):
    register_transform("gain")(apply_adain)
    assert METHODS["gain"].summary == "AdaIN with a gain."
    assert get_method_option_fields()["gain"].default == 1
    with pytest.raises(InputError, match=message):
        run_method(photo, painting, "gain", **options)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda content, style: None, "must return a tensor of shape .* not NoneType"),
        (lambda content, style: content[0], "must return a tensor of shape"),
        (lambda content, style: content * torch.nan, "NaN"),
        (lambda content, style: content.missing, r"faulty at relu1_1, line \d+: AttributeError"),
        (lambda content, style, *, bins: content, "bins is required"),
        (lambda content, style, strength=1: content, "'strength' is reserved"),
        (lambda content: content, "2 positional arguments"),
    ],
)
def test_faulty_functions_are_explained(function, message, photo, painting):
    with pytest.raises(InputError, match=message):
        register_transform("faulty", "relu1_1")(function)
        run_method(photo, painting, "faulty")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wct"], "built-in"),
        (["a/b"], "needs a name"),
        ([apply_adain], "needs a name"),
        (["new", ["relu5_1"]], "unknown layer 'relu5_1'"),
        (["new", []], "unknown layer"),
    ],
)
def test_invalid_registrations_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        register_transform(*arguments)


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("import torch", "# a comment\n\nimport torch", False),
        ("+ offset", "- offset", True),
        ("offset=3", "offset=4", True),
        ("0.25", "0.5", True),
        ("x * GAINS", "x / GAINS", True),
        ("2.0]", "3.0]", True),
        ("relu1_1", "relu2_1", True),
    ],
)
def test_the_fingerprint_follows_the_code(old, new, is_changed, tmp_path):
    fingerprints = set()
    for index, source in enumerate([PLUGIN, PLUGIN.replace(old, new)]):
        (path := tmp_path / f"plugin_{index}.py").write_text(source)
        assert load_plugin(path) == ["shifted"]
        fingerprints.add(METHODS["shifted"].fingerprint)
    assert len(fingerprints) == 1 + is_changed


def test_a_script_and_a_plugin_have_the_same_fingerprint(tmp_path, photo, painting):
    (path := tmp_path / "plugin.py").write_text(PLUGIN)
    load_plugin(path)
    expected = METHODS["shifted"].fingerprint
    runpy.run_path(str(path), run_name="__main__")
    run_method(photo, painting, "shifted")
    assert METHODS["shifted"].fingerprint == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no such plugin file"),
        ("x = 1\n", "registers no method"),
        ("x = 1\nimport absent_module\n", "plugin.py, line 2: ModuleNotFoundError"),
        ("def f(:\n", "SyntaxError.*line 1"),
    ],
)
def test_faulty_plugins_are_explained(source, message, tmp_path):
    path = tmp_path / "plugin.py"
    if source:
        path.write_text(source)
    with pytest.raises(InputError, match=message):
        load_plugin(path)
