"""Rasters and satellite markers of one position's evidence, which templates/evidence.html lays out as SVG."""

import base64
import io
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress

import cv2
import numpy as np
from PIL import Image

from railsky.core.arrays import ByteArray, FloatArray, IntArray
from railsky.geodesy.directions import convert_angles_to_enu, convert_enu_to_angles
from railsky.outputs.palette import EPOCH_COLOURS, MASK_COLOURS, SKY_COLOURS
from railsky.outputs.result import Evidence, EvidenceImage, SatelliteDirections
from railsky.skymask.grid import COLUMN_COUNT, SkyClass, find_grid_cell

HORIZON_RADIUS = 180  # SVG units
EPOCHS_PER_DAY = 144
_SAMPLE_STEP_PX = 8
_LABEL_SIZE = np.array([24, 14])
_LABEL_OFFSETS = np.array([[0, 15], [0, -15], [25, 0], [-25, 0]])
_TRANSPARENT = "#00000000"
_LEGEND_INDEX = {name: index for index, name in enumerate(SKY_COLOURS)}
# In the order of SkyClass. Sky that is not usable lies within the edge margin or below the elevation mask.
_LEGEND_INDEX_BY_CLASS = np.array([_LEGEND_INDEX[name] for name in ("not seen", "blocked", "doubtful", "margin")], "u1")


@dataclass(frozen=True)
class SatelliteMarker:
    """A satellite's symbol and label in the sky plot, in SVG units."""

    label: str
    los: bool
    x: int
    y: int
    label_x: int
    label_y: int


@dataclass(frozen=True)
class ImageDrawing:
    """A camera frame with its mask overlay, oriented like the sky plot."""

    image_uri: str
    mask_uri: str
    size_px: tuple[int, int]
    matrix: list[float]  # plot from image, about the image centre, column-major as in SVG
    satellites: list[SatelliteMarker]


@dataclass(frozen=True)
class EvidenceDrawing:
    """The values that the evidence template needs. Rasters are data URIs."""

    sky_uri: str
    legend_names: list[str]  # the keys of SKY_COLOURS that occur
    satellites: list[SatelliteMarker]
    epochs_uri: str
    camera: ImageDrawing | None
    camera_offset_m: float
    camera_has_same_los: bool  # false for a frame from a position where other satellites are blocked


def draw_evidence(evidence: Evidence) -> EvidenceDrawing:
    """Draw the sky plot, the pass/fail raster (one row per day) and the camera frame of one position."""
    legend_indices = _compute_legend_indices(evidence)
    padding_count = -len(evidence.epoch_passes) % EPOCHS_PER_DAY
    epochs = np.pad(evidence.epoch_passes.astype(np.uint8), (0, padding_count), constant_values=len(EPOCH_COLOURS))
    return EvidenceDrawing(
        sky_uri=_encode_png(legend_indices.take(_compute_plot_cell_indices()), list(SKY_COLOURS.values())),
        legend_names=[name for name, index in _LEGEND_INDEX.items() if (legend_indices == index).any()],
        satellites=_build_markers(evidence.satellites, project_to_sky_plot(evidence.satellites.directions_enu)),
        epochs_uri=_encode_png(epochs.reshape(-1, EPOCHS_PER_DAY), [*EPOCH_COLOURS.values(), _TRANSPARENT]),
        camera=_draw_image(evidence.image) if evidence.image else None,
        camera_offset_m=evidence.image_offset_m,
        camera_has_same_los=evidence.image is None
        or _get_los_names(evidence.image.satellites) == _get_los_names(evidence.satellites),
    )


def project_to_sky_plot(directions_enu: FloatArray) -> FloatArray:
    """Project unit vectors (..., 3) to sky plot coordinates (..., 2): north up, east right, zenith at the origin."""
    azimuth_deg, elevation_deg = convert_enu_to_angles(directions_enu)
    radius = HORIZON_RADIUS * (1 - elevation_deg / 90)
    return convert_angles_to_enu(azimuth_deg, 0)[..., :2] * [1, -1] * radius[..., None]


def build_satellite_tracks_path(replay_enu: FloatArray) -> str:
    """Return the SVG path of the first day's tracks in `replay_enu` (epoch, satellite, 3). More days are illegible."""
    day_enu = replay_enu[: EPOCHS_PER_DAY + 1].swapaxes(0, 1)
    is_above_horizon = day_enu[..., 2] > 0
    is_continuation = np.pad(is_above_horizon[:, :-1], ((0, 0), (1, 0)))[is_above_horizon]
    points = project_to_sky_plot(day_enu[is_above_horizon]).tolist()
    commands = np.where(is_continuation, " ", "M").tolist()
    return "".join(f"{command}{x:.1f} {y:.1f}" for command, (x, y) in zip(commands, points, strict=True))


def _get_los_names(satellites: SatelliteDirections) -> set[str]:
    return set(compress(satellites.names, satellites.los))


