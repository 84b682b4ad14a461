"""Virtual balise zones: suitable track within the alert limit, outside the receiver's recovery distance."""

from dataclasses import dataclass
from enum import Flag

import numpy as np
import pandas as pd

from railsky.config.recipe import BaliseSettings, Recipe
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.placement.segment_graph import SegmentGraph
from railsky.rating.segments.metrics import get_floats


class AssumeOpen(Flag):
    """Track without evidence that a what-if analysis treats as suitable, to find what another run could change."""

    NOTHING = 0
    UNKNOWN_TRACK = 1
    BEYOND_SURVEY = 2
    BRANCHES = 4
    EVERYTHING = 7


@dataclass(frozen=True, eq=False)
class Clearances:
    """Per arc, the distances from its start within which no virtual balise is allowed."""

    graph: SegmentGraph
    suitable: BoolArray  # (segment,)
    margin_m: FloatArray  # the rest of the alert limit after preceding unsuitable track
    recovery_m: FloatArray

    def compute_allowed_m(self) -> tuple[FloatArray, FloatArray]:
        """Return the allowed interval of each arc, in metres from its start. An empty one ends before it starts."""
        arcs = np.arange(2 * len(self.graph))
        is_usable = self.suitable[arcs // 2] & self.graph.is_permitted
        first_m = np.where(is_usable, np.maximum(self.margin_m, self.recovery_m), np.inf)
        return first_m, self.graph.length_m[arcs // 2] - self.margin_m[arcs ^ 1]


def find_blockages(segments: pd.DataFrame, recipe: Recipe, assumption: AssumeOpen = AssumeOpen.NOTHING) -> BoolArray:
    """Return, per segment, whether a receiver must recover after it."""
    rating = segments["rating"].to_numpy()
    unknown, suitable = rating == "unknown", rating == "suitable"
    # A review overrides the evidence: it can declare a blockage under open sky, and make a gap suitable.
    is_declared = (rating == "unsuitable") & (rating != segments["computed_rating"].to_numpy())
    is_low = ~(get_floats(segments, "availability") >= recipe.balises.blockage_below)
    blocked = is_declared | (is_low & ~suitable & ~unknown)
    if AssumeOpen.UNKNOWN_TRACK in assumption:
        return blocked
    return blocked | unknown | (segments["has_gap"].to_numpy(dtype=bool) & ~suitable)


def compute_clearances(
    graph: SegmentGraph, segments: pd.DataFrame, recipe: Recipe, assumption: AssumeOpen = AssumeOpen.NOTHING
) -> Clearances:
    """Return the clearances over every approach. Unsurveyed track is a long blockage, unless `assumption` opens it."""
    settings, blocked = recipe.balises, find_blockages(segments, recipe, assumption)
    open_ratings = ["suitable", "unknown"] if AssumeOpen.UNKNOWN_TRACK in assumption else ["suitable"]
    suitable = segments["rating"].isin(open_ratings).to_numpy(dtype=bool)
    length_m, clear, blocked = graph.length_m.repeat(2), suitable.repeat(2), blocked.repeat(2)
    speed_m_s = np.repeat(get_floats(segments, "line_speed_kmh"), 2) / 3.6
    limit_m = recipe.solution.alert_limit_m

    def transfer_margin(value: FloatArray, arcs: IntArray) -> FloatArray:
        return np.where(clear[arcs], value - length_m[arcs], limit_m)

    def find_entries(approaches: SegmentGraph) -> BoolArray:
        survey_end = approaches.is_entry & (AssumeOpen.BEYOND_SURVEY not in assumption)
        return survey_end | (approaches.is_branch_entry & (AssumeOpen.BRANCHES not in assumption))

    # The alert limit applies on both sides whichever way the track is worked; recovery only where trains arrive.
    margin_m = graph.propagate_maximum(find_entries(graph) * limit_m, transfer_margin)
    recovery_s = _compute_recovery_s(graph.traffic, blocked, find_entries(graph.traffic), length_m, speed_m_s, settings)
    return Clearances(graph, suitable, margin_m, recovery_s * speed_m_s)


def _compute_recovery_s(
    graph: SegmentGraph,
    blocked: BoolArray,
    entry: BoolArray,
    length_m: FloatArray,
    speed_m_s: FloatArray,
    settings: BaliseSettings,
) -> FloatArray:
    """Return the remaining recovery at the start of each arc, as a time because the line speed may change."""
    max_recovery_s = max(settings.recovery_min_s, settings.recovery_max_s)
    traversal_s = length_m / speed_m_s

    def extend_recovery(value: FloatArray, arcs: IntArray) -> FloatArray:
        extended_s = np.minimum(value + settings.recovery_per_blocked_m * traversal_s[arcs], max_recovery_s)
        return np.where(blocked[arcs], extended_s, 0)

    required_s = extend_recovery(
        graph.propagate_maximum(entry * max_recovery_s, extend_recovery), np.arange(len(blocked))
    )
    required_s = np.where(blocked, np.maximum(required_s, settings.recovery_min_s), 0)
    return graph.propagate_maximum(
        entry * max_recovery_s, lambda value, arcs: np.maximum(value - traversal_s[arcs], required_s[arcs])
    )
