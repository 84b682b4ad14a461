"""Ground truth by ray casting, independent of images, lens models, segmentation and mask clean-up."""

import numpy as np
import pandas as pd

from railsky.config.recipe import Recipe, load_recipe
from railsky.core.arrays import BoolArray, FloatArray
from railsky.geodesy.time_scales import convert_gps_s_to_calendar
from railsky.gnss.constellation import build_nominal_constellation
from railsky.rating.replay import compute_replay_geometry, compute_replay_metrics
from railsky.simulation.camera import map_in_threads
from railsky.simulation.drive import VehicleStates
from railsky.simulation.materials import CATENARY
from railsky.simulation.satellites import SATELLITES, compute_satellite_directions_enu
from railsky.simulation.scene import Scene
from railsky.simulation.tracing import Rays, trace_rays
from railsky.skymask.bit_packing import dilate_masks, pack_masks
from railsky.skymask.grid import compute_cell_directions_enu

_CELL_RAD = np.radians(1.0)
_RAY_RAD = 0.002


def build_truth_table(scene: Scene, states: VehicleStates, zones: list[str]) -> pd.DataFrame:
    """Return one row per state under the default recipe. Availability ignores the catenary; LOS does not."""
    recipe, directions_enu = load_recipe(), compute_satellite_directions_enu(states)
    is_above_mask = directions_enu[..., 2] > np.sin(np.radians(recipe.satellites.elevation_mask_deg))
    los, names = is_above_mask & compute_line_of_sight(scene, states, directions_enu), np.array(SATELLITES)
    dops = np.array(
        [_compute_hdop_and_pdop(rays[is_los], names[is_los]) for rays, is_los in zip(directions_enu, los, strict=True)]
    )
    times = convert_gps_s_to_calendar(states.time_gps_s + 5e-4)
    return pd.DataFrame(
        {
            "time_utc": np.datetime_as_string(times, "ms", "UTC"),
            "lat_deg": states.lat_deg.round(8),
            "lon_deg": states.lon_deg.round(8),
            "distance_m": states.distance_m.round(2),
            "along_m": states.along_m.round(2),
            "zone": zones,
            "los_satellites": [" ".join(names[is_los]) for is_los in los],
            "nlos_satellites": [" ".join(names[is_nlos]) for is_nlos in is_above_mask & ~los],
            "hdop": dops[:, 0].round(4),
            "pdop": dops[:, 1].round(4),
            "availability": _compute_availability(scene.remove_materials(CATENARY), states, recipe).round(4),
        }
    ).rename_axis("frame")


def compute_line_of_sight(scene: Scene, states: VehicleStates, directions_enu: FloatArray) -> BoolArray:
    """Return whether each of `directions_enu` (state, satellite, 3) is unobstructed."""

    def trace_satellites(index: int) -> BoolArray:
        rays = Rays(directions_enu[index][None], _RAY_RAD)
        return trace_rays(scene, states.position_m[index], np.eye(3), rays).sky[0] > 0.5

    return np.array(list(map_in_threads(trace_satellites, len(directions_enu))))


def _compute_availability(scene: Scene, states: VehicleStates, recipe: Recipe) -> FloatArray:
    rays = Rays(compute_cell_directions_enu(), _CELL_RAD)

    def trace_blocked_cells(index: int) -> BoolArray:
        return trace_rays(scene, states.position_m[index], np.eye(3), rays).sky < 0.5

    masks = pack_masks(np.array(list(map_in_threads(trace_blocked_cells, len(states.position_m)))))
    # An obstacle's edge lies on average half a cell beyond the centre of its last cell.
    usable = ~dilate_masks(masks, recipe.mask.edge_margin_deg + 0.5)
    lat_deg, lon_deg = float(states.lat_deg.mean()), float(states.lon_deg[0])
    sky = compute_replay_geometry(build_nominal_constellation(), lat_deg, lon_deg, recipe)
    return compute_replay_metrics(usable, states.heading_deg, sky)["availability"]


def _compute_hdop_and_pdop(directions_enu: FloatArray, names: np.ndarray) -> tuple[float, float]:
    systems = names.astype("U1")
    design = np.hstack([directions_enu, systems[:, None] == np.unique(systems)])
    if len(design) < design.shape[1]:
        return np.nan, np.nan
    variances = np.diag(np.linalg.inv(design.T @ design))
    return np.sqrt(variances[:2].sum()), np.sqrt(variances[:3].sum())
