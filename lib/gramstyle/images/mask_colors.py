"""Which colors of a mask are regions, and which come from antialiasing or compression.

Distances are Euclidean, in premultiplied 8-bit RGBA.
"""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

MAX_REGIONS = 32
_MAX_ANALYZED_PIXELS = 16_000_000
_MAX_EXACT_COLORS = 256
_FLAT_RANGE = 24  # the largest variation of a channel inside a flat 5 x 5 window
_DRIFT = 6.0  # how far lossy compression moves the color of a flat area
_NOISE = 24.0  # how far it moves a pixel near an edge
_RINGING = 64.0  # how far it can move a pixel on an edge


def check_region_count(region_count: int) -> None:
    """Raise ValueError if `region_count` exceeds `MAX_REGIONS`."""
    if region_count > MAX_REGIONS:
        raise ValueError(f"has {region_count} regions, and the limit is {MAX_REGIONS}")


def segment_colors(pixels: np.ndarray, is_lossy: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    """Assign each pixel to a region.

    Args:
        pixels: (H, W, 4) uint8.
        is_lossy: Whether the file's format is known to alter colors.

    Returns:
        The (H, W) uint8 region indices, the (regions, 4) colors, and whether every distinct color
        is a region.

    Raises:
        ValueError: The image is not made of flat colors, or has too many regions.
    """
    codes = np.ascontiguousarray(pixels).view(np.uint32)[..., 0]
    stride = math.ceil(math.sqrt(codes.size / _MAX_ANALYZED_PIXELS))
    palette, counts = np.unique(codes, return_counts=True)
    colors = _unpack(palette)
    is_exact = not is_lossy and _is_hard_edged(codes, palette, counts)
    region_colors = colors if is_exact else _find_region_colors(codes[::stride, ::stride])
    check_region_count(len(region_colors))
    nearest, distances = _find_nearest(colors, region_colors)
    if counts[distances <= _NOISE / 2].sum() < 0.4 * codes.size:
        raise ValueError(f"not a mask of at most {MAX_REGIONS} flat colors")
    labels = _look_up(codes, palette, nearest)
    if not is_exact:
        is_pure = _look_up(codes, palette, distances <= _NOISE)
        labels = _relabel_blended_edges(labels, is_pure, region_colors)
    return labels, region_colors, is_exact


def _unpack(codes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(codes).view(np.uint8).reshape(-1, 4).astype(np.float32)


def _look_up(codes: np.ndarray, palette: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.stack([values[np.searchsorted(palette, row)] for row in codes])


def _count_colors(codes: np.ndarray, palette: np.ndarray) -> np.ndarray:
    present, present_counts = np.unique(codes, return_counts=True)
    counts = np.zeros(len(palette), int)
    counts[np.searchsorted(palette, present)] = present_counts
    return counts


def _reduce_windows(array: np.ndarray, side: int, reduce: Callable[..., np.ndarray]) -> np.ndarray:
    """Apply a binary ufunc over each pixel's `side` x `side` neighborhood."""
    for _ in range(side // 2):
        for axis in 0, 1:
            source, array = array.swapaxes(0, axis), array.copy()
            target = array.swapaxes(0, axis)
            reduce(target[1:], source[:-1], out=target[1:])
            reduce(target[:-1], source[1:], out=target[:-1])
    return array


def _compute_range(array: np.ndarray, side: int) -> np.ndarray:
    return _reduce_windows(array, side, np.maximum) - _reduce_windows(array, side, np.minimum)


def _find_nearest(colors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nearest, distances = np.zeros(len(colors), np.uint8), np.full(len(colors), np.inf)
    for index, target in enumerate(targets):
        candidate = np.linalg.norm(colors - target, axis=1)
        nearest[candidate < distances] = index
        distances = np.minimum(candidate, distances)
    return nearest, distances


def _compute_blend_distances(colors: np.ndarray, endpoints: np.ndarray) -> np.ndarray:
    """Return each color's distance from the nearest mixture of at most two `endpoints`."""
    distances = _find_nearest(colors, endpoints)[1]
    for start, end in combinations(endpoints, 2):
        direction = end - start
        fraction = ((colors - start) @ direction / (direction @ direction)).clip(0, 1)
        offsets = colors - start - fraction[:, None] * direction
        distances = np.minimum(distances, np.linalg.norm(offsets, axis=1))
    return distances


def _is_hard_edged(codes: np.ndarray, palette: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether each color either fills an area, or is too distinct to be an artifact."""
    if len(palette) > _MAX_EXACT_COLORS:
        return False
    interior_counts = _count_colors(codes[_compute_range(codes, 3) == 0], palette)
    is_solid = interior_counts >= 0.3 * counts
    colors = _unpack(palette)
    if is_solid.all():
        return True
    if len(palette) > MAX_REGIONS:
        return False
    if not is_solid.any():  # a mask of a few pixels
        return True
    return bool(_compute_blend_distances(colors[~is_solid], colors[is_solid]).min() > _NOISE)


def _find_region_colors(codes: np.ndarray) -> np.ndarray:
    """Return the colors of flat areas, most frequent first, then those of thin shapes."""
    codes = np.ascontiguousarray(codes)
    palette, counts = np.unique(codes, return_counts=True)
    colors = _unpack(palette)
    channels = codes.view(np.uint8).reshape(*codes.shape, 4)
    is_varying = (_compute_range(channels, 5) > _FLAT_RANGE).view(np.uint32)[..., 0] != 0
    flat_counts = _count_colors(codes[~is_varying], palette)
    constant_counts = _count_colors(codes[_compute_range(codes, 7) == 0], palette)
    # A large area of one exact color is a region even if another region's color is close.
    is_solid = (constant_counts >= 0.5 * counts) & (constant_counts >= codes.size / 1000)
    is_flat = flat_counts > 0
    regions = _find_plateaus(colors[is_flat], flat_counts[is_flat], is_solid[is_flat])
    explained_count = counts[_find_nearest(colors, np.array(regions))[1] <= _NOISE / 2].sum()
    if explained_count < 0.4 * codes.size:
        return np.array(regions)
    is_fringe = np.zeros(codes.shape, bool)
    while len(regions) <= MAX_REGIONS:
        distances = _compute_blend_distances(colors, np.array(regions))
        if distances.max() <= _RINGING:
            break
        is_foreign = _look_up(codes, palette, distances > _RINGING) & ~is_fringe
        # Ringing and the junctions of three regions are at most two pixels wide.
        core = _reduce_windows(is_foreign, 3, np.minimum)
        if not core.any():
            break
        for _ in range(3):
            inner = _reduce_windows(core, 3, np.minimum)
            core = inner if inner.any() else core
        candidates = _unpack(codes[core])
        seed = candidates[_find_nearest(candidates, np.array(regions))[1].argmax()]
        is_similar = np.linalg.norm(candidates - seed, axis=1) <= _NOISE
        regions.append(np.median(candidates[is_similar], axis=0))
        # Chroma subsampling surrounds a small shape with colors that are not mixtures.
        is_member = _look_up(codes, palette, np.linalg.norm(colors - seed, axis=1) <= _NOISE)
        is_fringe |= _reduce_windows(is_member, 17, np.maximum)
    return np.array(regions)


def _find_plateaus(
    colors: np.ndarray, counts: np.ndarray, is_solid: np.ndarray
) -> list[np.ndarray]:
    """Return the peaks of a color histogram. A gradient has none."""
    peaks: list[np.ndarray] = []
    remaining = counts.copy()
    peak_distances = np.full(len(colors), np.inf)
    while remaining.any():
        index = remaining.argmax()
        distances = np.linalg.norm(colors - colors[index], axis=1)
        inner, middle, outer = (
            counts[distances <= radius].sum() for radius in (_DRIFT, _NOISE, 3 * _NOISE)
        )
        is_peak = inner >= max(9, 0.5 * middle) or middle >= max(4, 0.95 * outer)
        if is_solid[index] or (is_peak and peak_distances[index] > 2 * _NOISE):
            peaks.append(colors[index])
            peak_distances = np.minimum(peak_distances, distances)
        remaining[(distances <= _DRIFT) | ((distances <= _NOISE) & ~is_solid)] = 0
    return peaks


def _relabel_blended_edges(
    labels: np.ndarray, is_pure: np.ndarray, region_colors: np.ndarray
) -> np.ndarray:
    """Keep a gray region, for example, off the soft edge between a black and a white one."""
    is_edge = np.zeros(labels.shape, bool)
    for index in range(len(region_colors)):
        others = np.delete(region_colors, index, axis=0)
        fractions = np.linspace(0, 1, 9)[:, None]
        blends = [start + fractions * (end - start) for start, end in combinations(others, 2)]
        if blends and index in _find_nearest(np.concatenate(blends), region_colors)[0]:
            is_member = labels == index
            core = _reduce_windows(is_member & is_pure, 3, np.minimum)
            is_edge |= is_member & ~_reduce_windows(core, 9, np.maximum)
    if not is_edge.any() or is_edge.all():
        return labels
    from scipy.ndimage import distance_transform_edt  # slow to import, and rarely needed

    rows, columns = distance_transform_edt(is_edge, return_distances=False, return_indices=True)
    return labels[rows, columns]
