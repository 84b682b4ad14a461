"""Measures a camera's clock, mount and lens against masks from geodata along the same track."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from railsky.core.arrays import ByteArray, FloatArray
from railsky.geodesy.directions import convert_angles_to_enu, convert_enu_to_angles
from railsky.skymask.grid import SkyClass, compute_cell_directions_enu, find_grid_cell

MAX_MATCH_DISTANCE_M = 3.0
_MAX_CLOCK_OFFSET_S = 40.0
_CLOCK_STEP_S = 0.04
_MAX_CLOCK_SAMPLES = 600
_MIN_VARIATION = 0.03  # of the sky fraction
_MAX_CLOCK_COST = 0.55
_EXCLUDED_COST_RATIO = 1.7
_MAX_COST_EXCESS = 0.2
_COST_FLOOR = 0.01  # a smaller mismatch is the geodata's resolution
_MAX_MASK_MISMATCH = 0.15


@dataclass(frozen=True)
class Estimate:
    """The value of a parameter that fits best, and the range of those that the evidence does not exclude."""

    best: float
    minimum: float
    maximum: float
    cost: float  # of `best`

    def excludes(self, value: float, tolerance: float) -> bool:
        return not self.minimum - tolerance <= value <= self.maximum + tolerance


def _summarise_costs(values: FloatArray, costs: FloatArray) -> Estimate:
    possible = values[costs < min(_EXCLUDED_COST_RATIO * costs.min(), costs.min() + _MAX_COST_EXCESS) + _COST_FLOOR]
    return Estimate(float(values[costs.argmin()]), float(possible.min()), float(possible.max()), float(costs.min()))


def estimate_clock_offset_s(
    time_gps_s: FloatArray,
    sky_fraction: FloatArray,
    locate: Callable[[FloatArray], FloatArray],
    geodata: KDTree,
    geodata_sky_fraction: FloatArray,
) -> Estimate | None:
    """Return true minus stated time of one video, from its sky fraction; None without a convincing match.

    Args:
        time_gps_s, sky_fraction: Of the video's valid positions.
        locate: Returns the vehicle's ECEF position at given times.
        geodata: The ECEF positions to which `geodata_sky_fraction` belongs.
    """
    step = 1 + len(time_gps_s) // _MAX_CLOCK_SAMPLES
    time_gps_s, sky_fraction = time_gps_s[::step], sky_fraction[::step]
    offsets_s = np.arange(-_MAX_CLOCK_OFFSET_S, _MAX_CLOCK_OFFSET_S, _CLOCK_STEP_S)
    # One search along the path serves every offset.
    ticks_s = np.arange(time_gps_s[0] + offsets_s[0], time_gps_s[-1] + offsets_s[-1] + 1, _CLOCK_STEP_S)
    nearest = geodata.query(locate(ticks_s), distance_upper_bound=MAX_MATCH_DISTANCE_M)[1]
    first_ticks = np.round((time_gps_s - time_gps_s[0]) / _CLOCK_STEP_S).astype(int)
    expected = np.append(geodata_sky_fraction, np.nan)[nearest][first_ticks + np.arange(len(offsets_s))[:, None]]
    # The cost is the fraction of the video's variation that the geodata leaves unexplained. Where a shifted position
    # has no geodata, nothing is explained, so that a short overlap cannot win by chance.
    typical = float(np.median(sky_fraction))
    variation = np.abs(sky_fraction - typical).mean()
    costs = np.abs(sky_fraction - np.nan_to_num(expected, nan=typical)).mean(axis=1) / max(variation, _MIN_VARIATION)
    return (
        _summarise_costs(offsets_s, costs) if variation >= _MIN_VARIATION and costs.min() <= _MAX_CLOCK_COST else None
    )


def estimate_camera_errors(camera: ByteArray, geodata: ByteArray, bearing_deg: FloatArray) -> dict[str, Estimate]:
    """Return each error of the camera that, corrected alone, would make its masks match those of the geodata.

    The masks have the shape (position, 90, 360). The keys are "yaw", "pitch" and "roll" (stated minus true, in
    degrees), "lens" (the factor on angles from the zenith) and "mirroring" (1 if left and right are swapped).
    A parameter that gives no good match at any value is left out.
    """
    directions = compute_cell_directions_enu()[16::4, ::6].reshape(-1, 3)  # with north standing for forward
    azimuth_deg, elevation_deg = convert_enu_to_angles(directions)
    position_index, turn = np.arange(len(camera))[:, None], np.round(bearing_deg).astype(int)[:, None]

    def sample(masks: ByteArray, track_directions: FloatArray) -> ByteArray:
        rows, columns = find_grid_cell(track_directions)
        return masks[position_index, rows, (columns + turn) % masks.shape[2]]

    def rotate(axis: str, sign: int) -> Callable[[float], FloatArray]:
        return lambda angle_deg: Rotation.from_euler(axis, sign * angle_deg, degrees=True).apply(directions)

    expected, weights = sample(geodata, directions), np.cos(np.radians(elevation_deg))

    def compute_mismatch(track_directions: FloatArray) -> float:
        observed = sample(camera, track_directions)
        seen_weights = weights * ((observed != SkyClass.NOT_SEEN) & (expected != SkyClass.NOT_SEEN))
        differs = (observed == SkyClass.SKY) != (expected == SkyClass.SKY)
        totals = seen_weights.sum(axis=1)
        # The median over positions ignores those where something was built or felled.
        return float(
            np.median(np.where(totals > 0, (seen_weights * differs).sum(axis=1) / np.maximum(totals, 1e-9), 1))
        )

    tilts_deg = np.arange(-30.0, 31)
    searches: dict[str, tuple[FloatArray, Callable[[float], FloatArray]]] = {
        "yaw": (np.arange(-180.0, 180, 2), rotate("z", -1)),
        "pitch": (tilts_deg, rotate("x", 1)),
        "roll": (tilts_deg, rotate("y", 1)),
        "lens": (
            np.linspace(0.6, 1.5, 46),
            lambda factor: convert_angles_to_enu(azimuth_deg, 90 - (90 - elevation_deg) / factor),
        ),
        "mirroring": (np.array([0.0, 1]), lambda is_mirrored: directions * (1 - 2 * is_mirrored, 1, 1)),
    }
    costs = {
        name: np.array([compute_mismatch(transform(value)) for value in values])
        for name, (values, transform) in searches.items()
    }
    return {
        name: _summarise_costs(searches[name][0], cost)
        for name, cost in costs.items()
        if cost.min() <= _MAX_MASK_MISMATCH
    }
