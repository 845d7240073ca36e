"""Record this directory's JSON files with earlier releases.

    PYTHONPATH=CHECKOUT_OF_74e5f89/lib python record.py compact-format-1
    PYTHONPATH=CHECKOUT_OF_e21b493/lib python record.py

A case that has no JSON file yet is trained for one step, to record the layout of its files. The
expected results are always recomputed, so the second command must run last.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import safe_open
from seeded_files import DIRECTORY, read_case, sample_values, write_images, write_seeded_file

import gramstyle
from gramstyle.training import RECIPES, Recipe, train

# Case -> the model, its preset, and whether the user trained its parent too.
CASES = {name: (name, "default", None) for name in RECIPES} | {
    "compact-format-1": ("compact", "default", None),
    "uncorrelated-paper": ("uncorrelated", "paper", None),
    "lst-own-parent": ("lst", "default", "plain"),
    "cascade-own-parent": ("uncorrelated-cascade", "default", "uncorrelated"),
}
CPU = {"device": "cpu", "precision": "float32", "progress": False}


def read_layout(path):
    with safe_open(path, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = json.loads(file.metadata()["gramstyle"])
    shapes = {name: array.shape for name, array in arrays.items()}
    return {"header": header, "dtype": str(next(iter(arrays.values())).dtype), "shapes": shapes}


def compute_output(name, model, content, style):
    if name == "plain":
        layers = list(model.decoders)
        features = model.encoder(content, layers)
        return torch.cat([model.decoders[n](x) for n, x in zip(layers, features, strict=True)])
    for network in model.networks() if name == "uncorrelated-cascade" else [model]:
        content = network(content, style)
    return content


def record_case(case_name, directory):
    name, preset, parent = CASES[case_name]
    content, style = write_images(directory / "images")
    sources = directory / "images", None if name == "plain" else directory / "images"
    weights = directory / f"{name}.safetensors"
    checkpoint = directory / f"{name}.checkpoint.safetensors"
    if parent:
        write_seeded_file(directory / f"{parent}.safetensors", read_case(parent)["weights"])
    if (DIRECTORY / f"{case_name}.json").exists():
        case = read_case(case_name)
    else:
        recipe = replace(RECIPES[name][preset], steps=3, batch=2, crop=32, regression_crops=0)
        train(name, *sources, directory, recipe, stop_at=1, **CPU)
        case = {"model": name, "parent": parent, "weights": read_layout(weights)}
        case["checkpoint"] = read_layout(checkpoint)
    write_seeded_file(weights, case["weights"])
    output = compute_output(name, gramstyle.load(name, directory), content, style)
    case["output"] = sample_values(output, 24)
    write_seeded_file(checkpoint, case["checkpoint"])
    before = gramstyle.weights.read_tensors(checkpoint)[0]
    recipe = Recipe(**case["checkpoint"]["header"]["history"][-1]["recipe"])
    train(name, *sources, directory, recipe, resume=True, stop_at=2, **CPU)
    after, header = gramstyle.weights.read_tensors(checkpoint)
    case["total"] = header["log"][-1]["total"]
    case["updates"] = {k: sample_values(after[k] - v, 2) for k, v in before.items() if "/" not in k}
    rounded = json.loads(json.dumps(case), parse_float=lambda text: float(f"{float(text):.6g}"))
    (DIRECTORY / f"{case_name}.json").write_text(json.dumps(rounded, separators=",:") + "\n")


if __name__ == "__main__":
    for case_name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            record_case(case_name, Path(temporary_directory))
