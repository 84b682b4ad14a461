"""Resolution of location references: track and kilometre, track and metres, or coordinates."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import shapely
from numpy.typing import NDArray

from railsky.core.arrays import FloatArray, IntArray
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.readers.track.records import KM, LATITUDE, LINE, LONGITUDE, TRACK, Records
from railsky.track.linear_referencing.projection import project_points
from railsky.track.map_matching.candidates import SEARCH_RADIUS_M
from railsky.track.network import BaliseKind, Direction, Network
from railsky.track.topology.junctions import MAX_GAP_M

METRES = ("at_m", "track_m", "distance_m", "run_distance_m", "position_m", "metres", "m")
NAME = ("name", "balise", "balise_id", "balise_name", "id", "label")
TRACK_OR_RUN = (*TRACK, "run")
LOCATION_COLUMNS = (*TRACK_OR_RUN, *LINE, *KM, *METRES, *LATITUDE, *LONGITUDE, *NAME, "kind", "direction")
KIND_ALIASES = {
    BaliseKind.VIRTUAL: ("v", "vb", "virtual balise"),
    BaliseKind.PHYSICAL: ("p", "pb", "physical balise", "eurobalise"),
}
DIRECTION_ALIASES = {
    Direction.FORWARD: ("f", "fwd", "nominal", "rising", "increasing"),
    Direction.REVERSE: ("r", "rev", "backward", "falling", "decreasing"),
    Direction.BOTH: ("b", "either", "any"),
}

_AMBIGUITY_MARGIN_M = 1.0
_MAX_DISCREPANCY_M = 50.0


class LocationReason(StrEnum):
    """Why a row cannot be located. Values are `str.format` templates of the verdict's `reason`."""

    MISSING = "no place is given"
    UNKNOWN_TRACK = "there is no such track: {}"
    NO_KILOMETRES = "the survey has no kilometres; give coordinates, or survey with a labelled centreline"
    OFF_NETWORK = "no track is at {}"
    INCONSISTENT = "{} is {:.0f} m away from {}"
    KILOMETRE_OVERLAP = "{} lies in a kilometre overlap on track {}, at {}; give at_m, or add coordinates"
    AMBIGUOUS = "more than one place is at {} (on {}); name the track, or add coordinates"


@dataclass(frozen=True, eq=False)
class Locations:
    """The location of each row. Where `line` is -1, `reason` is a formatted `LocationReason`."""

    line: IntArray
    at_m: FloatArray
    reason: NDArray[np.object_]
    ecef_m: FloatArray  # as given; NaN for a row without coordinates


class TrackIndex:
    """Track lookup by name, ignoring case and the zeros that a spreadsheet drops or adds."""

    def __init__(self, network: Network) -> None:
        self._tracks: dict[tuple[str, str], set[int]] = defaultdict(set)
        for index, names in enumerate(zip(network.line_id, network.track_id, network.track_name, strict=True)):
            line, *tracks = map(_normalise_name, names)
            for track in ("", *tracks):
                self._tracks[line, track].add(index)
                self._tracks["", track].add(index)
        self._has_lines = any(network.line_id)

    def find_tracks(self, line: str, track: str) -> IntArray:
        """Return the indices of all matching tracks. An empty name matches any."""
        key = (_normalise_name(line) if self._has_lines else "", _normalise_name(track))
        return np.array(sorted(self._tracks.get(key, ())), int)


