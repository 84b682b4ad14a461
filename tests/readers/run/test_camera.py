import cv2
import numpy as np
import pytest

from railsky.config.run_file import read_run_file
from railsky.core.errors import InputError
from railsky.readers.run.camera import open_camera
from railsky.readers.video.index import index_video
from video_samples import write_video

CENTRE_PX, RADIUS_PX = (166.0, 118.0), 110
Y, X = np.indices((240, 320))
FRAME = np.where((np.hypot(X - 166, Y - 118) < RADIUS_PX)[..., None], (120, 150, 210), 0).astype(np.uint8)
CALIBRATION = f"""cam0:
  camera_model: pinhole
  distortion_model: equidistant
  distortion_coeffs: [0, 0, 0, 0]
  intrinsics: [{RADIUS_PX / (np.pi / 2)}, {RADIUS_PX / (np.pi / 2)}, 166, 118]
  resolution: [320, 240]
"""


@pytest.fixture
def open_sample(tmp_path):
    def open_sample(
        frame, lens='calibration = "lens.yaml"', field_of_view_deg=180, mask=None, content="camera", prepare=None
    ):
        write_video(tmp_path / "sky.mp4", [np.ascontiguousarray(frame)] * 2, configure_stream=prepare)
        (tmp_path / "lens.yaml").write_text(CALIBRATION)
        if mask is not None:
            cv2.imwrite(str(tmp_path / "mask.png"), mask)
            lens += '\nvehicle_mask = "mask.png"'
        (tmp_path / "run.toml").write_text(
            f'[[video]]\nfile = "sky.mp4"\nstart = "2020-06-25T10:15:00Z"\nsync_accuracy_s = 0\ncontent = "{content}"\n'
            f"[camera]\n{lens}\nfield_of_view_deg = {field_of_view_deg}\n"
            'mount = { yaw_deg = 0 }\n[pose]\nfile = "lens.yaml"\n'
        )
        run = read_run_file(tmp_path)
        return open_camera(run, [index_video(run.video[0])])

    return open_sample


def test_matching_calibration_passes(open_sample):
    camera, findings = open_sample(FRAME)
    assert [finding.outcome for finding in findings] == ["passed"]
    assert camera.lens.project([1, 0, 0]) == pytest.approx((276, 118), abs=0.01)


@pytest.mark.parametrize("content", ["camera", "sky-mask"])
def test_calibration_is_rescaled_to_a_resized_video(open_sample, content):
    camera, _ = open_sample(cv2.resize(FRAME, (160, 120), interpolation=cv2.INTER_AREA), content=content)
    assert camera.lens.project([1, 0, 0]) == pytest.approx((137.75, 58.75), abs=0.01)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (FRAME[:, 40:280], "aspect ratios differ"),
        (FRAME[12:228, 16:304], "cropped or zoomed"),
        (cv2.resize(FRAME[24:216, 32:288], (320, 240)), "cropped or zoomed"),
        (FRAME[75:165, 100:220], "cropped or zoomed"),
        (cv2.resize(FRAME[75:165, 100:220], (320, 240)), "cropped or zoomed"),
        (np.roll(FRAME, 15, axis=1), "image circle is centred"),
        (np.pad(FRAME, ((30, 30), (40, 40), (0, 0))), "field of view of 14"),
    ],
    ids=["square", "same shape", "scaled back", "inside the circle", "and scaled back", "shifted", "padded"],
)
def test_cropped_video_is_rejected(open_sample, frame, cause):
    with pytest.raises(InputError, match=cause):
        open_sample(frame)


def test_cropped_mask_video_is_rejected(open_sample):
    with pytest.raises(InputError, match="cropped or zoomed"):
        open_sample(FRAME[18:222, 24:296], content="sky-mask")
    with pytest.raises(InputError, match="cropped or zoomed"):
        open_sample(cv2.resize(FRAME[24:216, 32:288], (320, 240)), content="sky-mask")


