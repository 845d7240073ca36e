"""The loss terms on the channels of a trained encoder: Kim Eq. 3 and 5, and limits on them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gramstyle import losses, vgg
from gramstyle.networks.kim import Uncorrelated
from gramstyle.training.recipe import Recipe

CORRELATION_TERMS = (
    "uncorrelation",
    "per_channel_uncorrelation",
    "correlation_sum",
    "uncorrelation_excess",
)


def compute_correlation_terms(
    features: Sequence[Tensor], recipe: Recipe, progress: float
) -> dict[str, Tensor]:
    """Compute D and every term in `CORRELATION_TERMS`, averaged over the feature maps.

    Args:
        features: (2 N, C, H, W) maps, each with N contents followed by N styles.
        recipe: Supplies `relative` and `correlation_limits`.
        progress: The fraction of the run that lowers the limit, from 0 to 1.
    """
    rows = []
    for feature_map in features:
        content, style = feature_map.chunk(2)
        floored = losses.uncorrelation_loss(content, style, floor=1e-6)
        with torch.no_grad():
            r = losses.correlation(feature_map)
        # The sum has its exact value, and the bounded gradient that the floor gives.
        total = r.shape[1] * (floored + (losses.off_diagonal(r).mean() - floored.detach()))
        rows.append(torch.stack([floored, total, r.diagonal(dim1=1, dim2=2).mean()]))
    per_channel, correlation_sum, active_fraction = torch.stack(rows).mean(0)
    first_limit, last_limit = recipe.correlation_limits
    limit = first_limit * (last_limit / first_limit) ** min(1, 2 * progress)
    return {
        "uncorrelation": per_channel if recipe.relative else correlation_sum,
        "per_channel_uncorrelation": per_channel,
        "correlation_sum": correlation_sum,
        "uncorrelation_excess": (correlation_sum / limit).clamp_min(1).log().square(),
        "D": active_fraction,
    }


def compute_preactivations(network: Uncorrelated, images: Tensor) -> Tensor:
    """Return the input of the ReLU whose output is `network.encode(images)`."""
    (features,) = network.encoder(images, [vgg.get_layers_to(network.layer)[-2]])
    weight, bias = (
        network.encoder.get_parameter(f"convs.{network.layer}.{name}")
        for name in ("weight", "bias")
    )
    return F.conv2d(F.pad(features, [1] * 4, "reflect"), weight, bias)


def compute_activity_shortfall(preactivations: Tensor, min_active_fraction: float) -> Tensor:
    """Compute the squared shortfall of the fraction of channels that are positive somewhere.

    The fraction is a step function, so its gradient is that of a sigmoid of each channel's maximum.
    """
    maxima = preactivations.float().amax((2, 3))
    smooth = torch.sigmoid(4 * maxima / (preactivations.detach().float().std((2, 3)) + 1e-4))
    active_fraction = ((maxima > 0) + (smooth - smooth.detach())).mean()
    return (min_active_fraction - active_fraction).relu().square()
