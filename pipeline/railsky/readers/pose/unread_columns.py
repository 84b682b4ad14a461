"""Finds the unread columns of a pose table that could hold a status, an accuracy or the measurement time."""

import json
import re
from enum import StrEnum

import pandas as pd

from railsky.config.pose import PoseConfig
from railsky.core.errors import InputError
from railsky.readers.pose.columns import Columns, find_ignored_columns, get_spelled_quantity, normalise_pose_name
from railsky.readers.tables.layout import TableLayout
from railsky.readers.tables.numbers import is_empty
from railsky.readers.tables.rows import get_cells


class ColumnCategory(StrEnum):
    """What an unread column may contain. The values appear in the error message."""

    ACCURACY = "an accuracy"
    STATUS = "a status"
    TIME = "a time"
    UNNAMED = "a status or an accuracy"


# Patterns are searched in a name's lower-case words, joined by spaces. The first category that matches applies.
_CATEGORIES = {
    ColumnCategory.ACCURACY: r"accura|precis|uncertain|sigma|covar|variance|std|deviation|genauigkeit"
    r"|confidence|protection"
    r"|\b(sd[a-z]{0,2}|[a-z]?acc|[a-z]?rms|cov|var|err|errors?|cep|ep[ehxy]|ehpe|hpl)\b|(lat|lon|pos)(sd|acc|err|rms)",
    ColumnCategory.STATUS: r"status|qualit|valid|fix\b|\bfix|flag|health|integrity|solution|reliab|trust"
    r"|align|converg|warning|\b(q|qual|stat|state|mode|sol|soln|rtk|ok|good|(pos|position|nav|gps|gnss) type)\b",
    ColumnCategory.TIME: r"time|stamp|zeit|epoch|clock|latency|delay"
    r"|^((nano|micro|milli|[num])?sec(ond)?s?|nanos?|millis|[mun]s)$|\b(utc|gpst|tow|itow|sow)\b",
}
# Known columns that do not affect the time, the horizontal position or the attitude.
_IRRELEVANT = re.compile(
    r"\b(v|z|up|down|vert|vertical|alt|altitude|height|hgt|heave|undulation) (acc|accuracy|std|stdev|sd|sigma|rms|err)"
    r"|\b(acc|accuracy|std|stdev|sd|sigma|rms|err) (u|up|d|down|vert|vertical|alt|altitude|height|hgt)\b"
    r"|veloc|speed|\bvel\b|accel|gyro|\brate\b|bias|course|batter|^(acc [xyz]|[xyz] acc|vacc|epv|vrms|s acc)$"
    r"|^(sd ?(u|ne|eu|un|xy|yz|zx|v[a-z]{1,2}|height))$|(position|orientation) covariance [1-35-7]$"
    r"|position covariance 8$|status service$|idle time|since update|^(leap|elapsed)\b|time ?zone"
)
# NovAtel's bit fields, whose effect on the solution shows in its position type, INS status and standard deviations.
_NOVATEL_DETAIL = re.compile(r"receiver status|extended (solution )?status|ext sol stat")
_HOST_CLOCK = re.compile(r"^(pc|host|system|sys|computer|cpu|logger|log|bag|rosbag|receipt|received?|recv|arrival) ?t")
_GENERIC_TIME_KEYS = {"time", "timestamp", "datetime", "isotime", "zeit", "zeitstempel", "uhrzeit", "heure", "t"}
_GENERIC_TIME_KEYS |= {"unixtime", "timeunix", "unix", "posixtime", "unixtimestamp", "epochtime", "epoch", "horodatage"}


def find_unresolved_columns(layout: TableLayout, columns: Columns, config: PoseConfig) -> dict[str, ColumnCategory]:
    """Return the category of each suspect column that is neither read nor ignored."""
    resolved = {*columns.values(), *find_ignored_columns(layout, config)}
    unread = [name for name in layout.names if name not in resolved]
    if not layout.has_names:
        # By convention the height follows the horizontal coordinates.
        coordinates = [columns[key] for key in ("latitude", "longitude", "easting", "northing") if key in columns]
        height_index = max(map(layout.names.index, coordinates), default=-2) + 1
        return {name: ColumnCategory.UNNAMED for name in unread if layout.names.index(name) != height_index}
    categories = {name: _categorize_column(name, layout, columns, config) for name in unread}
    return {name: category for name, category in categories.items() if category}


def reject_unresolved_columns(rows: pd.DataFrame, categories: dict[str, ColumnCategory], config: PoseConfig) -> None:
    """Raise one `InputError` that lists each column of `categories` that has a value in `rows`."""
    categories = {name: kind for name, kind in categories.items() if not is_empty(get_cells(rows, name)).all()}
    if not categories:
        return
    literals = {
        name: name if kind is ColumnCategory.UNNAMED else json.dumps(name, ensure_ascii=False)
        for name, kind in categories.items()
    }
    listing = "; ".join(f"{literals[name]} may be {category}" for name, category in categories.items())
    first = next(iter(categories))
    example = ColumnCategory.STATUS if categories[first] is ColumnCategory.UNNAMED else categories[first]
    ignored = [json.dumps(column, ensure_ascii=False) for column in config.ignore_columns]
    raise InputError(
        config.file,
        f"has columns that are not understood and could affect the rating: {listing}.",
        f"In [pose], assign each to a quantity, such as columns = {{ "
        f"{example.name.lower()} = {literals[first]} }}, or ignore them: "
        f"ignore_columns = [{', '.join([*ignored, *literals.values()])}]",
    )


def _split_words(name: str) -> str:
    """Split at punctuation, camel case and digits, and drop the unit: "hAcc_2 (m)" becomes "h acc 2"."""
    name = re.sub(r"[(\[](?!\d+\])[^)\]]*[)\]]", " ", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return re.sub(r"[\W_]+", " ", name).strip().casefold()


def _categorize_column(name: str, layout: TableLayout, columns: Columns, config: PoseConfig) -> ColumnCategory | None:
    words, quantity = _split_words(name), get_spelled_quantity(name) or ""
    if _IRRELEVANT.search(words) or (_NOVATEL_DETAIL.search(words) and "fix" in columns):
        return None
    if words == "q" and re.search("Inertial Explorer|GrafNav", layout.title):
        # Its quality number summarises the standard deviations.
        return None if {"accuracy", "accuracy_north"} & set(columns) else ColumnCategory.STATUS
    angle = quantity.partition("_")[2]
    if angle in ("roll", "pitch", "heading") and angle not in columns and "qw" not in columns:
        return None
    if quantity in ("time", "gps_seconds", "date") or _HOST_CLOCK.search(words):
        # Only a generic name such as "time" may hide a receipt time, with the measurement time in this column.
        is_generic = config.columns.time is None and normalise_pose_name(columns.get("time", "")) in _GENERIC_TIME_KEYS
        return ColumnCategory.TIME if is_generic and quantity in ("time", "gps_seconds") else None
    if quantity.startswith(("accuracy", "variance")):
        return ColumnCategory.ACCURACY
    return next((category for category, pattern in _CATEGORIES.items() if re.search(pattern, words)), None)
