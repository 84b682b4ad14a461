"""report.html: a single file that needs no network."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import geopandas as gpd

from railsky.outputs.provenance import flatten_recipe
from railsky.outputs.report.balise_tables import list_balises, list_clearances, list_zones
from railsky.outputs.report.drawing import EvidenceDrawing, build_satellite_tracks_path, draw_evidence
from railsky.outputs.report.evidence_selection import select_evidence_positions
from railsky.outputs.report.intervals import (
    RankedIntervals,
    find_labelled_intervals,
    find_obstructed_intervals,
    find_unknown_intervals,
)
from railsky.outputs.report.labels import format_position_name, format_position_time
from railsky.outputs.report.leaflet_map import build_leaflet_map
from railsky.outputs.report.script_data import build_script_data
from railsky.outputs.report.segment_order import order_segments
from railsky.outputs.result import Evidence, Survey
from railsky.outputs.statements import (
    build_statements,
    describe_capture,
    format_survey_dates,
    list_findings,
    list_geodata_runs,
)
from railsky.outputs.summary import summarise_survey
from railsky.outputs.templating import render_template


@dataclass(frozen=True, eq=False)
class ReportLayout:
    """What the report shows of a survey, and in which order."""

    line: gpd.GeoDataFrame  # see `order_segments`
    obstructed: RankedIntervals
    unknown: RankedIntervals
    position_by_segment: dict[int, int]  # index in `line` to index in `Survey.positions`

    @property
    def evidence_indices(self) -> list[int]:
        """The indices in `Survey.positions` whose evidence `render_report` expects, in order."""
        return list(self.position_by_segment.values())


@dataclass(frozen=True)
class _EvidencePanel:
    position: dict[str, Any]
    name: str
    time: str
    drawing: EvidenceDrawing
    is_in_unknown_segment: bool
    tracks_index: int  # into the report's satellite track paths


def build_report_layout(survey: Survey) -> ReportLayout:
    """Order the segments of `survey` (cast to the schema), rank its intervals and select the evidence to show."""
    line = order_segments(survey)
    obstructed, unknown = find_obstructed_intervals(line), find_unknown_intervals(line)
    position_by_segment = select_evidence_positions(survey, line, obstructed.listed + unknown.listed)
    return ReportLayout(line, obstructed, unknown, position_by_segment)


def render_report(survey: Survey, layout: ReportLayout, evidence: Iterable[Evidence]) -> str:
    """Return the HTML of the report.

    `evidence` has one item per `layout.evidence_indices`. Each is drawn and released in turn, which bounds memory.
    """
    panels, tracks = _build_panels(survey, layout, evidence)
    return render_template(
        "report.html",
        survey=survey,
        dates=format_survey_dates(survey),
        capture=describe_capture(survey),
        **_list_geodata_intervals(survey, layout.line),
        summary=summarise_survey(survey),
        statements=build_statements(survey),
        obstructed=layout.obstructed,
        unknown=layout.unknown,
        several_routes=layout.line["route"].nunique() > 1,
        balises=list_balises(survey, layout.line),
        clearances=list_clearances(survey),
        zones=list_zones(survey, layout.line),
        findings=list_findings(survey),
        recipe_values=flatten_recipe(survey.recipe),
        panels=panels,
        tracks=tracks,
        map=build_leaflet_map(),
        data=build_script_data(survey, layout.line, layout.obstructed.listed),
    )


def _list_geodata_intervals(survey: Survey, line: gpd.GeoDataFrame) -> dict[str, Any]:
    if not (geodata_runs := list_geodata_runs(survey)):
        return {"geodata_runs": geodata_runs}
    ratings = "camera " + line["camera_rating"] + ", geodata " + line["geodata_rating"]
    return {
        "geodata_runs": geodata_runs,
        "evidence_intervals": find_labelled_intervals(
            line, line["evidence"].replace("both", "camera and geodata"), True
        ),
        "worth_filming": find_labelled_intervals(line, line["filming_reason"]),
        "disagreements": find_labelled_intervals(line, ratings + ": " + line["disagreement_cause"]),
    }


def _build_panels(
    survey: Survey, layout: ReportLayout, evidence: Iterable[Evidence]
) -> tuple[dict[int, _EvidencePanel], list[str]]:
    """Return the panels by segment index, and one path of satellite tracks per cell of 1° by 1°."""
    panels = {}
    tracks: list[str] = []
    tracks_index_by_region: dict[tuple[str, int, int], int] = {}
    positions = survey.positions.iloc[layout.evidence_indices].to_dict("records")
    for segment_index, position, item in zip(layout.position_by_segment, positions, evidence, strict=True):
        run = position["run"] if survey.recipe.satellites.source == "real" else ""
        region = (run, round(position["geometry"].x), round(position["geometry"].y))
        tracks_index = tracks_index_by_region.setdefault(region, len(tracks))
        if tracks_index == len(tracks):
            tracks.append(build_satellite_tracks_path(item.replay_enu))
        name, time = format_position_name(position), format_position_time(position)
        is_unknown = layout.line["rating"].iat[segment_index] == "unknown"
        panels[segment_index] = _EvidencePanel(position, name, time, draw_evidence(item), is_unknown, tracks_index)
    return panels, tracks
