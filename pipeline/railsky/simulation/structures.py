"""Builders of earthworks, buildings, bridges, tunnels, overhead line and trees.

Each adds solids to a SceneBuilder from `from_m` to `to_m` along the track, or centred on `at_m`. `side` is -1 for left
and 1 for right, and `setback_m` is the lateral distance from the track.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np

from railsky.simulation.materials import Material
from railsky.simulation.scene import SceneBuilder

_MAX_BLOCK_LENGTH_M = 12.0  # short enough for straight blocks to follow a curve


def _split_into_blocks(from_m: float, to_m: float) -> Iterator[tuple[float, float]]:
    """Yield the centre and length of consecutive blocks, which overlap to leave no gaps on a curve."""
    for start_m, end_m in pairwise(np.linspace(from_m, to_m, int(np.ceil((to_m - from_m) / _MAX_BLOCK_LENGTH_M)) + 1)):
        start_m, end_m = np.maximum(start_m - 0.5, from_m), np.minimum(end_m + 0.5, to_m)
        yield (start_m + end_m) / 2, end_m - start_m


def build_cutting(
    scene: SceneBuilder,
    from_m: float,
    to_m: float,
    depth_m: float = 12.0,
    slope_deg: float = 65.0,
    foot_m: float = 4.0,
    material: Material = Material.ROCK,
    sides: tuple[int, ...] = (-1, 1),
    ramp_m: float = 25.0,
) -> None:
    """Add slopes whose toes are `foot_m` from the track, reaching `depth_m` over `ramp_m` from each end."""
    slope, tint, thickness_m = np.radians(slope_deg), scene.sample_tint(0.15), 8.0
    for side in sides:
        for along_m, length_m in _split_into_blocks(from_m, to_m):
            fraction = min(1.0, (min(along_m - from_m, to_m - along_m) + 4) / ramp_m)
            face_m = depth_m * fraction / np.sin(slope)
            # The block is symmetric about ground level, so the centre of its face is the toe of the slope.
            centre_m = (along_m, side * (foot_m + thickness_m / 2 * np.sin(slope)), -thickness_m / 2 * np.cos(slope))
            size_m = (length_m, thickness_m, 2 * face_m)
            scene.add_block(material, centre_m, size_m, lean_deg=side * (90 - slope_deg), tint=tint)


def build_noise_barrier(
    scene: SceneBuilder, from_m: float, to_m: float, side: int, height_m: float = 6.0, setback_m: float = 3.8
) -> None:
    """Add a wall of panels with a post every 4 m."""
    tint = scene.sample_tint(0.35)
    for along_m, length_m in _split_into_blocks(from_m, to_m):
        scene.add_block(Material.PANEL, (along_m, side * setback_m, height_m / 2), (length_m, 0.2, height_m), tint=tint)
    posts = np.array([(along_m, side * (setback_m - 0.1), 0) for along_m in np.arange(from_m, to_m, 4.0)])
    scene.add_rods(Material.STEEL, posts, np.add(posts, (0, 0, height_m + 0.1)), 0.18)


def build_buildings(
    scene: SceneBuilder,
    from_m: float,
    to_m: float,
    side: int,
    height_m: float = 20.0,
    setback_m: float = 12.0,
    materials: tuple[Material, ...] = (Material.BRICK, Material.FACADE, Material.FACADE, Material.GLASS),
) -> None:
    """Add a row of buildings with random size, setback and material."""
    rng = scene.rng
    while to_m - from_m > 8:
        length_m, depth_m = min(rng.uniform(14, 38), to_m - from_m), rng.uniform(10, 20)
        top_m, turn_deg, tint = height_m * rng.uniform(0.65, 1.35), rng.normal(0, 3), scene.sample_tint(0.2)
        along_m, right_m = from_m + length_m / 2, side * (setback_m * rng.uniform(1, 1.3) + depth_m / 2)
        material = materials[rng.integers(len(materials))]
        scene.add_block(
            material, (along_m, right_m, top_m / 2), (length_m, depth_m, top_m), turn_deg=turn_deg, tint=tint
        )
        if material != Material.GLASS:
            balconies_m = np.arange(6.0, top_m - 2 if rng.random() < 0.3 else 0, 6.0)
            for up_m in (top_m, *balconies_m):
                size_m = (length_m + 0.8, depth_m + 1.4, 0.4)
                scene.add_block(Material.CONCRETE, (along_m, right_m, up_m), size_m, turn_deg=turn_deg)
        if rng.random() < 0.4:
            foot_m = (along_m, right_m - side * depth_m * 0.4, top_m)
            scene.add_rods(Material.STEEL, foot_m, np.add(foot_m, (0, 0, rng.uniform(2, 6))), 0.15)
        from_m += length_m + rng.choice([0.0, 2.0, 7.0])


def build_overbridge(
    scene: SceneBuilder,
    at_m: float,
    width_m: float = 10.0,
    soffit_m: float = 7.0,
    material: Material = Material.CONCRETE,
) -> None:
    """Add a road bridge over the track, with girders, piers and railings."""
    span_m, tint = 44.0, scene.sample_tint(0.2)
    scene.add_block(material, (at_m, 0, soffit_m + 1.0), (width_m, span_m, 1.0), light=0.8, tint=tint)
    for along_m in np.linspace(at_m - width_m / 2 + 0.4, at_m + width_m / 2 - 0.4, max(2, int(width_m / 2))):
        scene.add_block(material, (along_m, 0, soffit_m + 0.3), (0.45, span_m, 0.6), light=0.6, tint=tint)
    for side in (-1, 1):
        size_m = (width_m * 0.8, 1.2, soffit_m)
        scene.add_block(Material.CONCRETE, (at_m, side * 8.0, soffit_m / 2), size_m, light=0.7, tint=tint)
        _build_railing(scene, at_m + side * width_m / 2, span_m, soffit_m + 1.5)


def build_footbridge(scene: SceneBuilder, at_m: float, width_m: float = 2.0, soffit_m: float = 7.0) -> None:
    """Add a steel footbridge over the track."""
    span_m = 30.0
    scene.add_block(Material.STEEL, (at_m, 0, soffit_m + 0.15), (width_m, span_m, 0.3), tint=scene.sample_tint(0.3))
    for side in (-1, 1):
        scene.add_rods(Material.STEEL, (at_m, side * 9.0, 0), (at_m, side * 9.0, soffit_m), 0.5)
        _build_railing(scene, at_m + side * width_m / 2, span_m, soffit_m + 0.3)


def _build_railing(scene: SceneBuilder, at_m: float, span_m: float, deck_m: float) -> None:
    bases_m = np.array([(at_m, right_m, deck_m) for right_m in np.linspace(-span_m / 2, span_m / 2, 17)])
    tops_m = np.add(bases_m, (0, 0, 1.1))
    scene.add_rods(Material.STEEL, bases_m, tops_m, 0.05)
    scene.add_rods(Material.STEEL, tops_m[:-4:4], tops_m[4::4], 0.06)


def build_truss_bridge(
    scene: SceneBuilder, from_m: float, to_m: float, height_m: float = 9.0, member_m: float = 0.35
) -> None:
    """Add a through truss: lattice girders on both sides and overhead cross bracing."""
    panels_m = np.linspace(from_m, to_m, max(2, round((to_m - from_m) / 5)) + 1)
    tint = scene.sample_tint(0.4)

    def compute_joints_m(right_m: float, up_m: float) -> np.ndarray:
        return np.column_stack(np.broadcast_arrays(panels_m, right_m, up_m))

    for side in (-1, 1):
        lower_m, upper_m = compute_joints_m(side * 3.2, 0), compute_joints_m(side * 3.2, height_m)
        opposite_upper_m = compute_joints_m(-side * 3.2, height_m)
        scene.add_rods(Material.STEEL, upper_m[:-1], upper_m[1:], 1.5 * member_m, tint)
        scene.add_rods(Material.STEEL, lower_m, upper_m, member_m, tint)
        scene.add_rods(
            Material.STEEL, np.r_[lower_m[:-1], lower_m[1:]], np.r_[upper_m[1:], upper_m[:-1]], 0.7 * member_m, tint
        )
        scene.add_rods(Material.STEEL, upper_m[:-1], opposite_upper_m[1:], 0.6 * member_m, tint)
    scene.add_rods(Material.STEEL, compute_joints_m(-3.2, height_m), compute_joints_m(3.2, height_m), member_m, tint)


def build_tunnel(scene: SceneBuilder, from_m: float, to_m: float, lamps: bool = True, light: float = 0.02) -> None:
    """Add an arched bore between two head walls. `light` is the lining's illuminance as a fraction of daylight."""
    radius_m, axis_m, tint = 4.6, 3.0, scene.sample_tint(0.15)
    scene.tunnels_m.append((from_m, to_m))
    for along_m, length_m in _split_into_blocks(from_m, to_m):
        daylight = light + 0.5 * np.exp(-min(along_m - from_m, to_m - along_m) / 8)
        for lean_deg in range(-120, 121, 30):
            lean = np.radians(lean_deg)
            centre_m = (along_m, (radius_m + 0.3) * np.sin(lean), axis_m + (radius_m + 0.3) * np.cos(lean))
            scene.add_block(
                Material.LINING, centre_m, (length_m, 2.9, 0.6), lean_deg=lean_deg, light=daylight, tint=tint
            )
    for along_m in (from_m + 0.5, to_m - 0.5):
        scene.add_block(Material.CONCRETE, (along_m, 0, 9.5), (1.2, 26.0, 4.4), tint=tint)
        for side in (-1, 1):
            scene.add_block(Material.CONCRETE, (along_m, side * 8.8, 3.7), (1.2, 8.4, 7.4), tint=tint)
    for along_m in np.arange(from_m + 6, to_m - 4, scene.rng.uniform(7, 14)) if lamps else ():
        for side in (-1, 1):
            scene.add_block(Material.LAMP, (along_m, side * 2.25, 6.85), (1.5, 0.25, 0.12), lean_deg=side * 30)


