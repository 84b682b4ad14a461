"""NMEA 0183 sentence splitting, checksum validation and date resolution."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pynmeagps import calc_checksum

from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import WEEK_S, convert_calendar_to_gps_s

_DAY_S = 86_400
_ROLLOVER_S = 1024 * WEEK_S
_ROLLOVER_TOLERANCE_S = 7 * _DAY_S
_TIME_FIELD = {"GGA": 0, "RMC": 0, "GNS": 0, "ZDA": 0, "GST": 0, "GLL": 4}
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d)((?:[0-5]\d|60)(?:\.\d*)?)")
_GPS_EPOCH_DATE = date(1980, 1, 6)
# Priority of date sources, best first: a receiver without a fix may report an arbitrary date.
_WITH_FIX, _FROM_CLOCK, _WITHOUT_FIX = range(3)


class Sentence(NamedTuple):
    """One NMEA sentence with its resolved time."""

    time_gps_s: float  # inherited from the preceding sentence if it has no time field
    talker: str  # such as "GP"
    kind: str  # such as "GGA"; proprietary addresses are split likewise: PASHR is "PA" and "SHR"
    fields: list[str]  # after the address, without the checksum


@dataclass(frozen=True, eq=False)
class NmeaLog:
    """The requested sentences that have a valid checksum and a known time, in file order."""

    notes: tuple[str, ...]
    epochs_gps_s: FloatArray  # all timestamps of the log; NaN where the date is unknown
    damaged_epochs: list[int]  # indices of the epochs with a damaged requested sentence
    texts: list[tuple[int, str]]  # epoch index and sentence
    undated_count: int = 0  # requested sentences that were dropped because their time is unknown

    def __iter__(self) -> Iterator[Sentence]:
        times_gps_s = self.epochs_gps_s.tolist()
        for epoch, text in self.texts:
            yield Sentence(times_gps_s[epoch], text[:2], text[2:5], text[6:].split(","))


def read_nmea(path: Path, content: bytes, kinds: Collection[str], near_gps_s: float | None = None) -> NmeaLog:
    """Extract the sentences of `kinds`, such as "GGA", from `content`, ignoring any bytes between sentences.

    `near_gps_s`, an approximate time of the run, corrects GPS week rollovers and supplies the date of a log without RMC
    or ZDA sentences. If it is None, such a log is rejected.
    """
    time_fields = _TIME_FIELD | ({"SHR": 0} if "SHR" in kinds else {})
    addresses = "|".join({*kinds, *time_fields})
    # Ashtech's $PASHR,ATT and the like are other sentences under the same address.
    pattern = rf"\$(?!PASHR,[A-Z])([A-Z]{{2}}(?:{addresses}),[^$*\r\n]*)(\*[0-9A-Fa-f]{{2}}|[\r\n])?"
    text = content.decode("latin-1")
    has_checksums = re.search(r"\$[A-Z]{5},[^$*\r\n]*\*", text) is not None
    seconds_of_day = [np.nan]
    dates: list[tuple[int, int, int]] = []  # priority, epoch index, day
    texts, damaged_epochs, damaged_count, previous_timestamp = [], [], 0, None
    for match in re.finditer(pattern, text):
        sentence, terminator = match.groups("")
        kind = sentence[2:5]
        is_intact = terminator[1:].upper() == calc_checksum(sentence) if has_checksums else bool(terminator)
        if kind in time_fields:
            fields = sentence[6:].split(",")
            timestamp = fields[time_fields[kind]] if is_intact and len(fields) > time_fields[kind] else ""
            if timestamp != previous_timestamp and (second := _parse_second_of_day(timestamp)) != seconds_of_day[-1]:
                seconds_of_day.append(second)
            previous_timestamp = timestamp
            if timestamp and (sentence_date := _parse_sentence_date(kind, fields)):
                dates.append((sentence_date[0], len(seconds_of_day) - 1, sentence_date[1]))
        if not is_intact:
            damaged_count += 1
        if kind in kinds and is_intact:
            texts.append((len(seconds_of_day) - 1, sentence))
        elif kind in kinds:
            damaged_epochs.append(len(seconds_of_day) - 1)

    date_table = np.array(dates, int).reshape(-1, 3)
    epochs_gps_s, notes = _resolve_epochs(path, np.array(seconds_of_day), date_table, near_gps_s)
    if damaged_count:
        notes.append(f"Truncated or damaged sentences skipped: {damaged_count}.")
    is_dated = np.isfinite(epochs_gps_s).tolist()
    dated = [entry for entry in texts if is_dated[entry[0]]]
    return NmeaLog(tuple(notes), epochs_gps_s, damaged_epochs, dated, len(texts) - len(dated))


def _parse_second_of_day(timestamp: str) -> float:
    match = _TIME.fullmatch(timestamp)
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3]) if match else np.nan


def _parse_sentence_date(kind: str, fields: list[str]) -> tuple[int, int] | None:
    """Return the priority of the sentence's date, and the date in days since the GPS epoch."""
    if kind == "RMC" and len(fields) > 8 and len(fields[8]) == 6:
        priority = _WITH_FIX if fields[1] == "A" else _WITHOUT_FIX
        day = _parse_gps_day(fields[8][:2], fields[8][2:4], fields[8][4:])
    elif kind == "ZDA" and len(fields) > 3:
        priority, day = _FROM_CLOCK, _parse_gps_day(*fields[1:4])
    else:
        return None
    return None if day is None else (priority, day)


