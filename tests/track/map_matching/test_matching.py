from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from pyproj import Geod

from railsky.core.errors import InputError
from railsky.placement.assessment import assess_track
from railsky.readers.track.network_files import read_network
from railsky.track.map_matching.proximity import check_run_proximity
from railsky.track.topology.junctions import find_junctions
from track_logs import get_brussels_network_path, read_brussels_path, read_reference_tracks
from track_samples import assess_run, build_network, build_path, build_positions, build_recipe, get_intervals

SOUTH, NORTH = ([(0, 0), (3000, 0)], {"id": "south"}), ([(3000, 4), (0, 4)], {"id": "north"})
CROSSOVER = ([(1503, 0), (1563, 4)], {"id": "crossover"})


def get_matched_tracks(result):
    return result.positions.track_id.dropna().unique().tolist()


def select_rated(result):
    return result.segments[result.segments.rating != "unknown"]


def test_pose_excursion_does_not_rate_the_parallel_track(tmp_path):
    path = build_path([(0, 0.8), (1000, 0.8), (1030, 4.2), (1130, 4.2), (1160, 0.8), (3000, 0.8)], sigma_m=0.5)
    result = assess_run(path, build_network(tmp_path, SOUTH, NORTH, CROSSOVER))
    assert set(result.segments.track_id) == {"south"}
    assert get_intervals(result.segments, rating="suitable") == [(0, 3000)]


@pytest.mark.parametrize("north_m", [1.6, 2.0, 2.3])
def test_pose_between_two_tracks_is_unknown_at_any_length(north_m, tmp_path):
    east = np.arange(0, 20_001, 50.0)
    path = build_path(np.stack([east, north_m + np.random.default_rng(1).normal(0, 0.3, len(east))], axis=1))
    network = build_network(tmp_path, ([(0, 0), (20_000, 0)], {}), ([(0, 4), (20_000, 4)], {}))
    result = assess_run(path, network, poor=[(500, 900, 0)])
    assert set(result.segments.reason) == {"cannot tell which track the run was on"}
    assert set(result.segments.rating) == {"unknown"}
    assert result.segments.track_id.isna().all()
    assert (result.segments.to_m - result.segments.from_m).sum() == pytest.approx(path.distance_m[-1])
    assert get_matched_tracks(result) == []


@pytest.mark.parametrize(("north_m", "sigma_m"), [(2.7, 2.0), (4.0, 2.0), (3.0, np.nan), (3.0, 0.05)])
@pytest.mark.parametrize("length_m", [60, 3000])
def test_pose_error_within_its_uncertainty_never_rates_the_neighbour(north_m, sigma_m, length_m, tmp_path):
    path = build_path([(0, north_m), (length_m, north_m)], sigma_m=sigma_m)
    result = assess_run(path, build_network(tmp_path, SOUTH, NORTH, CROSSOVER))
    assert select_rated(result).empty
    assert "too coarse to exclude another track" in result.findings[-1].message


@pytest.mark.parametrize(("north_m", "sigma_m"), [(0.8, 0.05), (0.8, 1.0), (0.5, np.nan), (-2.0, np.nan), (-3.0, 2.0)])
def test_pose_that_excludes_the_neighbour_is_matched(north_m, sigma_m, tmp_path):
    path = build_path([(0, north_m), (3000, north_m)], sigma_m=sigma_m)
    result = assess_run(path, build_network(tmp_path, SOUTH, NORTH, CROSSOVER))
    assert get_intervals(select_rated(result), track_id="south") == [(0, 3000)]


def test_uncertain_datum_of_the_centreline_counts_like_pose_error(tmp_path):
    path, network = build_path(NORTH[0], sigma_m=0.05), build_network(tmp_path, SOUTH, NORTH)
    assert get_matched_tracks(assess_run(path, network)) == ["north"]
    assert get_matched_tracks(assess_run(path, replace(network, datum_accuracy_m=2.0))) == []


