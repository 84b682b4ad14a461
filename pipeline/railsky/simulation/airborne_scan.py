"""A simulated scene as an airborne laser scanner records it: a point cloud, and a surface model made from one."""

from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
import rasterio
from pyproj import CRS
from rasterio.transform import Affine
from scipy.spatial import KDTree

from railsky.core.arrays import ByteArray, FloatArray
from railsky.simulation.materials import Material
from railsky.simulation.scene import AXES, CENTRE, FOLIAGE, HALF, MATERIAL, ROD, SHAPE, Scene

_SCAN_ANGLES_DEG = (4.0, 17.0)  # of two overlapping flight strips
_BEAM_RADIUS_M = 0.08
_MIN_OPAQUE_RADIUS_M = 0.1
_RANGE_NOISE_M = 0.03
_RETURN_PROBABILITY = {Material.LEAVES: 0.8, Material.TWIGS: 0.35}
_UNCLASSIFIED, _GROUND, _VEGETATION, _BUILDING = 1, 2, 5, 6
# As in most national products, overhead line, noise barriers and steelwork stay unclassified.
_CLASSES = {
    **dict.fromkeys((Material.GROUND, Material.GRASS, Material.ROCK, Material.SNOW), _GROUND),
    **dict.fromkeys((Material.BARK, Material.LEAVES, Material.TWIGS), _VEGETATION),
    **dict.fromkeys((Material.BRICK, Material.FACADE, Material.GLASS), _BUILDING),
}


@dataclass(frozen=True, eq=False)
class PointCloud:
    points_m: FloatArray  # (point, 3): east, north, up
    materials: ByteArray
    returns: ByteArray  # (point, 2): the return's number, and its pulse's number of returns

    @property
    def classes(self) -> ByteArray:
        """The ASPRS class of each point."""
        return np.array([_CLASSES.get(material, _UNCLASSIFIED) for material in Material], np.uint8)[self.materials]


def scan_scene(
    scene: Scene, track_m: FloatArray, pulses_per_m2: float, half_width_m: float = 200.0, seed: int = 0
) -> PointCloud:
    """Return the returns of random pulses within `half_width_m` of `track_m`, shape (n, 2 or 3).

    A pulse gives one return from the first opaque surface, and another from the highest wire or foliage before it.
    """
    rng, step_m = np.random.default_rng(seed), 10.0
    low_m, high_m = track_m[:, :2].min(axis=0) - half_width_m, track_m[:, :2].max(axis=0) + half_width_m
    squares_m = np.mgrid[low_m[0] : high_m[0] : step_m, low_m[1] : high_m[1] : step_m].reshape(2, -1).T
    squares_m = squares_m[KDTree(track_m[:, :2]).query(squares_m + step_m / 2)[0] < half_width_m]
    strips = []
    for angle, azimuth in zip(np.radians(_SCAN_ANGLES_DEG), rng.uniform(0, 2 * np.pi, 2), strict=True):
        pulse_count = round(len(squares_m) * step_m**2 * pulses_per_m2 / len(_SCAN_ANGLES_DEG))
        ground_m = squares_m[np.sort(rng.integers(len(squares_m), size=pulse_count))]
        ground_m += rng.uniform(0, step_m, ground_m.shape)
        upward = np.array([np.tan(angle) * np.sin(azimuth), np.tan(angle) * np.cos(azimuth), 1.0])
        strips.append(_scan_strip(scene, ground_m, upward, rng))
    points_m, materials, returns = (np.concatenate(arrays) for arrays in zip(*strips, strict=True))
    points_m[:, 2] += rng.normal(0, _RANGE_NOISE_M, len(points_m))
    return PointCloud(points_m, materials, returns)


