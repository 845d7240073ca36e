"""Li et al.'s linear style transfer: two small networks predict the transform's matrix."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gramstyle import vgg
from gramstyle.affine import Affine, FeatureTransform
from gramstyle.layers import ConvLayer, LinearLayer
from gramstyle.moments import Moments, without_autocast
from gramstyle.networks.base import Autoencoder, Model
from gramstyle.networks.mirror import Level, Plain

LAYER = "relu3_1"
MIN_STYLE_DISTANCE = 0.2  # the relative covariance error below which the transform fades out


class MatrixBranch(nn.Module):
    """Reduces features to `rank` channels, and predicts a matrix from their covariance."""

    def __init__(self, channels: int, rank: int) -> None:
        super().__init__()
        self.rank = rank
        self.convs = nn.Sequential(
            ConvLayer(channels, 128), ConvLayer(128, 64), ConvLayer(64, rank, relu=False)
        )
        self.predict = LinearLayer(rank**2, rank**2)

    def predict_matrix(self, moments: Moments) -> Tensor:
        """Return (N, rank, rank), given the moments of the output of `convs`."""
        residual = self.predict(moments.covariance.flatten(1).asinh() / self.rank)
        identity = torch.eye(self.rank, dtype=residual.dtype, device=residual.device)
        return residual.unflatten(1, (self.rank, self.rank)) + identity


def _select_level(plain: Plain) -> Level:
    """Return the autoencoder at LAYER, sharing its convolutions with `plain` and no others."""
    shared = {id(conv): conv for conv in plain.modules() if isinstance(conv, ConvLayer)}
    subset = copy.deepcopy(plain, shared)
    subset.decoders = nn.ModuleDict({LAYER: subset.decoders[LAYER]})
    convs = subset.encoder.convs
    subset.encoder.convs = nn.ModuleDict({name: convs[name] for name in vgg.get_layers_to(LAYER)})
    return Level(subset, 3)


class Lst(Model, Autoencoder):
    """The learned transform between the frozen encoder and decoder of `plain` at relu3_1."""

    frozen_modules = ("level",)
    parent = "plain"
    stride, halo = 4, 24

    def __init__(self, plain: Plain, rank: int = 32) -> None:
        super().__init__()
        self.level = _select_level(plain)
        channels = vgg.LAYERS[LAYER][2] + plain.color_channels
        self.content_branch = MatrixBranch(channels, rank)
        self.style_branch = MatrixBranch(channels, rank)
        self.compress = nn.Parameter(torch.zeros(rank, channels, dtype=torch.float32))
        self.expand = nn.Parameter(torch.zeros(channels, rank, dtype=torch.float32))

    def features(self, images: Tensor) -> list[Tensor]:
        (x,) = self.level.features(images)
        return [x, self.content_branch.convs(x), self.style_branch.convs(x)]

    @without_autocast
    def fit(self, content: Sequence[Moments], style: Sequence[Moments]) -> list[Affine]:
        style_matrix = self.style_branch.predict_matrix(style[2])
        content_matrix = self.content_branch.predict_matrix(content[1])
        matrix = self.expand @ (style_matrix @ content_matrix) @ self.compress
        # The matrix has low rank, so it cannot be the identity that equal moments call for.
        distance = (content[0].covariance - style[0].covariance).square().sum((1, 2), True)
        distance = distance.detach() / (style[0].covariance.square().sum((1, 2), True) + 1e-12)
        identity = torch.eye(matrix.shape[1], device=matrix.device, dtype=matrix.dtype)
        matrix = identity.lerp(matrix, (distance / MIN_STYLE_DISTANCE**2).clamp_max(1))
        return [Affine.between(matrix, content[0].mean, style[0].mean)]

    def decode(self, features: Sequence[Tensor], maps: Sequence[FeatureTransform]) -> Tensor:
        return self.level.decode(features[:1], maps)

    @torch.no_grad()
    def initialize(self, generator: torch.Generator | None = None) -> None:
        super().initialize(generator)
        nn.init.orthogonal_(self.compress, generator=generator)
        self.expand.copy_(self.compress.T)
        for branch in self.content_branch, self.style_branch:
            for parameter in branch.predict.parameters():
                parameter.zero_()
