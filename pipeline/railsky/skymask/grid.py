"""The sky mask grid: 90 elevation rows from the horizon upwards by 360 azimuth columns, one degree each."""

from enum import IntEnum
from functools import cache

import numpy as np

from railsky.core.arrays import FloatArray, IntArray
from railsky.geodesy.directions import convert_angles_to_enu, convert_enu_to_angles

ROW_COUNT, COLUMN_COUNT = 90, 360
ELEVATION_DEG = np.arange(ROW_COUNT) + 0.5
AZIMUTH_DEG = np.arange(COLUMN_COUNT) + 0.5


class SkyClass(IntEnum):
    """The class of a sky mask cell. The values are stored in sky.zarr."""

    NOT_SEEN = 0  # the store's fill value, so that unwritten cells never count as sky
    BLOCKED = 1
    DOUBTFUL = 2
    SKY = 3


@cache
def compute_cell_directions_enu() -> FloatArray:
    """Return ENU unit vectors to the cell centres, shape (90, 360, 3)."""
    return convert_angles_to_enu(AZIMUTH_DEG[None, :], ELEVATION_DEG[:, None]).astype(np.float32)


def find_grid_cell(directions_enu: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the row and column of each of `directions_enu` (..., 3). Directions below the horizon map to row 0."""
    azimuth_deg, elevation_deg = convert_enu_to_angles(directions_enu)
    return np.clip(elevation_deg.astype(np.intp), 0, ROW_COUNT - 1), azimuth_deg.astype(np.intp) % COLUMN_COUNT
