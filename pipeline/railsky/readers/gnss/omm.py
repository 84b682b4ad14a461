"""Parsers for the four encodings of an Orbit Mean-Elements Message (OMM): JSON, XML, KVN and CSV."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from railsky.core.errors import InputError

_NUMERIC_KEYS = ("MEAN_MOTION", "ECCENTRICITY", "INCLINATION", "RA_OF_ASC_NODE", "ARG_OF_PERICENTER", "MEAN_ANOMALY")
_REQUIRED_KEYS = ("EPOCH", "NORAD_CAT_ID", *_NUMERIC_KEYS)
# SGP4 requires these keys, but they have no effect at GNSS altitudes.
_DEFAULTS = {"OBJECT_ID": "", "CLASSIFICATION_TYPE": "U"} | dict.fromkeys(
    ["ELEMENT_SET_NO", "REV_AT_EPOCH", "BSTAR", "MEAN_MOTION_DOT", "MEAN_MOTION_DDOT"], "0"
)
_CONVENTIONS = {"REF_FRAME": "TEME", "TIME_SYSTEM": "UTC", "MEAN_ELEMENT_THEORY": "SGP4"}
_EPOCH = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.(\d+))?(?:Z|\+00:00)?")
_MAX_CSV_MB = 50
_DOWNLOAD_FIX = "Give the file as it was downloaded."


def parse_omm(path: Path, text: str) -> Iterator[dict[str, str] | None]:
    """Yield the fields of each element set for `EarthSatellite.from_omm`, or None if a required key is missing."""
    try:
        rows = _parse_rows(path, text)
    except (ValueError, ElementTree.ParseError, RecursionError) as error:
        raise InputError(path, f"is not a valid OMM file ({error}).", _DOWNLOAD_FIX) from error
    for row in rows:
        values = {key: str(value).strip() for key, value in row.items() if value not in (None, "")}
        for key, expected in _CONVENTIONS.items():
            if expected not in re.split(r"[/ ]+", values.get(key, expected).upper()):  # "SGP/SGP4", but not "SGP4-XP"
                raise InputError(path, f"has {key} = {values[key]}.", f"Give an OMM file with {key} = {expected}.")
        if not values.keys() >= set(_REQUIRED_KEYS):
            yield None
        elif epoch := _EPOCH.fullmatch(values["EPOCH"]):
            iso_epoch = f"{epoch[1]}T{epoch[2]}.{(epoch[3] or '0')[:6]}"
            fields = {key: values[key] for key in _NUMERIC_KEYS} | {
                key: values.get(key, "0").removesuffix(".0") for key in ("NORAD_CAT_ID", "EPHEMERIS_TYPE")
            }
            yield _DEFAULTS | fields | {"EPOCH": iso_epoch, "OBJECT_NAME": values.get("OBJECT_NAME", "")}
        else:
            cause = f"has EPOCH = {values['EPOCH']!r}, which is not in ISO 8601 format, such as 2024-02-06T04:30:00.5."
            raise InputError(path, cause, _DOWNLOAD_FIX)


def _parse_rows(path: Path, text: str) -> list[dict[str, Any]]:
    if text.lstrip().startswith(("[", "{")):
        data = json.loads(text, parse_constant=lambda _: None)  # treat NaN as missing
        return [row if isinstance(row, dict) else {} for row in (data if isinstance(data, list) else [data])]
    if text.lstrip().startswith("<"):
        segments = ElementTree.fromstring(text.strip()).findall(".//{*}segment")
        return [{node.tag.rpartition("}")[2]: node.text for node in segment.iter()} for segment in segments]
    if re.search(r"\bMEAN_MOTION *=", text):
        # An unterminated last line may be truncated within a number.
        return list(_parse_kvn(text.splitlines()[: None if text.endswith(("\n", "\r")) else -1]))
    return _read_csv(path)


def _parse_kvn(lines: list[str]) -> Iterator[dict[str, str]]:
    """Yield each element set; an empty one if a line is neither a key-value pair nor a comment."""
    row, is_intact = dict[str, str](), True
    for line in filter(None, map(str.strip, lines)):
        key, is_pair, value = (part.strip() for part in line.partition("="))
        if row and (key in row or key == "CCSDS_OMM_VERS"):
            yield row if is_intact else {}
            row, is_intact = {}, True
        if not key.startswith(("COMMENT", "META_")):
            is_intact &= bool(is_pair) and "\0" not in line
            row[key] = value.partition("[")[0]  # a unit may follow in brackets
    yield row if is_intact else {}


def _read_csv(path: Path) -> list[dict[str, Any]]:
    # Deferred, because these modules import pandas.
    from railsky.readers.tables.layout import normalise_column_name, read_layout
    from railsky.readers.tables.numbers import parse_numbers
    from railsky.readers.tables.rows import get_damaged_lines, read_rows

    keys = {
        normalise_column_name(key): key for key in (*_REQUIRED_KEYS, "OBJECT_NAME", "EPHEMERIS_TYPE", *_CONVENTIONS)
    }
    layout = read_layout(path, lambda name: normalise_column_name(name) in keys, _MAX_CSV_MB)
    names = {keys[normalise_column_name(name)]: name for name in layout.names if normalise_column_name(name) in keys}
    if missing := [key for key in _REQUIRED_KEYS if key not in names]:
        raise InputError(path, f"has no column {missing[0]}.", _DOWNLOAD_FIX)
    table = read_rows(layout, list(names.values()), _MAX_CSV_MB, logged=True)
    columns = {key: table[name].tolist() for key, name in names.items()}
    for key in names.keys() & {"NORAD_CAT_ID", "EPHEMERIS_TYPE", *_NUMERIC_KEYS}:
        columns[key] = [f"{value:.15g}".replace("nan", "") for value in parse_numbers(table, names[key])]
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return rows + [{}] * len(get_damaged_lines(table))
