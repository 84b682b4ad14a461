"""Per-frame statistics, from which image quality is evaluated without the video.

Their names and order belong to the store's format: append new ones, and never change a meaning.
"""

from functools import cache, lru_cache, reduce

import cv2
import numpy as np
from numba import njit

from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray

SKETCH_LENGTH = 16
# Sketch values are stored modulo this, so that float16 resolves small differences.
SKETCH_PERIOD = 32.0

# Levels are grey levels, 0 to 255. Fractions are of the inner region, which excludes about 4° at the rim.
SCALARS = (
    "bright",  # 90th percentile of the level
    "peak",  # the level of the brightest three cells
    "darkest",  # the lowest colour channel anywhere, out to the rim
    "darkest_inner",
    "clipped",  # fraction that is saturated in all channels
    "sky",  # fraction with a sky probability of at least 0.8
    "unsure",  # fraction in regions of probability 0.2 to 0.8, excluding edges and lattices
    "solid",  # fraction that is not sky, excluding wires and other thin structures
    "floating",  # the part of `solid` that is not connected to the rim
    "floating_x",  # its centroid, 0 to 1 across the image
    "floating_y",
    "sky_level",
    "sky_tint",  # by how much red or green exceeds blue in the sky
    "sky_detail",  # RMS of the high-pass filtered sky
    "edge_contrast",  # across the border between sky and obstacles
    "edge_sharpness",  # the fraction of that contrast within one pixel of the fine grid
)
IMAGE_SKETCH = slice(len(SCALARS), len(SCALARS) + SKETCH_LENGTH)
SKY_SKETCH = slice(IMAGE_SKETCH.stop, IMAGE_SKETCH.stop + SKETCH_LENGTH)
STATISTICS = SCALARS + tuple(f"{source}_sketch_{i}" for source in ("picture", "sky") for i in range(SKETCH_LENGTH))

_SIDE = 64  # cells of about 3 degrees; the fine grid has twice as many
_CLIPPED_LEVEL = 250
_SKY_THRESHOLD = 0.8
_MIN_EDGE_COUNT = 30
_MAX_DETAIL = 4.0  # clips outliers such as wires and lamps
_QUANTISATION_STEPS = np.array([1, 1, 1, 1, *[1 / 1024] * 5, 1 / 256, 1 / 256, 1, 1, 1 / 32, 1, 1 / 128], np.float32)


def compute_image_statistics(rgb: ByteArray, sky_probability: FloatArray, valid: BoolArray) -> FloatArray:
    """Return shape (frame, len(STATISTICS)), quantised to values that float16 holds exactly.

    A sketch is a set of random projections, so the distance of two sketches estimates that of their images.

    Args:
        rgb: Shape (frame, height, width, 3).
        sky_probability: Shape (frame, height, width).
        valid: Shape (height, width); the pixels inside the image circle and outside the vehicle mask.
    """
    valid_fine, inner_fine, valid_cells, inner = _compute_regions(valid.tobytes(), valid.shape)
    scalars = np.zeros((len(rgb), len(SCALARS)), np.float32)
    sketches = np.zeros((len(rgb), 2, SKETCH_LENGTH), np.float32)
    planes, signs = np.empty((2, _SIDE, _SIDE), np.float32), _build_projection_signs()
    for image, probability, row, sketch in zip(rgb, sky_probability, scalars, sketches, strict=True):
        fine = np.asarray(cv2.resize(image, (2 * _SIDE, 2 * _SIDE)), np.uint8)
        cells = np.asarray(cv2.resize(np.asarray(probability, np.float32), (_SIDE, _SIDE)), np.float32)
        grey = np.asarray(cv2.cvtColor(fine, cv2.COLOR_RGB2GRAY), np.uint8)
        np.multiply(cv2.resize(grey.astype(np.float32), (_SIDE, _SIDE)), valid_cells, out=planes[0])
        min_channel = reduce(cv2.min, cv2.split(fine))
        row[2:4] = (cv2.minMaxLoc(min_channel, valid_fine)[0], cv2.minMaxLoc(min_channel, inner_fine)[0])
        _measure_cells(fine, planes, cells, _find_pure_sky(probability), _label_cells(cells, inner), inner, row)
        row[-2:] = _measure_edges(grey, planes[0], cells, inner)
        _project_planes(planes.reshape(2, -1), signs, sketch)
    wrapped = np.round(sketches.reshape(len(rgb), 2 * SKETCH_LENGTH) * 64) / 64 % SKETCH_PERIOD
    return np.hstack([np.round(scalars / _QUANTISATION_STEPS) * _QUANTISATION_STEPS, wrapped])


@cache
def _build_projection_signs() -> FloatArray:
    # Unlike default_rng, RandomState gives the same stream in every NumPy release.
    return np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (SKETCH_LENGTH, _SIDE * _SIDE))


@lru_cache(maxsize=4)
def _compute_regions(valid_bytes: bytes, shape: tuple[int, ...]) -> tuple[ByteArray, ...]:
    """Return the valid and the inner region on the fine grid, then both on the cell grid."""
    valid = np.frombuffer(valid_bytes, bool).reshape(shape).astype(np.float32)
    fine, cells = (
        (cv2.resize(valid, (side, side), interpolation=cv2.INTER_AREA) > 0.999).astype(np.uint8)
        for side in (2 * _SIDE, _SIDE)
    )
    inner = cv2.erode(cells, np.ones((3, 3)), borderValue=0).astype(np.uint8)
    return fine, inner.repeat(2, axis=0).repeat(2, axis=1), cells, inner


