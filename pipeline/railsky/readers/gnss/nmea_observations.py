"""C/N0 from the GSV sentences of an NMEA log."""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np

from railsky.core.errors import InputError
from railsky.gnss.observations import Cn0Measurements
from railsky.gnss.systems import describe_unread_satellites
from railsky.readers.gnss.nmea import NmeaLog, read_nmea

_Cn0BySignal = dict[str, float]  # C/N0 by satellite ("C21"), with the signal id added for a secondary signal ("C21/3")

_MAX_PRNS = {"G": 32, "E": 36, "R": 32, "C": 63}


def _build_id_table(*blocks: tuple[str, int]) -> dict[int, str]:
    return {base + prn: f"{letter}{prn:02}" for letter, base in blocks for prn in range(1, _MAX_PRNS[letter] + 1)}


# NMEA satellite numbers are offset by manufacturer-specific bases.
_MIXED_IDS = _build_id_table(("G", 0), ("R", 64), ("C", 200), ("E", 300), ("C", 400))
_BEIDOU_IDS = _build_id_table(("C", 0), ("C", 100), ("C", 200), ("C", 400))
_IDS_BY_TALKER = {
    "GP": _MIXED_IDS,
    "GN": _MIXED_IDS,
    "GL": _build_id_table(("R", 0), ("R", 64)),
    "GA": _build_id_table(("E", 0), ("E", 100), ("E", 300)),
    "GB": _BEIDOU_IDS,
    "BD": _BEIDOU_IDS,
}
# The signal ids of the open signals near 1,575 MHz. Logs before NMEA 4.10 have none.
_PRIMARY_SIGNAL_IDS = {"G": ("", "0", "1"), "R": ("", "0", "1"), "E": ("", "0", "7", "1"), "C": ("", "0", "1")}
_BEIDOU_B1C = "3"
# Some receivers report one constellation per epoch. A talker in a smaller fraction of epochs is held for _HOLD_S.
_MIN_EPOCH_FRACTION, _HOLD_S = 0.6, 5.0


def read_gsv(path: Path, content: bytes, near_gps_s: float) -> Cn0Measurements:
    """Parse the GSV sentences in `content`. `near_gps_s` is an approximate time of the run, as for `read_nmea`."""
    log = read_nmea(path, content, ["GSV"], near_gps_s)
    reports, skipped_count = _collect_reports(log)
    if not reports:
        raise InputError(path, "has no complete GSV message.", "Enable GSV in the receiver, or give RINEX.")

    talkers = sorted({talker for report in reports.values() for talker in report})
    presence = [[talker in report for talker in talkers] for report in reports.values()]
    is_present = np.pad(presence, ((1, 1), (0, 0)), constant_values=True)
    is_interleaved = is_present[1:-1].mean(axis=0) < _MIN_EPOCH_FRACTION
    # A talker missing from a single epoch indicates dropped sentences, not loss of lock.
    is_incomplete = (is_present[:-2] & ~is_present[1:-1] & is_present[2:] & ~is_interleaved).any(axis=1)
    hold_s = dict(zip(talkers, (is_interleaved * _HOLD_S).tolist(), strict=True))

    latest: dict[str, tuple[float, _Cn0BySignal]] = {}
    times_gps_s, counts = [], []
    satellites: list[str] = []
    cn0_dbhz: list[float] = []
    for time_gps_s, report in compress(reports.items(), ~is_incomplete):
        latest |= {talker: (time_gps_s, values) for talker, values in report.items()}
        current = [values for talker, (time_s, values) in latest.items() if time_gps_s - time_s <= hold_s[talker]]
        times_gps_s.append(time_gps_s)
        counts.append(sum(map(len, current)))
        for values in current:
            satellites += values.keys()
            cn0_dbhz += values.values()
    skipped_count += int(is_incomplete.sum())
    labels, label_index = np.unique(np.array(satellites, str), return_inverse=True)
    ids = np.array([label.partition("/")[0] for label in labels.tolist()], str)
    # Before NMEA 4.11, signal 3 can be B2I. Using it in the gaps of a satellite's B1I would hide jamming.
    is_primary = labels == ids
    is_b1c = np.isin(labels, [f"{name}/{_BEIDOU_B1C}" for name in _BEIDOU_IDS.values()])
    is_used = is_primary | (is_b1c & ~np.isin(ids, ids[is_primary]))
    notes = [*log.notes, *([f"Epochs skipped for incomplete GSV sentences: {skipped_count}."] if skipped_count else [])]
    keep = is_used[label_index]
    return Cn0Measurements(
        np.array(times_gps_s),
        (float(np.nanmin(log.epochs_gps_s)), float(np.nanmax(log.epochs_gps_s))),
        np.repeat(np.arange(len(counts)), np.array(counts, int))[keep],
        ids[label_index[keep]].astype("U3"),
        np.array(cn0_dbhz)[keep],
        (*notes, *describe_unread_satellites(np.setdiff1d(ids, ids[is_used]).tolist())),
    )


