"""The ten-day replay on the obstructed masks of the long line, against batched NumPy computing DOP alone."""

import numpy as np
from measuring import get_long_survey, measure_wall_s, print_result

import railsky
from railsky.config.recipe import load_recipe
from railsky.gnss.constellation import build_nominal_constellation
from railsky.rating.replay import (
    EPOCHS_S,
    ReplayGeometry,
    compute_replay_geometry,
    compute_replay_metrics,
    replay_epochs,
)
from railsky.skymask.bit_packing import pack_masks, unpack_masks
from railsky.skymask.grid import find_grid_cell
from railsky.skymask.morphology import clean_masks

NUMPY_POSITIONS = 64


def compute_pdop_with_numpy(visible: np.ndarray, sky: ReplayGeometry) -> np.ndarray:
    """`visible` is (epoch, position, satellite). One matrix product and one batched inverse, with two clocks."""
    is_gps = np.array([name[0] == "G" for name in build_nominal_constellation().satellites])
    clocks = np.broadcast_to(np.stack([is_gps, ~is_gps], axis=-1), (*sky.directions_enu.shape[:2], 2))
    rows = np.concatenate([sky.directions_enu, clocks], axis=-1)
    products = (rows[..., :, None] * rows[..., None, :]).reshape(*rows.shape[:2], 25)
    normal = (visible @ products).reshape(*visible.shape[:2], 5, 5) + 1e-9 * np.eye(5)
    return np.sqrt(np.abs(np.trace(np.linalg.inv(normal)[..., :3, :3], axis1=-2, axis2=-1)))


def main() -> None:
    recipe, stored = load_recipe(), railsky.open_sky(get_long_survey(60))
    sky = compute_replay_geometry(
        build_nominal_constellation(), float(stored["lat_deg"][0]), float(stored["lon_deg"][0]), recipe
    )
    clean = clean_masks(stored["mask"].to_numpy(), None, recipe.mask.wire_width_deg, recipe.mask.edge_margin_deg)
    usable, bearing_deg = unpack_masks(clean.usable, stored.sizes["position"]), stored["bearing_deg"].to_numpy()
    obstructed = (usable[:, 10:].mean(axis=(1, 2)) < 0.9) & usable.any(axis=(1, 2))
    usable, bearing_deg = usable[obstructed], bearing_deg[obstructed]
    planes = pack_masks(usable)

    row, column = find_grid_cell(sky.directions_enu)
    is_up = sky.directions_enu[..., 2] > np.sin(np.radians(recipe.satellites.elevation_mask_deg))
    visible = np.ascontiguousarray((usable[:NUMPY_POSITIONS, row, column] & is_up).transpose(1, 0, 2), float)
    own_pdop = next(replay_epochs(planes, bearing_deg, sky)).pdop[:NUMPY_POSITIONS]
    np.testing.assert_allclose(
        compute_pdop_with_numpy(visible, sky).T[own_pdop < 10], own_pdop[own_pdop < 10], rtol=0.01
    )

    own_s = min(measure_wall_s(lambda: compute_replay_metrics(planes, bearing_deg, sky)) for _ in range(5)) / len(
        usable
    )
    numpy_s = min(measure_wall_s(lambda: compute_pdop_with_numpy(visible, sky)) for _ in range(5)) / NUMPY_POSITIONS
    rates = f"{len(EPOCHS_S) / own_s / 1e6:.0f} and {len(EPOCHS_S) / numpy_s / 1e6:.1f} million a second"
    print_result(
        f"replay of {len(usable):,} obstructed masks against NumPy", f"{numpy_s / own_s:.1f} times ({rates})", "10"
    )


if __name__ == "__main__":
    main()
