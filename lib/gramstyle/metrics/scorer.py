"""The definition of each metric, and `Scorer`, which computes them for one pair of images."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from gramstyle import losses
from gramstyle.errors import InputError, require_choice
from gramstyle.images import ImageLike, read_image
from gramstyle.metrics import backbones, pixels
from gramstyle.networks.devices import choose_device, isolate_torch_state

_CONTENT_INDEX = 2  # of relu3_3 in `ImageStatistics.features`


class ImageStatistics:
    """What the metrics compute from one image. Each value is computed on first use."""

    def __init__(self, image: Image.Image, device: torch.device) -> None:
        self.image, self.device = flatten_alpha(image), device

    @cached_property
    def features(self) -> list[Tensor]:
        return backbones.extract_vgg_features(self.image, self.device)

    @cached_property
    def lpips_features(self) -> list[Tensor]:
        return [*self.features, backbones.compute_relu5_3(self.features[-1])]

    @cached_property
    def grams(self) -> list[Tensor]:
        return [losses.gram(features) for features in self.features]

    @cached_property
    def tokens(self) -> list[Tensor]:
        return backbones.extract_dino_tokens(self.image, self.device)

    @cached_property
    def mean_tokens(self) -> list[Tensor]:
        return [tokens.mean(0) for tokens in self.tokens[:2]]

    @cached_property
    def color_quantiles(self) -> np.ndarray:
        return pixels.compute_color_quantiles(self.image)

    def release_features(self) -> None:
        """Free the per-position values, which are large, and keep the summaries of them."""
        for name in "features", "lpips_features", "tokens":
            vars(self).pop(name, None)


def flatten_alpha(image: Image.Image) -> Image.Image:
    """Return an RGB image in which transparent pixels are white."""
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def has_aspect_ratio(image: Image.Image, size: tuple[int, int]) -> bool:
    """Return whether `image` has the aspect ratio of `size`, up to rounding to a network stride."""
    return abs(np.log(image.width * size[1] / (image.height * size[0]))) <= 0.04


def _compute_distance_ratio(
    content: list[Tensor], style: list[Tensor], result: list[Tensor]
) -> Tensor:
    """Average |result - style| / |content - style| over the layers. It is NaN if any is x / 0."""
    distances = torch.stack(
        [
            torch.stack([x.dist(s) for x in (r, c)])
            for c, s, r in zip(content, style, result, strict=True)
        ]
    )
    return (distances[:, 0] / distances[:, 1].where(distances[:, 1] > 0, torch.nan)).mean()


def _compute_gram_loss(style: list[Tensor], result: list[Tensor]) -> Tensor:
    return torch.stack(list(map(F.mse_loss, result, style))).sum()


def _compute_channel_correlation(first: Tensor, second: Tensor) -> Tensor:
    return (F.instance_norm(first) * F.instance_norm(second)).mean()


def compute_self_similarity(first: Tensor, second: Tensor) -> Tensor:
    """Compute the Pearson correlation between the entries of A A' and B B', for (n, C) A and B.

    The inner product of A A' and B B' is |A' B|^2, so no n x n matrix is formed.
    """
    a, b = first.cpu().double(), second.cpu().double()

    def compute_covariance(x: Tensor, y: Tensor) -> Tensor:
        means = x.mean(0).square().sum() * y.mean(0).square().sum()
        return (x.T @ y / len(x)).square().sum() - means

    return compute_covariance(a, b) / (compute_covariance(a, a) * compute_covariance(b, b)).sqrt()


# Each function takes the statistics of the content (c), the style (s) and the result (r).
METRICS: dict[
    str, Callable[[ImageStatistics, ImageStatistics, ImageStatistics], Tensor | float]
] = {
    "content_loss": lambda c, s, r: F.mse_loss(
        r.features[_CONTENT_INDEX], c.features[_CONTENT_INDEX]
    ),
    "content_correlation": lambda c, s, r: _compute_channel_correlation(
        r.features[_CONTENT_INDEX], c.features[_CONTENT_INDEX]
    ),
    "ssim": lambda c, s, r: pixels.compute_ssim(c.image, r.image),
    "structure_index": lambda c, s, r: pixels.compute_structure_index(c.image, r.image),
    "fsim": lambda c, s, r: pixels.compute_fsim(c.image, r.image),
    "lpips": lambda c, s, r: backbones.compute_lpips(c.lpips_features, r.lpips_features),
    "self_similarity": lambda c, s, r: compute_self_similarity(c.tokens[2], r.tokens[2]),
    "gram_loss": lambda c, s, r: _compute_gram_loss(s.grams, r.grams),
    "gram_ratio": lambda c, s, r: _compute_distance_ratio(c.grams, s.grams, r.grams),
    "color_swd": lambda c, s, r: np.abs(r.color_quantiles - s.color_quantiles).mean(),
    "texture_gain": lambda c, s, r: (
        1 - _compute_distance_ratio(c.mean_tokens, s.mean_tokens, r.mean_tokens)
    ),
}


class Scorer:
    """Scores results for one content and style pair, in float32, analyzing the pair only once.

    Args:
        content: The content image: a path, PIL image, array or tensor.
        style: The style image.
        device: The device that the networks run on.

    Raises:
        InputError: An image cannot be read, or the device is unavailable.
    """

    def __init__(
        self,
        content: ImageLike | ImageStatistics,
        style: ImageLike | ImageStatistics,
        device: str | torch.device = "auto",
    ) -> None:
        self.device = choose_device(device)
        self.content, self.style = (
            source
            if isinstance(source, ImageStatistics)
            else ImageStatistics(read_image(source, role), self.device)
            for source, role in ((content, "content"), (style, "style"))
        )

    def compute_scores(
        self, result: ImageLike, names: Iterable[str] = tuple(METRICS)
    ) -> dict[str, float]:
        """Compute metrics for one result.

        Args:
            result: The stylized image. It is resampled to the content's size if that differs.
            names: The metrics, which are keys of `METRICS`.

        Returns:
            The value of each metric. A ratio is NaN if the content and the style are identical.

        Raises:
            InputError: A name is unknown, or `result` is unreadable or has another aspect ratio.
        """
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            require_choice("metric", name, METRICS)
        statistics = self._analyze_result(result)
        with isolate_torch_state(self.device), torch.no_grad():
            scores = {
                name: float(METRICS[name](self.content, self.style, statistics)) for name in names
            }
        self.style.release_features()
        return scores

    def __call__(self, result: ImageLike) -> dict[str, float]:
        """Compute two relative losses, each 0 at best, with one pass through VGG16.

        Args:
            result: The stylized image, as for `compute_scores`.

        Returns:
            "style loss", from `losses.relative_style_loss`, and "content loss", from
            `losses.structure_loss`. The latter is one minus a correlation, not a distance.

        Raises:
            InputError: `result` is unreadable or has another aspect ratio.
        """
        statistics = self._analyze_result(result)
        with isolate_torch_state(self.device), torch.no_grad():
            style_loss = losses.relative_style_loss(statistics.grams, self.style.grams)
            content_loss = losses.structure_loss(
                statistics.features[_CONTENT_INDEX], self.content.features[_CONTENT_INDEX]
            )
        self.style.release_features()
        return {"style loss": float(style_loss), "content loss": float(content_loss)}

    def _analyze_result(self, result: ImageLike) -> ImageStatistics:
        image, size = read_image(result, "result"), self.content.image.size
        if not has_aspect_ratio(image, size):
            raise InputError(
                f"the result is {image.width} x {image.height} pixels, which is not the aspect "
                f"ratio of the content's {size[0]} x {size[1]}"
            )
        return ImageStatistics(image.resize(size), self.device)
