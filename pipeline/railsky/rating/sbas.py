"""Visibility of the geostationary satellites that broadcast SBAS corrections."""

import numpy as np

from railsky.config.recipe import SatelliteSettings
from railsky.core.arrays import FloatArray
from railsky.geodesy.wgs84 import compute_look_directions_enu, convert_geodetic_to_ecef
from railsky.skymask.bit_packing import BitPackedMasks, unpack_masks
from railsky.skymask.grid import find_grid_cell

_GEOSTATIONARY_HEIGHT_M = 35_786_000.0


def count_usable_sbas_satellites(
    usable: BitPackedMasks, position_count: int, lat_deg: float, lon_deg: float, settings: SatelliteSettings
) -> FloatArray:
    """Return how many of `settings.sbas_longitudes_deg` lie in `usable` cells above the elevation mask, per position.

    The count is NaN if all of them are below the horizon at `lat_deg`, `lon_deg`: the region then has another system.
    """
    satellites_ecef_m = convert_geodetic_to_ecef(
        0, np.array(settings.sbas_longitudes_deg, float), _GEOSTATIONARY_HEIGHT_M
    )
    directions_enu = compute_look_directions_enu(satellites_ecef_m, lat_deg, lon_deg)
    if not (directions_enu[:, 2] > 0).any():
        return np.full(position_count, np.nan)
    rows, columns = find_grid_cell(
        directions_enu[directions_enu[:, 2] > np.sin(np.radians(settings.elevation_mask_deg))]
    )
    return unpack_masks(usable[:, None, rows, columns], position_count).sum(axis=(1, 2), dtype=float)
