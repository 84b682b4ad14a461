import pytest

from railsky.placement.comparison import compare_surveys
from track_samples import assess_run, build_network, build_path, build_recipe, get_intervals

RECIPE = build_recipe(balises={"line_speed_kmh": 36, "max_spacing_m": 500})
EAST = build_path([(0, 0), (3000, 0)], "old")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    tracks = [([(0, 0), (3000, 0)], {"id": "south"}), ([(0, 4), (3000, 4)], {"id": "north"})]
    return build_network(tmp_path_factory.mktemp("comparison"), *tracks)


def compare_assessments(old, new):
    return compare_surveys(old.segments, old.balises, new.segments, new.balise_zones, RECIPE)


@pytest.mark.parametrize(
    ("old_has_track", "new_has_track"), [(True, True), (False, False), (True, False), (False, True)]
)
def test_changes_are_found_for_any_direction_and_start(network, old_has_track, new_has_track):
    old = assess_run(EAST, network if old_has_track else None, RECIPE, poor=[(301, 340, 0), (1701, 1800, 0.3)])
    west = build_path([(2404, 0.8), (0, 0.8)], "new", sigma_m=0.5)
    poor = [(2404 - 339, 2404 - 300, 0), (2404 - 1059, 2404 - 980, 0.2)]
    result = compare_assessments(old, assess_run(west, network if new_has_track else None, RECIPE, poor=poor))
    expected = {"worse": (980, 1060), "better": (1700, 1800), "not resurveyed": (2400, 3000)}
    for change, interval in expected.items():
        assert get_intervals(result.changes, change=change) == [pytest.approx(interval, abs=10)]
    assert sum(result.kilometres.values()) == pytest.approx(3)
    worse = result.changes[result.changes.change == "worse"].iloc[0]
    assert worse[["old_rating", "new_rating", "new_reason"]].tolist() == ["suitable", "unsuitable", "cutting"]
    invalidated = result.balises[result.balises.status == "no longer acceptable"]
    assert invalidated.at_m.between(700, 1400).all()
    assert invalidated.touched.any()
    assert set(result.balises.status[result.balises.at_m > 2410]) == {"not resurveyed"}


def test_self_comparison_has_no_changes(network):
    for centreline in (network, None):
        survey = assess_run(EAST, centreline, RECIPE, poor=[(1001, 1700, 0), (2201, 2230, 0.97)])
        result = compare_assessments(survey, survey)
        assert set(result.changes.change) == {"unchanged"}
        assert set(result.balises.status) == {"confirmed", "unaffected"}
        assert not result.balises.touched.any()


def test_parallel_track_is_not_a_resurvey(network):
    for centreline in (network, None):
        new = assess_run(build_path([(0, 4), (3000, 4)]), centreline, RECIPE)
        result = compare_assessments(assess_run(EAST, centreline, RECIPE), new)
        assert result.kilometres == pytest.approx(
            {"worse": 0, "better": 0, "unchanged": 0, "not resurveyed": 3, "newly rated": 3}
        )


def test_new_gap_is_not_resurveyed_and_filled_gap_is_newly_rated(network):
    old, new = (
        assess_run(EAST, network, RECIPE, missing=[(502, 598)]),
        assess_run(EAST, network, RECIPE, invalid=[(902, 998)]),
    )
    changes = compare_assessments(old, new).changes
    assert get_intervals(changes, change="not resurveyed") == [(900, 1000)]
    assert get_intervals(changes, change="newly rated") == [(500, 600)]


def test_physical_balise_in_cleared_sky_could_be_virtual(network):
    balises = compare_assessments(
        assess_run(EAST, network, RECIPE, poor=[(1001, 1700, 0)]), assess_run(EAST, network, RECIPE)
    ).balises
    physical = balises[balises.kind == "physical"]
    assert set(zip(physical.status, physical.touched, strict=True)) == {("could be virtual", True)}
