"""Checks a stored camera run against the stored geodata runs on the same track."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from railsky.alignment.geodata_match import (
    MAX_MATCH_DISTANCE_M,
    Estimate,
    estimate_camera_errors,
    estimate_clock_offset_s,
)
from railsky.alignment.stored_bounds import read_bounds
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.core.diagnostics import Finding
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT
from railsky.store.run import StoredRun
from railsky.store.schema import Array

CONTRADICTION_REASON = "the video does not fit the geodata: its clock, mount or lens is wrong"
_MIN_POSITIONS = 30
_MASK_SAMPLES = 60
_GEODATA_ACCURACY_M = 2.0
_INFORMATIVE_SKY_FRACTIONS = (0.15, 0.85)
# The check, the value without an error, the tolerance, and a template for the value.
_PARAMETERS = {
    "yaw": ("mount", 0.0, 5.0, "an error of {:+.0f}° in yaw"),
    "pitch": ("mount", 0.0, 4.0, "an error of {:+.0f}° in pitch"),
    "roll": ("mount", 0.0, 4.0, "an error of {:+.0f}° in roll"),
    "mirroring": ("mount", 0.0, 0.0, "left and right swapped"),
    "lens": ("lens", 1.0, 0.08, "angles from the zenith multiplied by {:.2f}"),
}


class MaskIndex:
    """Finds the masks of selected positions of several runs by location."""

    def __init__(self, runs: Sequence[StoredRun], is_selected: Sequence[BoolArray]) -> None:
        self._runs, self._is_selected = runs, np.concatenate(is_selected)
        self._run_indices = np.repeat(np.arange(len(runs)), [len(rows) for rows in is_selected])[self._is_selected]
        self._rows = np.concatenate([np.flatnonzero(rows) for rows in is_selected])
        self.tree = KDTree(np.concatenate([read_ecef_m(run) for run in runs])[self._is_selected])

    def select(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Return the entries of the selected positions, in the order of `tree`, from one array per run."""
        return np.concatenate(values)[self._is_selected]

    def read_masks(self, indices: IntArray) -> ByteArray:
        """Return the masks at `indices` into `tree`, shape (index, 90, 360)."""
        masks = np.empty((len(indices), ROW_COUNT, COLUMN_COUNT), np.uint8)
        for run_index in np.unique(self._run_indices[indices]):
            is_own = self._run_indices[indices] == run_index
            masks[is_own] = self._runs[run_index].read(Array.MASK, self._rows[indices[is_own]])
        return masks


def read_ecef_m(run: StoredRun) -> FloatArray:
    """Return the positions of `run` on the ellipsoid, shape (position, 3)."""
    return convert_geodetic_to_ecef(run.read(Array.LAT_DEG), run.read(Array.LON_DEG))


@dataclass(frozen=True, eq=False)
class GeodataCheck:
    """What the geodata shows about a camera run."""

    clock_error_s: FloatArray  # (2, position): bounds of true minus stated time; infinite without evidence
    is_contradicted: BoolArray  # (position,)
    findings: tuple[Finding, ...]


def check_against_geodata(
    run: StoredRun, sky_fraction: FloatArray, geodata: MaskIndex, geodata_sky_fraction: FloatArray
) -> GeodataCheck:
    """Compare the clock of each video of `run`, then its mount and lens, with `geodata`.

    `sky_fraction` is NaN at the invalid positions of `run`. `geodata_sky_fraction` follows `geodata.tree`.
    """
    bounds, time_gps_s, ecef_m = read_bounds(run), run.read(Array.TIME_GPS_S), read_ecef_m(run)
    distance_m, nearest = geodata.tree.query(ecef_m, distance_upper_bound=MAX_MATCH_DISTANCE_M)
    is_matched = np.isfinite(distance_m) & np.isfinite(sky_fraction)
    error_s, is_contradicted = np.outer((-np.inf, np.inf), np.ones(len(ecef_m))), np.zeros(len(ecef_m), bool)
    findings = []

    def locate(times_s: FloatArray) -> FloatArray:
        # Outside the run the origin stands in, which matches nothing.
        return np.column_stack([np.interp(times_s, time_gps_s, axis, left=0, right=0) for axis in ecef_m.T])

    for video in np.unique(bounds.video_index):
        rows = bounds.video_index == video
        if (used := rows & is_matched).sum() < _MIN_POSITIONS:
            continue
        offset = estimate_clock_offset_s(
            time_gps_s[used], sky_fraction[used], locate, geodata.tree, geodata_sky_fraction
        )
        if offset is None:
            continue
        speed_m_s = max(float(np.median(run.read(Array.SPEED_M_S)[used])), 1.0)
        tolerance_s = _GEODATA_ACCURACY_M / speed_m_s
        message = f"Video {video + 1} fits the geodata if its true time is the stated one plus {offset.best:+.2f} s"
        if offset.excludes(0, tolerance_s + float(np.median(bounds.reach_m[used])) / speed_m_s):
            is_contradicted |= rows
            findings.append(
                Finding("clock against geodata", "note", f"{message}. Correct `start`; until then it is no evidence.")
            )
        else:
            error_s[:, rows] = [[offset.minimum - tolerance_s], [offset.maximum + tolerance_s]]
            message += f" ({offset.minimum:+.2f} to {offset.maximum:+.2f} s)."
            findings.append(Finding("clock against geodata", "passed", message))

    lowest, highest = _INFORMATIVE_SKY_FRACTIONS
    expected = np.append(geodata_sky_fraction, np.nan)[nearest]
    rows = np.flatnonzero(is_matched & ~is_contradicted & (expected > lowest) & (expected < highest))
    if len(rows) >= _MIN_POSITIONS:
        rows = rows[:: 1 + len(rows) // _MASK_SAMPLES]
        masks = run.read(Array.MASK, rows), geodata.read_masks(nearest[rows])
        estimates = estimate_camera_errors(*masks, run.read(Array.BEARING_DEG, rows))
        has_error, camera_findings = _evaluate_camera_errors(estimates)
        is_contradicted |= has_error
        findings += camera_findings
    return GeodataCheck(error_s, is_contradicted, tuple(findings))


def _evaluate_camera_errors(estimates: dict[str, Estimate]) -> tuple[bool, list[Finding]]:
    excluded = [name for name, estimate in estimates.items() if estimate.excludes(*_PARAMETERS[name][1:3])]
    if excluded:
        name = min(excluded, key=lambda name: estimates[name].cost)
        check, _, _, template = _PARAMETERS[name]
        message = f"The masks fit the geodata only with {template.format(estimates[name].best)}."
        return True, [
            Finding(
                f"{check} against geodata", "note", f"{message} Correct [camera]; until then the run is no evidence."
            )
        ]

    def is_narrow(name: str) -> bool:
        return estimates[name].maximum - estimates[name].minimum <= 5 * _PARAMETERS[name][2]

    findings = []
    for check, names, number_format in (("mount", ("yaw", "pitch", "roll"), "+.0f"), ("lens", ("lens",), ".2f")):
        if all(name in estimates and is_narrow(name) for name in names):
            ranges = (
                f"{name} {estimates[name].minimum:{number_format}} to {estimates[name].maximum:{number_format}}"
                for name in names
            )
            unit = "degrees of error" if check == "mount" else "times the stated angles"
            findings.append(
                Finding(
                    f"{check} against geodata", "passed", f"The masks fit the geodata with {', '.join(ranges)} {unit}."
                )
            )
    return False, findings
