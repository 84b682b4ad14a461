"""Availability under the least favourable camera orientation that the evidence does not exclude."""

from dataclasses import dataclass, replace

import numpy as np

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, FloatArray
from railsky.gnss.constellation import Constellation
from railsky.rating.positions import PositionMasks, replay_worse_facing, split_by_grid_point
from railsky.skymask.bit_packing import erode_masks


@dataclass(frozen=True, eq=False)
class DirectionErrors:
    """The errors of a run's masks that the edge margin does not absorb; see `compute_worst_availability`."""

    needs_replay: BoolArray  # (position,)
    error_deg: FloatArray  # (position,), with few distinct values
    may_be_mirrored: bool
    yaw_error_deg: int

    def __getitem__(self, rows: slice) -> DirectionErrors:
        return replace(self, needs_replay=self.needs_replay[rows], error_deg=self.error_deg[rows])


def replay_worst_case(
    masks: PositionMasks, constellation: Constellation, recipe: Recipe, margin_deg: float, errors: DirectionErrors
) -> FloatArray:
    """Return the lowest availability of each position under its own error; 1 where `errors` needs no replay."""
    availability = np.ones(len(errors.error_deg))
    for error_deg in np.unique(errors.error_deg[errors.needs_replay]):
        rows = np.flatnonzero(errors.needs_replay & (errors.error_deg == error_deg))
        availability[rows] = compute_worst_availability(
            masks[rows],
            constellation,
            recipe,
            margin_deg,
            error_deg=float(error_deg),
            may_be_mirrored=errors.may_be_mirrored,
            yaw_error_deg=errors.yaw_error_deg,
        )
    return availability


def compute_worst_availability(
    masks: PositionMasks,
    constellation: Constellation,
    recipe: Recipe,
    margin_deg: float,
    *,
    error_deg: float,
    may_be_mirrored: bool,
    yaw_error_deg: int,
) -> FloatArray:
    """Return the lowest availability of each position, shape (position,).

    Args:
        margin_deg: The edge margin of the nominal rating.
        error_deg: Largest angle between a direction in the masks and the true one.
        may_be_mirrored: The two sides of the track may be swapped.
        yaw_error_deg: Largest further rotation of the masks about the vertical.
    """
    availability = []
    for group, geometry in split_by_grid_point(masks, constellation, recipe):
        by_variant = []
        for variant in (group, _mirror_masks(group)) if may_be_mirrored else (group,):
            usable = variant.clean(recipe.mask, margin_deg).usable
            for _ in range(yaw_error_deg):
                usable = usable & np.roll(usable, 1, axis=-1) & np.roll(usable, -1, axis=-1)
            usable[:, 0] = 0  # directions below the stated horizon were not stored
            by_variant.append(replay_worse_facing(erode_masks(usable, error_deg), group, geometry)["availability"])
        availability.append(np.min(by_variant, axis=0))
    return np.concatenate(availability)


def _mirror_masks(masks: PositionMasks) -> PositionMasks:
    """Reflect each mask in the vertical plane through its track."""
    shifts = np.round(2 * masks.bearing_deg).astype(int)

    def reflect(grids: np.ndarray) -> np.ndarray:
        return np.stack([np.roll(grid[:, ::-1], shift, axis=1) for grid, shift in zip(grids, shifts, strict=True)])

    behind_vehicle = None if masks.behind_vehicle is None else reflect(masks.behind_vehicle)
    return replace(masks, sky_classes=reflect(masks.sky_classes), behind_vehicle=behind_vehicle)
