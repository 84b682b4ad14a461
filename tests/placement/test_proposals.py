import numpy as np
import pytest

from railsky.core.errors import InputError
from railsky.placement.proposals import evaluate_proposals
from track_samples import assess_run, build_network, build_path, build_recipe, compute_east_m, convert_to_lon_lat

RECIPE = build_recipe(balises={"line_speed_kmh": 36})
EVIDENCE = {"recipe": RECIPE, "poor": [(1001, 1200, 0), (1801, 1820, 0.97)], "missing": [(2502, 2538)]}
PATH = build_path([(0, 0), (3000, 0)])


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("proposals")
    network = build_network(
        directory,
        ([(0, 0), (1300, 0)], {"line": "36", "track": "01", "km_from": 10, "km_to": 11.3}),
        ([(4000, 0), (1300, 0)], {"line": "36", "track": "B", "km_from": 14, "km_to": 11.3}),
        ([(0, 4.5), (1300, 4.5)], {"line": "36", "track": "02", "km_from": 10, "km_to": 11.3}),
    )
    segments = {True: assess_run(PATH, network, **EVIDENCE).segments, False: assess_run(PATH, **EVIDENCE).segments}

    def evaluate_list(text, centreline=True):
        (directory / "list.csv").write_text(text)
        return evaluate_proposals(directory / "list.csv", segments[centreline], network if centreline else None, RECIPE)

    return evaluate_list


@pytest.mark.parametrize(
    ("row", "verdict", "reason", "nearest_km"),
    [
        ("1,10.500,,", "acceptable", "suitable track on both sides", 10.5),
        ("1.0,10.500,,rising", "acceptable", "suitable track on both sides", 10.5),
        ("01,11+100,,", "not acceptable", "the track is unsuitable: cutting", 10.7),
        ("01,11.150,,forward", "not acceptable", "unsuitable", 10.98),
        ("01,11.100,physical,", "acceptable", "needs no sky", 11.1),
        ("01,11.290,,forward", "not acceptable", "210 m more for forward travel", 11.5),
        ("B,11.400,,forward", "not acceptable", "100 m more for forward travel", 11.5),
        ("b,11.400,,reverse", "acceptable", "room to recover", 11.4),
        ("B,11.785,,", "not acceptable", "within 20 m of track that is not suitable", 11.78),
        ("B,12.515,,", "unknown", "no video", 12.38),
        ("B,12.600,,", "unknown", "resurvey", 12.66),
        ("B,13.500,,", "unknown", "not surveyed", 12.7),
        ("02,10.500,,", "unknown", "not surveyed", np.nan),
        ("7,10.500,,", "unknown", "no such track", np.nan),
        ("01,19.5,,", "unknown", "no track is at km 19.5", np.nan),
        (",10.5,,", "unknown", "more than one place", np.nan),
        ("01,,,", "unknown", "no place is given", np.nan),
    ],
)
def test_row_gets_verdict_reason_and_nearest_location(evaluate, row, verdict, reason, nearest_km):
    (balise,) = evaluate(f"track,km,kind,direction\n{row}\n")[0].itertuples()
    assert (balise.verdict, balise.nearest_km) == (verdict, pytest.approx(nearest_km, nan_ok=True))
    assert reason in balise.reason


def test_nearest_location_keeps_the_travel_direction_on_a_reversed_track(tmp_path):
    network = build_network(tmp_path, ([(0, 0), (1300, 0)], {"track": "A"}), ([(3000, 0), (1300, 0)], {"track": "B"}))
    (tmp_path / "list.csv").write_text("track,at_m,direction\nA,1290,forward\n")
    table, _ = evaluate_proposals(
        tmp_path / "list.csv", assess_run(PATH, network, **EVIDENCE).segments, network, RECIPE
    )
    assert (table.nearest_track_id[0], table.nearest_at_m[0]) == ("B", pytest.approx(1500, abs=0.1))


def test_reason_states_when_no_location_is_acceptable(tmp_path):
    (tmp_path / "list.csv").write_text("at_m\n150\n")
    segments = assess_run(build_path([(0, 0), (500, 0)]), recipe=RECIPE, poor=[(100, 200, 0.9)]).segments
    table, _ = evaluate_proposals(tmp_path / "list.csv", segments, None, RECIPE)
    assert table.reason[0].endswith("no place on this surveyed track serves both directions")


