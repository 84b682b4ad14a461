"""The GeoPackage as QGIS and GDAL read it."""

import itertools
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from output_samples import SPECIAL_TEXT
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.geopackage.checksums import back_up_if_edited
from railsky.outputs.geopackage.io import write_geopackage
from railsky.outputs.palette import RATING_COLOURS, ZONE_COLOURS, parse_hex_colour

SYSTEM_PYTHON = Path("/usr/bin/python3")


def run_system_python(module, package, *arguments, home):
    """Run the system Python with `arguments`. Skip the test if it lacks `module`, from Debian's `package`."""
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    if not SYSTEM_PYTHON.exists() or subprocess.run([SYSTEM_PYTHON, "-I", "-c", probe]).returncode:
        pytest.skip(f"needs Debian's {package}")
    environment = {"QT_QPA_PLATFORM": "offscreen", "HOME": str(home), "LANG": "C.UTF-8"}
    result = subprocess.run([SYSTEM_PYTHON, "-I", *arguments], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def qgis_result(special_text_survey, tmp_path_factory):
    directory = tmp_path_factory.mktemp("qgis")
    geopackage = shutil.copy(special_text_survey.directory / "survey.gpkg", directory)
    probe = Path(__file__).with_name("qgis_probe.py")
    output = run_system_python(
        "qgis", "python3-qgis", probe, geopackage, directory / "map.png", "16000", home=directory
    )
    return json.loads(output) | {"directory": directory}


def test_qgis_applies_the_default_styles(qgis_result):
    assert qgis_result["segments"]["legend"] == [
        "suitable, 2.10 km (simulated)",
        "marginal, 0.15 km (simulated)",
        "unsuitable, 0.60 km (simulated)",
        "unknown, 0.15 km (simulated)",
    ]
    assert qgis_result["balises"]["legend"] == ["virtual balise (simulated)", "physical balise (simulated)"]
    assert qgis_result["positions"]["shown_at"] == [500]
    assert qgis_result["segments"]["shown_at"] == [500, 25_000]
    assert qgis_result["segments"]["aliases"]["protection_level_p95_m"] == "Protection level, 95th percentile (m)"
    assert qgis_result["segments"]["description"].startswith("SIMULATED. The rated track.")


def test_qgis_draws_every_rating_and_labels_the_balises(qgis_result):
    image = cv2.imread(str(qgis_result["directory"] / "map.png"))[..., ::-1]
    pixel_counts = {
        name: (image == parse_hex_colour(colour)).all(axis=-1).sum()
        for name, colour in (RATING_COLOURS | ZONE_COLOURS).items()
    }
    assert min(pixel_counts.values()) > 100
    assert pixel_counts["suitable"] / pixel_counts["unsuitable"] == pytest.approx(2.1 / 0.6, rel=0.2)
    assert {SPECIAL_TEXT, "B2", "B3"} <= set(qgis_result["labels"])


def test_opening_in_qgis_is_not_an_edit(qgis_result):
    assert back_up_if_edited(qgis_result["directory"] / "survey.gpkg") is None


def test_geopackage_passes_gdal_validation(special_text_survey, plain_survey, tmp_path):
    write_geopackage(
        cast_to_schema(replace(plain_survey, balises=plain_survey.balises[:0])), tmp_path / "no-balises.gpkg"
    )
    for path in (special_text_survey.directory / "survey.gpkg", tmp_path / "no-balises.gpkg"):
        arguments = ("-m", "osgeo_utils.samples.validate_gpkg", "--extra", "--warning-as-error", path)
        assert run_system_python("osgeo_utils", "python3-gdal", *arguments, home=tmp_path) == ""


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
COLOUR_BLINDNESS = {
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.mark.parametrize("kind", COLOUR_BLINDNESS)
def test_rating_colours_are_distinguishable_under_colour_blindness(kind):
    linear = (np.array([parse_hex_colour(colour) for colour in RATING_COLOURS.values()]) / 255) ** 2.2
    perceived = np.clip(linear @ np.transpose(COLOUR_BLINDNESS[kind]), 0, 1).astype(np.float32)
    lab = cv2.cvtColor(perceived[None], cv2.COLOR_LRGB2Lab)[0]
    assert min(np.linalg.norm(first - second) for first, second in itertools.combinations(lab, 2)) > 30
