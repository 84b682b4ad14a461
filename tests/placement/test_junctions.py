"""Branch approaches, switches, track confirmation and ETCS engineering data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from railsky.placement.assessment import assess_track
from railsky.placement.comparison import compare_surveys
from railsky.placement.proposals import evaluate_proposals
from railsky.placement.reasons import BaliseReason, VerdictReason
from railsky.track.network import ExcludedZone, FixedBalise, PlacementConstraints
from track_samples import assess_run, build_network, build_path, build_positions, build_recipe, get_intervals

RECIPE = build_recipe(balises={"line_speed_kmh": 36, "max_spacing_m": 400})  # recovery takes 50 to 300 m
MAIN, BRANCH = [(0, 0), (3000, 0)], [(1503, 0), (1703, 20), (3000, 400)]
# In reverse travel the branch joins the main line at 1503 m; the run's metres 0 to 1552 lie on the branch.
FROM_BRANCH = [*BRANCH[::-1], (0, 0)]
SOUTH, NORTH = [(0, 0), (3000, 0)], [(0, 4.5), (3000, 4.5)]
CROSSING = [(0, 0), (1503, 0), (1563, 4.5), (3000, 4.5)]


@pytest.fixture(scope="module")
def junction(tmp_path_factory):
    return build_network(tmp_path_factory.mktemp("junction"), (MAIN, {"id": "main"}), (BRANCH, {"id": "branch"}))


@pytest.fixture(scope="module")
def double_track(tmp_path_factory):
    labels = {"km_from": 10.0004, "km_to": 13.0004}
    tracks = (SOUTH, {"id": "south", **labels}), (NORTH, {"id": "north", **labels}), (CROSSING[1:3], {"id": "x"})
    return build_network(tmp_path_factory.mktemp("double"), *tracks)


def assess_runs(network, *runs, previous=None):
    """Each run is (corners, keyword arguments of positions_on)."""
    paths = [build_path(corners, str(index), sigma_m=0.05) for index, (corners, _) in enumerate(runs)]
    tables = [build_positions(path, **evidence) for path, (_, evidence) in zip(paths, runs, strict=True)]
    return assess_track(pd.concat(tables, ignore_index=True), paths, network, RECIPE, previous)


@pytest.fixture
def evaluate(tmp_path):
    def evaluate_list(result, network, text):
        (tmp_path / "list.csv").write_text(text)
        return evaluate_proposals(tmp_path / "list.csv", result.segments, network, RECIPE)

    return evaluate_list


@pytest.mark.parametrize(
    ("branch_runs", "verdict", "reason"),
    [
        ([], "unknown", VerdictReason.NEAR_UNSURVEYED_BRANCH),
        ([(FROM_BRANCH, {"poor": [(1200, 1500, 0)]})], "not acceptable", "has not recovered"),
        ([(FROM_BRANCH, {})], "acceptable", VerdictReason.IN_ZONE),
    ],
)
def test_virtual_balise_50_m_past_a_junction_needs_an_open_branch(junction, evaluate, branch_runs, verdict, reason):
    result = assess_runs(junction, (MAIN, {}), *branch_runs)
    table, _ = evaluate(result, junction, "track,at_m,direction\nmain,1453,reverse\n")
    assert table.verdict[0] == verdict
    assert reason in table.reason[0]


def test_unsurveyed_branch_is_a_long_blockage_in_zones_and_plan(junction):
    result = assess_runs(junction, (MAIN, {}))
    assert get_intervals(result.balise_zones, direction="reverse") == [(20, 1203), (1543, 2700)]
    assert get_intervals(result.balise_zones, direction="forward") == [(300, 1483), (1543, 2980)]
    reverse = result.balises[(result.balises.kind == "virtual") & (result.balises.direction != "forward")]
    assert not reverse.at_m.between(1201.01, 1545).any()


def test_unsurveyed_through_track_behind_a_crossover_is_a_long_blockage(double_track):
    zones = assess_runs(double_track, (CROSSING, {})).balise_zones
    north, south = (zones[zones.track_id == track] for track in ("north", "south"))
    assert get_intervals(north, direction="forward") == [(1563 + 300, 2980)]
    assert get_intervals(south, direction="reverse") == [(20, 1503 - 300)]


def test_physical_balise_names_the_unsurveyed_branch(junction):
    recipe = build_recipe(balises={"line_speed_kmh": 72, "max_spacing_m": 400})
    balises = assess_run(build_path(MAIN), junction, recipe).balises
    assert BaliseReason.UNSURVEYED_BRANCH in set(balises.reason[balises.at_m.between(900, 1503)])


def test_compare_does_not_confirm_a_balise_whose_branch_was_not_resurveyed(junction):
    network = replace(junction, constraints=PlacementConstraints((FixedBalise("V", "virtual", "reverse", 0, 1453),)))
    old, new = assess_runs(network, (MAIN, {}), (FROM_BRANCH, {})), assess_runs(network, (MAIN, {}))
    without_centreline = assess_runs(None, (MAIN, {}))
    for survey, expected in ((old, "confirmed"), (new, "not confirmed"), (without_centreline, "not confirmed")):
        balises = compare_surveys(old.segments, old.balises, survey.segments, survey.balise_zones, RECIPE).balises
        assert balises.set_index("name").status["V"] == expected
        assert set(balises.status[balises.reason == BaliseReason.TRACK_CONFIRMATION]) == {"unaffected"}


@pytest.mark.parametrize("seed", range(5))
def test_removing_evidence_never_makes_a_balise_acceptable(junction, evaluate, seed):
    rng = np.random.default_rng(seed)

    def sample_intervals(count, *value):
        return [(start, start + rng.integers(12, 150), *value) for start in rng.integers(900, 2000, count)]

    # Both runs see the same sky where they share the track, so that neither alone holds the worst evidence.
    main_poor = sample_intervals(1, rng.choice([0, 0.7]))
    branch_poor = [(start - 600, min(end - 600, 1490), value) for start, end, value in sample_intervals(1, 0)]
    complete = [(MAIN, {"poor": main_poor}), ([*BRANCH[::-1], (1490, 0)], {"poor": branch_poor})]
    with_gaps = [(corners, evidence | {"missing": sample_intervals(1)}) for corners, evidence in complete]
    rows = [f"main,{at_m},{direction}" for at_m in range(905, 2100, 15) for direction in ("forward", "reverse")]
    text = "\n".join(["track,at_m,direction", *rows])
    acceptable = [
        evaluate(assess_runs(junction, *runs), junction, text)[0].verdict == "acceptable"
        for runs in (complete, with_gaps, with_gaps[:1])
    ]
    assert acceptable[0].any()
    assert not (acceptable[1] & ~acceptable[0]).any()
    assert not (acceptable[2] & ~acceptable[0]).any()


@pytest.mark.parametrize("overlap_m", [-1, 0, 1])
def test_end_to_end_junction_is_neither_a_switch_nor_a_branch(overlap_m, tmp_path):
    network = build_network(tmp_path, ([(0, 0), (1503, 0)], {}), ([(1503 - overlap_m, 0), (3000, 0)], {}))
    result = assess_run(build_path(MAIN), network, RECIPE)
    assert set(result.balises.kind) == {"virtual"}
    zones = result.balise_zones[result.balise_zones.direction == "forward"]
    assert (zones.to_m - zones.from_m).sum() == pytest.approx(2680, abs=1.1)


@pytest.fixture(scope="module")
def crossover_survey(double_track):
    return assess_runs(double_track, (SOUTH, {"poor": [(500, 800, 0)]}), (NORTH, {}), (CROSSING, {}))


@pytest.mark.parametrize(
    ("track", "direction", "toe_m", "joins_m"),
    [
        ("south", "forward", 1503, 0),
        ("north", "forward", 1503, 60),
        ("north", "reverse", 1563, 0),
        ("south", "reverse", 1563, 60),
    ],
)
def test_first_balise_on_each_leg_of_a_crossover_is_physical(crossover_survey, track, direction, toe_m, joins_m):
    balises = crossover_survey.balises
    balises = balises[(balises.track_id == track) & balises.direction.isin([direction, "both"])]
    ahead_m = (balises.at_m - toe_m) * (1 if direction == "forward" else -1)
    first = ahead_m[ahead_m > joins_m].idxmin()
    assert (balises.kind[first], balises.reason[first]) == ("physical", BaliseReason.TRACK_CONFIRMATION)
    assert 42 <= ahead_m[first] <= 198.01
    assert balises.group_size[first] == 2


def test_plan_passes_its_own_check_with_kilometres_rounded_to_the_metre(crossover_survey, double_track, evaluate):
    plan = crossover_survey.balises
    assert not plan.duplicated(["track_id", "at_m"]).any()
    assert set(plan.direction[plan.kind == "physical"]) == {"both"}
    text = plan[["track_id", "km", "kind", "direction"]].round(3).to_csv(index=False)
    table, breaches = evaluate(crossover_survey, double_track, text)
    assert set(table.verdict) == {"acceptable"}
    assert breaches.empty


def test_list_is_checked_for_switches_and_track_confirmation(crossover_survey, double_track, evaluate):
    header = "track,at_m,kind,direction\n"
    rows = "south,1520,physical,\nx,30,virtual,\nsouth,1650,virtual,forward\n"
    table, breaches = evaluate(crossover_survey, double_track, header + rows)
    assert table.reason.tolist() == [VerdictReason.IN_SWITCH] * 2 + [VerdictReason.AFTER_FACING_POINTS]
    assert set(table.verdict) == {"not acceptable"}
    assert (breaches.from_name == "facing points").sum() == 4
    table, breaches = evaluate(crossover_survey, double_track, header + rows + "south,1600,physical,\n")
    assert table.verdict[2] == "acceptable"
    assert (breaches.from_name == "facing points").sum() == 3


def test_confirming_balise_moves_past_an_excluded_zone_and_is_reported(junction):
    network = replace(
        junction, constraints=PlacementConstraints(excluded=(ExcludedZone("bridge", "physical", 0, 1500, 1800),))
    )
    result = assess_runs(network, (MAIN, {}))
    after = result.balises[(result.balises.at_m > 1503) & (result.balises.direction != "reverse")].iloc[0]
    assert (after.kind, after.at_m) == ("physical", pytest.approx(1802))
    assert "no room for a physical balise within 200 m" in result.findings[-1].message


def test_names_and_unaffected_locations_stay_when_a_survey_is_extended(junction):
    old = assess_runs(junction, ([(130, 0), (3000, 0)], {})).balises
    new = assess_runs(junction, ([(50, 0), (3000, 0)], {}), ([*BRANCH[::-1], (1400, 0)], {}), previous=old).balises
    shared = old.merge(new, on="name")
    assert len(shared) >= len(old) - 2
    assert shared.at_m_x.tolist() == pytest.approx(shared.at_m_y.tolist(), abs=0.5)
    assert assess_runs(junction, ([(130, 0), (3000, 0)], {}), previous=old).balises.equals(old)


def test_virtual_balise_may_follow_the_confirming_balise_within_200_m(junction):
    constraints = PlacementConstraints(
        (FixedBalise("P", "physical", "both", 0, 1550),), (ExcludedZone("", "virtual", 0, 1660, 2040),)
    )
    balises = assess_runs(replace(junction, constraints=constraints), (MAIN, {})).balises
    after = balises[balises.at_m > 1551]
    assert set(after.kind) == {"virtual"}
    assert after.at_m.iloc[0] == pytest.approx(1658, abs=0.01)


def build_one_way_tracks(directory, south, north, crossover):
    tracks = zip((SOUTH, NORTH, CROSSING[1:3]), ("south", "north", "x"), (south, north, crossover), strict=True)
    return build_network(directory, *((corners, {"id": name, "one_way": value}) for corners, name, value in tracks))


def test_one_way_track_is_planned_and_checked_for_its_direction_only(tmp_path, evaluate):
    network = build_one_way_tracks(tmp_path, "forward", "reverse", "")
    result = assess_runs(network, (SOUTH, {"poor": [(501, 600, 0)]}), (NORTH, {}))
    for layer in (result.balise_zones, result.balises[result.balises.kind == "virtual"]):
        assert set(zip(layer.track_id, layer.direction, strict=True)) == {("south", "forward"), ("north", "reverse")}
    # The crossover leaves both tracks, so it is no approach to either, though both switches are facing.
    assert get_intervals(result.balise_zones, track_id="south") == [(300, 480), (900, 1483), (1543, 2980)]
    assert result.balises.linking_reverse_m[result.balises.track_id == "south"].isna().all()
    plan = result.balises[["track_id", "at_m", "kind"]].round()
    table, breaches = evaluate(result, network, plan.to_csv(index=False))
    assert set(table.verdict) == {"acceptable"}
    assert breaches.empty
    table, _ = evaluate(result, network, "track,at_m,direction\nsouth,1200,reverse\n")
    assert (table.verdict[0], table.reason[0][:47]) == ("not acceptable", VerdictReason.AGAINST_ONE_WAY)


def test_trailing_points_on_one_way_track_need_no_confirmation(tmp_path):
    network = build_one_way_tracks(tmp_path, "reverse", "forward", "")
    result = assess_runs(network, (SOUTH, {}), (NORTH, {}), (CROSSING, {}))
    assert BaliseReason.TRACK_CONFIRMATION not in set(result.balises.reason)
    assert not result.balises.at_m[result.balises.track_id == "south"].between(1503, 1543).any()


def test_one_way_branch_that_leads_away_is_no_blockage(tmp_path):
    network = build_network(tmp_path, (MAIN, {"id": "main"}), (BRANCH, {"id": "branch", "oneway": "yes"}))
    zones = assess_runs(network, (MAIN, {})).balise_zones
    assert get_intervals(zones, direction="reverse") == [(20, 1483), (1543, 2700)]


def test_engineering_data_of_a_plain_line():
    balises = assess_run(build_path([(0, 0), (2000, 0)]), recipe=RECIPE, poor=[(1001, 1040, 0)]).balises
    assert balises.name.tolist() == ["VB-run-398", "VB-run-796", "VB-run-1194", "VB-run-1592", "VB-run-1698"]
    np.testing.assert_allclose(balises.linking_forward_m, [398, 398, 398, 106, np.nan])
    np.testing.assert_allclose(balises.linking_reverse_m, [np.nan, 398, 398, 398, 106])
    # Forward zones start at 300 and 1160 m; reverse zones start at 1700 and 880 m.
    np.testing.assert_allclose(balises.approach_margin_m, [98, 84, 34, 108, 2])
    # The blockage of 40 m takes 4 s, and the recovery after it 12 s.
    np.testing.assert_allclose(balises.longest_outage_s, [np.nan, 16, 16, 0, np.nan])
    assert balises.group_size.tolist() == [2, 1, 1, 1, 2]
    assert set(balises.location_accuracy_m) == {22}
