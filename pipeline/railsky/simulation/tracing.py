"""Ray casting with two-level cone culling: solids are culled per large tile of rays, then per small tile."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numba import njit

from railsky.core.arrays import ByteArray, FloatArray, IntArray
from railsky.simulation.materials import TEXELS, Material, generate_fractal_noise
from railsky.simulation.scene import AXES, BLOCK, CENTRE, HALF, LIGHT, MATERIAL, ROD, SHAPE, SHIFT, TINT, Scene

_SMALL_TILE_PX, _LARGE_TILE_PX = 8, 40
_MAX_RANGE_M = 450.0
_FOLIAGE_TEXELS_PER_M = 26.0
_TWIGS, _GROUND = int(Material.TWIGS), int(Material.GROUND)
# Channels of `Geometry.surface`. OCCLUSION is the pixel coverage of wires or leaves in front of the surface.
U_M, V_M, PIXEL_M, NORMAL, DAYLIGHT, COLOUR, OCCLUSION, RANGE_M, CHANNELS = 0, 1, 2, 3, 6, 7, 10, 11, 12

# _nrt=False disables reference counting of array views, which would dominate the run time.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
_inlined = njit(forceinline=True, **_OPTIONS)


class Rays:
    """Unit rays, shape (height, width, 3) and NaN outside the lens, with the bounding cones of their tiles."""

    def __init__(self, directions: FloatArray, pixel_rad: float | None = None) -> None:
        self.is_valid = np.isfinite(directions.sum(axis=-1))
        self.directions = np.where(self.is_valid[..., None], directions, 0).astype(np.float32)
        self.pixel_rad = pixel_rad or float(np.nanmedian(np.linalg.norm(np.diff(directions, axis=0), axis=-1)))
        self.small_cones, self.large_cones = self._compute_cones(_SMALL_TILE_PX), self._compute_cones(_LARGE_TILE_PX)

    def _compute_cones(self, side_px: int) -> FloatArray:
        """Return each tile's mean ray and its maximum chord to another ray (negative if empty), shape (..., 4)."""
        padded = np.pad(self.directions, [(0, -size % side_px) for size in self.is_valid.shape] + [(0, 0)])
        tiles = padded.reshape(len(padded) // side_px, side_px, -1, side_px, 3)
        axis = tiles.sum(axis=(1, 3), keepdims=True, dtype=float)
        axis /= np.maximum(np.linalg.norm(axis, axis=-1, keepdims=True), 1e-9)
        chords = np.where(tiles.any(axis=-1), np.linalg.norm(tiles - axis, axis=-1) + self.pixel_rad, -1)
        return np.dstack([axis[:, 0, :, 0], chords.max(axis=(1, 3))])


@dataclass(frozen=True, eq=False)
class GeometryBuffer:
    """The visible surface at each pixel before shading (a G-buffer)."""

    rays: Rays
    enu_from_camera: FloatArray
    sky: FloatArray  # (height, width): the fraction of the pixel that is sky; 0 outside the lens
    material: ByteArray  # (height, width), of the surface that covers the remainder
    surface: FloatArray  # (height, width, CHANNELS); undefined where the material is NONE


def trace_rays(scene: Scene, position_m: FloatArray, enu_from_camera: FloatArray, rays: Rays) -> GeometryBuffer:
    """Cast `rays` from `position_m` (ENU). Rods and foliage are anti-aliased by analytic pixel coverage."""
    offsets_m, half_m = scene.solids[:, CENTRE:AXES] - position_m, scene.solids[:, HALF:SHAPE]
    distance_m, size_m = (np.sqrt(np.einsum("ij,ij->i", vectors, vectors)) for vectors in (offsets_m, half_m))
    # Cull rods that are less than 1/20 of a pixel wide.
    max_range_m = np.minimum(_MAX_RANGE_M, 40 * half_m[:, 1] / rays.pixel_rad)
    spans_m = np.column_stack([distance_m - size_m, distance_m + size_m])
    near_indices = np.flatnonzero(spans_m[:, 0] < max_range_m)
    near_indices = near_indices[np.argsort(spans_m[near_indices, 0])]
    solids = scene.solids[near_indices]
    # From here on CENTRE is the camera position in the solid's frame.
    solids[:, CENTRE:AXES] = -np.einsum("nij,nj->ni", solids[:, AXES:HALF].reshape(-1, 3, 3), offsets_m[near_indices])
    sky, material = np.zeros(rays.is_valid.shape, np.float32), np.zeros(rays.is_valid.shape, np.uint8)
    surface = np.empty((*sky.shape, CHANNELS), np.float32)
    rotation, camera_m = np.array(enu_from_camera, float, order="C"), np.array(position_m, float)
    index_buffers = np.tile(np.arange(len(near_indices)), (3, 1))
    ray_inputs = rays.directions, rays.large_cones, rays.small_cones, rays.pixel_rad
    scene_inputs = solids, spans_m[near_indices], index_buffers, camera_m, rotation.ravel()
    _cast_rays(*scene_inputs, *ray_inputs, _generate_foliage_textures(), sky, material, surface)
    return GeometryBuffer(rays, rotation, sky, material, surface)


@cache
def _generate_foliage_textures() -> FloatArray:
    """Return the opacity textures of leaves (opaque above 0) and twigs (opaque at 1)."""
    rng = np.random.default_rng(0)
    twigs = np.zeros((2 * TEXELS, 2 * TEXELS), np.uint8)
    walks = rng.uniform(0, 2 * TEXELS, (330, 1, 2)) + np.cumsum(
        rng.normal(rng.normal(0, 11, (330, 1, 2)), 5, (330, 5, 2)), 1
    )
    cv2.polylines(twigs, list(walks.astype(np.int32)), False, (255,), 1, cv2.LINE_AA)
    twig_coverage = cv2.resize(twigs, (TEXELS, TEXELS), interpolation=cv2.INTER_AREA) / np.float32(160)
    return np.stack([cv2.GaussianBlur(generate_fractal_noise(rng, TEXELS, 1.0, 7), (0, 0), 0.9), twig_coverage])


@_inlined
def _rotate(row: FloatArray, offset: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        row[offset] * x + row[offset + 1] * y + row[offset + 2] * z,
        row[offset + 3] * x + row[offset + 4] * y + row[offset + 5] * z,
        row[offset + 6] * x + row[offset + 7] * y + row[offset + 8] * z,
    )


@_inlined
def _intersect_slabs(solid: FloatArray, ray: tuple[float, float, float], margin_m: float) -> tuple[float, float, int]:
    """Slab test in the solid's frame. Return the entry and exit distances and the axis of the entry face."""
    enter_m, leave_m, face = 0.0, 1e9, 0
    for axis in range(3):
        inverse = 1 / (ray[axis] + 1e-12)
        middle_m, half_m = -solid[CENTRE + axis] * inverse, (solid[HALF + axis] + margin_m) * abs(inverse)
        if middle_m - half_m > enter_m:
            enter_m, face = middle_m - half_m, axis
        leave_m = min(leave_m, middle_m + half_m)
    return enter_m, leave_m, face


@_inlined
def _cull_solids(
    solids: FloatArray,
    spans_m: FloatArray,
    rotation: FloatArray,
    cone: FloatArray,
    candidates: IntArray,
    survivors: IntArray,
) -> int:
    count = 0
    if cone[3] >= 0:
        east, north, up = _rotate(rotation, 0, cone[0], cone[1], cone[2])
        for index in candidates:
            solid = solids[index]
            ray = _rotate(solid, AXES, east, north, up)
            enter_m, leave_m, _ = _intersect_slabs(solid, ray, spans_m[index, 1] * cone[3])
            if enter_m < leave_m:
                survivors[count] = index
                count += 1
    return count


@_inlined
def _project_to_cube_face(x: float, y: float, z: float, shift_m: float) -> tuple[float, float]:
    """Return the cube-mapped texture coordinates of a point on a rod or sphere."""
    if abs(z) > max(abs(x), abs(y)):
        return x + shift_m, y + shift_m
    return (x if abs(y) > abs(x) else y) + shift_m, z + shift_m


@_inlined
def _intersect_solid(
    solid: FloatArray, ray: tuple[float, float, float], pixel_rad: float, opacity: FloatArray
) -> tuple[float, float, int]:
    """Return the distance to `solid`, its pixel coverage and, for a block, the axis of the entry face."""
    if solid[SHAPE] == BLOCK:
        enter_m, leave_m, face = _intersect_slabs(solid, ray, 0.0)
        return enter_m, 1.0 if enter_m < leave_m else 0.0, face
    x, y, z, radius_m = solid[CENTRE], solid[CENTRE + 1], solid[CENTRE + 2], solid[HALF + 1]
    if solid[SHAPE] == ROD:
        range_m = -(y * ray[1] + z * ray[2]) / (ray[1] * ray[1] + ray[2] * ray[2] + 1e-12)
        if range_m <= 0 or abs(x + range_m * ray[0]) > solid[HALF]:
            return 0.0, 0.0, 0
        y, z, blur_m = y + range_m * ray[1], z + range_m * ray[2], 0.6 * pixel_rad * range_m
        offset_m = np.sqrt(y * y + z * z)
        return (range_m, (min(offset_m + blur_m, radius_m) - max(offset_m - blur_m, -radius_m)) / (2 * blur_m), 0)
    middle_m = -(x * ray[0] + y * ray[1] + z * ray[2])
    chord_m2 = radius_m * radius_m - (x * x + y * y + z * z - middle_m * middle_m)
    if chord_m2 <= 0 or middle_m <= 0:
        return 0.0, 0.0, 0
    chord_m = np.sqrt(chord_m2)
    # The opacity texture is fixed to the sphere and sampled in its near half, so that it shows parallax.
    range_m, depth = max(middle_m - 0.6 * chord_m, 0.1), chord_m / radius_m
    x, y, z = x + range_m * ray[0], y + range_m * ray[1], z + range_m * ray[2]
    u_m, v_m = _project_to_cube_face(x, y, z, solid[SHIFT] + 64)
    row, column = int(u_m * _FOLIAGE_TEXELS_PER_M) % TEXELS, int(v_m * _FOLIAGE_TEXELS_PER_M) % TEXELS
    texels = pixel_rad * range_m * _FOLIAGE_TEXELS_PER_M
    if solid[MATERIAL] == _TWIGS:
        sharpness = min(1.0, 1.5 / texels)
        return range_m, min(1.0, 2 * depth) * (sharpness * opacity[1, row, column] + (1 - sharpness) * 0.2), 0
    return range_m, 0.5 + (opacity[0, row, column] + 3.2 * depth - 2.2) * min(5.0, 6 / texels), 0


@_inlined
def _write_surface(
    solid: FloatArray, ray: tuple[float, float, float], range_m: float, face: int, pixel_rad: float, out: FloatArray
) -> None:
    x = solid[CENTRE] + range_m * ray[0]
    y = solid[CENTRE + 1] + range_m * ray[1]
    z = solid[CENTRE + 2] + range_m * ray[2]
    if solid[SHAPE] == BLOCK:
        facing = -1.0 if ray[face] > 0 else 1.0
        normal = (facing * (face == 0), facing * (face == 1), facing * (face == 2))
        out[U_M], out[V_M] = (y if face == 0 else x + solid[SHIFT]), (y if face == 2 else z + solid[HALF + 2])
        out[PIXEL_M] = pixel_rad * range_m / np.sqrt(abs(ray[face]) + 0.01)
    else:
        (out[U_M], out[V_M]), out[PIXEL_M] = _project_to_cube_face(x, y, z, solid[SHIFT]), pixel_rad * range_m
        x *= solid[SHAPE] != ROD
        x, y, z = x / solid[HALF] - 0.6 * ray[0], y / solid[HALF + 1] - 0.6 * ray[1], z / solid[HALF + 2] - 0.6 * ray[2]
        scale = 1 / np.sqrt(x * x + y * y + z * z + 1e-9)
        normal = (x * scale, y * scale, z * scale)
    for axis in range(3):
        offset = AXES + axis
        out[NORMAL + axis] = normal[0] * solid[offset] + normal[1] * solid[offset + 3] + normal[2] * solid[offset + 6]
        out[COLOUR + axis] = solid[TINT + axis]
    out[DAYLIGHT], out[RANGE_M] = solid[LIGHT], range_m


@njit(cache=True, nogil=True, **_OPTIONS)
def _cast_rays(
    solids: FloatArray,
    spans_m: FloatArray,
    index_buffers: IntArray,
    camera_m: FloatArray,
    rotation: FloatArray,
    rays: FloatArray,
    large_cones: FloatArray,
    small_cones: FloatArray,
    pixel_rad: float,
    opacity: FloatArray,
    sky: FloatArray,
    material: ByteArray,
    surface: FloatArray,
) -> None:
    all_indices, large_hits, small_hits = index_buffers[0], index_buffers[1], index_buffers[2]
    ratio = _LARGE_TILE_PX // _SMALL_TILE_PX
    for large in range(large_cones.shape[0] * large_cones.shape[1]):
        large_row, large_column = divmod(large, large_cones.shape[1])
        cone = large_cones[large_row, large_column]
        large_count = _cull_solids(solids, spans_m, rotation, cone, all_indices, large_hits)
        for small in range(ratio * ratio):
            top, left = large_row * ratio + small // ratio, large_column * ratio + small % ratio
            if top >= small_cones.shape[0] or left >= small_cones.shape[1]:
                continue
            small_count = _cull_solids(
                solids, spans_m, rotation, small_cones[top, left], large_hits[:large_count], small_hits
            )
            for pixel in range(_SMALL_TILE_PX * _SMALL_TILE_PX):
                row = top * _SMALL_TILE_PX + pixel // _SMALL_TILE_PX
                column = left * _SMALL_TILE_PX + pixel % _SMALL_TILE_PX
                if row >= sky.shape[0] or column >= sky.shape[1]:
                    continue
                east, north, up = _rotate(rotation, 0, rays[row, column, 0], rays[row, column, 1], rays[row, column, 2])
                if east == 0 and north == 0 and up == 0:
                    continue
                opaque_m = camera_m[2] / -up if up < 0 else 1e9
                transmittance, best_index, best_coverage, best_m, best_face = 1.0, -1, 0.0, 0.0, 0
                for slot in range(small_count):
                    index = small_hits[slot]
                    if spans_m[index, 0] > opaque_m:
                        break
                    solid = solids[index]
                    ray = _rotate(solid, AXES, east, north, up)
                    range_m, coverage, face = _intersect_solid(solid, ray, pixel_rad, opacity)
                    if coverage <= 0 or range_m > opaque_m:
                        continue
                    if coverage >= 0.999:
                        opaque_m, best_index, best_coverage, best_m, best_face = range_m, index, 1.0, range_m, face
                    else:
                        transmittance *= 1 - coverage
                        if coverage > best_coverage and opaque_m == 1e9:
                            best_index, best_coverage, best_m = index, coverage, range_m
                out, is_open = surface[row, column], opaque_m == 1e9
                sky[row, column] = transmittance if is_open else 0.0
                if best_index >= 0:
                    solid = solids[best_index]
                    _write_surface(solid, _rotate(solid, AXES, east, north, up), best_m, best_face, pixel_rad, out)
                    material[row, column], out[OCCLUSION] = solid[MATERIAL], 0.0 if is_open else 1 - transmittance
                elif not is_open:
                    for channel in range(CHANNELS):
                        out[channel] = NORMAL + 2 <= channel < OCCLUSION
                    out[U_M], out[V_M] = camera_m[0] + opaque_m * east, camera_m[1] + opaque_m * north
                    material[row, column], out[PIXEL_M], out[RANGE_M] = _GROUND, 3 * pixel_rad * opaque_m, opaque_m
