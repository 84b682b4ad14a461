"""Conversions between UTC and GPS seconds since 1980-01-06, the working time scale (float64, 1 us resolution)."""

from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import FloatArray, TimeArray

TimeScale = Literal["utc", "gps"]

GPS_EPOCH = np.datetime64("1980-01-06", "us")
WEEK_S = 604_800
GPS_EPOCH_JULIAN_DAY = 2_444_244.5
_TAI_MINUS_GPS_S = 19


@cache
def load_timescale() -> Any:
    """Load skyfield's time scale from its bundled tables, without network access."""
    from skyfield.iokit import Loader  # deferred: slow to import, and needed only for UTC

    return Loader(".").timescale(builtin=True)


@cache
def _load_leap_seconds() -> tuple[FloatArray, FloatArray]:
    """Return the start of each leap-second offset in UTC calendar seconds since the GPS epoch, and GPS - UTC."""
    scale = load_timescale()
    return (scale.leap_dates - GPS_EPOCH_JULIAN_DAY) * 86_400, scale.leap_offsets - _TAI_MINUS_GPS_S


def convert_calendar_to_gps_s(calendar: ArrayLike, scale: TimeScale) -> FloatArray:
    """Convert `calendar` (datetime64 or ISO 8601 text without a time zone), in `scale`, to GPS seconds."""
    elapsed_s = (np.asarray(calendar, "datetime64[us]") - GPS_EPOCH) / np.timedelta64(1, "s")
    if scale == "gps":
        return elapsed_s
    starts_s, offsets_s = _load_leap_seconds()
    return elapsed_s + offsets_s[np.maximum(np.searchsorted(starts_s, elapsed_s, "right") - 1, 0)]


def convert_gps_s_to_calendar(time_gps_s: ArrayLike, scale: TimeScale = "utc") -> TimeArray:
    """Convert GPS seconds to datetime64[us] in `scale`."""
    elapsed_s = np.asarray(time_gps_s, float)
    if scale == "utc":
        starts_s, offsets_s = _load_leap_seconds()
        elapsed_s = elapsed_s - offsets_s[np.maximum(np.searchsorted(starts_s + offsets_s, elapsed_s, "right") - 1, 0)]
    return GPS_EPOCH + np.round(elapsed_s * 1e6).astype("timedelta64[us]")


def format_utc(time_gps_s: float) -> str:
    """Format a time for messages, such as "2020-06-25 10:15:00 UTC"."""
    return f"{np.datetime_as_string(convert_gps_s_to_calendar(time_gps_s), 's')} UTC".replace("T", " ", 1)
