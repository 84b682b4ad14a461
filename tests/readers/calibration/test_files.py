import json
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railsky.camera import lenses
from railsky.core.errors import InputError
from railsky.readers.calibration.files import is_calibration_file, read_calibration

MATRIX, COEFFICIENTS = lenses.build_camera_matrix(200, 201, 322.5, 238), [-0.03, 0.004, 1e-3, -2e-4]
FISHEYE = lenses.create_kannala_brandt_lens((640, 480), MATRIX, COEFFICIENTS)
OMNI = lenses.create_unified_lens((640, 480), MATRIX, 0.9, COEFFICIENTS)
ROS = """image_width: 640
image_height: 480
camera_matrix:
  rows: 3
  cols: 3
  data: [200, 0, 322.5, 0, 201, 238, 0, 0, 1]
distortion_model: equidistant
distortion_coefficients:
  rows: 1
  cols: 4
  data: [-0.03, 0.004, 1e-3, -2e-4]
"""
ROS_MESSAGE = """header:
  frame_id: "sky"
height: 480
width: 640
distortion_model: "equidistant"
D: [-0.03, 0.004, 1e-3, -2e-4]
K: [200, 0, 322.5, 0, 201, 238, 0, 0, 1]
---
"""
KALIBR = """cam0:
  camera_model: pinhole
  distortion_coeffs: [-0.03, 0.004, 1e-3, -2e-4]
  distortion_model: equidistant
  intrinsics: [200, 201, 322.5, 238]
  resolution: [640, 480]
"""
KALIBR_OMNI = KALIBR.replace("pinhole", "omni").replace("equidistant", "radtan").replace("[200", "[0.9, 200")
BASALT = """{"value0": {"intrinsics": [{"camera_type": "ds", "intrinsics":
  {"fx": 200, "fy": 201, "cx": 322.5, "cy": 238, "xi": -0.1, "alpha": 0.55}}], "resolution": [[640, 480]]}}"""
OCAMCALIB = """#polynomial coefficients for the DIRECT mapping function

3 -1.5e+02 0.0 2.3e-03

#inverse

2 235.0 150.0

238.0 322.5
1.001 0.002 -0.003
480 640
"""
CAMODOCAL_HEADER = "%YAML:1.0\n---\nmodel_type: {}\ncamera_name: roof\nimage_width: 640\nimage_height: 480\n"
CAMODOCAL_MEI = CAMODOCAL_HEADER.format("MEI") + (
    "mirror_parameters: {xi: 0.9}\ndistortion_parameters: {k1: -0.03, k2: 0.004, p1: 1e-3, p2: -2e-4}\n"
    "projection_parameters: {gamma1: 200., gamma2: 201., u0: 322.5, v0: 238.}\n"
)
CAMODOCAL_SCARAMUZZA = CAMODOCAL_HEADER.format("scaramuzza") + (
    "poly_parameters: {p0: -150., p1: 0., p2: 2.3e-3, p3: 0., p4: 0.}\n"
    "affine_parameters: {ac: 1.001, ad: 0.002, ae: -0.003, cx: 322.5, cy: 238.}\n"
)
SAMPLES = {
    "camodocal mei": (CAMODOCAL_MEI, OMNI),
    "ros, padded with a zero": (ROS.replace("-2e-4", "-2e-4, 0.0"), FISHEYE),
    "ros": (ROS, FISHEYE),
    "ros message": (ROS_MESSAGE, FISHEYE),
    "ros omni": (ROS.replace("equidistant", "omni\nxi: 0.9"), OMNI),
    "ros omni, xi first": (ROS.replace("equidistant", "omni").replace("[-0.03", "[0.9, -0.03"), OMNI),
    "ros omni, xi last": (ROS.replace("equidistant", "omni").replace("-2e-4", "-2e-4, 0.9"), OMNI),
    "kalibr": (KALIBR, FISHEYE),
    "kalibr omni": (KALIBR_OMNI, OMNI),
    "basalt": (BASALT, lenses.create_double_sphere_lens((640, 480), MATRIX, -0.1, 0.55)),
    "ocamcalib": (
        OCAMCALIB,
        lenses.create_scaramuzza_lens((640, 480), (322.5, 238), [[1, -0.003], [0.002, 1.001]], [150, 0, -2.3e-3]),
    ),
}


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "lens.txt"

    def read_content(text, camera_index=0):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_calibration(path, camera_index, (640, 480))

    return read_content


