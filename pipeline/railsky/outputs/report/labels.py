"""Formatting of routes, locations and positions, and the report's links to them."""

from typing import Any
from urllib.parse import urlencode

import numpy as np
import pandas as pd


def format_route(segment: Any) -> str:
    """Format the line and track, or the run, of `segment`, a row of the line."""
    line_id = segment.get("line_id")
    has_line = isinstance(line_id, str) and line_id not in ("", segment["track_id"])
    return f"Line {line_id}, track {segment['track_id']}" if has_line else str(segment["route"])


def format_location(at_m: float, km: float) -> str:
    """Format the kilometre label `km`, or the distance `at_m` if `km` is NaN."""
    return f"{at_m:.0f} m" if np.isnan(km) else f"km {km:.3f}"


def format_span(interval: Any) -> str:
    """Format the extent of `interval`, a row of segments or zones, in kilometres if both ends are labelled."""
    km_from, km_to = interval.get("km_from", np.nan), interval.get("km_to", np.nan)
    if np.isnan(km_from + km_to):
        return f"{interval['from_m']:.0f}–{interval['to_m']:.0f} m"
    return f"km {km_from:.3f}–{km_to:.3f}"


def format_position_name(position: Any) -> str:
    """Format a position's run and distance, preceded by its track location if it has one."""
    name = f"Run {position['run']} at {position['distance_m']:.1f} m"
    if isinstance(position.get("track_id"), str):
        return f"Track {position['track_id']} at {position['track_m']:.1f} m ({name[0].lower()}{name[1:]})"
    return name


def format_position_time(position: Any) -> str:
    """Format when a position was filmed, to the millisecond, or else the date of its geodata."""
    if pd.isna(position["time_utc"]):
        return f"from geodata of {position['date']}"
    return f"filmed {position['time_utc']:%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"


def build_link(interval: Any) -> str:
    """Return the URL fragment that selects the middle of `interval`, a row with `route`, `from_m` and `to_m`.

    A location, unlike a segment index, stays valid when the survey is extended. navigation.js parses it.
    """
    return "#" + urlencode({"on": interval["route"], "at": round((interval["from_m"] + interval["to_m"]) / 2, 3)})
