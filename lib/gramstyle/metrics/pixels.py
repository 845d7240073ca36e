"""Metrics computed from pixels, without a pretrained network."""

import numpy as np
import torch
from PIL import Image
from skimage.color import rgb2gray, rgb2lab
from skimage.filters import gaussian
from skimage.metrics import structural_similarity

from gramstyle.errors import InputError


def _convert_to_gray(first: Image.Image, second: Image.Image) -> list[np.ndarray]:
    if first.size != second.size:
        raise InputError(f"the images must have the same size, not {first.size} and {second.size}")
    return [rgb2gray(np.asarray(image.convert("RGB"))) for image in (first, second)]


def compute_ssim(first: Image.Image, second: Image.Image) -> float:
    """Compute grayscale SSIM as MATLAB does (Chiu footnote 7), with replicated borders.

    Args:
        first: An image.
        second: An image of the same size.

    Returns:
        The mean over all pixels, which is 1 for identical images.

    Raises:
        InputError: The sizes differ.
    """
    # scikit-image discards a border of the window's radius, which is 5 pixels.
    x, y = (np.pad(gray, 5, "edge") for gray in _convert_to_gray(first, second))
    return float(
        structural_similarity(
            x, y, data_range=1, gaussian_weights=True, use_sample_covariance=False
        )
    )


def _compute_local_covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    xy, mean_x, mean_y = (gaussian(z, 1.5, mode="nearest", truncate=3.5) for z in (x * y, x, y))
    return xy - mean_x * mean_y


def compute_structure_index(first: Image.Image, second: Image.Image) -> float:
    """Compute SSIM's structure factor, a local correlation that ignores brightness and contrast.

    Args:
        first: An image.
        second: An image of the same size.

    Returns:
        The mean over all pixels, which is 1 for identical images.

    Raises:
        InputError: The sizes differ.
    """
    x, y = _convert_to_gray(first, second)
    c3 = 0.03**2 / 2
    deviations = np.sqrt(np.abs(_compute_local_covariance(x, x) * _compute_local_covariance(y, y)))
    return float(np.mean((_compute_local_covariance(x, y) + c3) / (deviations + c3)))


def compute_fsim(first: Image.Image, second: Image.Image) -> float:
    """Compute grayscale FSIM (Zhang et al., 2011), from phase congruency and gradient magnitude.

    Args:
        first: An image.
        second: An image of the same size.

    Returns:
        The index, which is 1 for identical images.

    Raises:
        InputError: The sizes differ.
    """
    import piq  # The import takes about a second.

    x, y = (torch.from_numpy(gray).float().clamp(0, 1) for gray in _convert_to_gray(first, second))
    return float(piq.fsim(x[None, None], y[None, None], data_range=1.0, chromatic=False))


def compute_distortion(content: Image.Image, result: Image.Image) -> dict[str, float]:
    """Compute the three measures of Chiu Table 3.

    Args:
        content: The content image.
        result: The stylized image, of the same size.

    Returns:
        The values, by the names "SSIM", "structure" and "FSIM".

    Raises:
        InputError: The sizes differ.
    """
    measures = {"SSIM": compute_ssim, "structure": compute_structure_index, "FSIM": compute_fsim}
    return {name: measure(content, result) for name, measure in measures.items()}


def compute_color_quantiles(image: Image.Image) -> np.ndarray:
    """Return the (99, 64) percentiles of an RGB image's CIELAB colors along 64 fixed directions.

    The mean absolute difference of two such arrays estimates the sliced Wasserstein distance.
    """
    axes = np.random.default_rng(0).standard_normal((3, 64))
    lab = rgb2lab(np.asarray(image)[::3, ::3])
    projections = (axes / np.linalg.norm(axes, axis=0)).T @ lab.reshape(-1, 3).T
    return np.percentile(projections, range(1, 100), axis=1)
