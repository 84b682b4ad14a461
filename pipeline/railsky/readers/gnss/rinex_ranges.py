"""Pseudoranges and carrier phases from RINEX observation files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from railsky.core.errors import InputError
from railsky.gnss.ranges import (
    B1I_HZ,
    B3I_HZ,
    E5B_HZ,
    L1_HZ,
    L2_HZ,
    L5_HZ,
    SPEED_OF_LIGHT_M_S,
    RangeObservations,
    Signal,
)
from railsky.gnss.systems import SYSTEMS
from railsky.readers.gnss.rinex_observations import ObservationTable, RecordGroup


def _list_signals(codes: str, frequency_hz: float) -> list[Signal]:
    return [Signal(code, frequency_hz) for code in codes.split()]


# The primary and the secondary candidates, best first: the signals whose group delays the legacy messages carry.
# GLONASS is missing because its receivers have uncalibrated code biases of metres between the frequency channels.
_CANDIDATES = {
    "G": (
        _list_signals("C1C C1W C1P C1X C1L C1S C1 P1", L1_HZ),
        _list_signals("C2W C2P C2L C2X C2S C2D P2 C2", L2_HZ) + _list_signals("C5Q C5X C5I C5", L5_HZ),
    ),
    "E": (
        _list_signals("C1C C1X C1B C1", L1_HZ),
        _list_signals("C5Q C5X C5I C5", L5_HZ) + _list_signals("C7Q C7X C7I C7", E5B_HZ),
    ),
    "C": (
        _list_signals("C2I C2X C2Q C1I C2", B1I_HZ),
        _list_signals("C6I C6X C6Q C6", B3I_HZ) + _list_signals("C7I C7X C7Q C7", E5B_HZ),
    ),
}
_MIN_COVERAGE = 0.8  # of the most frequent candidate, for a better one to be selected instead
_PSEUDORANGE_LIMITS_M = (1e6, 1e8)  # wide enough for a receiver clock that is tens of milliseconds off


def read_ranges(table: ObservationTable, preferred: dict[str, tuple[Signal, ...]]) -> RangeObservations | None:
    """Return the ranges in `table`, or None if it has none of GPS, Galileo or BeiDou.

    All satellites of a system use the same signals, so that the receiver's biases are common to them. Those of
    `preferred` are selected wherever the file has them.
    """
    groups = {system: [group for group in table.groups if group.system == system] for system in _CANDIDATES}
    signals = {system: _select_signals(system, groups[system], preferred.get(system, ())) for system in groups}
    signals = {system: selected for system, selected in signals.items() if selected}
    if not signals:
        return None
    satellites = np.unique(table.satellite[np.isin(table.satellite.astype("U1"), list(signals))])
    shape = (len(table.time_gps_s), len(satellites), 2)
    pseudorange_m, carrier_phase_m, has_lost_lock = (
        np.full(shape, np.nan),
        np.full(shape, np.nan),
        np.zeros(shape, bool),
    )
    damaged_count = 0
    for system, selected in signals.items():
        for group in groups[system]:
            for band, (code, frequency_hz) in enumerate(selected):
                for target, observation_type in ((pseudorange_m, code), (carrier_phase_m, f"L{code[1:]}")):
                    if observation_type not in group.types:
                        continue
                    rows, values, is_slipped = group.parse_column(observation_type)
                    cells = table.epoch_index[rows], satellites.searchsorted(table.satellite[rows]), band
                    if target is carrier_phase_m:
                        values, has_lost_lock[cells] = values * SPEED_OF_LIGHT_M_S / frequency_hz, is_slipped
                    else:
                        is_possible = (values > _PSEUDORANGE_LIMITS_M[0]) & (values < _PSEUDORANGE_LIMITS_M[1])
                        values[~is_possible & (values != 0)] = np.nan
                    damaged_count += int(np.isnan(values).sum())
                    target[cells] = np.where(values == 0, np.nan, values)  # RINEX allows 0 for "missing"

    is_intact = np.isfinite(table.time_gps_s)
    if not is_intact.any():
        return None
    notes = [f"Damaged pseudoranges and carrier phases skipped: {damaged_count}."] if damaged_count else []
    measurements = pseudorange_m[is_intact], carrier_phase_m[is_intact], has_lost_lock[is_intact]
    notes = [f"{table.path.name}: {note}" for note in notes]
    return RangeObservations(
        table.time_gps_s[is_intact], tuple(satellites.tolist()), signals, *measurements, notes=tuple(notes)
    )


def merge_ranges(files: Mapping[Path, RangeObservations], start_gps_s: float, end_gps_s: float) -> RangeObservations:
    """Return the epochs from `start_gps_s` to `end_gps_s` of all `files`; the first wins where they overlap."""
    time_gps_s = np.unique(np.concatenate([ranges.time_gps_s for ranges in files.values()]))
    time_gps_s = time_gps_s[(time_gps_s >= start_gps_s) & (time_gps_s <= end_gps_s)]
    satellites = np.unique([name for ranges in files.values() for name in ranges.satellites])
    shape = (len(time_gps_s), len(satellites), 2)
    merged = np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, bool)
    signals: dict[str, tuple[Signal, ...]] = {}
    for path, ranges in reversed(list(files.items())):
        for system, selected in ranges.signals.items():
            if signals.setdefault(system, selected) != selected:
                codes, other = ("/".join(signal.code for signal in each) for each in (selected, signals[system]))
                cause = f"has the {SYSTEMS[system]} signals {codes}, but another observation file has {other}."
                raise InputError(path, cause, "List only files of one receiver and one configuration.")
        is_kept = (ranges.time_gps_s >= start_gps_s) & (ranges.time_gps_s <= end_gps_s)
        cells = np.ix_(time_gps_s.searchsorted(ranges.time_gps_s[is_kept]), satellites.searchsorted(ranges.satellites))
        for target, values in zip(
            merged, (ranges.pseudorange_m, ranges.carrier_phase_m, ranges.has_lost_lock), strict=True
        ):
            target[cells] = values[is_kept]
    notes = tuple(note for ranges in files.values() for note in ranges.notes)
    return RangeObservations(time_gps_s, tuple(satellites.tolist()), signals, *merged, notes=notes)


def _select_signals(system: str, groups: Sequence[RecordGroup], preferred: tuple[Signal, ...]) -> tuple[Signal, ...]:
    """Return the primary and, if there is one, the secondary signal; () without a primary one."""
    selected = []
    for candidates in _CANDIDATES[system]:
        counts = {signal: sum(group.count_values(signal.code) for group in groups) for signal in candidates}
        if not any(counts.values()):
            break
        frequent = [signal for signal, count in counts.items() if count >= _MIN_COVERAGE * max(counts.values())]
        selected.append(next((signal for signal in preferred if counts.get(signal)), frequent[0]))
    return tuple(selected)
