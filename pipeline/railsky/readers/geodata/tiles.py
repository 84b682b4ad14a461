"""The catalogue of a run's geodata files, from their headers: extent, CRS, resolution and height unit."""

import glob
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pyogrio
import rasterio
from pyproj import CRS
from pyproj.exceptions import CRSError

from railsky.config.geodata import SourceConfig
from railsky.core.errors import ErrorCollector, InputError
from railsky.readers.geodata.cityjson import is_cityjson, read_cityjson_header
from railsky.readers.geodata.grid import WGS84, WorkingGrid, compute_crs_from_enu, get_transformer

MAX_FINE_CELL_M = 5.0  # a coarser raster resolves no wall or tree, and serves as terrain only
PLAUSIBLE_HEIGHTS_M = (-450.0, 8900.0)
_POINT_CLOUD_CELL_M = 0.5
_FOOT_M, _US_FOOT_M = 0.3048, 1200 / 3937
_UNITS_M = {
    **dict.fromkeys(("m", "metre", "meter", "metres", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet"), _FOOT_M),
    **dict.fromkeys(("us-ft", "ftus", "us survey foot"), _US_FOOT_M),
    "cm": 0.01,
}
_VERTICAL_CRS_GEOKEY, _VERTICAL_UNIT_GEOKEY = 4096, 4099
_GEOKEY_UNITS_M = {9001: 1.0, 9002: _FOOT_M, 9003: _US_FOOT_M}
_SIDECAR_SUFFIXES = (".aux.xml", ".prj", ".tfw", ".ovr", ".lax", ".dbf", ".shx", ".cpg", ".qix")


@dataclass(frozen=True)
class _Header:
    crs: str | None  # None if the file states none
    bounds: tuple[float, float, float, float]
    height_unit_m: float | None = None
    cell_size: tuple[float, float] = (0.0, 0.0)
    z_range: tuple[float, float] = (-math.inf, math.inf)
    is_copc: bool = False


@dataclass(frozen=True)
class Tile:
    """One file of a source."""

    path: Path
    source_index: int
    source: SourceConfig
    crs: str  # horizontal, as WKT
    bounds: tuple[float, float, float, float]  # west, south, east, north in `crs`
    cell_m: float  # 0 unless it is a raster
    height_unit_m: float
    is_height_unit_assumed: bool  # feet, because the horizontal unit is
    z_range: tuple[float, float]  # in the file's unit
    is_copc: bool

    @property
    def is_coarse(self) -> bool:
        return self.cell_m > MAX_FINE_CELL_M

    def to_metres(self, heights: Any) -> Any:
        """Convert heights of this file to metres in the run's datum."""
        return heights * self.height_unit_m + (self.source.height_offset_m or 0.0)


@contextmanager
def report_unreadable(path: Path, kind: str) -> Iterator[None]:
    """Turn the errors of GDAL, laspy, lazrs and the JSON parser into an `InputError` that names `path`."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # these libraries share no base class
        raise InputError(
            path,
            f'cannot be read as kind = "{kind}": {error.__cause__ or error}',
            "Check `kind`. If the file is damaged, download it again, or remove it: its area then counts as not seen.",
        ) from error


def open_raster(path: Path) -> rasterio.DatasetReader:
    """Open a raster, which may be compressed with gzip."""
    return rasterio.open(f"/vsigzip/{path}" if path.suffix.lower() == ".gz" else path)


def read_tiles(sources: Sequence[SourceConfig]) -> list[Tile]:
    """Read the header of every file of `sources`. Raises `InputError` with the problems of all sources."""
    tiles, problems = [], ErrorCollector()
    for index, source in enumerate(sources):
        with problems.collect():
            tiles += [_read_tile(path, index, source) for path in _expand_pattern(source.file)]
    problems.raise_if_errors()
    return tiles


def choose_working_grid(tiles: Sequence[Tile], lat_deg: float, lon_deg: float) -> WorkingGrid:
    """Return the grid of the finest surface, so that it is not resampled; in UTM if its CRS distorts shapes."""
    fine = [tile for tile in tiles if tile.source.kind != "buildings" and not tile.is_coarse]
    if not fine:
        return WorkingGrid(get_utm_crs(lat_deg, lon_deg), (0.0, 0.0), 2.0, 2.0)
    finest = min(fine, key=lambda tile: (tile.source.kind == "dtm", tile.cell_m))
    cell_m = finest.cell_m * math.ceil(0.45 / finest.cell_m) if finest.cell_m else _POINT_CLOUD_CELL_M
    largest, smallest = np.linalg.svd(np.nan_to_num(compute_crs_from_enu(finest.crs, lat_deg, lon_deg), posinf=0))[1]
    if not CRS(finest.crs).is_projected or not largest < 1.02 * smallest:
        return WorkingGrid(get_utm_crs(lat_deg, lon_deg), (0.0, 0.0), cell_m, cell_m)
    if not finest.cell_m:
        return WorkingGrid(finest.crs, (0.0, 0.0), float(cell_m * largest), cell_m)
    with open_raster(finest.path) as raster:
        cell_size = max(raster.res) * round(cell_m / finest.cell_m)
    return WorkingGrid(finest.crs, (finest.bounds[0], finest.bounds[3]), cell_size, float(cell_size / largest))


def get_utm_crs(lat_deg: float, lon_deg: float) -> str:
    """Return the EPSG code of the UTM zone of a point."""
    return f"EPSG:{(32601 if lat_deg >= 0 else 32701) + int((lon_deg + 180) % 360 // 6)}"


def _expand_pattern(pattern: Path) -> list[Path]:
    if pattern.is_file():
        return [pattern]
    # An existing directory is literal, even if its name has brackets.
    root = next(parent for parent in pattern.absolute().parents if parent.is_dir())
    names = glob.glob(str(pattern.absolute().relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    paths = [root / name for name in sorted(names) if not name.lower().endswith(_SIDECAR_SUFFIXES)]
    if not (paths := [path for path in paths if path.is_file()]):
        raise InputError(pattern, "matches no file.", 'Set `file` to a file or to a pattern such as "tiles/*.laz".')
    return paths


def _read_tile(path: Path, source_index: int, source: SourceConfig) -> Tile:
    with report_unreadable(path, source.kind):
        if source.kind == "point-cloud":
            header = _read_point_cloud_header(path)
        elif source.kind != "buildings":
            header = _read_raster_header(path)
        elif is_cityjson(path):
            header = _Header(*read_cityjson_header(path))
        else:
            header = _read_footprint_header(path, source)
        crs, vertical_unit_m = _resolve_crs(path, header, source)
    centre = np.reshape(header.bounds, (2, 2)).mean(axis=0)
    lon_deg, lat_deg = get_transformer(wkt := sys.intern(crs.to_wkt()), WGS84).transform(*centre)
    if not abs(lat_deg) <= 90:
        raise InputError(path, f"has coordinates {header.bounds}, which are invalid in {crs.name}.", "Correct its CRS.")
    units_per_m = np.linalg.norm(compute_crs_from_enu(wkt, lat_deg, lon_deg), axis=1)
    stated_unit_m = _UNITS_M.get(source.height_unit or "") or header.height_unit_m or vertical_unit_m
    # An attribute of a footprint is independent of the CRS.
    inherits_unit = crs.is_projected and not source.height_column
    unit_m = stated_unit_m or (crs.axis_info[0].unit_conversion_factor if inherits_unit else 1.0)
    cell_m = round(float(np.max(header.cell_size / units_per_m)), 2)
    is_assumed = not stated_unit_m and unit_m != 1
    return Tile(
        path, source_index, source, wkt, header.bounds, cell_m, unit_m, is_assumed, header.z_range, header.is_copc
    )


@lru_cache(maxsize=32)
def split_crs(text: str) -> tuple[CRS | None, float | None]:
    """Return the horizontal CRS, None for a local one, and the vertical unit in metres if it is stated."""
    crs = CRS(text)
    units_m = (axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up")
    return crs.to_2d() if crs.geodetic_crs else None, next(units_m, None)


def _resolve_crs(path: Path, header: _Header, source: SourceConfig) -> tuple[CRS, float | None]:
    stated, stated_unit_m = split_crs(header.crs) if header.crs else (None, None)
    try:
        given, given_unit_m = split_crs(source.crs) if source.crs else (None, None)
    except CRSError:
        raise InputError(path, f"has the unknown crs = {source.crs!r}.", 'Give a code such as "EPSG:2154".') from None
    if not (crs := given or stated):
        raise InputError(path, "states no CRS.", 'Add it to this [[geodata.source]], such as crs = "EPSG:2154".')
    corner = header.bounds[:2]
    if stated and given and not np.allclose(get_transformer(stated.srs, given.srs).transform(*corner), corner, 1e-5):
        raise InputError(
            path, f"states the CRS {stated.name}, but `crs` is {given.name}.", "Remove `crs`, or correct the file."
        )
    return crs, None if source.height_column else stated_unit_m or given_unit_m


def _read_point_cloud_header(path: Path) -> _Header:
    with laspy.open(path) as reader:
        header = reader.header
    keys = {key.id: key.value_offset for vlr in header.vlrs.get("GeoKeyDirectoryVlr") for key in vlr.geo_keys}
    unit_m = _GEOKEY_UNITS_M.get(keys.get(_VERTICAL_UNIT_GEOKEY, 0))
    if not unit_m and 5200 <= (code := keys.get(_VERTICAL_CRS_GEOKEY, 0)) < 32767:
        unit_m = CRS.from_epsg(code).axis_info[0].unit_conversion_factor
    (west, south, lowest), (east, north, highest) = header.mins.tolist(), header.maxs.tolist()
    is_copc = any(vlr.user_id == "copc" for vlr in header.vlrs)
    crs = header.parse_crs()
    return _Header(crs and crs.to_wkt(), (west, south, east, north), unit_m, z_range=(lowest, highest), is_copc=is_copc)


def _read_raster_header(path: Path) -> _Header:
    with open_raster(path) as raster:
        if raster.transform.is_identity:
            raise InputError(path, "has no geotransform.", "Export it as a GeoTIFF, or keep its world file beside it.")
        if raster.count >= 3 and raster.dtypes[0] == "uint8":
            raise InputError(path, "is a colour image, not a height raster.", "Use the product with heights.")
        x, y = rasterio.transform.xy(raster.transform, [0, 0, *[raster.height] * 2], [0, raster.width] * 2, offset="ul")
        bounds = (float(min(x)), float(min(y)), float(max(x)), float(max(y)))
        unit_m = _UNITS_M.get((raster.units[0] or "").lower())
        return _Header(raster.crs and raster.crs.to_wkt(), bounds, unit_m, raster.res)


def _read_footprint_header(path: Path, source: SourceConfig) -> _Header:
    info = pyogrio.read_info(path, force_total_bounds=True)
    if source.height_column not in info["fields"] or not source.height_reference:
        raise InputError(
            path,
            f"needs `height_column` and `height_reference`; got {source.height_column!r} and "
            f"{source.height_reference!r}.",
            f"Set `height_column` to one of {', '.join(info['fields'])}, "
            'and `height_reference` to "absolute" or "ground".',
        )
    if not info["features"]:
        raise InputError(path, "holds no footprints.", "Remove this source, or export the file again.")
    # GDAL reports WGS 84 for every GeoJSON file that states no CRS.
    is_mislabelled = info["crs"] == WGS84 and (np.abs(info["total_bounds"]) > (360, 90, 360, 90)).any()
    return _Header(None if is_mislabelled else info["crs"], info["total_bounds"])