def _scan_strip(
    scene: Scene, ground_m: FloatArray, upward: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, ByteArray, ByteArray]:
    """Each pulse is the line `ground_m + height * upward`."""
    pulses = KDTree(ground_m, balanced_tree=False, compact_nodes=False)
    heights_m = np.zeros((2, len(ground_m)))  # of the opaque and of the partial return
    materials = np.full(heights_m.shape, Material.GROUND, np.uint8)
    for solid in scene.solids:
        centre_m, axes, half_m = solid[CENTRE:AXES], solid[AXES:HALF].reshape(3, 3), solid[HALF:SHAPE]
        radius_m = 1.1 * float(np.linalg.norm(half_m)) + _BEAM_RADIUS_M
        index = np.array(pulses.query_ball_point((centre_m - centre_m[2] * upward)[:2], radius_m), int)
        origins_m = (np.column_stack([ground_m[index], np.zeros(len(index))]) - centre_m) @ axes.T
        material, is_partial = Material(int(solid[MATERIAL])), False
        if solid[SHAPE] == FOLIAGE:
            low_m, top_m = _intersect_round(origins_m, axes @ upward, half_m[0])
            top_m -= (top_m - low_m) * rng.beta(1, 5, len(index))
            top_m[rng.random(len(index)) > _RETURN_PROBABILITY[material]] = np.nan
            is_partial = rng.random() < 0.7
        elif solid[SHAPE] == ROD:
            direction, is_partial = axes @ upward, half_m[1] < _MIN_OPAQUE_RADIUS_M
            side_m = _intersect_round(origins_m[:, 1:], direction[1:], half_m[1] + _BEAM_RADIUS_M * is_partial)
            ends_m = _intersect_box(origins_m[:, :1], direction[:1], half_m[:1])
            top_m = np.minimum(side_m[1], ends_m[1])
            top_m[top_m < np.maximum(side_m[0], ends_m[0])] = np.nan
        else:
            low_m, top_m = _intersect_box(origins_m, axes @ upward, half_m)
            top_m[top_m < low_m] = np.nan
        is_hit = top_m > heights_m[int(is_partial), index]
        heights_m[int(is_partial), index[is_hit]] = top_m[is_hit]
        materials[int(is_partial), index[is_hit]] = material
    is_return = np.stack([np.ones(len(ground_m), bool), heights_m[1] > heights_m[0]])
    points_m = heights_m[is_return][:, None] * upward
    points_m[:, :2] += ground_m[np.nonzero(is_return)[1]]
    counts = np.broadcast_to(is_return.sum(axis=0, dtype=np.uint8), is_return.shape)
    numbers = np.stack([counts[0], np.ones_like(counts[0])])
    return points_m, materials[is_return], np.column_stack([numbers[is_return], counts[is_return]])


def _intersect_box(origins_m: FloatArray, direction: FloatArray, half_m: FloatArray) -> tuple[FloatArray, FloatArray]:
    inverse = 1 / (direction + 1e-12)
    middle, half = -origins_m * inverse, half_m * np.abs(inverse)
    return (middle - half).max(axis=1), (middle + half).min(axis=1)


def _intersect_round(origins_m: FloatArray, direction: FloatArray, radius_m: float) -> tuple[FloatArray, FloatArray]:
    """Return the parameters at which lines enter and leave a circle or a sphere about the origin; NaN for a miss."""
    square = direction @ direction + 1e-12
    middle = -(origins_m @ direction) / square
    discriminant = middle**2 - ((origins_m**2).sum(axis=1) - radius_m**2) / square
    half = np.sqrt(np.where(discriminant > 0, discriminant, np.nan))
    return middle - half, middle + half


def write_point_cloud(
    path: Path, points: FloatArray, classes: ByteArray, crs: str | None, returns: ByteArray | None = None
) -> None:
    """Write `points`, shape (n, 3) in `crs`, as LAS 1.4; compressed if `path` ends in .laz."""
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.01), np.floor(points.min(axis=0))
    if crs:
        header.add_crs(CRS(crs))
    cloud = laspy.LasData(header)
    cloud.xyz = points
    cloud.classification = classes
    cloud.return_number, cloud.number_of_returns = np.ones((2, len(points)), np.uint8) if returns is None else returns.T
    cloud.write(path)


def write_surface_model(path: Path, points: FloatArray, crs: str, cell_size: float = 1.0) -> None:
    """Write the highest of `points`, shape (n, 3) in `crs`, in each cell as a GeoTIFF."""
    columns, rows = np.floor(points[:, :2] / cell_size).astype(int).T * [[1], [-1]]
    heights = np.full((np.ptp(rows) + 1, np.ptp(columns) + 1), np.nan, np.float32)
    np.fmax.at(heights, (rows - rows.min(), columns - columns.min()), points[:, 2].round(2).astype(np.float32))
    write_height_raster(path, heights, Affine(1, 0, columns.min(), 0, -1, 1 - rows.min()), crs, cell_size)


def write_height_raster(path: Path, heights: FloatArray, cells: Affine, crs: str | None, scale: float = 1.0) -> None:
    """Write `heights` as a GeoTIFF with NaN for no data. Its geotransform is `cells`, scaled by `scale`."""
    layout = {"count": 1, "dtype": "float32", "nodata": np.nan, "tiled": True, "compress": "deflate", "zlevel": 1}
    transform = Affine.scale(scale) @ cells
    with rasterio.open(path, "w", "GTiff", *heights.shape[::-1], crs=crs, transform=transform, **layout) as raster:
        raster.write(heights.astype(np.float32), 1)
