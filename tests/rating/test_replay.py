"""The kernel against published test values and against the textbook computation in float64."""

import numpy as np
import pytest
from scipy.stats import norm

from railsky.config.recipe import ConstellationFaults, load_recipe
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.gnss.constellation import build_nominal_constellation
from railsky.rating.replay import (
    EPOCHS_S,
    build_replay_geometry,
    compute_open_sky_availability,
    compute_replay_geometry,
    compute_replay_metrics,
    replay_epochs,
)
from railsky.skymask.bit_packing import pack_masks
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT, compute_cell_directions_enu, find_grid_cell

RECIPE = load_recipe()
TEN_SATELLITES = np.array(
    [
        [-0.0225, -0.9951, 0.0966],
        [-0.6750, 0.6900, 0.2612],
        [-0.0723, 0.6601, 0.7477],
        [0.9398, -0.2553, 0.2269],
        [0.5907, 0.7539, 0.2877],
        [0.3236, 0.0354, 0.9455],
        [0.6748, -0.4356, 0.5957],
        [-0.0938, 0.7004, 0.7075],
        [-0.5571, -0.3088, 0.7709],
        [-0.6622, -0.6958, 0.2780],
    ]
)


def replace_solution_settings(**changes):
    return RECIPE.model_copy(update={"solution": RECIPE.solution.model_copy(update=changes)})


def build_cutting_mask(wall_deg, bearing_deg):
    across = compute_cell_directions_enu() @ convert_angles_to_enu(bearing_deg + 90, 0)
    return compute_cell_directions_enu()[..., 2] > np.abs(across) * np.tan(np.radians(wall_deg))


def compute_availability_percent(mask, bearing_deg, recipe=RECIPE):
    geometry = compute_replay_geometry(build_nominal_constellation(), 50, 10, recipe)
    return 100 * compute_replay_metrics(pack_masks(mask[None]), np.array([bearing_deg]), geometry)["availability"][0]


def solve_by_matrix_inversion(directions, systems, bearing_deg, constrained, galileo_fault=0.0):
    """PDOP and protection level with one matrix inversion for each satellite left out."""
    count, elevation = len(directions), np.degrees(np.arcsin(directions[:, 2]))
    axes = np.array([convert_angles_to_enu(bearing_deg, 0), convert_angles_to_enu(bearing_deg + 90, 0), [0, 0, 1]])
    geometry = directions @ axes[: 1 if constrained else 3].T
    local = (0.13 + 0.53 * np.exp(-elevation / 10)) ** 2 + (0.15 + 0.43 * np.exp(-elevation / 6.9)) ** 2
    weights = 1 / (1 + (0.12 * 1.001) ** 2 / (0.002001 + directions[:, 2] ** 2) + (3 * 2.588) ** 2 * local)

    def compute_variances(keep, weights):
        design = np.column_stack([geometry[keep], systems[keep, None] == np.unique(systems[keep])])
        if len(design) < design.shape[1]:
            return np.full(3, np.inf)
        return np.diag(np.linalg.inv(design.T @ (design * weights[keep, None])))[: geometry.shape[1]]

    all_satellites = np.ones(count, bool)
    pdop, full = (
        np.sqrt(compute_variances(all_satellites, np.ones(count)).sum()),
        compute_variances(all_satellites, weights)[0],
    )
    if np.isinf(full):
        return np.inf, np.inf
    subsets = np.array([compute_variances(np.arange(count) != left_out, weights)[0] for left_out in range(count)])
    priors = np.full(count, 1e-5)
    if galileo_fault:
        subsets, priors = (
            np.append(subsets, compute_variances(systems != "E", weights)[0]),
            np.append(priors, galileo_fault),
        )
    risk = (1e-7 - (count * 1e-5) ** 2 / 2 - count * 1e-5 * galileo_fault) / (len(priors) + 1)
    faulty = norm.isf(1e-5 / (2 * len(priors))) * np.sqrt(np.abs(subsets - full))
    faulty += norm.isf(risk / priors) * np.sqrt(subsets)
    return pdop, max(norm.isf(risk / 2) * np.sqrt(full), faulty.max())


def test_ten_satellites_give_the_reference_protection_levels():
    geometry = build_replay_geometry(TEN_SATELLITES[None], list("GGGGGEEEEE"), 0, RECIPE.solution)
    (epochs,) = replay_epochs(pack_masks(np.ones((2, ROW_COUNT, COLUMN_COUNT), bool)), np.array([0.0, 90.0]), geometry)
    assert epochs.pdop[:, 0] == pytest.approx(1.986, abs=1e-3)
    assert epochs.protection_level_m[:, 0] == pytest.approx([17.93, 9.89], abs=0.01)


