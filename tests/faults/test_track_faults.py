"""Ratings are assigned to the track that the train used, and each run counts once."""

import json
import shutil

import numpy as np

from railsky.simulation.drive import Drive
from simulated_runs import LINE, EvaluatedSurvey, RunCopy, run_survey, survey_clean_run

_DRIVE = Drive(LINE.journey, LINE.rig.height_m)


def _write_tracks(path, **tracks):
    """Write tracks given as (along_m, right_m) relative to the simulated line."""
    features = []
    for name, (along_m, right_m) in tracks.items():
        lat_deg, lon_deg = _DRIVE.convert_to_geodetic(_DRIVE.line.compute_points_enu_m(along_m, right_m))
        geometry = {"type": "LineString", "coordinates": np.column_stack([lon_deg, lat_deg]).tolist()}
        features.append({"type": "Feature", "properties": {"track_id": name}, "geometry": geometry})
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def _sample_range_m(from_m, to_m):
    return np.arange(from_m, to_m + 1, 5.0)


def test_crossover_is_matched_and_parallel_track_and_flyover_are_not(tmp_path):
    # The train runs on `down`, crosses over between 640 and 700 m, and goes on along `up`.
    run, crossing_m = RunCopy("masks", tmp_path, alignment=False), _sample_range_m(640, 700)
    track = _write_tracks(
        tmp_path / "tracks.geojson",
        down_west=(_sample_range_m(0, 640), 0),
        down_east=(_sample_range_m(640, 1180), np.interp(_sample_range_m(640, 1180), (640, 700), (0, -4.5))),
        crossover=(crossing_m, 0),
        up_west=(_sample_range_m(0, 700), np.interp(_sample_range_m(0, 700), (640, 700), (4.5, 0))),
        up_east=(_sample_range_m(700, 1180), 0),
        flyover=(_sample_range_m(140, 340), np.linspace(-12, 12, 41)),
    )
    survey = run.survey(track=track)
    rated = survey.metres[survey.metres.rating != "unknown"]
    assert {"down_west", "up_east"} <= set(rated.track_id) <= {"down_west", "crossover", "up_east"}
    assert survey.find_wrongly_suitable_m() == []
    survey.metres = survey.metres[survey.metres.track_id.isin(["down_west", "crossover", "up_east"])]
    assert survey.find_changed_ratings_m(survey_clean_run("masks"), [(640, 700), (1180, np.inf)], tolerance_m=11) == []


def test_a_log_midway_between_two_tracks_rates_neither(tmp_path):
    run, along_m = RunCopy("masks", tmp_path, alignment=False), _sample_range_m(0, 1180)
    survey = run.survey(track=_write_tracks(tmp_path / "tracks.geojson", left=(along_m, -2.2), right=(along_m, 2.2)))
    assert set(survey.metres.rating) == {"unknown"}


def test_duplicate_runs_count_once(tmp_path):
    run = RunCopy("masks", tmp_path, alignment=False)
    copy = shutil.copytree(run.save(), tmp_path / "copy")
    survey = run_survey(
        [run.directory, run.directory, copy], run.output_directory, track=run.directory / "track.geojson"
    )
    assert len(survey.runs) == 1
    assert len(survey.positions) == len(survey_clean_run("masks").survey.positions)
    assert survey.segments.n_runs.max() == 1
    assert EvaluatedSurvey(survey, run.directory).find_wrongly_suitable_m() == []
