"""`refinement_steps`: gradient descent on a result's pixels, which brings out the style's motifs.

Covariances are compared after a partial whitening, because a few directions would otherwise
dominate the error.
"""

from torch import Tensor

from gramstyle.methods.job import Job
from gramstyle.methods.pixel_descent import get_loss_features, minimize_loss
from gramstyle.moments import Moments
from gramstyle.transforms import matrix_power

# For the pooled colors, and then for relu1_1 to relu4_1.
STYLE_WEIGHTS = (3.0, 0.5, 1.0, 1.5, 2.0)
MEAN_WEIGHT, ANCHOR_WEIGHT, LEARNING_RATE = 0.5, 1.0, 0.008


class _StyleTarget:
    """One layer's moments in one region."""

    def __init__(self, moments: Moments) -> None:
        self.moments, self.variance = moments, moments.variance.sum() + 1e-4
        floor = 0.01 * self.variance / moments.mean.shape[1]
        self.whitening = matrix_power(moments.covariance, -0.25, floor)
        self.norm = self._whiten(moments.covariance).norm() + 1e-2

    def _whiten(self, covariance: Tensor) -> Tensor:
        return self.whitening @ covariance @ self.whitening

    def compute_error(self, moments: Moments) -> Tensor:
        covariance_error = self._whiten(moments.covariance - self.moments.covariance).norm()
        mean_error = (moments.mean - self.moments.mean).norm() / self.variance.sqrt()
        return covariance_error / self.norm + MEAN_WEIGHT * mean_error


def refine_pixels(job: Job, pixels: Tensor, steps: int) -> Tensor:
    """Optimize a result toward the style's moments, keeping its relu4_1 features near their start.

    Args:
        job: The styles, the regions and the strength, which scales the step size.
        pixels: (1, 3, H, W), of the size of `job.content`.
        steps: The number of Adam steps.
    """
    network = get_loss_features(job.backend.device, job.backend.is_accelerated)
    region_moments = job.mixture.blend_moments(job.mixture.measure(network, job.backend))
    region_targets = [list(map(_StyleTarget, moments)) for moments in region_moments]
    anchor = network.features(pixels)[-1]
    anchor_weight = ANCHOR_WEIGHT / (anchor.var((2, 3)).mean() + 1e-4)

    def compute_loss(image: Tensor) -> Tensor:
        features = network.features(image)
        loss = anchor_weight * (features[-1] - anchor).square().mean()
        for region, targets in zip(job.content.regions, region_targets, strict=True):
            for x, target, weight in zip(features, targets, STYLE_WEIGHTS, strict=True):
                weights = job.content.compute_weights(region, x)
                area = 1.0 if weights is None else weights.mean()
                loss = loss + weight * area * target.compute_error(Moments.of(x, weights))
        return loss

    pixels = minimize_loss(compute_loss, pixels, steps, job.strength * LEARNING_RATE, "refining")
    job.watch(pixels)
    return pixels
