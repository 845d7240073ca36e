"""`stylize` and `stylize_many`: from images to images."""

import inspect
import math
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import torch
from PIL import Image

from gramstyle.errors import InputError
from gramstyle.images import MAX_PIXELS, ImageLike, describe_source, read_image, to_image
from gramstyle.images.masks import read_mask
from gramstyle.methods import DEFAULT_METHOD
from gramstyle.methods.options import CommonOptions
from gramstyle.methods.rendering import (
    Renderer,
    Watcher,
    copy_alpha_and_dpi,
    enlarge_pixels,
    resize_image,
    upload_pixels,
)
from gramstyle.methods.settings import Settings, validate_settings
from gramstyle.networks import devices
from gramstyle.parameters import as_list
from gramstyle.pipeline.backend import create_backend
from gramstyle.pipeline.mixing import assign_styles
from gramstyle.pipeline.sizes import compute_output_size
from gramstyle.pipeline.style import StyleLike, read_styles, report_out_of_memory
from gramstyle.pipeline.unstylized import find_unstylized_region

MAX_BATCH_SIZE = 16


def stylize(
    content: ImageLike,
    style: StyleLike | Sequence[StyleLike],
    method: str = DEFAULT_METHOD,
    strength: float = 1.0,
    *,
    watch: Watcher | None = None,
    **options: Any,
) -> Image.Image:
    """Render `content` in the style of `style`.

    Args:
        content: A path, file object, PIL image, array or tensor.
        style: An image like `content`, a `Style`, or a list of these to mix.
        method: A key of `gramstyle.methods.METHODS`, as `gramstyle methods` lists them.
        strength: How much of the style to apply, from 0 to 1.
        watch: Called with each intermediate result, as a PIL image.
        **options: The keyword arguments below, and the method's own, such as `n_upd`.

    Keyword Args:
    {common_options}

    Returns:
        An 8-bit sRGB image with the content's transparency, and by default its size.

    Raises:
        InputError: If an image cannot be read, or an option is invalid or unsupported.
    """
    return _stylize_images([content], style, method, options | {"strength": strength}, watch)[0]


stylize.__doc__ = inspect.cleandoc(stylize.__doc__ or "").replace(
    "{common_options}",
    "\n".join(
        f"    {name}: {field.description}"
        for name, field in CommonOptions.model_fields.items()
        if name != "strength"
    ),
)


def stylize_many(
    contents: Sequence[ImageLike],
    style: StyleLike | Sequence[StyleLike],
    method: str = DEFAULT_METHOD,
    strength: float = 1.0,
    **options: Any,
) -> list[Image.Image]:
    """Apply `stylize` to each of `contents`, encoding the style once.

    On a GPU, opaque images of equal size are processed in batches. The other arguments and the
    exceptions are those of `stylize`.

    Returns:
        The results, in the order of `contents`.
    """
    if not isinstance(contents, list | tuple):
        raise InputError(f"contents must be a list of images, not {type(contents).__name__}")
    return _stylize_images(contents, style, method, options | {"strength": strength}, None)


def enlarge_result(result: Image.Image, content: ImageLike, device: str = "auto") -> Image.Image:
    """Enlarge the `result` of a reduced `content` to the full size, keeping its strokes.

    Args:
        result: What `stylize` returned for a smaller copy of `content`.
        content: The full-size image, which supplies the size, the transparency and fine detail.
        device: As in `stylize`.

    Raises:
        InputError: If `content` cannot be read, or `device` is unavailable.
    """
    image, target = read_image(content, "content"), devices.choose_device(device)
    if math.prod(image.size) <= math.prod(result.size):
        return resize_image(result, image.size)
    backend = create_backend(target, devices.choose_dtype(target))
    with devices.isolate_torch_state(target), torch.no_grad():
        small, large = (upload_pixels([x], target) for x in (result, image))
        return copy_alpha_and_dpi(image, to_image(enlarge_pixels(small, large, backend)))


def _stylize_images(
    contents: Sequence[ImageLike],
    style: StyleLike | Sequence[StyleLike],
    method: str,
    options: dict[str, Any],
    watch: Watcher | None,
) -> list[Image.Image]:
    settings = validate_settings(len(as_list(style)), method, **options)
    renderer = _create_renderer(as_list(style), settings)
    images = [_read_content(content, renderer) for content in contents]
    results: dict[int, Image.Image] = {}
    with devices.isolate_torch_state(settings.device), torch.no_grad():
        for indices in _plan_batches(images, renderer):
            names = [describe_source(contents[index], "content") for index in indices]
            outputs = renderer.render([images[index] for index in indices], names, watch)
            results.update(zip(indices, outputs, strict=True))
    return [results[index] for index in range(len(images))]


def _plan_batches(images: Sequence[Image.Image], renderer: Renderer) -> Iterator[Sequence[int]]:
    """Yield the indices of the images in each batch. On a CPU, batches bring no speedup."""
    settings = renderer.settings
    indices_by_size: dict[tuple[int, int], list[int]] = {}
    can_batch = settings.method.batched and settings.device.type != "cpu" and len(images) > 1
    for index, image in enumerate(images):
        if can_batch and image.mode == "RGB":
            indices_by_size.setdefault(image.size, []).append(index)
        else:
            yield [index]
    for size, indices in indices_by_size.items():
        pixel_count = max(math.prod(size), math.prod(renderer.get_working_size(size, "content")))
        capacity = devices.get_pixel_budget(settings.device) // pixel_count
        yield from batched(indices, max(1, min(capacity, MAX_BATCH_SIZE)))


def _read_content(source: ImageLike, renderer: Renderer) -> Image.Image:
    """Read a content image, and resize it to the output's size."""
    common, name = renderer.settings.common, describe_source(source, "content")
    is_resized = common.stroke_scale != 1 or common.output_long_side or common.refinement_steps
    max_pixels = MAX_PIXELS if is_resized else renderer.settings.method.max_pixels
    image = read_image(source, "content", max_pixels=max_pixels)
    width, height = size = compute_output_size(image.size, common.output_long_side)
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{name}: output_long_side={common.output_long_side} gives {width} x {height}, "
            f"more than {MAX_PIXELS:,} pixels"
        )
    renderer.get_working_size(size, name)
    return resize_image(image, size)


def _create_renderer(style_sources: Sequence[StyleLike], settings: Settings) -> Renderer:
    common = settings.common
    styles = read_styles(style_sources, common.style_size, common.style_mask)
    for style in styles:
        if style.image.width * style.image.height > settings.method.max_pixels:
            raise InputError(
                f"{style.name}: too large for {settings.method_name}; lower style_size"
            )
    mask_count = sum(style.mask is not None for style in styles)
    if mask_count and (common.content_mask is None or mask_count < len(styles)):
        raise InputError("a style's mask needs a content_mask, and a mask for every other style")
    mask = region = None
    if common.content_mask is not None:
        with report_out_of_memory(describe_source(common.content_mask, "content mask")):
            mask = read_mask(common.content_mask, "content mask")
        if common.unstylized_region is not None or not mask_count:
            region = find_unstylized_region(mask, common.unstylized_region)
    mixture = assign_styles(styles, settings.style_weights, settings.is_nonlinear, mask, region)
    return Renderer(settings, mixture, mask, region)