def is_same_lens(first, second):
    return (
        first.size_px == second.size_px and np.abs(first.project_ring_px(80) - second.project_ring_px(80)).max() < 1e-6
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_each_layout_is_read_with_or_without_bom_and_crlf(read_content, name):
    text, expected = SAMPLES[name]
    assert is_same_lens(read_content(text), expected)
    assert is_same_lens(read_content("\ufeff" + text.replace("\n", " \r\n")), expected)


@pytest.mark.parametrize("suffix", ["yaml", "json", "xml"])
def test_opencv_file_storage_is_read(tmp_path, suffix):
    path = tmp_path / f"lens.{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in {"image_width": 640, "image_height": 480, "K": MATRIX, "D": np.array([COEFFICIENTS])}.items():
        storage.write(key, value)
    storage.release()
    assert is_calibration_file(path)
    assert is_same_lens(read_calibration(path), FISHEYE)


def test_camera_is_selected_by_index(read_content):
    chain = KALIBR + KALIBR_OMNI.replace("cam0", "cam1")
    assert is_same_lens(read_content(chain, 1), OMNI)
    with pytest.raises(InputError, match=r"no camera 2.*the last is 1"):
        read_content(chain, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROS.replace("equidistant", "plumb_bob"), "not a fisheye"),
        (ROS.replace("distortion_model: equidistant\n", "").replace("-2e-4", "-2e-4, 0"), "not a fisheye"),
        (ROS.replace("distortion_model: equidistant\n", "").replace("[200", "[600"), "not a fisheye"),
        (KALIBR.replace("equidistant", "radtan"), "not a fisheye"),
        (BASALT.replace('"ds"', '"pinhole"'), "not a fisheye"),
        (CAMODOCAL_MEI.replace("MEI", "PINHOLE"), "not a fisheye"),
        (BASALT.replace('"ds"', '"fisheye624"'), "does not read: fisheye624"),
        (ROS.replace("equidistant", "double_sphere"), "does not read: double_sphere"),
        (ROS.replace("-2e-4", "-2e-4, 0.1"), "more than four non-zero"),
        (ROS + "roi: {x_offset: 32, y_offset: 24, width: 576, height: 432}", "cropped"),
        (ROS.replace("equidistant", "omni"), "mirror parameter"),
        (ROS.replace("322.5", "nan"), "not a number"),
        (ROS.replace("322.5", "600"), "far from the centre"),
        (ROS.replace("[200", "[-200"), "focal lengths"),
        (ROS + "image_width: 650\n", "twice"),
        (OCAMCALIB.replace("-1.5e+02", "1.5e+02"), "not monotonic"),
        (OCAMCALIB.replace(" 2.3e-03", ""), "coefficients"),
        ("image_width: 640\n```", "line 2: "),
        ("a: &a [1]\nb: [*a, *a]", "aliases"),
        ("", "no values"),
    ],
)
def test_invalid_calibration_is_rejected_with_its_cause(read_content, text, cause):
    with pytest.raises(InputError, match=cause):
        read_content(text)


@pytest.mark.parametrize("name", SAMPLES)
def test_truncated_file_is_rejected_or_unchanged(read_content, name):
    text, expected = SAMPLES[name]
    for end in range(0, len(text), 2):
        with suppress(InputError):
            assert is_same_lens(read_content(text[:end]), expected), text[:end]


@given(st.sampled_from(sorted(SAMPLES)), st.floats(0, 1), st.binary(min_size=1, max_size=6))
def test_corrupted_file_raises_only_input_errors(read_content, name, fraction, noise):
    content = SAMPLES[name][0].encode()
    offset = int(fraction * len(content))
    with suppress(InputError):
        assert np.isfinite(
            read_content(content[:offset] + noise + content[offset + len(noise) :]).project_ring_px(40)
        ).all()


def test_every_public_calibration_round_trips(shared):
    paths = [path for path in (shared / "data/calib").glob("*/*") if is_calibration_file(path)]
    assert len(paths) == 5
    for lens in map(read_calibration, paths):
        pixels = np.concatenate([lens.project_ring_px(off_axis_deg) for off_axis_deg in range(0, 96, 5)])
        assert np.abs(lens.project(lens.unproject(pixels)) - pixels).max() < 0.001


