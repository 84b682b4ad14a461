"""Writes the scene of a simulated run as a run from geodata."""

import json
from pathlib import Path

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.readers.geodata.grid import WGS84, get_transformer
from railsky.readers.geodata.tiles import get_utm_crs
from railsky.simulation.airborne_scan import scan_scene, write_point_cloud, write_surface_model
from railsky.simulation.centreline import build_centreline
from railsky.simulation.drive import RAIL_HEIGHT_M, Drive
from railsky.simulation.materials import Material
from railsky.simulation.runs import RUN_FILE_HEADER, compute_frame_times_s
from railsky.simulation.scenery import build_scene
from railsky.simulation.spec import RunSpec

_HALF_WIDTH_M = 185.0  # the end of the data stays under the elevation mask


def write_geodata_run(directory: Path, spec: RunSpec, pulses_per_m2: float = 3.0) -> Path:
    """Write cloud.laz, dsm.tif, route.geojson and a run.toml that uses the cloud to `directory`, which is returned."""
    directory.mkdir(parents=True, exist_ok=True)
    drive = Drive(spec.journey, spec.rig.height_m)
    along_m = drive.compute_states(compute_frame_times_s(spec)).along_m
    track_m = drive.line.compute_points_enu_m(np.arange(along_m.min(), along_m.max()))
    scene = build_scene(spec.scenery, drive.line, spec.seed, spec.snow)
    cloud = scan_scene(scene, track_m, pulses_per_m2, _HALF_WIDTH_M, spec.seed)
    crs = get_utm_crs(spec.journey.lat_deg, spec.journey.lon_deg)
    points = _project_points(cloud.points_m, drive, crs)
    write_point_cloud(directory / "cloud.laz", points, cloud.classes, crs, cloud.returns)
    write_surface_model(directory / "dsm.tif", points[cloud.materials != Material.WIRE], crs)
    route = build_centreline(drive, float(along_m.min()), float(along_m.max()), None)
    (directory / "route.geojson").write_text(json.dumps(route), encoding="utf-8")
    (directory / "run.toml").write_text(_format_run_file(spec), encoding="utf-8")
    return directory


def _project_points(points_m: FloatArray, drive: Drive, crs: str) -> FloatArray:
    lat_deg, lon_deg = drive.convert_to_geodetic(points_m)
    return np.column_stack([*get_transformer(WGS84, crs).transform(lon_deg, lat_deg), points_m[:, 2] + RAIL_HEIGHT_M])


def _format_run_file(spec: RunSpec) -> str:
    return f"""{RUN_FILE_HEADER}
simulated = true

[geodata]
date = "{np.datetime64(spec.journey.start_utc[:10]) - np.timedelta64(365, "D")}"
antenna_height_m = {spec.rig.height_m}

[route]
file = "route.geojson"

# For the surface model, set file = "dsm.tif" and kind = "dsm".
[[geodata.source]]
file = "cloud.laz"
kind = "point-cloud"
"""
