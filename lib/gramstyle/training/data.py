"""Random crops from directories of images, which are read as they are needed."""

import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from gramstyle.errors import InputError
from gramstyle.files import PathLike
from gramstyle.images import find_images, read_image, to_tensor
from gramstyle.training.crop_cache import CropCache, get_crop_numbers
from gramstyle.training.recipe import Recipe

MAX_TRAINING_PIXELS = 50_000_000
logger = logging.getLogger("gramstyle")


class CropSampler:
    """Draws augmented crops from the images at any depth below a directory."""

    def __init__(self, directory: PathLike, recipe: Recipe) -> None:
        self.directory, self.recipe = directory, recipe
        self.paths = find_images(directory)
        self._unreadable_paths: set[Path] = set()

    def sample_crop(self, generator: np.random.Generator) -> Tensor:
        """Return a (3, crop, crop) tensor. An unreadable file is reported once and skipped.

        Raises:
            InputError: No file is readable.
        """
        min_short_side = 2 * max(*self.recipe.resize, self.recipe.crop)
        while len(self._unreadable_paths) < len(self.paths):
            path = self.paths[generator.integers(len(self.paths))]
            if path in self._unreadable_paths:
                continue
            try:
                image = read_image(
                    path, max_pixels=MAX_TRAINING_PIXELS, min_short_side=min_short_side
                )
            except InputError as error:
                self._unreadable_paths.add(path)
                logger.warning("skipped %s", error)
            else:
                return self._augment_crop(self._cut_crop(image, generator), generator)
        raise InputError(f"{self.directory}: none of its images can be read")

    def _cut_crop(self, image: Image.Image, generator: np.random.Generator) -> Tensor:
        size = self.recipe.crop
        resized_short_side = max(size, generator.uniform(*self.recipe.resize))
        side = min(image.size) * (size / resized_short_side)
        left, top = (int(generator.uniform(0, extent - side)) for extent in image.size)
        box = (left, top, left + side, top + side)
        return to_tensor(image.resize((size, size), Image.Resampling.BICUBIC, box))[0].float()

    def _augment_crop(self, crop: Tensor, generator: np.random.Generator) -> Tensor:
        def is_selected(fraction: float) -> bool:
            # A disabled augmentation draws no number, so that older runs resume with their crops.
            return fraction > 0 and generator.random() < fraction

        if generator.random() < self.recipe.recolour:
            crop = crop[generator.permutation(3).tolist()]
            crop = (crop - crop.mean()) * generator.uniform(0.8, 1.6) + crop.mean()
            crop = crop + generator.uniform(-0.1, 0.2)
            if is_selected(self.recipe.grayscale):
                crop = crop.mean(0).expand_as(crop)
        if is_selected(self.recipe.flip):
            crop = crop.flip(2)
        if is_selected(self.recipe.transpose):
            crop = crop.mT
        return crop.clamp(0, 1)


class PairDataset(Dataset[tuple[int, Tensor, Tensor]]):
    """Items are (index, content crop, style crop). Without styles, the style crop is empty.

    An item depends only on its index and the seed, so resumed and distributed runs get the same.
    """

    def __init__(self, content: PathLike, style: PathLike | None, recipe: Recipe) -> None:
        self.recipe = recipe
        content_recipe = recipe if style is None else replace(recipe, transpose=0.0)
        style_recipe = replace(
            recipe,
            resize=recipe.style_resize or recipe.resize,
            recolour=recipe.recolour if recipe.style_recolor is None else recipe.style_recolor,
        )
        self.content = CropSampler(content, content_recipe)
        self.style = None if style is None else CropSampler(style, style_recipe)
        self._cache: CropCache[tuple[Tensor, Tensor]] = CropCache()

    def __getitem__(self, index: int) -> tuple[int, Tensor, Tensor]:
        (content, _), (_, style) = (
            self._cache.get_or_compute(number, partial(self._sample_crops, number))
            for number in get_crop_numbers(index, self.recipe.reuse)
        )
        return index, content, style

    def _sample_crops(self, crop_number: int) -> tuple[Tensor, Tensor]:
        generator = np.random.default_rng([self.recipe.seed, crop_number])
        content = self.content.sample_crop(generator)
        return content, self.style.sample_crop(generator) if self.style else torch.empty(0, 0, 0)


def prefetch_batches(batches: Iterable[list[Tensor]]) -> Iterator[list[Tensor]]:
    """Yield the batches, loading each in a thread while the caller uses the previous one."""
    iterator = iter(batches)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, iterator, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, iterator, None)
            yield batch
