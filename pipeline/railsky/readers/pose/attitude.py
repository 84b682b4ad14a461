"""Reads roll, pitch and true heading from the Euler angle or quaternion columns of a pose table."""

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from railsky.config.pose import PoseConfig
from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.readers.pose.columns import QUATERNION, Columns
from railsky.readers.pose.coordinates import Coordinates, read_angles_deg
from railsky.readers.tables.numbers import parse_numbers
from railsky.readers.tables.rows import reject_cells

Attitude = dict[str, FloatArray]  # any of roll_deg, pitch_deg and heading_deg

_ENU_FROM_NED = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
# Per convention: the rotations ned_from_world and body_from_vehicle (vehicle is forward/right/down).
_FRAMES = {
    "ned-frd": (Rotation.identity(), Rotation.identity()),
    "enu-flu": (_ENU_FROM_NED, Rotation.from_euler("x", 180, degrees=True)),
    "enu-rfu": (_ENU_FROM_NED, _ENU_FROM_NED),
}
_METRES_PER_DEGREE = 111_200
_MAX_COURSE_SAMPLES = 2000


def read_attitude(rows: pd.DataFrame, columns: Columns, config: PoseConfig, coordinates: Coordinates) -> Attitude:
    """Return the angles that the table has, in degrees and railsky's conventions, keyed by `PoseLog` field."""
    if "qw" in columns:
        attitude = _read_quaternions(rows, columns, config, coordinates)
    else:
        attitude = {}
        for angle in ("roll", "pitch", "heading"):
            if angle in columns:
                attitude[f"{angle}_deg"] = values = read_angles_deg(rows, columns[angle], config.angle_unit)
                is_invalid = np.abs(values) > (36_000 if angle == "heading" else 360)
                reject_cells(rows, columns[angle], is_invalid, f"is not a {angle}", "Check angle_unit in [pose].")
    attitude = apply_conventions(attitude, config)
    north = config.heading_north or ("grid" if "grid" in columns.get("heading", "").casefold() else None)
    if north == "grid" and "heading_deg" in attitude:
        if coordinates.grid_north_deg is None:
            fix = "Set crs in [pose] so that its easting and northing are read, or export the true heading."
            raise InputError(config.file, "has a heading from grid north, but the grid is unknown.", fix)
        attitude["heading_deg"] = attitude["heading_deg"] + coordinates.grid_north_deg
    elif north is None and "heading_deg" in attitude and coordinates.grid_north_deg is not None:
        convergence_deg = float(np.nanmedian(coordinates.grid_north_deg))
        _reject_grid_heading(attitude["heading_deg"], coordinates, convergence_deg, config)
    return attitude


def apply_conventions(attitude: Attitude, config: PoseConfig) -> Attitude:
    """Apply the sign conventions and the heading offset in `config` to `attitude`."""
    is_negated = {
        "roll_deg": config.roll_sense == "left-down",
        "pitch_deg": config.pitch_sense == "nose-down",
        "heading_deg": config.heading_sense == "counter-clockwise",
    }
    offsets_deg = {"heading_deg": config.heading_offset_deg}
    return {name: (-1 if is_negated[name] else 1) * attitude[name] + offsets_deg.get(name, 0.0) for name in attitude}


def _read_quaternions(rows: pd.DataFrame, columns: Columns, config: PoseConfig, coordinates: Coordinates) -> Attitude:
    quaternions = np.stack([parse_numbers(rows, columns[part]) for part in QUATERNION], axis=-1)
    norm = np.sqrt(np.einsum("ij,ij->i", quaternions, quaternions))
    fix = "Check the columns qw, qx, qy and qz in [pose]."
    reject_cells(rows, columns["qw"], (np.abs(norm - 1) > 0.01) & (norm > 0), "is not part of a unit quaternion", fix)
    quaternions[~(norm > 0)] = np.nan
    frames = config.quaternion_frames or _infer_frames(quaternions, config, coordinates)
    return _convert_to_euler(quaternions, frames)


