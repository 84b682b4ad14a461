"""The route of a run from geodata: continuous lines, sampled at every metre."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from scipy.spatial import KDTree

from railsky.config.settings import read_toml, validate_settings
from railsky.core.arrays import FloatArray
from railsky.core.errors import InputError
from railsky.geodesy.wgs84 import compute_enu_from_ecef, convert_geodetic_to_ecef
from railsky.readers.geodata.grid import WGS84, get_transformer
from railsky.readers.geodata.tiles import split_crs
from railsky.readers.track.network_files import read_network
from railsky.readers.track.track_file import Centreline, TrackFile
from railsky.readers.track.vector_files import get_suffix, list_layers
from railsky.track.linear_referencing.polylines import Polylines, convert_ecef_to_lon_lat
from railsky.track.topology.chains import join_pieces

_SAME_VERTEX_M = 0.05
_MAX_LENGTH_KM = 5_000


@dataclass(frozen=True, eq=False)
class RouteLine:
    """Arrays have shape (position,): every whole metre of the line, and its end."""

    distance_m: FloatArray
    lat_deg: FloatArray
    lon_deg: FloatArray
    height_m: FloatArray  # of the rail; NaN where the file has no Z
    bearing_deg: FloatArray


def read_route(path: Path) -> list[RouteLine]:
    """Read a GIS file or a TOML track file. Lines that continue each other are joined; at a fork, the straightest."""
    pieces = read_network(path).lines
    lines = join_pieces(pieces, np.zeros(len(pieces), int)).lines
    if (length_km := lines.end_m.sum() / 1000) > _MAX_LENGTH_KM:
        cause = f"has {length_km:,.0f} km of lines, and one run takes up to {_MAX_LENGTH_KM:,} km."
        raise InputError(path, cause, "Check its CRS, or split it into several runs.")
    vertices_m, heights_m = _read_vertex_heights(path)
    nearest = KDTree(vertices_m).query(lines.ecef_m, distance_upper_bound=_SAME_VERTEX_M)[1]
    route = [
        _sample_line(lines, index, nearest[lines.first[index] : lines.first[index + 1]], heights_m)
        for index in np.flatnonzero(lines.end_m >= 1).tolist()
    ]
    if not route:
        raise InputError(path, "has no line that is at least 1 m long.", "Check its CRS.")
    return route


def _sample_line(lines: Polylines, index: int, source_vertices: np.ndarray, heights_m: FloatArray) -> RouteLine:
    distance_m = np.append(np.arange(0, lines.end_m[index] - 0.1), lines.end_m[index])
    line = np.full(len(distance_m), index)
    lon_deg, lat_deg = convert_ecef_to_lon_lat(lines.interpolate_ecef_m(line, distance_m)).T.copy()
    east, north, _ = np.einsum(
        "nij,nj->in", compute_enu_from_ecef(lat_deg, lon_deg), lines.compute_tangents(line, distance_m)
    )
    height_m = np.full(len(distance_m), np.nan)
    if (is_original := source_vertices < len(heights_m)).any():
        measure_m = lines.measure_m[lines.first[index] : lines.first[index + 1]]
        height_m = np.interp(distance_m, measure_m[is_original], heights_m[source_vertices[is_original]])
    return RouteLine(distance_m, lat_deg, lon_deg, height_m, np.degrees(np.arctan2(east, north)) % 360)


def _read_vertex_heights(path: Path) -> tuple[FloatArray, FloatArray]:
    """Return the ECEF position on the ellipsoid and the Z in metres (NaN if absent) of every line vertex in `path`."""
    is_track_file = path.suffix.lower() == ".toml"
    source = validate_settings(TrackFile, read_toml(path), path).centreline if is_track_file else Centreline(file=path)
    vertices = [np.empty((0, 4))]
    layers = {} if get_suffix(source.file) in (".osm", ".pbf") else list_layers(source.file)
    for layer, geometry_type in layers.items():
        if "Line" in geometry_type or geometry_type == "Unknown":
            location = f"/vsigzip/{source.file}" if source.file.suffix.lower() == ".gz" else source.file
            shapes = pyogrio.read_dataframe(location, layer=layer, columns=[], on_invalid="ignore").geometry
            if shapes.has_z.any() and (source.crs or shapes.crs):
                crs, unit_m = split_crs(source.crs or shapes.crs.to_wkt())
                assert crs
                unit_m = unit_m or (crs.axis_info[0].unit_conversion_factor if crs.is_projected else 1.0)
                x, y, z = shapely.get_coordinates(shapes[shapes.length > 0].to_numpy(), include_z=True).T
                lon_deg, lat_deg = get_transformer(crs.to_wkt(), WGS84).transform(x, y)
                vertices.append(np.column_stack([convert_geodetic_to_ecef(lat_deg, lon_deg), z * unit_m]))
    table = np.concatenate(vertices)
    return table[:, :3], table[:, 3]
