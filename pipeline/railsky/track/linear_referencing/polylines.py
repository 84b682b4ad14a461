"""Linear referencing of lines on the ellipsoid, in ECEF coordinates, which need no map projection."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.intervals import expand_ranges, mark_changes
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.trajectory.run_path import RunPath

_POLAR_SQUARED_RATIO = float((convert_geodetic_to_ecef(90, 0)[2] / convert_geodetic_to_ecef(0, 0)[0]) ** 2)
_MAX_EDGE_DEG = 0.002
_SIMPLIFY_DEG = 2e-7  # 2 cm


def convert_ecef_to_lon_lat(surface_ecef_m: FloatArray) -> FloatArray:
    """Return longitude and latitude in degrees, shape (..., 2), of points on or near the ellipsoid."""
    x, y, z = np.moveaxis(surface_ecef_m, -1, 0)
    return np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, _POLAR_SQUARED_RATIO * np.hypot(x, y))], axis=-1))


def normalise_vectors(vectors: FloatArray) -> FloatArray:
    """Scale vectors to unit length along the last axis. Zero vectors stay zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def compute_dot(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the dot product along the last axis."""
    return np.einsum("...i,...i", left, right)


@dataclass(frozen=True, eq=False)
class Polylines:
    """Measured lines in flat arrays. Line i has the vertices `first[i]:first[i + 1]`.

    Methods take locations as parallel arrays of line indices (`line`) and measures in metres (`at_m`).
    """

    ecef_m: FloatArray  # (vertex, 3)
    measure_m: FloatArray  # (vertex,), increasing within a line
    first: IntArray  # (line + 1,)

    @classmethod
    def from_vertices(cls, ecef_m: FloatArray, first: IntArray) -> Polylines:
        """Build lines that are measured from their first vertex."""
        total_m = np.append(0, np.cumsum(np.linalg.norm(np.diff(ecef_m, axis=0), axis=1)))
        return cls(ecef_m, total_m - np.repeat(total_m[first[:-1]], np.diff(first)), first)

    @classmethod
    def from_shapes(cls, shapes: NDArray[np.object_]) -> Polylines:
        """Build lines from LineStrings in degrees. Long edges are densified to follow the ellipsoid."""
        degrees, shape = shapely.get_coordinates(shapes, return_index=True)
        starts = mark_changes(shape)
        steps = np.diff(degrees, axis=0, append=degrees[-1:]) * ~np.roll(starts, -1)[:, None]
        steps[:, 0] -= 360 * np.round(steps[:, 0] / 360)
        parts = 1 + (np.abs(steps).max(axis=1, initial=0) // _MAX_EDGE_DEG).astype(np.int64)
        vertex, part = expand_ranges(0, parts)
        lon_deg, lat_deg = (degrees[vertex] + steps[vertex] * (part / parts[vertex])[:, None]).T
        first = np.append(np.flatnonzero(starts[vertex] & (part == 0)), len(vertex))
        return cls.from_vertices(convert_geodetic_to_ecef(lat_deg, lon_deg), first)

    @classmethod
    def from_paths(cls, paths: Sequence[RunPath]) -> Polylines:
        """Build one line per run, measured in run distance."""
        return cls(
            np.concatenate([convert_geodetic_to_ecef(path.lat_deg, path.lon_deg) for path in paths]),
            np.concatenate([path.distance_m for path in paths]),
            np.cumsum([0, *(len(path.distance_m) for path in paths)]),
        )

    def __len__(self) -> int:
        return len(self.first) - 1

    @cached_property
    def start_m(self) -> FloatArray:
        """The measure of each line's first vertex."""
        return self.measure_m[self.first[:-1]]

    @cached_property
    def end_m(self) -> FloatArray:
        """The measure of each line's last vertex."""
        return self.measure_m[self.first[1:] - 1]

    @cached_property
    def vertex_line(self) -> IntArray:
        """The line index of each vertex."""
        return np.repeat(np.arange(len(self)), np.diff(self.first))

    @cached_property
    def _offset_m(self) -> FloatArray:
        return np.cumsum(self.end_m - self.start_m + 1) - self.end_m

    @cached_property
    def vertex_axis_m(self) -> FloatArray:
        """The coordinate of each vertex on the axis of `to_axis_m`."""
        return self.measure_m + self._offset_m[self.vertex_line]

    def to_axis_m(self, line: IntArray, at_m: FloatArray) -> FloatArray:
        """Map locations to one axis that concatenates all lines 1 m apart, so one binary search covers them all."""
        return self._offset_m[line] + np.clip(at_m, self.start_m[line], self.end_m[line])

    def interpolate_ecef_m(self, line: IntArray, at_m: FloatArray) -> FloatArray:
        """Return the ECEF coordinates of locations, shape (location, 3), clamped to their lines."""
        axis_m = self.to_axis_m(line, at_m)
        before = np.searchsorted(self.vertex_axis_m, axis_m, side="right") - 1
        before = np.clip(before, self.first[line], self.first[line + 1] - 1)
        after = np.minimum(before + 1, self.first[line + 1] - 1)
        step_m = np.maximum(self.vertex_axis_m[after] - self.vertex_axis_m[before], 1e-9)
        fraction = (axis_m - self.vertex_axis_m[before]) / step_m
        return self.ecef_m[before] + fraction[:, None] * (self.ecef_m[after] - self.ecef_m[before])

    def compute_tangents(self, line: IntArray, at_m: FloatArray, half_window_m: float = 5.0) -> FloatArray:
        """Return unit tangents towards increasing measure, by central difference over `half_window_m`."""
        ahead_m = self.interpolate_ecef_m(line, at_m + half_window_m)
        return normalise_vectors(ahead_m - self.interpolate_ecef_m(line, at_m - half_window_m))

    def reverse_lines(self, mask: BoolArray) -> Polylines:
        """Return a copy in which the lines selected by `mask` are reversed and measured from their other end."""
        vertex, line = np.arange(len(self.ecef_m)), self.vertex_line
        opposite = (self.first[:-1] + self.first[1:] - 1)[line] - vertex
        return self.from_vertices(self.ecef_m[np.where(mask[line], opposite, vertex)], self.first)

    def interpolate_points(self, line: IntArray, at_m: FloatArray) -> NDArray[np.object_]:
        """Return a Point in longitude and latitude for each location."""
        return np.asarray(shapely.points(convert_ecef_to_lon_lat(self.interpolate_ecef_m(line, at_m))))

    def extract_substrings(self, line: IntArray, from_m: FloatArray, to_m: FloatArray) -> NDArray[np.object_]:
        """Return a LineString in longitude and latitude for each interval."""
        if not len(line):
            return np.empty(0, object)
        first = np.searchsorted(self.vertex_axis_m, self.to_axis_m(line, from_m), side="right")
        stop = np.maximum(np.searchsorted(self.vertex_axis_m, self.to_axis_m(line, to_m)), first)
        parent, vertex = expand_ranges(first - 1, stop + 1)
        ecef_m = self.ecef_m[np.clip(vertex, 0, len(self.ecef_m) - 1)]
        last_row = np.cumsum(stop - first + 2) - 1
        first_row = last_row - (stop - first + 1)
        ecef_m[first_row], ecef_m[last_row] = self.interpolate_ecef_m(line, from_m), self.interpolate_ecef_m(line, to_m)
        degrees = convert_ecef_to_lon_lat(ecef_m)
        # Unwrap longitudes across the antimeridian.
        degrees[:, 0] -= 360 * np.round((degrees[:, 0] - degrees[first_row, 0][parent]) / 360)
        shapes = np.asarray(shapely.linestrings(degrees, indices=parent))
        return shapely.simplify(shapes, _SIMPLIFY_DEG, preserve_topology=False)
