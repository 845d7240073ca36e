"""The coding exercises of notebooks 01 to 05 and 11.

Each reference solution has keyword arguments that turn it into one of the usual mistakes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gramstyle import losses
from gramstyle.course.exercises.checker import Answer, Exercise

_Network = Callable[[Tensor, Tensor], Tensor]


def _create_features(channel_count: int, position_count: int, inactive_count: int = 0) -> Tensor:
    """Return (C, n) ReLU outputs with correlations of both signs, and some all-zero channels."""
    mixed = torch.randn(channel_count, 3) @ torch.randn(3, position_count)
    features = (mixed + torch.randn(channel_count, position_count) + 0.5).relu()
    features[torch.randperm(channel_count)[:inactive_count]] = 0
    return features


def _compute_correlation(features: Tensor) -> Tensor:
    return losses.correlation(features[None, :, None])[0]


def _compute_total_variation(
    pixels: Tensor, dimensions: Sequence[int] = (2, 3), power: int = 1, wrap: bool = False
) -> Tensor:
    differences = [
        pixels - pixels.roll(1, dimension) if wrap else pixels.diff(dim=dimension)
        for dimension in dimensions
    ]
    return torch.stack([difference.abs().pow(power).mean() for difference in differences]).sum()


def _apply_adain(
    content: Tensor, style: Tensor, epsilon: float, correction: int = 0, dim: int | None = 1
) -> Tensor:
    (content_variance, content_mean), (style_variance, style_mean) = (
        torch.var_mean(features, dim, correction=correction, keepdim=True)
        for features in (content, style)
    )
    scale = (style_variance / (content_variance + epsilon)).sqrt()
    return scale * (content - content_mean) + style_mean


def _build_decoder(
    upsampled_indices: Sequence[int] = (2, 4),
    mode: str = "nearest",
    zero_padding: bool = False,
    relu_count: int = 6,
) -> nn.Module:
    decoder = nn.Sequential()
    for index, channel_counts in enumerate(pairwise([256, 256, 256, 128, 128, 64, 64, 3])):
        conv = nn.Conv2d(*channel_counts, 3, padding=1)
        conv.padding_mode = "zeros" if zero_padding else "reflect"
        decoder.append(conv)
        if index < relu_count:
            decoder.append(nn.ReLU())
        if index in upsampled_indices:
            decoder.append(nn.Upsample(scale_factor=2, mode=mode))
    return decoder


@torch.no_grad()
def _run_decoder(build_decoder: Answer, features: Tensor) -> Tensor | None:
    """Decode `features` with weights that depend only on the shapes of the parameters."""
    decoder = build_decoder()
    if not isinstance(decoder, nn.Module):
        return None
    generator = torch.Generator().manual_seed(0)
    for parameter in decoder.parameters():
        bound = (6 / parameter[0].numel()) ** 0.5 if parameter.ndim > 1 else 0.1
        parameter.uniform_(-bound, bound, generator=generator)
    return decoder(features)


def _sum_off_diagonal(r: Tensor) -> Tensor:
    return r.sum() - r.trace()


def _compute_uncorrelation(features: Tensor) -> Tensor:
    return _sum_off_diagonal(_compute_correlation(features).abs())


def _evaluate_with_gradient(answer: Answer, features: Tensor) -> tuple[object, Tensor]:
    """Return the value, and its gradient before a ReLU, which is zero if the graph is cut."""
    value = answer(features.requires_grad_().relu().clone())
    if isinstance(value, Tensor) and value.requires_grad:
        return value, torch.autograd.grad(value.sum(), features)[0]
    return value, torch.zeros_like(features)


def _compute_pearson(first: Tensor, second: Tensor) -> Tensor:
    return torch.stack([first, second]).corrcoef()[0, 1]


def _create_correlated_pair(index: int) -> tuple[Tensor, Tensor]:
    first = torch.rand(30 + index)
    return first, (-1) ** index * first + torch.rand(30 + index)


def _compute_active_correlation(
    r: Tensor,
    count_pairs: Callable[[int], int] = lambda count: count * (count - 1),
    signed: bool = False,
) -> Tensor:
    pair_count = count_pairs(round(float(r.trace())))
    return _sum_off_diagonal(r if signed else r.abs()) / max(pair_count, 1)


def _create_correlation_matrix(index: int) -> tuple[Tensor]:
    r = _compute_correlation(_create_features(8, 30, (0, 2, 4, 7)[index]))
    return (r.diagonal_scatter(r.diagonal().round()),)


def _compute_adain_error(
    content: Tensor, style: Tensor, power: float = 0.5, both_sides: bool = True
) -> Tensor:
    scale = (style.diagonal() / content.diagonal()).pow(power).nan_to_num(0, 0).diag()
    transformed = scale @ content @ scale if both_sides else scale @ content
    return transformed.dist(style) / style.norm()


def _compute_active_fraction(content: Tensor, style: Tensor) -> Tensor:
    return losses.live_share(content[None, :, None], style[None, :, None])


def _create_partly_constant_pair(index: int) -> tuple[Tensor, Tensor]:
    content, style = (
        _create_features(12, position_count, int(torch.randint(low, low + 4, ())))
        for position_count, low in ((32, 0), (16, 5))
    )
    content[index] = 1.0
    return content, style


def _count_kept_channels(magnitudes: Tensor, fraction: float, descending: bool = True) -> int:
    cumulative = magnitudes.sort(descending=descending).values.cumsum(0)
    return int(torch.searchsorted(cumulative, fraction * cumulative[-1])) + 1


def _create_magnitudes(index: int) -> tuple[Tensor, float]:
    if index == 0:  # two of these reach the fraction exactly
        return torch.tensor([1.0, 4.0, 0.0, 1.0, 2.0]), 0.75
    return torch.rand(40 + 9 * index), 1 - 0.1 * index


def _run_cascade(networks: Sequence[_Network], content: Tensor, style: Tensor) -> list[Tensor]:
    return list(accumulate(networks, lambda x, network: network(x, style), initial=content))[1:]


def _create_cascade(index: int) -> tuple[list[_Network], Tensor, Tensor]:
    def create_network(gain: Tensor) -> _Network:
        return lambda content, style: (gain * content + style).sin()

    networks = [create_network(gain) for gain in torch.randn(2 + index)]
    return networks, torch.rand(1, 3, 4, 4), torch.rand(1, 3, 4, 4)


def _compute_receptive_field(layers: Sequence[tuple[int, int]], offset: int = 0) -> int:
    strides = [stride for _, stride in layers]
    return 1 + sum(
        (kernel_size - 1) * math.prod(strides[: index + offset])
        for index, (kernel_size, _) in enumerate(layers)
    )


def _create_layers(index: int) -> tuple[list[tuple[int, int]]]:
    kernel_sizes = torch.randint(2, 6, (3 + index,)).tolist()
    return ([(size, 2 - position % 2) for position, size in enumerate(kernel_sizes)],)


EXERCISES = {
    "compute_gram_matrix": Exercise(
        lambda x: losses.gram(x[None, :, None])[0],
        lambda index: (torch.rand(4 + index, 30 - index),),
        {
            "Divide by the number of positions.": lambda x: x @ x.T,
            "That is the covariance: a Gram matrix is not centered.": lambda x: x.cov(correction=0),
            "Divide by the positions only, not by the channels.": lambda x: x @ x.T / x.numel(),
            "n counts the positions, which are the second axis.": lambda x: x @ x.T / len(x),
            "Compare channels, not positions.": lambda x: x.T @ x / x.shape[1],
        },
    ),
    "compute_relative_distance": Exercise(
        lambda x, target: x.dist(target) / target.norm(),
        lambda index: (torch.randn(4, 4 + index), 3 * torch.randn(4, 4 + index)),
        {
            "Divide by the norm of the target.": lambda x, target: x.dist(target) / x.norm(),
            "The norms are not squared.": lambda x, target: (x.dist(target) / target.norm()) ** 2,
            "The distance is relative to the target's norm.": torch.dist,
        },
    ),
    "compute_total_variation": Exercise(
        _compute_total_variation,
        lambda index: (torch.rand(1, 3, 5 + index, 9).cumsum(3).sin(),),
        {
            "Add the horizontal differences.": partial(_compute_total_variation, dimensions=[2]),
            "Add the vertical differences.": partial(_compute_total_variation, dimensions=[3]),
            "Take absolute values, not squares.": partial(_compute_total_variation, power=2),
            "Opposite borders are not neighbors.": partial(_compute_total_variation, wrap=True),
            "Add the two means, without halving.": lambda x: _compute_total_variation(x) / 2,
        },
    ),
    "apply_adain": Exercise(
        _apply_adain,
        lambda index: (
            _create_features(5, 30, index % 2),
            2 * _create_features(5, 12, index // 2),
            10.0 ** -(index + 1),
        ),
        {
            "Torch divides by n - 1 unless you pass correction=0.": partial(
                _apply_adain, correction=1
            ),
            "Each channel has its own mean and variance.": partial(_apply_adain, dim=None),
            "Add the style's mean at the end.": lambda content, style, epsilon: (
                _apply_adain(content, style, epsilon) - style.mean(1, keepdim=True)
            ),
            "Add epsilon to the content's variance.": lambda content, style, _: _apply_adain(
                content, style, 0
            ),
        },
    ),
    "build_decoder": Exercise(
        _build_decoder,
        lambda index: (torch.rand(1, 256, 2, 2 + index % 2),),
        {
            "The last convolution has no ReLU.": partial(_build_decoder, relu_count=7),
            "Put a ReLU after every convolution but the last.": partial(
                _build_decoder, relu_count=0
            ),
            "Pad by reflection, as create_conv does.": partial(_build_decoder, zero_padding=True),
            "Upsample by nearest neighbor.": partial(_build_decoder, mode="bilinear"),
            "Upsample after the convolution that halves the channels.": partial(
                _build_decoder, upsampled_indices=(1, 3)
            ),
        },
        evaluate=_run_decoder,
    ),
    "compute_uncorrelation": Exercise(
        _compute_uncorrelation,
        lambda index: (_create_features(6 + index, 30, index),),
        {
            "Leave out the diagonal.": lambda x: _compute_correlation(x).abs().sum(),
            "Take absolute values, or negative r is rewarded.": lambda x: _sum_off_diagonal(
                _compute_correlation(x)
            ),
            "An inactive channel has 0 on the diagonal, not 1.": lambda x: (
                _compute_correlation(x).abs().sum() - len(x)
            ),
            "Count both (i, j) and (j, i).": lambda x: _compute_uncorrelation(x) / 2,
            "U is a sum: do not divide it.": lambda x: _compute_uncorrelation(x) / len(x),
            "An inactive channel gives 0 / 0, which must count as 0.": lambda x: _sum_off_diagonal(
                x.corrcoef().abs()
            ),
            "The value is right, but nan_to_num leaves NaN in the gradient.": lambda x: (
                _sum_off_diagonal(x.corrcoef().nan_to_num().abs())
            ),
            "Training needs the gradient: return a tensor, without item or detach.": lambda x: (
                _compute_uncorrelation(x).item()
            ),
        },
        evaluate=_evaluate_with_gradient,
    ),
    "compute_pearson": Exercise(
        _compute_pearson,
        _create_correlated_pair,
        {
            "Subtract each channel's mean first.": lambda x, y: F.cosine_similarity(x, y, 0),
            "Keep the sign of r.": lambda x, y: _compute_pearson(x, y).abs(),
            "The covariance divides by n, but torch's var and std by n - 1.": lambda x, y: (
                _compute_pearson(x, y) * (len(x) - 1) / len(x)
            ),
            "The variances divide by n, but torch's cov by n - 1.": lambda x, y: (
                _compute_pearson(x, y) * len(x) / (len(x) - 1)
            ),
            "Take the square roots of the variances.": lambda x, y: (
                _compute_pearson(x, y) / (x.std() * y.std())
            ),
        },
    ),
    "compute_active_correlation": Exercise(
        _compute_active_correlation,
        _create_correlation_matrix,
        {
            "Count the pairs of active channels only.": lambda r: _compute_active_correlation(
                r, lambda _: len(r) * (len(r) - 1)
            ),
            "A channel is not paired with itself.": partial(
                _compute_active_correlation, count_pairs=lambda count: count**2
            ),
            "Take absolute values.": partial(_compute_active_correlation, signed=True),
        },
    ),
    "compute_adain_error": Exercise(
        _compute_adain_error,
        lambda index: tuple(_create_features(6, 30, n).cov() for n in (index % 2, index // 2)),
        {
            "A holds ratios of standard deviations, not of variances.": partial(
                _compute_adain_error, power=1
            ),
            "Multiply the covariance by A on both sides.": partial(
                _compute_adain_error, both_sides=False
            ),
            "Divide by the norm of the style's covariance.": lambda content, style: (
                _compute_adain_error(content, style) * style.norm()
            ),
        },
    ),
    "compute_active_fraction": Exercise(
        _compute_active_fraction,
        _create_partly_constant_pair,
        {
            "Average over the content and the style.": lambda x, _: _compute_active_fraction(x, x),
            "Divide by 2 C.": lambda x, y: 2 * _compute_active_fraction(x, y),
            "Count the active channels, not the inactive.": lambda x, y: (
                1 - _compute_active_fraction(x, y)
            ),
            "A constant channel is inactive even if it is not zero.": lambda x, y: (
                torch.cat([x.any(1), y.any(1)]).float().mean()
            ),
        },
    ),
    "count_kept_channels": Exercise(
        _count_kept_channels,
        _create_magnitudes,
        {
            "Include the channel that takes the sum to the fraction.": lambda values, fraction: (
                _count_kept_channels(values, fraction) - 1
            ),
            "Start from the largest magnitude.": partial(_count_kept_channels, descending=False),
            "Reaching the fraction exactly is enough.": lambda values, fraction: (
                _count_kept_channels(values, fraction + 1e-6)
            ),
        },
    ),
    "slice_bottleneck": Exercise(
        lambda weight, bias, next_weight, kept: (weight[kept], bias[kept], next_weight[:, kept]),
        lambda index: (
            torch.rand(8, 8, 3, 3),
            torch.rand(8),
            torch.rand(8, 8, 3, 3),
            torch.randperm(8)[: 2 + index],
        ),
        {
            "The bottleneck is the decoder's input.": lambda weight, bias, next_weight, kept: (
                weight[kept],
                bias[kept],
                next_weight[kept],
            ),
            "The bottleneck is the encoder's output.": lambda weight, bias, next_weight, kept: (
                weight[:, kept],
                bias[kept],
                next_weight[:, kept],
            ),
        },
    ),
    "run_cascade": Exercise(
        _run_cascade,
        _create_cascade,
        {
            "Pass each output on as the next content.": lambda networks, content, style: [
                network(content, style) for network in networks
            ],
            "The list does not include the content.": lambda networks, content, style: [
                content,
                *_run_cascade(networks, content, style),
            ],
        },
    ),
    "blend_features": Exercise(
        torch.lerp,
        lambda index: (torch.rand(4, 30), torch.rand(4, 30), 0.3 * index),
        {
            "alpha = 1 should give the transformed features.": lambda x, y, alpha: y.lerp(x, alpha),
            "The two weights add up to 1.": lambda x, y, alpha: x + alpha * y,
        },
    ),
    "count_conv_multiplications": Exercise(
        lambda inputs, outputs, reduction: 9 * inputs * outputs / reduction**2,
        lambda index: (*(16 * torch.randint(1, 9, (2,))).tolist(), 2**index),
        {
            "Both sides shrink, so divide by the square.": lambda inputs, outputs, reduction: (
                9 * inputs * outputs / reduction
            ),
            "Count every entry of the kernel.": lambda inputs, outputs, reduction: (
                inputs * outputs / reduction**2
            ),
        },
    ),
    "compute_receptive_field": Exercise(
        _compute_receptive_field,
        _create_layers,
        {
            "A layer's stride affects only later layers.": partial(
                _compute_receptive_field, offset=1
            ),
            "Start from one pixel, not from none.": lambda layers: (
                _compute_receptive_field(layers) - 1
            ),
        },
    ),
}

# Student notebooks that version 0.3.0 exported call `check` with these names.
EXERCISES |= {
    "gram_matrix": EXERCISES["compute_gram_matrix"],
    "pearson": EXERCISES["compute_pearson"],
    "channels_to_keep": EXERCISES["count_kept_channels"],
    "blend": EXERCISES["blend_features"],
    "multiplications": EXERCISES["count_conv_multiplications"],
    "uncorrelation": Exercise(
        lambda x: _compute_uncorrelation(x) / len(x),
        lambda index: (torch.rand(5 + index, 30),),
        {
            "Leave out the diagonal.": lambda x: x.corrcoef().abs().sum() / len(x),
            "Take absolute values.": lambda x: _sum_off_diagonal(x.corrcoef()) / len(x),
        },
    ),
}