def build_canopy(
    scene: SceneBuilder, from_m: float, to_m: float, side: int, edge_m: float = 2.0, soffit_m: float = 6.0
) -> None:
    """Add a platform roof on posts. With a negative `edge_m` it extends over the track."""
    material = (Material.PANEL, Material.CONCRETE, Material.STEEL, Material.SNOW)[scene.rng.integers(4)]
    far_m, tint = max(edge_m, 0) + 8, scene.sample_tint(0.2)
    right_m, width_m = side * (edge_m + far_m) / 2, far_m - edge_m
    for along_m, length_m in _split_into_blocks(from_m, to_m):
        scene.add_block(material, (along_m, right_m, soffit_m + 0.5), (length_m, width_m, 0.3), light=0.9, tint=tint)
    for along_m in np.arange(from_m + 1, to_m, 6.0):
        scene.add_block(Material.STEEL, (along_m, right_m, soffit_m + 0.2), (0.2, width_m - 0.4, 0.4))
        scene.add_rods(Material.STEEL, (along_m, side * (far_m - 3), 0), (along_m, side * (far_m - 3), soffit_m), 0.25)


_CONTACT_M, _MESSENGER_M, _SAG_M = 5.5, 6.8, 0.8
_MAST_OFFSET_M, _MAST_HEIGHT_M = 3.3, 8.0