def test_random_pose_errors_never_rate_the_neighbour(tmp_path):
    network = build_network(tmp_path, SOUTH, NORTH, CROSSOVER, ([(2400, 4), (2470, 0)], {"id": "return"}))
    east_m, matched_fractions = np.arange(0, 3001, 20.0), []
    for seed in (*range(50), 174, 308):  # in the last two, the error grows while the run passes a crossover
        rng = np.random.default_rng(seed)
        sigma_m = rng.choice([np.nan, 0.05, 0.5, 1.0, 1.5, 2.0])
        # Errors reach 3 sigma, and 3 m whatever the log states.
        peak_m = np.fmax(3 * sigma_m, 3.0) * rng.choice([0.15, rng.uniform(0.5, 1), 1])
        drift = rng.uniform(0, 0.6) * (1 + np.sin(east_m / rng.uniform(50, 1500) + rng.uniform(0, 7))) / 2
        path = build_path(np.stack([east_m, peak_m * (1 - drift)], axis=1), sigma_m=sigma_m)
        tracks = assess_run(path, network).positions.track_id
        assert set(tracks.dropna()) <= {"south"}, seed
        if peak_m <= 0.5 and not sigma_m > 1:
            matched_fractions.append(tracks.notna().mean())
    assert len(matched_fractions) >= 5
    assert min(matched_fractions) > 0.99


def test_crossover_is_matched_without_gap_or_blockage(tmp_path):
    path = build_path([(0, 0.5), (1503, 0.5), (1563, 4.5), (3000, 4.5)])
    result = assess_run(
        path, build_network(tmp_path, SOUTH, NORTH, CROSSOVER), build_recipe(balises={"line_speed_kmh": 36})
    )
    assert get_matched_tracks(result) == ["south", "crossover", "north"]
    assert get_intervals(result.segments, rating="suitable") == [(0, 1503), (0, 1437), (0, 60.1)]
    assert set(result.segments.rating) == {"suitable"}
    assert get_intervals(result.balise_zones, track_id="north", direction="reverse") == [(20, 1137)]


def test_loop_is_not_rated_without_lateral_motion(tmp_path):
    loop = ([(1000, 0), (1080, 4), (1920, 4), (2000, 0)], {"id": "loop"})
    result = assess_run(build_path([(0, 3.1), (3000, 3.1)]), build_network(tmp_path, SOUTH, loop))
    assert set(select_rated(result).track_id) == {"south"}
    diverging = assess_run(
        build_path([(0, -0.9), (1000, -0.9), (1080, 3.1), (1920, 3.1), (2000, -0.9), (3000, -0.9)]),
        build_network(tmp_path, SOUTH, loop),
    )
    assert get_intervals(select_rated(diverging), track_id="loop") == [(0, 1000.2)]


def test_unmapped_crossover_rates_no_wrong_track(tmp_path):
    result = assess_run(build_path([(0, 0), (1803, 0), (1863, 4), (3000, 4)]), build_network(tmp_path, SOUTH, NORTH))
    assert get_intervals(select_rated(result), track_id="south")[-1][1] == pytest.approx(1830, abs=60)
    assert all(to_m < 1200 for _, to_m in get_intervals(select_rated(result), track_id="north"))


def test_run_on_unmapped_track_does_not_rate_its_neighbour(tmp_path):
    path = build_path([(0, 0), (1000, 0), (1060, 4.5), (2000, 4.5), (2060, 0), (3000, 0)])
    segments = assess_run(path, build_network(tmp_path, SOUTH)).segments
    ((from_m, to_m),) = get_intervals(
        segments, rating="unknown", reason="too far from the centreline", track_id="south"
    )
    assert from_m < 1060
    assert to_m > 2000


def test_max_offset_m_accepts_an_inaccurate_centreline(tmp_path):
    path, network = build_path([(0, 6), (3000, 6)]), build_network(tmp_path, SOUTH)
    assert select_rated(result := assess_run(path, network)).empty
    assert "max_offset_m" in result.findings[-1].message
    assert get_intervals(select_rated(assess_run(path, replace(network, max_offset_m=8)))) == [(0, 3000)]


@pytest.mark.parametrize("shares_vertex", [False, True])
@pytest.mark.parametrize("rise_m", [100, 600])
def test_flyover_is_not_matched(rise_m, shares_vertex, tmp_path):
    middle = [(1500, 0)] * shares_vertex
    over = ([(0, -rise_m), *middle, (3000, rise_m)], {"id": "over"})
    path = build_path([(0, 1), (3000, 1)])
    assert set(
        assess_run(
            path, build_network(tmp_path, ([(0, 0), *middle, (3000, 0)], {"id": "under"}), over)
        ).segments.track_id
    ) == {"under"}
    assert select_rated(assess_run(path, build_network(tmp_path, over))).empty


