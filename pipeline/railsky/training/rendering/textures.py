"""Textures for rendered scenes: photographic patches, and walls as pale, smooth or blue as the sky."""

import cv2
import numpy as np

from railsky.core.arrays import ByteArray, FloatArray
from railsky.simulation.materials import TEXELS, Material, build_texture_atlas, generate_fractal_noise

_BUILT = (Material.FACADE, Material.BRICK, Material.PANEL, Material.CONCRETE, Material.LINING)
_NATURAL = (Material.ROCK, Material.GRASS, Material.LEAVES, Material.GROUND)


def sample_atlas(rng: np.random.Generator, patches: ByteArray) -> FloatArray:
    """Return a random `build_texture_atlas`. `patches` (patch, 3, h, w) are photographs of obstacles."""
    images = {}
    for material in _BUILT:
        if (draw := rng.random()) < 0.3:
            images[material] = _tile_patch(rng, patches)
        elif draw < 0.8:
            images[material] = _make_panels(rng, windows=material in (Material.FACADE, Material.BRICK))
    for material in (*_NATURAL, Material.LINING, Material.CONCRETE, Material.STEEL):
        if (draw := rng.random()) < 0.2:
            images[material] = _make_mottled(rng, green=material in (Material.GRASS, Material.LEAVES))
        elif draw < 0.4:
            images[material] = _tile_patch(rng, patches)
    atlas = build_texture_atlas(int(rng.integers(2**31)), images)
    glass = atlas[Material.GLASS]
    if rng.random() < 0.7:  # a curtain wall with low-contrast frames
        panes = glass[:TEXELS].reshape(-1, 4)
        pane = panes[panes[:, 3].argmax()].copy()
        glass += (pane - glass) * rng.uniform(0.2, 0.85)
        glass[..., 3] *= rng.uniform(0.25, 0.95) / pane[3]
        glass[..., :3] *= rng.uniform(0.3, 2.5) * np.array([rng.uniform(0.5, 1), 1, rng.uniform(0.9, 1.7)])
    for material in (Material.FACADE, Material.PANEL):
        atlas[material, ..., 3] += rng.uniform(0, 0.35) * (rng.random() < 0.3)
    for material in (Material.STEEL, Material.MAST, Material.WIRE):
        atlas[material, ..., :3] *= np.exp(rng.uniform(-1.2, 1.3))
    return atlas


def _tile_patch(rng: np.random.Generator, patches: ByteArray) -> ByteArray:
    patch = patches[rng.integers(len(patches))].transpose(1, 2, 0)
    patch = (patch * (rng.uniform(90, 210) / max(patch.mean(), 1)) ** rng.random()).clip(0, 255).astype(np.uint8)
    padding_px = len(patch) * int(rng.choice([0, 1, 1, 3]))
    return np.pad(patch, ((0, padding_px), (0, padding_px), (0, 0)), "symmetric")


def _sample_colour(rng: np.random.Generator, min_level: float, max_level: float) -> FloatArray:
    return rng.uniform(min_level, max_level) * np.exp(rng.normal(0, rng.choice([0.02, 0.02, 0.05, 0.15, 0.35]), 3))


def _make_panels(rng: np.random.Generator, windows: bool) -> ByteArray:
    """Painted or tiled cladding, four storeys high."""
    row, column = np.indices((TEXELS, TEXELS))
    height, width = rng.choice([8, 16, 32, 64, 128, 256], 2)
    shade = 1 + rng.uniform(0, 0.04) * rng.normal(size=(32, 32))[row // height, column // width]
    shade *= 1 + rng.uniform(0, 0.04) * generate_fractal_noise(rng, TEXELS, 1.3, 2)
    shade[(row % height < rng.integers(1, 3)) | (column % width < rng.integers(0, 3))] *= rng.uniform(0.55, 0.97)
    texture = shade[..., None] * _sample_colour(rng, *((190, 255) if rng.random() < 0.6 else (70, 200)))
    if windows and rng.random() < 0.75:
        bay = rng.choice([32, 64, 128])
        for _ in range(rng.integers(4)):  # ledges, pilasters and fittings, repeated in every bay
            (top, left), size = rng.integers(64, size=2), rng.choice([3, 8, 16, 128], 2)
            texture[((row + top) % 64 < size[0]) & ((column + left) % bay < size[1])] *= rng.uniform(0.55, 1.1)
        opening = (row % 64 < rng.uniform(20, 54)) & (column % bay < bay * rng.uniform(0.3, 1.1))
        panes = _sample_colour(rng, 40, 220) * (rng.uniform(0.65, 1), 1, rng.uniform(1, 1.35))
        texture[opening] = panes * rng.uniform(0.6, 1.1, (4, 8))[row // 64, column // bay][opening, None]
        texture[opening & (row % 64 < rng.integers(14))] *= rng.uniform(0.3, 0.8)  # the lintel, seen from below
        texture[opening & (column % rng.choice([16, 32, 256]) < 2)] = rng.uniform(30, 250)
        texture[cv2.morphologyEx(opening.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0] *= 0.5
    return np.clip(texture, 0, 255).astype(np.uint8)


def _make_mottled(rng: np.random.Generator, green: bool) -> ByteArray:
    """Rock, turf or stained concrete, some of it as smooth as cloud."""
    noise = cv2.GaussianBlur(generate_fractal_noise(rng, TEXELS, rng.uniform(0.5, 1.5), 4), (0, 0), rng.uniform(0.5, 4))
    tint = (rng.uniform(0.5, 1), 1, rng.uniform(0.25, 0.6)) if green else (1, 0.95, 0.88)
    texture = _sample_colour(rng, 70, 190) * tint * (1 + rng.uniform(0.08, 0.35) * noise[..., None] / noise.std())
    return np.clip(texture, 0, 255).astype(np.uint8)
