from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from railsky.placement.assessment import assess_track
from railsky.track.network import ExcludedZone, FixedBalise, PlacementConstraints
from track_samples import (
    assess_run,
    build_network,
    build_path,
    build_positions,
    build_recipe,
    compute_east_m,
    get_intervals,
)

SLOW = build_recipe(balises={"line_speed_kmh": 36, "max_spacing_m": 400})  # recovery takes 50 to 300 m
PATH = build_path([(0, 0), (3000, 0)])
BLOCKAGES = [(600, 610, 0.1), (1000, 1040, 0.4), (1500, 1520, 0.6), (2000, 2200, 0.0)]


def test_zones_keep_the_alert_limit_and_the_recovery_of_each_direction():
    zones = assess_run(PATH, recipe=SLOW, poor=BLOCKAGES).balise_zones
    assert get_intervals(zones, direction="forward") == [
        (300, 580),
        (660, 980),
        (1160, 1480),
        (1540, 1980),
        (2500, 2980),
    ]
    assert get_intervals(zones, direction="reverse") == [
        (20, 550),
        (630, 880),
        (1060, 1480),
        (1540, 1700),
        (2220, 2700),
    ]


def test_short_blockage_does_not_reset_recovery():
    zones = assess_run(PATH, recipe=SLOW, poor=[(1000, 1200, 0), (1250, 1260, 0)]).balise_zones
    assert get_intervals(zones, direction="forward")[1] == (1500, 2980)


def test_unknown_track_and_gaps_are_blockages():
    zones = assess_run(PATH, recipe=SLOW, missing=[(1002, 1038), (2001, 2009)], poor=[(2000, 2001, 0.9)]).balise_zones
    assert get_intervals(zones, direction="forward") == [(300, 980), (1160, 1980), (2060, 2980)]


def test_reversal_counts_as_survey_end():
    zones = assess_run(build_path([(0, 0), (1005, 0), (0, 0)]), recipe=SLOW).balise_zones
    assert get_intervals(zones, direction="forward") == [(300, 980), (1310, 1990)]


def test_physical_balises_state_their_reason():
    path = build_path([(0, 0), (6000, 0)])
    balises = assess_run(path, recipe=SLOW, poor=[(1000, 1700, 0)], invalid=[(4000, 4700)]).balises
    physical = balises[balises.kind == "physical"]
    assert set(physical.direction[physical.at_m.between(1000, 1700)]) == {"both"}
    assert physical.reason[physical.at_m < 3000].str.endswith("cutting").tolist() == [True] * 3
    assert physical.reason[physical.at_m > 3000].str.startswith("resurvey").tolist() == [True] * 3
    assert balises.name.is_unique


def test_physical_balise_serves_both_directions_with_no_virtual_one_beside_it():
    balises = assess_run(build_path([(0, 0), (1100, 0)]), recipe=SLOW, poor=[(0, 200, 0)]).balises
    assert balises[["kind", "direction", "at_m"]].round().to_numpy().tolist() == [
        ["physical", "both", 398],
        ["virtual", "both", 796],
    ]


def test_short_survey_reason_suggests_extension():
    balises = assess_run(build_path([(0, 0), (1900, 0)])).balises
    assert balises.kind.tolist() == ["physical"]
    assert "extend the survey" in balises.reason[0]


@pytest.mark.parametrize("seed", range(4))
def test_plan_is_invariant_to_splitting_and_reversing_tracks(seed, tmp_path):
    rng = np.random.default_rng(seed)
    edges = np.unique([0, 3000, *(10 * rng.integers(1, 300, 40))])
    flipped = {str(start): bool(rng.integers(2)) for start in edges[:-1]}
    pieces = [
        ([(start, 1), (end, 1)][:: -1 if flipped[str(start)] else 1], {"id": str(start)})
        for start, end in rng.permutation(np.stack([edges[:-1], edges[1:]], axis=1))
    ]
    evidence = {"poor": [(from_m + 1, to_m, worst) for from_m, to_m, worst in BLOCKAGES], "recipe": SLOW}
    whole, split = assess_run(PATH, **evidence), assess_run(PATH, build_network(tmp_path, *pieces), **evidence)
    for direction in ("forward", "reverse"):
        zones = split.balise_zones[
            (split.balise_zones.direction == direction) != split.balise_zones.track_id.map(flipped)
        ]
        ends = pd.DataFrame(
            [sorted(compute_east_m(zone)[[0, -1]]) for zone in zones.geometry], columns=["from_m", "to_m"]
        )
        assert get_intervals(ends.sort_values("from_m")) == get_intervals(whole.balise_zones, direction=direction)
        balises = split.balises
        serving = (balises.direction == "both") | ((balises.direction == direction) != balises.track_id.map(flipped))
        assert np.diff(np.sort([0, *compute_east_m(balises.geometry[serving]), 3000])).max() < 400.01
    assert split.balises.kind.value_counts().to_dict() == whole.balises.kind.value_counts().to_dict()


