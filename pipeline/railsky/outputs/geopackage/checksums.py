"""Checksums of survey.gpkg, so that an edited file is neither read as a result nor overwritten without a backup."""

import hashlib
import json
import shutil
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from railsky.core.hashing import compute_fingerprint
from railsky.outputs.layers import CLEARANCE, LAYERS, PROVENANCE, Layer

READ_ERRORS = (DataSourceError, DataLayerError, sqlite3.DatabaseError, OSError, KeyError, TypeError, ValueError)

_CHECKSUM_SECTION = "checksum"
_SYSTEM_TABLES = "gpkg_*"
_CONTENT_CHECKSUM_KEY = "content_fingerprint"
_CONTENT_CHECKSUM_ROW = f"section = 'survey' AND key = '{_CONTENT_CHECKSUM_KEY}'"
# Files without layer checksums have only the content checksum, so these queries must not change.
_CONTENT_QUERIES = (
    "SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name",
    "SELECT table_name, identifier, description, last_change FROM gpkg_contents ORDER BY table_name",
    "SELECT * FROM layer_styles",
    "SELECT * FROM balises",
    "SELECT * FROM balise_zones",
    "SELECT rating, reason FROM segments",
    f"SELECT * FROM provenance WHERE NOT ({_CONTENT_CHECKSUM_ROW})",
)

Layers = Mapping[str, pd.DataFrame]


def read_layers(path: Path) -> dict[str, pd.DataFrame]:
    """Return railsky's layers in the GeoPackage `path` by name, unverified."""
    frames = _read_frames(path, LAYERS)
    return frames | _read_frames(path, [CLEARANCE] if CLEARANCE.name in _get_checksums(frames) else [])


def _read_frames(path: Path, layers: Sequence[Layer]) -> dict[str, pd.DataFrame]:
    return {layer.name: pyogrio.read_dataframe(path, layer=layer.name, use_arrow=True) for layer in layers}


def write_checksums(path: Path, layers: Sequence[Layer]) -> None:
    """Add to `provenance` a checksum of each of `layers` as it reads back, and one of the schema and styles."""
    checksums = {}
    for name, frame in _read_frames(path, layers).items():
        columns = list(frame.columns)
        checksums[name] = json.dumps({"sha256": _compute_layer_checksum(name, frame, columns), "columns": columns})
    insert = "INSERT INTO provenance (section, key, value) VALUES (?, ?, ?)"
    with closing(sqlite3.connect(path)) as database, database:
        checksums[_SYSTEM_TABLES] = json.dumps({"sha256": _compute_system_checksum(database)})
        database.executemany(insert, [(_CHECKSUM_SECTION, *entry) for entry in checksums.items()])
        database.execute(insert, ["survey", _CONTENT_CHECKSUM_KEY, _compute_content_checksum(database)])


def has_layer_checksums(layers: Layers) -> bool:
    """Return whether `provenance` holds a checksum per layer, which files from release af77041 lack."""
    return bool(_get_checksums(layers))


def list_edited_layers(path: Path, layers: Layers) -> list[str]:
    """Return which of the `layers` read from `path` differ from what railsky wrote. Added columns do not count."""
    if not (checksums := _get_checksums(layers)):
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            return [] if _has_valid_content_checksum(database) else ["its layers or styles"]
    return [
        name
        for name, frame in layers.items()
        if name not in checksums
        or not set(columns := checksums[name]["columns"]) <= set(frame)
        or _compute_layer_checksum(name, frame, columns) != checksums[name]["sha256"]
    ]


def drop_added_columns(layers: Layers) -> dict[str, pd.DataFrame]:
    """Return unedited `layers` with only the columns that railsky wrote."""
    checksums = _get_checksums(layers)
    return {name: frame[checksums[name]["columns"]] if checksums else frame for name, frame in layers.items()}


