"""The sequence of checks that can reject a run before any mask is computed. `check` and `survey` share it."""

from railsky.alignment.check import check_alignment
from railsky.alignment.stored_bounds import interpolate_clock_bounds
from railsky.config.recipe import Recipe
from railsky.core.errors import ErrorCollector
from railsky.core.opencv_threads import limit_opencv_threads
from railsky.execution.runner import get_cpu_count
from railsky.masking.imagery.camera_poses import CheckedRecording
from railsky.masking.imagery.source import ImagerySource
from railsky.masking.source import MaskSource
from railsky.rating.positions import select_constellation
from railsky.readers.run.recording import Recording
from railsky.segmentation.segmenter import ModelCard
from railsky.track.map_matching.proximity import check_run_proximity
from railsky.track.network import Network
from railsky.trajectory.findings import describe_pose_limits
from railsky.trajectory.plausibility import check_pose_plausibility
from railsky.trajectory.quality import detect_pose_faults
from railsky.workflow.ranges import add_ranges_to_plan


@limit_opencv_threads()
def check_recording(recording: Recording, thread_count: int | None = None) -> CheckedRecording:
    """Check the pose log, then its alignment with the frames, on `thread_count` threads (default: one per core)."""
    trajectory, frames = recording.trajectory, recording.frame_plan
    plausibility = check_pose_plausibility(recording.run, trajectory, frames.time_gps_s)
    alignment = check_alignment(recording, thread_count or get_cpu_count())
    faults = detect_pose_faults(trajectory)
    limits = describe_pose_limits(trajectory, faults, frames.time_gps_s, alignment.facing)
    findings = (*recording.findings, plausibility, *alignment.findings, *limits)
    clock_error_s, sync_error_s = interpolate_clock_bounds(recording, alignment.clock_bounds)
    camera_bounds = alignment.camera_bounds.to_json()
    return CheckedRecording(recording, faults, alignment.facing, findings, clock_error_s, sync_error_s, camera_bounds)


def open_imagery(
    recording: Recording, card: ModelCard | None, recipe: Recipe, thread_count: int | None = None
) -> ImagerySource:
    """Check `recording` and return its mask source. Raises InputError if a check fails."""
    source = ImagerySource(check_recording(recording, thread_count), card, recipe.segmentation)
    receiver_inputs = recording.trajectory, recording.orbits, recording.observations
    source.plan = add_ranges_to_plan(source.plan, recording.run, *receiver_inputs)
    return source


def validate_source(source: MaskSource, recipe: Recipe, network: Network | None, errors: ErrorCollector) -> None:
    """Add to `errors` what would otherwise reject the run after its masks are computed."""
    with errors.collect():
        select_constellation(source.plan.attrs["constellation"], source.plan.provenance["source"], recipe)
    with errors.collect():
        if network:
            check_run_proximity([source.path], network)