def test_vertically_stacked_tracks_are_unknown(tmp_path):
    assert select_rated(
        assess_run(build_path(SOUTH[0]), build_network(tmp_path, SOUTH, (SOUTH[0], {"id": "tunnel"})))
    ).empty


def test_reversal_pools_passes_over_different_routes(tmp_path):
    path = build_path([(1000, 4), (2002, 4), (1563, 4), (1503, 0), (1000, 0)])
    result = assess_run(path, build_network(tmp_path, SOUTH, NORTH, CROSSOVER), poor=[(1203, 1212, 0)])
    assert get_matched_tracks(result) == ["north", "crossover", "south"]
    assert get_intervals(result.segments, rating="unsuitable", track_id="north") == [(1190, 1210)]
    assert get_intervals(result.segments, track_id="south") == [(1000, 1503)]


def test_jitter_at_a_standstill_beside_a_switch_does_not_change_track(tmp_path):
    jitter = np.array([1505, 0]) + np.random.default_rng(2).normal(0, 0.7, (60, 2))
    result = assess_run(build_path([(0, 0), *jitter, (3000, 0)]), build_network(tmp_path, SOUTH, NORTH, CROSSOVER))
    assert set(select_rated(result).track_id) == {"south"}
    assert (select_rated(result).to_m - select_rated(result).from_m).sum() > 2970


def test_pose_outage_is_bridged_with_unknown_segments(tmp_path):
    bend = [(1000, 0), (1200, 60), (1800, 60), (2000, 0)]
    pieces = [([(0, 0), bend[0]], {"id": "a"}), (bend, {"id": "tunnel"}), ([bend[-1], (3000, 0)], {"id": "b"})]
    result = assess_run(build_path(SOUTH[0], untrusted=[(1003, 1998)]), build_network(tmp_path, *pieces))
    assert get_intervals(result.segments, track_id="tunnel", rating="unknown") == [(0, 1017.6)]
    assert get_intervals(result.segments, rating="suitable") == [(0, 990), (0, 1000)]


def test_gaps_and_reach_extend_across_track_ends(tmp_path):
    network = build_network(
        tmp_path,
        *(
            ([(from_m, 0), (to_m, 0)], {"id": f"{from_m}-{to_m}"})
            for from_m, to_m in [(0, 500), (502, 500), (502, 900)]
        ),
    )
    path = build_path([(0, 0), (900, 0)])
    assert set(assess_run(path, network).segments.rating) == {"suitable"}
    gap = assess_run(path, network, missing=[(499, 504)]).segments
    assert get_intervals(gap, rating="unknown") == [(490, 500), (0, 2), (0, 10)]
    reach = assess_run(path, network, poor=[(505, 506, 0)], reach_m=12).segments
    assert get_intervals(reach, rating="unsuitable") == [(490, 500), (0, 2), (0, 20)]


def test_runs_in_either_direction_are_pooled(tmp_path):
    outbound, inbound = build_path([(0, 0), (2000, 0)], "there"), build_path([(3000, 0.5), (1000, 0.5)], "back")
    first = build_positions(outbound, missing=[(1200, 1300)], poor=[(1501, 1509, 0.96)], date="2023-02-01")
    positions = pd.concat([first, build_positions(inbound, date="2024-07-09")], ignore_index=True)
    segments = assess_track(
        positions, [outbound, inbound], build_network(tmp_path, SOUTH, NORTH), build_recipe()
    ).segments
    assert get_intervals(segments, rating="suitable") == [(0, 1500), (1510, 3000)]
    columns = ["n_runs", "first_date", "last_date"]
    assert segments.loc[150, columns].tolist() == [2, "2023-02-01", "2024-07-09"]
    assert segments.loc[125, columns].tolist() == [1, "2024-07-09", "2024-07-09"]
    assert segments.disagreement[[110, 125, 150]].tolist() == pytest.approx([0, np.nan, 0.04], nan_ok=True)


def test_two_sparse_runs_fill_each_others_gaps(tmp_path):
    paths = [build_path([(0, 0), (200, 0)], name) for name in "ab"]
    positions = pd.concat([build_positions(paths[0])[::8], build_positions(paths[1])[4::8]], ignore_index=True)
    segments = assess_track(positions, paths, build_network(tmp_path, SOUTH), build_recipe()).segments
    assert get_intervals(segments, rating="suitable") == [(0, 200)]


