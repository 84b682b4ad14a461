"""The `MaskSource` of a run with video."""

import hashlib

import numpy as np

from railsky.camera.roi import RegionOfInterest
from railsky.config.recipe import Recipe, SegmentationSettings
from railsky.config.run_file import RunFile
from railsky.core.arrays import IntArray
from railsky.core.errors import InputError
from railsky.core.extras import require_extra
from railsky.core.hashing import compute_file_fingerprint, compute_fingerprint
from railsky.masking.imagery.camera_poses import (
    ROTATION_SCALE,
    CheckedRecording,
    compute_camera_path,
    compute_position_arrays,
)
from railsky.masking.imagery.extraction import FrameSelection, ImageryChunk
from railsky.masking.imagery.quality import STATISTICS
from railsky.masking.imagery.thumbnails import compute_thumbnail_rays
from railsky.masking.satellites import SatelliteGeometry
from railsky.readers.run.recording import Recording
from railsky.segmentation.segmenter import ModelCard, read_model_card
from railsky.store.records import serialize_observations, serialize_path
from railsky.store.run_creation import RunPlan
from railsky.store.schema import (
    Array,
    Arrays,
    HashedAttributes,
    ProvenanceAttributes,
    get_chunk_array_shapes,
    serialize_segmentation,
)

# Increment when the same inputs would give other stored values, so that a resumed survey does not mix versions.
_MASK_VERSION = 2
_MASK_VIDEO_ROI_PX = 512


class ImagerySource:
    """Sky masks from the frames of `checked`. `card` is None if all its videos are sky masks."""

    def __init__(self, checked: CheckedRecording, card: ModelCard | None, settings: SegmentationSettings) -> None:
        self.checked, self._card, self._settings = checked, card, settings
        self._recording = recording = checked.recording
        self._roi = select_roi(recording, card)
        self._projection = recording.camera.build_projection_table(self._roi)
        self._is_valid_pixel = np.isfinite(recording.camera.compute_pixel_rays(self._roi)[..., 0])
        self.worker_files = [video.config.file for video in recording.videos]
        self.path = compute_camera_path(checked)
        self.plan = self._build_plan()

    def prepare_chunk(self, rows: IntArray) -> ImageryChunk:
        """Return the frames, camera model and satellite geometry of the positions `rows`."""
        arrays, frames = self.plan.arrays, self._recording.frame_plan
        selections = []
        for index, video in enumerate(self._recording.videos):
            if len(own_rows := np.flatnonzero(frames.video_index[rows] == index)):
                clip = video.get_clip(frames.frame_index[rows[own_rows]])
                selections.append(FrameSelection(clip, video.config.content == "sky-mask", own_rows))
        return ImageryChunk(
            tuple(selections),
            self._roi,
            self._projection,
            self._is_valid_pixel,
            self._settings,
            self._card.fingerprint if self._card else "",
            arrays[Array.DISTANCE_M][rows],
            arrays[Array.CAMERA_FROM_ENU][rows],
            SatelliteGeometry.from_orbits(self._recording.orbits, arrays, rows),
            get_chunk_array_shapes(self.plan.attrs),
        )

    def _build_plan(self) -> RunPlan:
        checked, recording, card = self.checked, self._recording, self._card
        run, orbits, inputs = recording.run, recording.orbits, _hash_input_files(recording)
        satellites, segmentation = list(orbits.satellites) if orbits else [], serialize_segmentation(self._settings)
        settings_fingerprint = compute_fingerprint(
            _MASK_VERSION,
            STATISTICS,
            recording.camera.fingerprint,
            card and card.fingerprint,
            segmentation,
            satellites,
            sorted(inputs[str(path)] for path in run.orbits.files),
        )
        observation_arrays, observations = serialize_observations(recording.observations)
        arrays = compute_position_arrays(checked)
        arrays[Array.MASK_KEY] = _compute_mask_keys(recording, arrays, settings_fingerprint)
        arrays |= serialize_path(self.path)
        arrays[Array.THUMBNAIL_RAYS] = compute_thumbnail_rays(recording.camera, self._roi)
        attrs = HashedAttributes(
            simulated=run.simulated,
            satellites=satellites,
            statistics=list(STATISTICS),
            has_vehicle_mask=bool(self._projection.vehicle_mask.any()),
            has_tilt=recording.trajectory.has_tilt,
            alignment=checked.camera_bounds,
            attitude_error_deg=float(checked.pose_faults.get_attitude_error_deg(recording.frame_plan.time_gps_s)),
            antenna_offset_m=_compute_antenna_offset_m(run),
            segmentation=segmentation,
            constellation=orbits.build_constellation(self.path.time_gps_s[0]).to_table() if orbits else None,
            observations=observations,
        )
        provenance = ProvenanceAttributes(
            name=run.name,
            source=str(run.path),
            footage=sorted({video.fingerprint for video in recording.videos}),
            inputs=inputs,
            model={"name": card.name, "fingerprint": card.fingerprint, "terms": card.terms} if card else {},
            findings=[finding.to_json() for finding in checked.findings],
            has_antenna=run.antenna is not None,
        )
        return RunPlan(arrays | observation_arrays, attrs, provenance)


