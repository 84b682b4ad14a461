"""Surface materials and their procedural textures."""

from collections.abc import Mapping
from enum import IntEnum

import cv2
import numpy as np

from railsky.core.arrays import ByteArray, FloatArray

TEXELS = 256
MIP_LEVELS = 7


class Material(IntEnum):
    """The material of a solid, and its index in the texture atlas."""

    NONE = 0  # open sky, or outside the lens
    GROUND = 1
    GRASS = 2
    ROCK = 3
    CONCRETE = 4
    BRICK = 5
    FACADE = 6
    GLASS = 7
    STEEL = 8
    PANEL = 9
    LINING = 10
    LAMP = 11
    BARK = 12
    LEAVES = 13
    TWIGS = 14
    SNOW = 15
    MAST = 16
    WIRE = 17


CATENARY = (Material.MAST, Material.WIRE)

# sRGB colour, relative noise amplitude, and texture period in metres.
_APPEARANCES = {
    Material.NONE: ((0, 0, 0), 0.0, 1.0),
    Material.GROUND: ((105, 110, 70), 0.2, 30.0),
    Material.GRASS: ((98, 118, 58), 0.26, 14.0),
    Material.ROCK: ((138, 124, 106), 0.26, 16.0),
    Material.CONCRETE: ((165, 160, 150), 0.14, 12.0),
    Material.BRICK: ((155, 98, 76), 0.14, 12.0),
    Material.FACADE: ((205, 195, 175), 0.07, 12.0),
    Material.GLASS: ((70, 85, 95), 0.06, 12.0),
    Material.STEEL: ((92, 102, 104), 0.16, 6.0),
    Material.PANEL: ((130, 148, 135), 0.1, 8.0),
    Material.LINING: ((150, 142, 130), 0.22, 10.0),
    Material.LAMP: ((255, 240, 205), 0.0, 1.0),
    Material.BARK: ((84, 70, 56), 0.2, 3.0),
    Material.LEAVES: ((80, 112, 48), 0.34, 9.0),
    Material.TWIGS: ((80, 68, 58), 0.1, 6.0),
    Material.SNOW: ((232, 235, 242), 0.05, 16.0),
    Material.MAST: ((120, 125, 125), 0.1, 4.0),
    Material.WIRE: ((48, 50, 50), 0.0, 1.0),
}
REPEAT_M = np.array([_APPEARANCES[material][2] for material in Material], np.float32)


def generate_fractal_noise(rng: np.random.Generator, size: int, slope: float, min_cycles: float = 1.0) -> FloatArray:
    """Return tileable unit-variance noise (size, size) whose amplitude is frequency ** -slope above `min_cycles`."""
    cycles = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)) * size
    spectrum = np.fft.rfft2(rng.standard_normal((size, size))) * np.maximum(cycles, min_cycles) ** -slope
    spectrum[0, 0] = 0
    noise = np.fft.irfft2(spectrum)
    return (noise / noise.std()).astype(np.float32)


def build_texture_atlas(seed: int = 0, photographs: Mapping[Material, ByteArray] | None = None) -> FloatArray:
    """Return linear RGB and reflectivity, shape (material, 2 * TEXELS, TEXELS, 4), with mip levels stacked by row.

    `photographs` (upright RGB of any size) replace the procedural textures of their materials.
    """
    rng = np.random.default_rng(seed)
    atlas = np.zeros((len(Material), 2 * TEXELS, TEXELS, 4), np.float32)
    for material in Material:
        texture = _generate_texture(material, rng)
        if photographs and material in photographs:
            image = cv2.resize(photographs[material][::-1], (TEXELS, TEXELS), interpolation=cv2.INTER_AREA)
            texture[..., :3] = image / 255
            texture[..., 3] *= material == Material.GLASS
        texture[..., :3] **= 2
        for level in range(MIP_LEVELS):
            size = TEXELS >> level
            top = 2 * (TEXELS - size)
            atlas[material, top : top + size, :size] = cv2.resize(texture, (size, size), interpolation=cv2.INTER_AREA)
    return atlas


def _generate_texture(material: Material, rng: np.random.Generator) -> FloatArray:
    colour, noise_amplitude, _ = _APPEARANCES[material]
    grain = generate_fractal_noise(rng, TEXELS, 0.9 if material == Material.LEAVES else 1.15, 3)
    hue = np.roll(grain, (70, 110), (0, 1))[..., None] * (0.15, 0, -0.12)
    texture = np.zeros((TEXELS, TEXELS, 4), np.float32)
    texture[..., :3] = np.divide(colour, 255) * (1 + noise_amplitude * (grain[..., None] + hue))
    row, column = np.indices((TEXELS, TEXELS))
    if material in (Material.BRICK, Material.FACADE):
        bay = int(rng.choice([32, 64, 64]))
        window = abs(row % 64 - 34) < rng.integers(11, 19)
        window &= abs(column % bay - bay / 2) < bay * rng.uniform(0.2, 0.4)
        texture[row % 64 < 3, :3] *= 0.8
        texture[cv2.dilate(window.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0, :3] = rng.uniform(0.4, 0.85)
        curtains = rng.uniform(0.08, 0.35, (4, 8))[row // 64, column // bay]
        texture[window] = curtains[window, None] * (1, 1, 1, 0) + (0, 0, 0, 0.14)
    elif material == Material.GLASS:
        bay = int(rng.choice([16, 32, 64]))
        texture[..., 3] = rng.uniform(0.3, 0.7) * rng.uniform(0.8, 1.1, (4, 16))[row // 64, column // bay]
        texture[(row % 64 < rng.integers(3, 12)) | (column % bay < 3)] = (*[rng.uniform(0.15, 0.6)] * 3, 0)
    elif material in (Material.CONCRETE, Material.LINING):
        streaks = cv2.resize(grain[:8], (TEXELS, TEXELS), interpolation=cv2.INTER_CUBIC)
        texture[..., :3] *= 1 + 0.06 * streaks[..., None]
        texture[(column % 64 < 2) | (row % 128 < 2), :3] *= 0.6
    elif material == Material.PANEL:
        texture[row % 16 < 2, :3] *= 0.75
        texture[column % 128 < 7, :3] *= 0.5
    return np.clip(texture, 0.02 * np.array([1, 1, 1, 0], np.float32), 1)
