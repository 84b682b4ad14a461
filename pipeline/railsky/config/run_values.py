"""Validated value types of run.toml: paths, times and angles."""

import difflib
import os
import re
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from railsky.config.settings import SettingError

_ISO_TIMESTAMP = re.compile(
    r"(\d{4})[-/:](\d\d)[-/:](\d\d)[T ](\d\d:\d\d:\d\d(?:[.,]\d+)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?", re.IGNORECASE
)
_MP4_INDEX_BYTES = 8 << 20
_GPMF_SAMPLE_ENTRY = b"gpmd" + bytes(6)


def resolve_path(value: Any, info: ValidationInfo) -> Any:
    """Return the existing path that the text `value` names, relative to run.toml. Other values are unchanged."""
    if not isinstance(value, str) or not info.context:
        return value
    if not value.strip():
        raise SettingError(None, "is empty.", "Give the name of the file.")
    if re.search(r"[\x00-\x1f]", value):
        raise SettingError(
            None,
            "has a backslash that TOML reads as a control character.",
            "Write the path with forward slashes, or between 'single quotes'.",
        )
    directory = info.context["directory"]
    path = directory / os.path.expanduser(value)  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        path = directory / value.strip().replace("\\", "/")
    if not os.path.exists(path):  # noqa: PTH110
        raise SettingError(None, f'names "{value}", which does not exist.', _suggest_path_fix(value, path, directory))
    return path.resolve()


def _suggest_path_fix(value: str, path: Path, directory: Path) -> str:
    if re.match(r"[A-Za-z]:[\\/]|\\\\", value) and os.name != "nt":
        return "That is a Windows path. Give the file's path on this computer, preferably relative to run.toml."
    try:
        names = {entry.name.lower(): entry.name for entry in path.parent.iterdir()}
    except OSError:
        names = {}
    if suggestions := difflib.get_close_matches(path.name.lower(), names, n=1, cutoff=0.75):
        return f'Did you mean "{Path(value).with_name(names[suggestions[0]]).as_posix()}"?'
    return f"Correct the path; it is absolute, or relative to {directory}."


def _resolve_file(value: Any, info: ValidationInfo) -> Any:
    path = resolve_path(value, info)
    if info.context and isinstance(path, Path) and not path.is_file():
        raise SettingError(None, f'names "{value}", which is not a file.', "Give the name of the file itself.")
    return path


def has_gopro_telemetry(path: Path) -> bool:
    """Return whether `path` is an MP4 file whose index, at its start or end, describes a GPMF track."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(8)[4:] == b"ftyp":
            head = file.read(_MP4_INDEX_BYTES)
            file.seek(max(file.seek(0, os.SEEK_END) - _MP4_INDEX_BYTES, 0))
            return _GPMF_SAMPLE_ENTRY in head or _GPMF_SAMPLE_ENTRY in file.read()
    return False


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def parse_timestamp(value: Any) -> datetime | None:
    """Parse a TOML date-time, or text with the year first and at least whole seconds. Return None if invalid."""
    if isinstance(value, datetime):
        return value if 1980 <= value.year < 2200 else None
    if not isinstance(value, str) or not (match := _ISO_TIMESTAMP.fullmatch(value.strip())):
        return None
    year, month, day, time_of_day, zone = match.groups("")
    try:
        return parse_timestamp(
            datetime.fromisoformat(f"{year}-{month}-{day}T{time_of_day}{zone.upper().replace('UTC', 'Z')}")
        )
    except ValueError:
        return None


def _validate_timestamp(value: Any) -> datetime | None:
    if value is not None and parse_timestamp(value) is None:
        raise SettingError(
            None,
            f'is "{value}", which is not a valid date, year first, with a time to the second.',
            'Write it like "2020-06-25T10:15:00.000", or "2020-06-25T12:15:00+02:00" for local time.',
        )
    return parse_timestamp(value)


def _reject_numeric_date(value: Any) -> Any:
    if isinstance(value, int | float):  # pydantic would parse it as Unix time
        raise SettingError(None, f"is {value}, which is not a date.", 'Write it like "2020-06-25".')
    return value


def _normalise_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Angle = Annotated[float, Field(ge=-360, le=360)]
TimeScale = Annotated[Literal["utc", "gps"], BeforeValidator(_normalise_case)]
Date = Annotated[date, BeforeValidator(_reject_numeric_date)]
ExistingPath = Annotated[Path, BeforeValidator(resolve_path)]
ExistingFile = Annotated[Path, BeforeValidator(_resolve_file)]
FileList = Annotated[tuple[ExistingFile, ...], BeforeValidator(_wrap_in_list)]
Timestamp = Annotated[datetime, BeforeValidator(_validate_timestamp)]
UtcOffset = Annotated[str, Field(pattern=r"^[+-](0\d|1[0-4]):[0-5]\d$")]
