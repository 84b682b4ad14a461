"""Conversion of OpenStreetMap railways to the standard centreline columns."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np
import pandas as pd
import shapely

from railsky.core.errors import InputError
from railsky.core.files import read_blocks
from railsky.gnss.systems import format_name_list
from railsky.readers.track.records import KM_PER_MILE, Records
from railsky.readers.track.vector_files import LIMIT_MB, get_suffix, read_layer

Tags = dict[Any, Any]

_RAILS = ("rail", "light_rail", "narrow_gauge", "subway", "tram", "preserved")
# Relations whose `ref` is a line number, in order of preference. That of route=train is a service number.
_LINE_ROUTES = ("tracks", "railway")
_NUMBER = r"-?\d+(?:[.,]\d+)?"
_POSITION_KEY = re.compile(r"railway:position(?P<exact>:exact)?(?::(?P<line>.+?))?(?P<exact_suffix>:exact)?")


def read_extract(path: Path) -> tuple[Records, Records]:
    """Read the tracks and the kilometre posts of an .osm or .osm.pbf file."""
    ways, way_geometry = _read_tags(path, "lines", "way", "railway IS NOT NULL")
    if any(way["railway"] in _RAILS and not _get_tag(way, "ref") for way in ways):
        relations, relation_geometry = _read_tags(path, "multilinestrings", "relation", "type = 'route'")
        ways, way_geometry = ways + relations, np.concatenate([way_geometry, relation_geometry])
    tracks = _extract_tracks(path, ways, way_geometry)
    if get_suffix(path) == ".osm" and (incomplete := _find_incomplete_ways(path)):
        note = f"Tracks truncated or skipped, as the extract lacks some of their nodes: {format_name_list(incomplete)}."
        tracks = replace(tracks, notes=(*tracks.notes, note))
    return tracks, _extract_posts(path, *_read_tags(path, "points", "node", "other_tags LIKE '%milestone%'"))


def is_export(records: Records) -> bool:
    """Return whether a layer has OpenStreetMap tags, as Overpass, QuickOSM and osmium export them."""
    return "railway" in records.table and any(name in records.table for name in ("@id", "osm_id", "full_id", "gauge"))


def read_export(records: Records) -> tuple[Records, Records]:
    """Extract the tracks and the kilometre posts of a layer for which `is_export` is true."""
    name = next((name for name in ("@id", "full_id", "osm_id", "id") if name in records.table), None)
    keys = [key for key in map(str, records.table) if key.startswith(("railway", "maxspeed", "ref", "route", "oneway"))]
    columns = {"@id": records.get_texts(name), **{key: records.get_texts(key) for key in keys}}
    tags = pd.DataFrame(columns).to_dict("records")
    tracks = replace(_extract_tracks(records.path, tags, records.geometry), datum_accuracy_m=records.datum_accuracy_m)
    return tracks, _extract_posts(records.path, tags, records.geometry)


def _read_tags(path: Path, layer: str, element_type: str, where: str) -> tuple[list[Tags], Any]:
    # Editors and Overpass write unsorted ids, which GDAL's custom index rejects.
    records = read_layer(path, layer, None, where=where, TAGS_FORMAT="JSON", USE_CUSTOM_INDEXING="NO")
    tags = []
    for row in records.table.to_dict("records"):
        others = json.loads(row["other_tags"]) if isinstance(row["other_tags"], str) else row["other_tags"]
        own = {"@id": f"{element_type}/{row['osm_id']}", "railway": row.get("railway"), "ref": row.get("ref")}
        tags.append(own | (others if isinstance(others, dict) else {}))
    return tags, records.geometry


def _find_incomplete_ways(path: Path) -> list[str]:
    """Return the railway ways of an XML extract that refer to absent nodes, which GDAL skips without a warning."""
    node_ids: set[str | None] = set()
    railways: dict[str, list[str | None]] = {}
    way_id, references = "", list[str | None]()

    def handle_start(element: str, attributes: dict[str, str]) -> None:
        nonlocal way_id, references
        if element in ("node", "way", "relation"):
            way_id, references = f"way/{attributes.get('id')}" if element == "way" else "", []
        if element == "node":
            node_ids.add(attributes.get("id"))
        elif element == "nd":
            references.append(attributes.get("ref"))
        elif way_id and attributes.get("k") == "railway" and attributes.get("v") in _RAILS:
            railways[way_id] = references

    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_start
    try:
        for block in read_blocks(path, LIMIT_MB):
            parser.Parse(block)
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise InputError(path, f"is not well-formed XML ({error}).", "Export it again.") from error
    return [name for name, nodes in railways.items() if not node_ids.issuperset(nodes)]


def _extract_tracks(path: Path, tags: list[Tags], geometry: Any) -> Records:
    is_line = shapely.get_dimensions(geometry) == 1
    is_track = np.array([_get_tag(way, "railway") in _RAILS for way in tags], bool)
    is_track &= is_line | shapely.is_missing(geometry)
    line_ids = _map_ways_to_lines(tags, geometry)
    rows = [
        (
            way["@id"],
            _get_tag(way, "ref") or line_ids.get(shape, ""),
            _get_tag(way, "railway:track_ref"),
            _parse_speed_kmh(way),
            _parse_one_way(way),
        )
        for way, shape, keep in zip(tags, geometry, is_track, strict=True)
        if keep
    ]
    others = Counter(_get_tag(tags[index], "railway") for index in np.flatnonzero(is_line & ~is_track))
    counts = ", ".join(f"{count} railway={value}" for value, count in others.most_common() if value)
    table = pd.DataFrame(rows, columns=["track_id", "line_id", "track_name", "speed", "one_way"])
    notes = (f"Skipped ways that are not track: {counts}.",) if counts else ()
    return Records(path, table, geometry[is_track], notes=notes)


def _map_ways_to_lines(tags: list[Tags], geometry: Any) -> dict[Any, str]:
    """Return the line number by way geometry. GDAL gives a relation's members as geometries, without their ids."""
    line_ids: dict[Any, str] = {}
    for route in reversed(_LINE_ROUTES):
        references = defaultdict(set)
        for relation, shape in zip(tags, geometry, strict=True):
            if _get_tag(relation, "route") == route and _get_tag(relation, "ref"):
                for member in shapely.get_parts(shape):
                    references[member].add(_get_tag(relation, "ref"))
        line_ids |= {member: ";".join(sorted(names)) for member, names in references.items()}
    return line_ids


