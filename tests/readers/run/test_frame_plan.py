from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from motion_samples import START_S, build_pose_log
from railsky.core.errors import InputError
from railsky.readers.run.frame_plan import plan_frames
from railsky.trajectory.motion import build_trajectory

TIME_S = np.arange(0, 60, 0.05)


def create_video_stub(first_s, last_s, name="sky.mp4"):
    config = SimpleNamespace(file=Path(name), start=datetime(2021, 3, 17, 9, 0))
    return SimpleNamespace(config=config, time_gps_s=START_S + np.arange(first_s, last_s, 0.04))


def test_one_frame_per_metre_and_none_at_a_standstill():
    trajectory = build_trajectory(build_pose_log(TIME_S, np.interp(TIME_S, [0, 10, 50, 60], [0, 100.5, 100.5, 201])))
    plan = plan_frames([create_video_stub(0, 59)], trajectory)
    assert np.floor(trajectory.interpolate_distance_m(plan.time_gps_s)).tolist() == list(range(191))


def test_overlapping_files_count_once_in_any_order():
    trajectory = build_trajectory(build_pose_log(TIME_S, 21.3 * TIME_S))
    single, split = (
        plan_frames([create_video_stub(0, 50)], trajectory),
        plan_frames([create_video_stub(20, 50), create_video_stub(0, 30)], trajectory),
    )
    assert split.time_gps_s == pytest.approx(single.time_gps_s, abs=1e-5)
    assert "250 frames" in split.findings[0].message


@pytest.mark.parametrize(
    ("shift_s", "expected_fix"),
    [(7200, 'start = "2021-03-17T09:00:00.000+02:00"'), (-12600, "-03:30"), (1024 * 604800, "rollover"), (4e5, "date")],
)
def test_disjoint_video_and_pose_are_rejected_with_fix(shift_s, expected_fix):
    with pytest.raises(InputError, match="do not overlap") as caught:
        plan_frames([create_video_stub(shift_s, shift_s + 30)], build_trajectory(build_pose_log(TIME_S, 20 * TIME_S)))
    assert expected_fix in caught.value.fix
