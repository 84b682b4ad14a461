"""Sky masks with one bit per position, so that one machine word handles 64 positions, and their morphology.

Packed masks have the shape (word, elevation, azimuth). Radii are degrees of arc between cell centres.
"""

from functools import cache

import numba
import numpy as np
from numpy.typing import NDArray

from railsky.core.arrays import BoolArray, IntArray
from railsky.skymask.grid import COLUMN_COUNT, ELEVATION_DEG, ROW_COUNT

BitPackedMasks = NDArray[np.uint64]
LANES = 64


def pack_masks(masks: BoolArray) -> BitPackedMasks:
    """Pack `masks` (position, elevation, azimuth): position i becomes bit i % 64 of word i // 64."""
    flat_masks = np.ascontiguousarray(masks).reshape(len(masks), -1).view(np.uint8)
    return _pack_bits(flat_masks).reshape(-1, ROW_COUNT, COLUMN_COUNT)


def unpack_masks(packed: BitPackedMasks, position_count: int) -> BoolArray:
    """Return the first `position_count` masks. `packed` may be any selection of grid cells."""
    bits = np.unpackbits(np.ascontiguousarray(packed)[..., None].view(np.uint8), axis=-1, bitorder="little")
    return np.moveaxis(bits, -1, 1)[:, :position_count].reshape(-1, *packed.shape[1:])[:position_count].view(bool)


def dilate_masks(packed: BitPackedMasks, radius_deg: float) -> BitPackedMasks:
    """Dilate with a spherical cap of `radius_deg`."""
    return _dilate_bits(packed, _compute_half_widths(radius_deg))


def erode_masks(packed: BitPackedMasks, radius_deg: float) -> BitPackedMasks:
    """Erode with a spherical cap of `radius_deg`. Directions below the horizon count as set."""
    return ~dilate_masks(~packed, radius_deg)


def open_masks(packed: BitPackedMasks, radius_deg: float) -> BitPackedMasks:
    """Morphological opening: remove structures narrower than twice `radius_deg`."""
    return dilate_masks(erode_masks(packed, radius_deg), radius_deg)


def close_masks(packed: BitPackedMasks, radius_deg: float) -> BitPackedMasks:
    """Morphological closing: fill gaps narrower than twice `radius_deg`."""
    return erode_masks(dilate_masks(packed, radius_deg), radius_deg)


@cache
def _compute_half_widths(radius_deg: float) -> IntArray:
    """Return the cap's half-width in columns for each pair of rows, or -1 where the rows are too far apart."""
    sine, cosine = np.sin(np.radians(ELEVATION_DEG)), np.cos(np.radians(ELEVATION_DEG))
    cos_azimuth = (np.cos(np.radians(radius_deg + 1e-5)) - np.outer(sine, sine)) / np.outer(cosine, cosine)
    return np.where(cos_azimuth > 1, -1, np.degrees(np.arccos(np.clip(cos_azimuth, -1, 1)))).astype(np.int64)


@numba.njit(cache=True, nogil=True)
def _pack_bits(masks: NDArray[np.uint8]) -> BitPackedMasks:
    packed = np.zeros(((len(masks) + LANES - 1) // LANES, masks.shape[1]), np.uint64)
    for position in range(len(masks)):
        word, mask, lane = packed[position // LANES], masks[position], np.uint64(position % LANES)
        for cell in range(len(mask)):
            word[cell] |= np.uint64(mask[cell]) << lane
    return packed


@numba.njit(cache=True, nogil=True)
def _dilate_bits(packed: BitPackedMasks, half_widths: IntArray) -> BitPackedMasks:
    result = np.zeros(packed.shape, np.uint64)
    # Sparse table: spans[k, c] is the OR of 2**k columns from c, in a row wrapped by half a turn at both ends.
    spans = np.zeros((9, 2 * COLUMN_COUNT + 1), np.uint64)
    for word in range(len(packed)):
        for source_row in range(ROW_COUNT):
            for column in range(2 * COLUMN_COUNT + 1):
                spans[0, column] = packed[word, source_row, (column + COLUMN_COUNT // 2) % COLUMN_COUNT]
            built_power = 0
            for target_row in range(ROW_COUNT):
                half_width = half_widths[source_row, target_row]
                if half_width < 0:
                    continue
                power = 0
                while 2 << power <= 2 * half_width + 1:
                    power += 1
                while built_power < power:
                    near, far, joined = (
                        spans[built_power],
                        spans[built_power, 1 << built_power :],
                        spans[built_power + 1],
                    )
                    for column in range(len(far)):
                        joined[column] = near[column] | far[column]
                    built_power += 1
                first = spans[power, COLUMN_COUNT // 2 - half_width :]
                second = spans[power, COLUMN_COUNT // 2 + half_width + 1 - (1 << power) :]
                row = result[word, target_row]
                for column in range(COLUMN_COUNT):
                    row[column] |= first[column] | second[column]
    return result
