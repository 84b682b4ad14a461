"""Evaluation of a planner's list of proposed balises against a survey."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from railsky.config.recipe import Recipe
from railsky.core.errors import InputError
from railsky.placement.acceptance import BaliseEvaluator
from railsky.placement.reasons import Verdict
from railsky.placement.routes import BaliseIndex, Link, find_spacing_breaches
from railsky.placement.saved_track import SavedTrack
from railsky.placement.spacing import DIRECTIONS, get_senses
from railsky.readers.track.locations import (
    DIRECTION_ALIASES,
    KIND_ALIASES,
    LOCATION_COLUMNS,
    NAME,
    Locations,
    resolve_locations,
)
from railsky.readers.track.records import Records
from railsky.track.layers import to_text_column
from railsky.track.linear_referencing.polylines import convert_ecef_to_lon_lat
from railsky.track.network import BaliseKind, Direction, FixedBalise, Network

_SURVEY_END = "end of the surveyed track"
_UNCONFIRMED = "no physical balise confirms the track"


def evaluate_proposals(
    path: Path, segments: gpd.GeoDataFrame, network: Network | None, recipe: Recipe
) -> tuple[gpd.GeoDataFrame, pd.DataFrame]:
    """Return a verdict for each row of the CSV file `path`, in file order, and a table of spacing breaches.

    `kind` defaults to virtual and `direction` to both. The spacing counts only the acceptable balises, including the
    fixed ones of the survey. A row with an invalid cell is unknown, and its reason names the cell.
    """
    records = Records.from_csv(path, LOCATION_COLUMNS)
    track = SavedTrack.from_layer(segments, network)

    def parse_rows(rows: Records) -> tuple[Locations, NDArray[np.object_], NDArray[np.object_]]:
        return (
            resolve_locations(rows, track.network),
            rows.parse_choices(rows.find_column("kind", "type"), KIND_ALIASES, BaliseKind.VIRTUAL),
            rows.parse_choices(rows.find_column("direction"), DIRECTION_ALIASES, Direction.BOTH),
        )

    (locations, kind, direction), problems = records.parse_valid_cells(parse_rows)
    if not len(records):
        raise InputError(path, "lists no balises.", "Give one row for each balise.")
    is_invalid = problems != ""
    locations.line[is_invalid], locations.at_m[is_invalid] = -1, np.nan
    locations.reason[is_invalid] = problems[is_invalid]
    name = records.find_texts(*NAME)
    name = np.where(name == "", [records.describe_row(row) for row in range(len(records))], name)

    junctions = track.find_junctions(locations.line, locations.at_m)
    evaluator, fixed = BaliseEvaluator(track, recipe, junctions), track.network.constraints.fixed

    columns = (name, kind, direction, locations.line.tolist(), locations.at_m.tolist())
    balises = [*map(FixedBalise._make, zip(*columns, strict=True)), *fixed]
    for _, balise_kind, _, line, at_m in balises:
        is_physical = balise_kind == BaliseKind.PHYSICAL and line >= 0
        if is_physical and evaluator.evaluate(balise_kind, (0, 1), line, at_m)[0] == Verdict.ACCEPTABLE:
            evaluator.planner.add_physical(line, at_m)
    verdicts, nearest = [], []
    for row, (line, at_m) in enumerate(zip(locations.line.tolist(), locations.at_m.tolist(), strict=True)):
        senses = get_senses(direction[row], kind[row])
        verdict, reason, alternative = Verdict.UNKNOWN, locations.reason[row], None
        if line >= 0:
            verdict, reason = evaluator.evaluate(kind[row], senses, line, at_m)
            alternative = (
                None if verdict == Verdict.ACCEPTABLE else evaluator.find_nearest(kind[row], senses, line, at_m)
            )
        if verdict == Verdict.NOT_ACCEPTABLE and alternative is None:
            reason += f"; no place on this surveyed track serves {'both directions' if len(senses) == 2 else 'it'}"
        verdicts.append((verdict, reason))
        nearest.append(alternative or ((line, at_m, 0.0) if verdict == Verdict.ACCEPTABLE else (-1, np.nan, np.nan)))

    near_line, near_m, distance_m = np.array(nearest).T
    near = _build_location_columns(track, near_line.astype(int), near_m)
    location_columns = _build_location_columns(track, locations.line, locations.at_m)
    given_deg = convert_ecef_to_lon_lat(locations.ecef_m)
    lon_deg, lat_deg = (
        location_columns.pop(axis).fillna(pd.Series(given))
        for axis, given in zip(("lon_deg", "lat_deg"), given_deg.T, strict=True)
    )
    identity = pd.DataFrame({"file_line": records.table.index, "name": name, "kind": kind, "direction": direction})
    near = near.add_prefix("nearest_").assign(nearest_distance_m=distance_m)
    table = pd.concat([identity, location_columns, pd.DataFrame(verdicts, columns=["verdict", "reason"]), near], axis=1)
    geometry = np.where(lon_deg.notna(), shapely.points(lon_deg, lat_deg), None)  # type: ignore[call-overload]

    breaches = find_spacing_breaches(_index_acceptable(evaluator, balises), recipe.balises.max_spacing_m)
    return gpd.GeoDataFrame(table, geometry=geometry, crs=4326), _build_breach_table(evaluator, breaches, balises)


def _index_acceptable(evaluator: BaliseEvaluator, balises: list[FixedBalise]) -> BaliseIndex:
    """Index each balise under the directions for which it is acceptable, with its list index as label."""
    placed = BaliseIndex(evaluator.graph)
    for label, (_, kind, direction, line, at_m) in enumerate(balises):
        if line >= 0 and (segment := evaluator.find_segment(line, at_m)) >= 0:
            for sense in get_senses(direction, kind):
                if evaluator.evaluate(kind, [sense], line, at_m)[0] == Verdict.ACCEPTABLE:
                    placed.add(2 * segment + sense, at_m, label)
    return placed


def _build_location_columns(track: SavedTrack, line: np.ndarray, at_m: np.ndarray) -> pd.DataFrame:
    network, known = track.network, line >= 0
    columns: dict[str, object] = {track.key: to_text_column(np.append(network.track_id, "")[line]), "at_m": at_m}
    km, degrees = np.full(len(line), np.nan), np.full((len(line), 2), np.nan)
    km[known] = network.kilometres.interpolate(network.lines, line[known], at_m[known])
    degrees[known] = convert_ecef_to_lon_lat(network.lines.interpolate_ecef_m(line[known], at_m[known]))
    if track.key == "track_id":
        columns["km"] = np.round(km, 5)
    return pd.DataFrame(columns | {"lat_deg": degrees[:, 1], "lon_deg": degrees[:, 0]})


def _build_breach_table(evaluator: BaliseEvaluator, breaches: list[Link], balises: list[FixedBalise]) -> pd.DataFrame:
    track, graph = evaluator.track, evaluator.graph

    def describe_end(arc: int, label: int | None, is_start: bool) -> tuple[str, str]:
        if label is not None:
            return balises[label].name, track.format_location(balises[label].line, balises[label].at_m)
        at_m = (graph.from_m if is_start != bool(arc % 2) else graph.to_m)[arc // 2]
        return _SURVEY_END, track.format_location(graph.line[arc // 2], at_m)

    rows: dict[frozenset[tuple[str, str]], list[object]] = {}
    for breach in breaches:
        first = describe_end(breach.from_arc, breach.from_label, True)
        last = describe_end(breach.to_arc, breach.to_label, False)
        pair = frozenset((first, last))
        if pair in rows:
            rows[pair][4] = Direction.BOTH
        else:
            rows[pair] = [*first, *last, DIRECTIONS[breach.from_arc % 2], round(breach.spacing_m, 1)]
    unconfirmed = []
    for start, line in evaluator.planner.find_unconfirmed():
        toe, leg = track.format_location(start.line, start.at_m), f"track {track.network.track_id[line]}"
        unconfirmed.append(["facing points", toe, _UNCONFIRMED, leg, DIRECTIONS[start.sign < 0], np.nan])
    columns = ["from_name", "from_place", "to_name", "to_place", "direction", "spacing_m"]
    return pd.DataFrame([*rows.values(), *unconfirmed], columns=columns)
