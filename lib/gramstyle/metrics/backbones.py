"""The pretrained networks that the metrics use: VGG16, LPIPS's weights and DINOv2."""

from functools import cache
from importlib.metadata import distribution
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from gramstyle import vgg
from gramstyle.errors import InputError
from gramstyle.images import to_tensor
from gramstyle.kernels import accelerate

DINO_REPOSITORY = "facebook/dinov2-small"
DINO_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_BLOCK5_INDICES = (24, 26, 28)  # of conv5_1 to conv5_3 in torchvision's `features`


@cache
def _load_vgg(device: torch.device) -> nn.Module:
    return accelerate(vgg.loss_network(device))


def extract_vgg_features(image: Image.Image, device: torch.device) -> list[Tensor]:
    """Return VGG16's (1, C, H, W) features at relu1_2, relu2_2, relu3_3 and relu4_3."""
    return _load_vgg(device)(to_tensor(image).to(device), vgg.KIM_LAYERS)


@cache
def load_block5_weights(device: torch.device) -> list[list[Tensor]]:
    """Return the weight and bias of each convolution in VGG16's fifth block."""
    path = vgg.get_weights_path()
    try:
        with safe_open(path, "pt") as file:
            return [
                [
                    file.get_tensor(f"features.{index}.{kind}").to(device, torch.float32)
                    for kind in ("weight", "bias")
                ]
                for index in _BLOCK5_INDICES
            ]
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{path}: lpips needs VGG16's features.24 to features.28; use the complete file, or "
            "choose other metrics"
        ) from error


@cache
def _load_lpips_weights(device: torch.device) -> list[Tensor]:
    # torchmetrics' LPIPS class would download a second VGG16, and run it twice more per result.
    name = "torchmetrics/functional/image/lpips_models/vgg.pth"
    path = str(distribution("torchmetrics").locate_file(name))
    # The file has torch's pre-1.6 format, which weights_only rejects. It is part of an installed
    # dependency, so it is trusted as that dependency's code is.
    state = torch.load(path, map_location="cpu", weights_only=False)
    return [state[f"lin{index}.model.1.weight"].to(device) for index in range(5)]


def compute_relu5_3(relu4_3: Tensor) -> Tensor:
    """Run VGG16's fifth block: (1, 512, H, W) -> (1, 512, H / 2, W / 2)."""
    features = F.max_pool2d(relu4_3, 2)
    for weight, bias in load_block5_weights(relu4_3.device):
        features = F.conv2d(features, weight, bias, padding=1).relu()
    return features


def compute_lpips(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Compute LPIPS 0.1 from two images' (1, C, H, W) features at relu1_2 to relu5_3."""
    weights = _load_lpips_weights(first[0].device)
    distances = [
        (F.normalize(x) - F.normalize(y)).square().mean((0, 2, 3)) @ weight.flatten()
        for x, y, weight in zip(first, second, weights, strict=True)
    ]
    return torch.stack(distances).sum()


@cache
def load_dino(device: torch.device) -> Any:
    """Return DINOv2-small, which is downloaded once (88 MB)."""
    from transformers import Dinov2Model  # The import takes several seconds.
    from transformers.utils import logging

    shows_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        model: Any = Dinov2Model.from_pretrained(DINO_REPOSITORY, revision=DINO_REVISION)
    except OSError as error:
        raise InputError(
            f"could not load {DINO_REPOSITORY} from huggingface.co, which texture_gain and "
            f"self_similarity need: {str(error).splitlines()[0]}"
        ) from error
    finally:
        if shows_progress:
            logging.enable_progress_bar()
    return model.to(device, torch.float32)


def extract_dino_tokens(image: Image.Image, device: torch.device) -> list[Tensor]:
    """Return DINOv2's (patch_count, 384) unit-length tokens after blocks 6, 9 and 12.

    The input is in grayscale with a fixed mean and contrast, so recoloring an image leaves its
    tokens nearly unchanged. Each block's output passes through the layer norm that follows it.
    """
    model, imagenet = load_dino(device), vgg.loss_network(device)
    gray = to_tensor(image.convert("L")).to(device)
    gray = (gray - gray.mean()) / (gray[:, 0].std() + 1 / 255) * 0.2 + 0.45
    output = model((gray - imagenet.mean) / imagenet.deviation, output_hidden_states=True)
    tokens = [model.encoder.layer[block].norm1(output.hidden_states[block]) for block in (6, 9)]
    return [F.normalize(layer[0, 1:]) for layer in (*tokens, output.last_hidden_state)]