def test_ocamcalib_agrees_with_its_inverse_polynomial(shared):
    path = shared / "data/calib/ocamcalib/calib_results_0.txt"
    rows = [np.array(line.split(), float) for line in path.read_text().splitlines() if line[:1].isdigit()]
    (row, column), (c, d, e), azimuth = rows[2], rows[3], np.radians(np.arange(360))
    for off_axis_deg in range(5, 91, 5):
        radius = np.polyval(rows[1][:0:-1], np.radians(off_axis_deg - 90))
        down, right = radius * np.sin(azimuth), radius * np.cos(azimuth)
        expected = np.column_stack([e * down + right + column, c * down + d * right + row])
        assert np.abs(read_calibration(path).project_ring_px(off_axis_deg) - expected).max() < 0.02


def test_py_ocamcalib_agrees_with_its_inverse_polynomial(shared):
    (path,) = (shared / "data/calib/py-ocamcalib").iterdir()
    table, azimuth = json.loads(path.read_text()), np.radians(np.arange(360))
    for off_axis_deg in range(5, 86, 5):
        plane_px = np.polyval(table["inverse_poly"], np.radians(off_axis_deg)) * np.c_[np.cos(azimuth), np.sin(azimuth)]
        expected = plane_px @ np.transpose(table["stretch_matrix"]) + table["distortion_center"]
        assert np.abs(read_calibration(path).project_ring_px(off_axis_deg) - expected).max() < 0.1


def test_opencv_file_agrees_with_opencv_projection(shared):
    path = shared / "data/calib/opencv-fisheye/front.yaml"
    storage, lens = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ), read_calibration(path)
    matrix, coefficients = (storage.getNode(key).mat() for key in ("camera_matrix", "dist_coeffs"))
    pixels = lens.project_ring_px(80)
    expected, _ = cv2.fisheye.projectPoints(
        lens.unproject(pixels)[None], np.zeros(3), np.zeros(3), matrix, coefficients
    )
    assert lens.size_px == (960, 640)
    assert np.abs(pixels - expected[0]).max() < 0.01


def test_camodocal_kannala_brandt_has_the_expected_radius(read_content):
    text = CAMODOCAL_HEADER.format("KANNALA_BRANDT") + (
        "projection_parameters:\n   k2: 0.01\n   k3: -0.002\n   k4: 0.\n   k5: 0.\n"
        "   mu: 300.\n   mv: 300.\n   u0: 320.\n   v0: 240.\n"
    )
    assert read_content(text).project([1, 0, 0]) == pytest.approx((320 + 477.1, 240), abs=0.05)


def test_camodocal_scaramuzza_uses_column_row_axes(read_content):
    lens = read_content(CAMODOCAL_SCARAMUZZA)
    x, y = 100.0, -50.0  # in the sensor plane, before the affine transformation
    pixel = (1.001 * x + 0.002 * y + 322.5, -0.003 * x + y + 238)
    assert lens.project([x, y, 150 - 2.3e-3 * (x * x + y * y)]) == pytest.approx(pixel, abs=0.01)


@pytest.mark.parametrize("text", [CAMODOCAL_MEI, CAMODOCAL_SCARAMUZZA])
def test_camodocal_files_are_recognised(tmp_path, text):
    (tmp_path / "lens.yaml").write_text(text)
    assert is_calibration_file(tmp_path / "lens.yaml")


@pytest.mark.parametrize(
    "content",
    [
        '{"lens": {"focal": 300, "centre": [320, 240]}}',
        "<calibration><projection>fisheye</projection><f>300</f></calibration>",
        "300 0 320\n0 300 240\n0 0 1\n",
        "[camera]\nfx = 300\n",
        "1 OPENCV_FISHEYE 640 480 200 201 322.5 238 0 0 0 0\n",
        b"PK\x03\x04\x14\0\0\0camera.npy",
    ],
)
def test_unknown_layout_is_rejected(read_content, content):
    with pytest.raises(InputError, match="not in a calibration layout that railsky reads"):
        read_content(content)
