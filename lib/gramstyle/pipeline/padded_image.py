"""Images on the device, padded for the networks, with their transparency and region labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageStat
from torch import Tensor

from gramstyle.images.masks import Mask

ALIGNMENT = 16  # a multiple of every network's stride


@dataclass(frozen=True)
class Box:
    """A rectangle, in image pixels."""

    top: int
    bottom: int
    left: int
    right: int

    def crop(self, x: Tensor, stride: int = 1) -> Tensor:
        """Return the view of (..., h, w) `x` inside the box; a position spans `stride` pixels."""
        rows = slice(self.top // stride, self.bottom // stride)
        return x[..., rows, self.left // stride : self.right // stride]

    def relative_to(self, other: "Box") -> "Box":
        """Return this box in coordinates whose origin is the corner of `other`."""
        y, x = other.top, other.left
        return Box(self.top - y, self.bottom - y, self.left - x, self.right - x)


@dataclass(frozen=True)
class PaddedImage:
    """N images of one size, padded by reflection on the right and below to multiples of ALIGNMENT.

    Attributes:
        pixels: (N, 3, H, W), float32 RGB in [0, 1], channels-last.
        alpha: (1, 1, H, W) uint8, or None if the image is opaque. It requires N = 1.
        labels: (1, 1, H, W) uint8 region indices, or None without a mask.
        region_count: The number of regions in the mask, or 0.
    """

    pixels: Tensor
    alpha: Tensor | None = None
    labels: Tensor | None = None
    region_count: int = 0

    @property
    def regions(self) -> Sequence[int | None]:
        """The region indices. Without a mask, the only region is None: the whole image."""
        return range(self.region_count) or [None]

    def crop(self, box: Box) -> "PaddedImage":
        """Return a view of the part inside `box`."""
        alpha, labels = (None if x is None else box.crop(x) for x in (self.alpha, self.labels))
        return replace(self, pixels=box.crop(self.pixels), alpha=alpha, labels=labels)

    def compute_membership(self, region: int, features: Tensor) -> Tensor:
        """Return (1, 1, h, w): the fraction of each position of `features` inside `region`."""
        assert self.labels is not None
        return _pool_like((self.labels == region).float(), features)

    def compute_weights(self, region: int | None, features: Tensor) -> Tensor | None:
        """Return (1, 1, h, w): each position's opacity times its membership; None if all are 1."""
        membership = None if region is None else self.compute_membership(region, features)
        if self.alpha is None:
            return membership
        opacity = _pool_like(self.alpha.float() / 255, features)
        return opacity if membership is None else opacity * membership


def upload_images(
    images: Sequence[Image.Image], mask: Mask | None, device: torch.device
) -> PaddedImage:
    """Transfer images as 8-bit values, and convert them on `device`.

    Args:
        images: RGB images of one size, or one RGBA image.
        mask: The regions of every image, at any size.
        device: The destination.
    """
    width, height = images[0].size
    padding = [(0, max(-side % ALIGNMENT, 2 * ALIGNMENT - side)) for side in (height, width)]

    def upload_planes(planes: Sequence[Image.Image]) -> Tensor:
        array = np.stack([np.atleast_3d(np.asarray(plane)) for plane in planes])
        if any(after for _, after in padding):
            array = np.pad(array, [(0, 0), *padding, (0, 0)], "reflect")
        return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")

    alpha = labels = None
    if images[0].mode == "RGBA":
        (image,) = images
        opacity, images = image.getchannel("A"), [image.convert("RGB")]
        if opacity.getbbox():
            # The colors under transparent pixels must not influence their neighbors.
            mean = tuple(round(value) for value in ImageStat.Stat(images[0], opacity).mean)
            images[0].paste(mean, mask=opacity.point([255] + [0] * 255))
            alpha = upload_planes([opacity]).movedim(3, 1)
    if mask is not None:
        labels = upload_planes([mask.resize_labels((width, height))]).movedim(3, 1)
    pixels = upload_planes(images).movedim(3, 1).float().div_(255)
    return PaddedImage(pixels, alpha, labels, 0 if mask is None else len(mask.colors))


def _pool_like(plane: Tensor, features: Tensor) -> Tensor:
    return F.avg_pool2d(plane, plane.shape[2] // features.shape[2])