def _find_pure_sky(probability: FloatArray) -> ByteArray:
    """Return the cells in which every pixel is sky. Sampling the cell centre would miss most wires."""
    cell = np.ones([-(-side // _SIDE) for side in probability.shape], np.uint8)
    sky = cv2.erode((probability >= _SKY_THRESHOLD).view(np.uint8), cell)
    return np.asarray(cv2.resize(sky, (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def _label_cells(probability: FloatArray, inner: ByteArray) -> ByteArray:
    """Label cells: 0 for sky, 1 for an obstacle that is not connected to the rim, 2 for one that is."""
    labels = ((probability < _SKY_THRESHOLD) | (inner == 0)).view(np.uint8)
    cv2.floodFill(labels, None, (0, 0), (2,), flags=8)
    return labels


@njit(cache=True, nogil=True)
def _measure_cells(
    fine: ByteArray,
    planes: FloatArray,
    probability: FloatArray,
    is_pure_sky: ByteArray,
    labels: ByteArray,
    inner: ByteArray,
    row: FloatArray,
) -> None:
    """Write the cell statistics to `row` in the order of SCALARS, and the high-pass filtered sky to `planes[1]`."""
    level, detail, histogram = planes[0], planes[1], np.zeros(256, np.int64)
    count = clipped = sky = unsure = solid = floating = floating_x = floating_y = sky_level = tint = energy = 0.0
    detail[:] = 0
    for y in range(1, _SIDE - 1):
        for x in range(1, _SIDE - 1):
            if not inner[y, x]:
                continue
            red, green, blue = fine[2 * y, 2 * x, 0], fine[2 * y, 2 * x, 1], fine[2 * y, 2 * x, 2]
            count += 1
            histogram[int(level[y, x])] += 1
            clipped += min(red, green, blue) >= _CLIPPED_LEVEL
            neighbours = probability[y - 1, x], probability[y + 1, x], probability[y, x - 1], probability[y, x + 1]
            unsure += min(neighbours) > 0.2 and max(neighbours) < _SKY_THRESHOLD
            if probability[y, x] >= _SKY_THRESHOLD:
                sky += 1
                sky_level += level[y, x]
                tint += float(max(red, green)) - float(blue)
                if (
                    is_pure_sky[y, x]
                    & is_pure_sky[y - 1, x]
                    & is_pure_sky[y + 1, x]
                    & is_pure_sky[y, x - 1]
                    & is_pure_sky[y, x + 1]
                ):
                    smooth = (level[y - 1, x] + level[y + 1, x] + level[y, x - 1] + level[y, x + 1]) / 4
                    detail[y, x] = min(max(level[y, x] - smooth, -_MAX_DETAIL), _MAX_DETAIL)
                    energy += detail[y, x] ** 2
            elif max(neighbours) < _SKY_THRESHOLD:
                solid += 1
                if labels[y, x] == 1:
                    floating, floating_x, floating_y = floating + 1, floating_x + x, floating_y + y
    count, divisor, sky_count = max(count, 1), max(floating, 1) * _SIDE, max(sky, 1)
    row[0], row[1] = _find_top_level(histogram, count / 10), _find_top_level(histogram, 3.0)
    fractions = clipped / count, sky / count, unsure / count, solid / count, floating / count
    means = floating_x / divisor, floating_y / divisor, sky_level / sky_count, tint / sky_count, np.sqrt(energy) / _SIDE
    for i in range(5):  # slice assignment takes seconds to compile
        row[4 + i], row[9 + i] = fractions[i], means[i]


@njit(cache=True, nogil=True)
def _find_top_level(histogram: IntArray, cell_count: float) -> int:
    for level in range(255, -1, -1):
        cell_count -= histogram[level]
        if cell_count <= 0:
            return level
    return -1


@njit(cache=True, nogil=True)
def _measure_edges(
    grey: ByteArray, level: FloatArray, probability: FloatArray, inner: ByteArray
) -> tuple[float, float]:
    """Return the mean contrast and sharpness of the transitions between sky and obstacles; NaN if there are few."""
    count = contrast = gradients = 0.0
    for dy, dx in ((0, 1), (1, 0)):
        for y in range(2, _SIDE - 3):
            for x in range(2, _SIDE - 3):
                is_sky = probability[y, x] >= 0.5
                if is_sky == (probability[y + dy, x + dx] >= 0.5):
                    continue
                before, after = (y - 2 * dy, x - 2 * dx), (y + 3 * dy, x + 3 * dx)
                if (
                    inner[before]
                    and inner[after]
                    and (probability[before] >= 0.5) == is_sky != (probability[after] >= 0.5)
                ):
                    step = 0.0
                    for offset in range(-3, 6):
                        pixel = 2 * y + offset * dy, 2 * x + offset * dx
                        step = max(step, abs(float(grey[pixel[0] + dy, pixel[1] + dx]) - float(grey[pixel])))
                    count, gradients = count + 1, gradients + step
                    contrast += abs(level[before] - level[after])
    return (contrast / count, min(gradients / max(contrast, 1), 2)) if count >= _MIN_EDGE_COUNT else (np.nan, np.nan)


@njit(cache=True, nogil=True, fastmath=True)
def _project_planes(planes: FloatArray, signs: FloatArray, sketches: FloatArray) -> None:
    """Write the sketches of both `planes`. BLAS is avoided, as its rounding depends on batch size and machine."""
    for i in range(len(signs)):
        image = sky = np.float32(0)
        for cell in range(signs.shape[1]):
            image += planes[0, cell] * signs[i, cell]
            sky += planes[1, cell] * signs[i, cell]
        sketches[0, i], sketches[1, i] = image / _SIDE, sky / _SIDE
