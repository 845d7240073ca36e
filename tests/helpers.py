"""Functions and constants shared by the tests of stylization."""

import numpy as np

from gramstyle import stylize

QUICK_OPTIONS = {"gatys": {"steps": 12}, "iterative-paper": {"n_upd": 4, "n_iter": 1}}
HALVES = (np.arange(64) >= 32) * np.ones((64, 1), int)  # label 0 on the left, 1 on the right


def run_method(content, style, method, *arguments, **options):
    """Call `stylize` in float32 on the CPU, with few iterations."""
    defaults = {"precision": "float32", "device": "cpu"} | QUICK_OPTIONS.get(method, {})
    return stylize(content, style, method, *arguments, **defaults | options)


def compute_mean_error(actual, expected):
    """Return the mean absolute difference of two images, in 8-bit levels."""
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean()


def compute_mean_color(image, columns=slice(None)):
    return np.asarray(image, float)[:, columns].mean((0, 1))


def assert_relatively_close(actual, expected, tolerance=2e-5):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= tolerance * expected.norm()
