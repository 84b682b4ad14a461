from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from output_samples import build_sample_survey, reverse_track_section
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.report.evidence_selection import select_evidence_positions
from railsky.outputs.report.intervals import find_obstructed_intervals, find_unknown_intervals
from railsky.outputs.report.segment_order import order_segments


def test_intervals_are_ranked_by_unsuitable_length():
    survey = cast_to_schema(build_sample_survey(Path("out"), length_m=1000, track="7"))
    survey.segments.loc[70:73, ["rating", "reason"]] = "unsuitable", "bridge"
    line = order_segments(replace(survey, segments=survey.segments[::-1]))
    tunnel, cutting = find_obstructed_intervals(line).listed
    assert (tunnel.route, tunnel.span) == ("Line L36, track 7", "km 12.600–12.740")
    assert tunnel.worst_index == 65
    assert (cutting.length_m, cutting.unsuitable_m) == (150, 100)
    assert [interval.span for interval in find_unknown_intervals(line).listed] == ["km 12.850–12.900"]


def test_tracks_in_any_order_and_direction_are_joined_end_to_end():
    survey = cast_to_schema(build_sample_survey(Path("out"), length_m=1000, track="7"))
    survey.segments.loc[88:, ["track_id", "line_id", "km_from", "km_to", "run"]] = None, None, None, None, "north"
    line = order_segments(replace(survey, segments=reverse_track_section(survey.segments, 32, 65)[::-1]))
    vertices = shapely.get_coordinates(line.geometry)
    assert (np.diff(vertices[:, 0]) >= 0).all()
    assert line.section.tolist() == [0] * 32 + [1] * 33 + [2] * 23 + [3] * 12
    assert [
        (interval.route, interval.span, interval.length_m) for interval in find_obstructed_intervals(line).listed
    ] == [
        ("Line L36, track 7 to track turned", "km 12.300 to 200 m", 150),
        ("Track turned to line L36, track 7", "50 m to km 12.700", 100),
    ]
    assert [(interval.route, interval.span) for interval in find_unknown_intervals(line).listed] == [
        ("Line L36, track 7 to run north", "km 12.850 to 900 m")
    ]


def test_intervals_are_split_at_gaps_in_the_line():
    survey = cast_to_schema(build_sample_survey(Path("out"), length_m=1000, track="7"))
    line = order_segments(
        replace(survey, segments=reverse_track_section(survey.segments, 0, 42).drop(index=[42, 43, 65]))
    )
    spans = [interval.span for interval in find_obstructed_intervals(line).listed]
    assert spans == ["0–120 m", "km 12.600–12.650", "km 12.660–12.700", "km 12.440–12.450"]


def test_evidence_selection_is_capped_and_includes_intervals_and_balises():
    survey = cast_to_schema(build_sample_survey(Path("out"), length_m=20_000))
    line = order_segments(survey)
    intervals = find_obstructed_intervals(line).listed + find_unknown_intervals(line).listed
    selected = select_evidence_positions(survey, line, intervals)
    assert len(selected) == 200
    assert {interval.worst_index for interval in intervals} <= set(selected)
    assert [segment % 100 for segment in selected if line.rating[segment] == "suitable"] == [15] * 20  # the balises
    assert all(row // 10 == segment for segment, row in selected.items())


def test_interval_lists_every_cause_by_length_and_selects_its_lowest_availability():
    survey = cast_to_schema(build_sample_survey(Path("out"), length_m=1000))
    survey.segments.loc[45:64, ["rating", "reason", "availability"]] = "unsuitable", "buildings", 0.3
    (interval,) = find_obstructed_intervals(order_segments(survey)).listed
    assert list(interval.length_m_by_reason.items()) == [
        ("buildings", 200),
        ("cutting", 100),
        ("trees on the east side", 50),
        ("tunnel", 50),
    ]
    assert (interval.availability, survey.segments.reason[interval.worst_index]) == (0, "tunnel")
