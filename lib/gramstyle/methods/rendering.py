"""One batch from images to images: the method at its working size, and the steps after it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor

from gramstyle.errors import InputError
from gramstyle.images import to_image
from gramstyle.images.masks import Mask
from gramstyle.methods.job import Job
from gramstyle.methods.refinement import refine_pixels
from gramstyle.methods.settings import Settings, holds_model
from gramstyle.pipeline import color_constraints
from gramstyle.pipeline.backend import Backend, create_backend
from gramstyle.pipeline.enlargement import enlarge, resample
from gramstyle.pipeline.mixing import StyleMixture
from gramstyle.pipeline.padded_image import upload_images
from gramstyle.pipeline.sizes import Size, compute_working_size
from gramstyle.pipeline.unstylized import restore_region

Watcher = Callable[[Image.Image], object]


def resize_image(image: Image.Image, size: Size) -> Image.Image:
    """Return `image` at `size`; it is not copied if it has that size."""
    if image.size == size:
        return image
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def upload_pixels(images: Sequence[Image.Image], device: torch.device) -> Tensor:
    """Return images of one size as (N, 3, H, W), without padding."""
    return upload_images(images, None, device).pixels[..., : images[0].height, : images[0].width]


def enlarge_pixels(pixels: Tensor, content: Tensor, backend: Backend) -> Tensor:
    """Call `enlarge` with the upscaler in `backend.weights`, or else the shipped one."""
    if not holds_model(backend.weights, "upscaler"):
        backend = replace(backend, weights=None)
    return enlarge(backend.load("upscaler"), pixels, content, backend.dtype)


@dataclass(frozen=True)
class Renderer:
    """Everything that a call applies to each content image."""

    settings: Settings
    mixture: StyleMixture
    content_mask: Mask | None
    unstylized_region: int | None

    def get_working_size(self, output_size: Size, name: str) -> Size:
        """Return the size at which the method runs, for the content called `name`.

        Raises:
            InputError: If that is more than the method accepts.
        """
        common, method = self.settings.common, self.settings.method
        is_standardized = method.has_standard_size or common.refinement_steps > 0
        size = compute_working_size(output_size, common.stroke_scale, is_standardized)
        if math.prod(size) > method.max_pixels:
            raise InputError(
                f"{name}: {self.settings.method_name} takes at most {method.max_pixels:,} pixels, "
                f"not {size[0]} x {size[1]}; lower output_long_side or raise stroke_scale"
            )
        return size

    def render(
        self, images: Sequence[Image.Image], names: Sequence[str], watch: Watcher | None
    ) -> list[Image.Image]:
        """Stylize `images`, which have the output's size. `names` are for error messages."""
        settings, common = self.settings, self.settings.common
        size = self.get_working_size(images[0].size, names[0])
        inputs = [resize_image(image, size) for image in images]

        def crop_padding(pixels: Tensor) -> Tensor:
            return pixels[..., : size[1], : size[0]]

        def report_progress(pixels: Tensor) -> None:
            if watch is not None:
                resized = resample(crop_padding(pixels), images[0].size[::-1])
                watch(self._download(resized, images[0], names[0]))

        backend = create_backend(settings.device, settings.dtype, common.weights, common.accelerate)
        job = Job(
            upload_images(inputs, self.content_mask, settings.device),
            self.mixture,
            replace(backend, weights=settings.method_weights),
            common.strength,
            report_progress,
        )
        pixels = settings.method.apply(job, settings.method_options)
        if common.refinement_steps:
            parts = [refine_pixels(job, x, common.refinement_steps) for x in pixels.split(1)]
            pixels = torch.cat(parts)
        del job  # frees the input's pixels
        pixels = self._finish(crop_padding(pixels), images, backend)
        return list(map(self._download, pixels.split(1), images, names))

    def _finish(self, pixels: Tensor, images: Sequence[Image.Image], backend: Backend) -> Tensor:
        common, method = self.settings.common, self.settings.method
        # Cubic, so that the content's own pixels dominate only where the strength is low.
        content_weight = (1 - common.strength) ** 3 if method.blends_content else 0.0
        output_shape = images[0].height, images[0].width
        is_enlarged = math.prod(output_shape) > pixels.shape[2:].numel()
        if is_enlarged or content_weight or common.preserve_color:
            content = upload_pixels(images, backend.device)
        if is_enlarged:
            pixels = enlarge_pixels(pixels, content, backend)
        pixels = resample(pixels, output_shape)
        if method.is_built_in:  # a user's method is shown as it is
            styles = [style.image for style in self.mixture.styles]
            color_constraints.constrain_to_monochrome(pixels, styles, common.strength)
            for image_pixels, image in zip(pixels.split(1), images, strict=True):
                color_constraints.constrain_flat_image(image_pixels, image)
        if common.preserve_color:
            pixels = color_constraints.preserve_content_color(pixels, content)
        return pixels.lerp_(content, content_weight) if content_weight else pixels

    def _download(self, pixels: Tensor, content: Image.Image, name: str) -> Image.Image:
        is_finite = pixels.sum(dtype=torch.float32).isfinite()
        result = to_image(pixels)
        if not is_finite:
            raise InputError(f"{name}: {self.settings.method_name} overflowed on this image")
        if self.content_mask is not None and self.unstylized_region is not None:
            restore_region(
                result, content.convert("RGB"), self.content_mask, self.unstylized_region
            )
        return copy_alpha_and_dpi(content, result)


def copy_alpha_and_dpi(content: Image.Image, result: Image.Image) -> Image.Image:
    """Give `result` the transparency and the resolution tag of `content`, and return it."""
    if content.mode == "RGBA":
        result.putalpha(content.getchannel("A"))
    if "dpi" in content.info:
        result.info["dpi"] = content.info["dpi"]
    return result
