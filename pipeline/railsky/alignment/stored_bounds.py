"""Alignment bounds per position: as a run stores them, or derived from the findings of a run that predates them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from railsky.alignment.bounds import (
    MAX_PLAUSIBLE_DRIFT,
    MAX_VERIFIED_CLOCK_ERROR_S,
    UNBOUNDED_DEG,
    CameraBounds,
    ClockBounds,
)
from railsky.core.arrays import FloatArray, IntArray
from railsky.core.diagnostics import Finding
from railsky.readers.run.recording import Recording
from railsky.store.run import StoredRun
from railsky.store.schema import Array


@dataclass(frozen=True, eq=False)
class StoredBounds:
    """The alignment bounds of a run. Arrays have one entry per position along their last axis."""

    camera: CameraBounds
    clock_error_s: FloatArray  # (2, position): minimum and maximum of true minus stated time
    reach_m: FloatArray  # includes the clock bound if that is verified
    video_index: IntArray


def interpolate_clock_bounds(recording: Recording, bounds: Sequence[ClockBounds]) -> tuple[FloatArray, FloatArray]:
    """Evaluate the clock `bounds` of each video at its selected frames.

    Returns the minimum and maximum error, shape (2, position), and the error that counts towards `reach_m`, shape
    (position,): the bound if it is verified, otherwise the stated `sync_accuracy_s`.
    """
    frames = recording.frame_plan
    error_s = np.empty((2, len(frames.video_index)))
    for index, video_bounds in enumerate(bounds):
        rows = frames.video_index == index
        error_s[:, rows] = video_bounds.interpolate_error_s(frames.time_gps_s[rows])
    accuracy_s = np.array([video.config.sync_accuracy_s for video in recording.videos])[frames.video_index]
    bound_s = np.abs(error_s).max(axis=0)
    return error_s, np.where(bound_s <= accuracy_s + MAX_VERIFIED_CLOCK_ERROR_S, bound_s, accuracy_s)


def read_bounds(run: StoredRun) -> StoredBounds:
    """Return what the alignment checks demonstrated for `run`. Needs no video."""
    reach_m = run.read(Array.REACH_M).astype(float)
    if "alignment" not in run.attrs:
        findings = [Finding.from_json(stored) for stored in run.attrs["findings"]]
        return migrate_format_1_bounds(findings, run.read(Array.TIME_GPS_S), run.read(Array.SPEED_M_S), reach_m)
    clock_error_s = np.stack([run.read(Array.CLOCK_ERROR_MIN_S), run.read(Array.CLOCK_ERROR_MAX_S)]).astype(float)
    return StoredBounds(
        CameraBounds.from_json(run.attrs["alignment"]), clock_error_s, reach_m, run.read(Array.VIDEO_INDEX)
    )


def migrate_format_1_bounds(
    findings: list[Finding], time_gps_s: FloatArray, speed_m_s: FloatArray, reach_m: FloatArray
) -> StoredBounds:
    """Derive bounds from the messages that format 1 stored. What they do not state is unbounded.

    Format 1 does not record which file a position came from, so the worst file's clock bound applies to all. It has no
    check of lens or mask polarity. The arrays have shape (position,).
    """
    video_index = np.zeros(len(reach_m), np.int64)

    def select_findings(check: str) -> list[Finding]:
        return [finding for finding in findings if finding.check == check]

    def parse_bound(finding: Finding, pattern: str, unbounded: float) -> float:
        match = re.search(pattern, finding.message) if finding.outcome == "passed" else None
        return float(match[1]) if match else unbounded

    if any(finding.outcome == "skipped" for finding in select_findings("alignment")):
        return StoredBounds(CameraBounds(), np.zeros((2, len(reach_m))), reach_m, video_index)

    offsets_s, drifts_s = (
        [parse_bound(finding, r"with the pose log to within ([\d.]+) s", np.inf) for finding in select_findings(check)]
        for check in ("clock offset", "clock drift")
    )
    bound_s = max(offsets_s, default=np.inf)
    if np.isinf(drifts_s).any():
        bound_s += MAX_PLAUSIBLE_DRIFT * float(np.ptp(time_gps_s)) / 2
    bound_s = max([bound_s, *filter(np.isfinite, drifts_s)])
    mounts, mirrorings = select_findings("mount"), select_findings("mirroring")
    roll_deg, pitch_deg, yaw_deg = (
        max((parse_bound(finding, rf"(\d+)° in {axis}", UNBOUNDED_DEG) for finding in mounts), default=UNBOUNDED_DEG)
        for axis in ("roll", "pitch", "yaw")
    )
    is_uncalibrated = any(finding.message.startswith("The lens is not calibrated") for finding in findings)
    camera = CameraBounds(
        roll_deg,
        pitch_deg,
        yaw_deg,
        lens_deg=UNBOUNDED_DEG if is_uncalibrated else 0.0,
        mirroring_excluded=[finding.outcome for finding in mirrorings] == ["passed"],
        inversion_excluded=False,
    )
    # The stored reach includes sync_accuracy_s, which was not stored by itself and so cannot be subtracted.
    reach_m = reach_m + speed_m_s * (bound_s if np.isfinite(bound_s) else 0)
    return StoredBounds(camera, np.outer((-bound_s, bound_s), np.ones(len(reach_m))), reach_m, video_index)
