"""The keys and conventions of each calibration tool that saves YAML, JSON or XML."""

from typing import Any

import numpy as np

from railsky.camera import lenses
from railsky.camera.lenses import FisheyeLens, build_camera_matrix
from railsky.camera.model import Size
from railsky.core.arrays import FloatArray

FISHEYE_FIX = "Calibrate the lens with a fisheye model: OpenCV's cv2.fisheye, OCamCalib, Kalibr or Basalt."

SUPPORTED_TOOLS = "OCamCalib, py-OCamCalib, OpenCV (YAML, JSON or XML), Kalibr, ROS camera_info, Basalt or CamOdoCal"

Table = dict[str, Any]

_MATRIX_KEYS = ("cameramatrix", "k", "intrinsicmatrix", "mtx")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distortioncoeffs", "distcoeff", "d", "dist")
_KANNALA_BRANDT_NAMES = ("equidistant", "equi", "fisheye", "kannala_brandt", "kb4")
_PINHOLE_NAMES = ("plumb_bob", "rational_polynomial", "radtan", "radial-tangential", "pinhole", "none")


class CalibrationError(Exception):
    """A calibration that was parsed but is not supported. The arguments are the cause and the fix."""


def create_layout_error(detail: str) -> CalibrationError:
    """Return the error for a file in none of the supported layouts; `detail` describes its content."""
    fix = f"Give a file that {SUPPORTED_TOOLS} saved, or copy its values into one of those layouts."
    return CalibrationError(f"is not in a calibration layout that railsky reads ({detail}).", fix)


def parse_calibration(table: Any, camera_index: int) -> FisheyeLens:
    """Build the lens of `camera_index` from a parsed document. Its `size_px` is (0, 0) if `table` has no size."""
    if not isinstance(table, dict):
        raise create_layout_error("it has no keys")
    if "value0" in table:
        return _parse_basalt(table["value0"], camera_index)
    if entries := [entry for entry in (table, *table.values()) if isinstance(entry, dict) and "model_type" in entry]:
        return _parse_camodocal(_select_camera(entries, camera_index))
    if chain := [table[key] for key in table if key.startswith("cam") and key[3:].isdigit()]:
        _select_camera(chain, camera_index)
        return _parse_kalibr(table[f"cam{camera_index}"])
    _select_camera([table], camera_index)
    if "camera_model" in table and "intrinsics" in table:
        return _parse_kalibr(table)
    if "taylor_coefficient" in table:
        centre_px, affine = _parse_floats(table["distortion_center"], 2), _parse_floats(table["stretch_matrix"], 4)
        polynomial = _parse_floats(table["taylor_coefficient"])
        return lenses.create_scaramuzza_lens((0, 0), centre_px, affine.reshape(2, 2), polynomial)
    normalised = {key.lower().replace("_", ""): value for key, value in table.items()}
    if normalised.keys().isdisjoint(_MATRIX_KEYS):
        raise create_layout_error(f"it has no camera matrix; its keys are {', '.join(table)[:200]}")
    return _parse_opencv(normalised)


def _select_camera(cameras: list[Any], camera_index: int) -> Any:
    if not 0 <= camera_index < len(cameras):
        cause = f"has no camera {camera_index}: indices start at 0, and the last is {len(cameras) - 1}."
        raise CalibrationError(cause, "Correct calibration_camera in run.toml.")
    return cameras[camera_index]


