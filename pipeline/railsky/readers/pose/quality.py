"""Reads the solution type, status and standard deviations that a pose table states."""

import json
import re

import numpy as np
import pandas as pd

from railsky.config.pose import PoseConfig
from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.core.errors import InputError
from railsky.readers.pose.columns import (
    POSITION_ACCURACIES,
    STATUSES,
    Columns,
    is_swift_console_log,
    normalise_pose_name,
)
from railsky.readers.pose.coordinates import DEGREES_PER_UNIT, METRES_PER_UNIT
from railsky.readers.tables.numbers import parse_numbers
from railsky.readers.tables.rows import get_layout, get_unit
from railsky.trajectory.pose_log import Fix

Codes = dict[int, Fix]


def _build_codes(**codes_by_fix: tuple[int, ...]) -> Codes:
    return {code: Fix[kind.upper()] for kind, group in codes_by_fix.items() for code in group}


GGA_QUALITY = _build_codes(
    none=(0, 7, 8), single=(1, 3), differential=(2, 9), fixed=(4,), float=(5,), dead_reckoned=(6,)
)
RTKLIB_QUALITY = _build_codes(none=(0,), fixed=(1,), float=(2, 6), differential=(3, 4), single=(5,), dead_reckoned=(7,))
_NOVATEL_POSITION_TYPE = _build_codes(
    none=(0, 1),
    single=(2, 16, 53),
    differential=(17, 18, 20, 52, 54, 57),
    dead_reckoned=(19,),
    float=(32, 33, 34, 55, 68, 69, 73, 74, 77, 78, 79, 80),
    fixed=(48, 49, 50, 51, 56),
)
# For a status, NOT_STATED means that it does not degrade the fix.
_NOVATEL_INS_STATUS = _build_codes(not_stated=(3, 7), dead_reckoned=(6,), none=(0, 1, 2, 8, 9, 10, 11, 12))
_NOVATEL_SOLUTION_STATUS = _build_codes(not_stated=(0,), none=tuple(range(1, 23)))
# Below COARSE (100), the receiver's time is not yet derived from satellites.
_NOVATEL_TIME_STATUS = _build_codes(none=(20, 60, 80), not_stated=(100, 120, 130, 140, 160, 170, 180, 200))
# sensor_msgs/NavSatStatus. Drivers report everything from DGNSS to RTK fixed as 2, ground-based augmentation.
_ROS_NAVSAT_STATUS = _build_codes(none=(-2, -1), single=(0,), differential=(1, 2))
# The three lowest bits of the flags of Swift Navigation's position messages.
_SWIFT_MODES = _build_codes(none=(0, 7), single=(1,), differential=(2, 6), float=(3,), fixed=(4,), dead_reckoned=(5,))
_SWIFT_FLAGS = {flags: _SWIFT_MODES[flags & 7] for flags in range(64)}
_STATUS_KINDS = {"valid": Fix.NOT_STATED, "invalid": Fix.NONE}
_CODES_BY_COLUMN = {
    "navsatstatus": _ROS_NAVSAT_STATUS,
    "timestatus": _NOVATEL_TIME_STATUS,
    **dict.fromkeys(("positiontype", "postype"), _NOVATEL_POSITION_TYPE),
    **dict.fromkeys(("fixquality", "gpsquality", "ggaquality"), GGA_QUALITY),
    **dict.fromkeys(("solutionstatus", "solstatus", "solstat"), _NOVATEL_SOLUTION_STATUS),
    "insstatus": _NOVATEL_INS_STATUS,
}
# Textual values; the first matching pattern applies.
_FIX_PATTERNS = (
    (r"^(nan|n a|)$|^(sol computed|ins solution good|ins alignment complete|ok|good|valid|a)$", Fix.NOT_STATED),
    (r"^(fine|finesteering|fineadjusting|finebackupsteering|coarse|coarsesteering|freewheeling)$", Fix.NOT_STATED),
    (r"^(unknown|approximate|coarseadjusting)$", Fix.NONE),
    (r"propagated|dead ?reck|\bdr\b|estimated|solution free|^(ins|imu|inertial)( only)?$|coast", Fix.DEAD_RECKONED),
    (r"^(none|v|void|fixedpos|manual)$|no ?(fix|sol|conv)|invalid|insufficient|warning|out of bounds", Fix.NONE),
    (r"singularity|cov trace|test dist|cold start|limit|variance|residuals|pending|unauthorized", Fix.NONE),
    (r"inactive|aligning|determining|waiting|initializing|motion detect", Fix.NONE),
    (r"float|ppp|omnistar [hx]p|operational", Fix.FLOAT),
    (r"(narrow|wide|l1) int|^(ins )?(rtk ?)?fix(ed)?( rtk)?$|^rtk( direct ins)?$", Fix.FIXED),
    (r"diff|dgps|dgnss|sbas|waas|egnos|omnistar", Fix.DIFFERENTIAL),
    (r"single|psrsp|autonomous|standalone|fixedheight|^(sps|pps|spp|gps|gnss|[23]d)( fix)?$|^fix [23]d$", Fix.SINGLE),
)


