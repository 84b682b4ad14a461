"""Writing and reading of survey.gpkg."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyogrio

from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.geopackage import checksums
from railsky.outputs.geopackage.qgis_styles import render_qgis_style
from railsky.outputs.layers import FORMAT_VERSION, GEOMETRY_COLUMN, PROVENANCE, Layer
from railsky.outputs.provenance import (
    build_provenance_table,
    get_format_version,
    get_stated_totals,
    parse_survey_fields,
)
from railsky.outputs.result import Survey
from railsky.outputs.statements import describe_capture
from railsky.outputs.summary import format_km, summarise_survey

GEOPACKAGE = "survey.gpkg"

_PARTLY_VERIFIED = Finding(
    "outputs",
    "note",
    "This GeoPackage predates the layer checksums. Its ratings, totals, zones and balises are verified; an SQL edit to "
    "another column would go unnoticed. `railsky rate` writes it again with checksums.",
)
_SCHEMA_EXTENSION = "http://www.geopackage.org/spec120/#extension_schema"
_CREATE_TABLES_SQL = """
CREATE TABLE gpkg_data_columns (
  table_name TEXT NOT NULL, column_name TEXT NOT NULL, name TEXT, title TEXT, description TEXT, mime_type TEXT,
  constraint_name TEXT, CONSTRAINT pk_gdc PRIMARY KEY (table_name, column_name),
  CONSTRAINT gdc_tn UNIQUE (table_name, name));
CREATE TABLE gpkg_data_column_constraints (
  constraint_name TEXT NOT NULL, constraint_type TEXT NOT NULL, value TEXT, min NUMERIC, min_is_inclusive BOOLEAN,
  max NUMERIC, max_is_inclusive BOOLEAN, description TEXT,
  CONSTRAINT gdcc_ntv UNIQUE (constraint_name, constraint_type, value));
CREATE TABLE layer_styles (
  id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256), f_table_schema TEXT(256),
  f_table_name TEXT(256), f_geometry_column TEXT(256), styleName TEXT(30), styleQML TEXT, styleSLD TEXT,
  useAsDefault BOOLEAN, description TEXT, owner TEXT(30), ui TEXT(30), update_time DATETIME);
INSERT INTO gpkg_contents (table_name, data_type, identifier, description)
  VALUES ('layer_styles', 'attributes', 'layer_styles', 'Default styles for QGIS.');
"""


def write_geopackage(survey: Survey, path: Path) -> None:
    """Write `survey`, cast to the schema, with aliases, QGIS styles and checksums to the new file `path`."""
    frames = {layer.name: getattr(survey, layer.name) for layer in survey.map_layers}
    layers = (*survey.map_layers, PROVENANCE)
    frames[PROVENANCE.name] = build_provenance_table(survey)
    for layer in layers:
        dates = {column.name: pd.ArrowDtype(pa.date32()) for column in layer.columns if column.type == "date"}
        write_layer(frames[layer.name].astype(dates), path, layer.name, _describe_layer(survey, layer), layer.geometry)
    # The survey's end time instead of the current time keeps the content deterministic.
    timestamp = pd.Timestamp(max(run.end_utc for run in survey.runs)).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_CREATE_TABLES_SQL)
        database.executemany(
            "INSERT INTO gpkg_extensions VALUES (?, NULL, 'gpkg_schema', ?, 'read-write')",
            [(table, _SCHEMA_EXTENSION) for table in ("gpkg_data_columns", "gpkg_data_column_constraints")],
        )
        for layer in layers:
            _add_aliases_and_style(database, survey, layer, list(frames[layer.name].columns), timestamp)
        database.execute("UPDATE gpkg_contents SET last_change = ?", [timestamp])
    checksums.write_checksums(path, layers)


def write_layer(frame: pd.DataFrame, path: Path, name: str, description: str, geometry_type: str | None = None) -> None:
    """Add `frame` to the GeoPackage `path` as the layer `name`. `geometry_type` is inferred if None."""
    pyogrio.write_dataframe(
        frame,
        path,
        layer=name,
        driver="GPKG",
        geometry_type=geometry_type,
        use_arrow=True,
        dataset_options={"VERSION": "1.2"},  # QGIS 3.22 warns about 1.4
        layer_options={"GEOMETRY_NAME": GEOMETRY_COLUMN, "DESCRIPTION": description},
    )


def _describe_layer(survey: Survey, layer: Layer) -> str:
    return (
        f"{'SIMULATED. ' if survey.simulated else ''}{layer.description} {describe_capture(survey)}, "
        f"recipe “{survey.recipe.name}”. Limits and assumptions are in the table provenance."
    )


def _add_aliases_and_style(
    database: sqlite3.Connection, survey: Survey, layer: Layer, column_names: list[str], timestamp: str
) -> None:
    columns = [column for column in layer.columns if column.name in column_names]
    database.executemany(
        "INSERT INTO gpkg_data_columns (table_name, column_name, name, description) VALUES (?, ?, ?, ?)",
        [(layer.name, column.name, column.alias, column.description) for column in columns],
    )
    if layer.geometry:
        database.execute(
            "INSERT INTO layer_styles VALUES (NULL, '', '', ?, ?, 'railsky', ?, '', 1, ?, '', NULL, ?)",
            [layer.name, GEOMETRY_COLUMN, render_qgis_style(survey, layer, columns), layer.description, timestamp],
        )


def read_survey(directory: Path | str) -> Survey:
    """Return the survey in `directory`, without layers or columns that a user added. Reject edited values."""
    directory = Path(directory)
    path = directory / GEOPACKAGE
    if not path.is_file():
        raise InputError(
            directory, f"contains no {GEOPACKAGE}.", "Give the directory that `railsky survey --out` wrote."
        )
    try:
        provenance = pyogrio.read_dataframe(path, layer=PROVENANCE.name)
        if (version := get_format_version(provenance)) > FORMAT_VERSION:
            cause = f"has format {version}, and this railsky reads up to {FORMAT_VERSION}."
            raise InputError(path, cause, "Update railsky.")
        layers = checksums.read_layers(path)
        if edited := checksums.list_edited_layers(path, layers):
            raise ValueError(f"edited: {', '.join(edited)}")
        frames: dict[str, Any] = checksums.drop_added_columns(layers)
        provenance = frames.pop(PROVENANCE.name)
        survey = cast_to_schema(Survey(directory=directory, **frames, **parse_survey_fields(provenance)))
        return survey if checksums.has_layer_checksums(layers) else _verify_totals(survey, provenance)
    except checksums.READ_ERRORS as error:
        fix = (
            "Run `railsky rate` on its directory, with the same --recipe as before, to write it again. "
            "This file is then kept as survey-edited-N.gpkg."
        )
        raise InputError(path, f"is not a survey as railsky wrote it ({error}).", fix) from error


def _verify_totals(survey: Survey, provenance: pd.DataFrame) -> Survey:
    """Check the segment limits of a file without layer checksums against the totals in `provenance`."""
    stated_totals = get_stated_totals(provenance)
    for rating, length_km in summarise_survey(survey).rating_km.items():
        if stated_totals[f"{rating}_km"] != format_km(length_km):
            raise ValueError("edited: segments")
    return replace(survey, findings=(*survey.findings, _PARTLY_VERIFIED))
