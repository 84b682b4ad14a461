import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from railsky.placement.assessment import assess_track
from track_samples import assess_run, build_network, build_path, build_positions, build_recipe, get_intervals

PATH = build_path([(0, 0), (203, 0)])


def build_segments(positions, path=PATH, **settings):
    return assess_track(positions, [path], None, build_recipe(segments=settings)).segments


def test_segments_are_contiguous_multiples_of_ten_metres():
    segments = assess_run(PATH, missing=[(50, 120)]).segments
    assert segments.from_m.tolist() == list(range(0, 210, 10))
    assert segments.to_m.tolist() == [*range(10, 210, 10), 203]
    lengths_m = [Geod(ellps="WGS84").geometry_length(line) for line in segments.geometry]
    np.testing.assert_allclose(lengths_m, segments.to_m - segments.from_m, atol=1e-3)
    assert not {"km_from", "track_id"} & set(segments)


@pytest.mark.parametrize(
    ("availability", "rating"), [(0.99, "suitable"), (0.9899, "marginal"), (0.95, "marginal"), (0.9499, "unsuitable")]
)
def test_worst_position_decides_the_rating(availability, rating):
    segment = assess_run(PATH, poor=[(55, 56, availability)]).segments.iloc[5]
    assert (segment.rating, segment.availability, segment.worst_position) == (rating, availability, 55)


def test_position_affects_segments_within_reach_m():
    assert get_intervals(assess_run(PATH, poor=[(55, 56, 0)], reach_m=4).segments, rating="unsuitable") == [(50, 60)]
    assert get_intervals(assess_run(PATH, poor=[(55, 56, 0)], reach_m=16).segments, rating="unsuitable") == [(30, 80)]


def test_a_gap_over_five_metres_is_unknown_in_every_segment_that_it_touches():
    assert get_intervals(assess_run(PATH, missing=[(58, 62)]).segments, rating="unknown") == []
    assert get_intervals(assess_run(PATH, missing=[(58, 63)]).segments, rating="unknown", reason="no video") == [
        (50, 70)
    ]
    ends = assess_run(PATH, invalid=[(0, 6), (198, 300)]).segments
    assert get_intervals(ends, rating="unknown", reason="too dark") == [(0, 10), (190, 203)]


def test_short_gap_among_rejected_positions_takes_their_reason():
    path = build_path([(0, 0), (400, 0)])
    segments = assess_run(path, invalid=[(50, 300)], missing=[(75, 105), (145, 235), (285, 315)]).segments
    assert get_intervals(segments, reason="no video") == [(150, 230), (290, 320)]


def test_gap_overrides_marginal_but_not_unsuitable():
    segments = assess_run(PATH, missing=[(52, 78)], poor=[(51, 52, 0.9), (78, 79, 0.97)]).segments
    assert segments.rating[5:8].tolist() == ["unsuitable", "unknown", "unknown"]
    assert segments.iloc[6][["availability", "n_los_min", "pdop_max", "worst_position"]].isna().all()


def test_failure_due_to_unseen_sky_is_unknown():
    positions = build_positions(PATH, poor=[(55, 56, 0.1), (75, 77, 0.1)])
    positions.loc[[55, 75], ["unseen", "reason"]] = True, "hidden by the pantograph"
    segments = build_segments(positions)
    assert get_intervals(segments, rating="unknown", reason="hidden by the pantograph") == [(50, 60)]
    assert get_intervals(segments, rating="unsuitable", reason="cutting") == [(70, 80)]


def test_the_measured_signal_only_lowers_a_rating():
    positions = build_positions(PATH, poor=[(30, 40, 0.1)]).assign(signal_rating=None, signal_reason="")
    for row, rating in {5: "marginal", 15: "unknown", 25: "unsuitable", 35: "marginal"}.items():
        positions.loc[row, ["signal_rating", "signal_reason"]] = rating, "weak signal"
    segments = build_segments(positions)
    assert segments.rating[:5].tolist() == ["marginal", "unknown", "unsuitable", "unsuitable", "suitable"]
    assert segments.reason[:4].tolist() == ["weak signal"] * 3 + ["cutting"]


def test_no_solution_is_the_worst_value_and_no_orbits_is_null():
    positions = build_positions(PATH)
    positions.loc[5, ["n_los", "pdop", "hdop"]] = 2, np.nan, np.nan
    positions.loc[10:19, ["n_los", "n_nlos", "pdop", "hdop"]] = np.nan
    first, second, third = (row for _, row in build_segments(positions)[:3].iterrows())
    assert (first.pdop_max, first.hdop_max, first.n_no_fix, first.n_los_min) == (np.inf, np.inf, 1, 2)
    assert first.n_los_mean == pytest.approx(12.8)
    assert second[["pdop_max", "n_no_fix", "n_los_min", "n_los_mean"]].isna().all()
    assert (third.pdop_max, third.n_no_fix) == (1.4, 0)


def test_a_segment_between_two_frames_takes_the_worse_of_them():
    segments = build_segments(build_positions(PATH, poor=[(8, 9, 0)])[::4].reset_index(drop=True), length_m=1)
    assert get_intervals(segments, rating="unsuitable") == [(5, 12)]


@pytest.mark.parametrize("evidence", [{"missing": [(0, 999)]}, {"invalid": [(0, 999)]}])
def test_a_run_without_evidence_is_unknown_throughout(evidence, tmp_path):
    for network in (None, build_network(tmp_path, ([(0, 0), (203, 0)], {}))):
        assert get_intervals(assess_run(PATH, network, **evidence).segments, rating="unknown") == [(0, 203)]


def test_runs_are_not_merged_without_a_centreline():
    paths = [build_path([(0, 0), (100, 0)], name) for name in ("b", "a")]
    positions = pd.concat([build_positions(paths[0]), build_positions(paths[1], poor=[(0, 200, 0)])], ignore_index=True)
    result = assess_track(positions, paths, None, build_recipe())
    assert result.segments.groupby("run").rating.unique().map(list).to_dict() == {
        "a": ["unsuitable"],
        "b": ["suitable"],
    }
    assert result.positions.distance_m.equals(positions.distance_m)


@given(st.integers(0, 10**6))
def test_ratings_equal_a_scalar_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    positions = build_positions(PATH)[rng.random(204) < rng.uniform(0.3, 1)].reset_index(drop=True)
    count = len(positions)
    positions["distance_m"] = np.minimum(positions.distance_m + rng.random(count), 202.9)
    positions["availability"] = rng.choice([1, 0.97, 0.5], count, p=[0.94, 0.03, 0.03])
    positions["valid"], positions["reach_m"] = rng.random(count) < 0.9, rng.uniform(0, 8, count)
    valid = positions[positions.valid]
    edges = [0, *valid.distance_m, 203]
    for segment in build_segments(positions)[:-1].itertuples():
        near = (valid.distance_m + valid.reach_m >= segment.from_m) & (valid.distance_m - valid.reach_m < segment.to_m)
        worst = valid.availability[near].min()
        gap = any(
            end_m - start_m > 5 and start_m < segment.to_m and end_m > segment.from_m
            for start_m, end_m in itertools.pairwise(edges)
        )
        expected = "unsuitable" if worst < 0.95 else "unknown" if gap else "marginal" if worst < 0.99 else "suitable"
        assert segment.rating == expected
