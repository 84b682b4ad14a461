"""Line merging: pieces that continue each other end to end are joined, whatever their digitised direction."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import expand_ranges, mark_changes
from railsky.track.linear_referencing.polylines import Polylines, compute_dot
from railsky.track.topology.junctions import MAX_GAP_M


@dataclass(frozen=True, eq=False)
class Chains:
    """The merged lines, and the location of each piece on them."""

    lines: Polylines
    chain: IntArray  # (piece,)
    start_m: FloatArray  # of the piece's first vertex on its chain
    end_m: FloatArray


def join_pieces(pieces: Polylines, group: IntArray) -> Chains:
    """Join pieces with equal `group`; at a fork, the straightest pair. A chain has its first piece's direction."""
    partner = _pair_ends(pieces, group)
    order: list[int] = []  # the end by which each piece is entered: 2 p for its start, 2 p + 1 for its end
    chain_seeds: list[int] = []
    visited = [False] * len(pieces)
    for seed in range(len(pieces)):
        if visited[seed]:
            continue
        visited[seed] = True
        sides: list[list[int]] = [[], []]
        for side, end in zip(sides, (2 * seed + 1, 2 * seed), strict=True):
            while (entered := partner[end]) >= 0 and not visited[entered // 2]:
                visited[entered // 2], end = True, entered ^ 1
                side.append(entered)
        order += [*(end ^ 1 for end in sides[1][::-1]), 2 * seed, *sides[0]]
        chain_seeds += [seed] * (len(order) - len(chain_seeds))
    piece, backward = np.divmod(order, 2)
    starts_chain = mark_changes(np.array(chain_seeds))
    parent, vertex = expand_ranges(pieces.first[piece], pieces.first[piece + 1])
    vertex = np.where(backward[parent], (pieces.first[piece] + pieces.first[piece + 1] - 1)[parent] - vertex, vertex)
    edges = np.append(0, np.cumsum(np.diff(pieces.first)[piece]))
    lines = Polylines.from_vertices(pieces.ecef_m[vertex], np.append(edges[:-1][starts_chain], edges[-1]))
    # Each piece includes the gap before it, so the pieces cover the whole chain.
    low_m, high_m = lines.measure_m[np.where(starts_chain, edges[:-1], edges[:-1] - 1)], lines.measure_m[edges[1:] - 1]
    inverse_order = np.argsort(piece)
    return Chains(
        lines,
        (np.cumsum(starts_chain) - 1)[inverse_order],
        np.where(backward, high_m, low_m)[inverse_order],
        np.where(backward, low_m, high_m)[inverse_order],
    )


def _pair_ends(pieces: Polylines, group: IntArray) -> list[int]:
    """Return, for each piece end, the end that it connects to, or -1. Matching is greedy by gap, then by angle."""
    line = np.repeat(np.arange(len(pieces)), 2)
    is_last: BoolArray = np.arange(len(line)) % 2 == 1
    at_m = np.where(is_last, pieces.end_m[line], 0)
    ends_m = pieces.interpolate_ecef_m(line, at_m)
    outward = pieces.compute_tangents(line, at_m) * np.where(is_last, 1, -1)[:, None]
    one, other = KDTree(ends_m, balanced_tree=False).query_pairs(MAX_GAP_M, output_type="ndarray").T
    cosine = -compute_dot(outward[one], outward[other])
    keep = (group[line[one]] == group[line[other]]) & (line[one] != line[other]) & (cosine > 0.01)
    gap_dm = np.round(10 * np.linalg.norm(ends_m[one] - ends_m[other], axis=1))
    order = np.lexsort((other, one, -cosine, gap_dm))
    partner = [-1] * len(line)
    for end, other_end in zip(one[order][keep[order]].tolist(), other[order][keep[order]].tolist(), strict=True):
        if partner[end] < 0 and partner[other_end] < 0:
            partner[end], partner[other_end] = other_end, end
    return partner
