import numpy as np
import pytest

from railsky.alignment.bounds import UNBOUNDED_DEG, CameraBounds
from railsky.alignment.extrinsics.stabilisation_check import (
    Evidence,
    add_mount_errors,
    classify_rotations,
    classify_travel,
)

LOGGED_DEG, NOISE_DEG = np.random.default_rng(0).normal(size=(2, 40, 2))
HEADING_DEG = np.linspace(350, 375, 40) % 360


@pytest.mark.parametrize(
    ("measured_deg", "expected"),
    [
        (LOGGED_DEG + 0.1 * NOISE_DEG, Evidence.FOLLOWS_VEHICLE),
        (0.1 * NOISE_DEG, Evidence.STABILISED),
        (LOGGED_DEG[::-1], Evidence.UNDECIDED),
        (np.nan * LOGGED_DEG, Evidence.UNDECIDED),
    ],
    ids=["fixed", "levelled", "wrong clock", "not measured"],
)
def test_rotations_are_classified(measured_deg, expected):
    assert classify_rotations(measured_deg, LOGGED_DEG) is expected


def test_rotations_below_the_noise_are_no_evidence():
    assert classify_rotations(0.01 * NOISE_DEG, 0.05 * LOGGED_DEG) is Evidence.UNDECIDED


def test_travel_direction_reveals_direction_lock_only_in_a_curve():
    reversal_deg = 180 * (np.arange(40) > 20)
    assert classify_travel(NOISE_DEG[:, 0] + reversal_deg, HEADING_DEG) is Evidence.FOLLOWS_VEHICLE
    assert classify_travel(NOISE_DEG[:, 0] + HEADING_DEG, HEADING_DEG) is Evidence.STABILISED
    assert classify_travel(NOISE_DEG[:, 0], np.zeros(40)) is Evidence.UNDECIDED


def test_undecided_stabilisation_widens_the_mount_bounds():
    assert add_mount_errors(CameraBounds(2, 2, 2, 8), CameraBounds(6, 1, 40)) == CameraBounds(8, 3, UNBOUNDED_DEG, 8)