def _collect_reports(log: NmeaLog) -> tuple[dict[float, dict[str, _Cn0BySignal]], int]:
    """Return C/N0 by ascending time and talker, and the count of damaged epochs."""
    damaged_times, closed_times = set(log.epochs_gps_s[log.damaged_epochs].tolist()), set()
    reports: dict[float, dict[str, _Cn0BySignal]] = {}
    for time_gps_s, talker, values in _parse_groups(log):
        report = reports.setdefault(time_gps_s, {})
        if values is None:
            damaged_times.add(time_gps_s)
        elif values.keys() & report.get(talker, {}).keys():
            closed_times.add(time_gps_s)  # a repeated satellite starts a later epoch
        elif time_gps_s not in closed_times:
            report.setdefault(talker, {}).update(values)
    intact = {time_s: reports[time_s] for time_s in sorted(reports.keys() - damaged_times)}
    return intact, len(reports) - len(intact)


def _parse_groups(log: NmeaLog) -> Iterator[tuple[float, str, _Cn0BySignal | None]]:
    """Yield the time, talker and C/N0 of each multi-sentence GSV message; the C/N0 is None if it is incomplete."""
    start_s, expected, values = 0.0, None, _Cn0BySignal()
    for time_gps_s, talker, _, fields in log:
        try:
            sentence_count, sentence_number = int(fields[0]), int(fields[1])
            parsed = _parse_cn0(talker, fields[3:])
        except ValueError, IndexError:
            yield time_gps_s, talker, None
            continue
        if expected != (talker, sentence_count, sentence_number):
            if expected:
                yield start_s, talker, None
            if sentence_number != 1:
                yield time_gps_s, talker, None
            start_s, values = time_gps_s, {}
        values = parsed | values
        expected = (talker, sentence_count, sentence_number + 1) if sentence_number < sentence_count else None
        if not expected:
            yield start_s, talker, values
    if expected:
        yield start_s, expected[0], None


def _parse_cn0(talker: str, fields: list[str]) -> _Cn0BySignal:
    ids = _IDS_BY_TALKER.get(talker, {})
    signal = fields[-1] if len(fields) % 4 == 1 else ""
    # Galileo's id 1 is E5a; it means L1 only from a receiver that lists all systems under one talker.
    is_e5a = talker == "GA" and signal == "1"
    cn0_by_signal = {}
    for nmea_id, text in zip(fields[::4], fields[3::4], strict=False):
        if nmea_id and text and 0 < (cn0_dbhz := float(text)) < 100:
            name = ids.get(int(nmea_id))
            if name and signal in _PRIMARY_SIGNAL_IDS[name[0]] and not is_e5a:
                cn0_by_signal[name] = cn0_dbhz
            else:
                cn0_by_signal[f"{name or f'{talker}GSV {nmea_id}'}/{signal}"] = cn0_dbhz
    return cn0_by_signal
