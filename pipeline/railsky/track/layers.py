"""Conversion of linearly referenced tables to layers with names, kilometres and geometry."""

import geopandas as gpd
import numpy as np
import pandas as pd

from railsky.track.linear_referencing.attributes import LinearAttribute
from railsky.track.linear_referencing.polylines import Polylines
from railsky.track.network import Network


def to_text_column(values: np.ndarray) -> pd.Series:
    """Return a string column in which "" becomes NULL."""
    return pd.Series(np.where(values == "", None, values), dtype="str")  # type: ignore[call-overload]


def build_run_layer(table: pd.DataFrame, runs: Polylines, names: list[str]) -> gpd.GeoDataFrame:
    """Build a layer from a table with `line` (an index into `runs`) and either `at_m` or `from_m` and `to_m`."""
    line = table["line"].to_numpy()
    return _build_layer(
        table, runs, LinearAttribute.from_rows([]), {"run": to_text_column(np.array(names, object)[line])}
    )


def build_track_layer(table: pd.DataFrame, network: Network) -> gpd.GeoDataFrame:
    """Build a layer as `build_run_layer` does, on tracks, sorted by line id and by each track's first kilometre."""
    first_km = np.full(len(network.lines), np.inf)
    np.minimum.at(first_km, network.kilometres.line, network.kilometres.from_value)
    line = table["line"].to_numpy()
    table = table.iloc[np.lexsort((line, first_km[line], pd.factorize(network.line_id)[0][line]))]
    line = table["line"].to_numpy()
    names = {"track_id": to_text_column(network.track_id[line]), "line_id": to_text_column(network.line_id[line])}
    return _build_layer(table, network.lines, network.kilometres, names)


def _build_layer(
    table: pd.DataFrame, lines: Polylines, kilometres: LinearAttribute, names: dict[str, pd.Series]
) -> gpd.GeoDataFrame:
    line = table["line"].to_numpy()
    table = pd.concat([pd.DataFrame(names), table.drop(columns="line").reset_index(drop=True)], axis=1)
    if "at_m" in table:
        at_m = table["at_m"].to_numpy()
        km = kilometres.interpolate(lines, line, at_m)
        table.insert(list(table).index("at_m") + 1, "km", np.round(km, 5))
        return gpd.GeoDataFrame(table, geometry=lines.interpolate_points(line, at_m), crs=4326)
    from_m, to_m = table["from_m"].to_numpy(), table["to_m"].to_numpy()
    column = list(table).index("to_m") + 1
    table.insert(column, "km_to", np.round(kilometres.interpolate(lines, line, to_m, side=-1), 5))
    table.insert(column, "km_from", np.round(kilometres.interpolate(lines, line, from_m), 5))
    return gpd.GeoDataFrame(table, geometry=lines.extract_substrings(line, from_m, to_m), crs=4326)
