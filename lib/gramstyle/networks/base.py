"""The interfaces that the stylization pipeline and the training loop require of a network."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from gramstyle.affine import Affine, FeatureTransform
from gramstyle.layers import ConvLayer, LinearLayer
from gramstyle.moments import Moments


class Autoencoder(nn.Module):
    """A network that stylizes in four steps: `features`, `measure`, `fit` and `decode`.

    The pipeline calls the steps separately, to insert tiling, masks and mixing between them.

    Attributes:
        stride: Image sides and tile corners must be multiples of this number of pixels.
        halo: The radius of the receptive field from input to output, in pixels.
        tile_size: The longest side of a tile on a CPU, in pixels.
        per_channel: Whether `fit` needs only variances instead of covariances.
    """

    stride = 1
    halo = 0
    tile_size = 896
    per_channel = False

    def features(self, images: Tensor) -> list[Tensor]:
        """Encode (N, 3, H, W) RGB images in [0, 1] as a list of (N, C, h, w) feature maps."""
        raise NotImplementedError

    def measure(self, features: Sequence[Tensor]) -> list[Moments]:
        """Compute the moments of each feature map."""
        return [Moments.of(feature_map, diagonal=self.per_channel) for feature_map in features]

    def fit(self, content: Sequence[Moments], style: Sequence[Moments]) -> list[Affine]:
        """Compute the maps that `decode` applies, from the content's and the style's moments."""
        raise NotImplementedError

    def decode(self, features: Sequence[Tensor], maps: Sequence[FeatureTransform]) -> Tensor:
        """Apply `maps` to `features`, and decode the result as (N, 3, H, W) images."""
        raise NotImplementedError

    def transfer(self, content: Sequence[Tensor], style: Sequence[Tensor]) -> Tensor:
        """Return the stylized images, given the content's and the style's feature maps."""
        return self.decode(content, self.fit(self.measure(content), self.measure(style)))

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        """Stylize (N, 3, H, W) `content` images with (N, 3, H', W') `style` images."""
        return self.transfer(self.features(content), self.features(style))


class Model(nn.Module):
    """A network that is trained and stored as a unit.

    Attributes:
        frozen_modules: The names of the submodules that are not trained.
        parent: The name of the model that this one extends, which its constructor receives.
    """

    frozen_modules: ClassVar[tuple[str, ...]] = ()
    parent: ClassVar[str | None] = None

    def get_trainable_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters outside `frozen_modules`, by name."""
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if name.split(".")[0] not in self.frozen_modules
        }

    def initialize(self, generator: torch.Generator | None = None) -> None:
        """Set the weights that training starts from, drawing from `generator`."""
        for name, module in self.named_modules():
            is_frozen = name.split(".")[0] in self.frozen_modules
            if isinstance(module, ConvLayer | LinearLayer) and not is_frozen:
                module.initialize(generator)


@torch.no_grad()
def init_output_conv(conv: ConvLayer, bias: float) -> None:
    """Scale down an initialized layer, so that its output starts near the constant `bias`."""
    conv.weight.mul_(0.02)
    conv.bias.fill_(bias)
