"""Ordering of segments along the line, and lookup of the segment at a linear reference."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from railsky.core.arrays import IntArray
from railsky.outputs.result import Survey
from railsky.track.linear_referencing.polylines import Polylines
from railsky.track.topology.chains import join_pieces

_CONTIGUITY_TOLERANCE_M = 0.01


def get_route_names(table: pd.DataFrame) -> pd.Series:
    """Return the reference of each row's distances: its track, or its run if it has no track."""
    names = table.reindex(columns=["track_id", "run"]).astype("str")
    return ("Track " + names["track_id"]).fillna("Run " + names["run"])


def compute_route_distance_m(positions: pd.DataFrame) -> pd.Series:
    """Return each position's distance along its track, or along its run if it has no track."""
    return positions["track_m"].fillna(positions["distance_m"]) if "track_m" in positions else positions["distance_m"]


def order_segments(survey: Survey) -> gpd.GeoDataFrame:
    """Return the line: the segments in travel order, with `route`, `has_picture`, `section`, `chain`, `backwards`.

    A section is a contiguous part of one route, and a chain is a sequence of connected sections. In a section with
    `backwards` set, distances decrease and the geometry is reversed.
    """
    segments = survey.segments.assign(route=get_route_names(survey.segments))
    line = segments.iloc[np.lexsort((segments["from_m"], pd.factorize(segments["route"])[0]))].reset_index(drop=True)
    gaps_m = (line["from_m"] - line["to_m"].shift()).abs()
    is_contiguous = (line["route"] == line["route"].shift()) & (gaps_m < _CONTIGUITY_TOLERANCE_M)
    section = (~is_contiguous).cumsum() - 1
    line = line.assign(section=section, chain=section, backwards=False)
    if survey.has_centreline and section.max() > 0:
        line = _order_connected_sections(line)
    with_image = survey.positions[survey.positions["has_picture"]]
    segment_indices = find_segment_indices(line, with_image, compute_route_distance_m(with_image))
    return line.assign(has_picture=line.index.isin(segment_indices))


def _order_connected_sections(line: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Sort and orient sections end to end. A centreline file may list tracks in any order and direction."""
    section = line["section"].to_numpy()
    lon_lat_deg, segment_indices = shapely.get_coordinates(line.geometry.array, return_index=True)
    pieces = Polylines.from_shapes(np.asarray(shapely.linestrings(lon_lat_deg, indices=section[segment_indices])))
    chains = join_pieces(pieces, np.zeros(len(pieces), int))
    # Orient each chain so that distance increases along most of its length.
    chain_sign = np.where(np.bincount(chains.chain, weights=chains.end_m - chains.start_m) < 0, -1, 1)[chains.chain]
    backwards = (chain_sign * (chains.end_m - chains.start_m) < 0)[section]
    chain, chain_offset_m = chains.chain[section], (chain_sign * (chains.start_m + chains.end_m))[section]
    sort_keys = line.groupby(chain).agg({"line_id": "first", "km_from": "min", "worst_position": "min"})
    rank = sort_keys.sort_values(list(sort_keys)).index.argsort()[chain]
    line = line.assign(chain=rank, backwards=backwards, geometry=line.geometry.mask(backwards, line.geometry.reverse()))
    line = line.iloc[np.lexsort((np.where(backwards, -1, 1) * line["from_m"], section, chain_offset_m, rank))]
    return line.assign(section=pd.factorize(line["section"])[0]).reset_index(drop=True)


def find_segment_indices(line: pd.DataFrame, table: pd.DataFrame, at_m: pd.Series) -> IntArray:
    """Return the index in `line` of the segment at `at_m` on each row's route in `table`, or -1."""
    segment_indices = np.full(len(table), -1)
    if line.empty:
        return segment_indices
    queries = pd.DataFrame({"route": get_route_names(table), "at_m": at_m, "query_index": range(len(at_m))})
    queries = queries.dropna().sort_values("at_m")
    segments = line[["route", "from_m", "to_m"]].assign(segment_index=line.index).sort_values("from_m")
    matches = pd.merge_asof(queries, segments, left_on="at_m", right_on="from_m", by="route")
    matches = matches[matches["at_m"] <= matches["to_m"] + _CONTIGUITY_TOLERANCE_M]
    segment_indices[matches["query_index"]] = matches["segment_index"]
    return segment_indices
