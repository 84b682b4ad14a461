"""Selection of the segments and positions whose evidence the report shows."""

import numpy as np
import pandas as pd

from railsky.core.arrays import IntArray
from railsky.outputs.report.intervals import SegmentInterval
from railsky.outputs.report.segment_order import compute_route_distance_m, find_segment_indices
from railsky.outputs.result import Survey

MAX_EVIDENCE_COUNT = 200


def select_evidence_positions(survey: Survey, line: pd.DataFrame, intervals: list[SegmentInterval]) -> dict[int, int]:
    """Map at most MAX_EVIDENCE_COUNT indices of `line` to the position whose evidence is shown, in line order.

    The priority is: the worst segment of each interval, virtual balises by ascending availability, evenly spaced
    marginal or unsuitable segments, then evenly spaced others.
    """
    position_indices = find_worst_positions(survey, line)
    has_position = position_indices >= 0
    selected = {interval.worst_index for interval in intervals if has_position[interval.worst_index]}
    virtual = survey.balises[survey.balises["kind"] == "virtual"]
    candidates = find_segment_indices(line, virtual, virtual["at_m"])
    candidates = candidates[candidates >= 0]
    candidates = candidates[np.argsort(line["availability"].to_numpy()[candidates], kind="stable")]
    selected.update(candidates[has_position[candidates]][: MAX_EVIDENCE_COUNT - len(selected)].tolist())
    for ratings in (("marginal", "unsuitable"), ("suitable", "unknown")):
        candidates = np.setdiff1d(np.flatnonzero(line["rating"].isin(ratings) & has_position), list(selected))
        count = min(len(candidates), MAX_EVIDENCE_COUNT - len(selected))
        selected.update(candidates[np.linspace(0, len(candidates) - 1, count).round().astype(int)].tolist())
    return {index: int(position_indices[index]) for index in sorted(selected)}


def find_worst_positions(survey: Survey, line: pd.DataFrame) -> IntArray:
    """Return each segment's worst position, or -1. For an unknown segment, prefer a rejected frame."""
    position_indices = line["worst_position"].to_numpy(dtype=int, na_value=-1, copy=True)
    rejected = survey.positions[~survey.positions["valid"]]
    order = np.argsort(rejected["has_picture"].to_numpy(), kind="stable")  # those with an image are assigned last
    segment_indices = find_segment_indices(line, rejected, compute_route_distance_m(rejected))[order]
    is_unknown = np.isin(segment_indices, np.flatnonzero(line["rating"] == "unknown"))
    position_indices[segment_indices[is_unknown]] = rejected.index[order][is_unknown]
    return position_indices