def read_fixes(
    rows: pd.DataFrame, columns: Columns, config: PoseConfig, codes: Codes | None = None
) -> ByteArray | None:
    """Return the worst `Fix` in each row's fix and status columns. `codes` decodes the format's fix column."""
    if is_swift_console_log(get_layout(rows)) and normalise_pose_name(columns.get("fix", "")) == "flags":
        codes = _SWIFT_FLAGS
    fixes = [
        _decode_column(rows[columns[quantity]], quantity, config, codes if quantity == "fix" else None)
        for quantity in ("fix", *STATUSES)
        if quantity in columns
    ]
    if not fixes:
        return None
    # NOT_STATED is 0, which the unsigned subtraction wraps to the largest value.
    return np.min(np.array(fixes, np.uint8) - np.uint8(1), axis=0) + np.uint8(1)


def find_unconverged_rows(rows: pd.DataFrame, columns: Columns) -> BoolArray | None:
    """Return the rows with NovAtel's INS_ALIGNMENT_COMPLETE, in which the azimuth may still be degrees off."""
    masks = [
        rows[columns[quantity]].str.upper().isin(["INS_ALIGNMENT_COMPLETE", *codes]).to_numpy()
        for quantity, codes in (("status", ()), ("ins_status", ("7",)))
        if quantity in columns
    ]
    return np.logical_or.reduce(masks) if masks else None


def _decode_column(cells: pd.Series, quantity: str, config: PoseConfig, codes: Codes | None) -> ByteArray:
    indices, values = cells.factorize()
    codes = codes or _CODES_BY_COLUMN.get(normalise_pose_name(str(cells.name)), {})
    if codes is _NOVATEL_POSITION_TYPE and not any(_parse_code(value) in range(16, 81) for value in values):
        codes = {}  # another manufacturer's column of the same name
    if codes is _NOVATEL_SOLUTION_STATUS and not any(_parse_code(value) == 0 for value in values):
        codes = {}
    configured = {key.casefold(): Fix[kind.upper().replace("-", "_")] for key, kind in config.fix_codes.items()}
    if quantity != "fix":
        # The numbers in fix_codes are meant for the fix column, and must not redefine a known status.
        configured = {key: kind for key, kind in configured.items() if _parse_code(key) not in codes}
        configured |= {key.casefold(): _STATUS_KINDS[meaning] for key, meaning in config.status_codes.items()}
    kinds = [_decode_value(value, configured, codes) for value in values]
    if unknown := [value for value, kind in zip(values, kinds, strict=True) if kind is None]:
        pairs = ", ".join(f'{json.dumps(value[:60], ensure_ascii=False)} = "..."' for value in unknown[:8])
        key, meanings = "status_codes", "valid or invalid"
        if quantity == "fix":
            key, meanings = "fix_codes", "fixed, float, differential, single, dead-reckoned or none"
        ignored = json.dumps([*config.ignore_columns, cells.name], ensure_ascii=False)
        raise InputError(
            config.file,
            f'has values in column "{cells.name}" whose meaning is unknown.',
            f"Add {key} = {{ {pairs} }} to [pose], with {meanings} for each; or ignore the column: "
            f"ignore_columns = {ignored}",
        )
    return np.array(kinds, np.uint8)[indices]


