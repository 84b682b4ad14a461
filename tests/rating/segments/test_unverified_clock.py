import numpy as np
import pandas as pd
import pytest

from railsky.placement.assessment import assess_track
from railsky.rating.segments.reasons import SegmentReason
from track_samples import build_network, build_path, build_positions, build_recipe, get_intervals

CORNERS = [(0, 0), (1000, 0)]
RECIPE = build_recipe(balises={"line_speed_kmh": 36})


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return build_network(tmp_path_factory.mktemp("clock"), ([(0, 0), (403, 0)], {}), ([(403, 0), (1000, 0)], {}))


def assess_runs(network, *runs):
    """Each run is (unverified_reach_m, keyword arguments of positions_on)."""
    paths = [build_path(CORNERS, str(index)) for index in range(len(runs))]
    tables = [
        build_positions(path, **evidence).assign(unverified_reach_m=reach_m)
        for path, (reach_m, evidence) in zip(paths, runs, strict=True)
    ]
    return assess_track(pd.concat(tables, ignore_index=True), paths, network, RECIPE)


def get_suitable_length_m(result):
    return sum(to_m - from_m for from_m, to_m in get_intervals(result.segments, rating="suitable"))


def test_worse_positions_gaps_and_video_ends_within_reach_give_unknown():
    segments = assess_runs(None, (35, {"poor": [(301, 309, 0), (501, 509, 0.97)], "missing": [(702, 719)]})).segments
    assert get_intervals(segments, rating="suitable") == [(40, 260), (350, 460), (550, 660), (760, 960)]
    assert get_intervals(segments, rating="unsuitable") == [(300, 310)]
    assert get_intervals(segments, reason="no video") == [(700, 720)]
    assert get_intervals(segments, reason=SegmentReason.CLOCK_UNVERIFIED)[:3] == [(0, 40), (260, 300), (310, 350)]


def test_reach_equal_to_the_verified_reach_changes_nothing():
    assert get_suitable_length_m(assess_runs(None, (4, {"poor": [(305, 306, 0)], "reach_m": 4}))) == 990


@pytest.mark.parametrize("reach_m", [np.inf, np.nan])
def test_unbounded_offset_leaves_open_sky_unknown(reach_m, network):
    for centreline in (None, network):
        assert set(assess_runs(centreline, (reach_m, {})).segments.reason) == {SegmentReason.CLOCK_UNVERIFIED}


def test_verified_run_keeps_its_rating_and_does_not_verify_the_other_run(network):
    verified = (0, {"missing": [(500, 2000)]})
    expected = get_intervals(assess_runs(network, verified).segments, rating="suitable")
    assert get_intervals(assess_runs(network, verified, (np.inf, {})).segments, rating="suitable") == expected
    # The gap of the unverified run lies in verified track, but its reach extends beyond.
    pooled = assess_runs(network, verified, (100, {"missing": [(450, 480)]})).segments
    assert get_intervals(pooled, rating="unknown") == [(90, 180), (490, 597)]


def test_recovery_starts_where_a_blockage_may_end():
    zones = assess_runs(None, (50, {"poor": [(100, 400, 0), (400, 500, 0.8)]})).balise_zones
    assert get_intervals(zones, direction="forward")[0][0] >= 400 + 50 + 300


@pytest.mark.parametrize("seed", range(20))
def test_no_offset_within_reach_gives_wrongly_suitable_track(seed):
    rng = np.random.default_rng(seed)
    reach_m = rng.choice([2, 4, 15, 60])
    offset_m = rng.integers(-reach_m, reach_m + 1)
    poor = [(start_m, start_m + rng.integers(1, 30), 0.5) for start_m in rng.integers(-50, 1050, 5)]
    shifted = [(from_m + offset_m, to_m + offset_m, availability) for from_m, to_m, availability in poor]
    segments = assess_runs(None, (reach_m, {"poor": shifted})).segments
    suitable = segments[segments.rating == "suitable"]
    assert len(suitable)
    for from_m, to_m, _ in poor:
        assert not ((suitable.from_m <= to_m - 1) & (suitable.to_m > from_m)).any()
