"""Balise names, and the values that ETCS data preparation needs."""

import numpy as np
import pandas as pd

from railsky.config.recipe import Recipe
from railsky.core.arrays import FloatArray, IntArray
from railsky.core.intervals import EPSILON_M
from railsky.placement.routes import BaliseIndex, find_links
from railsky.placement.zones import compute_clearances, find_blockages
from railsky.rating.segments.metrics import get_floats
from railsky.track.network import BaliseKind, Direction

# A Eurobalise's location is detected to within this distance.
_DETECTION_ACCURACY_M = 1.0
# Bounds the propagation on a circular line that is blocked throughout.
_MAX_OUTAGE_S = 3600.0


def compute_engineering_data(
    kinds: pd.Series, placed: BaliseIndex, segments: pd.DataFrame, recipe: Recipe
) -> pd.DataFrame:
    """Return group size, linking distances, outage and accuracy per balise. The labels in `placed` index `kinds`."""
    linking_m = np.full((len(kinds), 2), np.nan)
    for link in find_links(placed, recipe.balises.max_spacing_m):
        if link.from_label is not None and link.to_label is not None:
            np.fmax.at(linking_m, (link.from_label, link.from_arc % 2), link.spacing_m)
    outage_s = _compute_longest_outage_s(len(kinds), placed, segments, recipe)
    detection_m = np.where(kinds == BaliseKind.VIRTUAL, recipe.solution.alert_limit_m, _DETECTION_ACCURACY_M)
    return pd.DataFrame(
        {
            # A train from unsurveyed track has no linking information that would orient a single balise.
            "group_size": np.where(np.isfinite(outage_s), 1, 2),
            "linking_forward_m": linking_m[:, 0],
            "linking_reverse_m": linking_m[:, 1],
            "longest_outage_s": np.where(np.isfinite(outage_s), outage_s, np.nan),
            "location_accuracy_m": np.ceil(detection_m + recipe.balises.installation_tolerance_m),
        }
    )


def _compute_longest_outage_s(count: int, placed: BaliseIndex, segments: pd.DataFrame, recipe: Recipe) -> FloatArray:
    """Return the longest time that odometry must bridge before each balise: blockages with their recovery.

    It is inf if an approach is unsurveyed, and NaN for a balise that serves no arc.
    """
    graph, length_m = placed.graph.traffic, placed.graph.length_m.repeat(2)
    recovery_m = compute_clearances(placed.graph, segments, recipe).recovery_m
    outage_m = np.where(find_blockages(segments, recipe).repeat(2), length_m, np.minimum(recovery_m, length_m))
    arc_outage_s = outage_m / (get_floats(segments, "line_speed_kmh").repeat(2) / 3.6)
    lasts_throughout = outage_m > length_m - EPSILON_M

    def extend_outage(value: FloatArray, arcs: IntArray) -> FloatArray:
        return np.where(lasts_throughout[arcs], np.minimum(value + arc_outage_s[arcs], _MAX_OUTAGE_S), 0)

    at_start_s = graph.propagate_maximum(np.zeros(len(length_m)), extend_outage)
    current_s = np.where(outage_m > EPSILON_M, at_start_s + arc_outage_s, 0)
    has_balise = np.isin(np.arange(len(length_m)), list(placed.by_arc))
    since_balise_s = graph.propagate_maximum(
        np.where(graph.is_entry | graph.is_branch_entry, np.inf, 0),
        lambda value, arcs: np.maximum(np.where(has_balise[arcs], 0, value), current_s[arcs]),
    )
    outage_s = np.full(count, np.nan)
    for arc, balises in placed.by_arc.items():
        for index, (_, label) in enumerate(balises):
            np.fmax.at(outage_s, label, max(current_s[arc], 0 if index else since_balise_s[arc]))
    return outage_s


def name_balises(balises: pd.DataFrame) -> list[str]:
    """Return each row's given name, or else one made of kind, track and location, such as "VB-1-12+450".

    A name therefore keeps its meaning whatever else is surveyed. `balises` is the layer, with `track_id` or `run`.
    """
    names, used_names = [], set(balises["name"])
    tracks = balises["track_id" if "track_id" in balises else "run"]
    columns = balises[["name", "kind", "direction", "km", "at_m"]].itertuples(index=False)
    for track, (name, kind, direction, km, at_m) in zip(tracks, columns, strict=True):
        if not name:
            location = f"{km:.3f}".replace(".", "+") if np.isfinite(km) else f"{at_m:.0f}"
            name = stem = (
                f"{kind[0].upper()}B-{track}-{location}{'' if direction == Direction.BOTH else direction[0].upper()}"
            )
            repeat_count = 1
            while name in used_names:  # kilometres can overlap
                name = f"{stem}-{(repeat_count := repeat_count + 1)}"
            used_names.add(name)
        names.append(name)
    return names
