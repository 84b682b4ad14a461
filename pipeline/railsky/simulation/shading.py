"""Sky radiance maps, and shading of traced geometry into camera images."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import cv2
import numpy as np
from numba import njit

from railsky.core.arrays import ByteArray, FloatArray
from railsky.simulation.materials import MIP_LEVELS, REPEAT_M, TEXELS, Material, generate_fractal_noise
from railsky.simulation.tracing import COLOUR, DAYLIGHT, NORMAL, OCCLUSION, PIXEL_M, U_M, V_M, GeometryBuffer

Weather = Literal["clear", "cloudy", "overcast", "hazy"]

_SIDE_PX = 512
_LAMP, _LEAVES = int(Material.LAMP), int(Material.LEAVES)
_NOISE_SAMPLES = 1 << 18
# Position from the image centre to the sun, radius as a fraction of the image height, and RGB.
_LENS_GHOSTS = ((0.45, 0.012, (6, 16, 8)), (-0.3, 0.025, (12, 6, 12)), (-0.62, 0.009, (18, 14, 4)))


@dataclass(frozen=True, eq=False)
class Sky:
    """The sky's radiance in equidistant projection: zenith at the centre, north up and east right."""

    radiance: FloatArray  # float32 (side, side, 3), linear RGB; 1 is white at an exposure of 1
    sun_enu: FloatArray
    sunshine: float  # 0 for no sun, 1 for full sun

    def replace_sun(self, sun_enu: FloatArray) -> Sky:
        """Return this sky with the sun in the direction `sun_enu`."""
        return Sky(self.radiance, sun_enu, self.sunshine)


def convert_photograph_to_sky(rgb: ByteArray, sun_enu: FloatArray | None = None, sunshine: float = 0.0) -> Sky:
    """Convert a square all-sky image whose inscribed circle is the horizon. `sunshine` adds a rendered sun."""
    radiance = (cv2.resize(rgb, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA) / np.float32(255)) ** 2
    return Sky(radiance, np.array([0.0, 0, 1]) if sun_enu is None else sun_enu, sunshine)


def generate_procedural_sky(weather: Weather, sun_enu: FloatArray, seed: int = 0) -> Sky:
    """Return a seeded sky for `weather`, dimmed in twilight by the elevation of `sun_enu`."""
    rng = np.random.default_rng(seed)
    south, east = (np.indices((_SIDE_PX, _SIDE_PX), np.float32) + 0.5) * (2 / _SIDE_PX) - 1
    radius = np.hypot(east, south)
    zenith = np.minimum(radius, 1) * np.float32(np.pi / 2)
    up = np.cos(zenith)[..., None]
    haze = np.exp(-3.2 * up) * rng.uniform(0.8, 1.1)
    blue = np.array([0.11, 0.24, 0.58]) * rng.uniform(0.85, 1.25) + rng.uniform(0, 0.06)
    radiance = blue * (1 - haze) + np.array([0.62, 0.7, 0.8]) * haze
    if weather == "hazy":
        radiance = np.array([0.56, 0.63, 0.72]) * (0.8 + 0.25 * up)
    elif weather != "clear":
        # Project a horizontal cloud layer, which is foreshortened towards the horizon.
        layer_scale = np.sin(zenith) / (up[..., 0] + 0.25) / radius * np.float32(rng.uniform(70, 130))
        maps = east * layer_scale, south * layer_scale
        textures = [generate_fractal_noise(rng, 512, slope, 3) for slope in (1.65, 1.9)]
        density, shade = (cv2.remap(texture, *maps, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP) for texture in textures)
        density, shade = density[..., None], shade[..., None]
        if weather == "overcast":
            radiance = np.array([0.6, 0.62, 0.66]) * (0.75 + 0.35 * up) * np.exp(rng.uniform(0.05, 0.16) * density)
        else:
            # Thin the clouds around the sun, which must stay visible.
            sun_cosine = np.sin(zenith) / radius * (east * sun_enu[0] - south * sun_enu[1]) + up[..., 0] * sun_enu[2]
            thickness = density - rng.uniform(-0.3, 0.7) - 3.5 * np.exp(20 * (sun_cosine[..., None] - 1))
            cover = np.clip(thickness * 1.4 + 0.3, 0, 1)
            cloud = np.array([0.76, 0.77, 0.81]) * np.exp(-0.25 * np.maximum(thickness - 0.5, 0) + 0.08 * shade)
            radiance += (cloud - radiance) * cover * cover * (3 - 2 * cover)
    daylight = 10 ** np.interp(np.degrees(np.arcsin(sun_enu[2])), (-18, -6, 0, 10), (-5, -3, -1, 0))
    sunshine = float(weather in ("clear", "cloudy") and sun_enu[2] > 0) * daylight
    return Sky((radiance * daylight).astype(np.float32), sun_enu, sunshine)


