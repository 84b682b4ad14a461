"""Default settings on the reference runs, scored against their ground truth by their own tool."""

import runpy

import pytest

import railsky

# Each metric's (minimum, maximum).
POSITION_LIMITS = {
    "positions_on_a_frame": (1, 1),
    "frames_near_a_position": (0.98, 1),
    "position_error_max_m": (0, 1),
    "satellites_judged": (0.99, 1),
    "counts_match_lists": (0.99, 1),
    "dop_error_p99": (0, 0.01),
}
SEGMENT_LIMITS = {
    "track_covered": (0.99, 1),
    "wrongly_suitable_m": (0, 0),
    "marginal_as_suitable_m": (0, 5),
    "unsuitable_found": (0.98, 1),
    "unknown_found": (0.95, 1),
    "suitable_found": (0.95, 1),
    "suitable_found_under_catenary": (0.90, 1),
}
RUN_LIMITS = {
    "scene-masks": {"los_agreement": (0.995, 1), "false_los": (0, 0.008), "availability_error": (0, 0.012)}
    | SEGMENT_LIMITS,
    "scene": {"los_agreement": (0.99, 1), "false_los": (0, 0.015), "availability_error": (0, 0.02)} | SEGMENT_LIMITS,
    "photos": {"los_agreement": (0.93, 1), "false_los": (0, 0.08)},  # its ground truth has no availability
}


def assert_within_limits(shared, name, output_directory):
    score_run = runpy.run_path(str(shared / "tools/score_run.py"))["score"]
    metrics = score_run(shared / "runs" / name, output_directory / "survey.gpkg")
    limits = POSITION_LIMITS | RUN_LIMITS[name]
    assert set(metrics) == set(limits)
    assert {key: metrics[key] for key, (low, high) in limits.items() if not low <= metrics[key] <= high} == {}


@pytest.mark.parametrize("name", ["scene-masks", "photos"])
def test_reference_run_is_within_limits(shared, tmp_path, name):
    railsky.survey(shared / "runs" / name, tmp_path, workers=0)
    assert_within_limits(shared, name, tmp_path)


def test_scene_is_within_limits_with_and_without_centreline(shared, tmp_path):
    railsky.survey(shared / "runs/scene", tmp_path, workers=0)
    assert_within_limits(shared, "scene", tmp_path)
    network = shared / "data/rail/brussels-airport/network_airport.geojson.gz"
    survey = railsky.survey(shared / "runs/scene", tmp_path, workers=0, track=network)
    assert_within_limits(shared, "scene", tmp_path)
    assert set(survey.segments["track_id"]) == {"88_L_3842", "88_L_5900"}