def build_catenary(
    scene: SceneBuilder,
    from_m: float,
    to_m: float,
    span_m: float = 55.0,
    tracks_m: tuple[float, ...] = (0.0,),
    portals: bool = False,
) -> None:
    """Add wires, droppers and masts or portals. `tracks_m` are the offsets of the wired tracks to the right."""
    masts_m = np.linspace(from_m, to_m, max(1, round((to_m - from_m) / span_m)) + 1)
    stagger_m = 0.2 * (-1) ** np.arange(len(masts_m))
    left_m, right_m = min(tracks_m) - _MAST_OFFSET_M, max(tracks_m) + _MAST_OFFSET_M
    fraction = np.linspace(0, 1, 9)
    for (start_m, end_m), stagger in zip(pairwise(masts_m), stagger_m, strict=False):
        along_m, sag_m = start_m + fraction * (end_m - start_m), 4 * _SAG_M * fraction * (1 - fraction)
        for track_m in tracks_m:
            contact = np.column_stack([along_m, track_m + stagger * (1 - 2 * fraction), np.full(9, _CONTACT_M)])
            messenger = np.column_stack([contact[:, :2], _MESSENGER_M - sag_m])
            scene.add_rods(Material.WIRE, np.r_[contact[:-1], messenger[:-1]], np.r_[contact[1:], messenger[1:]], 0.014)
            scene.add_rods(Material.WIRE, contact[1:-1], messenger[1:-1], 0.006)
        feeder = np.column_stack([along_m, np.full(9, left_m - 0.3), _MAST_HEIGHT_M - 0.2 - sag_m])
        scene.add_rods(Material.WIRE, feeder[:-1], feeder[1:], 0.018)
    for mast_along_m, stagger in zip(masts_m, stagger_m, strict=True):
        for mast_m in (left_m, right_m) if portals or len(tracks_m) > 1 else (left_m,):
            scene.add_rods(Material.MAST, (mast_along_m, mast_m, 0), (mast_along_m, mast_m, _MAST_HEIGHT_M), 0.22)
            nearest_track_m = min(tracks_m, key=lambda track_m: abs(track_m - mast_m))
            _build_cantilever(scene, mast_along_m, mast_m, nearest_track_m + stagger)
        if portals:
            _build_lattice_beam(scene, mast_along_m, left_m, right_m)