def _extract_posts(path: Path, tags: list[Tags], geometry: Any) -> Records:
    """Return one row per value of each milestone. Rows of one milestone share their "@id"."""
    rows, indices, unreadable = [], [], []
    for index in np.flatnonzero(shapely.get_type_id(geometry) == shapely.GeometryType.POINT):
        if _get_tag(node := tags[index], "railway") == "milestone":
            name, positions = node["@id"] or f"feature {index + 1}", list(_parse_positions(node))
            rows += [(name, line, km) for line, km in positions if km]
            indices += [index for _, km in positions if km]
            if not positions or not all(km for _, km in positions):
                unreadable.append(name)
    notes = (
        (f"Milestones with a missing or unreadable railway:position: {format_name_list(unreadable)}.",)
        if unreadable
        else ()
    )
    return Records(path, pd.DataFrame(rows, columns=["@id", "line_id", "km"]), geometry[indices], notes=notes)


def _get_tag(tags: Tags, key: str) -> str:
    value = tags.get(key)
    return value.strip() if isinstance(value, str) else ""


def _parse_speed_kmh(way: Tags) -> float:
    """Return the highest tagged speed, which gives the longest recovery distance."""
    text = ";".join(
        _get_tag(way, key) for key in ("maxspeed", "maxspeed:forward", "maxspeed:backward", "maxspeed:tilting")
    )
    speeds = [
        float(number) * (KM_PER_MILE if mph else 1) for number, mph in re.findall(r"(\d+(?:\.\d+)?) ?(mph)?", text)
    ]
    return max(speeds, default=np.nan)


def _parse_one_way(way: Tags) -> str:
    """Return "yes" or "-1" if only one direction is worked, else "no". A preferred direction alone excludes nothing."""
    bidirectional = _get_tag(way, "railway:bidirectional")
    if bidirectional in ("regular", "signals"):
        return "no"
    if (one_way := _get_tag(way, "oneway")) in ("yes", "-1"):
        return one_way
    if one_way == "no" or bidirectional not in ("possible", "no"):  # "possible" needs special orders
        return "no"
    return {"forward": "yes", "backward": "-1"}.get(_get_tag(way, "railway:preferred_direction"), "no")


def _parse_positions(node: Tags) -> Iterator[tuple[str, str]]:
    """Return the line ("" if the key names none) and the kilometre ("" if unreadable) of each position value."""
    by_line: dict[str, list[str]] = {}
    for key in node:
        if (match := _POSITION_KEY.fullmatch(key)) and (text := _get_tag(node, key)):
            line, is_exact = match["line"] or "", bool(match["exact"] or match["exact_suffix"])
            values = [_parse_kilometre(value) for value in text.split(";") if value.strip()]
            if not any(by_line.get(line, ())) or (is_exact and any(values)):
                by_line[line] = values
    return ((line, km) for line, values in by_line.items() for km in values)


def _parse_kilometre(value: str) -> str:
    """Return a position as `Records.parse_kilometres` reads it, such as "26.0+100"; "" if it is invalid."""
    value = value.strip().lower()
    if match := re.fullmatch(rf"mi: *({_NUMBER})|({_NUMBER}) *mi", value):
        return f"{float((match[1] or match[2]).replace(',', '.')) * KM_PER_MILE:.6f}"
    match = re.fullmatch(rf"(?:p?km:? *)?({_NUMBER}(?: *\+ *\d+(?:[.,]\d+)?)?)(?: *km)?", value)
    return match[1] if match else ""
