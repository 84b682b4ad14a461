"""The antenna's reference trajectory, and the checks that the ranges belong to it."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from railsky.camera.mount import compute_enu_from_vehicle
from railsky.config.recipe import SolutionSettings
from railsky.core.arrays import BoolArray, FloatArray
from railsky.core.errors import InputError
from railsky.geodesy.wgs84 import compute_enu_from_ecef, convert_geodetic_to_ecef
from railsky.gnss.broadcast_clocks import has_broadcast_clocks
from railsky.gnss.orbits import Orbits
from railsky.gnss.ranges import L5_HZ, RangeObservations
from railsky.gnss.systems import SYSTEMS, format_name_list
from railsky.receiver.residuals import AntennaStates, RangeResiduals, compute_range_residuals, remove_median_clocks
from railsky.receiver.solution import solve_positions
from railsky.trajectory.motion import Trajectory

_MAX_PROBE_EPOCHS = 2000
_PROBE_ELEVATION_MASK_DEG = 10
# Urban reflections put a standalone position some tens of metres off; a median beyond this is another vehicle or clock.
_MAX_MEDIAN_DISTANCE_M = 100.0
_MAX_POST_FIT_M = 1000.0
_TIME_OFFSETS_S = np.arange(-400, 401) / 10
_MIN_SPEED_M_S, _MIN_OFFSET_DISTANCE_M, _MIN_OFFSET_IMPROVEMENT = 2.0, 10.0, 3.0
_HEIGHT_WINDOW_S = 30.0
_MIN_HEIGHT_IMPROVEMENT = 1.3


class UnusableRangesError(InputError):
    """The ranges give no position at all. A survey can continue without them."""


class MeasuredRanges(NamedTuple):
    """The residuals of a run, and what was left out of them or assumed."""

    residuals: RangeResiduals
    reference_sigma_m: float | None  # the pose log's median horizontal standard deviation, if it states one
    notes: list[str]


def measure_ranges(
    source: Path,
    ranges: RangeObservations,
    orbits: Orbits,
    trajectory: Trajectory,
    lever_arm_m: tuple[float, float, float],
    is_pose_trusted: BoolArray,
    settings: SolutionSettings,
) -> MeasuredRanges:
    """Return the range residuals at the epochs that are `is_pose_trusted`.

    `lever_arm_m` is forward, right and down from the pose's reference point to the antenna. `settings` only weight the
    positions by which the ranges are checked against the trajectory. Errors name `source`.
    """
    if not has_broadcast_clocks(orbits):
        cause = "has no RINEX navigation file in [orbits], so the satellite clocks are unknown."
        raise UnusableRangesError(source, cause, "Add that day's broadcast navigation file to [orbits] files.")
    if not is_pose_trusted.any():
        cause = "has no observation epoch at which the pose log is valid and accurate."
        raise UnusableRangesError(source, cause, "Check [pose] file and time_scale, and the log's stated accuracy.")
    interpolate = partial(_interpolate_antenna, trajectory, lever_arm_m)
    step = -(-is_pose_trusted.sum() // _MAX_PROBE_EPOCHS)
    probe_ranges = ranges.select_epochs(np.flatnonzero(is_pose_trusted)[::step])
    probes = compute_range_residuals(probe_ranges, orbits, partial(interpolate, None))
    is_available = probes.elevation_deg > _PROBE_ELEVATION_MASK_DEG
    # Without fault exclusion, as a large offset of the whole trajectory distorts the linearised residuals.
    error_m = _solve_probes(source, probes, is_available, settings)
    _check_trajectory(source, trajectory, probes, error_m)

    notes = list(ranges.notes)
    correction = _estimate_height_correction(trajectory, probes, is_available, error_m[:, 2], notes)
    residuals = compute_range_residuals(ranges.select_epochs(is_pose_trusted), orbits, partial(interpolate, correction))
    if dropped_count := int((~is_pose_trusted).sum()):
        notes.append(f"Epochs left out, as the pose is missing or inaccurate: {dropped_count}.")
    has_range = dict(zip(residuals.satellites, np.isfinite(residuals.residual_m).any(axis=0), strict=True))
    if unused := [name for name in ranges.satellites if not has_range.get(name)]:
        lacks = "a current, healthy broadcast record" + " or a second frequency" * residuals.is_dual_frequency
        notes.append(f"Satellites left out, as they lack {lacks}: {format_name_list(unused)}.")
    if not residuals.is_dual_frequency and orbits.ionosphere is None:
        notes.append("The navigation files have no GPS ionosphere coefficients, so the night-time delay is assumed.")
    signals = {system: each[: 1 + residuals.is_dual_frequency] for system, each in ranges.signals.items()}
    if "G" in signals and signals["G"][-1].frequency_hz == L5_HZ:
        notes.append("GPS L5 is used without its inter-signal corrections, which count as range error.")
    used = [system for system in SYSTEMS if any(name[0] == system and has_range[name] for name in has_range)]
    codes = (f"{SYSTEMS[system]} {'/'.join(signal.code for signal in signals[system])}" for system in used)
    sigma_m = trajectory.log.get_horizontal_sigma_m()
    median_sigma_m = float(np.median(sigma_m[np.isfinite(sigma_m)])) if np.isfinite(sigma_m).any() else None
    return MeasuredRanges(residuals, median_sigma_m, [f"Signals: {', '.join(codes)}.", *notes])


def _interpolate_antenna(
    trajectory: Trajectory,
    lever_arm_m: tuple[float, float, float],
    height_correction: tuple[FloatArray, FloatArray] | None,
    time_gps_s: FloatArray,
) -> AntennaStates:
    poses = trajectory.interpolate_poses(time_gps_s)
    height_m = poses.height_m + (np.interp(time_gps_s, *height_correction) if height_correction else 0)
    # Without a logged heading the vehicle faces along its first pass, and so against its course after a reversal.
    heading_deg = poses.heading_deg + 180 * poses.pass_index * (not trajectory.has_heading)
    offset_enu_m = compute_enu_from_vehicle(heading_deg, poses.pitch_deg, poses.roll_deg) @ np.array(lever_arm_m)
    return AntennaStates(poses.lat_deg, poses.lon_deg, height_m, offset_enu_m, poses.course_deg)


def _solve_probes(
    source: Path, probes: RangeResiduals, is_available: BoolArray, settings: SolutionSettings
) -> FloatArray:
    """Return the position errors (epoch, 3), after checking that the ranges agree on any position at all."""
    fix = "Check that the observation and navigation files are of the same day and hold the receiver's raw ranges."
    is_solved = np.zeros(1, bool)
    if probes.satellites:
        solutions = solve_positions(probes, is_available, settings.model_copy(update={"constrained_to_track": False}))
        is_solved = np.isfinite(solutions.error_m[:, 0])
    if not is_solved.any():
        cause = "has no epoch with enough pseudoranges and broadcast records for a position."
        raise UnusableRangesError(source, cause, fix)
    if not (post_fit_m := float(np.median(solutions.max_post_fit_m[is_solved]))) < _MAX_POST_FIT_M:
        cause = f"has pseudoranges that fit no position near the trajectory (residuals of {post_fit_m / 1000:,.0f} km)."
        raise UnusableRangesError(source, cause, fix)
    return solutions.error_m


def _check_trajectory(source: Path, trajectory: Trajectory, probes: RangeResiduals, error_m: FloatArray) -> None:
    """Reject ranges that follow the trajectory at another time, or not at all."""
    is_solved = np.isfinite(error_m[:, 0])
    time_gps_s, (forward_m, left_m, _) = probes.time_gps_s[is_solved], error_m[is_solved].T
    poses = trajectory.interpolate_poses(time_gps_s)
    # As complex numbers north + i east, in which a bearing is an argument.
    error_north_east_m = (forward_m - 1j * left_m) * np.exp(1j * np.radians(poses.course_deg))
    enu_axes = compute_enu_from_ecef(poses.lat_deg, poses.lon_deg)
    solved_ecef_m = convert_geodetic_to_ecef(poses.lat_deg, poses.lon_deg)
    solved_ecef_m += (
        error_north_east_m.imag[:, None] * enu_axes[:, 0] + error_north_east_m.real[:, None] * enu_axes[:, 1]
    )

    if (is_moving := poses.speed_m_s > _MIN_SPEED_M_S).sum() >= 10:
        shifted_gps_s = time_gps_s[is_moving] + _TIME_OFFSETS_S[:, None]
        shifted_m = np.stack(
            [np.interp(shifted_gps_s, trajectory.log.time_gps_s, axis) for axis in trajectory.ecef_m.T]
        )
        distances_m = np.linalg.norm(shifted_m - solved_ecef_m[is_moving].T[:, None], axis=0)
        median_m = np.median(distances_m, axis=1)
        stated_m, best = median_m[len(median_m) // 2], median_m.argmin()
        if stated_m > max(_MIN_OFFSET_DISTANCE_M, _MIN_OFFSET_IMPROVEMENT * median_m[best]):
            raise InputError(
                source,
                f"has ranges that are {stated_m:.0f} m from the pose log's trajectory, but {median_m[best]:.1f} m if "
                f"{-_TIME_OFFSETS_S[best]:+.1f} s is added to the log's times.",
                "Correct the log's times or [pose] time_scale: GPS time is 18 s ahead of UTC. If the antenna is that "
                "far along the train instead, give [observations] lever_arm_m.",
            )
    if (distance_m := float(np.median(np.abs(error_north_east_m)))) > _MAX_MEDIAN_DISTANCE_M:
        raise InputError(
            source,
            f"has ranges that put the antenna a median of {distance_m:,.0f} m from the pose log's trajectory.",
            "List the observations of the receiver on this vehicle, not of a base station or another run, "
            "and check the pose log's times and datum.",
        )


def _estimate_height_correction(
    trajectory: Trajectory, probes: RangeResiduals, is_available: BoolArray, up_error_m: FloatArray, notes: list[str]
) -> tuple[FloatArray, FloatArray] | None:
    """Return times and heights to add to a log that has none or non-ellipsoidal ones, and say so in `notes`."""
    is_solved = np.isfinite(up_error_m)
    time_gps_s, up_error_m = probes.time_gps_s[is_solved], up_error_m[is_solved]
    if trajectory.log.height_m is None:
        notes.append(
            "The pose log has no heights, so they are estimated from the ranges, which hides some range error."
        )
        starts = np.flatnonzero(np.diff(time_gps_s // _HEIGHT_WINDOW_S, prepend=-1))[1:]
        times_s, heights_m = ([np.median(part) for part in np.split(each, starts)] for each in (time_gps_s, up_error_m))
        return np.array(times_s), np.array(heights_m)
    offset_m = float(np.median(up_error_m))
    shifted_m = probes.residual_m + offset_m * np.sin(np.radians(probes.elevation_deg))
    centred_m = (remove_median_clocks(each, probes.systems, is_available) for each in (probes.residual_m, shifted_m))
    before_m, after_m = (np.nanmean(np.abs(each[is_available])) for each in centred_m)
    if before_m <= _MIN_HEIGHT_IMPROVEMENT * after_m:
        return None
    notes.append(
        f"The ranges show the antenna {offset_m:+.1f} m from the stated ellipsoidal height, which is corrected."
    )
    return time_gps_s[:1], np.array([offset_m])
