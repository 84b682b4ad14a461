import base64
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

from output_samples import AZIMUTHS_DEG, ELEVATIONS_DEG, build_sample_survey, create_evidence_builder
from railsky.core.errors import InputError
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.palette import EPOCH_COLOURS, SKY_COLOURS, parse_hex_colour
from railsky.outputs.report.drawing import draw_evidence
from railsky.outputs.report.inspection import format_inspection, get_position, write_inspection
from railsky.outputs.report.lookup import convert_kilometre, find_location
from railsky.outputs.result import SatelliteDirections
from railsky.track.linear_referencing.attributes import LinearAttribute
from track_samples import build_network

SURVEY = cast_to_schema(build_sample_survey(Path("out"), length_m=1000))
build_evidence = create_evidence_builder(SURVEY)


def decode_rgba(data_uri):
    content = np.frombuffer(base64.b64decode(data_uri.partition(",")[2]), np.uint8)
    return cv2.cvtColor(cv2.imdecode(content, cv2.IMREAD_UNCHANGED), cv2.COLOR_BGRA2RGBA)


def test_sky_plot_has_north_up_and_east_right():
    drawing = draw_evidence(build_evidence(400))
    markers = {marker.label: (marker.x, marker.y, marker.los) for marker in drawing.satellites}
    assert markers["G02"] == (0, -120, True)  # north, 30 degrees up
    assert markers["G07"] == (140, 0, False)  # east, 20 degrees up, behind the wall
    sky = decode_rgba(drawing.sky_uri)[..., :3]
    assert [tuple(sky[180, x]) for x in (5, 60, 320)] == [
        parse_hex_colour(SKY_COLOURS[c]) for c in ("margin", "usable", "blocked")
    ]


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_camera_image_is_aligned_with_sky_plot_for_any_camera_yaw(quarter_turns):
    evidence = build_evidence(400)
    camera_image = evidence.image
    x_px, y_px = camera_image.satellites_px.T
    if quarter_turns:
        camera_image = replace(
            camera_image,
            pixel_directions_enu=np.rot90(camera_image.pixel_directions_enu),
            satellites_px=np.stack([y_px, 255 - x_px], axis=-1),
        )
    drawing = draw_evidence(replace(evidence, image=camera_image))
    image_from_plot = np.linalg.inv(np.reshape(drawing.camera.matrix, (2, 2)).T)
    mask = decode_rgba(drawing.camera.mask_uri)[..., 3]
    for plotted, marker in zip(drawing.satellites, drawing.camera.satellites, strict=True):
        assert (marker.x, marker.y) == pytest.approx((plotted.x, plotted.y), abs=2)
        column, row = (image_from_plot @ (marker.x, marker.y) + 128).astype(int)
        assert (mask[row, column] == 0) == marker.los


def test_epoch_raster_has_one_row_per_day():
    passes = np.ones(1437, bool)
    passes[2 * 144 + 6] = False
    image = decode_rgba(draw_evidence(replace(build_evidence(0), epoch_passes=passes)).epochs_uri)
    assert np.argwhere((image[..., :3] == parse_hex_colour(EPOCH_COLOURS["fails"])).all(axis=-1)).tolist() == [[2, 6]]


def test_page_and_terminal_list_the_satellites(tmp_path):
    write_inspection(SURVEY, find_location(SURVEY, 410 + 0.5), build_evidence(410), tmp_path / "inspect.html")
    page = (tmp_path / "inspect.html").read_text(encoding="utf-8")
    assert "Another position, 10 m earlier" in page
    for text in (
        re.sub("<[^>]+>", " ", page),
        format_inspection(SURVEY, find_location(SURVEY, 410 + 0.5), build_evidence(410)),
    ):
        rows = re.findall(r"[GE]\d\d\s+([\d.]+)\s+([\d.]+)\s+(N?LOS)", text)
        assert [(float(az), float(el)) for az, el, _ in rows] == list(zip(AZIMUTHS_DEG, ELEVATIONS_DEG, strict=True))
        assert [sight == "LOS" for *_, sight in rows] == build_evidence(410).satellites.los.tolist()


@pytest.mark.parametrize(("row", "expected_text"), [(0, "no orbit files"), (870, "no evidence: damaged video")])
def test_position_without_orbits_or_image_is_rendered(row, expected_text, tmp_path):
    minimal_evidence = replace(
        build_evidence(row), satellites=SatelliteDirections((), np.empty((0, 3)), np.empty(0, bool)), image=None
    )
    write_inspection(SURVEY, find_location(SURVEY, row + 0.5), minimal_evidence, tmp_path / "inspect.html")
    assert expected_text in (tmp_path / "inspect.html").read_text(encoding="utf-8")
    assert "PDOP" not in format_inspection(SURVEY, find_location(SURVEY, row + 0.5), minimal_evidence)