def _normalise_name(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold().removeprefix("'")  # a spreadsheet's text prefix
    return number[1] if (number := re.fullmatch(r"0*(\d+)(?:\.0)?", name)) else name


def parse_points_ecef_m(records: Records) -> FloatArray:
    """Return each row's point in ECEF, shape (row, 3); NaN for a row without one."""
    if records.geometry is not None:
        points = shapely.centroid(records.geometry)
        points = np.where(shapely.is_empty(points), None, points)  # type: ignore[call-overload]
        return convert_geodetic_to_ecef(shapely.get_y(points), shapely.get_x(points))
    degrees = []
    for name, limit_deg in ((records.find_column(*LATITUDE), 90), (records.find_column(*LONGITUDE), 360)):
        degrees.append(records.parse_numbers(name))
        if name is not None and (invalid := np.abs(degrees[-1]) > limit_deg).any():
            raise records.create_cell_error(name, invalid, "is not in degrees", "Give WGS 84 degrees.")
    return convert_geodetic_to_ecef(*degrees)


def resolve_locations(records: Records, network: Network) -> Locations:
    """Locate each row. Metres take precedence over kilometres, and those over coordinates; all must be consistent."""
    columns = [records.find_column(*aliases) for aliases in (KM, METRES, LATITUDE, LONGITUDE)]
    if records.geometry is None and not (columns[0] or columns[1] or (columns[2] and columns[3])):
        raise records.create_missing_error("location column", "Give track and km, or latitude and longitude.")
    km, metres = records.parse_kilometres(columns[0]), records.parse_numbers(columns[1])
    ecef_m, lines = parse_points_ecef_m(records), network.lines
    has_point = np.flatnonzero(np.isfinite(ecef_m).all(axis=1))
    hits = project_points(network.lines, ecef_m[has_point], SEARCH_RADIUS_M)
    hits = hits[hits.overshoot_m <= MAX_GAP_M]
    first_projection = np.searchsorted(has_point[hits.point], np.arange(len(records) + 1))
    names = TrackIndex(network)
    line_ids, track_ids = records.find_texts(*LINE), records.find_texts(*TRACK_OR_RUN)

    def resolve_row(row: int) -> tuple[int, float, str]:
        subset = names.find_tracks(line_ids[row], track_ids[row])
        if not len(subset):
            return -1, np.nan, LocationReason.UNKNOWN_TRACK.format(f"{line_ids[row]} {track_ids[row]}".strip())
        references = []
        if has_kilometre := bool(np.isfinite(km[row]) and len(network.kilometres)):
            line, at_m, _ = network.kilometres.find_intervals(subset, km[row], km[row])
            references.append((line, at_m, f"km {km[row]:g}"))
        if np.isfinite(metres[row]):
            line = subset[(lines.start_m[subset] <= metres[row]) & (metres[row] <= lines.end_m[subset] + 0.01)]
            references.append((line, np.full(len(line), metres[row]), f"{metres[row]:g} m"))
        near = hits[np.arange(first_projection[row], first_projection[row + 1])]
        near = near[np.isin(near.line, subset)]
        near = near[near.offset_m <= near.offset_m.min(initial=np.inf) + _AMBIGUITY_MARGIN_M]
        near = near[np.argsort(near.offset_m, kind="stable")]
        if np.isfinite(ecef_m[row]).all():
            references.insert(0, (near.line, near.at_m, "these coordinates"))
        if np.isfinite(km[row]) and not references:
            return -1, np.nan, LocationReason.NO_KILOMETRES
        return _select_consistent(network, references, has_kilometre and np.isnan(metres[row]))

    line, at_m, reason = zip(*map(resolve_row, range(len(records))), strict=True) if len(records) else ((), (), ())
    return Locations(np.array(line, int), np.array(at_m, float), np.array(reason, object), ecef_m)


def _select_consistent(
    network: Network, references: list[tuple[IntArray, FloatArray, str]], is_kilometre: bool
) -> tuple[int, float, str]:
    """Return the unique location of the last reference that is consistent with the others, as (line, at_m, reason).

    `is_kilometre` states whether that reference is a kilometre.
    """
    if not references:
        return -1, np.nan, LocationReason.MISSING
    line, at_m, label = references[-1]
    for lines, _, other_label in references:
        if not len(lines):
            return -1, np.nan, LocationReason.OFF_NETWORK.format(other_label)
    ecef_m = network.lines.interpolate_ecef_m(line, at_m)
    for other_line, other_m, other_label in references[:-1]:
        distance_m = np.linalg.norm(ecef_m[:, None] - network.lines.interpolate_ecef_m(other_line, other_m), axis=2)
        if not (close := distance_m <= _MAX_DISCREPANCY_M).any():
            return -1, np.nan, LocationReason.INCONSISTENT.format(label, distance_m.min(), other_label)
        same_track = (close & (line[:, None] == other_line)).any(axis=1)
        keep = same_track if same_track.any() else close.any(axis=1)
        line, at_m, ecef_m = line[keep], at_m[keep], ecef_m[keep]
    if np.linalg.norm(ecef_m - ecef_m[0], axis=1).max() > _AMBIGUITY_MARGIN_M:
        tracks = ", ".join(dict.fromkeys(network.track_id[line[:6]]))
        if is_kilometre and len(set(zip(network.line_id[line], network.track_name[line], strict=True))) == 1:
            measures = " and ".join(f"{measure_m:.0f} m" for measure_m in at_m[:6])
            return -1, np.nan, LocationReason.KILOMETRE_OVERLAP.format(label, tracks, measures)
        return -1, np.nan, LocationReason.AMBIGUOUS.format(label, tracks)
    return int(line[0]), float(at_m[0]), ""
