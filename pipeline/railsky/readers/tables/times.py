"""Parses date and time columns. The caller determines their time scale."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from railsky.core.arrays import FloatArray, IntArray, TimeArray
from railsky.readers.tables.numbers import is_empty
from railsky.readers.tables.rows import get_cells, reject_cells

DAY_S = 86_400
_UNIX_EPOCH = date(1970, 1, 1)
_UNIX_RANGE_S = (6e8, 4.2e9)  # 1989 to 2103
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SECONDS_AND_ZONE = r"^(?P<seconds>[0-6]?\d(?:[.,]\d+)?) ?(?P<suffix>(?:[A-Za-z+-].*)?)$"
_MERIDIEM_AND_ZONE = re.compile(r"([AP]M)? ?(Z|UTC|GMT)?(?:([+-])(0\d|1[0-4]):?([0-5]\d)?)?", re.IGNORECASE)
_ISO_FIX = "Write times like 2024-01-31T10:15:00.250; in a spreadsheet, format them as yyyy-mm-dd hh:mm:ss.000."


@dataclass(frozen=True)
class ParsedTimes:
    """The result of parsing a column of clock times."""

    calendar: TimeArray  # datetime64[us]; NaT for an empty cell; on 1970-01-01 if the cells have no date
    has_date: bool
    has_zone: bool  # if true, `calendar` is UTC


def has_clock_times(table: pd.DataFrame, name: str) -> bool:
    """Return whether the column `name` contains clock times (hh:mm:ss) rather than numbers."""
    return bool(table[name].iloc[:1000].str.contains(":", regex=False).any())


def parse_clock_times(
    table: pd.DataFrame, name: str, date_order: str | None = None, order_fix: str = _ISO_FIX
) -> ParsedTimes:
    """Parse times of day with seconds, an optional leading date and an optional trailing time zone.

    `date_order` is "dmy" or "mdy". Without it, ambiguous dates raise an `InputError` that suggests `order_fix`.
    """
    cells = get_cells(table, name)
    is_missing = is_empty(cells)
    table = table[~is_missing] if is_missing.any() else table
    parts = pc.split_pattern(get_cells(table, name), ":", max_splits=2)
    reject_cells(table, name, np.asarray(pc.list_value_length(parts)) < 3, "is not a time with seconds", _ISO_FIX)
    # Even a long log has few distinct hours, minutes and zones, so each distinct text is parsed once.
    (heads, head_indices), (minutes, minute_indices), (tails, tail_indices) = (
        _dictionary_encode(pc.list_element(parts, index)) for index in range(3)
    )
    tail_fields = pc.extract_regex(tails, _SECONDS_AND_ZONE)
    reject_cells(table, name, np.asarray(tail_fields.is_null())[tail_indices], "is not a time", _ISO_FIX)
    second = np.asarray(pc.replace_substring(tail_fields.field("seconds"), ",", ".").cast(pa.float64()))[tail_indices]
    suffixes, suffix_indices = _dictionary_encode(pa.chunked_array([tail_fields.field("suffix")]))
    suffix_indices = suffix_indices[tail_indices]
    meridiem = _parse_each(suffixes, _parse_meridiem)[suffix_indices]
    zone_s = _parse_each(suffixes, _parse_zone_offset_s)[suffix_indices]
    hour = _parse_each(heads, lambda text: _parse_bounded_int(re.split(r"[Tt _]", text)[-1], 24))[head_indices]
    hour = np.where(meridiem < 0, hour, np.where((hour >= 1) & (hour <= 12), hour % 12 + 12 * meridiem, np.nan))
    time_s = hour * 3600 + _parse_each(minutes, lambda text: _parse_bounded_int(text, 60))[minute_indices] * 60
    reject_cells(table, name, np.isnan(time_s + meridiem) | (second >= 61), "is not a time", _ISO_FIX)
    has_zone = ~np.isnan(zone_s)
    reject_cells(table, name, has_zone != has_zone[:1], "differs from the first row in giving a time zone", _ISO_FIX)
    dates = [re.sub(r"[Tt _,]*\d\d?$", "", text) for text in heads.to_pylist()]
    if any(dates):
        time_s += _parse_days(table, name, dates, head_indices, date_order, order_fix) * DAY_S
    calendar = np.full(len(is_missing), np.datetime64("NaT", "us"))
    calendar[~is_missing] = (time_s - np.nan_to_num(zone_s)).astype("datetime64[s]") + convert_to_timedelta(second)
    return ParsedTimes(calendar, any(dates), bool(has_zone.any()))


def parse_dates(table: pd.DataFrame, name: str, date_order: str | None = None, order_fix: str = _ISO_FIX) -> TimeArray:
    """Parse dates to their midnights, with NaT for an empty cell. `date_order` is "dmy", "mdy" or None to infer it."""
    is_missing = is_empty(get_cells(table, name))
    table = table[~is_missing] if is_missing.any() else table
    texts, indices = _dictionary_encode(get_cells(table, name))
    calendar = np.full(len(is_missing), np.datetime64("NaT", "us"))
    days = _parse_days(table, name, texts.to_pylist(), indices, date_order, order_fix)
    calendar[~is_missing] = days.astype("datetime64[D]")
    return calendar


def parse_unix_times(values: FloatArray) -> TimeArray | None:
    """Convert Unix times to datetime64[us], inferring s, ms, us or ns from their magnitude; None if no unit fits."""
    valid = values[~np.isnan(values)]
    for ticks_per_second in (1, 1e3, 1e6, 1e9):
        if (
            len(valid)
            and _UNIX_RANGE_S[0] < valid.min() / ticks_per_second <= valid.max() / ticks_per_second < _UNIX_RANGE_S[1]
        ):
            return np.datetime64(_UNIX_EPOCH) + convert_to_timedelta(values / ticks_per_second)
    return None


def convert_to_timedelta(seconds: FloatArray) -> np.ndarray:
    """Round `seconds` to timedelta64[us]; NaN becomes NaT."""
    return np.round(seconds * 1e6).astype("timedelta64[us]")


def _dictionary_encode(cells: pa.ChunkedArray) -> tuple[pa.Array, IntArray]:
    encoded = cells.combine_chunks().dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices)


def _parse_each(texts: pa.Array, parse: Callable[[str], float]) -> FloatArray:
    return np.array([parse(text) for text in texts.to_pylist()], float)


def _parse_bounded_int(text: str, limit: int) -> float:
    return int(text) if re.fullmatch(r"[0-9][0-9]?", text) and int(text) < limit else np.nan


def _parse_meridiem(suffix: str) -> float:
    """Return 0 for AM, 1 for PM, -1 for neither, and NaN if `suffix` is malformed."""
    match = _MERIDIEM_AND_ZONE.fullmatch(suffix)
    return {"": -1, "AM": 0, "PM": 1}[(match[1] or "").upper()] if match else np.nan


def _parse_zone_offset_s(suffix: str) -> float:
    if not (match := _MERIDIEM_AND_ZONE.fullmatch(suffix)) or not (match[2] or match[3]):
        return np.nan
    return (-1 if match[3] == "-" else 1) * (int(match[4] or 0) * 3600 + int(match[5] or 0) * 60)


def _parse_days(
    table: pd.DataFrame, name: str, texts: list[str], indices: IntArray, date_order: str | None, order_fix: str
) -> FloatArray:
    """Return the days since 1970 of `texts[indices]`, rejecting dates whose order of day and month is ambiguous."""
    orders = [date_order] if date_order else ["dmy", "mdy"]
    candidates = [np.array([_parse_day(text, order) for text in texts]) for order in orders]
    best, *others = sorted(candidates, key=lambda days: np.isnan(days).sum())
    reject_cells(table, name, np.isnan(best)[indices], "is not a date with a four-digit year", _ISO_FIX)
    if others and not np.isnan(others[0]).any():
        reject_cells(table, name, (best != others[0])[indices], "may have the day or the month first", order_fix)
    return best[indices]


def _parse_day(text: str, order: str) -> float:
    words = re.findall(r"[0-9]+|[a-z]+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text.lower()))
    if len(words) != 3:
        return np.nan
    month_indices = [index for index, word in enumerate(words) if word[:3] in _MONTHS]
    if len(words[0]) == 4 and words[0].isdigit():
        order = "ymd"
    elif month_indices:
        order = "mdy" if month_indices == [0] else "dmy"
    elif re.fullmatch(r"\d+\.\d+\.\d+", text) and order == "mdy":
        order = "dmy"  # dotted dates always have the day first
    year, month, day = (words[order.index(letter)] for letter in "ymd")
    try:
        parsed = date(int(year), _MONTHS.index(month[:3]) + 1 if month_indices else int(month), int(day))
    except ValueError, OverflowError:
        return np.nan
    return (parsed - _UNIX_EPOCH).days if 1980 <= parsed.year < 2200 else np.nan
