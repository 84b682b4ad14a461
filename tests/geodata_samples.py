"""Small geodata files with known answers, and the steps from sources to masks in one call."""

from dataclasses import dataclass

import numpy as np
from pyproj import Transformer
from rasterio.transform import Affine

from railsky.config.geodata import GeodataConfig
from railsky.masking.geodata.masks import compute_chunk_masks
from railsky.masking.geodata.preparation import (
    Heights,
    convert_and_sample,
    create_chunk,
    create_conversion_tasks,
    plan_corridor,
    resolve_heights,
)
from railsky.simulation.airborne_scan import write_height_raster, write_point_cloud

# Metres east and north of 50 N 10 E, with grid north along the meridian.
LOCAL_CRS = "+proj=tmerc +lat_0=50 +lon_0=10 +ellps=WGS84"
GROUND_M = 100.0


@dataclass
class Result:
    masks: np.ndarray
    heights: Heights


def compute_masks(directory, sources, x, y, z=np.nan, crs=LOCAL_CRS, is_pose=False, **options):
    settings = GeodataConfig(**{"date": "2024-01-01", "antenna_height_m": 4.0, "source": sources} | options)
    x, y, z = (np.array(values, float) for values in np.broadcast_arrays(np.atleast_1d(x), y, z))
    lon_deg, lat_deg = Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
    corridor = plan_corridor(directory / "run.toml", settings, lat_deg, lon_deg)
    cache = directory / f"cache-{len(list(directory.glob('cache-*')))}"
    cache.mkdir()
    samples = map(convert_and_sample, create_conversion_tasks(corridor, cache))
    heights = resolve_heights(corridor, cache, samples, z, is_pose)
    return Result(compute_chunk_masks(create_chunk(corridor, heights, cache, np.arange(len(x)))), heights)


def write_raster(path, height_function, half_size_m=320, cell_m=1.0, kind="dsm", crs=LOCAL_CRS):
    """Sample `height_function(east, north)`, in metres above GROUND_M, and return the source's table."""
    centres_m = np.arange(-half_size_m, half_size_m, cell_m) + cell_m / 2
    east, north = np.meshgrid(centres_m, centres_m[::-1])
    heights_m = height_function(east, north) + np.zeros(east.shape) + (0 if kind == "canopy-height" else GROUND_M)
    write_height_raster(path, heights_m, Affine(cell_m, 0, -half_size_m, 0, -cell_m, half_size_m), crs)
    return {"file": path, "kind": kind}


def sample_points(height_function, density, half_size_m=70, seed=0):
    east, north = np.random.default_rng(seed).uniform(-half_size_m, half_size_m, (2, int(density * 4 * half_size_m**2)))
    return np.column_stack([east, north, height_function(east, north) + np.zeros(len(east))])


def write_cloud(path, *point_sets, classes=1, crs=LOCAL_CRS):
    points = np.concatenate(point_sets) + np.array([0, 0, GROUND_M])
    write_point_cloud(path, points, np.broadcast_to(classes, len(points)).astype(np.uint8), crs)
    return {"file": path, "kind": "point-cloud"}


def count_rows(masks, sky_class):
    """Return the number of rows of `sky_class` in each azimuth: for a horizon, its elevation in degrees."""
    return (masks == sky_class).sum(axis=-2)
