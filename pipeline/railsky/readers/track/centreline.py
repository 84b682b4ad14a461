"""Conversion of a layer of lines to named tracks with speeds and kilometres."""

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from railsky.core.arrays import FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.gnss.systems import format_name_list
from railsky.readers.track.records import KM_FROM, KM_PER_MILE, KM_TO, LINE, TRACK, Records
from railsky.readers.track.track_file import Centreline
from railsky.track.linear_referencing.attributes import LinearAttribute
from railsky.track.linear_referencing.polylines import Polylines
from railsky.track.network import Network
from railsky.track.topology.chains import join_pieces

# Shapefiles truncate column names to ten characters.
_SPEED_KMH = ("line_speed_kmh", "speed_kmh", "max_speed_kmh", "vmax_kmh", "line_speed_kph", "speed_kph", "line_speed",
              "speed", "max_speed", "vmax", "speed_limit", "speed_limi", "vitesse")  # fmt: skip
_SPEED_MPH = ("line_speed_mph", "speed_mph", "max_speed_mph")
_MAX_SPEED_KMH = 600
_ONE_WAY = ("one_way", "oneway", "permitted_direction", "traffic_direction", "running_direction")
# "yes" and "-1" refer to a feature's digitised direction, as in OpenStreetMap; "forward" and "reverse" to kilometres.
_ONE_WAY_ALIASES = {
    "both": ("no", "false", "0", "bidirectional"),
    "forward": ("rising", "increasing"),
    "reverse": ("falling", "decreasing"),
    "yes": ("true", "1"),
    "-1": (),
}


def build_network(records: Records, config: Centreline) -> tuple[Network, LinearAttribute]:
    """Build the network. Connected features with equal line and track ids are merged into one track.

    Also returns, on the intervals of `Network.one_way`, the sign of one-way working relative to the kilometres, or 0
    where it is not stated that way. It applies once the tracks are labelled and oriented.
    """
    pieces, feature = _extract_pieces(records)
    columns = {
        "line id": _resolve_column(records, config.line_id, *LINE),
        "track id": _resolve_column(records, config.track_id, *TRACK),
        "line speed": _resolve_column(records, config.speed_kmh, *_SPEED_KMH, *_SPEED_MPH),
        "first kilometre": _resolve_column(records, config.km_from, *KM_FROM),
        "last kilometre": _resolve_column(records, config.km_to, *KM_TO),
        "one-way working": _resolve_column(records, config.one_way, *_ONE_WAY),
    }
    columns["track id"] = columns["track id"] or records.find_column("id", "@id") or columns["line id"]
    columns["track id"] = columns["track id"] or records.find_column("name", "ref")
    line_id, track_id = records.get_texts(columns["line id"]), records.get_texts(columns["track id"])
    track_id = np.where(track_id == "", (records.table.index + 1).astype(str).to_numpy(dtype=object), track_id)
    other_name = records.find_texts("track_name")
    chains = join_pieces(pieces, pd.MultiIndex.from_arrays([line_id, track_id]).factorize()[0][feature])
    first_feature = feature[np.unique(chains.chain, return_index=True)[1]]

    def build_attribute(first: FloatArray, last: FloatArray) -> LinearAttribute:
        return LinearAttribute.from_rows(np.stack([chains.chain, chains.start_m, chains.end_m, first, last], axis=1))

    speed_kmh = _parse_speeds_kmh(records, columns["line speed"], config.speed_kmh is None)[feature]
    kilometres = _compute_kilometres(records, columns["first kilometre"], columns["last kilometre"], pieces, feature)
    one_way = records.parse_choices(columns["one-way working"], _ONE_WAY_ALIASES, "both")[feature]
    kilometre_sign = np.select([one_way == "forward", one_way == "reverse"], [1, -1], 0.0)
    digitised_sign = np.select([one_way == "both", one_way == "yes", one_way == "-1"], [np.nan, 1, -1], kilometre_sign)
    chain_sign = digitised_sign * np.sign(chains.end_m - chains.start_m)
    kilometre_sign[one_way == "both"] = np.nan
    summary = ", ".join(f'{role} from "{name}"' for role, name in columns.items() if name) or "no column"
    length_km = chains.lines.end_m.sum() / 1000
    note = f"{records.path.name} has {len(chains.lines)} tracks of {length_km:.1f} km; read: {summary}."
    notes = list(records.notes)
    if len(dropped := np.setdiff1d(np.arange(len(records)), feature)):
        notes.append(f"Skipped features that are not lines of any length: {format_name_list(track_id[dropped])}.")
    if records.datum_accuracy_m:
        notes.append(
            f"Its datum is transformed to WGS 84 with an accuracy of {records.datum_accuracy_m:g} m only. "
            "For double track, reproject it with the national transformation grid."
        )
    network = Network(
        lines=chains.lines,
        track_id=_make_unique_ids(line_id[first_feature], track_id[first_feature]),
        track_name=np.where(other_name == "", track_id, other_name)[first_feature],
        line_id=line_id[first_feature],
        speeds_kmh=build_attribute(speed_kmh, speed_kmh),
        kilometres=build_attribute(*kilometres),
        one_way=build_attribute(chain_sign, chain_sign),
        datum_accuracy_m=records.datum_accuracy_m,
        notes=(note, *(f"{records.path.name}: {text}" for text in notes)),
    )
    return network, build_attribute(kilometre_sign, kilometre_sign)


