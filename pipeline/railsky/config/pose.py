"""The [pose] table of run.toml."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from railsky.config.run_values import Angle, Date, ExistingFile, TimeScale, UtcOffset
from railsky.config.settings import SettingError, Settings


def _validate_column(value: Any) -> Any:
    if value is None or value is False or (type(value) is int and value >= 1) or (isinstance(value, str) and value):
        return value
    raise SettingError(None, "names no column.", 'Give its "name", its number counted from 1, or false to ignore it.')


Column = Annotated[Literal[False] | int | str | None, BeforeValidator(_validate_column)]
FixName = Literal["none", "dead-reckoned", "single", "differential", "float", "fixed"]


class PoseColumns(Settings):
    """For each quantity: the name of its column, its number counted from 1, or false to ignore it."""

    time: Column = None
    """An ISO date and time, Unix time, or the time of day."""
    time_fraction: Column = None
    """Nanoseconds to add to a time in whole seconds, unless the column's name states another unit."""
    date: Column = None
    """The date, where it has a column of its own."""
    gps_week: Column = None
    """The full GPS week."""
    gps_seconds: Column = None
    """Seconds of the GPS week, or since 1980-01-06."""
    latitude: Column = None
    """WGS 84, north positive."""
    longitude: Column = None
    """WGS 84, east positive."""
    easting: Column = None
    """In the system that crs names."""
    northing: Column = None
    """In the system that crs names."""
    ecef_x: Column = None
    """Earth-fixed, in metres."""
    ecef_y: Column = None
    """Earth-fixed, in metres."""
    ecef_z: Column = None
    """Earth-fixed, in metres."""
    height: Column = None
    """Above the ellipsoid or the sea; the difference does not matter here."""
    roll: Column = None
    """Right side down is positive."""
    pitch: Column = None
    """Nose up is positive."""
    heading: Column = None
    """Of the vehicle's body, never the course over ground."""
    qw: Column = None
    """The scalar part of the attitude quaternion."""
    qx: Column = None
    """The quaternion's x."""
    qy: Column = None
    """The quaternion's y."""
    qz: Column = None
    """The quaternion's z."""
    accuracy: Column = None
    """The horizontal standard deviation."""
    accuracy_north: Column = None
    """The standard deviation northward."""
    accuracy_east: Column = None
    """The standard deviation eastward."""
    accuracy_roll: Column = None
    """The standard deviation of the roll."""
    accuracy_pitch: Column = None
    """The standard deviation of the pitch."""
    accuracy_heading: Column = None
    """The standard deviation of the heading."""
    hdop: Column = None
    """The horizontal dilution of precision. It counts in rows that state no accuracy."""
    fix: Column = None
    """The kind of solution, such as RTK fixed or dead-reckoned."""
    status: Column = None
    """Whether the receiver had a solution at all."""


class PoseConfig(Settings):
    """The log of the vehicle's position and attitude."""

    file: ExistingFile
    """CSV or column text, Applanix SBET, RTKLIB .pos, NMEA, NovAtel ASCII logs or GPX; may be gzipped."""
    time_scale: TimeScale | None = None
    """Whether the log kept "utc" or "gps" time. Required unless the file itself says."""
    format: Literal["table", "sbet", "rtklib", "nmea", "novatel", "gpx", "gopro"] | None = None
    """Only needed if the file is not recognised."""
    columns: PoseColumns = PoseColumns()
    """Columns that are not recognised by their names, or are to be ignored."""
    ignore_columns: tuple[Annotated[int, Field(ge=1, strict=True)] | str, ...] = ()
    """Names of columns, or their numbers counted from 1, that must not be read and have no bearing on the rating."""
    gps_week: Annotated[int, Field(ge=1024, le=4000)] | None = None
    """The GPS week of the first row, for a log that has only seconds of the week."""
    first_date: Date | None = Field(default=None, alias="date")
    """The date of the first row, such as "2020-06-25", for a log with only seconds of the week or times of day."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 is in February ("dmy") or January ("mdy")."""
    utc_offset: UtcOffset | None = None
    """The zone of a log in local time, such as "+02:00"."""
    crs: str | None = None
    """The reference system of the coordinates if not WGS 84 latitude and longitude, such as "EPSG:25832"."""
    coordinate_unit: Literal["deg", "rad"] | None = None
    """Of latitude and longitude. Degrees unless the file says otherwise."""
    angle_unit: Literal["deg", "rad"] | None = None
    """Of roll, pitch and heading. Degrees unless the file says otherwise."""
    heading_sense: Literal["clockwise", "counter-clockwise"] = "clockwise"
    """The direction in which the heading increases, seen from above."""
    heading_offset_deg: Angle = 0.0
    """Added to the clockwise heading: 180 for a reversed heading, 90 for a heading counted from east."""
    heading_north: Literal["true", "grid"] | None = None
    """With projected coordinates: which north the heading is counted from. True north unless the file says."""
    pitch_sense: Literal["nose-up", "nose-down"] = "nose-up"
    """What a positive pitch is. It is "nose-down" in ROS, and for a sensor mounted backward."""
    roll_sense: Literal["right-down", "left-down"] = "right-down"
    """What a positive roll is. It is "left-down" for a sensor mounted backward."""
    quaternion_frames: Literal["ned-frd", "enu-flu", "enu-rfu"] | None = None
    """The quaternion's frames: "ned-frd" rotates forward/right/down to north/east/down; ROS uses "enu-flu"."""
    fix_codes: dict[str, FixName] = Field(default_factory=dict)
    """What the values of the fix column mean, such as { 4 = "fixed", 5 = "float", 6 = "dead-reckoned" }."""
    status_codes: dict[str, Literal["valid", "invalid"]] = Field(default_factory=dict)
    """What the values of a status column mean, such as { 1 = "valid", 0 = "invalid" }."""

    @field_validator("utc_offset")
    @classmethod
    def _reject_offset_with_gps_time(cls, offset: str | None, info: ValidationInfo) -> str | None:
        if offset and info.data.get("time_scale") == "gps":
            raise SettingError(None, 'is a time zone, but time_scale is "gps", which has none.', "Remove one of them.")
        return offset