def select_model_card(run: RunFile, recipe: Recipe) -> ModelCard | None:
    """Return the card of the recipe's sky model, or None if no video of `run` needs segmentation."""
    if all(video.content == "sky-mask" for video in run.video):
        return None
    if not recipe.segmentation.model:
        fix = "Train one with `railsky train paper`, and pass it with --model."
        raise InputError(f"the recipe “{recipe.name}”", "needs a model whose weights are not shipped.", fix)
    if recipe.segmentation.engine == "torch":
        require_extra("gpu", f"the recipe “{recipe.name}”")
    return read_model_card(recipe.segmentation.model)


def select_roi(recording: Recording, card: ModelCard | None) -> RegionOfInterest:
    """Return the crop and size of the frames that the model of `card` takes as input."""
    if card is None or card.view == "disc":
        return recording.camera.get_disc_roi(card.size_px[0] if card else _MASK_VIDEO_ROI_PX)
    return recording.camera.get_frame_roi(card.size_px)


def _compute_mask_keys(recording: Recording, arrays: Arrays, settings_fingerprint: str) -> IntArray:
    """Return a 64-bit hash per position of exactly the inputs that its chunk arrays depend on."""
    frames = recording.frame_plan
    frame_keys = np.zeros(len(frames.frame_index), np.uint64)
    for index, video in enumerate(recording.videos):
        frame_keys[frames.video_index == index] = video.content_key[frames.frame_index[frames.video_index == index]]
    # Quantised to 10 m and 0.01 s, which move a satellite's direction by less than 0.001 degrees.
    columns = [arrays[Array.LAT_DEG] * 1e4, arrays[Array.LON_DEG] * 1e4, frames.time_gps_s * 100]
    columns += [arrays[Array.IS_MASK_VIDEO], arrays[Array.CAMERA_FROM_ENU].reshape(-1, 9) * ROTATION_SCALE]
    records = np.column_stack([frame_keys.view(np.int64), np.column_stack(columns).round().astype(np.int64)])
    keys = [hashlib.blake2b(record.data, digest_size=8, salt=settings_fingerprint.encode()) for record in records]
    return np.frombuffer(b"".join(key.digest() for key in keys), "<u8")


def _compute_antenna_offset_m(run: RunFile) -> float:
    """Count only the lateral and downward offset: an antenna above the camera sees at least as much sky."""
    if run.antenna is None:
        return 0.0
    _, right_m, down_m = np.subtract(run.antenna.lever_arm_m, run.camera.lever_arm_m)
    return float(np.hypot(right_m, max(down_m, 0)))


def _hash_input_files(recording: Recording) -> dict[str, str]:
    run = recording.run
    files = [run.path, run.pose.file, run.camera.calibration, run.camera.back_calibration, run.camera.vehicle_mask]
    files += [*(video.frame_times for video in run.video), *run.orbits.files, *run.observations.files]
    files += recording.trajectory.log.sidecar_paths
    videos = {str(video.config.file): video.fingerprint for video in recording.videos}
    return videos | {str(path): compute_file_fingerprint(path) for path in files if path}