def _build_cantilever(scene: SceneBuilder, along_m: float, mast_m: float, wire_m: float) -> None:
    halfway_m = (mast_m + wire_m) / 2
    starts = [(mast_m, _MESSENGER_M + 0.2), (mast_m, _CONTACT_M - 0.1), (halfway_m, _CONTACT_M + 0.6)]
    ends = [(wire_m, _MESSENGER_M), (wire_m, _MESSENGER_M), (wire_m, _CONTACT_M + 0.03)]
    scene.add_rods(
        Material.MAST, [(along_m, *end) for end in starts], [(along_m, *end) for end in ends], (0.04, 0.05, 0.025)
    )


def _build_lattice_beam(scene: SceneBuilder, along_m: float, left_m: float, right_m: float) -> None:
    across_m = np.linspace(left_m, right_m, 2 * round(right_m - left_m) + 1)
    up_m = _MAST_HEIGHT_M - 0.5 * (np.arange(len(across_m)) % 2)
    zigzag = np.column_stack(np.broadcast_arrays(along_m, across_m, up_m))
    scene.add_rods(Material.MAST, zigzag[:-1], zigzag[1:], 0.035)
    scene.add_rods(Material.MAST, zigzag[:2], zigzag[[-1, -2]], 0.08)


Crown = Literal["leafy", "leafless", "conifer"]


def _build_tree(
    scene: SceneBuilder, along_m: float, right_m: float, height_m: float, crown: Crown, ground_m: float = 0.0
) -> None:
    rng, foot_m = scene.rng, np.array([along_m, right_m, ground_m])
    up = np.array([0.0, 0, height_m])
    scene.add_rods(Material.BARK, foot_m, foot_m + up * (0.9 if crown == "conifer" else 0.6), height_m / 35)
    if crown == "conifer":
        fraction = np.linspace(0.25, 0.96, 9)
        centres_m = foot_m + fraction[:, None] * up + rng.normal(0, 0.2, (9, 3))
        scene.add_foliage(
            Material.LEAVES, centres_m, height_m * 0.27 * (1.1 - fraction), scene.sample_tint(0.15) * (0.4, 0.5, 0.6)
        )
        return
    count = 13
    directions = rng.normal(size=(count, 3))
    directions *= rng.uniform(0.55, 1, (count, 1)) / np.linalg.norm(directions, axis=1, keepdims=True)
    tips_m = foot_m + 0.64 * up + directions * height_m * (0.25, 0.25, 0.27)
    radius_m = height_m * rng.uniform(0.11, 0.18, count)
    forks_m = foot_m + rng.uniform(0.25, 0.55, (count, 1)) * up
    if crown == "leafy":
        scene.add_rods(Material.BARK, forks_m[:5], tips_m[:5], height_m / 90)
        scene.add_foliage(Material.LEAVES, tips_m, radius_m, scene.sample_tint(0.25))
        return
    scene.add_rods(Material.BARK, forks_m, tips_m, height_m / 100)
    starts_m = forks_m + rng.uniform(0.45, 1, (3, count, 1)) * (tips_m - forks_m)
    ends_m = tips_m + rng.normal(0, 0.5, (3, count, 3)) * radius_m[:, None]
    scene.add_rods(Material.BARK, starts_m, ends_m, height_m / 220)
    scene.add_foliage(Material.TWIGS, tips_m, radius_m)


def build_trees(
    scene: SceneBuilder,
    from_m: float,
    to_m: float,
    side: int,
    crown: Crown = "leafy",
    height_m: float = 16.0,
    setback_m: float = 9.0,
    spacing_m: float = 8.0,
    ground_m: float = 0.0,
) -> None:
    """Add a row of trees with random height and offset, on ground `ground_m` above rail level."""
    rng = scene.rng
    for along_m in np.arange(from_m, to_m, spacing_m):
        right_m = side * setback_m * rng.uniform(0.9, 1.3)
        trunk_along_m = along_m + rng.uniform(0, spacing_m / 2)
        _build_tree(scene, trunk_along_m, right_m, height_m * rng.uniform(0.75, 1.2), crown, ground_m)
