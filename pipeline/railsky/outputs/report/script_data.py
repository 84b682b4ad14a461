"""The data of the report's scripts, delta-encoded to keep long lines small. survey.js decodes it."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike

from railsky.core.shell import quote_argument
from railsky.outputs.palette import RATING_COLOURS, ZONE_COLOURS
from railsky.outputs.report.evidence_selection import find_worst_positions
from railsky.outputs.report.intervals import SegmentInterval
from railsky.outputs.report.labels import format_route
from railsky.outputs.report.segment_order import find_segment_indices
from railsky.outputs.result import Survey
from railsky.outputs.summary import RATINGS

_SIMPLIFY_TOLERANCE_DEG = 2e-6  # about 0.2 m
_FRACTION_COLUMNS = ("availability", "worst_day_availability")
_DECIMALS = {
    **dict.fromkeys(("los_min", "n_los_min", "n_nlos_max", "n_runs", "section"), 0),
    **dict.fromkeys(("from_m", "to_m", "los_median", "pdop_p95", "protection_level_p95_m", "pdop_max"), 1),
    **dict.fromkeys(("km_from", "km_to", "disagreement"), 3),
}


def build_script_data(survey: Survey, line: gpd.GeoDataFrame, worst_intervals: list[SegmentInterval]) -> dict[str, Any]:
    """Return the JSON-serialisable data of the map, the strip chart and the detail panel."""
    metrics = line.reindex(columns=list(_DECIMALS)).astype(float)
    reason_codes, reasons = pd.factorize(line["reason"].fillna(""))
    worst_positions = survey.positions[["run", "distance_m"]].reindex(find_worst_positions(survey, line))
    run_names = [run.name for run in survey.runs]
    balises = survey.balises.assign(lon=survey.balises.geometry.x, lat=survey.balises.geometry.y)
    simplified = shapely.simplify(line.geometry.array, _SIMPLIFY_TOLERANCE_DEG)
    vertices, segment_indices = shapely.get_coordinates(simplified, return_index=True)
    return {
        "ratings": RATINGS,
        "colours": RATING_COLOURS | ZONE_COLOURS,
        "reasons": reasons.tolist(),
        "limits": {
            "suitable": survey.recipe.segments.suitable_from,
            "marginal": survey.recipe.segments.marginal_from,
            "pdop": survey.recipe.solution.max_pdop,
            "protection_level_m": survey.recipe.solution.alert_limit_m,
        },
        "command": f"railsky inspect {_quote_directory(survey)}",
        "run_options": [_format_option("run", name) if len(run_names) > 1 else "" for name in run_names],
        "sections": [_describe_section(segment) for segment in line.drop_duplicates("section").to_dict("records")],
        "segments": {
            **{name: encode_deltas(metrics[name], decimals) for name, decimals in _DECIMALS.items()},
            # Rounded down like `format_percent`, so that 98.96 % is not displayed as the threshold of 99 %.
            **{name: encode_deltas(np.floor(line[name] * 1000 + 1e-4) / 1000, 3) for name in _FRACTION_COLUMNS},
            "rating": encode_deltas(pd.Index(RATINGS).get_indexer(pd.Index(line["rating"]))),
            "reason": encode_deltas(reason_codes),
            "worst_run": encode_deltas(pd.Index(run_names).get_indexer(pd.Index(worst_positions["run"]))),
            "worst_distance_m": encode_deltas(worst_positions["distance_m"], 2),
            "first_vertex": encode_deltas(np.searchsorted(segment_indices, np.arange(len(line) + 1))),
        },
        "vertices": {"lon": encode_deltas(vertices[:, 0], 6), "lat": encode_deltas(vertices[:, 1], 6)},
        "zones": _build_records(line, survey.balise_zones, "from_m", ["direction", "from_m", "to_m"]),
        "balises": _build_records(line, balises, "at_m", ["name", "kind", "direction", "at_m", "lon", "lat"]),
        "worst": [interval.worst_index for interval in worst_intervals],
    }


def encode_deltas(values: ArrayLike, decimals: int = 0) -> dict[str, Any]:
    """Encode each value as its integer difference from the previous finite one; NaN as null, infinity as "inf"."""
    floats = np.asarray(values, float)
    is_finite = np.isfinite(floats)
    deltas = np.full(len(floats), None, object)
    deltas[is_finite] = np.diff(np.round(floats[is_finite] * 10**decimals).astype(np.int64), prepend=0)
    deltas[np.isinf(floats)] = "inf"
    return {"decimals": decimals, "deltas": deltas.tolist()}


def _build_records(line: pd.DataFrame, table: pd.DataFrame, distance_column: str, columns: list[str]) -> list[Any]:
    segments = find_segment_indices(line, table, table[distance_column])
    table = pd.DataFrame(table[columns]).round({"from_m": 1, "to_m": 1, "at_m": 1, "lon": 6, "lat": 6})
    return table.astype(object).where(table.notna(), None).assign(segment=segments).to_dict("records")


def _describe_section(segment: dict[Any, Any]) -> dict[str, Any]:
    section = {"name": format_route(segment), **{key: segment[key] for key in ("route", "chain", "backwards")}}
    if isinstance(segment.get("track_id"), str):
        return section | {"option": _format_option("track", segment["track_id"])}
    return section | {"option": _format_option("run", segment["run"])}


def _format_option(option: str, name: str) -> str:
    return f" --{option}{'=' if name.startswith('-') else ' '}{quote_argument(name)}"


def _quote_directory(survey: Survey) -> str:
    directory = str(survey.directory)
    return quote_argument(f"./{directory}" if directory.startswith("-") else directory)