@lru_cache(maxsize=16)
def _parse_gps_day(day: str, month: str, year: str) -> int | None:
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 80 else 1900
        return (date(century + int(year), int(month), int(day)) - _GPS_EPOCH_DATE).days
    except ValueError, OverflowError:
        return None


def _resolve_epochs(
    path: Path, seconds_of_day: FloatArray, dates: np.ndarray, near_gps_s: float | None
) -> tuple[FloatArray, list[str]]:
    """Return the GPS seconds of each epoch, from its UTC time of day and the nearest best-priority date, and notes."""
    timed_indices = np.flatnonzero(np.isfinite(seconds_of_day))
    dates = dates[np.isfinite(seconds_of_day[dates[:, 1]])]
    if not len(timed_indices):
        raise InputError(path, "has no intact NMEA sentence with a time.", "Log RMC sentences with checksums.")
    notes = []
    if len(dates):
        _, epochs, days = dates[dates[:, 0] == dates[:, 0].min()].T
        nearest = np.searchsorted((epochs[1:] + epochs[:-1]) / 2, np.arange(len(seconds_of_day)))
        day_offsets = np.round((seconds_of_day[epochs[nearest]] - seconds_of_day) / _DAY_S)
        utc_s = seconds_of_day + _DAY_S * (days[nearest] + day_offsets)
        # Before its first fix a receiver may report an arbitrary time.
        date_error_days = np.abs(utc_s[dates[:, 1]] // _DAY_S - dates[:, 2]) % (_ROLLOVER_S // _DAY_S)
        utc_s[dates[date_error_days > 1, 1]] = np.nan
    elif near_gps_s is None:
        raise InputError(path, "states times but no date.", "Log RMC or ZDA sentences too.")
    else:
        utc_s = seconds_of_day.copy()
        utc_s[timed_indices] = np.unwrap(seconds_of_day[timed_indices], period=_DAY_S)
        utc_s += _DAY_S * np.round((near_gps_s - (utc_s[timed_indices[0]] + utc_s[timed_indices[-1]]) / 2) / _DAY_S)
        notes.append("It states no date, so it takes that of the run.")

    is_known = np.isfinite(utc_s)
    # A rollover moves dates backwards, so without `near_gps_s` the latest rollover period is correct.
    lag_s = (utc_s[is_known].max(initial=0) if near_gps_s is None else near_gps_s) - utc_s
    rollovers = np.round(lag_s / _ROLLOVER_S)
    rollovers = np.where(np.abs(lag_s - rollovers * _ROLLOVER_S) < _ROLLOVER_TOLERANCE_S, rollovers, 0)
    if rollovers.any():
        notes.append("Its dates were 1,024 weeks off (GPS week rollover) and have been corrected.")
    elapsed = np.round((utc_s + rollovers * _ROLLOVER_S)[is_known] * 1e3).astype("timedelta64[ms]")
    epochs_gps_s = np.full(len(seconds_of_day), np.nan)
    epochs_gps_s[is_known] = convert_calendar_to_gps_s(np.datetime64(_GPS_EPOCH_DATE) + elapsed, "utc")
    return epochs_gps_s, notes