def _extract_pieces(records: Records) -> tuple[Polylines, IntArray]:
    """Return every LineString part of non-zero length, and its feature index."""
    parts, feature = shapely.get_parts(np.asarray(records.geometry), return_index=True)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():  # nested collections
        parts, parent = shapely.get_parts(parts, return_index=True)
        feature = feature[parent]
    keep = (shapely.get_type_id(parts) == shapely.GeometryType.LINESTRING) & (shapely.length(parts) > 1e-7)
    if not keep.any():
        fix = "Give the track centrelines as lines; in an OpenStreetMap extract, ways tagged railway=rail."
        raise InputError(records.path, "contains no lines that represent track.", fix)
    return Polylines.from_shapes(parts[keep]), feature[keep]


def _resolve_column(records: Records, configured: str | None, *aliases: str) -> str | None:
    if configured is None:
        return records.find_column(*aliases)
    if (found := configured if configured in records.table else records.find_column(configured)) is None:
        raise records.create_missing_error(f'column "{configured}"', "Correct that name in the track file.")
    return found


def _make_unique_ids(line_id: NDArray[np.object_], track_id: NDArray[np.object_]) -> NDArray[np.object_]:
    """Disambiguate ids: track 1 of two lines becomes "36/1" and "25/1", and a disconnected second piece "1 (2)"."""
    table = pd.DataFrame({"line": line_id, "track": track_id})
    on_several = (table.groupby("track")["line"].transform("nunique") > 1) & (table["line"] != "")
    ids = table["track"].mask(on_several, table["line"] + "/" + table["track"])
    while (repeat := ids.groupby(ids).cumcount()).any():
        ids = ids.mask(repeat > 0, ids + " (" + (repeat + 1).astype(str) + ")")
    return ids.to_numpy(dtype=object)


def _parse_speeds_kmh(records: Records, name: str | None, may_be_mph: bool) -> FloatArray:
    if name is None:
        return records.parse_numbers(None)
    cells = pd.Series(records.get_texts(name), records.table.index, dtype="str").str.lower()
    in_mph = cells.str.endswith("mph").to_numpy() | (may_be_mph and "mph" in name.lower())
    cells = cells.str.replace(r"\s*(km/?h|kph|mph)$", "", regex=True)
    unitless = Records(records.path, cells.to_frame(name), None, records.layer)
    speed_kmh = unitless.parse_numbers(name) * np.where(in_mph, KM_PER_MILE, 1)
    if (invalid := speed_kmh > _MAX_SPEED_KMH).any():
        raise records.create_cell_error(
            name, invalid, f"exceeds the maximum line speed of {_MAX_SPEED_KMH} km/h", "Correct or empty it."
        )
    return np.where(speed_kmh > 0, speed_kmh, np.nan)  # infrastructure registers use 0 or -1 for unknown


def _compute_kilometres(
    records: Records, from_name: str | None, to_name: str | None, pieces: Polylines, feature: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the kilometres at both ends of each piece, dividing a feature's range in proportion to length."""
    length_m = np.bincount(feature, weights=pieces.end_m, minlength=len(records))
    first, last = records.parse_kilometres(from_name), records.parse_kilometres(to_name)
    if to_name is None:
        last = first + length_m / 1000
    elif (invalid := (np.abs(last - first) * 1000 > 100 * length_m + 500) & (length_m > 0)).any():
        cause = f"is too far from the start for a line of {length_m[invalid.argmax()]:.0f} m"
        raise records.create_cell_error(to_name, invalid, cause, "Give kilometres, not metres.")
    end_fraction = pd.Series(pieces.end_m).groupby(feature).cumsum().to_numpy() / length_m[feature]
    start_fraction = end_fraction - pieces.end_m / length_m[feature]
    span = np.where(first == last, np.nan, last - first)[feature]
    return first[feature] + start_fraction * span, first[feature] + end_fraction * span
