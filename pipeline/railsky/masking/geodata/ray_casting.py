"""Ray casting kernels. Each ray runs through the centre of a sky grid cell.

A horizon is an array of shape (position, COLUMNS) with the number of sky grid rows that are hidden in each azimuth.
Observers have the shape (position, 3): column and row in the pixels of a raster, and height in metres.
"""

import math
from typing import Any

import numba
import numpy as np

from railsky.core.arrays import ByteArray, FloatArray, IntArray
from railsky.skymask.grid import AZIMUTH_DEG, COLUMN_COUNT, ELEVATION_DEG, ROW_COUNT, SkyClass

_EARTH_RADIUS_M = 6_371_000.0
# The slope that an obstacle must exceed to hide each row. The last entry is a sentinel.
_ROW_SLOPES = np.append(np.tan(np.radians(ELEVATION_DEG)), 1e30)
_EAST, _NORTH = np.sin(np.radians(AZIMUTH_DEG)), np.cos(np.radians(AZIMUTH_DEG))
_EAST_TWICE, _NORTH_TWICE = np.tile(_EAST, 2).astype(np.float32), np.tile(_NORTH, 2).astype(np.float32)
_NO_HEIGHT_M = -1e9
_STEP_M = 1e-6  # carries a ray across a cell boundary
_NOT_SEEN, _BLOCKED, _SKY = (np.uint8(level) for level in (SkyClass.NOT_SEEN, SkyClass.BLOCKED, SkyClass.SKY))
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "fastmath": True, "error_model": "numpy"}


def create_horizon(position_count: int) -> ByteArray:
    """Return a horizon that hides nothing."""
    return np.zeros((position_count, COLUMN_COUNT), np.uint8)


def cast_height_field(
    horizon: ByteArray,
    heights_m: FloatArray,
    observers: FloatArray,
    pixels_from_enu: FloatArray,
    range_m: tuple[float, float],
) -> None:
    """Raise `horizon` to a raster of flat-topped, solid cells, with Earth curvature.

    `heights_m` is NaN where nothing stands. `pixels_from_enu` is the 2x2 matrix from metres east and north to pixels.
    Only cells between the two distances of `range_m` count.
    """
    if not heights_m.size:
        return
    levels = [np.fmax(heights_m, np.float32(_NO_HEIGHT_M), dtype=np.float32)]
    while levels[-1].size > 1:
        levels.append(_pool_maximum(levels[-1]))
    offsets = np.cumsum([0] + [level.size for level in levels[:-1]])
    widths = np.array([level.shape[1] for level in levels])
    pyramid = np.concatenate([level.ravel() for level in levels])
    directions = np.ascontiguousarray((pixels_from_enu @ np.stack([_EAST, _NORTH])).T)
    directions[np.abs(directions) < 1e-12] = 1e-12
    observers = np.ascontiguousarray(observers, float)
    _march_rays(horizon, pyramid, offsets, widths, len(heights_m), observers, directions, *map(float, range_m))


