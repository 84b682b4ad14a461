import tomllib

import av
import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from railsky.config.run_file import read_run_file
from railsky.core.errors import InputError
from railsky.readers.run.draft import draft_run_file
from railsky.readers.run.recording import open_recording
from railsky.simulation.reprojection import compute_panorama_rays, write_lens_calibration
from video_samples import write_video

HEIGHT_PX = 256
EQUIRECTANGULAR, DUAL = 'projection = "equirectangular"', 'projection = "dual-fisheye"'
CALIBRATED_DUAL = f'{DUAL}\ncalibration = "lens.yaml"'
WAVES = np.random.default_rng(0).normal(scale=9, size=(3, 24))
POSE = "time,latitude,longitude\n" + "".join(
    f"2020-06-25T10:15:0{second}Z,{50 + second / 4000},4\n" for second in range(3)
)


def compute_radiance(rays_vehicle):
    """Return the grey level of a smooth random texture on the sphere."""
    return np.clip(140 + 14 * np.sin(rays_vehicle @ WAVES + np.arange(24)).sum(axis=-1), 60, 240)


def render_frame(projection, mount_deg=(0, 0, 0)):
    rays = (
        compute_panorama_rays(projection, HEIGHT_PX) @ Rotation.from_euler("ZYX", mount_deg, degrees=True).as_matrix().T
    )
    return np.nan_to_num(compute_radiance(rays)).astype(np.uint8)[..., None].repeat(3, axis=-1)


def write_two_streams(path, frame, back_frame_count=3):
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("libx264", 25, width=HEIGHT_PX, height=HEIGHT_PX) for _ in range(2)]
        for stream, half, count in zip(streams, np.hsplit(frame, 2), (3, back_frame_count), strict=True):
            for index in range(count):
                video_frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(half), "rgb24")
                video_frame.pts = index
                container.mux(stream.encode(video_frame))
            container.mux(stream.encode())


@pytest.fixture
def open_sample(tmp_path):
    def open_sample(frames, camera, mount_deg=(0, 0, 0), video='file = "sky.mp4"'):
        if frames:
            write_video(tmp_path / "sky.mp4", frames, "mjpeg")
        write_lens_calibration(tmp_path / "lens.yaml", HEIGHT_PX)
        (tmp_path / "pose.csv").write_text(POSE)
        mount = "yaw_deg = {}, pitch_deg = {}, roll_deg = {}".format(*mount_deg)
        (tmp_path / "run.toml").write_text(
            f'[[video]]\n{video}\nstart = "2020-06-25T10:15:00Z"\nsync_accuracy_s = 0\n'
            f'[camera]\n{camera}\nmount = {{ {mount} }}\n[pose]\nfile = "pose.csv"\n'
        )
        return open_recording(tmp_path)

    return open_sample


def read_virtual_frame(recording, index=0):
    """Return a frame, and the vehicle-frame ray of each of its pixels."""
    roi = recording.camera.get_disc_roi(128)
    (frame,) = recording.videos[0].get_clip(np.array([index])).read_frames(roi)
    return frame, recording.camera.compute_pixel_rays(roi) @ recording.camera.vehicle_from_camera.T


def assert_shows_the_texture(recording):
    """A rotation by one degree gives a mean error of about 6 grey levels."""
    frame, rays = read_virtual_frame(recording)
    assert np.nanmean(np.abs(frame.rgb[..., 1] - compute_radiance(rays))) < 3
    assert np.degrees(np.arcsin(np.nanmax(rays[..., 2]))) > 7
    assert frame.is_unseen is None


@pytest.mark.parametrize("mount_deg", [(0, 0, 0), (140, 3, -2), (-90, 80, 20)])
@pytest.mark.parametrize("camera", [EQUIRECTANGULAR, DUAL, CALIBRATED_DUAL])
def test_virtual_fisheye_looks_up_under_any_mount(open_sample, camera, mount_deg):
    frame = render_frame(tomllib.loads(camera)["projection"], mount_deg)
    recording = open_sample([frame] * 3, camera, mount_deg)
    assert_shows_the_texture(recording)
    assert (recording.camera.view.camera.error_deg > 0) == (camera == DUAL)


def test_8k_image_directory_is_read(open_sample, tmp_path):
    (tmp_path / "frames").mkdir()
    jpeg = cv2.imencode(".jpg", cv2.resize(render_frame("equirectangular"), (7680, 3840)))[1].tobytes()
    for second in range(2):
        (tmp_path / f"frames/20200625_10150{second}.jpg").write_bytes(jpeg)
    assert_shows_the_texture(open_sample(None, EQUIRECTANGULAR, video='file = "frames"'))


@pytest.mark.parametrize(("video", "yaw_deg"), [('file = "sky.insv"', 0), ('file = "sky.insv"\nstream = 1', 180)])
def test_two_streams_are_joined(open_sample, tmp_path, video, yaw_deg):
    write_two_streams(tmp_path / "sky.mp4", render_frame("dual-fisheye"))
    (tmp_path / "sky.mp4").rename(tmp_path / "sky.insv")
    assert_shows_the_texture(open_sample(None, DUAL, (yaw_deg, 0, 0), video))


def test_content_key_covers_the_back_stream(open_sample, tmp_path):
    frame, fingerprints = render_frame("dual-fisheye"), set()
    for level in (0, 255):
        frame[100:150, 360:400] = level
        write_two_streams(tmp_path / "sky.mp4", frame)
        fingerprints.add(open_sample(None, DUAL).videos[0].fingerprint)
    assert len(fingerprints) == 2


