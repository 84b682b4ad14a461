"""The quality flags of a stored run, whatever the source of its masks."""

import numpy as np

from railsky.core.arrays import BoolArray, IntArray
from railsky.core.quality_flags import QualityFlag
from railsky.gnss.sun import compute_sun_direction_enu
from railsky.masking.imagery.quality import STATISTICS, detect_image_faults
from railsky.store.run import StoredRun
from railsky.store.schema import Array


def read_quality_flags(run: StoredRun) -> IntArray:
    """Return the `QualityFlag` bits of each position's pose and mask, shape (position,)."""
    is_complete = run.find_complete_positions()
    mask_flags = run.read(Array.MASK_FLAGS) if run.has(Array.MASK_FLAGS) else _compute_image_flags(run, is_complete)
    flags = run.read(Array.POSE_FLAGS) | mask_flags | ~is_complete * QualityFlag.NOT_PROCESSED.value
    return flags.astype(np.uint16)


def _compute_image_flags(run: StoredRun, is_complete: BoolArray) -> IntArray:
    time_gps_s, is_damaged = run.read(Array.TIME_GPS_S), run.read(Array.IS_FRAME_DAMAGED)
    columns = [run.attrs["statistics"].index(name) for name in STATISTICS]
    statistics = run.read(Array.IMAGE_STATISTICS)[:, columns].astype(np.float32)
    statistics[is_damaged | ~is_complete] = np.nan
    sun_enu = compute_sun_direction_enu(time_gps_s, run.read(Array.LAT_DEG), run.read(Array.LON_DEG))
    sun_elevation_deg = np.degrees(np.arcsin(sun_enu[:, 2]))
    distance_m, is_mask_video = run.read(Array.DISTANCE_M), run.read(Array.IS_MASK_VIDEO)
    flags = detect_image_faults(statistics, time_gps_s, distance_m, sun_elevation_deg, is_mask_video)
    return flags | is_damaged * QualityFlag.DAMAGED.value
