"""A style image at its working scale, with a cache of its moments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch

from gramstyle.errors import InputError
from gramstyle.images import ImageLike, describe_source, read_image, rescale, shrink
from gramstyle.images.masks import read_mask
from gramstyle.networks import Autoencoder
from gramstyle.networks.devices import is_out_of_memory
from gramstyle.pipeline.backend import Backend
from gramstyle.pipeline.padded_image import PaddedImage, upload_images
from gramstyle.pipeline.regions import RegionMoments
from gramstyle.pipeline.tiling import TiledAutoencoder
from gramstyle.pipeline.validation import MAX_STYLE_SIZE, Options, StyleSize, validate_options

DEFAULT_SIZE = 512


class _StyleOptions(Options):
    style_size: StyleSize


@contextmanager
def report_out_of_memory(name: str) -> Iterator[None]:
    """Turn a failed allocation into an `InputError` that names the input being processed."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(f"{name}: out of memory; use a smaller image") from error


class Style:
    """A style that is read and encoded once, however many `stylize` calls receive it.

    It can be shared between threads, and pickled without its cache.

    Args:
        image: A path, file object, PIL image, array or tensor.
        size: The short side to resize it to, in pixels; a larger size gives larger strokes. By
            default, an image with a short side above 512 is reduced to that.
        mask: The style's regions, by color or integer label, at any size. Each gives its style
            to the region of the same color in `content_mask`.

    Raises:
        InputError: If the image or the mask cannot be read, or `size` is out of range.
    """

    def __init__(
        self, image: ImageLike, size: int | None = None, mask: ImageLike | None = None
    ) -> None:
        size = validate_options(_StyleOptions, {"style_size": size}).style_size
        self.name = describe_source(image, "style")
        with report_out_of_memory(self.name):
            image = read_image(image, "style")
            if size and size**2 * max(image.size) / min(image.size) > 4 * MAX_STYLE_SIZE**2:
                raise InputError(f"{self.name}: the aspect ratio is too high for style_size={size}")
            self.image = rescale(image, size) if size else shrink(image, DEFAULT_SIZE)
        if self.image.mode == "RGBA" and not self.image.getchannel("A").getbbox():
            raise InputError(f"{self.name}: every pixel is transparent")
        with report_out_of_memory(describe_source(mask, "style mask")):
            self.mask = None if mask is None else read_mask(mask, "style mask")
        self._clear_caches()

    def upload(self, device: torch.device) -> PaddedImage:
        """Return the image on `device`. The result is cached, and must not be modified."""
        if device not in self._uploads:
            with report_out_of_memory(self.name):
                self._uploads[device] = upload_images([self.image], self.mask, device)
        return self._uploads[device]

    def measure(self, network: Autoencoder, backend: Backend) -> RegionMoments:
        """Return the cached moments of the features that `network` extracts from the image."""
        by_dtype = self._moments.setdefault(network, {})
        if backend.dtype not in by_dtype:
            tiled = TiledAutoencoder(network, self.upload(backend.device), backend)
            with report_out_of_memory(self.name):
                by_dtype[backend.dtype] = tiled.measure(cache_features=False)
        return by_dtype[backend.dtype]

    def _clear_caches(self) -> None:
        self._uploads: dict[torch.device, PaddedImage] = {}
        self._moments: WeakKeyDictionary[Autoencoder, dict[torch.dtype, RegionMoments]]
        self._moments = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._clear_caches()


StyleLike = ImageLike | Style


def read_styles(sources: Sequence[StyleLike], size: int | None, masks: Any) -> list[Style]:
    """Return a `Style` for each source.

    Args:
        sources: Images, or `Style` objects.
        size: The `size` of every new `Style`.
        masks: None, one mask per source, or a single mask if there is one source.

    Raises:
        InputError: If the counts differ, or a `Style` is combined with `size` or `masks`.
    """
    if (size is not None or masks is not None) and any(isinstance(s, Style) for s in sources):
        raise InputError("a Style has its own size and mask: pass them to Style(...)")
    if not isinstance(masks, list | tuple):
        masks = [None] * len(sources) if masks is None else [masks]
    if len(masks) != len(sources):
        raise InputError(f"{len(sources)} styles need {len(sources)} style masks, not {len(masks)}")
    return [
        source if isinstance(source, Style) else Style(source, size, mask)
        for source, mask in zip(sources, masks, strict=True)
    ]
