"""A fast check that the runs and the centreline cover the same area."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from railsky.core.arrays import FloatArray
from railsky.core.errors import ErrorCollector, InputError
from railsky.core.intervals import mark_changes
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.track.linear_referencing.polylines import convert_ecef_to_lon_lat
from railsky.track.linear_referencing.projection import project_points
from railsky.track.map_matching.candidates import SEARCH_RADIUS_M
from railsky.track.network import Network
from railsky.trajectory.run_path import RunPath

_SAMPLE_M = 20.0


def check_run_proximity(paths: Sequence[RunPath], network: Network) -> None:
    """Raise an InputError for each run that follows no track. Crossing a track does not count."""
    collector = ErrorCollector()
    for path in paths:
        keep = mark_changes(path.distance_m // _SAMPLE_M)
        lat_deg, lon_deg = path.lat_deg[keep], path.lon_deg[keep]
        if not _follows_network(network, convert_geodetic_to_ecef(lat_deg, lon_deg)):
            collector.errors.append(_diagnose_mismatch(path.name, network, lat_deg, lon_deg))
    collector.raise_if_errors()


def _follows_network(network: Network, ecef_m: FloatArray) -> bool:
    near = np.unique(project_points(network.lines, ecef_m, SEARCH_RADIUS_M).point)
    return len(near) == len(ecef_m) or bool((near[2:] - near[:-2] == 2).any())


def _diagnose_mismatch(name: str, network: Network, lat_deg: FloatArray, lon_deg: FloatArray) -> InputError:
    ecef_m = convert_geodetic_to_ecef(lat_deg, lon_deg)
    hits = project_points(network.lines, ecef_m, 300.0).select_nearest()
    vertices_m = network.lines.ecef_m[:: 1 + len(network.lines.ecef_m) // 20_000]
    distance_m = KDTree(ecef_m[:: 1 + len(ecef_m) // 200]).query(vertices_m)[0]
    (run_lon, run_lat), (lon, lat) = convert_ecef_to_lon_lat(np.stack([ecef_m[0], vertices_m[np.argmin(distance_m)]]))
    cause = f'does not match any part of the run "{name}"'
    if _follows_network(network, convert_geodetic_to_ecef(lon_deg, lat_deg)):
        fix = "Swap the latitude and longitude columns of the pose log, or the centreline's axis order."
        return InputError(network.name, f"{cause}, but would with latitude and longitude swapped.", fix)
    if len(hits.point) > len(ecef_m) / 2:
        cause += f", whose median offset is about {np.median(hits.offset_m):.0f} m from it."
        return InputError(network.name, cause, "Check the coordinate system and datum of both, and the line.")
    cause += f". The run starts at latitude {run_lat:.4f}, longitude {run_lon:.4f}; the closest track is"
    cause += f" at {lat:.4f}, {lon:.4f}."
    fix = "Give the centreline of this run, check its coordinate system, or drop --track."
    return InputError(network.name, cause, fix)
