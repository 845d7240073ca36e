"""VGG16: its pretrained weights, as the stylization encoder and as the loss network."""

import errno
import os
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from gramstyle.errors import InputError
from gramstyle.files import WEIGHTS
from gramstyle.layers import ConvLayer

REPOSITORY, REVISION = "timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
FILE_VARIABLE = "GRAMSTYLE_VGG16"
SCALES_PATH = WEIGHTS / "rescaling.safetensors"

# Layer name -> its convolution's index in torchvision's `features`, and its channels in and out.
LAYERS = {
    "relu1_1": (0, 3, 64),
    "relu1_2": (2, 64, 64),
    "relu2_1": (5, 64, 128),
    "relu2_2": (7, 128, 128),
    "relu3_1": (10, 128, 256),
    "relu3_2": (12, 256, 256),
    "relu3_3": (14, 256, 256),
    "relu4_1": (17, 256, 512),
    "relu4_2": (19, 512, 512),
    "relu4_3": (21, 512, 512),
}
AFTER_POOLING = ("relu2_1", "relu3_1", "relu4_1")
CHIU_LAYERS = ("relu1_1", *AFTER_POOLING)
KIM_LAYERS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3")


def get_layers_to(last_layer: str) -> list[str]:
    """Return the layer names from relu1_1 to `last_layer`."""
    return [name for name in LAYERS if name <= last_layer]


def get_weights_path() -> str:
    """Return the file named by GRAMSTYLE_VGG16, or else the cached or newly downloaded one.

    Raises:
        InputError: If the download fails.
    """
    if path := os.environ.get(FILE_VARIABLE):
        return str(Path(path).expanduser())
    from huggingface_hub import constants, hf_hub_download

    try:
        # With a pinned revision, a cached file is returned without a network request.
        return hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION)
    except Exception as error:
        storage_errors = errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR
        for cause in map(os.strerror, storage_errors):
            if cause in str(error):  # the Xet client reports these as RuntimeError
                raise InputError(
                    f"could not store VGG16 in {constants.HF_HUB_CACHE}: {cause}; "
                    "set HF_HOME to a writable directory with 600 MB free"
                ) from error
        raise InputError(
            f"could not download VGG16 ({type(error).__name__}): try again online, or fetch "
            f"https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/model.safetensors "
            f"elsewhere and set {FILE_VARIABLE} to its path"
        ) from error


@cache
def read_pretrained_weights() -> dict[str, tuple[Tensor, Tensor]]:
    """Return each layer's kernel and bias, or raise `InputError` if the file is not VGG16's."""
    path, weights = get_weights_path(), {}
    try:
        with safe_open(path, "pt") as file:
            for name, (index, in_channels, out_channels) in LAYERS.items():
                kernel = file.get_tensor(f"features.{index}.weight").float()
                bias = file.get_tensor(f"features.{index}.bias").float()
                weights[name] = (
                    kernel.view(out_channels, in_channels, 3, 3),
                    bias.view(out_channels),
                )
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{path}: not VGG16's weights as safetensors ({error})") from error
    return weights


@cache
def read_channel_scales() -> dict[str, Tensor]:
    """Return each channel's mean activation on photographs, for the layers up to relu4_1."""
    return {name: scale.float() for name, scale in load_file(SCALES_PATH).items()}


class Vgg(nn.Module):
    """VGG16's convolutions up to `last_layer`, padded by reflection unless `zero_padding`."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, last_layer: str, *, zero_padding: bool = False) -> None:
        super().__init__()
        self.convs = nn.ModuleDict(
            {
                name: ConvLayer(*LAYERS[name][1:], "zeros" if zero_padding else "reflect")
                for name in get_layers_to(last_layer)
            }
        )
        for name, values in ("mean", [0.485, 0.456, 0.406]), ("deviation", [0.229, 0.224, 0.225]):
            buffer = torch.tensor(values, dtype=torch.float32).view(3, 1, 1)
            self.register_buffer(name, buffer, persistent=False)

    def get_conv(self, layer: str) -> ConvLayer:
        """Return the convolution whose output is `layer`."""
        conv = self.convs[layer]
        assert isinstance(conv, ConvLayer)
        return conv

    @torch.no_grad()
    def load_pretrained(self, scales: dict[str, Tensor] | None = None) -> "Vgg":
        """Copy in the ImageNet weights, and return `self`.

        Each channel is divided by its entry in `scales` and multiplied by it in the next layer,
        which changes only the units of the features.
        """
        input_scale = torch.ones(3, dtype=torch.float32)
        for name in self.convs:
            conv, (weight, bias) = self.get_conv(name), read_pretrained_weights()[name]
            scale = scales[name] if scales else torch.ones_like(bias)
            conv.weight.copy_(weight * (input_scale / scale[:, None])[..., None, None])
            conv.bias.copy_(bias / scale)
            input_scale = scale
        return self

    def forward(
        self, images: Tensor, layers: Sequence[str], extra: Mapping[str, Tensor] | None = None
    ) -> list[Tensor]:
        """Return the (N, C, h, w) features at each of `layers`.

        Args:
            images: (N, 3, H, W), RGB in [0, 1].
            layers: Names from LAYERS. Deeper layers are not computed.
            extra: By layer, channels to append to the returned features.
        """
        x = ((images - self.mean) / self.deviation).to(images.dtype)
        x = x.contiguous(memory_format=torch.channels_last)
        features = {}
        for name, next_name in pairwise([*get_layers_to(max(layers)), ""]):
            pool = next_name in AFTER_POOLING
            if name in layers:
                features[name] = self.convs[name](x, extra=extra[name] if extra else None)
                x = (
                    features[name][:, : self.get_conv(name).out_channels]
                    if extra
                    else features[name]
                )
                x = F.max_pool2d(x, 2) if pool else x
            else:
                x = self.convs[name](x, pool)
        return [features[name] for name in layers]


def build_rescaled_encoder(last_layer: str) -> Vgg:
    """Return a frozen VGG16 up to `last_layer` in which every channel's mean activation is 1."""
    return Vgg(last_layer).load_pretrained(read_channel_scales()).requires_grad_(False)


@cache
def loss_network(device: torch.device) -> Vgg:
    """Return the frozen VGG16 up to relu4_3 as torchvision runs it. Callers share the instance."""
    with torch.inference_mode(False):
        return Vgg("relu4_3", zero_padding=True).load_pretrained().requires_grad_(False).to(device)
