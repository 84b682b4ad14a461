"""The rows of the report's tables of balises, zones and clearances."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from railsky.outputs.report.labels import build_link, format_location, format_span
from railsky.outputs.report.segment_order import find_segment_indices, get_route_names
from railsky.outputs.result import Survey


@dataclass(frozen=True)
class ZoneRow:
    """An interval in which a virtual balise may go."""

    route: str
    span: str
    direction: str
    length_m: float
    link: str


def list_balises(survey: Survey, line: pd.DataFrame) -> list[Any]:
    """Return the balises in line order. `Index` is the row in `survey.balises`, and `segment` that in `line` or -1."""
    balises = pd.DataFrame(survey.balises).fillna({"name": "", "reason": ""})
    balises = balises.assign(
        route=balises["track_id" if survey.has_centreline else "run"],
        location=[format_location(*row) for row in balises.reindex(columns=["at_m", "km"]).itertuples(index=False)],
        segment=find_segment_indices(line, balises, balises["at_m"]),
        group_size=balises["group_size"].astype(float),
    )
    return list(balises.sort_values(["segment", "kind"], kind="stable").itertuples())


def list_clearances(survey: Survey) -> list[dict[Any, Any]]:
    """Return the rows of the `clearance` layer by rank, each with `route`, `span` and `link`."""
    if survey.clearance is None:
        return []
    rows = pd.DataFrame(survey.clearance).assign(route=get_route_names(survey.clearance)).to_dict("records")
    return [row | {"span": format_span(row), "link": build_link(row)} for row in rows]


def list_zones(survey: Survey, line: pd.DataFrame) -> list[ZoneRow]:
    """Return the balise zones in line order."""
    zones = pd.DataFrame(survey.balise_zones).assign(route=get_route_names(survey.balise_zones))
    zones = zones.assign(segment=find_segment_indices(line, zones, zones["from_m"]))
    return [
        ZoneRow(zone["route"], format_span(zone), zone["direction"], zone["to_m"] - zone["from_m"], build_link(zone))
        for zone in zones.sort_values(["segment", "direction"]).to_dict("records")
    ]