def shade_geometry(
    geometry: GeometryBuffer,
    atlas: FloatArray,
    sky: Sky,
    *,
    exposure: float | None = None,
    flare: float = 1.0,
    noise: float = 1.5,
    seed: int = 0,
) -> ByteArray:
    """Return the RGB image of `geometry`, textured from `atlas` (see `build_texture_atlas`).

    `noise` is the sensor's standard deviation in grey levels. If `exposure` is None, it is automatic, up to 8.
    """
    rays, sun_camera = geometry.rays, (sky.sun_enu @ geometry.enu_from_camera).astype(np.float32)
    sun_visibility, sun_px = _find_visible_sun(geometry, sun_camera) if sky.sunshine else (0.0, (0, 0))
    if exposure is None:
        daylight = np.where(geometry.material[::8, ::8] > 0, geometry.surface[::8, ::8, DAYLIGHT], 0)
        brightness = np.mean((geometry.sky[::8, ::8] + 0.4 * daylight)[rays.is_valid[::8, ::8]])
        exposure = min(8.0, (0.9 / (0.01 + brightness)) ** 0.6)
    ambient = 0.75 * sky.radiance[64:-64:16, 64:-64:16].mean(axis=(0, 1), dtype=float)
    ambient = (ambient + 2 * ambient.mean()) / 3 * 1.7
    light = np.array([*sky.sun_enu, *ambient, sky.sunshine, sky.sunshine * sun_visibility * flare, exposure])
    image = np.zeros((*rays.is_valid.shape, 3), np.uint8)
    buffers = geometry.sky, geometry.material, geometry.surface
    _shade(rays.directions, geometry.enu_from_camera, *buffers, atlas, REPEAT_M, sky.radiance, light, image)
    _add_lens_ghosts(image, sun_px, light[7])
    cv2.GaussianBlur(image, (3, 3), 0.55, image)
    start = int(np.random.default_rng(seed).integers(_NOISE_SAMPLES))
    sensor_noise = _generate_sensor_noise(image.size, noise)[start : start + image.size].reshape(image.shape)
    return np.asarray(cv2.add(image, sensor_noise, dtype=cv2.CV_8U), np.uint8)


@cache
def _generate_sensor_noise(size: int, noise: float) -> np.ndarray:
    return np.round(noise * np.random.default_rng(0).standard_normal(size + _NOISE_SAMPLES)).astype(np.int8)


