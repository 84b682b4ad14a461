"""Reads geographic, projected or ECEF coordinates from a pose table and converts them to WGS 84."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import ProjError

from railsky.config.pose import PoseConfig
from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.readers.pose.columns import Columns
from railsky.readers.tables.numbers import is_empty, match_pattern, parse_numbers
from railsky.readers.tables.rows import create_cell_error, get_cells, get_unit, reject_cells

METRES_PER_UNIT = dict.fromkeys(("", "m", "meter", "meters", "metre", "metres"), 1.0)
METRES_PER_UNIT |= {"cm": 0.01, "mm": 0.001, "ft": 0.3048, "feet": 0.3048}
DEGREES_PER_UNIT = dict.fromkeys(("", "deg", "degs", "degree", "degrees", "°", "\ufffd"), 1.0)
DEGREES_PER_UNIT |= dict.fromkeys(("rad", "rads", "radian", "radians"), 180 / np.pi)
DEGREES_PER_UNIT |= {"mrad": 0.18 / np.pi, "gon": 0.9, "arcmin": 1 / 60, "arcsec": 1 / 3600}
_PART = r"\d+(?:[.,]\d+)?"
_SEXAGESIMAL = (
    rf"^(?P<before>[-+NSEW]?) ?(?P<degrees>{_PART})(?:[°º:\x{{fffd}} ]+(?P<minutes>{_PART})"
    rf"(?:['\x{{2032}}’: ]+(?P<seconds>{_PART}))?)?[°º'\x{{2032}}’\"″”\x{{fffd}} ]*(?P<after>[NSEW]?)$"
)
_AREA_MARGIN_DEG = 5  # zones are commonly used slightly beyond their area of use


@dataclass(frozen=True)
class Coordinates:
    """WGS 84 coordinates, shape (row,)."""

    lat_deg: FloatArray  # NaN for a row without a position
    lon_deg: FloatArray
    height_m: FloatArray | None = None  # only from ECEF coordinates
    grid_north_deg: FloatArray | None = None  # meridian convergence: the true bearing of grid north


def read_lengths_m(rows: pd.DataFrame, name: str) -> FloatArray:
    """Parse the column `name` and convert it from its stated unit to metres."""
    return parse_numbers(rows, name) * METRES_PER_UNIT.get(get_unit(rows, name), 1.0)


def read_angles_deg(rows: pd.DataFrame, name: str, unit: str | None) -> FloatArray:
    """Parse the column `name` to degrees: sexagesimal, or decimal in `unit` (default: the column's own unit)."""
    cells = get_cells(rows, name)
    if not match_pattern(cells[:1000], r"\d[°º:\x{fffd}]|^[-+]?\d+ \d\d?\b|^[NSEW] ?\d|\d ?[NSEW]$").any():
        return parse_numbers(rows, name) * DEGREES_PER_UNIT.get(unit or get_unit(rows, name), 1.0)
    parts = pc.extract_regex(cells, _SEXAGESIMAL).combine_chunks()
    degrees, minutes, seconds = (_parse_part(parts, part) for part in ("degrees", "minutes", "seconds"))
    is_unparsed = np.asarray(parts.is_null())
    is_invalid = (is_unparsed & ~is_empty(cells)) | (minutes > 60) | (seconds > 60)
    reject_cells(rows, name, is_invalid, "is not an angle", "Write it like 50.8916 or 50 53 29.9.")
    sign = np.where(match_pattern(cells, "[-SW]"), -1, 1)
    return np.where(is_unparsed, np.nan, sign * (degrees + minutes / 60 + seconds / 3600))


def _parse_part(parts: pa.StructArray, name: str) -> FloatArray:
    cells = pc.replace_substring(pc.struct_field(parts, name), ",", ".")
    return np.nan_to_num(np.asarray(pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())))


def parse_crs(config: PoseConfig) -> CRS | None:
    """Return the horizontal reference system in `config.crs`, or None if it is not set."""
    if config.crs is None:
        return None
    try:
        crs = CRS.from_user_input(config.crs)
    except ProjError as error:
        fix = 'Give its EPSG code, such as crs = "EPSG:25832".'
        raise InputError(config.file, f"has crs = {config.crs!r}, an unknown reference system.", fix) from error
    return crs.sub_crs_list[0] if crs.is_compound else crs