def back_up_if_edited(path: Path) -> str | None:
    """Copy the GeoPackage `path` unless its checksums all match, and return a message that names the copy."""
    if not path.exists():
        return None
    label, reason = "edited", "had been edited"
    with suppress(*READ_ERRORS), closing(sqlite3.connect(path)) as database:
        if _has_valid_content_checksum(database):
            layers = read_layers(path)
            if not (checksums := _get_checksums(layers)):
                label, reason = "unverified", "had no checksums that would show every edit"
            elif checksums[_SYSTEM_TABLES]["sha256"] == _compute_system_checksum(database) and not list_edited_layers(
                path, layers
            ):
                return None
    backup_paths = (path.with_stem(f"{path.stem}-{label}-{index}") for index in count(1))
    backup_path = next(candidate for candidate in backup_paths if not candidate.exists())
    try:
        # Unlike a file copy, this includes edits that QGIS still holds in the write-ahead log.
        with closing(sqlite3.connect(path)) as database, closing(sqlite3.connect(backup_path)) as target:
            database.backup(target)
    except sqlite3.DatabaseError:
        shutil.copyfile(path, backup_path)
    return f"{path} {reason}. That file is kept as {backup_path.name}."


def delete_journals(path: Path) -> None:
    """Delete the journal files of `path`, which SQLite would apply to its replacement and so corrupt it."""
    for suffix in ("-wal", "-shm", "-journal"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def _get_checksums(layers: Layers) -> dict[str, dict]:
    rows = layers[PROVENANCE.name]
    rows = rows[rows["section"] == _CHECKSUM_SECTION]
    return {key: json.loads(value) for key, value in zip(rows["key"], rows["value"], strict=True)}


def _compute_layer_checksum(name: str, frame: pd.DataFrame, columns: Sequence[str]) -> str:
    if name == PROVENANCE.name:
        is_content_checksum = (frame["section"] == "survey") & (frame["key"] == _CONTENT_CHECKSUM_KEY)
        frame = frame[(frame["section"] != _CHECKSUM_SECTION) & ~is_content_checksum]
    if frame.empty:  # the types of empty columns depend on the reader
        return compute_fingerprint(list(columns))
    column_checksums = (compute_fingerprint(*_serialize_column(frame[column])) for column in columns)
    return compute_fingerprint(list(columns), *column_checksums)


def _serialize_column(values: pd.Series) -> list[np.ndarray | bytes]:
    """Return the null mask and the other values, in a form that does not depend on the dtype that a reader chose."""
    is_null = values.isna().to_numpy()
    values = values[~is_null]
    if values.empty:
        return [is_null]
    if values.dtype.name == "geometry":
        coordinates, indices = shapely.get_coordinates(values.to_numpy(), return_index=True)
        return [is_null, coordinates.astype("<f8"), indices.astype("<i8")]
    if pd.api.types.infer_dtype(values) in ("date", "datetime", "datetime64"):
        return [is_null, pd.DatetimeIndex(pd.to_datetime(values, utc=True)).as_unit("ms").asi8.astype("<i8")]
    if pd.api.types.is_numeric_dtype(values):
        return [is_null, values.to_numpy("<f8")]
    return [is_null, "\0".join(values.astype("str").tolist()).encode()]


def _compute_system_checksum(database: sqlite3.Connection) -> str:
    """Hash aliases, metadata, indices and triggers. GDAL updates its feature counts without any edit."""
    schema = database.execute("SELECT type, name, sql FROM sqlite_master ORDER BY name").fetchall()
    tables = [name for kind, name, _ in schema if kind == "table" and name.startswith("gpkg_")]
    queries = [f'SELECT * FROM "{name}"' for name in tables if name.isidentifier() and name != "gpkg_ogr_contents"]
    return compute_fingerprint(schema, *(database.execute(query).fetchall() for query in queries))


def _has_valid_content_checksum(database: sqlite3.Connection) -> bool:
    try:
        recorded = database.execute(f"SELECT value FROM provenance WHERE {_CONTENT_CHECKSUM_ROW}").fetchall()
        return recorded == [(_compute_content_checksum(database),)]
    except sqlite3.OperationalError:  # a table or column is gone
        return False


def _compute_content_checksum(database: sqlite3.Connection) -> str:
    text = "".join(ascii(database.execute(query).fetchall()) for query in _CONTENT_QUERIES)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