def _convert_to_euler(quaternions: FloatArray, frames: str) -> Attitude:
    """Convert (row, 4) quaternions to Euler angles. SciPy's `as_euler` rejects NaN and is too slow for long logs."""
    ned_from_world, body_from_vehicle = _FRAMES[frames]
    basis_change = (ned_from_world * Rotation.from_quat(np.eye(4)) * body_from_vehicle).as_quat()
    x, y, z, w = (quaternions @ basis_change).T
    return {
        "roll_deg": np.degrees(np.arctan2(2 * (w * x + y * z), w * w - x * x - y * y + z * z)),
        "pitch_deg": np.degrees(np.arcsin(np.clip(2 * (w * y - x * z) / (w * w + x * x + y * y + z * z), -1, 1))),
        "heading_deg": np.degrees(np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)),
    }


def _infer_frames(quaternions: FloatArray, config: PoseConfig, coordinates: Coordinates) -> str:
    """Return "ned-frd" if the course over ground excludes the other conventions; otherwise raise `InputError`."""
    indices, course_deg = _sample_courses(coordinates)
    matching = []
    for name in _FRAMES:
        residuals_deg = _compute_residuals_deg(_convert_to_euler(quaternions[indices], name)["heading_deg"], course_deg)
        if len(residuals_deg) and np.mean(np.abs(residuals_deg) < 10) > 0.8:
            matching.append(name)
    if matching == ["ned-frd"]:
        return "ned-frd"
    hint = f'The direction of travel fits "{matching[0]}".' if len(matching) == 1 else 'ROS uses "enu-flu".'
    fix = f'Add quaternion_frames = "ned-frd", "enu-flu" or "enu-rfu" to [pose]. {hint}'
    raise InputError(config.file, "has quaternions, but does not state their reference frames.", fix)


def _reject_grid_heading(
    heading_deg: FloatArray, coordinates: Coordinates, grid_north_deg: float, config: PoseConfig
) -> None:
    indices, course_deg = _sample_courses(coordinates)
    residuals_deg = _compute_residuals_deg(heading_deg[indices], course_deg)
    if abs(grid_north_deg) > 0.3 and len(residuals_deg) and abs(np.median(residuals_deg) / grid_north_deg + 1) < 0.5:
        cause = f"has a heading that fits grid north, which is {abs(grid_north_deg):.1f} degrees from true north here."
        raise InputError(config.file, cause, 'Add heading_north = "grid" to [pose], or "true" if that is what it is.')


def _sample_courses(coordinates: Coordinates) -> tuple[np.ndarray, FloatArray]:
    """Return the indices of evenly spaced rows in which the vehicle moves, and the course over ground there."""
    lat_deg, lon_deg, row_count = coordinates.lat_deg, coordinates.lon_deg, len(coordinates.lat_deg)
    stride = int(np.clip(row_count // 200, 1, 100))
    indices = np.unique(np.linspace(stride, row_count - 1 - stride, _MAX_COURSE_SAMPLES * (row_count > 2)).astype(int))
    north, east = (values[indices + stride] - values[indices - stride] for values in (lat_deg, lon_deg))
    cos_lat = np.cos(np.radians(lat_deg[indices]))
    east = east * cos_lat * (1 + 0.00674 * cos_lat**2)  # ratio of the ellipsoid's two radii of curvature
    is_moving = np.hypot(north, east) * _METRES_PER_DEGREE > 1
    return indices[is_moving], np.degrees(np.arctan2(east, north))[is_moving]


def _compute_residuals_deg(heading_deg: FloatArray, course_deg: FloatArray) -> FloatArray:
    """Return the finite differences between heading and course modulo 180 degrees, as either end may lead."""
    residuals_deg = (heading_deg - course_deg + 90) % 180 - 90
    return residuals_deg[np.isfinite(residuals_deg)]
