"""Reading the argument of --track: a centreline file, or a TOML track file that names one and its related tables."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from railsky.config.settings import read_toml, validate_settings
from railsky.core.errors import InputError
from railsky.core.files import read_blocks
from railsky.core.hashing import compute_stream_fingerprint
from railsky.readers.tables.layout import normalise_column_name
from railsky.readers.track import openstreetmap
from railsky.readers.track.centreline import build_network
from railsky.readers.track.constraints import ZONE_COLUMNS, parse_excluded_zones, parse_fixed_balises
from railsky.readers.track.kilometre_posts import POST_COLUMNS, label_kilometres
from railsky.readers.track.locations import LOCATION_COLUMNS
from railsky.readers.track.records import Records
from railsky.readers.track.track_file import Centreline, Source, TrackFile
from railsky.readers.track.vector_files import LIMIT_MB, get_suffix, is_vector_file, list_layers, read_layer
from railsky.track.linear_referencing.attributes import LinearAttribute
from railsky.track.network import Network, PlacementConstraints

# Layer names that are recognised in a multi-layer file.
_TRACK_LAYERS = ("centreline", "centrelines", "centerline", "centerlines", "track", "tracks", "netelements", "network")
_POST_LAYERS = ("kilometre_posts", "kilometer_posts", "km_posts", "posts", "milestones")
_FIXED_LAYERS = ("fixed_balises", "existing_balises")
_EXCLUDED_LAYERS = ("excluded_zones", "exclusion_zones", "exclusions")


def read_network(path: Path) -> Network:
    """Read a GIS file or a TOML track file, with its kilometre posts, fixed balises and excluded zones."""
    if path.suffix.lower() == ".toml":
        config = validate_settings(TrackFile, read_toml(path), path)
    else:
        config = TrackFile(centreline=Centreline(file=path))
    source = config.centreline
    layers = list_layers(source.file)
    posts: Records | None = None
    notes = []
    if get_suffix(source.file) in (".osm", ".pbf"):
        tracks, posts = openstreetmap.read_extract(source.file)
    else:
        track_layer = _select_track_layer(source, layers)
        tracks = read_layer(source.file, track_layer, source.crs, is_multilayer=len(layers) > 1)
        if unread := [name for name in _list_line_layers(layers) if name != track_layer]:
            notes.append(f"{source.file.name}: Layers of lines that were not read as track: {', '.join(unread)}.")
        if source.track_id is None and openstreetmap.is_export(tracks):
            tracks, posts = openstreetmap.read_export(tracks)
    network, one_way_by_kilometres = build_network(tracks, source)

    def read_optional(configured: Source | None, aliases: Sequence[str], columns: Sequence[str]) -> Records | None:
        if configured is not None:
            return _read_source(configured, aliases, columns)
        name = _find_layer(layers, aliases) if len(layers) > 1 else None
        return None if name is None else read_layer(source.file, name, source.crs, is_multilayer=True)

    posts = read_optional(config.kilometre_posts, _POST_LAYERS, (*POST_COLUMNS, *LOCATION_COLUMNS)) or posts
    if posts is not None:
        notes += [f"{posts.path.name}: {note}" for note in posts.notes]
        notes += [f"{posts.path.name}: It contains no kilometre posts."] if config.kilometre_posts and not posts else []
    if posts:
        network = label_kilometres(network, posts)
    network = _orient_by_kilometres(network, one_way_by_kilometres)
    fixed = read_optional(config.fixed_balises, _FIXED_LAYERS, LOCATION_COLUMNS)
    excluded = read_optional(config.excluded_zones, _EXCLUDED_LAYERS, ZONE_COLUMNS)
    constraints = PlacementConstraints(
        parse_fixed_balises(fixed, network) if fixed else (),
        parse_excluded_zones(excluded, network) if excluded else (),
    )
    sources = (source, config.kilometre_posts, config.fixed_balises, config.excluded_zones)
    files = dict.fromkeys([*(item.file for item in sources if item is not None), path])
    inputs = {file.name: _compute_source_fingerprint(file) for file in files}
    network = replace(network, constraints=constraints, max_offset_m=config.max_offset_m)
    return replace(network, inputs=inputs, notes=(*network.notes, *notes))


def _orient_by_kilometres(network: Network, one_way_by_kilometres: LinearAttribute) -> Network:
    """Reverse the tracks whose kilometres decrease, so that "forward" means increasing kilometres."""
    lines, labels = network.lines, network.kilometres
    is_decreasing = np.bincount(labels.line, weights=labels.to_value - labels.from_value, minlength=len(lines)) < 0
    line, stated_sign = network.one_way.line, one_way_by_kilometres.from_value
    digitised_sign = np.where(is_decreasing[line], -1, 1) * network.one_way.from_value
    sign = np.where(np.isin(line, labels.line) & (stated_sign != 0), stated_sign, digitised_sign)
    return replace(
        network,
        lines=lines.reverse_lines(is_decreasing),
        kilometres=labels.reverse_lines(lines, is_decreasing),
        one_way=replace(network.one_way, from_value=sign, to_value=sign).reverse_lines(lines, is_decreasing),
        speeds_kmh=network.speeds_kmh.reverse_lines(lines, is_decreasing),
    )


def _list_line_layers(layers: dict[str, str]) -> list[str]:
    extras = {_find_layer(layers, aliases) for aliases in (_POST_LAYERS, _FIXED_LAYERS, _EXCLUDED_LAYERS)}
    return [name for name, kind in layers.items() if ("Line" in kind or kind == "Unknown") and name not in extras]


def _select_track_layer(source: Source, layers: dict[str, str]) -> str:
    lines = _list_line_layers(layers)
    if not lines and source.layer is None:
        raise InputError(source.file, "contains no lines.", "Give the track centrelines as lines.")
    return _select_layer(source, layers, lines, _TRACK_LAYERS)


def _select_layer(source: Source, layers: dict[str, str], candidates: Sequence[str], aliases: Sequence[str]) -> str:
    if source.layer is not None and source.layer not in layers:
        raise InputError(source.file, f'has no layer "{source.layer}".', f"Its layers are: {', '.join(layers)}.")
    name = source.layer or (candidates[0] if len(candidates) == 1 else _find_layer(candidates, aliases))
    if name is None:
        fix = f'Rename one to "{aliases[0]}", or select it with the key `layer` in a track file.'
        raise InputError(source.file, f"has several candidate layers: {', '.join(candidates)}.", fix)
    return name


def _find_layer(layers: Iterable[str], aliases: Sequence[str]) -> str | None:
    keys = map(normalise_column_name, aliases)
    return next((name for key in keys for name in layers if normalise_column_name(name) == key), None)


def _read_source(source: Source, aliases: Sequence[str], columns: Sequence[str]) -> Records:
    if not is_vector_file(source.file):
        return Records.from_csv(source.file, columns)
    layers = list_layers(source.file)
    return read_layer(source.file, _select_layer(source, layers, list(layers), aliases), source.crs, len(layers) > 1)


def _compute_source_fingerprint(path: Path) -> str:
    suffixes = (".dbf", ".prj") if path.suffix.lower() == ".shp" else ()
    files = (path, *filter(Path.is_file, map(path.with_suffix, suffixes)))
    return compute_stream_fingerprint(block for file in files for block in read_blocks(file, LIMIT_MB))
