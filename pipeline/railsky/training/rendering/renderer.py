"""Renders random railway and city scenes through an equidistant fisheye lens, with exact labels."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from railsky.core.arrays import ByteArray
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.segmentation.still_images import crop_and_resize
from railsky.simulation.materials import Material, build_texture_atlas
from railsky.simulation.scenery import generate_random_scene
from railsky.simulation.shading import Sky, Weather, convert_photograph_to_sky, generate_procedural_sky, shade_geometry
from railsky.simulation.tracing import GeometryBuffer, Rays, trace_rays
from railsky.training.data.layers import RGB, stack_layers
from railsky.training.data.sources import Source, select_sources
from railsky.training.rendering.city import build_random_city
from railsky.training.rendering.textures import sample_atlas

VIEW_COUNT = 6  # per scene

_WEATHER: tuple[Weather, ...] = ("clear", "cloudy", "cloudy", "cloudy", "overcast", "hazy")
_LENGTH_M = 300.0
_SUPERSAMPLING = 1.25
_FIRST_SEED = 1_000_000  # the demo, tests and benchmarks use smaller seeds


class SceneRenderer:
    """Renders square images of `side_px`, with the textures and open skies among `sources`."""

    def __init__(self, side_px: int, sources: Sequence[Source], seed: int) -> None:
        self._size_px, self._seed = (side_px, side_px), seed
        self._patches = select_sources(sources, "texture")[0].layers.numpy()
        self._skies = [layers for source in select_sources(sources, "open-sky") for layers in source.layers.numpy()]
        traced_px = round(side_px * _SUPERSAMPLING)
        y, x = (np.indices((traced_px, traced_px)) * 2 + 1) / traced_px - 1
        off_axis_rad = np.hypot(x, y) * np.pi / 2
        scale = np.sinc(off_axis_rad / np.pi) * np.pi / 2
        # Rays extend past 90 degrees so that interpolation at the rim reads no black pixels.
        directions = np.dstack([x * scale, y * scale, np.cos(off_axis_rad)])
        self._rays = Rays(np.where(off_axis_rad[..., None] < 1.62, directions, np.nan))

    def render_views(self, index: int) -> ByteArray:
        """Return the layers (VIEW_COUNT, CHANNELS, h, w) of scene `index`."""
        rng, in_city = np.random.default_rng([self._seed, index]), index % 5 > 2
        scene, line = (build_random_city if in_city else generate_random_scene)(_sample_seed(rng), _LENGTH_M)
        views = []
        for view in range(VIEW_COUNT):
            if view % 3 == 0:
                procedural = not in_city and rng.random() < 0.3
                atlas = build_texture_atlas(_sample_seed(rng)) if procedural else sample_atlas(rng, self._patches)
                sky = self._sample_sky(rng)
            position_m = line.compute_points_enu_m(
                rng.uniform(0, _LENGTH_M), rng.uniform(-0.6, 0.6), rng.uniform(3.2, 4.8)
            )
            rotation = Rotation.from_euler("ZYX", [rng.uniform(0, 360), *rng.normal(0, 3, 2)], degrees=True)
            geometry = trace_rays(scene, position_m, rotation.as_matrix(), self._rays)
            exposure = None if rng.random() < 0.5 else float(np.exp(rng.uniform(-0.5, 0.7)))
            rgb = shade_geometry(geometry, atlas, sky, exposure=exposure, flare=rng.uniform(0, 1.5), noise=0)
            views.append(self._make_layers(rgb, geometry))
        return np.stack(views)

    def render_sky(self, index: int) -> ByteArray:
        """Return the layers (1, CHANNELS, h, w) of an open sky with grey cumulus, which resembles concrete."""
        rng = np.random.default_rng([self._seed, index, 1])
        sky = generate_procedural_sky("cloudy", convert_angles_to_enu(0, rng.uniform(15, 75)), _sample_seed(rng))
        levels = np.sqrt(sky.radiance * rng.uniform(0.6, 1)) * 255
        rgb = crop_and_resize(levels.clip(0, 255).astype(np.uint8), None, self._size_px)
        ones = np.full(rgb.shape[:2], 255, np.uint8)
        return stack_layers(rgb, ones, ones, ones, np.zeros_like(ones))[None]

    def _sample_sky(self, rng: np.random.Generator) -> Sky:
        sun_enu = convert_angles_to_enu(rng.uniform(0, 360), rng.uniform(8, 75))
        if not self._skies or rng.random() < 0.45:
            sky = generate_procedural_sky(_WEATHER[rng.integers(len(_WEATHER))], sun_enu, _sample_seed(rng))
        else:
            rgb = self._skies[rng.integers(len(self._skies))][RGB].transpose(1, 2, 0)
            sky = convert_photograph_to_sky(np.ascontiguousarray(rgb), sun_enu, float(rng.random() < 0.5))
            sky.radiance[:] *= np.exp(rng.uniform(-0.6, 0.3) + rng.normal(0, 0.05, 3))
        if rng.random() < 0.08:  # dusk
            sky.radiance[:] *= rng.uniform(0.3, 0.8) * np.array([1.15, rng.uniform(0.7, 1), rng.uniform(0.5, 1.1)])
        return sky

    def _make_layers(self, rgb: ByteArray, geometry: GeometryBuffer) -> ByteArray:
        # A bare crown is in leaf in summer, so the gaps between its twigs are labelled as obstacle.
        twigs = ((geometry.material == Material.TWIGS) & (geometry.sky < 0.9)).astype(np.uint8)
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (len(twigs) // 100 * 2 + 1,) * 2)
        label = geometry.sky * (1 - cv2.morphologyEx(twigs, cv2.MORPH_CLOSE, kernel))
        images = (rgb, cv2.convertScaleAbs(label, alpha=255), cv2.convertScaleAbs(geometry.sky, alpha=255))
        rgb, sky, clear = (crop_and_resize(np.asarray(image, np.uint8), None, self._size_px) for image in images)
        return stack_layers(rgb, sky, np.full_like(sky, 255), clear, np.zeros_like(sky))


def _sample_seed(rng: np.random.Generator) -> int:
    return _FIRST_SEED + int(rng.integers(2**30))
