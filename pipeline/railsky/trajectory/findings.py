"""Notes on how the quality of a pose log limits a survey."""

from collections.abc import Collection

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.core.diagnostics import Finding
from railsky.core.quality_flags import describe_flags
from railsky.trajectory.motion import Trajectory
from railsky.trajectory.quality import PoseFaults


def describe_pose_limits(
    trajectory: Trajectory, faults: PoseFaults, time_gps_s: FloatArray, passes_with_facing: Collection[int]
) -> list[Finding]:
    """Return findings on the positions at `time_gps_s` that are flagged, or that lack tilt or facing."""
    findings = []
    for flags, count in zip(*np.unique(faults.get_flags(time_gps_s), return_counts=True), strict=True):
        if flags:
            message = f"{count:,} of {len(time_gps_s):,} positions are no evidence: {describe_flags(int(flags))}."
            findings.append(Finding("pose quality", "note", message))
    if not trajectory.has_tilt:
        message = "The pose log has no roll and pitch. They are taken as zero, and the edge margin is widened for cant."
        findings.append(Finding("attitude", "note", message))
    if not trajectory.has_heading and set(trajectory.interpolate_poses(time_gps_s).pass_index) - {*passes_with_facing}:
        message = "Where the pictures do not show which way the vehicle faced, both are rated and the worse is kept."
        findings.append(Finding("facing", "no evidence", message))
    return findings
