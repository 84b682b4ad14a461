"""Precise orbits in SP3, versions a to d."""

from functools import partial
from math import comb
from pathlib import Path

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.gnss.ephemerides import Ephemerides, OrbitSource, ParsedOrbits
from railsky.gnss.systems import SYSTEMS, describe_unread_satellites
from railsky.readers.gnss import fixed_width as columns
from railsky.readers.gnss.fixed_width import build_character_grid

_EPOCH_SPANS = ((3, 7), (8, 10), (11, 13), (14, 16), (17, 19), (20, 31))
_NODE_COUNT = 11
_MAX_STEP_S = 1800
# The 10th-order finite difference over a window detects outliers: under 200 m for a real orbit at 15-minute steps.
_DIFFERENCE_WEIGHTS = np.array([(-1) ** node * comb(_NODE_COUNT - 1, node) for node in range(_NODE_COUNT)], float)
_MAX_RESIDUAL_M = 2000


def read_sp3(path: Path, content: bytes) -> ParsedOrbits:
    """Parse the satellite positions in `content`, the bytes of `path`, for 11-point Lagrange interpolation."""
    lines = columns.split_lines(content)
    declared_system = next((line[9:12].decode("latin-1") for line in lines if line.startswith(b"%c")), "GPS")
    time_system = "GPS" if declared_system in ("ccc", "   ") else declared_system
    if time_system not in columns.TIME_SYSTEMS:
        raise InputError(path, f"states the unknown time system {declared_system!r}.", "Download or export it again.")
    grid = build_character_grid([line for line in lines if line.startswith((b"*", b"P"))], 46)
    is_epoch = grid[:, 0] == ord("*")
    epochs_s = np.append(np.nan, columns.parse_epochs_gps_s(grid[is_epoch], _EPOCH_SPANS, time_system))
    time_gps_s, grid = epochs_s[np.cumsum(is_epoch)[~is_epoch]], grid[~is_epoch]
    satellites = columns.parse_satellite_ids(grid[:, 1], grid[:, 2:4])
    positions_m = columns.parse_floats(grid[:, 4:46].reshape(-1, 3, 14)) * 1000
    is_readable = np.isfinite(time_gps_s) & np.isfinite(positions_m).all(axis=1) & (satellites != "")
    # SP3 writes an unknown position as zeros.
    rows = np.flatnonzero(is_readable & positions_m.any(axis=1) & np.isin(satellites.astype("U1"), list(SYSTEMS)))
    rows = rows[np.lexsort((time_gps_s[rows], satellites[rows]))]

    steps_s = np.diff(np.unique(epochs_s[np.isfinite(epochs_s)]))
    if len(steps_s) < _NODE_COUNT - 1 or np.median(steps_s) > _MAX_STEP_S:
        cause = f"has too few epochs to interpolate: it needs {_NODE_COUNT}, at most {_MAX_STEP_S // 60} minutes apart."
        raise InputError(path, cause, "Download the complete daily file.")
    ephemerides = _build_ephemerides(satellites[rows], time_gps_s[rows], positions_m[rows], float(np.median(steps_s)))
    has_eof = any(line.startswith(b"EOF") for line in lines[-10:])
    notes = () if has_eof else ("It has no EOF line, so it may be truncated.",)
    unread = describe_unread_satellites(np.setdiff1d(satellites, ephemerides.satellites).tolist())
    return ParsedOrbits([ephemerides], int((~is_readable).sum()) + len(rows) - len(ephemerides), (*notes, *unread))


def _build_ephemerides(
    satellites: np.ndarray, time_gps_s: FloatArray, positions_m: FloatArray, step_s: float
) -> Ephemerides:
    """Build a record for each position within a window of evenly spaced nodes that has no outlier."""
    count = len(satellites)
    is_contiguous = (satellites[1:] == satellites[:-1]) & (np.abs(np.diff(time_gps_s) - step_s) < 1e-3)
    arc_ids = np.cumsum(np.append(0, ~is_contiguous))[:count]
    window_starts = np.arange(max(count - _NODE_COUNT + 1, 0))
    residual_m = sum(weight * positions_m[window_starts + node] for node, weight in enumerate(_DIFFERENCE_WEIGHTS))
    is_valid_window = np.zeros(count + _NODE_COUNT, bool)
    threshold_m = _MAX_RESIDUAL_M * max(step_s / 900, 1) ** (_NODE_COUNT - 1)
    is_one_arc = arc_ids[window_starts] == arc_ids[window_starts + _NODE_COUNT - 1]
    is_valid_window[window_starts] = is_one_arc & (np.abs(residual_m).max(axis=1) < threshold_m)

    rows, node_indices = np.arange(count), np.full(count, -1)
    # The most central window is assigned last.
    for node in sorted(range(_NODE_COUNT), key=lambda node: -abs(node - _NODE_COUNT // 2)):
        node_indices[is_valid_window[rows - node]] = node
    values = np.column_stack([rows - node_indices, node_indices]).astype(float)
    propagate = partial(_interpolate_lagrange, positions_m, step_s)
    # A daily file ends one step before midnight, so records are valid for a full step.
    is_healthy = np.ones(count, bool)
    ephemerides = Ephemerides(OrbitSource.PRECISE, propagate, step_s, satellites, time_gps_s, is_healthy, values)
    return ephemerides.select(node_indices >= 0)


def _interpolate_lagrange(positions_m: FloatArray, step_s: float, values: FloatArray, age_s: FloatArray) -> FloatArray:
    """Barycentric Lagrange interpolation. `values` (n, 2) holds the window's first row and the record's node index."""
    window_starts = values[:, 0].astype(int)
    offsets = values[:, 1] + age_s / step_s - np.arange(_NODE_COUNT)[:, None]
    offsets[offsets == 0] = 1e-30
    weights = _DIFFERENCE_WEIGHTS[:, None] / offsets
    weights /= weights.sum(axis=0)
    result_m = np.zeros((len(window_starts), 3))
    for node, weight in enumerate(weights):
        result_m += weight[:, None] * positions_m.take(window_starts + node, axis=0)
    return result_m
