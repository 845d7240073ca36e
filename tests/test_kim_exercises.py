"""Other correct forms, and wrong ones, for the exercises of notebooks 01 to 05 and 11."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from notebook_functions import load_definitions
from torch import nn

from gramstyle.course.exercises import EXERCISES
from gramstyle.networks.mirror import MirrorDecoder


def compute_uncorrelation_of_active_channels(features):
    r = features[features.std(1) > 0].corrcoef()
    return 2 * r.abs().triu(1).sum()


def compute_uncorrelation_with_epsilon(features):
    covariance = features.cov()
    std = (covariance.diagonal() + 1e-8).sqrt()
    return ((covariance / std.outer(std)).abs() * (1 - torch.eye(len(features)))).sum()


def compute_active_correlation_by_selection(r):
    indices = r.diagonal().nonzero()[:, 0]
    values = [abs(r[i, j]) for i in indices for j in indices if i != j]
    return sum(values) / len(values) if values else 0


def apply_adain_with_instance_norm(content, style, epsilon):
    weight, bias = style.std(1, correction=0), style.mean(1)
    return F.instance_norm(content[None], weight=weight, bias=bias, eps=epsilon)[0]


def count_kept_channels_in_a_loop(magnitudes, fraction):
    values = sorted(magnitudes.tolist(), reverse=True)
    return next(k for k in range(len(values) + 1) if sum(values[:k]) >= fraction * sum(values))


def measure_receptive_field(layers):
    pixels = x = torch.ones(1, 1, 256, requires_grad=True)
    for kernel_size, stride in layers:
        x = F.avg_pool1d(x, kernel_size, stride)
    return torch.autograd.grad(x[0, 0, 0], pixels)[0].count_nonzero()


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("compute_gram_matrix", lambda x: (x[:, None] * x[None]).mean(2)),
        ("compute_relative_distance", lambda x, y: np.linalg.norm(x - y) / np.linalg.norm(y)),
        (
            "compute_total_variation",
            lambda x: F.l1_loss(x[:, :, 1:], x[:, :, :-1]) + F.l1_loss(x[..., 1:], x[..., :-1]),
        ),
        ("apply_adain", apply_adain_with_instance_norm),
        ("build_decoder", lambda: MirrorDecoder("relu3_3")),
        ("compute_uncorrelation", compute_uncorrelation_of_active_channels),
        ("compute_uncorrelation", compute_uncorrelation_with_epsilon),
        ("compute_pearson", lambda x, y: np.corrcoef(x, y)[0, 1]),
        ("compute_active_correlation", compute_active_correlation_by_selection),
        ("compute_active_fraction", lambda x, y: sum(x.var(1) > 0) / 24 + sum(y.std(1) > 0) / 24),
        ("count_kept_channels", count_kept_channels_in_a_loop),
        ("count_conv_multiplications", lambda inputs, outputs, s: 9 * inputs * outputs // s**2),
        ("compute_receptive_field", measure_receptive_field),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_another_correct_form_is_accepted(name, answer, seed):
    assert EXERCISES[name].find_error(answer, seed) is None


@pytest.mark.parametrize(
    ("name", "answer", "expected_hint"),
    [
        ("compute_pearson", lambda x, y: abs(np.corrcoef(x, y)[0, 1]), "sign"),
        (
            "compute_pearson",
            lambda x, y: ((x - x.mean()) * (y - y.mean())).mean() / (x.std() * y.std()),
            "n - 1",
        ),
        (
            "compute_uncorrelation",
            lambda x: x.corrcoef().abs().sum() - x.corrcoef().trace(),
            "inactive",
        ),
        ("count_kept_channels", lambda magnitudes, fraction: 25, "Not yet"),
        ("build_decoder", lambda: nn.Conv2d(256, 3, 1), "shape"),
    ],
)
def test_a_wrong_answer_is_rejected(name, answer, expected_hint):
    assert expected_hint in EXERCISES[name].find_error(answer)


def test_the_notebooks_eq_4_agrees_with_numpy():
    notebook = load_definitions("02")
    generator = torch.Generator().manual_seed(0)
    output, content, style = torch.rand(3, 2, 3, 6, 6, generator=generator, dtype=torch.float64)
    features = torch.randn(2, 2, 5, 4, 4, generator=generator, dtype=torch.float64).relu()
    features[0, :, 1] = 0
    powers = {"relu1_2": 1, "relu2_2": 2, "relu3_3": 3, "relu4_3": 4}
    notebook["layers"] = list(powers)
    notebook["loss_network"] = lambda images, layers: [images ** powers[x] for x in layers]

    terms = notebook["compute_losses"](lambda *_: (output, *features), content, style)

    def compute_grams(images):
        return np.einsum("nchw,ndhw->ncd", images, images) / 36

    content_loss = np.mean((output.numpy() ** 3 - content.numpy() ** 3) ** 2)
    style_loss = sum(
        np.mean((compute_grams(output.numpy() ** p) - compute_grams(style.numpy() ** p)) ** 2) / 16
        for p in powers.values()
    )
    active_rows = [rows[rows.any(1)] for rows in features.numpy().reshape(4, 5, 16)]
    uncorrelation = np.mean([np.abs(np.corrcoef(rows)).sum() - len(rows) for rows in active_rows])
    expected = content_loss + 50 * style_loss + 0.01 * uncorrelation
    assert terms["total"].item() == pytest.approx(expected, rel=1e-9)
