"""The three actions, lapsing, and rows that match nothing."""

from dataclasses import replace

import pandas as pd
import pytest

from railsky.core.errors import InputError
from railsky.placement.assessment import assess_track
from railsky.review.application import Reviewer
from railsky.review.files import read_review
from track_samples import build_network, build_path, build_positions, build_recipe, get_intervals

RECIPE = build_recipe(balises={"line_speed_kmh": 36})
SOUTH, NORTH, BETWEEN = ([(0, north_m), (1500, north_m)] for north_m in (0, 4.5, 2.2))
HEADER = "author,date,reason,action,run,track,from_m,to_m,km_from,km_to,rating\n"
TREES = {"poor": [(601, 700, 0.4)]}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    labels = {"km_from": 10, "km_to": 11.5}
    return build_network(
        tmp_path_factory.mktemp("review"), (SOUTH, {"id": "1", **labels}), (NORTH, {"id": "2", **labels})
    )


@pytest.fixture
def assess(tmp_path, network):
    def assess_reviewed(rows, first=TREES, later=None, corners=SOUTH, network=network):
        """`first` and `later` are the evidence of a run before and of one after the review's date."""
        (tmp_path / "review.csv").write_text(HEADER + "".join(f"AB,2025-01-01,felled,{row}\n" for row in rows))
        runs = {"a": (first, "2024-05-01")} | ({} if later is None else {"b": (later, "2025-05-01")})
        paths = [build_path(corners, name, sigma_m=0.05) for name in runs]
        tables = [build_positions(path, date=runs[path.name][1], **runs[path.name][0]) for path in paths]
        dates = {name: date for name, (_, date) in runs.items()}
        review = read_review(tmp_path / "review.csv").record_seen_runs(dates, None)
        reviewer = Reviewer(review, {name: name for name in runs}, network, RECIPE)
        result = assess_track(pd.concat(tables, ignore_index=True), paths, network, RECIPE, reviewer=reviewer)
        return replace(result, findings=tuple(reviewer.findings))

    return assess_reviewed


@pytest.mark.parametrize("location", [",1,600,700,,", ",1,,,10.7,10+600", "a,,600,700,,", ",,600,700,,"])
def test_raised_rating_opens_zones_and_keeps_the_computed_one(assess, location):
    result = assess([f"set-rating,{location},suitable"])
    assert get_intervals(result.segments, rating="suitable") == [(0, 1500)]
    assert get_intervals(result.segments, computed_rating="unsuitable") == [(600, 700)]
    assert get_intervals(result.balise_zones, direction="forward") == [(300, 1480)]
    segment = result.segments.iloc[65]
    assert segment.review == "set to suitable (AB, 2025-01-01: felled)"
    assert segment.reason == "set by review (AB, 2025-01-01: felled); computed: unsuitable"


@pytest.mark.parametrize(("corners", "expected"), [(SOUTH, (600, 700)), (SOUTH[::-1], (800, 900))])
def test_run_distances_reach_their_ends_on_the_track_between_frames(assess, corners, expected):
    evidence = TREES | {"missing": [(600, 603), (698, 701)]}
    segments = assess(["set-rating,a,,600,700,,,marginal"], evidence, corners=corners).segments
    assert get_intervals(segments, rating="marginal") == [expected]


def test_raising_needs_whole_segments_and_lowering_any_overlap(assess):
    segments = assess(["set-rating,,,605,695,,,suitable", "set-rating,,,905,915,,,marginal"], network=None).segments
    assert get_intervals(segments, rating="unsuitable") == [(600, 610), (690, 700)]
    assert get_intervals(segments, rating="marginal") == [(900, 920)]


def test_worse_rating_decides_where_rows_overlap(assess):
    segments = assess(["set-rating,,1,650,660,,,marginal", "set-rating,,1,600,700,,,suitable"]).segments
    assert get_intervals(segments, rating="suitable") == [(0, 650), (660, 1500)]


def test_track_set_to_unsuitable_is_a_blockage_and_a_raised_gap_is_not(assess):
    result = assess(
        ["set-rating,,1,400,440,,,unsuitable", "set-rating,,1,990,1050,,,suitable"], {"missing": [(1002, 1038)]}
    )
    assert get_intervals(result.balise_zones, direction="forward") == [(300, 380), (560, 1480)]


@pytest.mark.parametrize(
    ("first", "later", "lapses"),
    [
        (TREES, {}, False),
        (TREES, {"poor": [(601, 700, 0.38)]}, False),
        (TREES, {"poor": [(901, 950, 0)]}, False),
        (TREES, {"poor": [(651, 660, 0.1)]}, True),
        ({"poor": [(601, 700, 0.96)]}, {"poor": [(601, 700, 0.94)]}, True),
        ({"missing": [(602, 698)]}, {"poor": [(601, 700, 0.97)]}, True),
        ({"missing": [(602, 698)]}, {}, False),
    ],
)
def test_raised_rating_lapses_only_on_worse_evidence(assess, first, later, lapses):
    result = assess(["set-rating,,1,600,700,,,suitable"], first, later)
    reviewed = result.segments.iloc[60:70]
    assert (reviewed.rating == (reviewed.computed_rating if lapses else "suitable")).all()
    assert ("lapsed review" in [finding.check for finding in result.findings]) == lapses
    assert reviewed.review.str.contains("lapsed").any() == lapses


@pytest.mark.parametrize("location", ["a,,600,700,,", ",1,,,10.6,10.7"])
def test_rejected_frames_are_no_evidence(assess, location):
    alone = assess([f"reject-frames,{location},"])
    assert set(alone.segments.rating[60:70]) == {"unknown"}
    assert set(alone.segments.computed_rating[60:70]) == {"unsuitable"}
    assert alone.positions.availability[~alone.positions.valid].isna().sum() == 101
    pooled = assess([f"reject-frames,{location},"], later={"poor": [(651, 660, 0.97)]}).segments
    assert get_intervals(pooled, rating="suitable") == [(0, 650), (660, 1500)]


def test_assigned_track_resolves_an_ambiguous_run(assess):
    assert set(assess([], corners=BETWEEN).segments.rating) == {"unknown"}
    segments = assess(["assign-track,a,2,0,1005,,,"], corners=BETWEEN).segments
    assert get_intervals(segments, track_id="2", rating="suitable") == [(0, 600), (700, 1000)]
    assert not (segments.track_id == "1").any()
    assert segments.review[segments.track_id == "2"].str.startswith("track assigned").all()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("set-rating,,2,600,700,,,suitable", "matches no surveyed segment"),
        ("set-rating,,1,,,25,26,unsuitable", "matches no surveyed segment"),
        ("set-rating,,1,603,607,,,suitable", "whole segment"),
        ("set-rating,,9,600,700,,,suitable", "names no track"),
        ("reject-frames,z,,,,,,", "names no run of the survey, which has: a"),
        ("reject-frames,a,,5000,6000,,,", "matches no position"),
        ("assign-track,a,2,5000,6000,,,", "matches no position"),
    ],
)
def test_row_that_matches_nothing_is_an_error(assess, row, message):
    with pytest.raises(InputError, match=f"review.csv: line 3, .*{message}"):
        assess(["set-rating,,1,0,10,,,marginal", row])


def test_kilometres_need_a_centreline(assess):
    with pytest.raises(InputError, match="needs a centreline"):
        assess(["set-rating,,,,,10.6,10.7,suitable"], network=None)
