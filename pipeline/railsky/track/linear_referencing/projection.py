"""Orthogonal projection of points onto a line network of any size."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import expand_ranges, mark_changes
from railsky.track.linear_referencing.polylines import Polylines, compute_dot

# Coarse-to-fine search: each level subdivides the pieces that are near a point. The finest are treated as straight.
_PIECE_LENGTHS_M = (1280.0, 80.0, 5.0)


@dataclass(frozen=True, eq=False)
class PointProjections:
    """One row for each passage of a line near a point, sorted by point index."""

    point: IntArray
    line: IntArray
    at_m: FloatArray
    offset_m: FloatArray
    overshoot_m: FloatArray  # distance of the point beyond the line's end

    def __getitem__(self, rows: IntArray | BoolArray) -> PointProjections:
        return PointProjections(
            self.point[rows], self.line[rows], self.at_m[rows], self.offset_m[rows], self.overshoot_m[rows]
        )

    def compute_min_offset_m(self) -> FloatArray:
        """Return, per row, the smallest offset among the rows of its point."""
        starts = mark_changes(self.point)
        return np.minimum.reduceat(self.offset_m, np.flatnonzero(starts))[np.cumsum(starts) - 1]

    def select_nearest(self) -> PointProjections:
        """Return the row with the smallest offset for each point that has rows."""
        order = np.lexsort((self.offset_m, self.point))
        return self[order[mark_changes(self.point[order])]]


def project_points(lines: Polylines, ecef_m: FloatArray, radius_m: float) -> PointProjections:
    """Project points, shape (point, 3), onto every passage of `lines` within `radius_m`."""
    points = KDTree(ecef_m, balanced_tree=False)
    line, from_m, to_m = _find_pieces_near(lines, points, radius_m, _PIECE_LENGTHS_M)
    start_m, end_m = lines.interpolate_ecef_m(line, from_m), lines.interpolate_ecef_m(line, to_m)
    pairs = points.sparse_distance_matrix(
        KDTree((start_m + end_m) / 2, balanced_tree=False), radius_m + _PIECE_LENGTHS_M[-1] / 2, output_type="ndarray"
    )
    point, piece = np.divmod(np.sort(pairs["i"].astype(np.int64) * len(line) + pairs["j"]), max(len(line), 1))
    chord_m, relative_m = (end_m - start_m)[piece], ecef_m[point] - start_m[piece]
    fraction = compute_dot(relative_m, chord_m) / np.maximum(compute_dot(chord_m, chord_m), 1e-12)
    offset_m = np.linalg.norm(relative_m - np.clip(fraction, 0, 1)[:, None] * chord_m, axis=1)

    starts_passage = mark_changes(point, line[piece], piece - np.arange(len(piece)))
    passage = np.cumsum(starts_passage) - 1
    min_offset_m = np.minimum.reduceat(offset_m, np.flatnonzero(starts_passage)) if len(starts_passage) else offset_m
    closest = np.flatnonzero((offset_m == min_offset_m[passage]) & (offset_m <= radius_m))
    closest = closest[mark_changes(passage[closest])]
    piece, fraction = piece[closest], fraction[closest]
    line, from_m, to_m = line[piece], from_m[piece], to_m[piece]
    unclamped_m = from_m + fraction * (to_m - from_m)
    overshoot_m = np.maximum(0, np.maximum(lines.start_m[line] - unclamped_m, unclamped_m - lines.end_m[line]))
    return PointProjections(point[closest], line, np.clip(unclamped_m, from_m, to_m), offset_m[closest], overshoot_m)


def find_lines_near(lines: Polylines, ecef_m: FloatArray, radius_m: float) -> IntArray:
    """Return the indices of all lines within `radius_m` of a point, and of some up to 1.3 km further away."""
    return np.unique(_find_pieces_near(lines, KDTree(ecef_m, balanced_tree=False), radius_m, _PIECE_LENGTHS_M[:1])[0])


def _find_pieces_near(
    lines: Polylines, points: KDTree, radius_m: float, sizes_m: tuple[float, ...]
) -> tuple[IntArray, FloatArray, FloatArray]:
    line, from_m, to_m = np.arange(len(lines)), lines.start_m, lines.end_m
    for size_m in sizes_m:
        counts = np.ceil((to_m - from_m) / size_m - 1e-9).astype(np.int64)
        parent, step = expand_ranges(0, counts)
        length_m = ((to_m - from_m) / np.maximum(counts, 1))[parent]
        line, from_m = line[parent], from_m[parent] + step * length_m
        midpoints_m = lines.interpolate_ecef_m(line, from_m + length_m / 2)
        near = np.isfinite(points.query(midpoints_m, distance_upper_bound=radius_m + size_m / 2 + 0.01)[0])
        line, from_m, to_m = line[near], from_m[near], (from_m + length_m)[near]
    return line, from_m, to_m
