"""Checks the clock, mount and lens of a run against its video. docs/alignment.md gives the method."""

from dataclasses import dataclass, replace

import numpy as np

from railsky.alignment.bounds import CameraBounds, ClockBounds
from railsky.alignment.extrinsics.attitude_check import evaluate_attitude
from railsky.alignment.extrinsics.directions import concatenate_rays, estimate_travel_axis
from railsky.alignment.extrinsics.lens_check import check_lens
from railsky.alignment.extrinsics.mount_check import compute_mount_bounds_deg, evaluate_mount
from railsky.alignment.extrinsics.mount_stability import check_mount_stability
from railsky.alignment.extrinsics.stabilisation_check import add_mount_errors, check_stabilisation
from railsky.alignment.joint_solution import AlignmentSolution, solve_alignment
from railsky.alignment.mask_polarity import check_polarity
from railsky.alignment.rotation_comparison import has_logged_sway
from railsky.alignment.time_sync.clock_check import compute_clock_bounds, evaluate_clock
from railsky.alignment.time_sync.clock_fit import ClockFit
from railsky.alignment.time_sync.offset_search import MAX_INDEPENDENT_ROTATIONS
from railsky.alignment.time_sync.stop_fit import find_stop_events, fit_stops, select_stop_frames
from railsky.alignment.time_sync.sun_check import evaluate_sun
from railsky.alignment.visual_odometry.frame_selection import select_frames, select_sway_frames
from railsky.alignment.visual_odometry.measurements import RelativeRotations, VideoMeasurements, VisualOdometer
from railsky.alignment.visual_odometry.stereographic import build_remap
from railsky.core.arrays import FloatArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import ErrorCollector
from railsky.readers.run.recording import Recording

_MAX_CLOCK_SIGMA_S, _NO_FIT_SIGMA_S = 0.1, 100.0  # clock sigmas; above the first, an error of 0.5 s would pass


@dataclass(frozen=True)
class AlignmentResult:
    """Findings for the outputs, and the bounds that the rating applies."""

    findings: tuple[Finding, ...]
    # For a log without heading, by pass: 1 if the vehicle faces its course, -1 if not. Undecided passes are left out.
    facing: dict[int, int]
    clock_bounds: tuple[ClockBounds, ...]  # by video file
    camera_bounds: CameraBounds


def check_alignment(recording: Recording, threads: int = 1) -> AlignmentResult:
    """Return the errors of clock, mount and lens that the video does not exclude.

    Raises:
        InputError: The video contradicts the stated values. The message gives those that fit.
    """
    if not recording.run.checks.alignment:
        message = "Clock and mount were not checked against the pictures, because run.toml says alignment = false."
        clock_bounds = tuple(ClockBounds.from_accuracy(video.config.sync_accuracy_s) for video in recording.videos)
        return AlignmentResult((Finding("alignment", "skipped", message),), {}, clock_bounds, CameraBounds())
    remap, up_camera = build_remap(recording.camera), -recording.camera.vehicle_from_camera[2]
    odometer = VisualOdometer(remap, up_camera, threads)
    selections = select_frames(recording.videos, recording.trajectory)
    measurements = list(map(odometer.measure_video, recording.videos, selections, strict=True))
    polarities = [
        check_polarity(video.config, m.images.values(), remap, up_camera)
        for video, m in zip(recording.videos, measurements, strict=True)
        if video.config.content == "sky-mask"
    ]
    solution = _solve_with_fallbacks(recording, odometer, measurements)
    stabilisation_findings, added_errors = check_stabilisation(recording, solution, [m.travel for m in measurements])
    # A wrong lens distorts every angle, so it is rejected before attitude and mount are evaluated.
    lens_findings, lens_deg = check_lens(recording, remap, measurements, solution, threads)
    roll_deg, pitch_deg, yaw_deg = compute_mount_bounds_deg(solution, recording.camera.vehicle_from_camera)
    inversion_excluded = all(finding.outcome == "passed" for finding in polarities)
    bounds = CameraBounds(roll_deg, pitch_deg, yaw_deg, lens_deg, solution.handedness_known, inversion_excluded)
    return AlignmentResult(
        (*_evaluate_solution(recording, solution), *stabilisation_findings, *lens_findings, *polarities),
        {} if recording.trajectory.has_heading else solution.directions.facing,
        tuple(map(compute_clock_bounds, recording.videos, solution.clocks, strict=True)),
        add_mount_errors(bounds, added_errors),
    )


