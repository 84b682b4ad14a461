import numpy as np
import pytest

from motion_samples import START_S, build_pose_log
from railsky.geodesy.directions import wrap_angle_deg
from railsky.trajectory.motion import build_trajectory

TIME_S = np.arange(0, 60, 0.05)


@pytest.mark.parametrize("lon_deg", [10, 179.995])
def test_distance_course_and_speed_match_the_geodesic(lon_deg):
    poses = build_trajectory(build_pose_log(TIME_S, 20 * TIME_S, lon_deg=lon_deg)).interpolate_poses(
        START_S + np.array([0, 17.83, 59.95])
    )
    assert poses.distance_m == pytest.approx([0, 356.6, 1199], abs=0.01)
    assert poses.course_deg == pytest.approx(70, abs=0.02)
    assert poses.speed_m_s == pytest.approx(20, abs=0.01)
    assert np.abs(wrap_angle_deg(poses.lon_deg - lon_deg)).max() < 0.02


def test_noisy_standstill_adds_no_distance_and_keeps_course():
    noise_m = np.random.default_rng(0).normal(0, 0.1, (2, len(TIME_S)))
    along_m = np.interp(TIME_S, [0, 10, 50, 60], [0, 100, 100, 200])
    poses = build_trajectory(build_pose_log(TIME_S, along_m + noise_m[0], noise_m[1])).interpolate_poses(
        START_S + TIME_S
    )
    assert poses.distance_m[-1] == pytest.approx(199.5, abs=1.5)
    assert np.abs(poses.course_deg - 70).max() < 4
    assert poses.pass_index.max() == 0


def test_reversal_starts_new_pass_and_distance_keeps_increasing():
    poses = build_trajectory(build_pose_log(TIME_S, 200 * np.sin(TIME_S * np.pi / 60))).interpolate_poses(
        START_S + np.array([10, 50, 59.95])
    )
    assert poses.pass_index.tolist() == [0, 1, 1]
    assert poses.course_deg == pytest.approx([70, 250, 250], abs=0.1)
    assert poses.distance_m[-1] == pytest.approx(399.5, abs=6)  # up to one chord is lost on each side


def test_heading_is_interpolated_across_north():
    log = build_pose_log(np.array([0.0, 1]), np.array([0.0, 9]), heading_deg=np.array([359.0, 3]))
    assert build_trajectory(log).interpolate_poses([START_S + 0.5]).heading_deg == pytest.approx(1)


@pytest.mark.parametrize(("curvature", "roll_deg", "has_tilt"), [(0, 0, True), (0.1, 0, False), (0.1, 3, True)])
def test_zero_roll_and_pitch_in_curve_are_placeholders(curvature, roll_deg, has_tilt):
    log = build_pose_log(
        TIME_S, 20 * TIME_S, curvature * TIME_S**2, roll_deg=roll_deg + 0 * TIME_S, pitch_deg=0 * TIME_S
    )
    assert build_trajectory(log).has_tilt == has_tilt
