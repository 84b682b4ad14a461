"""CPU resampling of sky probability images to the sky grid and to satellite directions."""

from functools import cache, lru_cache

import cv2
import numba
import numpy as np

from railsky.camera.projection import BEHIND_VEHICLE, OUTSIDE_LENS, ProjectionTable
from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT, compute_cell_directions_enu

_INVALID_PX = -1e9  # a pixel coordinate outside every image


def resample_to_sky_grid(
    probability: FloatArray,
    projection: ProjectionTable,
    camera_from_enu: FloatArray,
    satellites_enu: FloatArray,
    sky_threshold: float,
    doubtful_threshold: float,
) -> tuple[ByteArray, BoolArray | None, FloatArray]:
    """Sample `probability` (n, height, width) at the grid cells and at `satellites_enu` (n, satellite, 3).

    `camera_from_enu` has shape (n, 3, 3). Returns the sky classes (n, 90, 360), the cells behind the vehicle (None
    without a vehicle mask), and each satellite's probability or sentinel value (n, satellite).
    """
    image_count, satellite_count = satellites_enu.shape[:2]
    # Append the satellite directions to the grid as extra rows, so that one remap samples both.
    enu = np.zeros((3, ROW_COUNT - (-satellite_count // COLUMN_COUNT), COLUMN_COUNT), np.float32)
    enu[:, :ROW_COUNT] = _get_planar_directions()
    samples = np.empty((image_count, *enu.shape[1:]), np.float32)
    satellite_slice = slice(ROW_COUNT * COLUMN_COUNT, ROW_COUNT * COLUMN_COUNT + satellite_count)
    # Random access is twice as fast on a fresh copy, which is in the CPU cache.
    tables_px = _get_planar_tables_px(projection).copy()
    for index, image in enumerate(probability):
        enu.reshape(3, -1)[:, satellite_slice] = satellites_enu[index].T
        rotation = camera_from_enu[index].astype(np.float32)
        samples[index] = _sample_image(image, projection, tables_px, rotation, enu)
    cells = samples[:, :ROW_COUNT]
    # The class value equals the number of thresholds that a sample reaches.
    sky_classes = (cells > OUTSIDE_LENS).view(np.uint8) + (cells >= doubtful_threshold) + (cells >= sky_threshold)
    behind_vehicle = cells == BEHIND_VEHICLE if projection.vehicle_mask.any() else None
    return sky_classes, behind_vehicle, samples.reshape(image_count, -1)[:, satellite_slice]


@cache
def _get_planar_directions() -> FloatArray:
    return np.ascontiguousarray(np.moveaxis(compute_cell_directions_enu(), -1, 0))


def _sample_image(
    image: FloatArray, projection: ProjectionTable, tables_px: FloatArray, rotation: FloatArray, enu: FloatArray
) -> FloatArray:
    reach, min_z, side = np.float32(projection.max_radius), np.float32(projection.min_z), len(projection.table_px)
    coordinates = _compute_table_coordinates(rotation, enu.reshape(3, -1), reach, min_z, side)
    coordinates = coordinates.reshape(2, *enu.shape[1:])
    x_px, y_px = (_sample_bilinear(table, *coordinates) for table in tables_px)
    output = _sample_bilinear(np.array(image, np.float32), x_px, y_px)  # copied for the cache
    samples, x_px, y_px = output.ravel(), x_px.ravel(), y_px.ravel()
    _mark_outside(samples, coordinates[0].ravel(), x_px, y_px, np.array(projection.bounds_px, np.float32))
    if projection.vehicle_mask.any():
        _mark_vehicle(samples, x_px, y_px, np.ascontiguousarray(projection.vehicle_mask))
    return output


@lru_cache(maxsize=2)
def _get_planar_tables_px(projection: ProjectionTable) -> FloatArray:
    """Split the table into x and y planes: OpenCV interpolates one channel faster and more accurately."""
    return np.ascontiguousarray(np.moveaxis(np.nan_to_num(projection.table_px, nan=_INVALID_PX), -1, 0), np.float32)


def _sample_bilinear(values: FloatArray, x: FloatArray, y: FloatArray) -> FloatArray:
    return np.asarray(cv2.remap(values, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.float32)


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _compute_table_coordinates(
    rotation: FloatArray, enu: FloatArray, reach: np.float32, min_z: np.float32, side: int
) -> FloatArray:
    """Return the column and row of each direction in the projection table; negative outside the field of view."""
    (xe, xn, xu), (ye, yn, yu), (ze, zn, zu) = rotation[0], rotation[1], rotation[2]
    coordinates = np.empty((2, enu.shape[1]), np.float32)
    zero, one, centre = np.float32(0), np.float32(1), np.float32((side - 1) / 2)
    for ray in range(enu.shape[1]):
        east, north, up = enu[0, ray], enu[1, ray], enu[2, ray]
        z = ze * east + zn * north + zu * up
        scale, in_lens = centre / (reach * (one + z)), z >= min_z  # a NaN direction fails this test too
        coordinates[0, ray] = max((xe * east + xn * north + xu * up) * scale + centre, zero) if in_lens else -one
        coordinates[1, ray] = (ye * east + yn * north + yu * up) * scale + centre if in_lens else -one
    return coordinates


@numba.njit(cache=True, nogil=True)
def _mark_outside(
    samples: FloatArray, columns: FloatArray, x_px: FloatArray, y_px: FloatArray, bounds_px: FloatArray
) -> None:
    left, top, right, bottom = bounds_px
    for ray in range(len(samples)):
        x, y = x_px[ray], y_px[ray]
        is_visible = (columns[ray] >= 0) & (left <= x) & (x <= right) & (top <= y) & (y <= bottom)
        samples[ray] = samples[ray] if is_visible else np.float32(OUTSIDE_LENS)


@numba.njit(cache=True, nogil=True)
def _mark_vehicle(samples: FloatArray, x_px: FloatArray, y_px: FloatArray, vehicle: BoolArray) -> None:
    height, width = vehicle.shape
    for ray in range(len(samples)):
        row, column = int(y_px[ray] + 0.5), int(x_px[ray] + 0.5)
        if samples[ray] > OUTSIDE_LENS and vehicle[min(max(row, 0), height - 1), min(max(column, 0), width - 1)]:
            samples[ray] = BEHIND_VEHICLE
