"""Position solutions against RTKLIB and against plain weighted least squares."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from railsky.config.receiver_run import read_receiver_run_file
from railsky.config.recipe import Recipe
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.geodesy.time_scales import WEEK_S
from railsky.geodesy.wgs84 import compute_enu_from_ecef, convert_geodetic_to_ecef
from railsky.readers.gnss.compression import read_gnss_file
from railsky.readers.pose.files import read_pose
from railsky.receiver.solution import solve_positions
from railsky.receiver.validation import build_epoch_table, count_integrity_regions, select_tracked
from receiver_samples import RECIPE, read_ranges, write_public_run, write_simulated_run
from rtklib_oracle import run_program

# A large constant error makes the weights of both programs equal, and keeps RTKLIB from rejecting urban epochs.
_RTKLIB_OPTIONS = """pos1-posmode=single
pos1-frequency=l1+l2+l5
pos1-elmask=10
pos1-tropopt=sbas
pos2-rejgdop=1000
stats-errphase=5
stats-errphaseel=0
out-solformat=xyz
out-timeform=tow
out-timendec=3
out-outhead=off
"""
_RTKLIB_SYSTEMS = {"GPS": 1, "Galileo": 8, "BeiDou": 32}


def solve_with_rtklib(run, directory, ionosphere, constellations):
    """Return rnx2rtkp's times in GPS seconds and its ECEF positions."""
    paths = [directory / f"input-{index}.rnx" for index in range(1 + len(run.orbits.files))]
    for path, source in zip(paths, [*run.observations.files, *run.orbits.files], strict=True):
        path.write_bytes(read_gnss_file(source, 100))
    systems = sum(_RTKLIB_SYSTEMS[name] for name in constellations)
    (directory / "options").write_text(f"{_RTKLIB_OPTIONS}pos1-ionoopt={ionosphere}\npos1-navsys={systems}\n")
    run_program("rnx2rtkp", "-k", directory / "options", "-o", directory / "rtklib.pos", *paths)
    solutions = np.loadtxt(directory / "rtklib.pos", comments="%")
    return solutions[:, 0] * WEEK_S + solutions[:, 1], solutions[:, 2:5]


@pytest.mark.parametrize("constellations", [("GPS", "Galileo"), ("GPS", "Galileo", "BeiDou")], ids=["GE", "GEC"])
@pytest.mark.parametrize(("name", "ionosphere"), [("tokyo", "dual-freq"), ("hong-kong", "brdc")])
def test_positions_agree_with_rtklib_on_real_drives(name, ionosphere, constellations, shared, tmp_path):
    directory = write_public_run(tmp_path, shared, name)
    run, residuals = read_receiver_run_file(directory), read_ranges(directory).residuals
    overrides = {"satellites": {"constellations": constellations, "source": "real"}, "solution": {"sigma_ura_m": 1000}}
    epochs = build_epoch_table(residuals, None, Recipe.model_validate({"name": "", "description": ""} | overrides))
    forward_m, left_m, up_m = epochs[["along_track_error_m", "cross_track_error_m", "vertical_error_m"]].to_numpy().T
    error_enu_m = forward_m[:, None] * convert_angles_to_enu(residuals.bearing_deg, 0) + up_m[:, None] * [0, 0, 1]
    error_enu_m += left_m[:, None] * convert_angles_to_enu(residuals.bearing_deg - 90, 0)
    log = read_pose(run.pose)
    height_m = np.interp(residuals.time_gps_s, log.time_gps_s, log.height_m)
    ecef_m = convert_geodetic_to_ecef(residuals.lat_deg, residuals.lon_deg, height_m)
    ecef_m += np.einsum("eij,ei->ej", compute_enu_from_ecef(residuals.lat_deg, residuals.lon_deg), error_enu_m)

    time_gps_s, expected_m = solve_with_rtklib(run, tmp_path, ionosphere, constellations)
    expected_m = pd.DataFrame(expected_m, time_gps_s.round()).reindex(residuals.time_gps_s.round()).to_numpy()
    distance_m = np.linalg.norm(ecef_m - expected_m, axis=1)
    print(f"\n{name} {constellations}: {np.nanmedian(distance_m):.3f} m over {np.isfinite(distance_m).sum()} epochs")
    assert np.isfinite(distance_m).mean() > 0.95
    assert np.nanmedian(distance_m) < 0.1


@pytest.fixture(scope="module")
def residuals(tmp_path_factory):
    return read_ranges(write_simulated_run(tmp_path_factory.mktemp("run"), duration_s=20)).residuals


def test_error_free_ranges_leave_centimetres(tmp_path):
    run = write_simulated_run(tmp_path, duration_s=20, multipath_factor=0, sigma_ura_m=0, clock_offset_s=0.02)
    residuals = read_ranges(run).residuals
    # The simulator moves Galileo with the gravitational constant of GPS, which is worth a decimetre.
    solutions = solve_positions(
        residuals, select_tracked(residuals, RECIPE) & (residuals.systems == "G"), RECIPE.solution
    )
    # Ignoring the receiver's clock offset would cost 0.5 m along the track. The pose log's noise is 0.01 m.
    assert np.abs(solutions.error_m).max() < 0.06


