"""Gradient descent on an image's pixels, for `gatys` and `refinement_steps`."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adam import adam
from tqdm.auto import tqdm

from gramstyle import vgg
from gramstyle.kernels import accelerate
from gramstyle.networks import Autoencoder

PYRAMID_LEVELS = 4
CHROMA_GAIN = 0.4  # VGG16 barely constrains color, so equal steps there would leave colored noise


class LossFeatures(Autoencoder):
    """The pooled colors, and then the rescaled VGG16's relu1_1 to relu4_1."""

    stride, halo = 8, 40

    def __init__(self) -> None:
        super().__init__()
        self.encoder = vgg.build_rescaled_encoder("relu4_1")

    def features(self, images: Tensor) -> list[Tensor]:
        images = images.float()  # the small updates would be lost in bfloat16
        return [F.avg_pool2d(images, 2), *self.encoder(images, vgg.CHIU_LAYERS)]


@cache
def get_loss_features(device: torch.device, is_accelerated: bool) -> LossFeatures:
    """Return the shared network that the losses differentiate through."""
    network = LossFeatures().to(device)
    return accelerate(network) if is_accelerated else network


def _collapse_pyramid(bands: Sequence[Tensor]) -> Tensor:
    result = bands[-1]
    for band in reversed(bands[:-1]):
        result = band + F.interpolate(result, band.shape[2:], mode="bilinear")
    return result.mean(1, keepdim=True).lerp(result, CHROMA_GAIN)


def minimize_loss(
    compute_loss: Callable[[Tensor], Tensor],
    pixels: Tensor,
    steps: int,
    learning_rate: float,
    progress_label: str | None = None,
) -> Tensor:
    """Run Adam on a Laplacian pyramid that is added to `pixels`.

    VGG16's gradients are mostly fine noise. In a pyramid, coarse shapes move as fast as that noise.

    Args:
        compute_loss: From (1, 3, H, W) pixels to a scalar.
        pixels: The initial image.
        steps: The number of steps. The learning rate decays over the second half.
        learning_rate: The initial step of each band, in units of the pixels.
        progress_label: If given, a progress bar is shown.
    """
    bands = [torch.zeros_like(pixels[..., :: 2**i, :: 2**i]) for i in range(PYRAMID_LEVELS)]
    means, squares = ([torch.zeros_like(band) for band in bands] for _ in range(2))
    step_counts = [torch.zeros((), dtype=torch.float32, device="cpu") for _ in bands]
    progress = tqdm(range(steps), progress_label, leave=False, disable=progress_label is None)
    for step in progress:
        with torch.enable_grad():
            variables = [band.detach().requires_grad_() for band in bands]
            loss = compute_loss(pixels + _collapse_pyramid(variables))
            gradients = list(torch.autograd.grad(loss, variables))
        # The functional form, because constructing an optimizer imports torch's compiler.
        adam(
            *(bands, gradients, means, squares, [], step_counts),
            foreach=False,
            amsgrad=False,
            beta1=0.8,
            beta2=0.95,
            lr=learning_rate * min(1, 2 * (1 - step / steps) + 0.05),
            weight_decay=0,
            eps=1e-10,
            maximize=False,
        )
    return pixels + _collapse_pyramid(bands)
