"""Rebuild an earlier release's weights file or checkpoint from its header and seeded tensors.

Each JSON file in this directory holds the header and tensor shapes of files that a release wrote,
and the results that 0.3.0 computes from the rebuilt files. `record.py` writes them. This module
imports nothing from gramstyle, so it builds the same bytes under every release.
"""

import hashlib
import json
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.numpy import save_file

DIRECTORY = Path(__file__).parent
DATA_DIRECTORY = DIRECTORY.parents[1] / "data"


def make_generator(name):
    return np.random.RandomState(zlib.crc32(name.encode()))  # NumPy never changes this stream


def make_array(name, shape):
    """Return plausible values for the parameter or optimizer state `name`."""
    generator, kind = make_generator(name), name.split("/")[-1]
    if kind == "step":
        return np.array(1.0)
    if kind.startswith("basis"):
        return np.eye(shape[0])[generator.permutation(shape[0])]
    if kind.startswith("covariance"):
        return np.diag(generator.rand(shape[0]))
    if kind in ("square", "exp_avg_sq"):
        return 1e-6 * (1 + generator.rand(*shape))
    if kind in ("mean", "exp_avg"):
        return 1e-3 * generator.randn(*shape)
    return generator.randn(*shape) * (np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1)


def write_seeded_file(path, layout):
    """Write the file that `layout` describes, and return its arrays."""
    arrays = {
        name: make_array(name, shape).astype(layout["dtype"])
        for name, shape in layout["shapes"].items()
    }
    digest = hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays)))
    header = layout["header"] | {"checksum": digest.hexdigest()[:16]}
    save_file(arrays, path, {"gramstyle": json.dumps(header)})
    return arrays


def read_case(name):
    return json.loads((DIRECTORY / f"{name}.json").read_text())


def write_images(directory):
    """Write a content and a style image for training, and return them as (1, 3, 32, 32) tensors."""
    directory.mkdir()
    tensors = []
    for path in "photos/astronaut.jpg", "styles/van-gogh-cafe-terrace.jpg":
        with Image.open(DATA_DIRECTORY / path) as image:
            pixels = np.array(ImageOps.fit(image.convert("RGB"), (32, 32)))
        Image.fromarray(pixels).save(directory / f"{Path(path).stem}.png")
        tensors.append(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
    return tensors


def sample_values(tensor, count):
    """Return `count` elements of `tensor`, at seeded indices."""
    values = tensor.detach().flatten()
    return values[make_generator("indices").randint(len(values), size=count)].tolist()
