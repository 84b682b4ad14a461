"""The report in a real browser, with the network off."""

import io
import math
import shlex
from dataclasses import replace

import pytest
from PIL import Image

from output_samples import (
    SPECIAL_TEXT,
    build_sample_survey,
    compute_lon_lat_deg,
    reverse_track_section,
    write_sample_outputs,
)
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.palette import ZONE_COLOURS, parse_hex_colour
from railsky.outputs.report.lookup import find_location


def click_track(page, distance_m):
    lon, lat = compute_lon_lat_deg(distance_m).tolist()
    point = page.evaluate("latLng => ({...map_survey.latLngToContainerPoint(latLng)})", [lat, lon])
    page.click(".folium-map", position=point)


def get_strip_point(page, fraction):
    page.locator("#strip").scroll_into_view_if_needed()
    box = page.locator("#strip").bounding_box()
    left, right = page.evaluate("[STRIP.left, STRIP.right]")
    return box["x"] + left + fraction * (box["width"] - left - right), box["y"] + 100


def test_clicking_a_segment_shows_its_evidence(open_report, plain_survey):
    page = open_report(plain_survey)
    click_track(page, 405)
    assert page.inner_text("#location") == "Run north, 400–410 m"
    assert page.inner_text("#verdict") == "unsuitable – cutting"
    assert f"{int(plain_survey.segments.availability[40] * 1000) / 10:g} %" in page.inner_text("#metrics")
    assert page.locator("#detail .sky-plot use[href='#los']").count() == 9
    assert page.locator("#detail .camera-image use[href='#nlos']").count() == 1
    assert (
        page.locator("#detail .epoch-raster img").evaluate("image => image.decode().then(() => image.naturalHeight)")
        == 10
    )
    click_track(page, 645)
    assert "no solution" in page.inner_text("#metrics")
    click_track(page, 855)
    assert page.inner_text("#verdict") == "unknown – damaged video"
    assert "Availability" not in page.inner_text("#metrics")


def test_chart_map_and_tables_are_linked(open_report, plain_survey):
    page = open_report(plain_survey)
    page.mouse.click(*get_strip_point(page, 0.325))
    assert page.inner_text("#location") == "Run north, 320–330 m"
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#location") == "Run north, 330–340 m"
    page.mouse.move(*get_strip_point(page, 0.6))
    page.mouse.down()
    page.mouse.move(*get_strip_point(page, 0.7))
    page.mouse.up()
    assert page.evaluate("map_survey.getCenter().lng") == pytest.approx(compute_lon_lat_deg(650)[0], abs=2e-4)
    page.evaluate(
        "latLng => void map_survey.setView(latLng, 19, {animate: false})", compute_lon_lat_deg(105)[::-1].tolist()
    )
    page.mouse.click(*get_strip_point(page, 0.5))
    assert page.inner_text("#location") in ("Run north, 100–110 m", "Run north, 110–120 m")
    page.click("#balises a >> text=B2")
    assert page.inner_text("#location") == "Run north, 870–880 m"


def test_chart_is_continuous_over_a_reversed_track(open_report, tmp_path):
    survey = build_sample_survey(tmp_path, length_m=1000, track="7")
    zone = survey.balise_zones[:1].assign(track_id="turned", from_m=20.0, to_m=120.0)  # 280 to 180 m of the chart
    survey = replace(survey, segments=reverse_track_section(survey.segments, 0, 30), balise_zones=zone)
    write_sample_outputs(survey)
    page = open_report(survey)
    for fraction, expected_location in (
        (0.055, "Track turned, 240–250 m"),
        (0.305, "Line L36, track 7, km 12.300–12.310"),
    ):
        page.mouse.click(*get_strip_point(page, fraction))
        assert page.inner_text("#location") == expected_location
    image = Image.open(io.BytesIO(page.locator("#strip").screenshot())).convert("RGB")
    left, right, top = page.evaluate("[STRIP.left, STRIP.right, STRIP.zones]")
    rightwards, leftwards = (
        [image.getpixel((left + fraction * (image.width - left - right), top + y)) for fraction in (0.07, 0.23)]
        for y in (4, 22)
    )
    assert [*rightwards, *leftwards] == [(255, 255, 255)] * 3 + [parse_hex_colour(ZONE_COLOURS["forward"])]


