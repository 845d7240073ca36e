"""The measurement behind the rescaled VGG16: each channel's mean activation on photographs."""

import numpy as np
import torch

from gramstyle import vgg
from gramstyle.files import PathLike
from gramstyle.files.atomic_write import check_writable, write_atomically
from gramstyle.networks.tensor_files import serialize_tensors
from gramstyle.training.data import CropSampler
from gramstyle.training.recipe import Recipe

# The minimum scale, as a fraction of the layer's mean. It limits a rarely active channel's gain.
MIN_SCALE_FRACTION = 0.03


@torch.no_grad()
def measure_scales(photographs: PathLike, out: PathLike, crops: int = 192) -> None:
    """Measure the mean activation of each VGG16 channel up to relu4_1.

    Args:
        photographs: A directory of images.
        out: The file to write, in the format of `rescaling.safetensors`.
        crops: The number of 128 px crops to average over.

    Raises:
        InputError: No image is readable, or `out` is not writable.
    """
    check_writable(out)
    sampler = CropSampler(photographs, Recipe(steps=1, crop=128, recolour=0.0))
    generator = np.random.default_rng(0)
    encoder, layers = vgg.Vgg("relu4_1").load_pretrained(), vgg.get_layers_to("relu4_1")
    crop_means = [
        [features.mean((0, 2, 3)) for features in encoder(crop[None], layers)]
        for crop in (sampler.sample_crop(generator) for _ in range(crops))
    ]
    scales = {}
    for layer, samples in zip(layers, zip(*crop_means, strict=True), strict=True):
        mean = torch.stack(samples).mean(0)
        scales[layer] = mean.clamp_min(MIN_SCALE_FRACTION * mean.mean()).half()
    settings = {"crops": crops, "floor": MIN_SCALE_FRACTION}
    history = [{"recipe": settings, "photographs": len(sampler.paths)}]
    header = {"model": "rescaling", "encoder": vgg.REPOSITORY, "history": history}
    with write_atomically(out, keep_previous=True) as temporary_path:
        temporary_path.write_bytes(serialize_tensors(scales, header))
