"""Accuracy of masks from geodata: against simulated truth, real photographs, UMEP and a real receiver."""

import cv2
import numpy as np
import pandas as pd
import rasterio
from scipy import ndimage

from geodata_samples import GROUND_M, LOCAL_CRS, compute_masks
from railsky.config.recipe import load_recipe
from railsky.gnss.constellation import build_nominal_constellation
from railsky.masking.geodata.ray_casting import cast_height_field, create_horizon
from railsky.rating.replay import compute_replay_geometry, compute_replay_metrics
from railsky.simulation import structures
from railsky.simulation.airborne_scan import scan_scene, write_point_cloud, write_surface_model
from railsky.simulation.materials import CATENARY, Material
from railsky.simulation.scene import SceneBuilder, TrackAlignment
from railsky.simulation.scenery import build_random_intervals
from railsky.simulation.structures import build_catenary, build_trees
from railsky.simulation.tracing import Rays, trace_rays
from railsky.skymask.bit_packing import dilate_masks, pack_masks
from railsky.skymask.grid import SkyClass, compute_cell_directions_enu
from railsky.skymask.morphology import clean_masks


def measure_davos_agreement(data, directory, source=("test_crop.laz", "point-cloud")):
    """Return the mean agreement of mask and photograph above 15 degrees: on seen pixels, and with unseen as blocked."""
    data = data / "davos-laret"
    fits = pd.read_csv(data / "reference_photo_fit.csv")
    east, north = np.array([name.split("_")[:2] for name in fits.photo], float).T
    with rasterio.open(data / "test_dtm.tif") as terrain:
        ground_m = np.concatenate(list(terrain.sample(zip(east, north, strict=True))))
    sources = [source, ("test_dtm.tif", "dtm"), ("dem_SRTM1_proj.tif", "dtm")]
    tables = [{"file": data / name, "kind": kind} for name, kind in sources]
    masks = compute_masks(directory, tables, east, north, ground_m, "EPSG:21781", antenna_height_m=1.0).masks
    fractions = []
    for mask, fit in zip(masks, fits.itertuples(), strict=True):
        is_sky = cv2.imread(str(data / "photos" / fit.photo), cv2.IMREAD_GRAYSCALE) > 127
        y, x = np.mgrid[-1450:1450:5, -1450:1450:5]
        elevation_deg = 90 - 2 * np.degrees(np.arcsin(np.minimum(np.hypot(x, y) / 1450 * np.sqrt(0.5), 1)))
        azimuth_deg = np.degrees(np.arctan2(-x, -y)) + fit.rotation_deg
        is_used = elevation_deg > 15
        cells = mask[
            np.minimum(elevation_deg[is_used].astype(int), 89), np.floor(azimuth_deg[is_used]).astype(int) % 360
        ]
        photographed = is_sky[y + is_sky.shape[0] // 2, x + is_sky.shape[1] // 2][is_used]
        agrees = (cells == SkyClass.SKY) == photographed
        fractions.append((agrees[cells != SkyClass.NOT_SEEN].mean(), agrees.mean()))
    return np.mean(fractions, axis=0)


def measure_athens_correlation(data):
    """Return Pearson's r between UMEP's sky-view factor and that of the masks, at every fifth cell."""
    with rasterio.open(data / "athens-svf/DSM.tif") as raster:
        heights_m = raster.read(1)
    rows, columns = np.mgrid[2:400:5, 2:400:5].reshape(2, -1)
    horizon = create_horizon(len(rows))
    observers = np.column_stack([columns + 0.5, rows + 0.5, heights_m[rows, columns] + 0.01])
    cast_height_field(horizon, heights_m, observers, np.diag([1.0, -1.0]), (0, 600))
    view_factor = (np.cos(np.radians(horizon.astype(float))) ** 2).mean(axis=1)
    return np.corrcoef(view_factor, np.load(data / "athens-svf/svf_total.npy")[rows, columns])[0, 1]


def measure_hong_kong_agreement(data, directory):
    """Return the fraction of rays inside the model on which LOS agrees with C/N0 of at least 30 dB-Hz."""
    data = data / "hk-tst"
    poses = pd.read_csv(data / "drive-2019/groundTruth_TST.csv", names=["week", "second", "lat", "lon", "height"])
    rays = pd.read_csv(data / "drive-2019/reference_raycast.csv").query("in_model == 1")
    source = {"file": data / "buildings.geojson", "kind": "buildings"}
    source |= {"height_column": "roof_m", "height_reference": "absolute"}
    masks = compute_masks(directory, [source], poses.lon, poses.lat, poses.height, 4326, True, antenna_height_m=2).masks
    cells = masks[np.searchsorted(poses.second, rays.gps_sow), rays.el_deg.astype(int), rays.az_deg.astype(int)]
    return ((cells == SkyClass.SKY) == (rays.cn0_l1 >= 30)).mean()


def compute_true_availability(scene, observers_m, bearing_deg):
    """Return the availability from rays cast into the scene itself, without its catenary."""
    rays, scene = Rays(compute_cell_directions_enu(), np.radians(1)), scene.remove_materials(CATENARY)
    blocked = pack_masks(
        np.array([trace_rays(scene, observer_m, np.eye(3), rays).sky < 0.5 for observer_m in observers_m])
    )
    return _replay(~dilate_masks(blocked, load_recipe().mask.edge_margin_deg + 0.5), bearing_deg)


def compute_availability(masks, bearing_deg):
    rules = load_recipe().mask
    return _replay(clean_masks(masks, None, rules.wire_width_deg, rules.edge_margin_deg).usable, bearing_deg)


def _replay(usable, bearing_deg):
    return compute_replay_metrics(
        usable, bearing_deg, compute_replay_geometry(build_nominal_constellation(), 50.0, 10.0, load_recipe())
    )["availability"]


def export_scene(scene, track_m, directory, density, as_surface_model=False, is_classified=True):
    """Scan the scene and return its source table."""
    scene = scene.remove_materials([Material.WIRE]) if as_surface_model else scene
    cloud = scan_scene(scene, track_m, density, half_width_m=190)
    points = cloud.points_m + np.array([0, 0, GROUND_M])
    if as_surface_model:
        write_surface_model(directory / "dsm.tif", points, LOCAL_CRS)
        return {"file": directory / "dsm.tif", "kind": "dsm"}
    path = directory / f"{density}-{is_classified}.las"
    write_point_cloud(path, points, cloud.classes * is_classified, LOCAL_CRS, cloud.returns)
    return {"file": path, "kind": "point-cloud"}


def create_random_line(seed, length_m=600):
    """Return a scene and its track: random sections between open ones, and obstacles near the rating's limits."""
    rng = np.random.default_rng(seed)
    metres = np.arange(-100, length_m + 100)
    line = TrackAlignment(rng.uniform(0, 360) + rng.uniform(0, 18) * np.sin(metres / 220 + rng.uniform(0, 6)), -100)
    builder, from_m = SceneBuilder(line, seed), 0.0
    while from_m < length_m:
        to_m, side, kind = from_m + rng.uniform(40, 70), int(rng.choice([-1, 1])), rng.integers(6)
        if kind == 0:
            structures.build_noise_barrier(builder, from_m, to_m, side, rng.uniform(5, 8), rng.uniform(3.6, 6))
        elif kind == 1:
            structures.build_buildings(builder, from_m, to_m, side, rng.uniform(8, 22), rng.uniform(15, 35))
        elif kind == 2:
            build_trees(builder, from_m, to_m, side, "leafy", rng.uniform(10, 18), rng.uniform(14, 35))
        elif kind == 3:
            structures.build_footbridge(builder, from_m, rng.uniform(1.8, 3.5), rng.uniform(6.9, 8.5))
        else:
            build_random_intervals(builder, from_m, to_m)
        from_m = to_m + rng.uniform(60, 140)
    if rng.random() < 0.7:
        tracks_m = ((0.0,), (0.0, 4.2), (-4.2, 0.0))[rng.integers(3)]
        build_catenary(builder, -60, length_m + 60, rng.uniform(35, 60), tracks_m, portals=rng.random() < 0.3)
    return builder.build_scene(), line


def score_random_line(seed, directory, exports, length_m=600):
    """Return, for each export, metres wrongly suitable, marginal as suitable, truly suitable, and of those found.

    An export is the keyword arguments of `export_scene`. Segments are 10 m and take their worst metre.
    """
    scene, line = create_random_line(seed, length_m)
    along_m = np.arange(float(length_m))
    observers_m, bearing_deg = line.compute_points_enu_m(along_m, 0, 4.2), line.interpolate_bearing_deg(along_m)
    truth = compute_true_availability(scene, observers_m, bearing_deg)
    # As in the scoring of camera runs, track within 15 m of a lower rating need not be found.
    is_clearly_suitable = ndimage.minimum_filter1d(truth, 31) >= 0.99
    scores = []
    for export in exports:
        source = export_scene(scene, observers_m, directory, **export)
        masks = compute_masks(directory, [source], *observers_m.T[:2], antenna_height_m=4.2).masks
        is_suitable = np.repeat(compute_availability(masks, bearing_deg).reshape(-1, 10).min(axis=1) >= 0.99, 10)
        is_wrong, is_marginal = is_suitable & (truth < 0.95), is_suitable & (truth >= 0.95) & (truth < 0.98)
        scores.append(np.sum([is_wrong, is_marginal, is_clearly_suitable, is_clearly_suitable & is_suitable], axis=1))
    return np.array(scores)
