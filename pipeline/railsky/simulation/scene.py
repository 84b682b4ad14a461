"""A scene as a table of solids: oriented bounding boxes that each contain a block, a rod or a foliage sphere."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import FloatArray
from railsky.simulation.materials import Material

BLOCK, ROD, FOLIAGE = 0, 1, 2
# Columns of the table. AXES holds three unit vectors; a rod lies along the first.
CENTRE, AXES, HALF, SHAPE, MATERIAL, LIGHT, SHIFT, TINT, COLUMNS = 0, 3, 12, 15, 16, 17, 18, 19, 22


@dataclass(frozen=True, eq=False)
class Scene:
    """Solids in ENU metres, shape (solid, COLUMNS). The ground is the plane at height 0, which is rail level."""

    solids: FloatArray

    def remove_materials(self, materials: Iterable[Material]) -> Scene:
        """Return a copy without the solids made of `materials`."""
        return Scene(self.solids[~np.isin(self.solids[:, MATERIAL], list(materials))])


class TrackAlignment:
    """A level track through the origin, defined by its bearing at 1 m intervals from `first_m`."""

    def __init__(self, bearing_deg: FloatArray, first_m: float = 0.0) -> None:
        self.grid_m = first_m + np.arange(len(bearing_deg), dtype=float)
        self._bearing_deg = bearing_deg
        mean_bearing = np.radians(bearing_deg[1:] + bearing_deg[:-1]) / 2
        self._east_m = np.r_[0, np.cumsum(np.sin(mean_bearing))]
        self._north_m = np.r_[0, np.cumsum(np.cos(mean_bearing))]
        self._east_m -= np.interp(0, self.grid_m, self._east_m)
        self._north_m -= np.interp(0, self.grid_m, self._north_m)

    def interpolate_bearing_deg(self, along_m: ArrayLike) -> FloatArray:
        """Return the bearing at `along_m`, clockwise from north and not wrapped."""
        return np.interp(np.asarray(along_m, float), self.grid_m, self._bearing_deg)

    def compute_points_enu_m(self, along_m: ArrayLike, right_m: ArrayLike = 0.0, up_m: ArrayLike = 0.0) -> FloatArray:
        """Convert track coordinates to ENU, shape (..., 3)."""
        along, right, up = np.broadcast_arrays(along_m, right_m, up_m)
        bearing = np.radians(self.interpolate_bearing_deg(along))
        east_m = np.interp(along, self.grid_m, self._east_m) + right * np.cos(bearing)
        north_m = np.interp(along, self.grid_m, self._north_m) - right * np.sin(bearing)
        return np.stack([east_m, north_m, up], axis=-1)


class SceneBuilder:
    """Collects solids whose positions are given in track coordinates: (along, right, up) in metres."""

    def __init__(self, line: TrackAlignment, seed: int, snow: bool = False) -> None:
        self.line, self.rng, self.snow = line, np.random.default_rng(seed), snow
        self.tunnels_m: list[tuple[float, float]] = []  # rods added later within these intervals are unlit
        self._tables = [np.empty((0, COLUMNS))]

    def build_scene(self) -> Scene:
        """Return the scene of all solids added so far."""
        return Scene(np.concatenate(self._tables))

    def sample_tint(self, spread: float) -> FloatArray:
        """Return log-normal RGB gains with the log standard deviation `spread`."""
        return np.exp(spread * (self.rng.normal() + 0.35 * self.rng.normal(size=3)))

    def add_block(
        self,
        material: Material,
        centre_m: tuple[float, float, float],
        size_m: tuple[float, float, float],
        *,
        turn_deg: float = 0.0,
        lean_deg: float = 0.0,
        light: float = 1.0,
        tint: ArrayLike = 1.0,
    ) -> None:
        """Add a box, yawed by `turn_deg` and rolled right by `lean_deg`. `light` is its fraction of daylight."""
        bearing, lean = np.radians(self.line.interpolate_bearing_deg(centre_m[0]) + turn_deg), np.radians(lean_deg)
        forward = np.array([np.sin(bearing), np.cos(bearing), 0])
        right = np.array([np.cos(bearing), -np.sin(bearing), 0])
        up = np.array([0.0, 0, 1])
        axes = [forward, right * np.cos(lean) - up * np.sin(lean), up * np.cos(lean) + right * np.sin(lean)]
        centre_enu_m = self._convert_to_enu_m(centre_m)
        self._add_solids(BLOCK, material, centre_enu_m, np.array(axes), np.divide(size_m, 2), light, centre_m[0], tint)

    def add_rods(
        self, material: Material, starts_m: ArrayLike, ends_m: ArrayLike, width_m: ArrayLike, tint: ArrayLike = 1.0
    ) -> None:
        """Add cylinders of diameter `width_m` between points of shape (..., 3)."""
        starts, ends = np.broadcast_arrays(self._convert_to_enu_m(starts_m), self._convert_to_enu_m(ends_m))
        length_m = np.linalg.norm(ends - starts, axis=-1, keepdims=True)
        along = (ends - starts) / length_m
        across = np.cross(along, (0.48, 0.6, 0.64))
        across /= np.linalg.norm(across, axis=-1, keepdims=True)
        width = np.broadcast_to(np.reshape(width_m, (-1, 1)), length_m.shape)
        axes = np.stack([along, across, np.cross(along, across)], axis=1)
        along_m, light = np.reshape(ends_m, (-1, 3))[:, 0], np.ones(len(axes))
        for from_m, to_m in self.tunnels_m:
            light = np.where((from_m < along_m) & (along_m < to_m), 0.05, light)
        half_m = np.hstack([length_m, width, width]) / 2
        self._add_solids(ROD, material, (starts + ends) / 2, axes, half_m, light, 0, tint)

    def add_foliage(
        self, material: Material, centres_m: ArrayLike, radius_m: FloatArray, tint: ArrayLike = 1.0
    ) -> None:
        """Add partly transparent spheres of leaves or twigs."""
        shift_m = self.rng.uniform(0, 50, len(radius_m))
        centres_enu_m = self._convert_to_enu_m(centres_m)
        self._add_solids(FOLIAGE, material, centres_enu_m, np.eye(3), radius_m[:, None], 1, shift_m, tint)

    def _convert_to_enu_m(self, centres_m: ArrayLike) -> FloatArray:
        return self.line.compute_points_enu_m(*np.reshape(centres_m, (-1, 3)).T)

    def _add_solids(
        self,
        shape: int,
        material: Material,
        centre_m: FloatArray,
        axes: FloatArray,
        half_m: FloatArray,
        light: ArrayLike,
        shift_m: ArrayLike,
        tint: ArrayLike,
    ) -> None:
        table = np.empty((len(centre_m), COLUMNS))
        table[:, CENTRE:AXES], table[:, AXES:HALF], table[:, HALF:SHAPE] = centre_m, axes.reshape(-1, 9), half_m
        table[:, SHAPE], table[:, LIGHT], table[:, SHIFT], table[:, TINT:] = shape, light, shift_m, tint
        table[:, MATERIAL] = Material.SNOW if self.snow and material == Material.GRASS else material
        self._tables.append(table)
