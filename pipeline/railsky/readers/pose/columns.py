"""Maps the columns of a pose table to quantities, by their names and the [pose] settings."""

import difflib
import re

from railsky.config.pose import PoseConfig
from railsky.core.errors import InputError
from railsky.readers.tables.layout import TableLayout, normalise_column_name

Columns = dict[str, str]  # column name by quantity


def _build_sigma_spellings(subjects: str) -> str:
    """Return the keys that name a standard deviation of any of `subjects`, such as "rollstd" and "sdroll"."""
    measures = ("sd", "std", "stdev", "stddev", "sigma", "rms", "acc", "accuracy", "err", "error", "uncertainty")
    # "north_acc" is as likely an acceleration.
    pairs = [(subject, measure) for subject in subjects.split() for measure in measures]
    pairs = [pair for pair in pairs if pair[1] != "acc" or pair[0] not in ("north", "east", "n", "e")]
    return " ".join(f"{subject}{measure} {measure}{subject}" for subject, measure in pairs)


# Normalised column names in order of preference; those between two bars rank equally. Course, track and bearing are
# omitted on purpose: they differ from the heading when a vehicle reverses.
_SPELLINGS = {
    "time": "gpst | utc utctime timeutc datetimeutc utcdatetime timestamputc utctimestamp"
    " | stamp stampsec stampsecs | timestamp datetime isotime time unixtime timeunix unix posixtime unixtimestamp"
    " epochtime zeitstempel zeit uhrzeit heure horodatage | gpstime timegps gpsdatetime | epoch t | sec secs",
    "date": "date datum | utcdate dateutc | gpsdate",
    "gps_week": "gpsweek gpsweeknumber gpsweekno gpswk weekgps | week weeknumber gnssweek wn wnc",
    "gps_seconds": "gpsseconds gpssecond gpssec gpssecs gpstow gpssow gpsweekseconds gpssecondsofweek gpstimeofweek"
    " gpsweekmilliseconds gpsmilliseconds itow | tow sow secondsofweek timeofweek weekseconds",
    "latitude": "latitude lat breite breitengrad | gpslatitude gpslat latitudewgs84 latwgs84 wgs84lat inslat poslat",
    "longitude": "longitude lon long lng länge laenge längengrad"
    " | gpslongitude gpslon longitudewgs84 lonwgs84 wgs84lon inslon poslon",
    "easting": "easting utmeasting rechtswert ostwert | east utme utmx | e | x",
    "northing": "northing utmnorthing hochwert nordwert | north utmn utmy | n | y",
    "ecef_x": "ecefx xecef",
    "ecef_y": "ecefy yecef",
    "ecef_z": "ecefz zecef",
    "height": "hell | ellipsoidheight | ellipsoidalheight | ellheight | height | altitude | alt | hgt | hmsl | höhe"
    " | elevation | ele | h",
    "roll": "roll rollangle insroll",
    "pitch": "pitch pitchangle inspitch",
    "heading": "trueheading headingtrue | heading hdg hdng headingangle insheading | azimuth"
    " | gridheading gridazimuth | yaw yawangle",
    **{f"q{axis}": f"q{axis} quat{axis} quaternion{axis} orientation{axis}" for axis in "wxyz"},
    "time_fraction": "stampnanosec stampnsec stampnsecs | nanosec nanosecs nanoseconds nsec nsecs"
    " | usec usecs microseconds | msec msecs milliseconds",
    "accuracy": "sdhoriz | horizontalaccuracy | hacc | hrms | eph | accuracy"
    f" | {_build_sigma_spellings('horizontal horiz hor h')} | {_build_sigma_spellings('position pos')}",
    "accuracy_north": f"sdn | {_build_sigma_spellings('north northing latitude lat')} | {_build_sigma_spellings('n')}",
    "accuracy_east": f"sde | {_build_sigma_spellings('east easting longitude lon')} | {_build_sigma_spellings('e')}",
    **{f"accuracy_{axis}": f"sd{axis} sd{axis}ecef" for axis in "xyz"},
    "accuracy_roll": _build_sigma_spellings("roll"),
    "accuracy_pitch": _build_sigma_spellings("pitch"),
    "accuracy_heading": _build_sigma_spellings("heading hdg hdng azimuth az yaw"),
    # The diagonals of ROS's row-major 3x3 covariance matrices, in m² and rad².
    "variance_east": "positioncovariance0",
    "variance_north": "positioncovariance4",
    "covariance_type": "positioncovariancetype",
    "variance_roll": "orientationcovariance0",
    "variance_pitch": "orientationcovariance4",
    "variance_heading": "orientationcovariance8",
    "hdop": "hdop | pdop",
    "fix": "positiontype | postype | fixtype | fixquality | gpsquality | ggaquality | fix | fixstatus | solutiontype"
    " | navsatstatus | ambstatus | quality",
    "status": "solutionstatus | solstatus | solstat | status",
    "ins_status": "insstatus",
    "time_status": "timestatus",
    "north_south": "ns | latdir | latitudedirection | lathemisphere | latitudehemisphere | latituderef | n",
    "east_west": "ew | londir | longitudedirection | lonhemisphere | longitudehemisphere | longituderef",
}
_QUANTITY_BY_KEY = {key: quantity for quantity, keys in _SPELLINGS.items() for key in keys.split() if len(key) > 1}
_SWIFT_CONSOLE_KEYS = {"pctime", "gpstime", "tow", "nsats", "flags"}
_WHOLE_SECONDS_KEYS = ("stampsec", "stampsecs", "sec", "secs")
_ROS_PATH = re.compile(r"^\s*(field|pose)?\.((nov_)?header\.|pose\.)?|^\s*header\.|\.(type|status)\s*$", re.IGNORECASE)