def _solve_with_fallbacks(
    recording: Recording, odometer: VisualOdometer, measurements: list[VideoMeasurements]
) -> AlignmentSolution:
    """Solve from far-field rotation, then try costlier measurements for the files whose clock stays uncertain."""
    videos, trajectory, stated = recording.videos, recording.trajectory, recording.camera.vehicle_from_camera
    solution = solve_alignment(measurements, trajectory, stated)
    axis = estimate_travel_axis(concatenate_rays([m.travel for m in measurements]))

    def remeasure_without_static_pattern(index: int) -> RelativeRotations | None:
        return None if solution.clocks[index] else odometer.remeasure_without_static_pattern(measurements[index])

    def measure_sway(index: int) -> RelativeRotations | None:
        video = videos[index]
        if axis is None or not has_logged_sway(trajectory, video.time_gps_s):
            return None
        batches = select_sway_frames(video.time_gps_s, measurements[index].travel.time_gps_s)
        return odometer.measure_rotation_differences(video, batches, axis, min_count=MAX_INDEPENDENT_ROTATIONS)

    for measure in (remeasure_without_static_pattern, measure_sway):
        remeasured = {index: rotations for index in _find_uncertain_files(solution) if (rotations := measure(index))}
        if remeasured:
            others = [replace(m, rotations=remeasured.get(index, m.rotations)) for index, m in enumerate(measurements)]
            other = solve_alignment(others, trajectory, stated)
            if _compute_clock_sigmas_s(other).sum() < _compute_clock_sigmas_s(solution).sum():
                measurements, solution = others, other

    clocks = list(solution.clocks)
    for index in _find_uncertain_files(solution):
        if events := find_stop_events(videos[index].time_gps_s, trajectory):
            flow = odometer.measure_flow(videos[index], select_stop_frames(events, videos[index].time_gps_s))
            clocks[index] = fit_stops(flow, events, trajectory) or clocks[index]
    return replace(solution, clocks=tuple(clocks))


def _compute_clock_sigmas_s(solution: AlignmentSolution) -> FloatArray:
    return np.array(list(map(_compute_clock_sigma_s, solution.clocks, solution.rotations, strict=False)))


def _compute_clock_sigma_s(clock: ClockFit | None, rotations: RelativeRotations) -> float:
    if clock is None:
        return _NO_FIT_SIGMA_S
    # An error measured only from edges needs confirmation by another method before the run is rejected.
    error_s = clock.best_model.compute_error_s(rotations.start_gps_s)
    is_unconfirmed = rotations.is_edge_dominated and np.abs(error_s).max() > _MAX_CLOCK_SIGMA_S
    # Drift is rated as possible too, so the least certain measured time counts.
    model = clock.with_drift or clock.offset_only
    sigma_s = model.compute_sigma_s(rotations.start_gps_s).max(initial=clock.offset_only.sigma_s)
    return max(float(sigma_s), 2 * _MAX_CLOCK_SIGMA_S * (is_unconfirmed or clock.second_peak_s is not None))


def _find_uncertain_files(solution: AlignmentSolution) -> list[int]:
    return np.flatnonzero(_compute_clock_sigmas_s(solution) > _MAX_CLOCK_SIGMA_S).tolist()


def _evaluate_solution(recording: Recording, solution: AlignmentSolution) -> list[Finding]:
    run, trajectory, stated = recording.run, recording.trajectory, recording.camera.vehicle_from_camera
    evaluate_attitude(run, solution, stated)  # first, because wrong attitude invalidates every other suggested fix
    check_mount_stability(run, solution)
    findings: list[Finding] = []
    errors = ErrorCollector()
    for video, clock in zip(recording.videos, solution.clocks, strict=True):
        with errors.collect():
            max_speed_m_s = float(np.max(trajectory.interpolate_poses(video.time_gps_s[::30]).speed_m_s))
            findings += evaluate_clock(video, clock, max_speed_m_s)
    with errors.collect():
        findings += evaluate_mount(run, solution, stated)
    with errors.collect():
        findings += evaluate_sun(run, solution.directions.sun_track)
    errors.raise_if_errors()
    return findings