def test_narrower_field_of_view_and_dark_video_are_accepted(open_sample):
    assert open_sample(FRAME, field_of_view_deg=150)[1][0].outcome == "passed"
    assert open_sample(FRAME * 0)[1][0].outcome == "no evidence"


def test_lens_is_reoriented_for_a_flipped_or_rotated_video(open_sample):
    assert open_sample(FRAME[:, ::-1])[0].lens.centre_px == pytest.approx((153, 118))
    rotated, _ = open_sample(FRAME, prepare=lambda stream: stream.set_display_rotation(90))
    assert rotated.lens.centre_px == pytest.approx((118, 153))


def test_uncalibrated_lens_is_fitted_to_the_image_circle(open_sample):
    camera, findings = open_sample(FRAME, 'projection = "equisolid"', 190)
    assert np.abs(np.linalg.norm(camera.lens.project_ring_px(95) - CENTRE_PX, axis=1) - RADIUS_PX).max() < 1
    assert "not calibrated" in findings[0].message
    with pytest.raises(InputError, match="rim"):
        open_sample(FRAME * 0, 'projection = "equisolid"')


PANTOGRAPH = ((Y > 200) & (abs(X - 160) < 40)).astype(np.uint8)


@pytest.mark.parametrize(
    "mask",
    [
        PANTOGRAPH,
        PANTOGRAPH * np.uint16(65535),
        np.dstack([255 + 0 * PANTOGRAPH] * 3 + [255 * PANTOGRAPH]),
        255 * PANTOGRAPH.repeat(2, 0).repeat(2, 1),
    ],
    ids=["0 and 1", "16 bits", "a layer with transparency", "larger"],
)
def test_vehicle_mask_encodings_are_equivalent(open_sample, mask):
    assert np.array_equal(open_sample(FRAME, mask=mask)[0].vehicle_mask, PANTOGRAPH)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [(255 - 255 * PANTOGRAPH, "Invert"), (PANTOGRAPH[:200], "320x200"), (FRAME // 2, "black and white")],
)
def test_invalid_vehicle_mask_is_rejected(open_sample, mask, cause):
    with pytest.raises(InputError, match=cause):
        open_sample(FRAME, mask=mask)


@pytest.mark.parametrize(
    ("name", "outcome"), [("scene", "passed"), ("photos", "passed"), ("scene-masks", "no evidence")]
)
def test_the_reference_runs_pass(shared, name, outcome):
    run = read_run_file(shared / "runs" / name)
    assert [finding.outcome for finding in open_camera(run, [index_video(run.video[0])])[1]] == [outcome]


ANAMORPHIC_FRAME = cv2.resize(FRAME, (240, 240), interpolation=cv2.INTER_AREA)


def test_calibration_with_non_square_pixels_is_applied_and_validated(open_sample, tmp_path):
    focal_px = RADIUS_PX / (np.pi / 2)
    text = CALIBRATION.replace(f"[{focal_px}", f"[{0.75 * focal_px}").replace("166", "124.375").replace("320", "240")
    (tmp_path / "anamorphic.yaml").write_text(text)
    camera, findings = open_sample(ANAMORPHIC_FRAME, 'calibration = "anamorphic.yaml"')
    assert [finding.outcome for finding in findings] == ["passed"]
    assert camera.lens.project(np.eye(3)[:2]) == pytest.approx(np.array([(206.875, 118), (124.375, 228)]), abs=0.01)
    with pytest.raises(InputError, match="image circle is centred"):
        open_sample(np.roll(ANAMORPHIC_FRAME, 12, axis=1), 'calibration = "anamorphic.yaml"')


@pytest.mark.parametrize("width", [240, 304, 352])
def test_non_square_pixels_are_rejected_for_an_uncalibrated_lens(open_sample, width):
    with pytest.raises(InputError, match="pixels are not square"):
        open_sample(cv2.resize(FRAME, (width, 240), interpolation=cv2.INTER_AREA), 'projection = "equidistant"')
