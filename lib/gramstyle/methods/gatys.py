"""Neural style transfer: Chiu Eq. 1, minimized over the pixels."""

import torch
from torch import Tensor

from gramstyle import losses
from gramstyle.methods.job import Job
from gramstyle.methods.options import GatysOptions
from gramstyle.methods.palette import match_palette
from gramstyle.methods.pixel_descent import get_loss_features, minimize_loss

STYLE_WEIGHT, RANGE_WEIGHT, LEARNING_RATE = 100.0, 1000.0, 0.01
VGG_INDICES = range(1, 5)  # of relu1_1 to relu4_1 among the features; Eq. 1 has no color term


def run_gatys(job: Job, options: GatysOptions) -> Tensor:
    """Optimize the pixels by `minimize_loss`, and return them."""
    encoder = get_loss_features(job.backend.device, job.backend.is_accelerated)
    region_targets = job.mixture.blend_moments(job.mixture.measure(encoder, job.backend))
    content_target = encoder.features(job.content.pixels)[-1]
    # Color converges last, so the initial image already has the style's mean and covariance.
    initial = match_palette(job, job.content.pixels.clone(), quantile_weight=0, amount=1)

    def compute_style_loss(layer_index: int, features: Tensor) -> Tensor:
        total = features.new_zeros(())
        for region, targets in zip(job.content.regions, region_targets, strict=True):
            weights = job.content.compute_weights(region, features)
            area = 1.0 if weights is None else weights.mean()
            gram = losses.gram(features if weights is None else features * weights.sqrt())
            target = targets[layer_index].gram
            # Dividing by the target's norm lets one weight serve every layer and style.
            error = (gram / (area + 1e-9) - target).square().sum() / target.square().sum()
            total = total + area * error
        return total

    def compute_loss(pixels: Tensor) -> Tensor:
        features = encoder.features(pixels)
        content_loss = losses.content_loss(features[-1], content_target)
        style_loss = torch.stack([compute_style_loss(i, features[i]) for i in VGG_INDICES]).mean()
        return (
            content_loss / (content_target.square().mean() + 1e-6)
            + job.strength * STYLE_WEIGHT * style_loss
            + RANGE_WEIGHT * (pixels - pixels.clamp(0, 1)).square().mean()
        )

    return minimize_loss(compute_loss, initial, options.steps, job.strength * LEARNING_RATE)
