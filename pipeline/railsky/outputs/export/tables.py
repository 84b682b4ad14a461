"""Export of tables as CSV, GeoJSON, KML or a single-layer GeoPackage."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyogrio
import shapely
from pandas.api.types import is_numeric_dtype
from pyogrio.errors import DataSourceError

from railsky.core.errors import InputError
from railsky.outputs.files import write_output_file
from railsky.outputs.geopackage.checksums import delete_journals
from railsky.outputs.geopackage.io import write_layer
from railsky.outputs.layers import CRS, POSITIONS, PROVENANCE
from railsky.outputs.provenance import build_provenance_table
from railsky.outputs.result import Survey
from railsky.outputs.statements import build_statements
from railsky.outputs.templating import render_xml

EXPORT_FORMATS = ("csv", "geojson", "kml")
_DEGREE_DECIMALS = 8  # about 1 mm
_JSON_INFINITY = 1e308  # JSON cannot encode infinity, and null means unknown
# Matches the start of text that a spreadsheet evaluates as a formula, except a plain signed number.
_FORMULA_PATTERN = r"^(?![+-]?[0-9]+(?:[.,][0-9]+)?$)(?=\s*[=+@-]|[\t\r])"


def export_survey(
    survey: Survey, file_format: str, output_directory: Path | None = None, layers: Sequence[str] = ()
) -> list[Path]:
    """Write one file per layer and return the paths.

    `layers` defaults to all map layers, and `output_directory` to `export` in the survey's directory.
    """
    if file_format not in EXPORT_FORMATS:
        raise InputError(file_format, "is not an export format.", f"Give one of: {', '.join(EXPORT_FORMATS)}.")
    tables = {layer.name: getattr(survey, layer.name) for layer in survey.map_layers}
    if unknown := [name for name in layers if name not in tables]:
        raise InputError(unknown[0], "is not a layer of the survey.", f"Give one of: {', '.join(tables)}.")
    # A placemark per metre stalls Google Earth, so KML includes positions only on request.
    names = layers or [name for name in tables if (file_format, name) != ("kml", POSITIONS.name)]
    tables = {name: tables[name] for name in names}
    if file_format == "csv":  # the other formats carry the statements in their description
        tables[PROVENANCE.name] = build_provenance_table(survey)
    paths = [(output_directory or survey.directory / "export") / f"{name}.{file_format}" for name in tables]
    with ExitStack() as stack:
        for path, table in zip(paths, tables.values(), strict=True):
            _write_frame(table, stack.enter_context(write_output_file(path)), path.stem, survey)
    return paths


def write_table(frame: pd.DataFrame, path: Path, survey: Survey | None = None) -> None:
    """Write `frame` in the format of the suffix of `path`, with the statements of `survey` as its description."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(path, f"has the unsupported suffix {path.suffix!r}.", f"Use one of: {', '.join(_WRITERS)}.")
    if path.suffix.lower() == ".gpkg" and path.exists() and _list_layer_names(path) != [path.stem]:
        raise InputError(path, "contains other data, which would be lost.", "Give another file name.")
    with write_output_file(path) as temporary_path:
        _write_frame(frame, temporary_path, path.stem, survey)
        delete_journals(path)


def _list_layer_names(path: Path) -> list[str]:
    try:
        return [name for name, _ in pyogrio.list_layers(path)]
    except DataSourceError:
        return []


def _write_frame(frame: pd.DataFrame, path: Path, name: str, survey: Survey | None) -> None:
    frame = frame.reset_index(drop=True)
    if isinstance(frame, gpd.GeoDataFrame):
        frame = frame.to_crs(CRS)
    if survey and survey.simulated:
        frame = frame.assign(simulated=True)
    description = " ".join(statement.text for statement in build_statements(survey)) if survey else ""
    _WRITERS[path.suffix.lower()](frame, path, name, description)