def test_streams_of_different_length_are_rejected(open_sample, tmp_path):
    write_two_streams(tmp_path / "sky.mp4", render_frame("dual-fisheye"), back_frame_count=2)
    with pytest.raises(InputError, match="not simultaneous"):
        open_sample(None, DUAL)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_back_image_is_recognised(open_sample, quarter_turns):
    front, back = np.hsplit(render_frame("dual-fisheye"), 2)
    assert_shows_the_texture(open_sample([np.hstack([front, np.rot90(back, quarter_turns)])] * 3, DUAL))


def test_seam_is_unseen_only_where_the_lenses_disagree(open_sample):
    frame = render_frame("dual-fisheye")
    brighter, occluded = frame.copy(), frame.copy()
    brighter[:, :HEIGHT_PX] = 0.8 * frame[:, :HEIGHT_PX]
    occluded[:30, 118:138] = 20  # the zenith in the front lens
    recording = open_sample([frame, brighter, occluded], CALIBRATED_DUAL)
    assert read_virtual_frame(recording, 1)[0].is_unseen is None
    virtual, rays = read_virtual_frame(recording, 2)
    assert virtual.is_unseen[62:66, 62:66].all()
    assert np.degrees(np.arccos(-rays[virtual.is_unseen, 2])).max() < 12


def test_vehicle_mask_has_the_shape_of_the_stored_frames(open_sample, tmp_path):
    mask = np.zeros((HEIGHT_PX, 2 * HEIGHT_PX), np.uint8)
    mask[64:, 380:388] = 255  # a pole to the right of the image centre, up to 45 degrees
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    camera = f'{EQUIRECTANGULAR}\nvehicle_mask = "mask.png"'
    rig = open_sample([render_frame("equirectangular")] * 3, camera, (90, 0, 0)).camera
    rays_vehicle = np.array([(-1, 0, -0.5), (-1, 0, -1.5), (0, 1, -0.5), (1, 0, -0.5)])
    x, y = rig.lens.project(rays_vehicle @ rig.vehicle_from_camera).round().astype(int).T
    assert rig.vehicle_mask[y, x].tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("frame", "camera", "cause"),
    [
        (render_frame("equirectangular")[:200], EQUIRECTANGULAR, "twice as wide"),
        (render_frame("dual-fisheye"), EQUIRECTANGULAR, "two image circles"),
        (render_frame("equirectangular"), DUAL, "does not show two overlapping"),
        (
            np.hstack([half[10:-10, 10:-10] for half in np.hsplit(render_frame("dual-fisheye"), 2)]),
            CALIBRATED_DUAL,
            "degrees from its calibration",
        ),
        (render_frame("equirectangular"), f"{EQUIRECTANGULAR}\nfield_of_view_deg = 180", "does not apply"),
        (render_frame("equirectangular"), f'{EQUIRECTANGULAR}\ncalibration = "lens.yaml"', "without a calibration"),
        (render_frame("dual-fisheye"), f"{DUAL}\nback_calibration_camera = 1", "needs projection"),
    ],
    ids=["cropped", "not stitched", "stitched", "cropped lenses", "field of view", "calibration", "back lens"],
)
def test_video_that_contradicts_the_settings_is_rejected(open_sample, frame, camera, cause):
    with pytest.raises(InputError, match=cause):
        open_sample([frame] * 3, camera)


@pytest.mark.parametrize("layout", ["equirectangular", "dual-fisheye", "two streams", "fisheye"])
def test_init_recognises_the_projection(tmp_path, layout):
    frame = render_frame("equirectangular" if layout == "equirectangular" else "dual-fisheye")
    if layout == "two streams":
        write_two_streams(tmp_path / "sky.mp4", frame)
    else:
        single = np.pad(frame[:, :HEIGHT_PX], ((0, 0), (128, 128), (0, 0)))
        write_video(tmp_path / "sky.mp4", [single if layout == "fisheye" else frame] * 3)
    draft = tomllib.loads(draft_run_file(tmp_path).read_text())
    assert draft["camera"].get("projection") == {"two streams": "dual-fisheye", "fisheye": None}.get(layout, layout)
    assert ("field_of_view_deg" in draft["camera"]) == (layout == "fisheye")
    assert "stream" not in draft["video"][0]


def test_init_recognises_real_panoramas(shared, tmp_path):
    for index, path in enumerate(2 * sorted((shared / "data/cameras/panoramas").iterdir())):
        (tmp_path / f"20200625_1015{index:02}.jpg").symlink_to(path)
    assert tomllib.loads(draft_run_file(tmp_path).read_text())["camera"]["projection"] == "equirectangular"


def test_gopro_clip_needs_only_the_mount_and_antenna(shared, tmp_path):
    (tmp_path / "GS010001.LRV").symlink_to(shared / "data/cameras/gopro/max-360mode.mp4")
    path = draft_run_file(tmp_path)
    path.write_text(path.read_text().replace('yaw_deg = "FILL IN"', "yaw_deg = 0").replace('"FILL IN"', "[0, 0, 0]"))
    assert read_run_file(path).camera.projection == "dual-fisheye"
    recording = open_recording(path)
    # The clip's own calibration puts 90 degrees at 1,440 of 3,040 sensor rows from the centre. The tolerance is
    # 2 degrees, as for a calibration file: the parallax of a near wall moves the seam outward.
    seam_radius_px = np.linalg.norm(np.diff(recording.camera.view.camera.front.project([(0, 0, 1), (1, 0, 0)]), axis=0))
    assert seam_radius_px == pytest.approx(1440 / 3040 * 704, rel=2 / 90)
    frame, _ = read_virtual_frame(recording)
    assert frame.rgb[64, 64, 2] > 200
    assert frame.is_unseen is None or frame.is_unseen.mean() < 0.015
