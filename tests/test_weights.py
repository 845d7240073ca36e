import os
import pickle
import re
import shutil
import subprocess
import sys

import pytest
import torch

import gramstyle
from gramstyle import InputError, vgg
from gramstyle.files import WEIGHTS
from gramstyle.networks import MODELS, weights
from gramstyle.networks.tensor_files import read_tensors, serialize_tensors
from gramstyle.training import Recipe
from gramstyle.training.logs import read_log


@pytest.mark.parametrize("name", MODELS)
def test_shipped_weights_record_how_they_were_trained(name):
    tensors, header = read_tensors(WEIGHTS / f"{name}.safetensors")
    assert {tensor.dtype for tensor in tensors.values()} == {torch.float16}
    assert tensors.keys() == gramstyle.load(name).get_trainable_parameters().keys()
    last_logged_step = read_log(WEIGHTS / f"{name}.csv")[-1]["step"]
    assert 0 <= sum(run["steps"] for run in header["history"]) - last_logged_step < 50
    assert all(Recipe(**run["recipe"]).weights for run in header["history"])


def test_shipped_weights_fit_their_budgets():
    assert sum(path.stat().st_size for path in WEIGHTS.rglob("*.*")) <= 40e6
    assert (WEIGHTS / "compact.safetensors").stat().st_size <= 2e6


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: pickle.dumps({"weight": 1}), "not a gramstyle weights file"),
        (lambda data: re.sub(rb'(format\\": )\d', rb"\g<1>9", data), "newer gramstyle"),
        (lambda data: (WEIGHTS / "adain.safetensors").read_bytes(), "holds 'adain'"),
    ],
)
def test_corrupt_weights_are_refused(corrupt, cause, tmp_path):
    path = tmp_path / "mine.safetensors"
    path.write_bytes(corrupt((WEIGHTS / "compact.safetensors").read_bytes()))
    with pytest.raises(InputError, match=rf"mine\.safetensors: .*{cause}"):
        gramstyle.load("compact", path)


def test_an_unknown_architecture_is_refused(tmp_path):
    tensors, header = read_tensors(WEIGHTS / "compact.safetensors")
    path = tmp_path / "compact.safetensors"
    path.write_bytes(serialize_tensors(tensors, header | {"architecture": {"depth": 9}}))
    with pytest.raises(InputError, match=r"compact has no architecture \{'depth': 9}"):
        gramstyle.load("compact", path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs arbitrary bytes in names, and FIFOs")
def test_a_path_need_not_be_utf_8_but_must_be_a_regular_file(tmp_path):
    directory = tmp_path / os.fsdecode("entraînement".encode("latin-1"))
    directory.mkdir()
    shutil.copy(WEIGHTS / "compact.safetensors", directory)
    actual, expected = gramstyle.load("compact", directory), gramstyle.load("compact")
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(InputError, match="no such weights file"):
        gramstyle.load("compact", tmp_path / "fifo")


def test_a_decoder_for_another_encoder_is_refused(tmp_path):
    stored = weights.read_model("adain")
    stored.header["encoder"] = weights.read_model("plain").header["encoder"]
    (tmp_path / "adain.safetensors").write_bytes(weights.serialize_model(stored))
    with pytest.raises(InputError, match="another encoder"):
        gramstyle.load("adain", tmp_path)


@pytest.mark.parametrize("name", weights.PARENT_PREFIXES)
def test_a_derived_file_carries_only_the_parent_layers_that_it_uses(name, tmp_path, monkeypatch):
    stored = weights.read_model(name)
    path = tmp_path / "copy.safetensors"
    path.write_bytes(weights.serialize_model(stored))
    monkeypatch.setattr(weights, "WEIGHTS", tmp_path)  # No shipped parent is available.
    torch.testing.assert_close(gramstyle.load(name, path).state_dict(), stored.model.state_dict())
    assert not any("decoders.relu4_1" in key for key in read_tensors(path)[0])


def test_editing_a_loaded_model_changes_no_later_result(photo, painting):
    expected = gramstyle.stylize(photo, painting, "compact")
    for parameter in gramstyle.load("compact").parameters():
        parameter.zero_()
    assert gramstyle.stylize(photo, painting, "compact") == expected


def test_the_cache_follows_a_replaced_file(tmp_path):
    stored = weights.read_model("compact")
    path = shutil.copy(WEIGHTS / "compact.safetensors", tmp_path)
    cached = weights.get_cached_model("compact", path)
    assert weights.get_cached_model("compact", tmp_path) is cached
    stored.model.finish.bias.data.fill_(0.5)
    (tmp_path / "new").write_bytes(weights.serialize_model(stored))
    (tmp_path / "new").replace(path)
    assert (weights.get_cached_model("compact", path).finish.bias == 0.5).all()


@pytest.mark.parametrize("name", MODELS)
def test_loading_neither_draws_from_nor_resets_the_global_generator(name, monkeypatch):
    monkeypatch.setattr(torch.random, "set_rng_state", pytest.fail)
    monkeypatch.setattr(torch, "set_rng_state", pytest.fail)
    state = torch.get_rng_state()
    gramstyle.load(name)
    assert torch.equal(torch.get_rng_state(), state)


def test_without_vgg16_compact_works_and_the_rest_say_what_to_do(tmp_path):
    code = f"""
import os, sys, numpy, gramstyle
image = numpy.zeros((32, 32))
gramstyle.stylize(image, image, "compact")
try:
    gramstyle.stylize(image, image)
except gramstyle.InputError as error:
    print(error)
os.environ["GRAMSTYLE_VGG16"] = {str(vgg.get_weights_path())!r}
print(gramstyle.stylize(image, image).size)
assert not {{"matplotlib", "pandas", "IPython"}} & set(sys.modules)
"""
    variables = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1", "GRAMSTYLE_VGG16": ""}
    process = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "set GRAMSTYLE_VGG16" in process.stdout and "(32, 32)" in process.stdout


def test_a_file_that_is_not_vgg16_is_refused(monkeypatch):
    monkeypatch.setenv(vgg.FILE_VARIABLE, str(WEIGHTS / "compact.safetensors"))
    with pytest.raises(InputError, match="not VGG16's weights"):
        vgg.read_pretrained_weights.__wrapped__()