# Alternative sets of columns, in order of preference. Only the first complete set is read.
_POSITIONS = (("latitude", "longitude"), ("easting", "northing"), ("ecef_x", "ecef_y", "ecef_z"))
_TIMES = (("gps_week", "gps_seconds"), ("time",), ("gps_seconds",), ("date",))
QUATERNION = ("qx", "qy", "qz", "qw")
# The ECEF set includes the vertical component, and so is conservative.
POSITION_ACCURACIES = (
    ("accuracy",),
    ("accuracy_north", "accuracy_east"),
    ("accuracy_x", "accuracy_y", "accuracy_z"),
    ("variance_east", "variance_north"),
)
STATUSES = ("status", "ins_status", "time_status")


def normalise_pose_name(name: str) -> str:
    """Return the normalised key of the column `name`, without a ROS message path."""
    if name.strip().casefold().endswith("status.status"):
        return "navsatstatus"
    return normalise_column_name(re.sub(r"\[(\d)\]", r"\1", _ROS_PATH.sub("", name)))


def is_pose_name(name: str) -> bool:
    """Return whether `name` is a known spelling of any pose quantity."""
    return normalise_pose_name(name) in _QUANTITY_BY_KEY


def get_spelled_quantity(name: str) -> str | None:
    """Return the quantity for which the column name `name` is a known spelling."""
    return _QUANTITY_BY_KEY.get(normalise_pose_name(name))


def is_swift_console_log(layout: TableLayout) -> bool:
    """Return whether `layout` is that of the position log of Swift Navigation's console."""
    return set(map(normalise_pose_name, layout.names)) >= _SWIFT_CONSOLE_KEYS


def find_ignored_columns(layout: TableLayout, config: PoseConfig) -> list[str]:
    """Return the columns in `config.ignore_columns`, and those of quantities set to false in `config.columns`."""
    disabled = {quantity for quantity, column in config.columns if column is False}
    if "accuracy" in disabled:
        disabled |= {"covariance_type", *(quantity for group in POSITION_ACCURACIES for quantity in group)}
    if "status" in disabled:
        disabled |= set(STATUSES)
    listed = [_resolve_column(layout, "column to ignore", column) for column in config.ignore_columns]
    return [name for name in layout.names if name in listed or get_spelled_quantity(name) in disabled]


