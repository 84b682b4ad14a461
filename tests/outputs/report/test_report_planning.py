"""A planner's use of the report in a real browser, on double track with a crossover and three runs."""

import io
import re
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

from output_samples import build_sample_survey, compute_lon_lat_deg, create_evidence_builder, write_sample_outputs
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.palette import ZONE_COLOURS, parse_hex_colour
from railsky.outputs.report.drawing import draw_evidence
from railsky.outputs.report.labels import format_position_name
from railsky.outputs.report.lookup import find_location
from railsky.outputs.templating import render_template
from railsky.placement.assessment import assess_track
from track_samples import build_network, build_path, build_positions, build_recipe

SOUTH, NORTH = [(0, 0), (1600, 0)], [(0, 4.5), (1600, 4.5)]
CROSSING = [(0, 0), (803, 0), (863, 4.5), (1600, 4.5)]
RUNS = {
    "east": (SOUTH, {"poor": [(1002, 1102, 0.4), (1102, 1188, 0.0)], "missing": [(1453, 1487)]}),
    "west": (NORTH[::-1], {"poor": [(1300, 1340, 0.146)]}),
    "across": (CROSSING, {"poor": [(262, 268, 0.6)]}),
}


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    directory, labels = tmp_path_factory.mktemp("double_track"), {"km_from": 10.0, "km_to": 11.6}
    tracks = (SOUTH, {"id": "south", **labels}), (NORTH, {"id": "north", **labels}), (CROSSING[1:3], {"id": "x"})
    recipe = build_recipe(balises={"line_speed_kmh": 18, "max_spacing_m": 300})
    paths = [build_path(corners, name, sigma_m=0.05) for name, (corners, _) in RUNS.items()]
    positions = pd.concat([build_positions(path, **RUNS[path.name][1]) for path in paths], ignore_index=True)
    positions.loc[positions.availability == 0, "reason"] = "tunnel"
    track = assess_track(positions.assign(has_picture=False), paths, build_network(directory, *tracks), recipe)
    sample = build_sample_survey(directory, length_m=10, track="south")
    result = replace(
        sample,
        recipe=recipe,
        runs=tuple(replace(sample.runs[0], name=name) for name in RUNS),
        **{layer: getattr(track, layer) for layer in ("positions", "segments", "balise_zones", "balises")},
        physical_only_count=track.physical_only_count,
    )
    write_sample_outputs(result)
    return cast_to_schema(result)


