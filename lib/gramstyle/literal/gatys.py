"""Gatys et al.'s neural style transfer, as Chiu Eq. 1 states it.

Images are (1, 3, H, W) in [0, 1]. `encoder` holds VGG16's weights, as `plain.encoder` does.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gramstyle.literal import vgg16

LAYERS = ("relu1_1", "relu2_1", "relu3_1", "relu4_1")


def extract_statistics(encoder: Any, image: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the (C, n) features at relu4_1, and the Gram matrix F F' / n at each of LAYERS."""
    features = [x[0].flatten(1) for x in vgg16.encode(encoder.convs, image, LAYERS)]
    return features[-1], [x @ x.T / x.shape[1] for x in features]


def compute_objective(
    encoder: Any,
    image: Tensor,
    content_features: Tensor,
    style_grams: Sequence[Tensor],
    lambdas: Sequence[float],
) -> Tensor:
    """Eq. 1: the content loss at relu4_1, plus each layer's style loss times its lambda."""
    features, grams = extract_statistics(encoder, image)
    loss = (features - content_features).square().sum()
    for gram, style_gram, lam in zip(grams, style_grams, lambdas, strict=True):
        loss = loss + lam * (gram - style_gram).square().sum()
    return loss


def stylize_image(
    encoder: Any,
    content: Tensor,
    style: Tensor,
    steps: int = 500,
    lambdas: Sequence[float] = (1e4, 1e4, 1e3, 1e2),
) -> Tensor:
    """Minimize Eq. 1 over the pixels with `steps` evaluations of L-BFGS, from the content."""
    with torch.no_grad():
        content_features, _ = extract_statistics(encoder, content)
        _, style_grams = extract_statistics(encoder, style)
    image = content.clone(memory_format=torch.contiguous_format).requires_grad_()

    def compute_loss_and_gradient() -> Tensor:
        loss = compute_objective(encoder, image, content_features, style_grams, lambdas)
        image.grad = torch.autograd.grad(loss, image)[0].contiguous()
        return loss.detach()

    optimizer = torch.optim.LBFGS(
        [image], max_iter=steps, max_eval=steps, line_search_fn="strong_wolfe"
    )
    optimizer.step(compute_loss_and_gradient)
    return image.detach()
