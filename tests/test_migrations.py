"""Files that users stored with releases 0.1.0 and 0.3.0 give the results that 0.3.0 gives."""

from dataclasses import replace

import pytest
import torch
from stored_files.seeded_files import (
    DIRECTORY,
    read_case,
    sample_values,
    write_images,
    write_seeded_file,
)

import gramstyle
from gramstyle import InputError, vgg
from gramstyle.networks.tensor_files import read_header, read_tensors
from gramstyle.training import RECIPES, Recipe, train

CASE_NAMES = sorted(path.stem for path in DIRECTORY.glob("*.json"))
CPU = {"device": "cpu", "precision": "float32", "progress": False}


def write_case(case_name, directory, kind):
    """Write the case's "weights" or "checkpoint", and the user's own parent if it has one."""
    case = read_case(case_name)
    if parent := case["parent"]:
        write_seeded_file(directory / f"{parent}.safetensors", read_case(parent)["weights"])
    path = directory / f"{case['model']}{'.checkpoint' * (kind == 'checkpoint')}.safetensors"
    write_seeded_file(path, case[kind])
    return case, path


def assert_recorded_output(case, weights, content, style):
    model = gramstyle.load(case["model"], weights)
    if case["model"] == "plain":
        features = zip(vgg.CHIU_LAYERS, model.encoder(content, vgg.CHIU_LAYERS), strict=True)
        output = torch.cat([model.get_decoder(layer)(tensor) for layer, tensor in features])
    else:
        output = content
        for network in model.networks() if case["model"] == "uncorrelated-cascade" else [model]:
            output = network(output, style)
    assert sample_values(output, 24) == pytest.approx(case["output"], abs=5e-4)


@pytest.mark.parametrize("case_name", CASE_NAMES)
def test_stored_weights_give_the_recorded_output(case_name, tmp_path):
    case, path = write_case(case_name, tmp_path, "weights")
    stored_bytes = path.read_bytes()
    assert_recorded_output(case, tmp_path, *write_images(tmp_path / "images"))
    assert path.read_bytes() == stored_bytes


@pytest.mark.parametrize("case_name", CASE_NAMES)
def test_a_stored_checkpoint_resumes_with_the_recorded_loss_and_update(case_name, tmp_path):
    case, path = write_case(case_name, tmp_path, "checkpoint")
    write_images(images := tmp_path / "images")
    before = read_tensors(path)[0]
    style = None if case["model"] == "plain" else images
    train(case["model"], images, style, tmp_path, resume=True, stop_at=2, **CPU)
    after, header = read_tensors(path)
    assert [row["step"] for row in header["log"]] == [1, 2]
    assert header["log"][-1]["total"] == pytest.approx(case["total"], rel=1e-3)
    expected = torch.tensor(list(case["updates"].values()))
    actual = torch.tensor([sample_values(after[k] - before[k], 2) for k in case["updates"]])
    assert (actual - expected).norm() < 0.02 * expected.norm()


def test_a_stored_compact_run_resumes_with_the_default_recipe_given_explicitly(tmp_path):
    _, path = write_case("compact", tmp_path, "checkpoint")
    write_images(images := tmp_path / "images")
    recipe = replace(RECIPES["compact"]["default"], steps=3, batch=2, crop=32)
    train("compact", images, images, tmp_path, recipe, resume=True, **CPU)
    assert [run["steps"] for run in read_header(path)["history"]] == [3]


def test_a_run_of_the_former_paper_preset_is_not_resumed_with_the_corrected_one(tmp_path):
    case, _ = write_case("uncorrelated-paper", tmp_path, "checkpoint")
    write_images(images := tmp_path / "images")
    recipe = Recipe(**case["checkpoint"]["header"]["history"][-1]["recipe"])
    assert recipe.weights == RECIPES["uncorrelated"]["paper"].weights
    with pytest.raises(InputError, match="another weights; resume without a recipe"):
        train("uncorrelated", images, images, tmp_path, recipe, resume=True)


def test_a_stored_lst_names_the_parent_that_is_missing(tmp_path):
    write_case("lst-own-parent", tmp_path, "weights")
    (tmp_path / "plain.safetensors").unlink()
    with pytest.raises(InputError, match=r"put the plain\.safetensors that they were trained with"):
        gramstyle.load("lst", tmp_path)


@pytest.mark.parametrize("case_name", ["lst", "lst-own-parent"])
def test_training_plain_keeps_a_stored_lst_beside_it_usable(case_name, tmp_path):
    case, _ = write_case(case_name, tmp_path, "weights")
    content, style = write_images(images := tmp_path / "images")
    recipe = Recipe(steps=1, batch=1, crop=32, decay=False, rate=0.01)
    train("plain", images, None, tmp_path, recipe, overwrite=True, **CPU)
    assert read_header(tmp_path / "plain.safetensors")["format"] == 3
    assert_recorded_output(case, tmp_path, content, style)