@numba.njit(**_OPTIONS)
def _pool_maximum(heights_m: FloatArray) -> FloatArray:
    row_count, column_count = heights_m.shape
    pooled = np.empty(((row_count + 1) // 2, (column_count + 1) // 2), np.float32)
    for row in range(len(pooled)):
        upper, lower = heights_m[2 * row], heights_m[min(2 * row + 1, row_count - 1)]
        for column in range(pooled.shape[1]):
            left, right = 2 * column, min(2 * column + 1, column_count - 1)
            pooled[row, column] = max(upper[left], upper[right], lower[left], lower[right])
    return pooled


@numba.njit(**_OPTIONS)
def _march_rays(
    horizon: ByteArray,
    pyramid: FloatArray,
    offsets: IntArray,
    widths: IntArray,
    row_count: int,
    observers: FloatArray,
    directions: FloatArray,
    from_m: float,
    to_m: float,
) -> None:
    """Traverse a maximum mipmap, skipping every node that cannot hide the next row of the sky grid."""
    curvature, top_level, column_count = 0.5 / _EARTH_RADIUS_M, len(widths) - 1, widths[0]
    for azimuth in range(COLUMN_COUNT):
        dx, dy = directions[azimuth, 0], directions[azimuth, 1]
        inverse_x, inverse_y, ahead_x, ahead_y = 1 / dx, 1 / dy, int(dx > 0), int(dy > 0)
        previous_hit_m = 0.0
        for position in range(len(observers)):
            x, y, z = observers[position, 0], observers[position, 1], observers[position, 2]
            enter_x, enter_y = (
                ((1 - ahead_x) * column_count - x) * inverse_x,
                ((1 - ahead_y) * row_count - y) * inverse_y,
            )
            leave_x, leave_y = (ahead_x * column_count - x) * inverse_x, (ahead_y * row_count - y) * inverse_y
            distance_m, end_m = max(from_m, enter_x, enter_y) + _STEP_M, min(to_m, min(leave_x, leave_y) - _STEP_M)
            hidden = int(horizon[position, azimuth])
            # The previous position's horizon point gives a lower bound that prunes most of the traversal.
            if distance_m < previous_hit_m < end_m:
                cell = int(y + dy * previous_hit_m) * column_count + int(x + dx * previous_hit_m)
                slope = (pyramid[cell] - z) / previous_hit_m - curvature * previous_hit_m
                while slope > _ROW_SLOPES[hidden]:
                    hidden += 1
            level, headroom_m = min(2, top_level), pyramid[-1] - z
            while distance_m < end_m and _ROW_SLOPES[hidden] * distance_m < headroom_m:
                column, row = int(x + dx * distance_m) >> level, int(y + dy * distance_m) >> level
                rise_m = pyramid[offsets[level] + row * widths[level] + column] - z - curvature * distance_m**2
                if rise_m > _ROW_SLOPES[hidden] * distance_m:
                    if level:
                        level -= 1
                        continue
                    while rise_m > _ROW_SLOPES[hidden] * distance_m:
                        hidden += 1
                    previous_hit_m = distance_m + 0.5 * min(abs(inverse_x), abs(inverse_y))
                exit_x = (((column + ahead_x) << level) - x) * inverse_x
                exit_y = (((row + ahead_y) << level) - y) * inverse_y
                distance_m = max(min(exit_x, exit_y), distance_m) + _STEP_M
                # Ascend only on leaving the parent node, which is known to be too high.
                crossed = column + ahead_x if exit_x < exit_y else row + ahead_y
                level = min(level + 1 - (crossed & 1), top_level)
            horizon[position, azimuth] = hidden


@numba.njit(forceinline=True, **_OPTIONS)
def _approximate_azimuth_deg(east: Any, north: Any) -> Any:
    """Return atan2(east, north) in [0, 360] to 0.001 degrees, in a form that vectorises."""
    ratio = min(abs(east), abs(north)) / max(abs(east), abs(north), np.float32(1e-20))
    square = ratio * ratio
    series = np.float32(-4.877762) + square * np.float32(1.193763)
    series = np.float32(57.288102) + square * (
        np.float32(-18.924767) + square * (np.float32(10.321319) + square * series)
    )
    angle_deg = ratio * series
    angle_deg = np.float32(90) - angle_deg if abs(east) > abs(north) else angle_deg
    angle_deg = np.float32(180) - angle_deg if north < 0 else angle_deg
    return np.float32(360) - angle_deg if east < 0 else angle_deg


@numba.njit(**_OPTIONS)
def cast_edges(horizon: ByteArray, edges_m: FloatArray, faces: IntArray, observers_m: FloatArray) -> None:
    """Raise `horizon` to faces that are solid down to the ground. An observer under a face sees no sky.

    `edges_m` is float32 of shape (6, edge): east, north and up of the start, then of the end. `faces` numbers the
    face of each edge, in consecutive groups. `observers_m` is float32 in the same frame.
    """
    edge_count = len(faces)
    firsts, counts = np.empty(edge_count, np.int32), np.empty(edge_count, np.int32)
    slopes = np.empty(2 * COLUMN_COUNT, np.float32)
    half, zero = np.float32(0.5), np.float32(0)
    for position in range(len(observers_m)):
        east, north, up = observers_m[position, 0], observers_m[position, 1], observers_m[position, 2]
        for edge in range(edge_count):
            start_deg = _approximate_azimuth_deg(edges_m[0, edge] - east, edges_m[1, edge] - north)
            end_deg = _approximate_azimuth_deg(edges_m[3, edge] - east, edges_m[4, edge] - north)
            low, high = np.int32(min(start_deg, end_deg) + half), np.int32(max(start_deg, end_deg) + half)
            wraps = abs(start_deg - end_deg) > np.float32(180)
            firsts[edge], counts[edge] = high if wraps else low, low + COLUMN_COUNT - high if wraps else high - low
        slopes[:] = 0
        is_covered, is_inside, is_overhead, face = False, False, False, -1
        for edge in range(edge_count):
            if faces[edge] != face:
                is_covered |= is_inside and is_overhead
                is_inside, is_overhead, face = False, False, faces[edge]
            if counts[edge] == 0:
                continue
            x, y, z = edges_m[0, edge] - east, edges_m[1, edge] - north, edges_m[2, edge] - up
            dx, dy, dz = edges_m[3, edge] - east - x, edges_m[4, edge] - north - y, edges_m[5, edge] - up - z
            # Along one edge the slope is linear in the ray's direction.
            area = x * dy - y * dx
            inverse_area = np.float32(1) / (area if abs(area) > np.float32(1e-6) else np.float32(1e-6))
            by_east, by_north = (z * dy - dz * y) * inverse_area, (dz * x - z * dx) * inverse_area
            first, stop = np.uint32(firsts[edge]), np.uint32(firsts[edge] + counts[edge])
            if first == 0 or first <= COLUMN_COUNT < stop:  # even-odd rule along the first azimuth
                is_inside = not is_inside
                is_overhead |= by_east * _EAST_TWICE[0] + by_north * _NORTH_TWICE[0] > zero
            for azimuth in range(first, stop):
                slopes[azimuth] = max(
                    slopes[azimuth], by_east * _EAST_TWICE[azimuth] + by_north * _NORTH_TWICE[azimuth]
                )
        hidden = horizon[position]
        for azimuth in range(COLUMN_COUNT):
            elevation_deg = _approximate_azimuth_deg(
                max(slopes[azimuth], slopes[azimuth + COLUMN_COUNT]), np.float32(1)
            )
            hidden[azimuth] = max(hidden[azimuth], np.uint8(elevation_deg + half))
        if is_covered or (is_inside and is_overhead):
            hidden[:] = ROW_COUNT


@numba.njit(**_OPTIONS)
def fill_masks(blocked: ByteArray, not_seen: ByteArray) -> ByteArray:
    """Return sky masks, shape (position, ROWS, COLUMNS), from the horizons of obstacles and of missing data."""
    masks = np.empty((len(blocked), ROW_COUNT, COLUMN_COUNT), np.uint8)
    for position in range(len(blocked)):
        obstacle_rows, missing_rows = blocked[position], not_seen[position]
        for row in range(ROW_COUNT):
            cells, level = masks[position, row], np.uint8(row)
            for azimuth in range(COLUMN_COUNT):
                open_class = _NOT_SEEN if level < missing_rows[azimuth] else _SKY
                cells[azimuth] = _BLOCKED if level < obstacle_rows[azimuth] else open_class
    return masks


@numba.njit(**_OPTIONS)
def cast_slabs(masks: ByteArray, slabs_m: FloatArray, radius_m: float, observers_m: FloatArray) -> None:
    """Mark in `masks` the vertical cylinders of `radius_m` that make up bridge decks, leaving the sky beneath them.

    `slabs_m` has the shape (slab, 4): east, north, underside and top, in the frame of `observers_m`.
    """
    for position in range(len(observers_m)):
        for slab in range(len(slabs_m)):
            east, north = slabs_m[slab, 0] - observers_m[position, 0], slabs_m[slab, 1] - observers_m[position, 1]
            bottom_m, top_m = slabs_m[slab, 2] - observers_m[position, 2], slabs_m[slab, 3] - observers_m[position, 2]
            distance_m = math.sqrt(east * east + north * north)
            first_row = int(_approximate_azimuth_deg(max(bottom_m, 0.0), distance_m + radius_m) + 0.5)
            stop_row = int(_approximate_azimuth_deg(max(top_m, 0.0), max(distance_m - radius_m, 0.0)) + 0.5)
            if first_row >= stop_row:
                continue
            half_deg = 180.0
            if distance_m > radius_m:
                half_deg = _approximate_azimuth_deg(radius_m, math.sqrt(distance_m**2 - radius_m**2))
            centre_deg = _approximate_azimuth_deg(east, north) + COLUMN_COUNT + 0.5
            for azimuth in range(int(centre_deg - half_deg), int(centre_deg + half_deg)):
                masks[position, first_row:stop_row, azimuth % COLUMN_COUNT] = _BLOCKED