def test_user_text_is_escaped_and_inspect_command_finds_the_position(open_report, special_text_survey):
    page = open_report(special_text_survey)
    assert page.inner_text("h1") == f"Survey of -{SPECIAL_TEXT}"
    assert "Simulated" in page.inner_text("header .notice")
    assert page.inner_text("#verdict") == f"unsuitable – {SPECIAL_TEXT}"
    assert page.inner_text("#balises td") == SPECIAL_TEXT
    assert SPECIAL_TEXT in page.inner_text(".folium-map")
    assert page.locator("img[onerror]").count() == 0

    index_without_evidence = page.evaluate(
        "[...Array(300).keys()].find(i => !document.getElementById(`evidence-${i}`))"
    )
    page.mouse.click(*get_strip_point(page, (index_without_evidence + 0.5) / 300))
    assert page.inner_text("#location").startswith(
        f"Line L36, track {SPECIAL_TEXT}, km {12 + index_without_evidence / 100:.3f}"
    )
    assert page.locator("#detail .evidence").count() == 0
    program, subcommand, directory, _, at_m = shlex.split(page.inner_text("#command"))
    assert (program, subcommand, directory) == ("railsky", "inspect", str(special_text_survey.directory))
    assert (
        find_location(cast_to_schema(special_text_survey), float(at_m)).position_index
        == special_text_survey.segments.worst_position[index_without_evidence]
    )
    page.click("#nearest-evidence")
    assert page.locator("#detail .evidence").count() == 1


def test_layout_fits_phone_and_print_widths(open_report, special_text_survey):
    page = open_report(special_text_survey, width=375)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 inside its margins
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert page.locator(".list").evaluate_all("lists => lists.every(list => list.scrollHeight <= list.clientHeight)")
    assert page.is_visible(".folium-map")
    assert page.is_hidden("#show-all")


def test_camera_and_receiver_are_compared(open_report, tmp_path):
    survey = build_sample_survey(tmp_path, length_m=30)
    signal = {"compared": 1200.0, "agreement": 0.934, "clear_lost": 0.02, "blocked_tracked": math.nan}
    write_sample_outputs(replace(survey, runs=(replace(survey.runs[0], signal=signal),)))
    text = " ".join(open_report(survey).inner_text("#signal").split())
    for expected_text in ("agree in 93.4 % of 1200", "not tracked 2 %", "blocked satellites, tracked not known"):
        assert expected_text in text


@pytest.mark.parametrize("segment_count", [0, 3])
def test_survey_without_evidence_is_rendered(open_report, tmp_path, segment_count):
    survey = build_sample_survey(tmp_path, length_m=1000)
    survey = replace(
        survey,
        positions=survey.positions[:0],
        segments=survey.segments[85 : 85 + segment_count],
        balise_zones=survey.balise_zones[:0],
        balises=survey.balises[1:],
    )
    write_sample_outputs(survey)
    page = open_report(survey)
    assert "No track here can take a virtual balise" in page.inner_text("#summary")
    assert page.is_visible("#strip") == bool(segment_count)


def test_totals_and_sections_are_shown_without_javascript(open_report, plain_survey):
    page = open_report(plain_survey, java_script_enabled=False)
    assert [page.inner_text(f"#{name}") for name in ("suitable-km", "unknown-km", "physical-count")] == [
        "0.70 km",
        "0.05 km",
        "1",
    ]
    assert page.locator("h2:visible").all_inner_texts() == [
        "The worst places",
        "Balises",
        "Limits and assumptions",
        "Checks",
        "Inputs",
    ]
    assert page.locator(".card .camera-image:visible").count() == 2
