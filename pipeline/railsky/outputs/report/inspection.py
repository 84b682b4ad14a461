"""`railsky inspect`: the evidence at one location, as tables, as text and as a page."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from railsky.core.errors import InputError
from railsky.geodesy.directions import convert_enu_to_angles
from railsky.outputs.files import REPORT, write_output_file
from railsky.outputs.geopackage.io import GEOPACKAGE
from railsky.outputs.layers import DOPS
from railsky.outputs.report.drawing import build_satellite_tracks_path, draw_evidence
from railsky.outputs.report.labels import format_position_name, format_position_time, format_span
from railsky.outputs.report.lookup import Location
from railsky.outputs.result import Evidence, SatelliteDirections, Survey
from railsky.outputs.statements import build_statements, format_percent
from railsky.outputs.templating import format_metric, render_template
from railsky.rating.segments.reasons import SegmentReason

_NO_SATELLITES = SatelliteDirections((), np.empty((0, 3)), np.empty(0, bool))


def get_position(survey: Survey, location: Location) -> pd.Series:
    """Return the row of `Survey.positions` at `location`. In a gap it is an invalid row whose metrics are NaN."""
    if location.position_index is not None:
        return survey.positions.iloc[location.position_index]
    is_unknown = location.segment is not None and location.segment["rating"] == "unknown"
    reason = location.segment["reason"] if location.segment is not None and is_unknown else SegmentReason.NO_VIDEO.value
    values = {"run": location.run, "valid": False, "reason": reason, "track_id": location.track}
    values["distance_m" if location.track is None else "track_m"] = location.at_m
    return pd.Series(values).reindex(survey.positions.columns)


def build_satellite_table(evidence: Evidence | None) -> pd.DataFrame:
    """Return the azimuth, elevation and LOS state of each satellite at survey time."""
    satellites = evidence.satellites if evidence else _NO_SATELLITES
    azimuth_deg, elevation_deg = convert_enu_to_angles(satellites.directions_enu)
    table = pd.DataFrame({"satellite": satellites.names, "azimuth_deg": azimuth_deg, "elevation_deg": elevation_deg})
    return table.assign(sight=["LOS" if los else "NLOS" for los in satellites.los])


def format_inspection(survey: Survey, location: Location, evidence: Evidence | None) -> str:
    """Format the metrics and satellites at `location` for the terminal. `evidence` is None in a gap."""
    position = get_position(survey, location)
    lines = [statement.text for statement in build_statements(survey) if statement.warning]
    name = _format_name(location, position)
    lines += [f"{name}, {format_position_time(position)}" if evidence else name]
    lines += _describe_location(location, position)
    if evidence and position["valid"]:
        reason = f": {position['reason']}" if position["reason"] else ""
        lines.append(f"Availability over ten days {format_percent(position['availability'])}{reason}")
        if evidence.satellites.names:
            lines += ["", build_satellite_table(evidence).to_string(index=False, float_format="{:.2f}".format), ""]
            lines.append("   ".join(f"{label} {format_metric(position[dop], 2)}" for dop, label in DOPS.items()))
    return "\n".join(lines)


def write_inspection(survey: Survey, location: Location, evidence: Evidence | None, path: Path) -> None:
    """Write an HTML page with the evidence drawing and satellite table at `location` to `path`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(path, f"has the suffix {path.suffix!r}, but the output is HTML.", "Use the suffix .html.")
    for target in (path, path.resolve()):
        if target.name.casefold() == REPORT and (target.parent / GEOPACKAGE).exists():
            raise InputError(path, "is a survey's report, which would be overwritten.", "Give another --out.")
    position = get_position(survey, location)
    page = render_template(
        "inspection.html",
        survey=survey,
        position=position,
        name=_format_name(location, position),
        notes=_describe_location(location, position),
        time=evidence and format_position_time(position),
        drawing=evidence and draw_evidence(evidence),
        tracks=[build_satellite_tracks_path(evidence.replay_enu)] if evidence else [],
        satellites=list(build_satellite_table(evidence).itertuples()),
        dops=DOPS,
        statements=build_statements(survey),
    )
    with write_output_file(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _format_name(location: Location, position: pd.Series) -> str:
    if location.position_index is not None:
        return format_position_name(position)
    route = f"Run {location.run}" if location.track is None else f"Track {location.track}"
    return f"{route} at {location.at_m:.1f} m"


def _describe_location(location: Location, position: pd.Series) -> list[str]:
    """Return sentences on the segment's rating and, without a valid position, on the nearest one."""
    sentences = []
    if (segment := location.segment) is not None:
        sentences.append(f"The segment {format_span(segment)} is {segment['rating']}: {segment['reason']}.")
    if not position["valid"]:
        sentences.append(f"No evidence here: {position['reason']}.")
        if not math.isnan(nearest_m := location.nearest_valid_m):
            side = "further on" if nearest_m > location.at_m else "earlier"
            sentences.append(f"The nearest is {abs(nearest_m - location.at_m):.0f} m {side}: --at {nearest_m:.1f}")
    return sentences
