"""Alignment faults on the reference runs that the checks cannot reject. None may give wrongly suitable track."""

import re
import tomllib

import av
import numpy as np
import pandas as pd
import pytest

import railsky
from railsky.alignment.check import check_alignment
from railsky.readers.run.recording import open_recording
from railsky.simulation.camera import write_video
from simulated_runs import EvaluatedSurvey, run_survey

ATTITUDE = ("roll", "pitch", "heading")
LOG_RATE_HZ = 50


def copy_reference_run(shared, name, directory, log_span_s, delay_s=0, dropped=(), rate_hz=LOG_RATE_HZ, lens=None):
    """Write a run.toml for the reference video, with `start` late by `delay_s` and part of the pose log."""
    source = shared / "runs" / name
    directory.mkdir()
    log = pd.read_csv(shared / "runs/scene/pose.csv").drop(columns=list(dropped))
    rows = slice(log_span_s[0] * LOG_RATE_HZ, log_span_s[1] * LOG_RATE_HZ + 1, LOG_RATE_HZ // rate_hz)
    log.iloc[rows].to_csv(directory / "pose.csv", index=False)
    text = (source / "run.toml").read_text().split("[orbits]")[0].replace("../scene/pose.csv", "pose.csv")
    text = re.sub(r'"([^"]+\.(?:mp4|txt))"', lambda match: f'"{(source / match[1]).as_posix()}"', text)
    if lens:
        text = re.sub(
            r"calibration = .*\nfield_of_view_deg = .*", 'projection = "{}"\nfield_of_view_deg = {}'.format(*lens), text
        )
    (directory / "run.toml").write_text(text.replace("10:15:00.000", f"10:15:{delay_s:06.3f}"))
    truth = pd.read_csv(source / "truth.csv")
    truth.assign(along_m=truth.distance_m).to_csv(directory / "truth.csv", index=False)
    return directory


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("scene-masks", {"log_span_s": (0, 31), "delay_s": 2, "dropped": ATTITUDE}),
        ("scene-masks", {"log_span_s": (0, 31), "delay_s": 1, "dropped": ("roll", "pitch")}),
        ("scene", {"log_span_s": (3, 23), "delay_s": 0.5, "rate_hz": 1}),
        ("scene-masks", {"log_span_s": (0, 31), "delay_s": 0.25}),
    ],
    ids=["no attitude", "heading only", "1 Hz log", "below the detection limit"],
)
def test_undetected_clock_error_gives_no_wrongly_suitable_track(shared, tmp_path, name, fault):
    run = copy_reference_run(shared, name, tmp_path / "run", **fault)
    survey = EvaluatedSurvey(run_survey(run, tmp_path / "survey"), run)
    assert survey.find_wrongly_suitable_m() == []
    positions = survey.survey.positions
    assert (positions.unverified_reach_m >= positions.speed_m_s * fault["delay_s"]).all()


@pytest.mark.parametrize("log_span_s", [(18, 40), (21, 43)])
def test_ambiguous_clock_offset_gives_no_wrongly_suitable_track(shared, tmp_path, log_span_s):
    run = copy_reference_run(shared, "scene", tmp_path / "run", log_span_s, delay_s=18, dropped=ATTITUDE)
    try:
        survey = EvaluatedSurvey(run_survey(run, tmp_path / "survey"), run)
    except railsky.InputError as error:
        rejection = str(error)
    else:
        rejection = None
    if rejection:
        assert "earlier than stated" in rejection
    else:
        assert survey.find_wrongly_suitable_m() == []


def test_inverted_mask_video_is_rejected_as_inverted(shared, tmp_path):
    run = copy_reference_run(shared, "scene-masks", tmp_path / "run", (20, 40))
    source = shared / "runs/scene-masks/masks.mp4"
    with av.open(source) as container:
        decoded = (frame for index, frame in enumerate(container.decode(video=0)) if index % 10 == 0)
        timestamps_s, frames = zip(
            *((frame.time, 255 - frame.to_ndarray(width=320, height=256, format="rgb24")) for frame in decoded),
            strict=True,
        )
    write_video(run / "inverted.mp4", frames, np.array(timestamps_s))
    (run / "run.toml").write_text((run / "run.toml").read_text().replace(source.as_posix(), "inverted.mp4"))
    with pytest.raises(railsky.InputError, match=r"inverted\.mp4.* is an inverted sky mask"):
        run_survey(run, tmp_path / "survey")


def test_wrong_uncalibrated_lens_is_rejected_with_one_that_fits(shared, tmp_path):
    run = copy_reference_run(shared, "scene", tmp_path / "run", (3, 23), lens=("stereographic", 220))
    with pytest.raises(railsky.InputError, match="does not fit a stereographic lens of 220") as exc_info:
        check_alignment(open_recording(run))
    suggested = tomllib.loads(str(exc_info.value).split("set\n")[1])
    assert suggested == {"projection": "equidistant", "field_of_view_deg": pytest.approx(185, abs=8)}


def test_correct_uncalibrated_lens_gets_a_small_bound(shared, tmp_path):
    run = copy_reference_run(shared, "scene", tmp_path / "run", (0, 76), lens=("equidistant", 180))
    assert 1 <= check_alignment(open_recording(run)).camera_bounds.lens_deg <= 5