def _find_visible_sun(geometry: GeometryBuffer, sun_camera: FloatArray) -> tuple[float, tuple[int, int]]:
    """Return the unoccluded fraction of the sun and its pixel (x, y)."""
    cosines = geometry.rays.directions.reshape(-1, 3) @ sun_camera
    row, column = divmod(int(cosines.argmax()), geometry.sky.shape[1])
    neighbourhood = geometry.sky[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    return float(neighbourhood.mean() * (cosines.max() > 0.999)), (column, row)


def _add_lens_ghosts(image: ByteArray, sun_px: tuple[int, int], strength: float) -> None:
    """Add internal lens reflections on the line from the sun through the image centre."""
    if strength > 0.05:
        centre_px, ghosts = np.array(image.shape[1::-1]) / 2, np.zeros_like(image)
        for fraction, radius, colour in _LENS_GHOSTS:
            x, y = np.round(centre_px + fraction * (sun_px - centre_px)).astype(int).tolist()
            rgb = np.multiply(strength, colour).tolist()
            cv2.circle(ghosts, (x, y), round(radius * len(image)), rgb, -1, cv2.LINE_AA)
        cv2.add(image, ghosts, image)


@njit(fastmath=True, error_model="numpy")
def _sample_sky(radiance: FloatArray, east: float, north: float, up: float) -> tuple[float, float, float]:
    up = min(abs(up), 1.0)
    # Polynomial approximation of zenith angle / (90° * sin(zenith angle)), which avoids arccos.
    scale = 0.49 * len(radiance) * (1 - 0.135 * up + 0.0473 * up * up - 0.0119 * up * up * up) / np.sqrt(1 + up)
    row, column = int(len(radiance) / 2 - north * scale), int(len(radiance) / 2 + east * scale)
    return radiance[row, column, 0], radiance[row, column, 1], radiance[row, column, 2]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _shade(
    rays: FloatArray,
    enu_from_camera: FloatArray,
    sky: FloatArray,
    material: ByteArray,
    surface: FloatArray,
    atlas: FloatArray,
    repeat_m: FloatArray,
    radiance: FloatArray,
    light: FloatArray,
    image: ByteArray,
) -> None:
    sunshine, flare, exposure = light[6], light[7], light[8]
    texel, colour = np.zeros(4), np.zeros(3)
    for row in range(sky.shape[0]):
        for column in range(sky.shape[1]):
            material_index, sky_fraction = material[row, column], sky[row, column]
            if material_index == 0 and sky_fraction == 0:
                continue
            x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
            east = enu_from_camera[0, 0] * x + enu_from_camera[0, 1] * y + enu_from_camera[0, 2] * z
            north = enu_from_camera[1, 0] * x + enu_from_camera[1, 1] * y + enu_from_camera[1, 2] * z
            up = enu_from_camera[2, 0] * x + enu_from_camera[2, 1] * y + enu_from_camera[2, 2] * z
            from_sun_rad2 = max(0.0, 2 - 2 * (east * light[0] + north * light[1] + up * light[2]))
            core = 1 / (1 + from_sun_rad2 * 4000)
            glow = sky_fraction * sunshine * (40 * core * core + 0.45 / (1 + from_sun_rad2 * 45))
            glow += flare * (3 * core + 0.03 / (1 + from_sun_rad2 * 6))
            sky_radiance = _sample_sky(radiance, east, north, up)
            for channel in range(3):
                colour[channel] = sky_fraction * sky_radiance[channel] + glow * (1 - 0.06 * channel)
            if material_index != 0:
                hit, texture = surface[row, column], atlas[material_index]
                side, texels = TEXELS, hit[PIXEL_M] * TEXELS / repeat_m[material_index]
                while texels > 1.5 and side > TEXELS >> (MIP_LEVELS - 1):
                    side, texels = side >> 1, texels / 2
                u = (hit[U_M] / repeat_m[material_index] + 4096.0) * side - 0.5
                v = (hit[V_M] / repeat_m[material_index] + 4096.0) * side - 0.5
                u_weight, v_weight, top = u - int(u), v - int(v), 2 * (TEXELS - side)
                u0, u1 = int(u) & (side - 1), (int(u) + 1) & (side - 1)
                v0, v1 = top + (int(v) & (side - 1)), top + ((int(v) + 1) & (side - 1))
                for channel in range(4):
                    low = texture[v0, u0, channel] * (1 - u_weight) + texture[v0, u1, channel] * u_weight
                    high = texture[v1, u0, channel] * (1 - u_weight) + texture[v1, u1, channel] * u_weight
                    texel[channel] = low + (high - low) * v_weight
                nx, ny, nz, daylight = hit[NORMAL], hit[NORMAL + 1], hit[NORMAL + 2], hit[DAYLIGHT]
                sun_cosine = nx * light[0] + ny * light[1] + nz * light[2]
                diffuse = 0.35 + 0.4 * sun_cosine if material_index == _LEAVES else max(sun_cosine, 0.0)
                direct = sunshine * (daylight == 1) * diffuse
                if texel[3] > 0:
                    scale = 2 * (east * nx + north * ny + up * nz)
                    sky_radiance = _sample_sky(radiance, east - scale * nx, north - scale * ny, up - scale * nz)
                for channel in range(3):
                    irradiance = daylight * light[3 + channel] * (0.62 + 0.3 * nz) + direct * (0.85 - 0.07 * channel)
                    irradiance = 2.5 if material_index == _LAMP else irradiance
                    exitance = (texel[channel] * irradiance + texel[3] * sky_radiance[channel]) * hit[COLOUR + channel]
                    colour[channel] += (1 - sky_fraction) * (1 - 0.7 * hit[OCCLUSION]) * exitance
            gain = exposure * (0.8 + 0.2 * z)
            for channel in range(3):
                image[row, column, channel] = int(255 * np.sqrt(min(max(colour[channel] * gain, 0.0), 1.0)))
