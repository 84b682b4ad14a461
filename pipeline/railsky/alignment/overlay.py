"""Draws check.png: sample frames with the compass, sun, satellites and masks that run.toml implies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from railsky.alignment.visual_odometry.stereographic import build_remap
from railsky.alignment.visual_odometry.sun_detection import detect_sun
from railsky.camera.mount import compute_enu_from_vehicle
from railsky.camera.rig import CameraRig
from railsky.camera.roi import RegionOfInterest
from railsky.config.recipe import load_recipe
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.core.files import write_atomically
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.geodesy.time_scales import format_utc
from railsky.geodesy.wgs84 import compute_look_directions_enu
from railsky.gnss.sun import compute_sun_direction_enu
from railsky.readers.run.recording import Recording
from railsky.readers.video.index import VideoIndex

Colour = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Canvas:
    """A square camera image on which ENU directions are drawn in place."""

    rgb: ByteArray  # square
    camera: CameraRig
    roi: RegionOfInterest
    enu_from_camera: FloatArray

    def project(self, directions_enu: FloatArray) -> tuple[IntArray, BoolArray]:
        """Return the integer pixels of `directions_enu`, shape (..., 3), and whether each is in the field of view."""
        rays = directions_enu @ self.enu_from_camera
        px = np.nan_to_num(self.roi.map_frame_to_roi(self.camera.lens.project(rays)), nan=-1)
        inside = (rays[..., 2] >= np.cos(np.radians(self.camera.field_of_view_deg / 2))) & (px >= 0).all(axis=-1)
        return np.round(np.clip(px, 0, len(self.rgb) - 1)).astype(int), inside & (px <= len(self.rgb) - 1).all(axis=-1)

    def draw_line(self, directions_enu: FloatArray, colour: Colour, width_px: int = 1) -> None:
        """Draw the visible parts of a polyline of directions."""
        px, inside = self.project(directions_enu)
        segments = np.stack([px[:-1], px[1:]], axis=1)[inside[:-1] & inside[1:]]
        cv2.polylines(self.rgb, list(segments.astype(np.int32)), False, colour, width_px, cv2.LINE_AA)

    def draw_label(self, directions_enu: FloatArray, text: str, colour: Colour) -> None:
        """Draw `text` at the first visible direction."""
        px, inside = self.project(directions_enu)
        for x, y in px[inside][:1].tolist():
            draw_text(self.rgb, text, (x - 5 * len(text), y + 5), colour)

    def tint_mask(self, mask: BoolArray, colour: Colour) -> None:
        """Tint and outline the pixels in `mask`."""
        self.rgb[mask] = 0.8 * self.rgb[mask] + 0.2 * np.array(colour)
        outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(self.rgb, outlines, -1, colour)


def draw_text(rgb: ByteArray, text: str, corner_px: tuple[int, int], colour: Colour, scale: float = 0.55) -> int:
    """Draw `text` on a darkened background, clamped to the image. Return its width in pixels."""
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    x, y = np.clip(corner_px, (2, height), (rgb.shape[1] - width - 2, len(rgb) - 4)).tolist()
    rgb[y - height : y + 4, x - 2 : x + width + 2] //= 4
    cv2.putText(rgb, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 1, cv2.LINE_AA)
    return int(width)


SkyProbability = Callable[[ByteArray], FloatArray]

SIDE_PX, CAPTION_PX = 560, 26
_COLUMN_COUNT, _PANEL_COUNT, _CANDIDATES_PER_PANEL = 3, 6, 4
WHITE, SUN, FORWARD, MASK = (255, 255, 255), (255, 170, 0), (0, 220, 255), (255, 0, 220)
IN_SKY, BLOCKED, VEHICLE = (25, 195, 125), (255, 69, 58), (255, 235, 60)
_INSTRUCTIONS = (
    "Compass and sun are drawn from run.toml and the pose log. The track must run towards 'front', and the ring sit "
    "on the sun. The sky is seen from below, so the compass is a map's mirror image."
)


def draw_check_image(
    recording: Recording,
    sky_probability: SkyProbability | None,
    roi: RegionOfInterest | None,
    path: Path,
    facing: Mapping[int, int] | None = None,
) -> None:
    """Write the contact sheet to `path` as a PNG.

    Args:
        sky_probability: Segments a batch of images decoded for `roi`. A sky-mask video needs neither.
        facing: By pass index, 1 if the vehicle faces its course and -1 if not.
    """
    panels = [
        _draw_panel(recording, *selected, sky_probability, roi, facing or {})
        for selected in _select_panel_frames(recording)
    ]
    panels += [np.zeros_like(panels[0])] * (-len(panels) % _COLUMN_COUNT)
    rows = [np.hstack(panels[first : first + _COLUMN_COUNT]) for first in range(0, len(panels), _COLUMN_COUNT)]
    sheet = np.vstack([_draw_legend(recording), *rows, _draw_caption(_COLUMN_COUNT * SIDE_PX, {_INSTRUCTIONS: WHITE})])
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png", sheet[..., ::-1])[1].tobytes())


def _draw_legend(recording: Recording) -> ByteArray:
    entries = {"SIMULATED RUN": WHITE} if recording.run.simulated else {}
    entries |= {"horizon, and 30 and 60 degrees up": WHITE, "vehicle's front": FORWARD}
    entries |= {"where the sun belongs": SUN, "not sky": MASK}
    if recording.run.camera.projection == "dual-fisheye":
        entries["vehicle mask, or lenses disagree"] = VEHICLE
    elif recording.camera.vehicle_mask is not None:
        entries["vehicle mask"] = VEHICLE
    if recording.orbits:
        entries |= {"satellite in sky": IN_SKY, "satellite blocked": BLOCKED}
    return _draw_caption(_COLUMN_COUNT * SIDE_PX, entries)


def _draw_caption(width_px: int, texts: Mapping[str, Colour]) -> ByteArray:
    strip, left_px = np.zeros((CAPTION_PX, width_px, 3), np.uint8), 8
    for text, colour in texts.items():
        left_px += draw_text(strip, text, (left_px, 18), colour) + 30
    return strip


def _select_panel_frames(recording: Recording) -> Iterator[tuple[VideoIndex, int]]:
    """Yield a high-contrast frame from each part of the run, preferring the sun until one frame shows it."""
    plan, remap, sun_shown = recording.frame_plan, build_remap(recording.camera), False
    for part in np.array_split(np.arange(len(plan.frame_index)), min(_PANEL_COUNT, len(plan.frame_index))):
        scores = {}
        for entry in part[np.linspace(0, len(part) - 1, 2 * _CANDIDATES_PER_PANEL + 1).astype(int)[1::2]]:
            video, frame = recording.videos[plan.video_index[entry]], int(plan.frame_index[entry])
            # A key frame is the cheapest to decode.
            keyframes = np.flatnonzero(video.is_keyframe[: frame + 1])
            if len(keyframes) and video.time_gps_s[keyframes[-1]] >= plan.time_gps_s[part[0]]:
                frame = int(keyframes[-1])
            rgb = remap.warp_image(_decode_image(video, frame, remap.roi))
            scores[video, frame] = not sun_shown and detect_sun(remap, rgb) is not None, rgb[remap.valid, 2].std()
        best = max(scores, key=scores.__getitem__)
        sun_shown |= scores[best][0]
        yield best


def _decode_image(video: VideoIndex, frame: int, roi: RegionOfInterest) -> ByteArray:
    (image,) = video.get_clip(np.array([frame])).read_frames(roi)
    return image.rgb


def _draw_panel(
    recording: Recording,
    video: VideoIndex,
    frame: int,
    sky_probability: SkyProbability | None,
    sky_roi: RegionOfInterest | None,
    facing: Mapping[int, int],
) -> ByteArray:
    camera, time_s = recording.camera, video.time_gps_s[frame]
    roi, pose = camera.get_disc_roi(SIDE_PX), recording.trajectory.interpolate_poses(time_s)
    heading_deg = pose.heading_deg + 180 * (facing.get(int(pose.pass_index), 1) < 0)
    attitude = compute_enu_from_vehicle(heading_deg, pose.pitch_deg, pose.roll_deg)
    (decoded,) = video.get_clip(np.array([frame])).read_frames(roi)
    canvas = Canvas(decoded.rgb.copy(), camera, roi, attitude @ camera.vehicle_from_camera)
    sky, valid = None, np.isfinite(camera.compute_pixel_rays(roi)[..., 0])
    if video.config.content == "sky-mask":
        sky = canvas.rgb[..., 1] > 127
    elif sky_probability and sky_roi:
        sky = _warp_to_roi(sky_probability(_decode_image(video, frame, sky_roi)[None])[0], sky_roi, roi) > 0.5
    if decoded.is_unseen is not None:
        valid &= ~decoded.is_unseen
        canvas.tint_mask(decoded.is_unseen, VEHICLE)
    if sky is not None:
        canvas.tint_mask(valid & ~sky, MASK)
    if camera.vehicle_mask is not None:
        frame_roi = camera.get_frame_roi(camera.lens.size_px)
        canvas.tint_mask(_warp_to_roi(camera.vehicle_mask.astype(np.float32), frame_roi, roi) > 0.5, VEHICLE)
    _draw_compass(canvas, attitude)
    sun_px, is_sun_visible = canvas.project(sun_enu := compute_sun_direction_enu(time_s, pose.lat_deg, pose.lon_deg))
    if is_sun_visible and sun_enu[2] > 0:
        cv2.circle(canvas.rgb, sun_px.tolist(), 16, SUN, 3, cv2.LINE_AA)
    if recording.orbits:
        positions_ecef_m = recording.orbits.compute_positions_ecef_m(np.array([time_s]))[0]
        satellites_enu = compute_look_directions_enu(positions_ecef_m, pose.lat_deg, pose.lon_deg, pose.height_m)
        by_name = dict(zip(recording.orbits.satellites, satellites_enu, strict=True))
        _draw_satellites(canvas, by_name, None if sky is None else sky & valid)
    distance_m = pose.distance_m - recording.trajectory.interpolate_distance_m(recording.frame_plan.time_gps_s[0])
    caption = {f"{format_utc(time_s)}, {distance_m:,.0f} m, {3.6 * pose.speed_m_s:.0f} km/h": WHITE}
    if not recording.trajectory.has_heading and int(pose.pass_index) not in facing:
        caption["facing unknown"] = FORWARD
    return np.vstack([canvas.rgb, _draw_caption(SIDE_PX, caption)])


def _warp_to_roi(image: FloatArray, source: RegionOfInterest, roi: RegionOfInterest) -> FloatArray:
    origin, unit = source.map_frame_to_roi(roi.map_roi_to_frame(np.array([[0.0, 0], [1, 1]])))
    affine = np.column_stack([np.diag(unit - origin), origin])
    return np.asarray(cv2.warpAffine(image, affine, roi.size_px, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP))


def _draw_compass(canvas: Canvas, attitude: FloatArray) -> None:
    azimuths_deg, elevations_deg = np.arange(0, 361, 2), np.arange(7, 88)
    canvas.draw_line(convert_angles_to_enu(azimuths_deg, 0), WHITE, 2)
    for elevation_deg in (30, 60):
        for dash_deg in range(0, 360, 10):
            canvas.draw_line(convert_angles_to_enu([dash_deg, dash_deg + 3], elevation_deg), WHITE)
    for azimuth_deg, letter in zip((0, 90, 180, 270), "NESW", strict=True):
        canvas.draw_label(convert_angles_to_enu(azimuth_deg, elevations_deg), letter, WHITE)
    elevations_rad = np.radians(np.arange(91))
    ahead_enu = np.stack([np.cos(elevations_rad), 0 * elevations_rad, -np.sin(elevations_rad)], axis=-1) @ attitude.T
    ahead_enu = ahead_enu[canvas.project(ahead_enu)[1]]
    canvas.draw_line(ahead_enu[:14], FORWARD, 3)
    canvas.draw_label(ahead_enu[17:], "front", FORWARD)


def _draw_satellites(canvas: Canvas, satellites_enu: Mapping[str, FloatArray], sky: BoolArray | None) -> None:
    selection = load_recipe().satellites
    for name, direction in satellites_enu.items():
        if name[0] not in selection.letters or not direction[2] > np.sin(np.radians(selection.elevation_mask_deg)):
            continue
        px, inside = canvas.project(direction)
        if not inside:
            continue
        x, y = px.tolist()
        colour = WHITE if sky is None else IN_SKY if sky[y, x] else BLOCKED
        cv2.circle(canvas.rgb, (x, y), 6, colour, -1 if colour == IN_SKY else 2, cv2.LINE_AA)
        draw_text(canvas.rgb, name, (x + 11, y + 4), colour, 0.45)
