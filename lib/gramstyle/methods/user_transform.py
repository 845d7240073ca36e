"""The cascade that runs a function given to `register_transform`."""

import inspect
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from gramstyle import vgg
from gramstyle.affine import Affine
from gramstyle.errors import InputError
from gramstyle.methods.job import Job
from gramstyle.methods.plugins import describe_user_error
from gramstyle.networks.devices import is_out_of_memory
from gramstyle.networks.mirror import level


def run_user_transform(
    job: Job, name: str, transform: partial[Tensor], layers: Sequence[str]
) -> Tensor:
    """Encode, apply `transform` and decode at each of `layers`, and return the pixels."""
    plain, backend, pixels = job.load("plain"), job.backend, job.content.pixels
    for layer in layers:
        network = level(plain, vgg.CHIU_LAYERS.index(layer) + 1)
        content = network.features(pixels.to(backend.dtype))[0].float()
        mixed = torch.zeros_like(content)
        for source in job.mixture.sources[0]:
            style_pixels = job.mixture.styles[source.style_index].upload(backend.device).pixels
            style = network.features(style_pixels.to(backend.dtype))[0].float()
            mixed.add_(_call_transform(name, layer, transform, content, style), alpha=source.weight)
        features = content.lerp_(mixed, job.strength).to(backend.dtype)
        pixels = network.decode([features], [Affine.identity(features)]).float()
        job.watch(pixels)
    return pixels


def _call_transform(
    name: str, layer: str, transform: partial[Tensor], content: Tensor, style: Tensor
) -> Tensor:
    try:
        # Contiguous copies, so that the function may use `view` and in-place operations.
        result = transform(content.clone(memory_format=torch.contiguous_format), style.contiguous())
    except Exception as error:
        if is_out_of_memory(error):
            raise
        code = getattr(inspect.unwrap(transform.func), "__code__", None)
        message = describe_user_error(error, f"{name} at {layer}", code and code.co_filename)
        raise InputError(message) from error
    if not isinstance(result, Tensor) or result.shape != content.shape:
        actual = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise InputError(
            f"{name} must return a tensor of shape {tuple(content.shape)} at {layer}, not {actual}"
        )
    if not result.isfinite().all():
        raise InputError(f"{name} returned NaN or infinite features at {layer}")
    return result.detach().to(content)
