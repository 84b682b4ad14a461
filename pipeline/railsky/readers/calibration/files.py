"""Reading and validation of lens calibration files."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from railsky.camera import lenses
from railsky.camera.lenses import FisheyeLens
from railsky.camera.model import Size
from railsky.core.errors import InputError
from railsky.core.files import read_text
from railsky.readers.calibration import layouts
from railsky.readers.calibration.layouts import FISHEYE_FIX, SUPPORTED_TOOLS, CalibrationError, create_layout_error

MAX_FILE_MB = 2

_SIGNATURE = re.compile(
    r"direct (mapping|polynomial)|taylor_coefficient|camera_?matrix|distortion_model|camera_model|camera_type"
    r"|opencv-matrix|(projection|poly)_parameters",
    re.IGNORECASE,
)
_OCAMCALIB_ROW = re.compile(r"(\s*[-+]?[\d.,]+(e[-+]?\d+)?\s)+", re.IGNORECASE)


def is_calibration_file(path: Path) -> bool:
    """Return whether the suffix and keywords of `path` suggest a calibration, without parsing it."""
    if path.suffix.lower() not in {".txt", ".yaml", ".yml", ".json", ".xml"}:
        return False
    try:
        return bool(_SIGNATURE.search(read_text(path, MAX_FILE_MB)))
    except InputError:
        return False


def read_calibration(path: Path, camera_index: int = 0, frame_size_px: Size | None = None) -> FisheyeLens:
    """Read the lens of the zero-based `camera_index` from the calibration file `path`.

    If the file has no image size (py-OCamCalib), `frame_size_px` is used or, if that is None, a frame centred on the
    principal point.
    """
    text = "\n".join(read_text(path, MAX_FILE_MB).replace("\u00a0", " ").splitlines())
    try:
        with np.errstate(all="ignore"):
            lens = _parse_text(text, camera_index)
            return _validate_lens(lens, frame_size_px)
    except CalibrationError as error:
        raise InputError(path, *error.args) from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, yaml.YAMLError) as error:
        cause = f"is not a valid lens calibration ({_describe_error(error)})."
        raise InputError(path, cause, f"Give the file as {SUPPORTED_TOOLS} saved it.") from error


def _describe_error(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]


def _parse_text(text: str, camera_index: int) -> FisheyeLens:
    rows = [row for line in text.splitlines() if (row := line.partition("#")[0].strip())]
    if not rows:
        raise ValueError("it holds no values")
    if "\0" in text and not _SIGNATURE.search(text):
        raise create_layout_error("it is not UTF-8 text")
    if _OCAMCALIB_ROW.fullmatch(rows[0][:2000] + " "):
        if camera_index:
            raise CalibrationError("holds one camera only.", "Remove calibration_camera from run.toml.")
        return _parse_ocamcalib([[float(word) for word in row.split()] for row in rows])
    try:
        table = _parse_document(text.strip())
    except yaml.YAMLError as error:
        if _SIGNATURE.search(text):
            raise
        raise create_layout_error(f"it is not YAML, JSON or XML; {_describe_error(error)}") from error
    return layouts.parse_calibration(table, camera_index)


def _parse_ocamcalib(rows: list[list[float]]) -> FisheyeLens:
    if len(rows) != 5 and rows[0][0] != len(rows[0]) - 1:
        raise create_layout_error(f"{len(rows)} rows of numbers without keys")
    if len(rows) != 5:
        raise ValueError(f"{len(rows)} rows of numbers where OCamCalib writes 5")
    direct, inverse, (row_px, column_px), (c, d, e), (height, width) = rows
    if direct[0] != len(direct) - 1 or inverse[0] != len(inverse) - 1:
        raise ValueError("the count of a polynomial's coefficients differs from the count that starts its row")
    # OCamCalib's axes are row, column and backward.
    affine = [[1, e], [d, c]]
    return lenses.create_scaramuzza_lens((int(width), int(height)), (column_px, row_px), affine, -np.array(direct[1:]))


def _parse_document(text: str) -> Any:
    if text.startswith("{"):
        return json.loads(text, object_pairs_hook=_build_unique_dict)
    if text.startswith("<"):
        return _parse_opencv_xml(text)
    # OpenCV's header, tags and `key:value` are not YAML. Values stay strings, because YAML 1.1 does not parse 1e-3.
    yaml_text = re.sub(r"(?m)^\s*%YAML.*$|!!opencv-matrix", "", text.expandtabs(4))
    documents = yaml.load_all(re.sub(r"(?m)^( *\w+):(?=\S)", r"\1: ", yaml_text), _TextLoader)
    return next((document for document in documents if document), None)


class _TextLoader(yaml.BaseLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        # No calibration tool writes aliases, and nested aliases can expand to gigabytes.
        if self.check_event(yaml.AliasEvent):
            raise ValueError("it uses YAML aliases")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _build_unique_dict((key.value, self.construct_object(value, deep)) for key, value in node.value)


def _build_unique_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value:
            raise ValueError(f"{key} is given twice")
    return table


def _parse_opencv_xml(text: str) -> dict[str, Any]:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise ValueError(error) from error
    return {node.tag: (node.findtext("data") or node.text or "").split() for node in root}


def _validate_lens(lens: FisheyeLens, frame_size_px: Size | None) -> FisheyeLens:
    if not (np.isfinite(lens.centre_px).all() and np.isfinite(lens.affine).all()):
        raise ValueError("a value is not a number")
    if lens.size_px == (0, 0):
        width, height = frame_size_px or np.round(2 * lens.centre_px + 1).astype(int).tolist()
        lens = replace(lens, size_px=(width, height))
    if min(lens.size_px) < 16 or (np.abs((lens.centre_px + 0.5) / lens.size_px - 0.5) > 0.15).any():
        raise CalibrationError(
            f"has its centre at x = {lens.centre_px[0]:.0f}, y = {lens.centre_px[1]:.0f}, far from the centre of "
            f"a {lens.size_px[0]}x{lens.size_px[1]} image.",
            "Give the calibration of this camera at this image size.",
        )
    (fx, skew_x), (skew_y, fy) = lens.affine
    if not (fx > 0 and 0.4 < fy / fx < 2.5 and max(abs(skew_x), abs(skew_y)) < 0.1 * fx):
        raise ValueError("its focal lengths or affine parameters are implausible")
    if lens.max_field_of_view_deg < 90 or lens.angle_rad[0] != 0:
        raise CalibrationError("has a projection that is not monotonic within 45 degrees of the axis.", FISHEYE_FIX)
    return lens
