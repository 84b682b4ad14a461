"""Masks per core-second beside GRASS r.horizon, Embree and skymask-py, on the same data and positions.

Each tool's set-up (import, BVH) is left out, and railsky's (the mipmap) is counted. The peers return only 360
horizon angles; railsky also fills the 90x360 mask. A peer that is not installed is skipped: Debian's `grass-core`,
`embreex`, and `skymask-py` in the interpreter that SKYMASK_PYTHON names, since it does not build on Python 3.14.
"""

import importlib.util
import os
import resource
import shutil
import subprocess
import sys
import time

import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely

from railsky.masking.geodata.ray_casting import cast_edges, cast_height_field, create_horizon, fill_masks
from railsky.skymask.grid import AZIMUTH_DEG, ELEVATION_DEG

RANGE_M = 300
BATCH_POSITIONS = 512
SKYMASK_SCRIPT = """
import sys, time, numpy as np, skymask_py
data = np.load(sys.argv[1])
world, positions = skymask_py.World.from_lines(data["lines"], np.inf), list(map(tuple, data["positions"].tolist()))
start_s = time.process_time()
angles = world.par_samples(positions, data["azimuths"])
np.savez(sys.argv[1], cpu_s=time.process_time() - start_s, angles=angles)
"""


def measure_cpu_s(function):
    """Return the result of `function` and the shortest CPU time of three calls."""
    times_s = []
    for _ in range(3):
        start_s = time.process_time()
        result = function()
        times_s.append(time.process_time() - start_s)
    return result, min(times_s)


def run_railsky(cast, observers):
    def compute():
        horizon = create_horizon(len(observers))
        for start in range(0, len(observers), BATCH_POSITIONS):
            rows = slice(start, start + BATCH_POSITIONS)
            cast(horizon[rows], observers[rows])
            fill_masks(horizon[rows], np.zeros_like(horizon[rows]))
        return horizon.astype(float)

    return measure_cpu_s(compute)


def run_embree(edges, observers):
    """Cast against the walls under `edges`, bisecting each azimuth: 7 rays in place of 90."""
    from embreex import mesh_construction, rtcore_scene

    start, end, floor = edges[:, :3], edges[:, 3:], np.array([1, 1, 0])
    triangles = np.concatenate(
        [np.stack([start, end, start * floor], 1), np.stack([end, end * floor, start * floor], 1)]
    )
    scene = rtcore_scene.EmbreeScene()
    mesh_construction.TriangleMesh(scene, triangles.astype(np.float32))
    azimuth, elevation = np.radians(AZIMUTH_DEG)[:, None], np.radians(np.pad(ELEVATION_DEG, (0, 38), "edge"))
    table = np.stack(np.broadcast_arrays(np.sin(azimuth), np.cos(azimuth), np.tan(elevation)), -1).astype(np.float32)
    origins, columns = np.repeat(observers, 360, axis=0).astype(np.float32), np.tile(np.arange(360), len(observers))
    scene.run(origins[:1], table[0, :1], query="OCCLUDED")
    hidden, cpu_s = np.zeros(len(origins), int), 0.0
    for step in (64, 32, 16, 8, 4, 2, 1):
        directions = table[columns, hidden + step - 1]
        hits, step_s = measure_cpu_s(lambda rays=directions: scene.run(origins, rays, query="OCCLUDED"))
        hidden, cpu_s = hidden + step * (hits != -1), cpu_s + step_s
    return np.minimum(hidden, 90).reshape(-1, 360).astype(float), cpu_s


def run_skymask(edges, observers, directory):
    """The observers must share one height, which skymask-py takes as zero."""
    lines = edges - np.array([0, 0, observers[0, 2]] * 2)
    azimuths = np.radians((90 - AZIMUTH_DEG + 180) % 360 - 180)
    np.savez(
        path := directory / "skymask.npz", lines=lines[lines[:, 2] > 0], positions=observers[:, :2], azimuths=azimuths
    )
    command = [os.environ["SKYMASK_PYTHON"], "-c", SKYMASK_SCRIPT, path]
    subprocess.run(command, check=True, env=os.environ | {"RAYON_NUM_THREADS": "1"})
    result = np.load(path)
    return np.degrees(result["angles"]), float(result["cpu_s"])


