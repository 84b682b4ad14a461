from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from alignment_samples import parse_start_error_s
from railsky.alignment.rotation_comparison import RotationComparison
from railsky.alignment.time_sync.clock_check import evaluate_clock
from railsky.alignment.time_sync.clock_fit import fit_clock
from railsky.alignment.time_sync.offset_search import NEAR_OFFSETS_S, search_clock
from railsky.alignment.visual_odometry.frame_selection import select_frames
from railsky.alignment.visual_odometry.measurements import RelativeRotations
from railsky.alignment.visual_odometry.stereographic import build_remap
from railsky.alignment.visual_odometry.sun_detection import detect_sun
from railsky.camera.lenses import create_ideal_lens
from railsky.camera.mount import compute_enu_from_vehicle
from railsky.camera.rig import CameraRig
from railsky.core.errors import InputError
from railsky.trajectory.motion import build_trajectory
from railsky.trajectory.pose_log import PoseLog
from railsky.trajectory.rotations import compute_logged_rotations_deg
from video_samples import START, START_GPS_S


def build_hour_long_trajectory(tmp_path, curvature_scale=lambda time_s: 1):
    time_s = np.arange(-30, 3660, 0.1)
    curve = curvature_scale(time_s) * np.sin(time_s / 6.1) * np.cos(time_s / 17.3 + np.sin(time_s / 101))
    angles = {"heading_deg": 0.1 * np.cumsum(curve), "roll_deg": 4 * curve, "pitch_deg": 0.5 * curve}
    return build_trajectory(PoseLog(tmp_path, START_GPS_S + time_s, 50 + time_s * 2.5e-4, 10 + 0 * time_s, **angles))


def build_video_index(tmp_path, duration_s, start_s=0):
    frames = np.arange(30 * duration_s)
    config = SimpleNamespace(
        file=tmp_path, content="camera", start=START, time_scale="utc", sync_accuracy_s=0.01, clock_drift_ppm=0
    )
    return SimpleNamespace(time_gps_s=START_GPS_S + start_s + frames / 30, is_keyframe=frames % 30 == 0, config=config)


def test_logged_rotation_equals_relative_attitude(tmp_path):
    trajectory, start_s = build_hour_long_trajectory(tmp_path), START_GPS_S + np.arange(0.0, 200, 7)
    before, after = (
        compute_enu_from_vehicle(p.heading_deg, p.pitch_deg, p.roll_deg)
        for p in map(trajectory.interpolate_poses, (start_s, start_s + 2))
    )
    exact_deg = Rotation.from_matrix(before.transpose(0, 2, 1) @ after).as_rotvec(degrees=True)
    assert compute_logged_rotations_deg(trajectory, start_s, start_s + 2) == pytest.approx(exact_deg, abs=0.001)


def test_long_file_is_sampled_sparsely_at_ends_and_in_curves(tmp_path):
    trajectory = build_hour_long_trajectory(tmp_path, lambda time_s: np.abs(time_s - 1700) < 30)
    long, short = build_video_index(tmp_path, 3500), build_video_index(tmp_path, 60, 3500)
    long_selection, short_selection = select_frames([long, short], trajectory)
    time_s = long_selection.samples / 30
    assert len(time_s) < 400
    assert long.is_keyframe[long_selection.samples].all()
    assert time_s.min() < 200
    assert time_s.max() > 3200
    assert np.sum(np.abs(time_s - 1700) < 30) >= 15
    assert len(short_selection.samples) >= 16


def test_ntsc_frame_rate_stated_as_30_is_rejected(tmp_path):
    trajectory, video = build_hour_long_trajectory(tmp_path), build_video_index(tmp_path, 3600)
    stamp_s = video.time_gps_s[select_frames([video], trajectory)[0].samples]
    start_s, end_s = stamp_s[:-1][np.diff(stamp_s) < 3], stamp_s[1:][np.diff(stamp_s) < 3]
    true_s = START_GPS_S + (np.stack([start_s, end_s]) - START_GPS_S) * 1.001
    measured_deg = compute_logged_rotations_deg(trajectory, *true_s) + np.random.default_rng(0).normal(
        0, 0.05, (len(start_s), 3)
    )
    all_true = np.ones(len(start_s), bool)
    rotations = RelativeRotations(
        start_s, end_s, measured_deg, np.tile(0.02**2 * np.eye(3), (len(start_s), 1, 1)), all_true, all_true
    )
    comparison = RotationComparison(rotations, trajectory, np.eye(3))
    clock = fit_clock(
        comparison, search_clock(comparison, comparison.compute_logged_deg(NEAR_OFFSETS_S[None]), NEAR_OFFSETS_S)
    )
    with pytest.raises(InputError, match=r"clock_drift_ppm = 1000\n.*29\.97 and 30") as exc_info:
        evaluate_clock(video, clock, 30)
    assert abs(parse_start_error_s(str(exc_info.value))) < 0.05


def test_detected_sun_matches_labels_of_real_photographs(shared):
    lens = create_ideal_lens((480, 450), "equidistant", 180, (240, 225), 200)
    remap, matches = build_remap(CameraRig(lens, 170, np.eye(3))), []
    to_frame_px = remap.roi.map_roi_to_frame(remap.source_px).astype(np.float32)
    for path in sorted((shared / "data/sky/open-sky/images").iterdir()):
        rgb = cv2.remap(cv2.imread(str(path))[..., ::-1], to_frame_px, None, cv2.INTER_LINEAR)
        if (ray := detect_sun(remap, rgb)) is not None:
            x, y = lens.project(ray).round().astype(int)
            matches.append(cv2.imread(str(path.parents[1] / "masks" / f"{path.stem}.png"), 0)[y, x] == 128)
    assert len(matches) >= 30
    assert all(matches)
