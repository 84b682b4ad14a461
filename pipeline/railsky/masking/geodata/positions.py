"""The positions of a run from geodata: every metre of its route, or of its pose log."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from railsky.config.geodata import GeodataRunFile
from railsky.config.run_file import RunFile
from railsky.core.arrays import FloatArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.core.quality_flags import QualityFlag
from railsky.gnss.observations import Observations
from railsky.gnss.orbits import Orbits
from railsky.readers.geodata.route import RouteLine, read_route
from railsky.readers.gnss.observation_files import read_observations
from railsky.readers.gnss.orbit_files import read_orbits
from railsky.readers.pose.files import read_pose
from railsky.store.schema import Array, Arrays
from railsky.trajectory.motion import Trajectory, build_trajectory
from railsky.trajectory.plausibility import check_pose_plausibility
from railsky.trajectory.quality import detect_pose_faults

_ROUTE_REACH_M = 1.0
_ROUTE_SIGMA_M = 0.05  # the masks are computed on the line itself


@dataclass(frozen=True, eq=False)
class RunPositions:
    """The positions along each continuous line of a run, and what was read with them."""

    lines: list[Arrays]  # the planned arrays of the store; `HEIGHT_M` is NaN where none is given
    sigma_m: list[FloatArray]  # horizontal standard deviation, by line
    files: list[Path]
    findings: list[Finding]
    orbits: Orbits | None = None
    observations: Observations | None = None
    trajectory: Trajectory | None = None


def read_positions(run: GeodataRunFile) -> RunPositions:
    """Read the pose log of `run` with its orbits and observations or, without one, its route."""
    if run.pose:
        return _read_pose_positions(run)
    assert run.route
    lines = read_route(run.route.file)
    sigma_m = [np.full(len(line.distance_m), _ROUTE_SIGMA_M) for line in lines]
    return RunPositions([_convert_route_line(line) for line in lines], sigma_m, [run.route.file], [])


def _convert_route_line(line: RouteLine) -> Arrays:
    return _cast_arrays(
        {
            Array.TIME_GPS_S: np.nan,
            Array.DISTANCE_M: line.distance_m,
            Array.LAT_DEG: line.lat_deg,
            Array.LON_DEG: line.lon_deg,
            Array.HEIGHT_M: line.height_m,
            Array.BEARING_DEG: line.bearing_deg,
            Array.SPEED_M_S: np.nan,
            Array.REACH_M: _ROUTE_REACH_M,
        }
    )


def _cast_arrays(values: dict[Array, np.ndarray | float]) -> Arrays:
    # Masks from geodata are computed in east/north/up, so the vehicle's facing plays no part.
    defaults = {Array.PASS_INDEX: 0, Array.FACING_KNOWN: True, Array.POSE_FLAGS: 0, Array.HAS_ORBITS: False}
    count = np.size(values[Array.DISTANCE_M])
    return {array: np.broadcast_to(value, count).astype(array.dtype) for array, value in (defaults | values).items()}


def _read_pose_positions(run: GeodataRunFile) -> RunPositions:
    assert run.pose
    trajectory = build_trajectory(read_pose(run.pose))
    log, first_m = trajectory.log, trajectory.distance_m[0]
    if (length_m := trajectory.distance_m[-1] - first_m) < 1:
        raise InputError(log.path, "shows no travel.", "Give the log of a moving vehicle, or a [route].")
    distance_m = np.arange(0, length_m)
    time_gps_s = np.interp(first_m + distance_m, trajectory.distance_m, log.time_gps_s)
    findings = [check_pose_plausibility(cast(RunFile, run), trajectory, time_gps_s)]
    span_gps_s = log.time_gps_s[[0, -1]]
    orbits = read_orbits(run.orbits.files, *span_gps_s) if run.orbits.files else None
    observations = read_observations(run.observations.files, *span_gps_s) if run.observations.files else None
    poses, sigma_m = trajectory.interpolate_poses(time_gps_s), log.get_horizontal_sigma_m()
    arrays = _cast_arrays(
        {
            Array.TIME_GPS_S: time_gps_s,
            Array.DISTANCE_M: distance_m,
            Array.LAT_DEG: poses.lat_deg,
            Array.LON_DEG: poses.lon_deg,
            Array.HEIGHT_M: np.nan if log.height_m is None else poses.height_m,
            Array.BEARING_DEG: poses.course_deg,
            Array.SPEED_M_S: poses.speed_m_s,
            Array.REACH_M: 2 * np.interp(time_gps_s, log.time_gps_s, np.nan_to_num(sigma_m, posinf=1e6)),
            Array.PASS_INDEX: poses.pass_index,
            Array.POSE_FLAGS: detect_pose_faults(trajectory).get_flags(time_gps_s)
            & ~np.uint16(QualityFlag.POSE_ATTITUDE),
            Array.HAS_ORBITS: orbits.covers(time_gps_s) if orbits else False,
        }
    )
    notes = {
        "pose log": log.notes,
        "orbits": orbits.notes if orbits else (),
        "observations": observations.notes if observations else (),
    }
    findings += [Finding(check, "note", note) for check in notes for note in notes[check]]
    files = [run.pose.file, *log.sidecar_paths, *run.orbits.files, *run.observations.files]
    return RunPositions(
        [arrays], [np.interp(time_gps_s, log.time_gps_s, sigma_m)], files, findings, orbits, observations, trajectory
    )
