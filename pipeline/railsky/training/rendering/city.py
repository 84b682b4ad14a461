"""Random streets and stations, with the towers, overhangs and roofs that rural lines lack."""

import numpy as np

from railsky.simulation import structures
from railsky.simulation.materials import Material
from railsky.simulation.scene import Scene, SceneBuilder, TrackAlignment
from railsky.simulation.structures import build_catenary, build_trees

_WALLS = (Material.GLASS, Material.GLASS, Material.FACADE, Material.FACADE, Material.BRICK, Material.PANEL)
_CEILINGS = (Material.CONCRETE, Material.PANEL, Material.LINING, Material.FACADE, Material.STEEL)


def build_random_city(seed: int, length_m: float) -> tuple[Scene, TrackAlignment]:
    """Return a scene and its straight track of `length_m`."""
    line = TrackAlignment(np.zeros(int(length_m) + 200), -100)
    site = SceneBuilder(line, seed)
    rng = site.rng
    for side in (-1, 1):
        for from_m in np.arange(-60, length_m + 40, 45.0):
            if rng.random() < 0.7:
                _add_tower(site, from_m + rng.uniform(0, 20), side)
            elif rng.random() < 0.6:
                structures.build_buildings(
                    site, from_m, from_m + 45, side, rng.uniform(12, 40), rng.uniform(5, 18), _WALLS
                )
            if rng.random() < 0.12:
                build_trees(site, from_m, from_m + 30, side, "leafless" if rng.random() < 0.5 else "leafy", 13, 6, 10)
            if rng.random() < 0.5:
                _add_lamp_post(site, from_m + rng.uniform(0, 45), side)
    for along_m in np.arange(0, length_m, 70.0):
        if rng.random() < 0.45:
            _add_roof(site, along_m)
        elif rng.random() < 0.3:
            _add_lattice(site, along_m)
    if rng.random() < 0.3:
        build_catenary(site, -60, length_m + 60, rng.uniform(25, 50))
    return site.build_scene(), line


def _add_tower(site: SceneBuilder, along_m: float, side: int) -> None:
    rng, material = site.rng, _WALLS[site.rng.integers(len(_WALLS))]
    length_m, depth_m, height_m = rng.uniform(15, 50), rng.uniform(15, 35), np.exp(rng.uniform(2.8, 5.1))
    turn_deg, tint = float(rng.choice([0.0, rng.uniform(-45, 45)])), site.sample_tint(0.12)
    right_m = side * (np.hypot(depth_m, length_m * (turn_deg != 0)) / 2 + np.exp(rng.uniform(1.3, 3.7)))
    size_m = (length_m, depth_m, height_m)
    site.add_block(material, (along_m, right_m, height_m / 2), size_m, turn_deg=turn_deg, tint=tint)
    if rng.random() < 0.35:  # a wing of another material
        wing, top_m = _WALLS[rng.integers(len(_WALLS))], height_m * rng.uniform(0.3, 1.2)
        site.add_block(wing, (along_m, right_m, top_m / 2), (length_m * 0.4, depth_m + 3, top_m), turn_deg=turn_deg)
    if rng.random() < 0.3:  # eaves or sunshades
        reach_m, ceiling = rng.uniform(1, 7), _CEILINGS[rng.integers(len(_CEILINGS))]
        for up_m in np.arange(height_m, 7, -rng.choice([4.0, 8.0, 999.0])).tolist():
            site.add_block(
                ceiling, (along_m, right_m, up_m), (length_m + reach_m, depth_m + reach_m, 0.5), turn_deg=turn_deg
            )


def _add_roof(site: SceneBuilder, along_m: float) -> None:
    """A canopy beside or over the line, with beams, columns and lamps."""
    rng, material = site.rng, _CEILINGS[site.rng.integers(len(_CEILINGS))]
    length_m, width_m, up_m = rng.uniform(12, 55), rng.uniform(5, 30), rng.uniform(5.8, 12)
    right_m, light = rng.uniform(-0.75, 0.75) * width_m, float(rng.choice([1.0, rng.uniform(0.3, 4)]))
    site.add_block(
        material, (along_m, right_m, up_m), (length_m, width_m, 0.4), light=light, tint=site.sample_tint(0.2)
    )
    beams, lamps, lamp_m = rng.random() < 0.5, rng.random() < 0.6, np.exp(rng.uniform(-1.6, 0.8, 2))
    for at_m in np.arange(along_m - length_m / 2 + 1, along_m + length_m / 2 - 1, rng.uniform(2.5, 7)):
        if beams:
            site.add_block(Material.STEEL, (at_m, right_m, up_m - 0.4), (0.25, width_m, 0.5), light=light)
        for across_m in np.arange(right_m - width_m / 2 + 2, right_m + width_m / 2 - 1, 4.0) if lamps else ():
            site.add_block(Material.LAMP, (at_m + 0.8, across_m, up_m - 0.25), (lamp_m[0], lamp_m[1], 0.1))
        if rng.random() < 0.4:
            foot_m = (at_m, right_m + np.sign(right_m) * width_m * 0.45, 0)
            site.add_rods(Material.CONCRETE, foot_m, np.add(foot_m, (0, 0, up_m)), 0.5)


def _add_lattice(site: SceneBuilder, along_m: float) -> None:
    """An open frame over the line, such as a gantry or a pergola."""
    rng = site.rng
    half_m, up_m, bar_m, tint = rng.uniform(3, 8), rng.uniform(7, 11), rng.uniform(0.06, 0.4), site.sample_tint(0.6)
    ribs_m = np.arange(along_m, along_m + rng.uniform(4, 40), rng.uniform(1, 3.5))
    for across_m in np.linspace(-half_m, half_m, rng.integers(2, 9)):
        site.add_rods(Material.STEEL, (ribs_m[0], across_m, up_m), (ribs_m[-1], across_m, up_m), bar_m, tint)
    for at_m in ribs_m:
        corners_m = np.array([(at_m, -half_m, 0), (at_m, -half_m, up_m), (at_m, half_m, up_m), (at_m, half_m, 0)])
        site.add_rods(Material.STEEL, corners_m[:-1], corners_m[1:], bar_m, tint)


def _add_lamp_post(site: SceneBuilder, along_m: float, side: int) -> None:
    rng = site.rng
    right_m, up_m, tint = side * rng.uniform(2.5, 7), rng.uniform(6.5, 12), site.sample_tint(0.5)
    joints_m = np.array([(along_m, right_m, 0), (along_m, right_m, up_m), (along_m, right_m - side * 2, up_m + 0.4)])
    site.add_rods(Material.MAST, joints_m[:-1], joints_m[1:], rng.uniform(0.08, 0.25), tint)
    size_m = (rng.uniform(0.1, 0.5), rng.uniform(0.6, 2), rng.uniform(0.15, 1.2))
    site.add_block(Material.PANEL, (along_m, right_m - side * 2, up_m + 0.4), size_m, tint=tint)
