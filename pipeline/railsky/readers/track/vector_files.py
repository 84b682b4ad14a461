"""Reading GIS layers as `Records` in WGS 84 longitude and latitude."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError, ProjError

from railsky.core.errors import InputError
from railsky.core.files import read_head, read_text
from railsky.gnss.systems import EARTH_RADIUS_M
from railsky.readers.track.records import Records

LIMIT_MB = 100_000
_MAX_EDGE_LENGTH = 200.0
# GDAL's default of 4 degrees puts a chord 1.2 m off an arc of radius 2 km. This keeps it within 5 cm up to 130 km.
_ARC_STEP_DEG = 0.1
# PROJ states 1 m between WGS 84 and a plate-fixed frame such as ETRS89, and does not shift the coordinates.
_NULL_SHIFT_ACCURACY_M = 1.0
_UNSTATED_ACCURACY_M = 5.0  # more than the distance between two tracks
# Self-contained formats only. Others that GDAL reads, such as .vrt, can reference network resources.
_SUFFIXES = (".gpkg", ".shp", ".zip", ".geojson", ".json", ".osm", ".pbf", ".fgb", ".kml")
_FORMATS = "Give a GeoPackage, a Shapefile, GeoJSON, or an OpenStreetMap extract (.osm or .osm.pbf)."


def get_suffix(path: Path) -> str:
    """Return the lower-case file suffix, ignoring a final ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_vector_file(path: Path) -> bool:
    """Return whether the suffix is that of a supported GIS format."""
    return get_suffix(path) in _SUFFIXES


def list_layers(path: Path) -> dict[str, str]:
    """Return the geometry type of each layer: "" for an attribute table, "Unknown" for mixed types."""
    with _open_source(path) as source:
        return {str(name): kind or "" for name, kind in pyogrio.list_layers(source)}


def read_layer(path: Path, layer: str, crs: str | None, is_multilayer: bool = False, **options: Any) -> Records:
    """Read one layer. `crs` overrides the file's, `is_multilayer` names the layer in messages, and `options` go to
    pyogrio.
    """
    with _open_source(path) as source, _set_gdal_option("OGR_ARC_STEPSIZE", _ARC_STEP_DEG):
        frame = pyogrio.read_dataframe(source, layer=layer, on_invalid="ignore", **options)
    if get_suffix(path) in (".geojson", ".json"):
        _reject_dropped_features(path, frame)
    name = layer if is_multilayer else ""
    if not isinstance(frame, gpd.GeoDataFrame):
        return Records(path, frame, None, name)
    if crs is None and frame.crs is None:
        raise InputError(
            path, "states no coordinate system.", "Keep its .prj file beside it, or set crs in a track file."
        )
    try:
        shapes = frame.geometry.set_crs(CRS(crs or frame.crs), allow_override=True)
        if shapes.crs.is_projected and (is_long := shapes.length.between(_MAX_EDGE_LENGTH, 1e7)).any():
            shapes[is_long] = shapes[is_long].segmentize(_MAX_EDGE_LENGTH)  # edges are straight in the source CRS
        geometry = shapes.to_crs(4326).to_numpy()
    except (CRSError, ProjError) as error:
        cause = f'is in a coordinate system, "{crs or frame.crs.name}", that cannot be transformed to WGS 84.'
        raise InputError(path, cause, 'Set crs in a track file, such as crs = "EPSG:25832".') from error
    if not (np.abs(shapely.get_coordinates(geometry)) <= [360, 90]).all():
        cause = f'has coordinates that are out of range for "{crs or frame.crs.name}".'
        fix = 'Check that x is longitude or easting, and set crs in a track file, such as crs = "EPSG:25832".'
        raise InputError(path, cause, fix)
    return Records(
        path,
        pd.DataFrame(frame.drop(columns=frame.geometry.name)),
        geometry,
        name,
        datum_accuracy_m=_get_datum_accuracy_m(shapes),
    )


def _get_datum_accuracy_m(shapes: gpd.GeoSeries) -> float:
    """Return PROJ's accuracy for transforming the first vertex to WGS 84; 0 for a null shift."""
    coordinates = shapely.get_coordinates(shapes.to_numpy())
    if shapes.crs.equals(4326, ignore_axis_order=True) or not len(coordinates):
        return 0.0
    transformer = Transformer.from_crs(shapes.crs, 4326, always_xy=True)
    transformer.transform(*coordinates[0])
    operation = transformer.get_last_used_operation() if transformer.accuracy < 0 else transformer
    if operation.accuracy < 0:  # not stated; only a datum on the WGS 84 or GRS 80 ellipsoid can be geocentric
        return 0.0 if shapes.crs.ellipsoid.semi_major_metre == EARTH_RADIUS_M else _UNSTATED_ACCURACY_M
    return operation.accuracy if operation.accuracy > _NULL_SHIFT_ACCURACY_M else 0.0


def _reject_dropped_features(path: Path, frame: pd.DataFrame) -> None:
    """Compare `frame` with the GeoJSON file, since GDAL skips a malformed feature or geometry without an error."""
    decoder = json.JSONDecoder(object_hook=lambda entry: entry | {"coordinates": None}, strict=False)  # saves memory
    try:
        document, _ = decoder.raw_decode(read_text(path, LIMIT_MB).lstrip("\x1e \t\r\n"))
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"is not valid JSON ({error}).", "Correct it, or export it again.") from error
    features = document.get("features") if isinstance(document, dict) else None
    if not isinstance(features, list):
        return
    features = [feature if isinstance(feature, dict) else {} for feature in features]
    if len(frame) < len(features):
        cause = f"has {len(features)} features, of which only {len(frame)} can be read."
        for number, feature in enumerate(features, 1):
            if (feature_type := feature.get("type")) != "Feature":
                raise InputError(path, f"{cause} Feature {number} has the type {feature_type!r}.", 'Write "Feature".')
        raise InputError(path, cause, "Give each feature its own id, or export the file again.")
    is_missing = frame.geometry.isna() if isinstance(frame, gpd.GeoDataFrame) else [True] * len(frame)
    for number, (feature, is_unread) in enumerate(zip(features, is_missing, strict=False), 1):
        if is_unread and feature.get("geometry"):
            fix = 'Correct its type (such as "LineString") and its coordinates.'
            raise InputError(path, f"feature {number} has a geometry that cannot be read.", fix)


@contextmanager
def _set_gdal_option(name: str, value: float) -> Iterator[None]:
    """Set a process-wide GDAL option for the duration of the block."""
    previous = pyogrio.get_gdal_config_option(name)
    pyogrio.set_gdal_config_options({name: value})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options({name: previous})


@contextmanager
def _open_source(path: Path) -> Iterator[str]:
    if not read_head(path, LIMIT_MB, 16):
        raise InputError(path, "is empty.", "Export it again.")
    if not is_vector_file(path):
        raise InputError(path, "is not in a supported GIS format.", _FORMATS)
    try:
        with warnings.catch_warnings(action="ignore"):  # GDAL warns of duplicate ids, M values and similar
            yield ("/vsigzip/" if path.suffix.lower() == ".gz" else "") + str(path.resolve())
    except (DataSourceError, DataLayerError, UnicodeDecodeError) as error:
        cause = str(error).split(";")[0].replace(str(path.resolve()), path.name).rstrip(". ")
        fix = "Keep its .shx, .dbf and .prj files beside it." if get_suffix(path) == ".shp" else "Export it again."
        raise InputError(path, f"cannot be read ({cause}).", f"{fix} {_FORMATS}") from error
