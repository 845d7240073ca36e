"""Weights that depend only on parameter names, for comparisons with a released version."""

import zlib

import numpy as np
import torch

OUTPUT_LAYERS = ("relu1_1", "blocks.0", "finish")


@torch.no_grad()
def fill_parameters(parameters):
    """Fill `parameters`, a dict by name, with He-initialized values that float16 represents."""
    for name, parameter in parameters.items():
        values = np.random.RandomState(zlib.crc32(name.encode())).randn(*parameter.shape)
        layer, _, kind = name.rpartition(".")
        is_output = layer.endswith(OUTPUT_LAYERS) and "encoder" not in layer
        if kind == "bias":
            values = 0.05 * values + 0.45 * (is_output and layer != "finish")
        else:
            values *= (2 / parameter[0].numel()) ** 0.5 * (0.05 if is_output else 1)
            values *= 0.2 if layer.startswith("brush") or layer.endswith("predict") else 1
        parameter.copy_(torch.from_numpy(values).half())
