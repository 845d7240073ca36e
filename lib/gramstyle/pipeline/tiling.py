"""An autoencoder over an image of any size, with one pass to measure and one to decode.

Moments add up over tiles, and each tile is computed with a halo that covers the receptive field,
so the result equals the untiled one.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, product

import torch
from torch import Tensor

from gramstyle.affine import Affine
from gramstyle.networks import Autoencoder, devices
from gramstyle.pipeline.backend import Backend
from gramstyle.pipeline.padded_image import Box, PaddedImage
from gramstyle.pipeline.regions import RegionMoments, combine_regions, measure_regions

CACHE_BYTES = 400 << 20  # for the image, the result, and the features kept between the passes
UNTILED_SIDE_RATIO = 1.25  # a single tile may be larger, because it has no halo and no cache


def plan_tiles(pixels: Tensor, tile_size: int, stride: int, halo: int) -> list[tuple[Box, Box]]:
    """Partition an image into tiles.

    Args:
        pixels: (N, 3, H, W), padded as in `PaddedImage`.
        tile_size: The longest side of a tile on a CPU. On a GPU, free memory determines it.
        stride: Tile corners are multiples of this number of pixels.
        halo: The margin that a tile's result depends on, in pixels.

    Returns:
        Each tile, and its window: the tile with its halo.
    """
    height, width = pixels.shape[2:]
    if not pixels.is_cpu:
        max_side = math.sqrt(devices.get_pixel_budget(pixels.device) / len(pixels))
        tile_size = max(64, math.ceil(max_side / UNTILED_SIDE_RATIO))
    is_untiled = height * width <= (UNTILED_SIDE_RATIO * tile_size) ** 2
    unit, halo = max(stride, 8), math.ceil(halo / stride) * stride

    def split_axis(length: int) -> list[tuple[int, int]]:
        count = 1 if is_untiled else math.ceil(length / tile_size)
        return list(pairwise(length // unit * i // count * unit for i in range(count + 1)))

    tiles = []
    for (top, bottom), (left, right) in product(split_axis(height), split_axis(width)):
        rows = max(0, top - halo), min(height, bottom + halo)
        columns = max(0, left - halo), min(width, right + halo)
        tiles.append((Box(top, bottom, left, right), Box(*rows, *columns)))
    return tiles


class TiledAutoencoder:
    """Runs `network` on `image` tile by tile. Call `measure`, and then `decode`."""

    def __init__(self, network: Autoencoder, image: PaddedImage, backend: Backend) -> None:
        self.network, self.image, self.backend = network, image, backend
        self.tiles = plan_tiles(image.pixels, network.tile_size, network.stride, network.halo)
        self._cached_features: dict[Box, list[Tensor]] = {}

    def measure(self, cache_features: bool = True) -> RegionMoments:
        """Return the image's moments, keeping up to CACHE_BYTES of features for `decode`."""
        total = None
        free_bytes = CACHE_BYTES - 2 * self.image.pixels.nbytes
        for tile, window in self.tiles:
            features = self._encode(window)
            interior, height = tile.relative_to(window), window.bottom - window.top
            cropped = [interior.crop(x, height // x.shape[2]) for x in features]
            image = self.image.crop(tile)
            moments = measure_regions(image, cropped, self.backend, self.network.per_channel)
            total = moments if total is None else total + moments
            free_bytes -= sum(x.nbytes for x in features)
            if cache_features and (free_bytes >= 0 or tile is self.tiles[-1][0]):
                self._cached_features[tile] = features
            del features, cropped
        assert total is not None
        return total

    def decode(self, maps: Sequence[Sequence[Affine]]) -> Tensor:
        """Return the (N, 3, H, W) float32 images, given one list of `maps` per region."""
        result = torch.empty_like(self.image.pixels)
        for tile, window in reversed(self.tiles):
            features = self._cached_features.pop(tile, None) or self._encode(window)
            transforms = combine_regions(maps, self.image.crop(window), self.backend)
            decoded = self.network.decode(features, transforms)
            tile.crop(result).copy_(tile.relative_to(window).crop(decoded))
            del features, decoded
        return result

    def _encode(self, window: Box) -> list[Tensor]:
        return self.network.features(window.crop(self.image.pixels).to(self.backend.dtype))
