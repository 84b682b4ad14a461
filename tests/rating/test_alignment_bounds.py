"""The parts that turn alignment bounds into ratings, on constructed masks and on format 1 findings."""

import numpy as np
import pytest

from railsky.alignment.bounds import UNBOUNDED_DEG, CameraBounds
from railsky.alignment.mask_polarity import classify_polarity
from railsky.alignment.stored_bounds import migrate_format_1_bounds
from railsky.config.recipe import load_recipe
from railsky.core.diagnostics import Finding
from railsky.gnss.constellation import build_nominal_constellation
from railsky.rating.horizon import bound_tilt_deg, find_lowest_sky_deg
from railsky.rating.positions import PositionMasks
from railsky.rating.worst_case import compute_worst_availability
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT, SkyClass, compute_cell_directions_enu

# Messages as format 1 stored them.
OFFSET = Finding("clock offset", "passed", "The pictures of a.mp4 keep time with the pose log to within 0.08 s.")
DRIFT = Finding(
    "clock drift",
    "passed",
    "The pictures of a.mp4 keep time with the pose log to within 0.10 s at both ends of the file.",
)
NO_DRIFT = Finding("clock drift", "no evidence", "Too little of a.mp4 can be timed to show a drift.")
NO_OFFSET = Finding(
    "clock offset", "no evidence", "The motion in b.mp4 repeats: it fits the stated time, but also one 13 s away."
)
MOUNT = Finding("mount", "passed", "The pictures agree with the mount to within 3° in yaw, 2° in pitch.")
MIRRORING = Finding("mirroring", "passed", "Left and right in the pictures agree with the pose log.")
UNCALIBRATED = Finding("image circle", "note", "The lens is not calibrated: it is taken as equidistant.")


def migrate_findings(*findings):
    return migrate_format_1_bounds(list(findings), np.array([0.0, 100]), np.full(2, 30.0), np.full(2, 0.3))


def build_wall_mask(wall_deg, side):
    """A wall along an east-west track, on its north (1) or south (-1) side."""
    _, north, up = np.moveaxis(compute_cell_directions_enu(), -1, 0)
    return np.where(up < side * north * np.tan(np.radians(wall_deg)), SkyClass.BLOCKED, SkyClass.SKY).astype(np.uint8)


def compute_availability(levels, error_deg=0, may_be_mirrored=False, yaw_error_deg=0):
    sights = PositionMasks(levels[None], None, *(np.array([value]) for value in (50.0, 10.0, 90.0, True)))
    options = {"error_deg": error_deg, "may_be_mirrored": may_be_mirrored, "yaw_error_deg": yaw_error_deg}
    return compute_worst_availability(sights, build_nominal_constellation(), load_recipe(), 5, **options)[0]


def test_format_1_verified_run_keeps_its_demonstrated_bounds():
    bounds = migrate_findings(OFFSET, DRIFT, MOUNT, MIRRORING)
    assert bounds.clock_error_s.tolist() == [[-0.1, -0.1], [0.1, 0.1]]
    assert bounds.reach_m == pytest.approx(3.3)
    assert bounds.camera == CameraBounds(UNBOUNDED_DEG, 2, 3, 0, mirroring_excluded=True, inversion_excluded=False)


def test_format_1_run_without_drift_evidence_gets_the_drift_of_a_working_clock():
    assert migrate_findings(OFFSET, NO_DRIFT).clock_error_s[1] == pytest.approx(0.13, abs=0.001)


@pytest.mark.parametrize("findings", [(), (NO_OFFSET,), (OFFSET, DRIFT, NO_OFFSET)])
def test_format_1_run_with_any_unverified_file_is_unbounded(findings):
    bounds = migrate_findings(*findings, UNCALIBRATED)
    assert np.isinf(bounds.clock_error_s).all()
    assert bounds.reach_m == pytest.approx(0.3)
    assert bounds.camera == CameraBounds(*[UNBOUNDED_DEG] * 4, mirroring_excluded=False, inversion_excluded=False)


def test_format_1_run_with_alignment_off_keeps_its_stated_values():
    bounds = migrate_findings(Finding("alignment", "skipped", "Clock and mount were not checked."), UNCALIBRATED)
    assert bounds.camera == CameraBounds()
    assert not bounds.clock_error_s.any()


def test_open_sky_is_suitable_under_any_yaw_and_mirroring():
    levels = np.full((ROW_COUNT, COLUMN_COUNT), SkyClass.SKY, np.uint8)
    assert compute_availability(levels, 3, may_be_mirrored=True, yaw_error_deg=177) == 1


def test_possible_mirroring_rates_a_wall_on_its_worse_side():
    north, south = build_wall_mask(55, 1), build_wall_mask(55, -1)
    assert compute_availability(south) > compute_availability(north) + 0.02
    assert compute_availability(south, may_be_mirrored=True) == compute_availability(north)


def test_possible_tilt_rates_a_wall_as_if_it_were_higher():
    assert compute_availability(build_wall_mask(45, -1), 8) <= compute_availability(build_wall_mask(52, -1))


@pytest.mark.parametrize("roll_deg", [0, 4, 12])
def test_horizon_bounds_the_roll_error(roll_deg):
    levels = np.repeat(build_wall_mask(roll_deg, 1)[None], 20, axis=0)
    roll_bound_deg, pitch_bound_deg = bound_tilt_deg(find_lowest_sky_deg(levels, np.full(20, 90.0)))
    assert roll_deg <= roll_bound_deg <= roll_deg + 1.5
    assert pitch_bound_deg == 1


@pytest.mark.parametrize(
    ("zenith_white", "horizon_white", "expected"),
    [
        ([1] * 16 + [0] * 4, [0.5] * 20, "upright"),
        ([0] * 16 + [1] * 4, [0.5] * 20, "inverted"),
        ([1] * 20, [1] * 20, "undecided"),
        ([1] * 17 + [0] * 3, [1] * 20, "undecided"),
    ],
    ids=["bridges", "inverted bridges", "inverted tunnel or no skyline", "one bridge and no skyline"],
)
def test_mask_polarity(zenith_white, horizon_white, expected):
    assert classify_polarity(np.array(zenith_white), np.array(horizon_white)) == expected
