import cv2
import numpy as np
import pytest

from alignment_samples import Drive, write_drive_video, write_pose_log, write_run_file
from railsky.alignment.overlay import BLOCKED, CAPTION_PX, IN_SKY, MASK, SIDE_PX, SUN, draw_check_image
from railsky.readers.run.recording import open_recording

DRIVE = Drive(seed=6, sun=True, cloud=0.02, keyframe_interval_s=2, duration_s=16)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("overlay")
    write_drive_video(run_directory, DRIVE)
    write_pose_log(run_directory, DRIVE)
    return run_directory


def draw_first_panel(run, path, sky_probability=None):
    recording = open_recording(run)
    draw_check_image(recording, sky_probability, recording.camera.get_frame_roi((96, 64)), path)
    return cv2.imread(str(path))[CAPTION_PX : CAPTION_PX + SIDE_PX, :SIDE_PX, ::-1]


def find_pixels(panel, colour):
    return np.argwhere((panel == colour).all(axis=-1))


@pytest.mark.parametrize(("yaw_deg", "is_on_sun"), [(40, True), (220, False)])
def test_sun_marker_is_on_sun_only_with_correct_mount(run_directory, tmp_path, yaw_deg, is_on_sun):
    write_run_file(run_directory, DRIVE, mount_deg=(yaw_deg, 3, -2))
    panel = draw_first_panel(run_directory, tmp_path / "new directory" / "check.png")
    y, x = find_pixels(panel, SUN).mean(axis=0).astype(int)
    assert (panel[y, x].min() > 240) == is_on_sun


def test_mask_outline_matches_network_output(run_directory, tmp_path):
    write_run_file(run_directory, DRIVE)
    right_half_is_sky = np.broadcast_to(np.arange(96) >= 48, (1, 64, 96)).astype(np.float32)
    outline = find_pixels(draw_first_panel(run_directory, tmp_path / "check.png", lambda _: right_half_is_sky), MASK)
    assert outline[:, 1].max() == pytest.approx(SIDE_PX / 2, abs=3)


def test_satellites_of_the_reference_run_are_in_sky_or_blocked(shared, tmp_path):
    draw_check_image(open_recording(shared / "runs/scene-masks"), None, None, tmp_path / "check.png")
    sheet = cv2.imread(str(tmp_path / "check.png"))[CAPTION_PX:, :, ::-1]
    assert len(find_pixels(sheet, IN_SKY)) > len(find_pixels(sheet, BLOCKED)) > 0