def _parse_opencv(table: Table) -> FisheyeLens:
    """Parse OpenCV's FileStorage, or ROS camera_info as a file or an echoed message."""
    matrix = _parse_floats(_get_first(table, _MATRIX_KEYS, "camera_matrix"), 9)
    if matrix[[3, 6, 7, 8]].tolist() != [0, 0, 0, 1]:
        raise ValueError("camera_matrix is not fx, s, cx, 0, fy, cy, 0, 0, 1")
    coefficients = _parse_floats(_get_first(table, _DISTORTION_KEYS, "distortion_coefficients"))
    model, size_px = str(table.get("distortionmodel", "")).lower(), _find_image_size(table)
    _reject_region_of_interest(table, size_px)
    if "xi" in table:
        [xi] = _parse_floats(table["xi"], 1)
        return lenses.create_unified_lens(size_px, matrix, xi, _parse_floats(coefficients, 4))
    if model.startswith(("omni", "mei")):
        return lenses.create_unified_lens(size_px, matrix, *_split_xi(coefficients))
    declared_pinhole = "fisheyemodel" in table and not _parse_floats(table["fisheyemodel"], 1)[0]
    if declared_pinhole or model.startswith(_PINHOLE_NAMES) or (not model and len(coefficients) > 4):
        raise _create_pinhole_error(model or f"{len(coefficients)} distortion coefficients")
    if model and model not in _KANNALA_BRANDT_NAMES:
        raise _create_model_error(model)
    if coefficients[4:].any():  # camera_info is often padded with zeros to plumb_bob's five
        raise _create_model_error(f"{model} with more than four non-zero coefficients")
    if not model and size_px != (0, 0) and np.hypot(*size_px) / 2 / matrix[0] < np.radians(50):
        raise _create_pinhole_error("its corners are less than 50 degrees off the axis")
    return lenses.create_kannala_brandt_lens(size_px, matrix, _parse_floats(coefficients[:4], 4))


def _reject_region_of_interest(table: Table, size_px: Size) -> None:
    """A camera_info message describes the full sensor, also where its images are cropped to `roi`."""
    region = table.get("roi")
    if isinstance(region, dict) and _parse_size([region["width"], region["height"]]) not in ((0, 0), size_px):
        fix = "Subtract x_offset and y_offset from the principal point, give the size of roi, and remove roi."
        raise CalibrationError("is for the full sensor, but its roi says that the images are cropped.", fix)


def _parse_camodocal(table: Table) -> FisheyeLens:
    """Parse CamOdoCal's camera models, which VINS-Mono and VINS-Fusion also use."""
    size_px = _parse_size([table["image_width"], table["image_height"]])

    def get_values(section: str, *names: str) -> FloatArray:
        return _parse_floats([table[f"{section}_parameters"][name] for name in names])

    match model := str(table["model_type"]).upper():
        case "KANNALA_BRANDT":
            matrix = build_camera_matrix(*get_values("projection", "mu", "mv", "u0", "v0"))
            return lenses.create_kannala_brandt_lens(size_px, matrix, get_values("projection", "k2", "k3", "k4", "k5"))
        case "MEI":
            matrix = build_camera_matrix(*get_values("projection", "gamma1", "gamma2", "u0", "v0"))
            [xi] = get_values("mirror", "xi")
            return lenses.create_unified_lens(size_px, matrix, xi, get_values("distortion", "k1", "k2", "p1", "p2"))
        case "SCARAMUZZA":
            # Unlike OCamCalib's own file, the axes are column and row. The polynomial still gives the backward axis.
            c, d, e, *centre_px = get_values("affine", "ac", "ad", "ae", "cx", "cy")
            polynomial = get_values("poly", *(f"p{power}" for power in range(max(len(table["poly_parameters"]), 5))))
            return lenses.create_scaramuzza_lens(size_px, centre_px, [[c, d], [e, 1]], -polynomial)
    raise _create_model_error(model)


def _split_xi(coefficients: FloatArray) -> tuple[float, FloatArray]:
    """camera_info has no field for xi. Drivers put it first or last; it is identified by its magnitude."""
    if len(coefficients) == 5:
        for xi, distortion in ((coefficients[0], coefficients[1:]), (coefficients[-1], coefficients[:-1])):
            if xi > 0.4 and np.abs(distortion[2:]).max() < 0.05:
                return xi, distortion
    raise CalibrationError(
        "is an omni calibration that does not name its mirror parameter.",
        "Add a line `xi: VALUE` and leave k1, k2, p1, p2 as the coefficients, or give Kalibr's camchain file.",
    )