def read_coordinates(rows: pd.DataFrame, columns: Columns, config: PoseConfig) -> Coordinates:
    """Return each row's WGS 84 coordinates. Values outside the valid range of the system raise `InputError`."""
    crs = parse_crs(config)
    if "ecef_x" in columns:
        x, y, z = (read_lengths_m(rows, columns[f"ecef_{axis}"]) for axis in "xyz")
        x[(x == 0) & (y == 0)] = np.nan
        lon_deg, lat_deg, height_m = Transformer.from_crs(4978, 4979, always_xy=True).transform(x, y, z)
        reject_cells(rows, columns["ecef_x"], np.abs(height_m) > 20_000, "is not on the Earth", "Give metres.")
        return Coordinates(lat_deg, lon_deg, height_m)
    if "easting" in columns:
        return _read_projected(rows, columns, config, crs)
    lat_deg, lon_deg = _read_geographic(rows, columns, config)
    if crs is not None:
        lat_deg[(lat_deg == 0) & (lon_deg == 0)] = np.nan
        lon_deg, lat_deg = _create_transformer(crs, config).transform(lon_deg, lat_deg)
    return Coordinates(lat_deg, lon_deg)


def _read_geographic(rows: pd.DataFrame, columns: Columns, config: PoseConfig) -> tuple[FloatArray, FloatArray]:
    lat_name, lon_name = columns["latitude"], columns["longitude"]
    lat_deg, lon_deg = (read_angles_deg(rows, name, config.coordinate_unit) for name in (lat_name, lon_name))
    for values, quantity, letter in ((lat_deg, "north_south", "S"), (lon_deg, "east_west", "W")):
        if quantity in columns:
            is_negative = np.asarray(pc.starts_with(pc.ascii_upper(get_cells(rows, columns[quantity])), letter))
            values[is_negative] = -np.abs(values[is_negative])
    fix = "Give decimal degrees, like 50.8916462. Projected coordinates need crs and columns in [pose]."
    if (is_invalid := np.abs(lat_deg) > 90).any():
        if not (np.abs(lon_deg) > 90).any() and not (np.abs(lat_deg) > 360).any():
            swapped = f'columns = {{ latitude = "{lon_name}", longitude = "{lat_name}" }}'
            fix = f"If latitude and longitude are swapped, add to [pose]: {swapped}"
        raise create_cell_error(rows, lat_name, int(is_invalid.argmax()), "is not a latitude", fix)
    reject_cells(rows, lon_name, (lon_deg < -180) | (lon_deg > 360), "is not a longitude", fix)
    return lat_deg, np.where(lon_deg > 180, lon_deg - 360, lon_deg)


def _create_transformer(crs: CRS, config: PoseConfig) -> Transformer:
    try:
        return Transformer.from_crs(crs, 4326, always_xy=True, allow_ballpark=False)
    except ProjError as error:
        cause = f"is in {crs.name}, whose datum has no known shift to WGS 84."
        raise InputError(config.file, cause, "Give the EPSG code in crs, or export it in WGS 84.") from error


def _read_projected(rows: pd.DataFrame, columns: Columns, config: PoseConfig, crs: CRS | None) -> Coordinates:
    names = columns["easting"], columns["northing"]
    if crs is None or not crs.is_projected:
        raise InputError(
            config.file,
            f'has "{names[0]}" and "{names[1]}" but no latitude and longitude, and their grid is unknown.',
            'Add it to [pose], such as crs = "EPSG:25832". If they are degrees, name them in columns instead.',
        )
    east, north = (parse_numbers(rows, name) for name in names)
    east[(east == 0) & (north == 0)] = np.nan
    transformer = _create_transformer(crs, config)
    lon_deg, lat_deg = transformer.transform(east, north)
    is_outside = np.isfinite(east + north) & ~np.isfinite(lon_deg + lat_deg)
    if area := crs.area_of_use:
        with np.errstate(invalid="ignore"):
            east_of_edge_deg = (lon_deg - area.west + _AREA_MARGIN_DEG) % 360
        width_deg = (area.east - area.west) % 360 or 360
        is_outside |= east_of_edge_deg > width_deg + 2 * _AREA_MARGIN_DEG
        is_outside |= (lat_deg < area.south - _AREA_MARGIN_DEG) | (lat_deg > area.north + _AREA_MARGIN_DEG)
    swapped = f'columns = {{ easting = "{names[1]}", northing = "{names[0]}" }}'
    fix = f"Check crs. If the two coordinates are swapped, add to [pose]: {swapped}"
    reject_cells(rows, names[0], is_outside, f"is far outside {crs.name}", fix)
    # Meridian convergence changes by 0.001 degrees per 100 m, so one row per 100 m cell suffices.
    is_new_cell = (np.diff(east // 100, prepend=np.nan) != 0) | (np.diff(north // 100, prepend=np.nan) != 0)
    north_lon_lat = transformer.transform(east[is_new_cell], north[is_new_cell] + 10)
    grid_north_deg = Geod(ellps="WGS84").inv(lon_deg[is_new_cell], lat_deg[is_new_cell], *north_lon_lat)[0]
    return Coordinates(lat_deg, lon_deg, grid_north_deg=grid_north_deg[np.cumsum(is_new_cell) - 1])
