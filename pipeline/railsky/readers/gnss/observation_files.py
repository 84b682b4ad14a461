"""Reading and merging of the observation files of a run."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.core.errors import ErrorCollector, InputError
from railsky.geodesy.time_scales import format_utc
from railsky.gnss.observations import Cn0Measurements, Observations
from railsky.gnss.ranges import RangeObservations, Signal
from railsky.readers.gnss.compression import read_gnss_file
from railsky.readers.gnss.formats import create_format_error, detect_format, reject_binary_log
from railsky.readers.gnss.rinex_observations import has_signal_strengths, parse_observation_table, read_signal_strengths
from railsky.readers.gnss.rinex_ranges import merge_ranges, read_ranges

MAX_FILE_MB = 2000
_MARGIN_S = 60


def read_observations(paths: Iterable[Path], start_gps_s: float, end_gps_s: float) -> Observations:
    """Read RINEX observation and NMEA files, keeping `start_gps_s` to `end_gps_s` with a margin of 60 s.

    Raises an InputError if a file is invalid or if no file overlaps the run.
    """
    collector = ErrorCollector()
    files: dict[Path, Cn0Measurements] = {}
    ranges: dict[Path, RangeObservations] = {}
    for path in dict.fromkeys(map(Path, paths)):
        with collector.collect():
            signals = next((earlier.signals for earlier in ranges.values()), {})
            files[path], file_ranges = _read_file(path, (start_gps_s + end_gps_s) / 2, signals)
            if file_ranges:
                ranges[path] = file_ranges
    collector.raise_if_errors()

    notes = [f"{path.name}: {note}" for path, file in files.items() for note in file.notes]
    overlapping = []
    for path, file in files.items():
        first_s, last_s = file.span_gps_s
        if first_s <= end_gps_s and last_s >= start_gps_s:
            overlapping.append(file)
            continue
        ranges.pop(path, None)
        cause = (
            f"covers {format_utc(first_s)} to {format_utc(last_s)}, "
            f"but the run lasts from {format_utc(start_gps_s)} to {format_utc(end_gps_s)}."
        )
        notes.append(f"{path.name} is not needed: it {cause}")
        collector.errors.append(InputError(path, cause, "Give the observations of this run, or remove [observations]."))
    if not overlapping:
        collector.raise_if_errors()
    time_gps_s, satellites, cn0_dbhz = _merge_files(overlapping, start_gps_s - _MARGIN_S, end_gps_s + _MARGIN_S)
    spans_gps_s = tuple(file.span_gps_s for file in overlapping if len(file.epochs_gps_s))
    merged_ranges = merge_ranges(ranges, start_gps_s - _MARGIN_S, end_gps_s + _MARGIN_S) if ranges else None
    return Observations(time_gps_s, satellites, cn0_dbhz, tuple(notes), spans_gps_s, merged_ranges)


def _read_file(
    path: Path, near_gps_s: float, preferred_signals: dict[str, tuple[Signal, ...]]
) -> tuple[Cn0Measurements, RangeObservations | None]:
    content, ranges = read_gnss_file(path, MAX_FILE_MB), None
    match detect_format(content):
        case "RINEX observation":
            table = parse_observation_table(path, content)
            ranges = read_ranges(table, preferred_signals)
            if ranges and not has_signal_strengths(table):
                span_gps_s = float(ranges.time_gps_s.min()), float(ranges.time_gps_s.max())
                note = "It has no signal strength, so it cannot show interference (RTKLIB: convbin -os)."
                empty = np.empty(0)
                return Cn0Measurements(empty, span_gps_s, empty.astype(int), empty.astype("U3"), empty, (note,)), ranges
            measurements = read_signal_strengths(table)
        case "NMEA":
            from railsky.readers.gnss.nmea_observations import read_gsv  # deferred: imports pynmeagps

            measurements = read_gsv(path, content, near_gps_s)
        case _:
            reject_binary_log(path, content)
            raise create_format_error(path, content, "RINEX observations or an NMEA log with GSV sentences")
    if not len(measurements.cn0_dbhz):
        cause = "has no signal strength of any GPS, Galileo, GLONASS or BeiDou satellite."
        raise InputError(path, cause, "Export it again with signal strength, and check that the antenna was connected.")
    return measurements, ranges


def _merge_files(
    files: Sequence[Cn0Measurements], start_gps_s: float, end_gps_s: float
) -> tuple[FloatArray, tuple[str, ...], FloatArray]:
    """Return the epochs, satellites and C/N0 matrix. Where files overlap, the first takes precedence."""
    epochs_s = np.unique(np.concatenate([file.epochs_gps_s for file in files]))
    epochs_s = epochs_s[(epochs_s >= start_gps_s) & (epochs_s <= end_gps_s)]
    satellites = np.unique(np.concatenate([np.unique(file.satellites) for file in files]))
    cn0_dbhz = np.full((len(epochs_s), len(satellites)), np.nan, np.float32)
    for file in reversed(files):
        is_in_range = ((file.epochs_gps_s >= start_gps_s) & (file.epochs_gps_s <= end_gps_s))[file.epoch_indices]
        rows = epochs_s.searchsorted(file.epochs_gps_s)[file.epoch_indices[is_in_range]]
        cn0_dbhz[rows, satellites.searchsorted(file.satellites[is_in_range])] = file.cn0_dbhz[is_in_range]
    return epochs_s, tuple(satellites.tolist()), cn0_dbhz
