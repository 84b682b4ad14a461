"""Parsing of the planner's fixed balises and excluded zones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely

from railsky.core.arrays import IntArray
from railsky.core.errors import InputError
from railsky.core.intervals import expand_ranges, find_groups, mark_changes
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.readers.track.locations import DIRECTION_ALIASES, KIND_ALIASES, NAME, TrackIndex, resolve_locations
from railsky.readers.track.records import KM_FROM, KM_TO, LINE, TRACK, Records
from railsky.track.linear_referencing.polylines import Polylines, convert_ecef_to_lon_lat
from railsky.track.linear_referencing.projection import find_lines_near, project_points
from railsky.track.network import BaliseKind, Direction, ExcludedKinds, ExcludedZone, FixedBalise, Network

_REASON = ("reason", "name", "comment", "description", "note")
ZONE_COLUMNS = (*TRACK, *LINE, *KM_FROM, *KM_TO, "from_m", "to_m", *_REASON)
_EXCLUDED_ALIASES = {
    **{ExcludedKinds(kind): aliases for kind, aliases in KIND_ALIASES.items()},
    ExcludedKinds.BOTH: ("all", "any"),
}
_STEP_M = 0.5
_ON_TRACK_M = 2.0


def parse_fixed_balises(records: Records, network: Network) -> tuple[FixedBalise, ...]:
    """Locate each row on `network`. `kind` defaults to physical and `direction` to both."""
    locations = resolve_locations(records, network)
    if (unresolved := np.flatnonzero(locations.line < 0)).size:
        cause = f"{records.describe_row(unresolved[0])} cannot be located: {locations.reason[unresolved[0]]}."
        fix = f"Correct or remove it; {len(unresolved)} of {len(records)} rows cannot be located."
        raise InputError(records.path, cause, fix)
    kind = records.parse_choices(records.find_column("kind", "type"), KIND_ALIASES, BaliseKind.PHYSICAL)
    direction = records.parse_choices(records.find_column("direction"), DIRECTION_ALIASES, Direction.BOTH)
    columns = (records.find_texts(*NAME), kind, direction, locations.line.tolist(), locations.at_m.tolist())
    return tuple(FixedBalise(*row) for row in zip(*columns, strict=True))


def parse_excluded_zones(records: Records, network: Network) -> tuple[ExcludedZone, ...]:
    """Locate each row, given as a range of kilometres or metres, or as an area or line over the track."""
    reason = records.find_texts(*_REASON)
    kind = records.parse_choices(records.find_column("excludes", "kind"), _EXCLUDED_ALIASES, ExcludedKinds.BOTH)
    names = TrackIndex(network)
    line_ids, track_ids = records.find_texts(*LINE), records.find_texts(*TRACK)
    km = np.sort([records.parse_kilometres(records.find_column(*aliases)) for aliases in (KM_FROM, KM_TO)], axis=0).T
    metres = np.sort([records.parse_numbers(records.find_column(name)) for name in ("from_m", "to_m")], axis=0).T
    zones = []
    for row in range(len(records)):
        subset = names.find_tracks(line_ids[row], track_ids[row])
        if records.geometry is not None and shapely.get_dimensions(records.geometry[row]) > 0:
            intervals = list(_intersect_tracks(records.geometry[row], network.lines, subset))
        elif np.isfinite(metres[row]).all():
            intervals = [(line, *metres[row]) for line in subset if metres[row][0] < network.lines.end_m[line]]
        elif np.isfinite(km[row]).all():
            intervals = list(zip(*network.kilometres.find_intervals(subset, *km[row]), strict=True))
        else:
            fix = "Give each zone its track with km_from and km_to (or from_m and to_m), or draw it as an area."
            raise InputError(records.path, f"{records.describe_row(row)} has no start and end.", fix)
        if not intervals:
            fix = "Check its line, track and kilometres against the centreline, or remove it."
            raise InputError(records.path, f"{records.describe_row(row)} is on no track of the centreline.", fix)
        zones += [ExcludedZone(reason[row], kind[row], int(line), *map(float, ends_m)) for line, *ends_m in intervals]
    return tuple(zones)


def _intersect_tracks(shape: shapely.Geometry, lines: Polylines, subset: IntArray) -> Iterator[tuple[Any, ...]]:
    """Return (line, from_m, to_m) of the track inside an area or along a line."""
    is_area = shapely.get_dimensions(shape) == 2
    outline = shapely.get_coordinates(shapely.segmentize(shape, 1e-3 if is_area else 4e-6))
    ecef_m = convert_geodetic_to_ecef(outline[:, 1], outline[:, 0])
    if is_area:
        centre_m = ecef_m.mean(axis=0, keepdims=True)
        near = np.intersect1d(find_lines_near(lines, centre_m, np.linalg.norm(ecef_m - centre_m, axis=1).max()), subset)
        parent, step = expand_ranges(0, np.ceil(lines.end_m[near] / _STEP_M).astype(int) + 1)
        line, at_m = near[parent], step * _STEP_M
        degrees = convert_ecef_to_lon_lat(lines.interpolate_ecef_m(line, at_m))
        inside = np.asarray(shapely.intersects_xy(shape, *degrees.T))
    else:
        hits = project_points(lines, ecef_m, _ON_TRACK_M)
        line, at_m, inside = hits.line, hits.at_m, np.isin(hits.line, subset)
    order = np.lexsort((at_m[inside], line[inside]))
    line, at_m = line[inside][order], at_m[inside][order]
    first, last = find_groups(mark_changes(line) | (np.diff(at_m, prepend=0) > 3 * _STEP_M))
    return zip(line[first], at_m[first] - _STEP_M, at_m[last] + _STEP_M, strict=True)