def _parse_code(value: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"(-?[0-9]{1,9})([.,]0*)?", value.replace("−", "-"))) else None


def _decode_value(value: str, configured: dict[str, Fix], codes: Codes) -> Fix | None:
    if (code := _parse_code(value)) is not None:
        return configured.get(str(code), codes.get(code))
    words = re.sub(r"[\W_]+", " ", value.casefold()).strip()
    matched = next((fix for pattern, fix in _FIX_PATTERNS if re.search(pattern, words)), None)
    return configured.get(value.casefold(), matched)


def read_position_sigma_m(rows: pd.DataFrame, columns: Columns) -> FloatArray | None:
    """Return the largest horizontal standard deviation that each row states, shape (row,), or NaN where none is."""
    sigmas_m = []
    for quantities in POSITION_ACCURACIES:
        if not all(quantity in columns for quantity in quantities):
            continue
        names = [columns[quantity] for quantity in quantities]
        if "variance_east" in quantities:
            variances_m2 = [_read_positive(rows, name) for name in names]
        else:
            variances_m2 = [_read_scaled(rows, name, get_unit(rows, name), METRES_PER_UNIT) ** 2 for name in names]
        is_unstated = np.isnan(variances_m2).all(axis=0)
        if "variance_east" in quantities and "covariance_type" in columns:
            is_unstated |= parse_numbers(rows, columns["covariance_type"]) == 0  # ROS's COVARIANCE_TYPE_UNKNOWN
        sigmas_m.append(np.where(is_unstated, np.nan, np.sqrt(np.nansum(variances_m2, axis=0))))
    return np.fmax.reduce(sigmas_m) if sigmas_m else None


def read_attitude_sigmas_deg(rows: pd.DataFrame, columns: Columns, config: PoseConfig) -> dict[str, FloatArray]:
    """Return the standard deviations of roll, pitch and heading that the table has, keyed by `PoseLog` field."""
    sigmas_deg = {}
    for angle in ("roll", "pitch", "heading"):
        if name := columns.get(f"accuracy_{angle}"):
            angle_unit = get_unit(rows, columns[angle]) if angle in columns else ""
            unit = get_unit(rows, name) or config.angle_unit or (angle_unit if angle_unit in DEGREES_PER_UNIT else "")
            sigmas_deg[f"{angle}_accuracy_deg"] = _read_scaled(rows, name, unit, DEGREES_PER_UNIT)
        elif name := columns.get(f"variance_{angle}"):
            sigmas_deg[f"{angle}_accuracy_deg"] = np.degrees(np.sqrt(_read_positive(rows, name)))
    return sigmas_deg


def _read_positive(rows: pd.DataFrame, name: str) -> FloatArray:
    """Loggers write 0 or -1 where they have no estimate, which must not read as a perfect solution."""
    values = parse_numbers(rows, name)
    return np.where(values > 0, values, np.nan)


def _read_scaled(rows: pd.DataFrame, name: str, unit: str, factors: dict[str, float]) -> FloatArray:
    if unit not in factors:
        units = ", ".join(unit for unit in factors if unit.isalpha())
        fix = f"Convert it to one of {units}, and name that unit in the header."
        raise InputError(get_layout(rows).path, f'has the accuracy column "{name}" in the unknown unit "{unit}".', fix)
    return _read_positive(rows, name) * factors[unit]