@pytest.mark.parametrize("is_constrained", [False, True])
def test_solution_equals_weighted_least_squares_with_one_clock_per_constellation(residuals, is_constrained):
    is_tracked = select_tracked(residuals, RECIPE)
    settings = RECIPE.solution.model_copy(update={"constrained_to_track": is_constrained})
    solutions = solve_positions(residuals, is_tracked, settings)
    for epoch, is_used in enumerate(is_tracked):
        elevation_deg = residuals.elevation_deg[epoch, is_used].astype(float)
        directions = convert_angles_to_enu(residuals.azimuth_deg[epoch, is_used], elevation_deg)
        axes = convert_angles_to_enu(residuals.bearing_deg[epoch] - np.array([0, 90, 0]), [0, 0, 90])
        clocks = residuals.systems[is_used, None] == ["G", "E"]
        design = np.column_stack([-directions @ axes[: 1 if is_constrained else 3].T, clocks])
        local = (0.13 + 0.53 * np.exp(-elevation_deg / 10)) ** 2 + (0.15 + 0.43 * np.exp(-elevation_deg / 6.9)) ** 2
        sigma_m = np.sqrt(1 + (0.12 * 1.001) ** 2 / (0.002001 + directions[:, 2] ** 2) + (3 * 2.588) ** 2 * local)
        expected_m = np.linalg.lstsq(design / sigma_m[:, None], residuals.residual_m[epoch, is_used] / sigma_m)[0][:-2]
        assert solutions.error_m[epoch, : len(expected_m)] == pytest.approx(expected_m, abs=1e-3)


def test_protection_level_equals_the_reference_values(residuals):
    east, north, up = np.transpose(
        [
            *([-0.0225, -0.9951, 0.0966], [-0.6750, 0.6900, 0.2612], [-0.0723, 0.6601, 0.7477]),
            *([0.9398, -0.2553, 0.2269], [0.5907, 0.7539, 0.2877], [0.3236, 0.0354, 0.9455]),
            *([0.6748, -0.4356, 0.5957], [-0.0938, 0.7004, 0.7075], [-0.5571, -0.3088, 0.7709]),
            [-0.6622, -0.6958, 0.2780],
        ]
    )
    ten_satellites = replace(
        residuals,
        satellites=tuple(f"{system}0{number}" for system in "GE" for number in range(5)),
        bearing_deg=np.array([0.0, 90.0]),
        azimuth_deg=np.tile(np.degrees(np.arctan2(east, north)), (2, 1)),
        elevation_deg=np.tile(np.degrees(np.arcsin(up)), (2, 1)),
        residual_m=np.zeros((2, 10)),
    )
    solutions = solve_positions(ten_satellites, np.ones((2, 10), bool), RECIPE.solution)
    assert solutions.protection_level_m == pytest.approx([17.93, 9.89], abs=0.01)


def test_fault_exclusion_removes_exactly_the_reflected_ranges(residuals):
    is_tracked = select_tracked(residuals, RECIPE)
    is_reflected = np.zeros_like(is_tracked)
    is_reflected[5:, np.flatnonzero(is_tracked.all(axis=0))[[0, -1]]] = True
    reflected = replace(residuals, residual_m=residuals.residual_m + 60 * is_reflected)
    unexcluded = solve_positions(reflected, is_tracked, RECIPE.solution)
    excluded = solve_positions(reflected, is_tracked, RECIPE.solution, excludes_faults=True)
    assert (unexcluded.has_alert == is_reflected.any(axis=1)).all()
    assert (excluded.is_used == is_tracked & ~is_reflected).all()
    assert not excluded.has_alert.any()
    assert (np.abs(excluded.error_m[:, 0]) < excluded.protection_level_m).all()


def test_too_few_satellites_give_no_position_and_no_protection_level(residuals):
    is_gps = select_tracked(residuals, RECIPE) & (residuals.systems == "G")
    counts = np.arange(len(is_gps)) % 6
    solutions = solve_positions(residuals, is_gps & (is_gps.cumsum(axis=1) <= counts[:, None]), RECIPE.solution, True)
    assert (np.isnan(solutions.error_m[:, 0]) == (counts < 4)).all()
    assert np.isinf(solutions.protection_level_m[counts < 5]).all()


def test_every_epoch_falls_into_one_stanford_region():
    error_m, level_m = np.array([(5, 10), (-15, 10), (25, 10), (25, 30), (35, 30), (35, np.inf), (np.nan, np.inf)]).T
    assert list(count_integrity_regions(error_m, level_m, 20).values()) == [1, 1, 1, 1, 1, 2]
