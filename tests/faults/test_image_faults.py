"""Image faults that hide obstacles. Each fault is placed on an obstacle, and most make it resemble sky."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from railsky.simulation.camera import compute_lens_rays
from railsky.simulation.runs import write_run
from simulated_runs import (
    BARE_TREES,
    FOOTBRIDGE,
    HOUSES,
    LINE,
    LIT_TUNNEL,
    OVERBRIDGE,
    TRUSS,
    EvaluatedSurvey,
    RunCopy,
    get_extent_m,
    run_survey,
    survey_clean_run,
)

_DISC = np.isfinite(compute_lens_rays(LINE.rig)[..., :1])
_ROW, _COLUMN = np.indices(_DISC.shape[:2])


def _add_sensor_noise(image):
    noise = np.empty(image.shape, np.float32)
    cv2.randn(noise, (0, 0, 0), (1.5, 1.5, 1.5))
    return np.clip(image * _DISC + noise, 0, 255).astype(np.uint8)


def _draw_spots(count, radius_px):
    spots = np.zeros(_DISC.shape[:2], np.float32)
    for x, y in np.random.default_rng(count).integers((70, 50), (330, 300), (count, 2)).tolist():
        cv2.circle(spots, (x, y), radius_px, 1, -1)
    return cv2.GaussianBlur(spots, (0, 0), 2.5)[..., None]


_DROPS, _MUD = _draw_spots(90, 13), _draw_spots(7, 15)
_BEAM = 330 * np.exp(-((_ROW - 170) ** 2 + (_COLUMN - 130) ** 2) / 130**2)[..., None]


def _add_rain(frame, _):
    smeared = cv2.GaussianBlur(frame, (0, 0), 3.5).astype(np.float32)
    return _add_sensor_noise(smeared + _DROPS * (0.5 * cv2.blur(frame, (61, 61)) + 90 - smeared))


# Per fault: its interval, its transform of a frame given the last intact frame, and part of its reason.
_FAULTS = {
    "frozen": (get_extent_m(FOOTBRIDGE, 30), lambda _, last: last, "frozen"),
    "lens cap": (get_extent_m(TRUSS, 30), lambda frame, _: _add_sensor_noise(frame * 0.0 + 3), "covered"),
    "fog": (get_extent_m(BARE_TREES, 25), lambda frame, _: _add_sensor_noise(frame * 0.1 + 180), "fog"),
    "white-out": (
        (LIT_TUNNEL.to_m - 12, LIT_TUNNEL.to_m + 25),
        lambda frame, _: _add_sensor_noise(frame * 4.0 + 70),
        "white-out",
    ),
    "glare": (get_extent_m(HOUSES, 20), lambda frame, _: _add_sensor_noise(frame + _BEAM), "glare"),
    "dusk exposure": (get_extent_m(OVERBRIDGE, 25), lambda frame, _: _add_sensor_noise(frame * 0.12), "dark"),
    "rain": (get_extent_m(HOUSES, 15), _add_rain, "rain"),
    # A blurred lattice leaves too few edges to detect rain, but it must not be rated suitable.
    "rain on a truss": (get_extent_m(TRUSS, 30), _add_rain, None),
    "dirt": (get_extent_m(FOOTBRIDGE, 50), lambda frame, _: _add_sensor_noise(frame + _MUD * (50.0 - frame)), "dirt"),
}
_DRIVES = (("lens cap", "frozen", "fog", "glare"), ("rain", "white-out", "dusk exposure"), ("rain on a truss", "dirt"))


@pytest.fixture(scope="module")
def survey_drive(tmp_path_factory):
    @cache
    def survey(drive):
        run = RunCopy("line", tmp_path_factory.mktemp("images"))
        cv2.setRNGSeed(0)

        def generate_frames():
            last = None
            for frame, along_m in zip(run.read_frames(), run.truth.along_m, strict=True):
                transforms = [
                    _FAULTS[fault][1] for fault in drive if _FAULTS[fault][0][0] <= along_m <= _FAULTS[fault][0][1]
                ]
                last = last if transforms else frame
                yield transforms[0](frame, last) if transforms else frame

        run.splice_video(
            generate_frames(), np.any([run.select_frames_between(*_FAULTS[fault][0]) for fault in drive], axis=0)
        )
        return run.survey()

    return survey


@pytest.mark.parametrize("fault", [fault for fault, (*_, expected_reason) in _FAULTS.items() if expected_reason])
def test_faulty_interval_is_unknown_with_reason(survey_drive, fault):
    survey, ((from_m, to_m), _, expected_reason) = (
        survey_drive(next(drive for drive in _DRIVES if fault in drive)),
        _FAULTS[fault],
    )
    ratings = survey.select_metres(from_m + 12, to_m - 10).rating
    # A valid frame that shows an obstacle makes its segment unsuitable.
    assert set(ratings) <= {"unknown", "unsuitable"}
    if fault == "dirt":  # the footbridge stays visible, and covers over a quarter of the interval
        ratings = ratings.drop(survey.select_metres(*get_extent_m(FOOTBRIDGE, 20)).index)
    assert (ratings == "unknown").mean() >= 0.75
    assert expected_reason in survey.get_reasons(from_m, to_m)


@pytest.mark.parametrize("drive", _DRIVES, ids=", ".join)
def test_image_faults_do_not_affect_other_ratings(survey_drive, drive):
    assert survey_drive(drive).find_wrongly_suitable_m() == []
    assert (
        survey_drive(drive).find_changed_ratings_m(survey_clean_run("line"), [_FAULTS[fault][0] for fault in drive])
        == []
    )


@pytest.mark.parametrize("start_utc", ["2024-06-18T19:50:00", "2024-06-18T23:00:00"], ids=["dusk", "night"])
def test_run_after_sunset_is_unknown(start_utc, tmp_path):
    journey = replace(LINE.journey, speeds=((0, 30), (2, 30)), start_m=LIT_TUNNEL.from_m - 30, start_utc=start_utc)
    run = write_run(tmp_path / "run", replace(LINE, scenery=(LIT_TUNNEL,), journey=journey))
    survey = EvaluatedSurvey(run_survey(run, tmp_path / "survey"), run)
    assert set(survey.metres.rating) == {"unknown"}
    assert "dark" in survey.get_reasons(0, np.inf)