def test_coordinates_find_the_track_and_never_its_neighbour(evaluate):
    points = [(500, 0.5), (500, 4), (500, 2.2), (500, 50)]
    table, _ = evaluate(
        "lon,lat\n" + "".join(f"{lon},{lat}\n" for lon, lat in zip(*convert_to_lon_lat(points), strict=True))
    )
    assert table.verdict.tolist() == ["acceptable", "unknown", "unknown", "unknown"]
    assert table.track_id.fillna("").tolist() == ["01", "02", "", ""]
    assert compute_east_m(table.geometry) == pytest.approx(500, abs=0.01)


def test_kilometre_inconsistent_with_coordinates_is_unknown(evaluate):
    lon, lat = convert_to_lon_lat((1100, 0))
    table, _ = evaluate(f"track,km,lat,lon\n01,10.5,{lat},{lon}\n")
    assert (table.verdict[0], table.reason[0]) == ("unknown", "km 10.5 is 600 m away from these coordinates")


def test_spacing_counts_acceptable_balises_across_tracks(evaluate):
    _, breaches = evaluate("name,track,km\nA,01,10.5\ntunnel,01,11.1\nC,B,11.7\n")
    assert breaches[["from_name", "to_name", "direction", "spacing_m"]].to_numpy().tolist() == [
        ["A", "C", "both", 1200],
        ["C", "end of the surveyed track", "both", 1300],
    ]
    assert breaches.from_place[0] == "km 10.500 of track 01"


def test_kilometres_are_unavailable_without_a_centreline(evaluate):
    lon, lat = convert_to_lon_lat((1100, 1))
    table, breaches = evaluate(f"distance_m,lat,lon,km\n500,,,\n,{lat},{lon},\n,,,0.5\n", centreline=False)
    assert table.verdict.tolist() == ["acceptable", "not acceptable", "unknown"]
    assert table.nearest_at_m[:2].tolist() == pytest.approx([500, 700])
    assert "no kilometres" in table.reason[2]
    assert not [column for column in table if "km" in column]
    assert breaches.from_place[0] == "500 m along the run run"


def test_spreadsheet_export_gives_the_same_verdicts(evaluate):
    clean = evaluate("name,track,km\nA,01,10.5\nB,01,11.125\n")[0]
    saved = evaluate("\ufeffBalise plan;;\r\n;;\r\n Name ;Track ID;Chainage (km)\r\nA;1;10,5\r\n;;\r\nB;1;11,125\r\n")[
        0
    ]
    assert saved.drop(columns="file_line").equals(clean.drop(columns="file_line"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,miles\nA,3\n", "no location column"),
        ("track,km\n", "lists no balises"),
        ("track,km,direction\n01,10.5,up\n", "line 2.*'up'"),
        ("track,km\n01,ten\n", "line 2.*not a number"),
        ("lat,lon\n5540000,570000\n", "not in degrees"),
    ],
)
def test_invalid_lists_are_rejected(evaluate, text, message):
    with pytest.raises(InputError, match=message):
        evaluate(text)


def test_invalid_cell_affects_only_its_own_row(evaluate):
    table, _ = evaluate("track,km,direction\n01,ten,\n01,10.5,\n01,10.5,up\n01,11.1,\n01,1x,\n")
    assert table.verdict.tolist() == ["unknown", "acceptable", "unknown", "not acceptable", "unknown"]
    assert table.reason[0].startswith("""column "km" has 'ten', which is not a number.""")
    assert table.reason[2].startswith("""column "direction" has 'up'""")
    assert "'1x'" in table.reason[4]


def test_kilometre_in_an_overlap_is_named_as_such(tmp_path):
    network = build_network(
        tmp_path,
        ([(0, 0), (1500, 0)], {"track": "A", "km_from": 10, "km_to": 11.5}),
        ([(1500, 0), (3000, 0)], {"track": "A", "km_from": 11.3, "km_to": 12.8}),
    )
    (tmp_path / "list.csv").write_text("track,km,at_m\nA,11.4,\nA,11.4,1600\n")
    table, _ = evaluate_proposals(tmp_path / "list.csv", assess_run(PATH, network).segments, network, RECIPE)
    assert table.reason[0].startswith("km 11.4 lies in a kilometre overlap on track A, at 1400 m and 1600 m")
    assert table.verdict.tolist() == ["unknown", "acceptable"]


def test_generated_plan_is_acceptable(evaluate, tmp_path):
    plan = assess_run(PATH, **EVIDENCE).balises
    table, breaches = evaluate(plan.drop(columns="geometry").to_csv(index=False), centreline=False)
    assert set(table.verdict) == {"acceptable"}
    assert breaches.empty