def _find_image_size(table: Table) -> Size:
    for key in ("resolution", "imagesize", "dim", "size"):
        if key in table:
            return _parse_size(table[key])
    for prefix in ("image", ""):
        if f"{prefix}width" in table or f"{prefix}height" in table:
            return _parse_size([table[f"{prefix}width"], table[f"{prefix}height"]])
    return 0, 0


def _parse_kalibr(table: Table) -> FisheyeLens:
    model, distortion = table["camera_model"], table.get("distortion_model", "none")
    *model_parameters, fx, fy, cx, cy = _parse_floats(table["intrinsics"])
    size_px, matrix = _parse_size(table["resolution"]), build_camera_matrix(fx, fy, cx, cy)
    match model, distortion, model_parameters:
        case "pinhole", "equidistant" | "equi", []:
            return lenses.create_kannala_brandt_lens(size_px, matrix, _parse_floats(table["distortion_coeffs"], 4))
        case "pinhole", _, []:
            raise _create_pinhole_error(distortion)
        case "omni", "radtan", [xi]:
            return lenses.create_unified_lens(size_px, matrix, xi, _parse_floats(table["distortion_coeffs"], 4))
        case "omni", "none", [xi] if "distortion_model" in table:
            return lenses.create_unified_lens(size_px, matrix, xi)
        case "ds", "none", [xi, alpha]:
            return lenses.create_double_sphere_lens(size_px, matrix, xi, alpha)
        case "eucm", "none", [alpha, beta]:
            return lenses.create_eucm_lens(size_px, matrix, alpha, beta)
    raise _create_model_error(f"{model}-{distortion}, {len(model_parameters) + 4} values")


def _parse_basalt(table: Table, camera_index: int) -> FisheyeLens:
    entry, size_px = _select_camera(table["intrinsics"], camera_index), _parse_size(table["resolution"][camera_index])

    def get_values(*names: str) -> FloatArray:
        return _parse_floats([entry["intrinsics"][name] for name in names])

    matrix = build_camera_matrix(*get_values("fx", "fy", "cx", "cy"))
    match entry["camera_type"]:
        case "ds":
            return lenses.create_double_sphere_lens(size_px, matrix, *get_values("xi", "alpha"))
        case "kb4":
            return lenses.create_kannala_brandt_lens(size_px, matrix, get_values("k1", "k2", "k3", "k4"))
        case "eucm":
            return lenses.create_eucm_lens(size_px, matrix, *get_values("alpha", "beta"))
        case "ucm":
            return lenses.create_eucm_lens(size_px, matrix, get_values("alpha")[0], 1)
    raise _create_model_error(entry["camera_type"])


def _create_model_error(model: str) -> CalibrationError:
    if model.lower().startswith("pinhole"):
        return _create_pinhole_error(model)
    return CalibrationError(f"has a lens model that railsky does not read: {model}.", FISHEYE_FIX)


def _create_pinhole_error(detail: str) -> CalibrationError:
    return CalibrationError(f"is not a fisheye calibration ({detail}), so it cannot cover the sky.", FISHEYE_FIX)


def _get_first(table: Table, keys: tuple[str, ...], default_key: str) -> Any:
    return table[next((key for key in keys if key in table), default_key)]


def _parse_size(value: Any) -> Size:
    width, height = _parse_floats(value, 2)
    return int(width), int(height)


def _parse_floats(value: Any, count: int | None = None) -> FloatArray:
    numbers = np.array(value["data"] if isinstance(value, dict) else value, float).ravel()
    if not np.isfinite(numbers).all():
        raise ValueError("a value is not a number")
    if count not in {None, len(numbers)}:
        raise ValueError(f"{len(numbers)} values where {count} are expected")
    return numbers