def run_grass(path, bounds, directory):
    """Use raster mode, which is much faster per position than one call for each."""

    def run(*arguments):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = ["grass", directory / "grass/PERMANENT", "--exec", *arguments]
        subprocess.run(command, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

    subprocess.run(["grass", "-e", "-c", path, directory / "grass"], check=True, capture_output=True)
    run("r.in.gdal", f"input={path}", "output=dsm")
    start_up_s = run("g.region", *(f"{side}={value}" for side, value in zip("wsen", bounds, strict=True)), "res=1")
    options = ["step=1", "start=0.5", f"maxdistance={RANGE_M}", f"bufferzone={RANGE_M}", "distance=1"]
    cpu_s = run("r.horizon", "-d", "elevation=dsm", "output=h", *options) - start_up_s
    script = 'for map in $(g.list raster pattern="h_*"); do r.out.bin -f input=$map output=- >> "$0"; done'
    run("sh", "-c", script, directory / "horizons.bin")
    angles_deg = np.fromfile(directory / "horizons.bin", np.float32).reshape(359, -1)
    angles_deg = np.vstack([angles_deg, angles_deg[-1:]])  # r.horizon leaves out the last direction
    return np.maximum(angles_deg[(89 - np.arange(360)) % 360].T, 0), cpu_s


def list_cell_edges(heights_m):
    """Return the top edges of all steps between the cells of a 1 m raster, with north up and its corner at 0."""
    edges = []
    for axis in (0, 1):
        rows, columns = np.nonzero(np.diff(heights_m, axis=axis))
        top_m = np.maximum(heights_m[rows, columns], heights_m[rows + 1 - axis, columns + axis])
        edges.append(np.column_stack([columns + axis, axis - 1 - rows, top_m, columns + 1, -1 - rows, top_m]))
    return np.concatenate(edges)


def compare_on_surface_model(data, directory):
    """Yield each tool's name, horizons in degrees and CPU seconds, for the central 40x40 cells of athens-svf."""
    with rasterio.open(path := data / "athens-svf/DSM.tif") as raster:
        heights_m, bounds = raster.read(1), raster.window_bounds(((180, 220), (180, 220)))
    rows, columns = np.mgrid[180:220, 180:220].reshape(2, -1)
    # Off the cell's centre, so that no ray passes exactly through a corner.
    observers = np.column_stack([columns + 0.501, rows + 0.502, heights_m[rows, columns] + 0.001])

    def cast(horizon, batch):
        cast_height_field(horizon, heights_m, batch, np.diag([1.0, -1.0]), (0, RANGE_M))

    yield "railsky", *run_railsky(cast, observers)
    if importlib.util.find_spec("embreex"):
        yield "Embree", *run_embree(list_cell_edges(heights_m), observers * (1, -1, 1))
    if shutil.which("grass"):
        yield "GRASS r.horizon", *run_grass(path, bounds, directory)
    if "SKYMASK_PYTHON" in os.environ:
        yield "skymask-py", *run_skymask(list_cell_edges(heights_m), observers[:1] * (1, -1, 1), directory)


def compare_on_footprints(data, directory):
    """Yield the same for the drive through hk-tst."""
    buildings = geopandas.read_file(data / "hk-tst/buildings.geojson").to_crs(2326)
    xy, index = shapely.get_coordinates(buildings.exterior, return_index=True)
    vertices = np.column_stack([xy - xy.mean(axis=0), buildings.roof_m.to_numpy()[index]])
    is_edge = np.diff(index) == 0
    edges = np.hstack([vertices[:-1], vertices[1:]])[is_edge]
    poses = pd.read_csv(data / "hk-tst/drive-2019/groundTruth_TST.csv", header=None)
    drive = geopandas.GeoSeries.from_xy(poses[3], poses[2], crs=4326).to_crs(2326)
    drive = drive[~drive.intersects(buildings.make_valid().union_all())]
    observers = np.column_stack([shapely.get_coordinates(drive) - xy.mean(axis=0), np.full(len(drive), 8.0)])
    observers, edges_m, faces = (
        np.tile(observers, (4, 1)),
        np.ascontiguousarray(edges.T, np.float32),
        index[:-1][is_edge],
    )
    yield (
        "railsky",
        *run_railsky(lambda rows, batch: cast_edges(rows, edges_m, faces, batch.astype(np.float32)), observers),
    )
    if importlib.util.find_spec("embreex"):
        yield "Embree", *run_embree(edges, observers)
    if "SKYMASK_PYTHON" in os.environ:
        yield "skymask-py", *run_skymask(edges, observers, directory)


def print_comparisons(data, directory):
    for title, comparison in (("1 m DSM", compare_on_surface_model), ("footprints", compare_on_footprints)):
        results = list(comparison(data, directory))
        own_deg = results[0][1]
        for name, horizon_deg, cpu_s in results:
            difference_deg = np.abs(horizon_deg - own_deg[: len(horizon_deg)]).mean()
            rate = len(horizon_deg) / cpu_s
            print(f"{title:<12}{name:<18}{rate:>10,.1f} masks per core-second, {difference_deg:.2f}° from railsky")
            sys.stdout.flush()