def test_find_location_returns_the_worst_of_several_runs():
    survey = cast_to_schema(build_sample_survey(Path("out"), length_m=100, track="7"))
    return_run = survey.positions.assign(run="south", track_m=100.2 - survey.positions.track_m, availability=0.5)
    survey = replace(survey, positions=pd.concat([survey.positions, return_run], ignore_index=True))
    assert find_location(survey, 20.5, track="7").position_index == 179
    assert find_location(survey, 20.5, run="north", track="7").position_index == 20
    assert find_location(survey, 20.5, run="south").position_index == 120
    with pytest.raises(InputError, match="--run one of: north, south"):
        find_location(survey, 20)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"at_m": 12_000}, "between 0 and 1000"),
        ({"at_m": np.nan}, "between 0 and 1000"),
        ({"at_m": 5, "run": "east"}, "one of: north"),
        ({"at_m": 5, "track": "7"}, "without a centreline"),
    ],
)
def test_location_outside_the_survey_is_rejected(options, expected_text):
    with pytest.raises(InputError, match=expected_text):
        find_location(SURVEY, **options)


@pytest.mark.parametrize("track", [None, "7"])
@pytest.mark.parametrize(
    ("at_m", "expected_nearest"), [(892, "8 m further on: --at 900.5"), (855, "6 m earlier: --at 849.5")]
)
@pytest.mark.parametrize("has_rejected_frames", [False, True])
def test_location_without_evidence_names_the_nearest(track, at_m, expected_nearest, has_rejected_frames, tmp_path):
    survey = cast_to_schema(build_sample_survey(tmp_path, length_m=1000, track="7"))
    if not has_rejected_frames:
        survey = replace(survey, positions=survey.positions[survey.positions.valid].reset_index(drop=True))
    location = find_location(survey, at_m, track=track)
    evidence = None if location.position_index is None else build_evidence(location.position_index)
    write_inspection(survey, location, evidence, tmp_path / "inspect.html")
    for text in (format_inspection(survey, location, evidence), (tmp_path / "inspect.html").read_text("utf-8")):
        assert "is unknown: damaged video." in text
        assert "No evidence here: damaged video." in text
        assert f"The nearest is {expected_nearest}" in text
        assert "Availability" not in text
    position = get_position(survey, location)
    assert not position["valid"]
    assert np.isnan(position["availability"])


@pytest.mark.parametrize("name", ["report.html", "REPORT.HTML", "export/../report.html"])
def test_report_is_not_overwritten(plain_survey, name):
    report = (plain_survey.directory / "report.html").read_bytes()
    with pytest.raises(InputError, match="is a survey's report"):
        write_inspection(SURVEY, find_location(SURVEY, 5), build_evidence(5), plain_survey.directory / name)
    assert (plain_survey.directory / "report.html").read_bytes() == report


@pytest.fixture(scope="module")
def overlapping_kilometres(tmp_path_factory):
    """A survey and its network. Track 7 repeats km 12.4 to 12.5, and track 8 is surveyed up to km 12.1."""
    directory = tmp_path_factory.mktemp("overlap")
    network = build_network(directory, ([(0, 0), (1000, 0)], {"id": "7"}), ([(0, 5), (1000, 5)], {"id": "8"}))
    labels = [(0, 0, 200, 12, 12.2), (0, 200, 500, 12.2, 12.5), (0, 500, 1000, 12.4, 12.9), (1, 0, 1000, 12, 13)]
    survey = cast_to_schema(build_sample_survey(directory, length_m=1000, track="7"))
    segments = pd.concat([survey.segments, survey.segments[:10].assign(track_id="8")], ignore_index=True)
    return replace(survey, segments=segments), replace(network, kilometres=LinearAttribute.from_rows(labels))


@pytest.mark.parametrize(
    ("label", "track", "expected"),
    [(12.2, None, ("7", 200)), ("12+650", None, ("7", 750)), ("12,65", "7", ("7", 750)), (12.05, "8", ("8", 50))],
)
def test_kilometre_is_converted_to_true_metres(overlapping_kilometres, label, track, expected):
    assert convert_kilometre(*overlapping_kilometres, label, track) == (expected[0], pytest.approx(expected[1]))


@pytest.mark.parametrize(
    ("label", "track", "expected_text"),
    [
        (12.45, None, "(?s)kilometres overlap.*--at 450.0 or --at 550.0"),
        (12.05, None, "--track one of: 7, 8"),
        (12.5, "8", "between 12.000 and 12.100"),
        (np.nan, None, "no surveyed track"),
        ("12+", None, "not a kilometre"),
    ],
)
def test_ambiguous_or_invalid_kilometre_is_rejected(overlapping_kilometres, label, track, expected_text):
    with pytest.raises(InputError, match=expected_text):
        convert_kilometre(*overlapping_kilometres, label, track)