def test_recovery_time_follows_the_centreline_speed(tmp_path):
    network = build_network(tmp_path, ([(0, 0), (100, 0)], {"speed": 36}), ([(100, 0), (3000, 0)], {"speed": 72}))
    zones = assess_run(PATH, network).balise_zones
    assert compute_east_m(zones[zones.direction == "forward"].geometry)[0] == pytest.approx(100 + 20 * 20, abs=0.01)


def assess_junction(tmp_path, **branch_evidence):
    main, branch = [(0, 0), (3000, 0)], [(1503, 0), (1703, 20), (3000, 400)]
    network = build_network(tmp_path, (main, {"id": "main"}), (branch, {"id": "branch"}))
    paths = [build_path(main, "a"), build_path([*branch[::-1], (0, 0)], "b")]
    positions = pd.concat([build_positions(paths[0]), build_positions(paths[1], **branch_evidence)], ignore_index=True)
    return assess_track(positions, paths, network, SLOW)


def test_branch_blockage_propagates_past_the_junction(tmp_path):
    result = assess_junction(tmp_path, poor=[(1200, 1500, 0)])
    assert get_intervals(result.balise_zones, track_id="main", direction="forward") == [(300, 1503), (1543, 2980)]
    (_, last_m), (first_m, _) = get_intervals(result.balise_zones, track_id="main", direction="reverse")
    assert (last_m, first_m) == (pytest.approx(1503 - 250, abs=5), 1543)
    for direction in ("forward", "reverse"):
        balises = result.balises[result.balises.direction.isin([direction, "both"])]
        main, branch = (balises.at_m[balises.track_id == name] for name in ("main", "branch"))
        assert np.diff(np.sort([0, *main, 3000])).max() < 400.01
        assert np.diff(np.sort([0, *main[main <= 1503], *(branch + 1503), 1503 + 1552])).max() < 400.01


def test_spacing_is_kept_on_a_circular_line(tmp_path):
    angles = np.linspace(0, 2.2 * np.pi, 221)
    ring = 400 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    result = assess_run(build_path(ring), build_network(tmp_path, (ring[:201], {})), SLOW)
    length_m, at_m = result.segments.to_m.max(), result.balises.at_m.to_numpy()
    assert get_intervals(result.balise_zones, direction="forward") == [(0, round(length_m, 1))]
    assert np.diff(at_m, append=at_m[0] + length_m).max() < 400.01
    assert set(result.balises.kind) == {"virtual"}


def assess_with_constraints(tmp_path, *, fixed=(), excluded=(), **evidence):
    network = replace(
        build_network(tmp_path, ([(0, 0), (3000, 0)], {})), constraints=PlacementConstraints(fixed, excluded)
    )
    return assess_run(PATH, network, SLOW, **evidence)


def test_fixed_balises_replace_new_ones(tmp_path):
    fixed = (FixedBalise("PB1", "physical", "both", 0, 1250), FixedBalise("old", "physical", "both", 0, 1650))
    balises = assess_with_constraints(tmp_path, fixed=fixed, poor=[(1200, 1700, 0)]).balises
    assert balises.at_m[balises.fixed].tolist() == [1250, 1650]
    assert not (~balises.fixed & (balises.kind == "physical")).any()
    assert balises.name.is_unique


def test_fixed_virtual_balise_in_a_tunnel_is_not_counted(tmp_path):
    evidence = {"poor": [(1200, 1700, 0)]}
    result = assess_with_constraints(tmp_path, fixed=(FixedBalise("V", "virtual", "both", 0, 1450),), **evidence)
    assert (
        result.balises.at_m[~result.balises.fixed].tolist()
        == assess_with_constraints(tmp_path, **evidence).balises.at_m.tolist()
    )
    assert result.findings[-1].message.endswith("without them: V.")


def test_excluded_zones_stay_empty_and_forced_breach_is_reported(tmp_path):
    excluded = (ExcludedZone("station", "both", 0, 700, 1300), ExcludedZone("jamming", "virtual", 0, 1800, 2500))
    result = assess_with_constraints(tmp_path, excluded=excluded)
    assert get_intervals(result.balise_zones, direction="forward") == [(300, 700), (1300, 1800), (2500, 2980)]
    balises = result.balises
    assert not balises.at_m.between(700.01, 1299.99).any()
    assert balises.kind[balises.at_m.between(1800.01, 2499.99)].tolist() == ["physical"]
    assert "up to 604 m" in result.findings[-1].message
