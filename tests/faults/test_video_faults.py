"""Dropped, duplicated and corrupt frames."""

from itertools import compress

import av
import numpy as np
import pytest

from simulated_runs import (
    FOOTBRIDGE,
    HOUSES,
    OVERBRIDGE,
    TRUSS,
    EvaluatedSurvey,
    RunCopy,
    get_extent_m,
    run_survey,
    survey_clean_run,
    survey_clean_run_unchecked,
)

_DROPPED_M, _BETWEEN_FILES_M, _OVERLAP_M = get_extent_m(FOOTBRIDGE, 15), get_extent_m(OVERBRIDGE, 15), (490, 530)


@pytest.fixture(scope="module")
def split_run(tmp_path_factory):
    """Return a run of three files with an overlap, a gap, dropped frames and a variable frame rate."""
    run = RunCopy("masks", tmp_path_factory.mktemp("split"), alignment=False)
    half_rate = run.select_frames_between(650, 830) & (run.truth.frame.to_numpy() % 2 == 1)
    is_kept = ~run.select_frames_between(*_DROPPED_M) & ~half_rate
    start, tables = np.datetime64(run.video["start"]), []
    for index, interval_m in enumerate(
        [(0, _OVERLAP_M[1]), (_OVERLAP_M[0], _BETWEEN_FILES_M[0]), (_BETWEEN_FILES_M[1], 2e3)]
    ):
        is_selected = is_kept & run.select_frames_between(*interval_m)
        timestamps_s = run.timestamps_s[is_selected]
        run.encode_video(compress(run.read_frames(), is_selected), timestamps_s - timestamps_s[0], f"part{index}.mp4")
        part_start = start + np.timedelta64(round(timestamps_s[0] * 1000), "ms")
        tables.append(run.video | {"file": f"part{index}.mp4", "start": str(part_start)})
    run.tables["video"] = tables
    return run


@pytest.fixture(scope="module")
def split_survey(split_run):
    """The clocks are taken as exact, so that only the frames' timestamps can change a rating."""
    return split_run.survey()


@pytest.mark.parametrize("gap_m", [_DROPPED_M, _BETWEEN_FILES_M], ids=["dropped frames", "between files"])
def test_video_gap_is_rated_unknown(split_survey, gap_m):
    assert split_survey.get_ratings(gap_m[0] + 10, gap_m[1] - 10) == {"unknown"}


def test_dropped_frames_do_not_shift_ratings(split_survey):
    assert split_survey.find_wrongly_suitable_m() == []
    assert (
        split_survey.find_changed_ratings_m(survey_clean_run("masks"), [_DROPPED_M, _BETWEEN_FILES_M], tolerance_m=11)
        == []
    )


def test_overlapping_frames_count_once(split_survey):
    counts = [
        survey.select_metres(*_OVERLAP_M).n_positions.tolist()
        for survey in (split_survey, survey_clean_run_unchecked("masks"))
    ]
    assert counts[0] == counts[1]


def test_independent_clock_errors_make_only_the_join_of_two_files_unknown(split_run, split_survey):
    split_run.tables["checks"]["alignment"] = True
    checked = EvaluatedSurvey(run_survey(split_run.save(), split_run.output_directory), split_run.directory)
    assert checked.find_wrongly_suitable_m() == []
    metres = checked.select_metres(350, 850)
    unknown_m = metres.along_m[metres.reason.str.contains("clock error")]
    assert unknown_m.between(_OVERLAP_M[1] - 20, _OVERLAP_M[1] + 20).all()


def read_packet_locations(path):
    with av.open(path) as container:
        return sorted((packet.pts, packet.pos, packet.size) for packet in container.demux(video=0) if packet.size)


def test_corrupt_and_truncated_video_keeps_intact_ratings(tmp_path):
    # Error concealment copies earlier frames, which show open sky where the obstacle is.
    run, damaged_m, truncation_m = RunCopy("line", tmp_path), get_extent_m(TRUSS, 12), HOUSES.from_m
    path = run.directory / "sky.mp4"
    with av.open(path) as source, av.open(run.directory / "cut.mp4", "w", options={"movflags": "faststart"}) as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    packets, content = (
        read_packet_locations(run.directory / "cut.mp4"),
        bytearray((run.directory / "cut.mp4").read_bytes()),
    )
    for _, start, size in compress(packets, run.select_frames_between(*damaged_m)):
        content[start + size // 4 : start + size] = bytes(size - size // 4)
    path.write_bytes(content[: packets[run.select_frames_between(0, truncation_m).sum()][1] + 100])

    survey = run.survey()
    assert survey.find_wrongly_suitable_m() == []
    assert survey.get_ratings(*get_extent_m(TRUSS)) == {"unknown"}
    assert "damaged" in survey.get_reasons(*damaged_m)
    assert any(finding.check == "video files" for finding in survey.get_findings())
    # Damage lasts until the next keyframe, which comes every 30 frames of 2 m.
    lost_m = [(damaged_m[0], damaged_m[1] + 60), (truncation_m, np.inf)]
    assert survey.find_changed_ratings_m(survey_clean_run("line"), lost_m) == []