def select_columns(layout: TableLayout, config: PoseConfig, is_projected: bool) -> Columns:
    """Return the column to read for each quantity, preferring those in `config.columns` to known spellings.

    `is_projected` selects easting and northing. Missing or ambiguous columns raise `InputError`.
    """
    configured = config.columns.model_dump(exclude_none=True)
    named = {key: _resolve_column(layout, key, column) for key, column in configured.items() if column is not False}
    claimed = {*named.values(), *find_ignored_columns(layout, config)}
    unclaimed = [name for name in layout.names if name not in claimed]
    found = {quantity: _match_spellings(unclaimed, quantity) for quantity in _SPELLINGS if quantity not in configured}
    if is_swift_console_log(layout) and "fix" not in configured:
        found["fix"] = [name for name in unclaimed if normalise_pose_name(name) == "flags"]
    found = {quantity: names for quantity, names in found.items() if names}
    found |= {quantity: [name] for quantity, name in named.items()}
    position = _select_alternative(_POSITIONS[1:2] if is_projected else _POSITIONS, found, named)
    time = _select_alternative(_TIMES, found, named)
    if not position or not time:
        raise _create_missing_error(layout, found, position, time, is_projected)
    required = [*position, *time, "height", "hdop", "covariance_type", "fix", *STATUSES]
    required += [quantity for group in POSITION_ACCURACIES if set(group) <= set(found) for quantity in group]
    if time == ("time",) and ("time_fraction" in named or normalise_pose_name(found["time"][0]) in _WHOLE_SECONDS_KEYS):
        required.append("time_fraction")
    required += [] if len(time) == 2 else ["date", "gps_week"]
    required += ["north_south", "east_west"] if "latitude" in position else []
    angles = ["roll", "pitch", "heading"]
    has_quaternion = all(part in found for part in QUATERNION) and not any(angle in named for angle in angles)
    prefers_quaternion = "qw" in named or not all(angle in found for angle in angles)
    required += QUATERNION if has_quaternion and prefers_quaternion else angles
    angles_in_use = [angle for angle in angles if angle in found or "qw" in required]
    required += [f"{measure}_{angle}" for angle in angles_in_use for measure in ("accuracy", "variance")]
    for quantity in required:
        if len(names := found.get(quantity, [])) > 1:
            cause = f'has both "{names[0]}" and "{names[1]}", and either could be the {quantity}.'
            raise InputError(layout.path, cause, f'Choose in [pose]: columns = {{ {quantity} = "{names[0]}" }}')
    return {quantity: found[quantity][0] for quantity in required if quantity in found}


def _resolve_column(layout: TableLayout, quantity: str, column: str | int) -> str:
    if isinstance(column, int):
        names = list(layout.names[column - 1 : column])
    else:
        names = [name for name in layout.names if name == column.strip()]
        names = names or [name for name in layout.names if normalise_pose_name(name) == normalise_pose_name(column)]
    if len(names) == 1:
        return names[0]
    suggestions = difflib.get_close_matches(str(column), layout.names, n=1)
    fix = f'Did you mean "{suggestions[0]}"?' if suggestions else f"Its columns are {_format_names(layout)}."
    raise InputError(layout.path, f"has no single column {column!r}, which run.toml names as the {quantity}.", fix)


def _match_spellings(names: list[str], quantity: str) -> list[str]:
    for keys in _SPELLINGS[quantity].split("|"):
        if matching := [name for name in names if normalise_pose_name(name) in keys.split()]:
            return matching
    return []


def _select_alternative(
    alternatives: tuple[tuple[str, ...], ...], found: dict[str, list[str]], named: Columns
) -> tuple[str, ...]:
    complete = [group for group in alternatives if all(quantity in found for quantity in group)]
    preferred = [group for group in complete if group[-1] in named or group[0] in named]
    return next(iter(preferred or complete), ())


def _create_missing_error(
    layout: TableLayout,
    found: dict[str, list[str]],
    position: tuple[str, ...],
    time: tuple[str, ...],
    is_projected: bool,
) -> InputError:
    missing = [quantity for quantity in _POSITIONS[is_projected] if not position and quantity not in found]
    missing += [] if time else ["gps_seconds" if "gps_week" in found else "time"]
    if not layout.has_names:
        cause = "has no header row, so its columns are unknown."
        example = ", ".join(f"{quantity} = NUMBER" for quantity in missing)
    else:
        cause = f"has no column known as {' or '.join(missing)}. Its columns are {_format_names(layout)}."
        example = ", ".join(f'{quantity} = "NAME"' for quantity in missing)
    return InputError(layout.path, cause, f"Name them in [pose]: columns = {{ {example} }}")


def _format_names(layout: TableLayout) -> str:
    return ", ".join(repr(name[:40]) for name in layout.names[:40])