def _compute_legend_indices(evidence: Evidence) -> ByteArray:
    indices = _LEGEND_INDEX_BY_CLASS.take(evidence.sky_classes)
    indices[evidence.usable] = _LEGEND_INDEX["wire"]
    indices[evidence.usable & (evidence.sky_classes == SkyClass.SKY.value)] = _LEGEND_INDEX["usable"]
    return indices


@cache
def _compute_plot_cell_indices() -> IntArray:
    """Return the flat index of the sky grid cell at each pixel of the sky plot."""
    y, x = np.mgrid[-HORIZON_RADIUS:HORIZON_RADIUS, -HORIZON_RADIUS:HORIZON_RADIUS] + 0.5
    azimuth_deg, elevation_deg = np.degrees(np.arctan2(x, -y)), 90 * (1 - np.hypot(x, y) / HORIZON_RADIUS)
    rows, columns = find_grid_cell(convert_angles_to_enu(azimuth_deg, elevation_deg))
    return rows * COLUMN_COUNT + columns


@lru_cache(1)
def _draw_image(image: EvidenceImage) -> ImageDrawing:
    pixels_enu = image.pixel_directions_enu
    height_px, width_px = pixels_enu.shape[:2]
    is_valid = np.isfinite(pixels_enu[..., 2])
    is_blocked = np.zeros(is_valid.shape, np.uint8)
    rows, columns = find_grid_cell(pixels_enu.reshape(-1, 3).compress(is_valid.ravel(), axis=0))
    is_blocked[is_valid] = image.sky_classes.take(rows * COLUMN_COUNT + columns) != SkyClass.SKY.value
    is_edge = is_blocked & (cv2.dilate((is_valid & (is_blocked == 0)).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0)
    centre_px = (np.array([width_px, height_px]) - 1) / 2
    plot_from_image = _fit_plot_from_image(pixels_enu, centre_px)
    return ImageDrawing(
        image_uri=_encode_data_uri(image.jpeg, "jpeg"),
        mask_uri=_encode_png(is_blocked + is_edge, [_TRANSPARENT, *MASK_COLOURS.values()]),
        size_px=(width_px, height_px),
        matrix=plot_from_image.T.ravel().round(4).tolist(),
        satellites=_build_markers(image.satellites, (image.satellites_px - centre_px) @ plot_from_image.T),
    )


def _fit_plot_from_image(pixel_directions_enu: FloatArray, centre_px: FloatArray) -> FloatArray:
    """Fit the scaled orthogonal matrix (2, 2) from centred image pixels to the sky plot (orthogonal Procrustes)."""
    sample_enu = pixel_directions_enu[::_SAMPLE_STEP_PX, ::_SAMPLE_STEP_PX]
    is_valid = np.isfinite(sample_enu[..., 2])
    offsets_px = np.argwhere(is_valid)[:, ::-1] * _SAMPLE_STEP_PX - centre_px
    left, _, right = np.linalg.svd(project_to_sky_plot(sample_enu[is_valid]).T @ offsets_px)
    return left @ right * HORIZON_RADIUS / np.hypot(*offsets_px.T).max(initial=centre_px.min())


def _build_markers(satellites: SatelliteDirections, xy: FloatArray) -> list[SatelliteMarker]:
    """Position each label greedily: on the first side without overlap, else on the side with most clearance."""
    indices = np.flatnonzero(np.isfinite(xy).all(axis=1))
    candidates = xy[indices, None] + _LABEL_OFFSETS  # (marker, side, 2)
    occupants = np.concatenate([xy[indices, None], candidates], axis=1)  # each symbol, then its label candidates
    # Chebyshev distance in label sizes, shape (marker, side, other marker, occupant); 1 or more is no overlap.
    distances = np.maximum(
        *(np.abs(np.subtract.outer(candidates[..., axis], occupants[..., axis])) / _LABEL_SIZE[axis] for axis in (0, 1))
    )
    clearances, markers = distances[..., 0].min(axis=2, initial=1), []
    for marker_index, index in enumerate(indices.tolist()):
        side = clearances[marker_index].argmax()
        clearances = np.minimum(clearances, distances[:, :, marker_index, side + 1])
        coordinates = map(round, (*xy[index].tolist(), *candidates[marker_index, side].tolist()))
        markers.append(SatelliteMarker(satellites.names[index], bool(satellites.los[index]), *coordinates))
    return markers


def _encode_png(indices: ByteArray, colours: list[str]) -> str:
    image, stream = Image.fromarray(indices), io.BytesIO()
    image.putpalette(b"".join(bytes.fromhex(colour[1:].ljust(8, "f")) for colour in colours), "RGBA")
    image.save(stream, "png", compress_level=3)
    return _encode_data_uri(stream.getvalue(), "png")


def _encode_data_uri(content: bytes, file_format: str) -> str:
    return f"data:image/{file_format};base64,{base64.b64encode(content).decode()}"
