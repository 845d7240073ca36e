"""Starting, stopping and resuming runs, and what a run may do to its directory."""

import errno
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import gramstyle
from gramstyle import InputError, losses
from gramstyle.cli import main
from gramstyle.files import WEIGHTS
from gramstyle.files.outputs import OutputDirectory
from gramstyle.networks import weights
from gramstyle.networks.tensor_files import read_header, read_tensors
from gramstyle.training import RECIPES, Recipe, loop, train, train_preset
from gramstyle.training.logs import read_log
from gramstyle.training.optimizers import ParameterUpdater

CPU = {"device": "cpu", "precision": "float32"}


def read_parameters(directory, model="compact"):
    tensors = read_tensors(directory / f"{model}.checkpoint.safetensors")[0]
    return torch.cat([tensors[key].flatten() for key in sorted(tensors) if "/" not in key])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def make_command(model, images, output_directory, *options):
    directories = ["--content", images, "--style", images, "--out", output_directory]
    sizes = ["--crop", "32", "--batch", "2"]
    return [str(argument) for argument in ("train", model, *directories, *sizes, *options)]


@pytest.mark.parametrize("model", RECIPES)
def test_every_model_continues_from_the_shipped_weights(model, images, make_recipe, tmp_path):
    style = None if model in loop.MODELS_WITHOUT_STYLES else images
    path = train(model, images, style, tmp_path, make_recipe(model, steps=2), start="shipped")
    shipped, trained = weights.read_model(model), weights.read_model(model, path)
    assert trained.header["history"][:-1] == shipped.header["history"]
    before, after = (
        torch.cat([tensor.flatten() for tensor in stored.model.get_trainable_parameters().values()])
        for stored in (shipped, trained)
    )
    assert 0 < (after - before).norm() < 0.05 * before.norm()
    assert len(read_log(path.with_suffix(".csv"))) == len(read_log(WEIGHTS / f"{model}.csv")) + 2


@pytest.mark.parametrize("model", ["plain", "lst", "upscaler"])
def test_a_new_file_records_the_architecture_of_its_recipe(model, images, make_recipe, tmp_path):
    style = None if model in loop.MODELS_WITHOUT_STYLES else images
    recipe = make_recipe(model, steps=1, batch=1, soap=False)
    stored = weights.read_model(model, train(model, images, style, tmp_path, recipe))
    assert stored.header["architecture"] == recipe.architecture


@pytest.mark.parametrize("model", RECIPES)
def test_the_shipped_preset_repeats_the_recorded_runs(model, images, tmp_path):
    changes = {"steps": 1, "batch": 1, "crop": 48, "regression_crops": 0}
    style = None if model in loop.MODELS_WITHOUT_STYLES else images
    train_preset(model, "shipped", changes, content=images, style=style, out=tmp_path)
    repeated, shipped = (weights.read_model(model, path).header for path in (tmp_path, None))
    assert repeated["architecture"] == shipped["architecture"]
    assert [Recipe(**run["recipe"]) for run in repeated["history"]] == [
        Recipe(**run["recipe"] | changes) for run in shipped["history"]
    ]


def test_stopping_resuming_and_workers_change_nothing(images, make_recipe, tmp_path):
    recipe = make_recipe()
    train("compact", images, images, tmp_path / "whole", recipe, **CPU)
    train("compact", images, images, tmp_path / "parts", recipe, minutes=0, **CPU)
    assert read_log(tmp_path / "parts" / "compact.csv")[-1]["step"] == 1
    train("compact", images, images, tmp_path / "parts", resume=True, workers=1, **CPU)
    assert torch.equal(read_parameters(tmp_path / "whole"), read_parameters(tmp_path / "parts"))


def test_a_killed_run_resumes_to_the_same_result(images, make_recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    options = ["--steps", "14", "--save-every", "1", "--device", "cpu", "--precision", "float32"]
    command = make_command("compact", images, tmp_path / "killed", *options)
    with subprocess.Popen([sys.executable, "-m", "gramstyle", *command]) as process:
        while not (tmp_path / "killed" / "compact.csv").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    checkpoint_path = tmp_path / "killed" / "compact.checkpoint.safetensors"
    assert read_header(checkpoint_path)["history"][-1]["steps"] < 14
    for name in "killed", "whole":
        train("compact", images, images, tmp_path / name, make_recipe(steps=14), resume=True, **CPU)
    assert torch.equal(read_parameters(tmp_path / "whole"), read_parameters(tmp_path / "killed"))


@pytest.mark.parametrize(
    ("owner", "function", "saved_steps"), [(losses, "total_loss", 2), (ParameterUpdater, "step", 0)]
)
def test_an_interrupt_before_the_first_checkpoint_keeps_the_recipe_and_the_start(
    owner, function, saved_steps, images, make_recipe, tmp_path, monkeypatch
):
    arguments = {"model": "compact", "content": images, "style": images, **CPU}
    train(out=tmp_path / "whole", recipe=make_recipe(), start="shipped", **arguments)
    original, call_numbers = getattr(owner, function), iter(range(1, 4))

    def interrupt_third_call(*values):
        result = original(*values)
        if next(call_numbers) == 3:
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, function, interrupt_third_call)
        train(out=tmp_path / "parts", recipe=make_recipe(), start="shipped", **arguments)
    header = read_header(tmp_path / "parts" / "compact.checkpoint.safetensors")
    assert header["history"][-1]["steps"] == saved_steps
    train(out=tmp_path / "parts", resume=True, **arguments)
    assert torch.equal(read_parameters(tmp_path / "whole"), read_parameters(tmp_path / "parts"))


