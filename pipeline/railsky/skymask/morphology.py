"""Removes wires from stored masks and adds the edge margin, which leaves the cells where a satellite is usable."""

from dataclasses import dataclass

from railsky.core.arrays import BoolArray, ByteArray
from railsky.skymask.bit_packing import BitPackedMasks, close_masks, dilate_masks, open_masks, pack_masks
from railsky.skymask.grid import SkyClass

_HALF_CELL_DEG = 0.5
# Thin structures are a lattice or a crown if a closing with the first radius survives an opening with the second.
_MESH_GAP_DEG, _MESH_SIZE_DEG = 3.0, 5.0


@dataclass(frozen=True, eq=False)
class CleanedMasks:
    """The result of `clean_masks`."""

    obstacles: BitPackedMasks  # without the wires
    usable: BitPackedMasks
    usable_best_case: BitPackedMasks  # if all that was not seen were sky


def clean_masks(
    sky_classes: ByteArray, behind_vehicle: BoolArray | None, wire_width_deg: float, margin_deg: float
) -> CleanedMasks:
    """Return the obstacles and the usable sky of `sky_classes` (position, elevation, azimuth).

    `behind_vehicle`, of the same shape, marks the unseen cells that the vehicle hides; they get the margin too.
    Isolated structures up to `wire_width_deg` wide are removed, and `margin_deg` is added around the rest.
    """
    not_seen = pack_masks(sky_classes == SkyClass.NOT_SEEN.value)
    blocked = pack_masks(sky_classes != SkyClass.SKY.value) & ~not_seen
    obstacles = remove_wires(blocked, wire_width_deg)
    near_obstacle = _add_margin(obstacles, margin_deg)
    # A sliver along the lens rim is as thin as a wire, but may be the tip of something large.
    hidden = not_seen | (blocked & dilate_masks(not_seen, wire_width_deg))
    if behind_vehicle is not None:
        hidden |= _add_margin(pack_masks(behind_vehicle), margin_deg)
    return CleanedMasks(obstacles, ~(near_obstacle | hidden), ~near_obstacle)


def remove_wires(blocked: BitPackedMasks, wire_width_deg: float) -> BitPackedMasks:
    """Remove isolated structures up to `wire_width_deg` wide, and keep lattices and leafless crowns."""
    if wire_width_deg == 0:
        return blocked
    radius_deg = wire_width_deg / 2 + _HALF_CELL_DEG
    mesh = open_masks(close_masks(blocked, _MESH_GAP_DEG), _MESH_SIZE_DEG)
    # Dilation by one cell restores the corners and rough edges that the opening removed.
    return blocked & dilate_masks(open_masks(blocked, radius_deg) | mesh, 1.0)


def _add_margin(packed: BitPackedMasks, margin_deg: float) -> BitPackedMasks:
    """Dilate by the margin, measured from an obstacle's edge: half a cell beyond the centre of its last cell."""
    return dilate_masks(packed, margin_deg + _HALF_CELL_DEG)