def is_in_viewport(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


def read_definitions(element):
    return dict(zip(element.locator("dt").all_inner_texts(), element.locator("dd").all_inner_texts(), strict=True))


def test_largest_figures_are_the_zone_length_and_the_saving(open_report, survey):
    page = open_report(survey)
    figures = page.locator("#summary :is(b, strong)").evaluate_all(
        "nodes => nodes.map(node => [node.id, parseFloat(getComputedStyle(node).fontSize)])"
    )
    assert [name for name, size in figures if size == max(size for _, size in figures)] == ["zone-km", "saved-count"]
    metres = {
        (zone.track_id, metre)
        for zone in survey.balise_zones.itertuples()
        for metre in range(round(zone.from_m), round(zone.to_m))
    }
    assert float(page.inner_text("#zone-km").removesuffix(" km")) == pytest.approx(len(metres) / 1000, abs=0.011)
    saved_count = survey.physical_only_count - (survey.balises.kind == "physical").sum()
    assert int(page.inner_text("#saved-count")) == saved_count > 0
    page.click("#summary a.nowrap")
    assert page.inner_text("#zone-status").startswith("In a zone for virtual balises")


@pytest.mark.parametrize(
    ("track", "at_m", "expected_run", "expected_availability"),
    [("south", 265, "across", "60 %"), ("north", 285, "west", "14.6 %"), ("south", 1005, "east", "40 %")],
)
def test_figures_drawing_and_command_are_of_one_position(
    open_report, survey, track, at_m, expected_run, expected_availability
):
    page = open_report(survey, fragment=f"#on=Track+{track}&at={at_m}")
    assert read_definitions(page.locator("#metrics"))["Availability"] == expected_availability
    assert page.inner_text("#detail .epoch-raster b") == expected_availability
    *_, distance_m, _, run = shlex.split(page.inner_text("#command"))
    position = survey.positions.iloc[find_location(survey, float(distance_m), run).position_index]
    assert (position.run, position.track_id) == (expected_run, track)
    assert format_position_name(position) in page.inner_text("#detail .position")


def test_unknown_segment_shows_no_availability(open_report, survey):
    page = open_report(survey, fragment="#on=Track+south&at=1455")  # has positions up to 1452 m
    assert page.inner_text("#verdict") == "unknown – no video"
    assert "%" not in page.inner_text("#detail")
    assert "says nothing about the rest of the segment" in page.inner_text("#evidence")
    page.click("#next")
    assert page.inner_text("#command-purpose").startswith("There is no evidence here")
    *_, at_m, _, track = shlex.split(page.inner_text("#command"))
    location = find_location(survey, float(at_m), track=track)
    assert (location.position_index, location.nearest_valid_m) == (None, pytest.approx(1452, abs=0.1))


def test_frame_from_another_position_is_labelled_and_shows_no_contradicting_satellites(plain_survey):
    open_sky = create_evidence_builder(plain_survey)(595)
    satellites = replace(open_sky.satellites, los=np.arange(10) < 2)
    under_bridge = replace(open_sky.image, satellites=satellites)
    for evidence, has_markers in ((open_sky, True), (replace(open_sky, image=under_bridge), False)):
        page = render_template(
            "inspection.html",
            **dict.fromkeys(("notes", "tracks", "satellites", "statements"), ()),
            **{"survey": plain_survey, "position": plain_survey.positions.iloc[595], "name": "", "time": "filmed"},
            drawing=draw_evidence(evidence),
        )
        camera = re.search(r'<svg class="camera-image".*?</figure>', page, re.DOTALL)[0]
        assert "Another position, 5 m further on" in camera
        assert ('href="#los"' in camera) == has_markers
        assert ("other satellites are blocked" in camera) != has_markers


def test_balise_in_the_list_or_on_the_map_shows_its_data(open_report, survey):
    page = open_report(survey)
    balise = next(
        survey.balises.dropna(subset=["approach_margin_m", "linking_forward_m", "longest_outage_s"]).itertuples()
    )
    page.click(f"#balises a >> text={balise.name}")
    card = page.locator(".balise-card")
    assert card.locator("h3").inner_text() == f"{balise.name}virtual"
    assert card.locator("p").inner_text() == balise.reason
    assert read_definitions(card).items() >= {
        ("Direction", balise.direction),
        ("Group size", str(balise.group_size)),
        ("Linking, forward", f"{balise.linking_forward_m:.0f} m"),
        ("Approach margin", f"{balise.approach_margin_m:.0f} m"),
        ("Longest outage", f"{balise.longest_outage_s:.1f} s"),
        ("Location accuracy", "22 m"),
    }
    balise = next(survey.balises[survey.balises.kind == "physical"].itertuples())
    page.evaluate(
        "point => void map_survey.setView(point, 20, {animate: false})", [balise.geometry.y, balise.geometry.x]
    )
    page.click(f".folium-map [title='{balise.name}']")
    assert card.locator("h3").inner_text() == f"{balise.name}physical"
    assert page.url.endswith(f"#balise={balise.name.replace('+', '%2B')}")


def test_map_shows_zones_on_the_right_of_travel_and_the_forward_direction(open_report, plain_survey):
    page = open_report(plain_survey, fragment="#on=Run+north&at=205")  # the line runs east
    lon, lat = compute_lon_lat_deg(205).tolist()
    point = page.evaluate("latLng => ({...map_survey.latLngToContainerPoint(latLng)})", [lat, lon])
    column = np.asarray(Image.open(io.BytesIO(page.locator(".folium-map").screenshot())).convert("RGB"))[:, point["x"]]
    for direction, expected_side in (("forward", 1), ("reverse", -1)):
        rows = np.flatnonzero((column == parse_hex_colour(ZONE_COLOURS[direction])).all(axis=1))
        assert set(np.sign(rows - point["y"])) == {expected_side}
    eastings = page.locator(".folium-map .arrow").evaluate_all(
        "arrows => arrows.map(arrow => new DOMMatrix(arrow.style.transform).a)"
    )
    assert min(eastings) > 0.8


def test_worst_interval_lists_its_causes_by_length(open_report, survey):
    causes = open_report(survey).locator(".card").first.locator(".causes li").all_inner_texts()
    assert [" ".join(cause.split()) for cause in causes] == ["100 m cutting", "90 m tunnel"]


@pytest.mark.parametrize("width", [1360, 390])
def test_keyboard_link_moves_focus_and_map_and_back_returns(open_report, survey, width):
    page = open_report(survey, width)
    initial_location, link = page.inner_text("#location"), page.locator("#unknown-intervals a")
    link.focus()
    page.keyboard.press("Enter")
    page.wait_for_function("document.activeElement.id === 'location'")
    location, fragment = page.inner_text("#location"), page.evaluate("location.hash")
    assert location.startswith("Track south, km 11.4")
    assert is_in_viewport(page, ".folium-map")
    assert is_in_viewport(page, "#location")
    page.go_back()
    page.wait_for_function("document.activeElement.matches('#unknown-intervals a')")
    assert is_in_viewport(page, "#unknown-intervals a")
    assert page.inner_text("#location") == initial_location
    page.go_forward()
    assert page.inner_text("#location") == location
    assert open_report(survey, width, fragment).inner_text("#location") == location


@pytest.mark.parametrize("fragment", ["#balise=removed", "#on=Track+south&at=9000", "#on=%"])
def test_link_to_a_missing_location_shows_a_notice(open_report, plain_survey, fragment):
    assert open_report(plain_survey, fragment=fragment).is_visible("#unknown-link")


def test_print_after_zoom_shows_the_whole_line_with_every_balise(open_report, tmp_path):
    survey, at_m = build_sample_survey(tmp_path, length_m=1000), np.linspace(5, 995, 98)
    balises = survey.balises.iloc[np.arange(98) % 2].assign(at_m=at_m, name=[f"B{index}" for index in range(98)])
    write_sample_outputs(
        replace(survey, balises=balises.set_geometry(shapely.points(compute_lon_lat_deg(at_m)), crs=4326))
    )
    page = open_report(survey, fragment="#balise=B3")
    zoom = page.evaluate("map_survey.getZoom()")
    page.evaluate(
        """() => matchMedia("print").addEventListener("change", ({matches}) => {
            const {left, right} = document.querySelector(".folium-map").getBoundingClientRect();
            const symbols = [...document.querySelectorAll(".folium-map .balise")];
            if (matches) window.printed = {
                symbolX: symbols.map(symbol => (symbol.getBoundingClientRect().x - left) / (right - left)),
                labels: document.querySelector(".folium-map").innerText,
            };
        })"""
    )
    pdf = page.pdf(format="A4")
    printed = page.evaluate("printed")
    assert len(printed["symbolX"]) == 98
    assert 0 < min(printed["symbolX"]) < 0.2 < 0.8 < max(printed["symbolX"]) < 1
    assert {"0 m", "800 m"} <= set(printed["labels"].splitlines())
    # A CSS gradient becomes a function shading, which viewers smear or omit.
    assert b"/ShadingType" not in pdf
    assert b"/PatternType 1" in pdf
    page.wait_for_function(f"map_survey.getZoom() === {zoom}")