def test_two_processes_match_one(images, make_recipe, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launcher += ["--local-addr", "127.0.0.1", "-m", "gramstyle"]
    options = ["--preset", "paper", "--steps", "3", "--device", "cpu", "--precision", "float32"]
    command = make_command("adain", images, tmp_path / "two", *options, "--minutes", "99")
    subprocess.run([*launcher, *command], check=True)
    recipe = make_recipe("adain", "paper", steps=3)
    train("adain", images, images, tmp_path / "one", recipe, **CPU)
    train("adain", images, images, tmp_path / "first", recipe, minutes=0, **CPU)
    single, distributed, first_step = (
        read_parameters(tmp_path / name, "adain") for name in ("one", "two", "first")
    )
    # Adam gives a gradient that is only rounding error a full step, in either direction.
    assert (single - distributed).norm() < 0.15 * (single - first_step).norm()
    rows = [read_log(tmp_path / name / "adain.csv")[-1] for name in ("one", "two")]
    assert rows[0]["total"] == pytest.approx(rows[1]["total"], rel=1e-3)


def test_a_run_replaces_an_earlier_one_only_on_request(images, make_recipe, tmp_path):
    train("compact", images, images, tmp_path, make_recipe(steps=1))
    expected = read_files(tmp_path)
    with pytest.raises(InputError, match="already holds a run"):
        train("compact", images, images, tmp_path, make_recipe(steps=1))
    with pytest.raises(InputError, match="another seed"):
        train("compact", images, images, tmp_path, make_recipe(steps=1, seed=3), resume=True)
    with pytest.raises(InputError, match="shipped weights"):
        train("compact", images, images, WEIGHTS, make_recipe(), overwrite=True)
    assert read_files(tmp_path) == expected
    path = train("compact", images, images, tmp_path, make_recipe(steps=2), overwrite=True)
    assert [run["steps"] for run in read_header(path)["history"]] == [2]


@pytest.mark.parametrize("suffix", [".csv", ".safetensors", ".checkpoint.safetensors"])
def test_a_run_does_not_replace_a_file_of_the_user(suffix, images, make_recipe, tmp_path):
    (tmp_path / f"compact{suffix}").write_text("step,minutes\n1,2\n")
    with pytest.raises(InputError, match=f"compact{suffix}: exists and was not written by"):
        train("compact", images, images, tmp_path, make_recipe())
    assert read_files(tmp_path) == {f"compact{suffix}": b"step,minutes\n1,2\n"}


def test_two_runs_cannot_share_a_directory(images, make_recipe, tmp_path):
    with OutputDirectory(tmp_path), pytest.raises(InputError, match="another gramstyle run"):
        train("compact", images, images, tmp_path, make_recipe())


def test_a_derived_model_builds_on_the_parent_beside_it_and_outlives_it(
    images, make_recipe, tmp_path
):
    for model in "uncorrelated", "uncorrelated-cascade":
        recipe = make_recipe(model, steps=1, decay=False)
        train(model, images, images, tmp_path, recipe, start="shipped")
    expected = gramstyle.load("uncorrelated", tmp_path).state_dict()
    (tmp_path / "uncorrelated.safetensors").unlink()
    actual = gramstyle.load("uncorrelated-cascade", tmp_path).first.state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("fault", [FloatingPointError, OSError, KeyboardInterrupt])
def test_a_fault_leaves_the_last_checkpoint(fault, images, make_recipe, tmp_path, monkeypatch):
    train("compact", images, images, tmp_path, make_recipe(), minutes=0)
    expected = read_files(tmp_path)

    def write_partially(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise fault(errno.ENOSPC, "No space left on device")

    if fault is FloatingPointError:
        monkeypatch.setattr(losses, "palette_loss", lambda *_: torch.tensor(torch.nan))
    else:
        monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(fault):
        train("compact", images, images, tmp_path, resume=True, save_every=1)
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recipe": None, "resume": True}, "holds no run of compact"),
        ({"recipe": "paper"}, "recipe must be a Recipe"),
        ({"recipe": Recipe(1, weights={"stile": 1})}, "unknown loss term for compact 'stile'"),
        ({"recipe": Recipe(1, architecture={"depth": 2})}, "no architecture"),
        ({"start": "missing.safetensors"}, "no such weights file"),
        ({"style": None}, "with a directory of styles"),
        ({"minutes": -1}, "minutes=-1"),
        ({"minutes": float("nan")}, "minutes=nan"),
        ({"stop_at": 0}, "stop_at=0"),
        ({"workers": -1}, "workers=-1"),
        ({"save_every": 0}, "save_every=0"),
        ({"log_every": 0}, "log_every=0"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(arguments, message, images, tmp_path):
    defaults = {"style": images, "out": tmp_path / "run", "recipe": Recipe(1, crop=32)}
    with pytest.raises(InputError, match=message):
        train("compact", images, **defaults | arguments)
    assert not any(tmp_path.iterdir())


def test_the_command_reports_a_negative_rate_in_one_line(images, tmp_path, capsys):
    assert main(make_command("compact", images, tmp_path, "--rate=-1")) != 0
    assert capsys.readouterr().err == "gramstyle: rate=-1.0: should be greater than 0\n"


def test_the_callers_torch_state_neither_affects_a_run_nor_changes(images, make_recipe, tmp_path):
    train("compact", images, images, tmp_path / "clean", make_recipe(steps=2), **CPU)
    state = torch.manual_seed(5).get_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            train("compact", images, images, tmp_path / "host", make_recipe(steps=2), **CPU)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), state)
    expected, actual = read_parameters(tmp_path / "clean"), read_parameters(tmp_path / "host")
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
