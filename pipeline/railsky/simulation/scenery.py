"""Construction of a scene from a list of features, or at random for training images and benchmarks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.simulation import structures
from railsky.simulation.materials import Material
from railsky.simulation.scene import Scene, SceneBuilder, TrackAlignment
from railsky.simulation.spec import Feature, FeatureKind
from railsky.simulation.structures import Crown, build_catenary, build_trees


def generate_random_scene(seed: int, length_m: float = 600.0) -> tuple[Scene, TrackAlignment]:
    """Return a random scene and its track. Cameras fit from 0 to `length_m` along it, 3.5 to 4.6 m above the rail."""
    rng = np.random.default_rng(seed)
    along_m = np.arange(-100, length_m + 100)
    line = TrackAlignment(rng.uniform(0, 360) + rng.uniform(0, 18) * np.sin(along_m / 220 + rng.uniform(0, 6)), -100)
    scene = SceneBuilder(line, seed, snow=rng.random() < 0.15)
    build_random_intervals(scene, -60, length_m + 60)
    if rng.random() < 0.7:
        tracks_m = ((0.0,), (0.0, 4.2), (-4.2, 0.0))[rng.integers(3)]
        build_catenary(scene, -60, length_m + 60, rng.uniform(35, 60), tracks_m, portals=rng.random() < 0.3)
    return scene.build_scene(), line


def build_random_intervals(scene: SceneBuilder, from_m: float, to_m: float) -> None:
    """Fill the track from `from_m` to `to_m` with random scenery, in intervals of 40 to 100 m."""
    crown: Crown = "leafless" if scene.snow or scene.rng.random() < 0.3 else "leafy"
    while to_m - from_m > 30:
        end_m = min(from_m + scene.rng.uniform(40, 100), to_m)
        _build_random_interval(scene, from_m, end_m, crown)
        from_m = end_m


def _build_random_interval(scene: SceneBuilder, from_m: float, to_m: float, crown: Crown) -> None:
    rng, middle_m = scene.rng, (from_m + to_m) / 2
    kind = rng.choice(["tunnel", "truss", "cutting", "lineside"], p=[0.1, 0.07, 0.18, 0.65])
    if kind == "tunnel":
        structures.build_tunnel(scene, from_m, to_m, rng.random() < 0.75, 10 ** rng.uniform(-2.5, -0.7))
        return
    if kind == "truss":
        structures.build_truss_bridge(scene, from_m, to_m, rng.uniform(7.5, 11), rng.uniform(0.2, 0.5))
        return
    if kind == "cutting":
        material = (Material.ROCK, Material.GRASS, Material.CONCRETE)[rng.integers(3)]
        slope_deg = rng.uniform(*{Material.ROCK: (55, 80), Material.GRASS: (35, 50)}.get(material, (82, 90)))
        depth_m = rng.uniform(7, 18)
        structures.build_cutting(scene, from_m, to_m, depth_m, slope_deg, 5.0, material)
        if rng.random() < 0.5:
            setback_m = 7 + depth_m / np.tan(np.radians(slope_deg))
            build_trees(
                scene, from_m + 15, to_m - 15, int(rng.choice([-1, 1])), crown, 9, setback_m, ground_m=depth_m - 4
            )
    else:
        for side in (-1, 1):
            _build_random_lineside(scene, from_m, to_m, side, crown)
    if (sample := rng.random()) < 0.2:
        deck = Material.CONCRETE if rng.random() < 0.7 else Material.STEEL
        structures.build_overbridge(scene, middle_m, rng.uniform(5, 24), rng.uniform(6.9, 10), deck)
    elif sample < 0.3:
        structures.build_footbridge(scene, middle_m, rng.uniform(1.8, 3.5), rng.uniform(6.9, 8.5))


def _build_random_lineside(scene: SceneBuilder, from_m: float, to_m: float, side: int, crown: Crown) -> None:
    rng = scene.rng
    kind = rng.choice(["open", "buildings", "trees", "barrier", "canopy"], p=[0.16, 0.35, 0.29, 0.1, 0.1])
    if kind == "buildings":
        structures.build_buildings(
            scene, from_m, to_m, side, float(rng.choice([9, 16, 25, 45, 90])), rng.uniform(6, 22)
        )
    elif kind == "trees":
        crown = "conifer" if rng.random() < 0.2 else crown
        build_trees(scene, from_m, to_m, side, crown, rng.uniform(10, 24), rng.uniform(6.5, 15), rng.uniform(5, 14))
    elif kind == "canopy":
        structures.build_canopy(scene, from_m, to_m, side, rng.uniform(-3, 3), rng.uniform(7, 9))
    elif kind == "barrier":
        structures.build_noise_barrier(scene, from_m, to_m, side, rng.uniform(4.5, 7.5), rng.uniform(3.6, 6))
    if kind in ("open", "barrier"):
        build_trees(scene, from_m, to_m, side, crown, 14, rng.uniform(25, 70), rng.uniform(10, 40))


Builder = Callable[..., None]


def _adapt_lineside_builder(build: Builder) -> Builder:
    def build_on_each_side(
        scene: SceneBuilder, from_m: float, to_m: float, sides: Sequence[int] = (-1, 1), **options: Any
    ) -> None:
        for side in sides:
            build(scene, from_m, to_m, side, **options)

    return build_on_each_side


def _adapt_crossing_builder(build: Builder) -> Builder:
    return lambda scene, from_m, to_m, **options: build(scene, (from_m + to_m) / 2, to_m - from_m, **options)


_BUILDERS: dict[FeatureKind, Builder] = {
    "cutting": structures.build_cutting,
    "buildings": _adapt_lineside_builder(structures.build_buildings),
    "trees": _adapt_lineside_builder(build_trees),
    "noise barrier": _adapt_lineside_builder(structures.build_noise_barrier),
    "canopy": _adapt_lineside_builder(structures.build_canopy),
    "overbridge": _adapt_crossing_builder(structures.build_overbridge),
    "footbridge": _adapt_crossing_builder(structures.build_footbridge),
    "truss bridge": structures.build_truss_bridge,
    "tunnel": structures.build_tunnel,
    "catenary": build_catenary,
    "random": build_random_intervals,
}


def build_scene(features: Sequence[Feature], line: TrackAlignment, seed: int = 0, snow: bool = False) -> Scene:
    """Build `features` along `line`. Catenary is built last, so that it is unlit inside tunnels."""
    scene = SceneBuilder(line, seed, snow)
    for feature in sorted(features, key=lambda feature: feature.kind == "catenary"):
        _BUILDERS[feature.kind](scene, feature.from_m, feature.to_m, **feature.options)
    return scene.build_scene()


def label_zones(features: Sequence[Feature], along_m: FloatArray) -> list[str]:
    """Return the kind of the last feature that covers each of `along_m`, or "open"."""
    names = np.full(len(along_m), "open", object)
    for feature in features:
        names[(feature.from_m <= along_m) & (along_m <= feature.to_m)] = feature.kind
    return list(names)
