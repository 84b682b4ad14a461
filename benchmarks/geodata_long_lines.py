"""Long lines for the speed benchmark: one square kilometre of hills, trees and buildings, repeated eastwards."""

import json
import struct

import geopandas
import numpy as np
import shapely
from rasterio.transform import Affine
from scipy import ndimage

from railsky.simulation.airborne_scan import write_height_raster, write_point_cloud

CRS = "EPSG:25832"
WEST_M, NORTH_M, SIDE_M = 450_000, 5_540_000, 1000
# Byte positions in a LAS header.
X_OFFSET_POSITION, X_BOUNDS_POSITION = 155, 179


def compute_track_offset_m(east_m):
    return 25 * np.sin(2 * np.pi * east_m / SIDE_M)


def create_tile_heights_m():
    rng = np.random.default_rng(0)
    across_m, east_m = np.mgrid[SIDE_M / 2 : -SIDE_M / 2 : -1, :SIDE_M] + 0.5
    distance_m = np.abs(across_m - compute_track_offset_m(east_m))
    hills, woods, crowns = (ndimage.gaussian_filter(rng.normal(size=east_m.shape), s, mode="wrap") for s in (60, 25, 2))
    trees_m = (woods > 0.6 * woods.std()) * (16 + 3 * crowns / crowns.std())
    buildings_m = np.kron(rng.uniform(6, 25, (50, 50)) * (rng.random((50, 50)) < 0.08), np.ones((20, 20)))
    terrain_m = 200 + 8 * hills / hills.std() * np.clip((distance_m - 6) / 40, 0, 1)
    return terrain_m + np.maximum(trees_m, buildings_m) * (distance_m > 10)


def write_long_line(directory, length_km, kind):
    """Write a run of `kind` "dsm" (1 m cells) or "point-cloud" (LAZ, 10 points per m²), unless it exists."""
    if (directory / "run.toml").exists():
        return directory
    (directory / "tiles").mkdir(parents=True, exist_ok=True)
    heights_m = create_tile_heights_m()
    if kind == "point-cloud":
        rng = np.random.default_rng(1)
        rows, columns = np.divmod(np.sort(rng.integers(SIDE_M**2, size=10 * SIDE_M**2)), SIDE_M)
        points = rng.random((len(rows), 3)) * (0.99, -0.99, 0.05)
        points += np.column_stack([WEST_M + columns, NORTH_M + SIDE_M / 2 - rows, heights_m[rows, columns]])
        write_point_cloud(directory / "tiles/0.laz", points, np.ones(len(points), np.uint8), CRS)
        content = bytearray((directory / "tiles/0.laz").read_bytes())
    for index in range(length_km):
        west_m = WEST_M + index * SIDE_M
        if kind == "dsm":
            transform = Affine(1, 0, west_m, 0, -1, NORTH_M + SIDE_M / 2)
            write_height_raster(directory / f"tiles/{index}.tif", heights_m.round(2), transform, CRS)
        else:
            struct.pack_into("<d", content, X_OFFSET_POSITION, west_m)
            struct.pack_into("<2d", content, X_BOUNDS_POSITION, west_m + SIDE_M - 0.01, west_m)
            (directory / f"tiles/{index}.laz").write_bytes(content)
    east_m = np.arange(1, length_km * SIDE_M, 5.0)
    line = shapely.linestrings(WEST_M + east_m, NORTH_M + compute_track_offset_m(east_m))
    geopandas.GeoSeries([line], crs=CRS).to_file(directory / "route.gpkg")
    (directory / "run.toml").write_text(
        '[geodata]\ndate = "2024-01-01"\nantenna_height_m = 4.2\n[route]\nfile = "route.gpkg"\n'
        f'[[geodata.source]]\nfile = "tiles/*"\nkind = {json.dumps(kind)}\n'
    )
    return directory
