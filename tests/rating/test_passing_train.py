import numpy as np
import pytest

from railsky.rating.passing_train import add_passing_train
from railsky.skymask.grid import SkyClass


@pytest.mark.parametrize(("side", "expected"), [("left", [45, 0, 0]), ("right", [0, 0, 45]), ("both", [45, 0, 45])])
def test_passing_train_hides_its_side_of_an_eastbound_track(side, expected):
    masks = add_passing_train(np.full((1, 90, 360), SkyClass.SKY, np.uint8), np.array([90.5]), side, 2.5, 2.5)
    assert (masks[0] == SkyClass.BLOCKED).sum(axis=0)[[0, 90, 180]].tolist() == expected
