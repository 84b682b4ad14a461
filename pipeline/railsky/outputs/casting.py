"""Casting of a survey's tables to the columns, order and dtypes that `layers` declares."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd

from railsky.outputs.layers import CRS, DOPS, POSITIONS, SEGMENTS, Column, Layer, Presence
from railsky.outputs.result import Survey

_DTYPES = {"text": "str", "integer": "Int32", "real": "float64", "boolean": "bool"}


def cast_to_schema(survey: Survey) -> Survey:
    """Return `survey` with its tables cast to the schema, equal to what `read_survey` returns after writing it."""
    present: set[Presence] = {"always", "with a centreline" if survey.has_centreline else "without a centreline"}
    if "signal_rating" in survey.positions:
        present.add("with observations")
    frames = {layer.name: _cast_frame(getattr(survey, layer.name), layer, present) for layer in survey.map_layers}
    positions, segments = frames[POSITIONS.name], frames[SEGMENTS.name]
    segments["computed_rating"] = segments["computed_rating"].fillna(segments["rating"])  # older files lack it
    # Without a solution the DOP is infinite: a filter such as `pdop > 6` would skip NULL.
    has_satellites = positions["n_los"].notna()
    for dop in DOPS:
        positions[dop] = positions[dop].mask(has_satellites & positions[dop].isna(), np.inf)
    return replace(survey, **frames)


def _cast_frame(frame: gpd.GeoDataFrame, layer: Layer, present: set[Presence]) -> gpd.GeoDataFrame:
    frame = frame.reset_index(drop=True)
    columns = {column.name: _cast_column(frame, column) for column in layer.columns if column.present in present}
    declared = {frame.geometry.name, *(column.name for column in layer.columns)}
    columns |= {name: frame[name] for name in frame.columns if name not in declared}
    return gpd.GeoDataFrame(columns, geometry=frame.geometry.array, crs=CRS)


def _cast_column(frame: pd.DataFrame, column: Column) -> pd.Series:
    default = False if column.type == "boolean" else None  # NaN would be cast to true
    values = frame[column.name] if column.name in frame else pd.Series(default, frame.index, dtype=object)
    if column.type == "datetime":
        return pd.to_datetime(values, utc=True).dt.round("ms").dt.as_unit("ms")
    if column.type == "date":
        return values.astype("str").str.slice(0, len("YYYY-MM-DD"))
    return values.astype(pd.api.types.pandas_dtype(_DTYPES[column.type]))
