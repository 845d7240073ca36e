"""Which styles apply to each content region, and how they are mixed there (Chiu Eq. 8)."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from gramstyle.affine import Affine
from gramstyle.images.masks import Mask
from gramstyle.moments import Moments
from gramstyle.networks import Autoencoder
from gramstyle.pipeline.backend import Backend
from gramstyle.pipeline.regions import RegionMoments
from gramstyle.pipeline.style import Style

Fit = Callable[[Sequence[Moments], Sequence[Moments]], list[Affine]]

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StyleSource:
    """One style's contribution to a content region.

    Attributes:
        style_index: The index in `StyleMixture.styles`.
        region: The region of that style, or None for the whole image.
        weight: Its weight. The weights of a content region sum to 1.
    """

    style_index: int
    region: int | None
    weight: float


@dataclass(frozen=True)
class StyleMixture:
    """The styles of one call.

    Attributes:
        styles: The styles with a nonzero weight.
        sources: The contributions to each of the content's `PaddedImage.regions`.
        is_nonlinear: Whether to mix the styles' moments (Eq. 8) instead of their maps.
    """

    styles: Sequence[Style]
    sources: Sequence[Sequence[StyleSource]]
    is_nonlinear: bool

    def measure(self, network: Autoencoder, backend: Backend) -> list[RegionMoments]:
        """Return each style's moments under `network`."""
        return [style.measure(network, backend) for style in self.styles]

    def blend_moments(self, style_moments: Sequence[RegionMoments]) -> list[list[Moments]]:
        """Return, per content region, the moments with the weighted mean Gram matrix (Eq. 8)."""
        return [_blend_moments(sources, style_moments) for sources in self.sources]

    def fit_maps(
        self, fit: Fit, content_moments: RegionMoments, style_moments: Sequence[RegionMoments]
    ) -> list[list[Affine]]:
        """Return, per content region, the maps from `fit`, mixed over that region's styles."""
        batch_size, maps = len(content_moments.whole[0].count), []
        for region, sources in enumerate(self.sources):
            content = content_moments.select(region if content_moments.by_region else None)
            groups = [sources] if self.is_nonlinear else [[source] for source in sources]
            by_group = [
                fit(content, [m.expand(batch_size) for m in _blend_moments(group, style_moments)])
                for group in groups
            ]
            if len(groups) == 1:
                maps.append(by_group[0])
            else:
                weights = [source.weight for source in sources]
                maps.append([Affine.average(a, weights) for a in zip(*by_group, strict=True)])
        return maps


def _blend_moments(
    sources: Sequence[StyleSource], style_moments: Sequence[RegionMoments]
) -> list[Moments]:
    by_source = [style_moments[source.style_index].select(source.region) for source in sources]
    weights = [source.weight for source in sources]
    if len(sources) == 1:
        return by_source[0]
    return [reduce(add, map(Moments.counting, m, weights)) for m in zip(*by_source, strict=True)]


def assign_styles(
    styles: Sequence[Style],
    weights: Sequence[float],
    is_nonlinear: bool,
    content_mask: Mask | None = None,
    unstylized_region: int | None = None,
) -> StyleMixture:
    """Match the content's regions with the styles' by color.

    A region takes the styles whose masks have its color. If there are none it takes every whole
    style, and a warning is logged; so is one for a style that no region takes.

    Args:
        styles: The styles, either all with masks or all without.
        weights: One non-negative weight per style, not all 0.
        is_nonlinear: See `StyleMixture`.
        content_mask: The content's regions.
        unstylized_region: A content region whose result is discarded, and needs no warning.
    """
    styles = [style for style, weight in zip(styles, weights, strict=True) if weight]
    weights = [weight for weight in weights if weight]

    def create_sources(style_regions: dict[int, int | None]) -> list[StyleSource]:
        total = sum(weights[index] for index in style_regions)
        return [StyleSource(i, region, weights[i] / total) for i, region in style_regions.items()]

    whole_styles = create_sources(dict.fromkeys(range(len(styles))))
    if content_mask is None:
        return StyleMixture(styles, [whole_styles], is_nonlinear)
    sources, unmatched_colors = [], []
    for region in range(len(content_mask.colors)):
        matches: dict[int, int | None] = {
            index: match
            for index, style in enumerate(styles)
            if style.mask and (match := style.mask.find_region(content_mask, region)) is not None
        }
        sources.append(create_sources(matches) if matches else whole_styles)
        if styles[0].mask and not matches and region != unstylized_region:
            unmatched_colors.append(content_mask.format_color(region))
    if unmatched_colors:
        colors = ", ".join(unmatched_colors)
        _logger.warning(f"no style mask has the region {colors}, so it takes the whole style")
    used_indices = {source.style_index for region_sources in sources for source in region_sources}
    for index in set(range(len(styles))) - used_indices:
        _logger.warning(f"{styles[index].name} is unused: its mask has no color of content_mask")
    return StyleMixture(styles, sources, is_nonlinear)