@pytest.mark.parametrize("origin", [(-33.9, 151.2), (78.2, 15.6), (-16.8, 179.99), (0.0, -0.01)])
def test_lengths_are_geodesic_at_any_origin(origin, tmp_path):
    corners = [(0, 0), (3000, 0)]
    result = assess_run(build_path(corners, origin=origin), build_network(tmp_path, (corners, {}), origin=origin))
    assert get_intervals(result.segments, rating="suitable") == [(0, 3000)]
    lengths_m = [Geod(ellps="WGS84").geometry_length(line) for line in result.segments.geometry]
    np.testing.assert_allclose(lengths_m, 10, atol=1e-3)
    assert np.ptp(result.segments.bounds[["minx", "maxx"]].to_numpy(), axis=1).max() < 0.01


def test_run_off_the_centreline_is_rejected_with_a_diagnosis(tmp_path):
    network, path = build_network(tmp_path, SOUTH), build_path(SOUTH[0])
    check_run_proximity([path, build_path([(2900, 0), (9000, 0)])], network)
    for invalid, message in (
        (replace(path, lat_deg=path.lon_deg, lon_deg=path.lat_deg), "latitude and longitude swapped"),
        (build_path([(0, 90), (3000, 90)]), "about 90 m from it"),
        (build_path([(1500, -2000), (1500, 2000)]), "closest track is at 50.0000"),
    ):
        with pytest.raises(InputError, match=message):
            check_run_proximity([path, invalid], network)


@pytest.fixture(scope="module")
def brussels(shared):
    return read_network(get_brussels_network_path(shared))


def test_junctions_agree_with_the_reference_topology(shared, brussels):
    relations = gpd.read_file(f"/vsigzip/{get_brussels_network_path(shared)}")
    junctions = find_junctions(brussels.lines, np.arange(len(brussels.lines)))
    detected = set(
        map(frozenset, zip(brussels.track_id[junctions.from_line], brussels.track_id[junctions.to_line], strict=True))
    )
    navigable = relations[relations.navigability == "both"]
    stated = set(map(frozenset, zip(navigable.netelementA, navigable.netelementB, strict=True)))
    assert stated - detected == {frozenset({"88_L_262", "88_L_11886"})}  # the two legs of one switch
    assert len(detected - stated) == 4  # two diamond crossings, geometrically identical to double slips


@pytest.mark.parametrize("log_id", [28876, 29304, 32870])
def test_good_train_logs_follow_the_reference_route(shared, brussels, log_id):
    tracks = assess_run(read_brussels_path(shared, log_id), brussels).positions.track_id
    # Log 32870 starts with 350 m in which its error is up to 6.6 m, further than the distance between tracks.
    assert tracks[350 * (log_id == 32870) :].notna().mean() >= 0.95
    assert tracks.dropna().isin(read_reference_tracks(shared, log_id)).mean() >= 0.99


@pytest.mark.parametrize("shift_m", [-3, 3])
@pytest.mark.parametrize("log_id", [28876, 29304, 32870])
def test_shifted_train_logs_that_state_their_accuracy_stay_on_the_reference_route(shared, brussels, log_id, shift_m):
    path = read_brussels_path(shared, log_id)
    lon_deg, lat_deg, _ = Geod(ellps="WGS84").fwd(
        path.lon_deg, path.lat_deg, np.full_like(path.lat_deg, 160), np.full_like(path.lat_deg, shift_m)
    )
    shifted = replace(path, lat_deg=lat_deg, lon_deg=lon_deg, sigma_m=np.full_like(lat_deg, 2.0))
    assert set(assess_run(shifted, brussels).positions.track_id.dropna()) <= read_reference_tracks(shared, log_id)


@pytest.mark.parametrize("log_id", [28554, 28586, 29083, 31259])
def test_noisy_train_logs_match_only_nearby_tracks(shared, brussels, log_id):
    matched = assess_run(read_brussels_path(shared, log_id), brussels).positions.dropna(subset="track_id").to_crs(31370)
    tracks = gpd.read_file(f"/vsigzip/{get_brussels_network_path(shared)}").to_crs(31370).set_index("id").geometry
    assert len(matched) > 1000
    assert matched.distance(tracks[matched.track_id], align=False).max() <= 10