def _write_csv(frame: pd.DataFrame, path: Path, name: str, description: str) -> None:
    table, geometry = _split_geometry(frame)
    if isinstance(frame, gpd.GeoDataFrame) and (frame.geom_type.dropna() == "Point").all():
        for column, get_coordinate in (("lat_deg", shapely.get_y), ("lon_deg", shapely.get_x)):
            if column not in table:
                table[column] = np.round(get_coordinate(geometry), _DEGREE_DECIMALS)
    elif isinstance(frame, gpd.GeoDataFrame):
        table = table.assign(WKT=shapely.to_wkt(geometry, rounding_precision=_DEGREE_DECIMALS))
    columns = [values if is_numeric_dtype(values) else _escape_formulas(values) for _, values in table.items()]
    with path.open("wb") as stream:
        stream.write("\ufeff".encode())  # Excel needs the BOM to detect UTF-8
        header = _escape_formulas(table.columns.to_series()).tolist()
        pyarrow.csv.write_csv(pa.table([pa.array(values) for values in columns], names=header), stream)


def _escape_formulas(texts: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula."""
    texts = texts.astype("str")
    is_candidate = texts.str.contains(r"^[\s=+@-]")
    return texts.mask(is_candidate, texts[is_candidate].astype(object).str.replace(_FORMULA_PATTERN, "'", regex=True))


def _write_geojson(frame: pd.DataFrame, path: Path, name: str, description: str) -> None:
    table, geometry = _split_geometry(frame)
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": _DEGREE_DECIMALS, "DESCRIPTION": description}
    finite = gpd.GeoDataFrame(table.replace(np.inf, _JSON_INFINITY), geometry=geometry, crs=CRS)
    pyogrio.write_dataframe(finite, path, layer=name, driver="GeoJSON", use_arrow=True, layer_options=options)


def _write_kml(frame: pd.DataFrame, path: Path, name: str, description: str) -> None:
    table, geometry = _split_geometry(frame)
    types = {"b": "bool", "i": "int", "u": "int", "f": "double"}
    fields = {str(column): types.get(dtype.kind, "string") for column, dtype in table.dtypes.items()}
    placemarks = _build_placemarks(table, geometry)
    chunks = render_xml("export.kml", name=name, description=description, fields=fields, placemarks=placemarks)
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(chunks)


def _build_placemarks(table: pd.DataFrame, geometry: np.ndarray) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Yield each row's non-null values and the KML coordinates of each part of its geometry."""
    for row, known_mask, shape in zip(table.itertuples(index=False), table.notna().to_numpy(), geometry, strict=True):
        values = {
            str(column): int(value) if isinstance(value, bool | np.bool_) else value
            for column, value, is_known in zip(table.columns, row, known_mask, strict=True)
            if is_known
        }
        parts = [shapely.get_coordinates(part).round(_DEGREE_DECIMALS).tolist() for part in shapely.get_parts(shape)]
        yield values, [" ".join(f"{lon},{lat}" for lon, lat in part) for part in parts if part]


def _split_geometry(frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the attributes (lengths rounded to 1 mm, times as ISO 8601 in UTC) and the geometries."""
    geometry = np.full(len(frame), None)
    table = pd.DataFrame(frame).copy(deep=False)
    if isinstance(frame, gpd.GeoDataFrame):
        geometry = table.pop(frame.geometry.name).to_numpy()
    for column in table.select_dtypes("float64"):
        table[column] = table[column].round(3 if str(column).endswith("_m") else _DEGREE_DECIMALS)
    for column in table.select_dtypes("datetimetz"):
        text = np.datetime_as_string(table[column].dt.tz_convert(None).to_numpy(), unit="ms", timezone="UTC")
        table[column] = pd.Series(text).where(table[column].notna())
    return table, geometry


_WRITERS: dict[str, Callable[[pd.DataFrame, Path, str, str], None]]
_WRITERS = {".csv": _write_csv, ".geojson": _write_geojson, ".kml": _write_kml, ".gpkg": write_layer}