@pytest.mark.parametrize(
    ("bearing_deg", "percent"), [(0, [100, 99.4, 70.6, 2.0, 0]), (90, [100, 100, 99.3, 71.5, 24.5])]
)
def test_cuttings_give_the_reference_availability(bearing_deg, percent):
    actual = [
        compute_availability_percent(build_cutting_mask(wall_deg, bearing_deg), bearing_deg)
        for wall_deg in (0, 20, 30, 45, 60)
    ]
    assert actual == pytest.approx(percent, abs=0.5)


def test_error_model_parameters_give_the_reference_availability():
    cutting = build_cutting_mask(30, 0)
    assert compute_availability_percent(cutting, 0, replace_solution_settings(multipath_factor=1)) == pytest.approx(
        92, abs=1
    )
    assert compute_availability_percent(cutting, 0, replace_solution_settings(multipath_factor=5)) == pytest.approx(
        32, abs=1
    )
    assert compute_availability_percent(
        build_cutting_mask(0, 0), 0, replace_solution_settings(sigma_ura_m=2.4)
    ) == pytest.approx(97.6, abs=0.5)


def test_constellation_fault_needs_a_second_constellation_and_a_rare_one_is_only_budgeted():
    def compute_level_m(systems, **priors):
        settings = replace_solution_settings(constellation_fault=ConstellationFaults(**priors)).solution
        geometry = build_replay_geometry(TEN_SATELLITES[None], list(systems), 0, settings)
        (epochs,) = replay_epochs(pack_masks(np.ones((1, ROW_COUNT, COLUMN_COUNT), bool)), np.zeros(1), geometry)
        return epochs.protection_level_m[0, 0]

    assert compute_level_m("E" * 10, Galileo=1e-4) == np.inf
    assert compute_level_m("G" * 10) < compute_level_m("G" * 10, GPS=1e-8) < 1.01 * compute_level_m("G" * 10)


@pytest.mark.parametrize("galileo_fault", [0, 1e-4])
@pytest.mark.parametrize("constrained", [False, True])
def test_kernel_equals_matrix_inversion_on_random_masks(constrained, galileo_fault):
    random = np.random.default_rng(1)
    directions = convert_angles_to_enu(random.uniform(0, 360, (6, 48)), random.uniform(5, 90, (6, 48)))
    systems, bearing_deg = random.choice(list("GERC"), 48), random.uniform(0, 360, 70)
    masks = random.random((70, ROW_COUNT, COLUMN_COUNT)) < np.linspace(0.03, 1, 70)[:, None, None] ** 2
    faults = ConstellationFaults(Galileo=galileo_fault)
    settings = replace_solution_settings(constrained_to_track=constrained, constellation_fault=faults).solution
    geometry = build_replay_geometry(directions, systems, 10, settings)
    batches = list(replay_epochs(pack_masks(masks), bearing_deg, geometry))
    count, pdop, level_m = (
        np.concatenate([getattr(batch, name) for batch in batches])
        for name in ("satellite_count", "pdop", "protection_level_m")
    )
    for position, epoch in np.ndindex(70, 6):
        up = directions[epoch, :, 2]
        usable = np.flatnonzero(masks[position][find_grid_cell(directions[epoch])] & (up > np.sin(np.radians(10))))
        usable = usable[np.argsort(-up[usable])[:30]]
        assert count[position, epoch] == len(usable)
        expected = solve_by_matrix_inversion(
            directions[epoch, usable], systems[usable], bearing_deg[position], constrained, galileo_fault
        )
        # Far beyond any limit, single precision need only agree that the value is huge.
        assert min(pdop[position, epoch], 20) == pytest.approx(min(expected[0], 20), rel=2e-3)
        assert min(level_m[position, epoch], 200) == pytest.approx(min(expected[1], 200), rel=2e-3)
    assert count.min() == 0
    assert count.max() == 30


def test_fully_blocked_mask_gives_the_worst_value_of_every_metric():
    geometry = compute_replay_geometry(build_nominal_constellation(), 50, 10, RECIPE)
    metrics = compute_replay_metrics(pack_masks(np.zeros((1, ROW_COUNT, COLUMN_COUNT), bool)), np.zeros(1), geometry)
    assert len(EPOCHS_S) == 1437
    assert [values[0] for values in metrics.values()] == [0, 0, 0, 0, np.inf, np.inf]


def test_open_sky_availability_is_the_minimum_over_bearings():
    assert compute_open_sky_availability(compute_replay_geometry(build_nominal_constellation(), 50, 10, RECIPE)) == 1
    assert (
        compute_open_sky_availability(
            compute_replay_geometry(build_nominal_constellation(), 50, 10, replace_solution_settings(sigma_ura_m=2.4))
        )
        < 0.981
    )
