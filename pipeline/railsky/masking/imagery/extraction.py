"""Sky masks from frames, on a worker: decoding, segmentation and resampling to the sky grid."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from threading import Lock

import numpy as np

from railsky.camera.projection import OUTSIDE_LENS, ProjectionTable
from railsky.camera.roi import RegionOfInterest
from railsky.config.recipe import SegmentationSettings
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.core.opencv_threads import limit_opencv_threads
from railsky.core.resources import WorkerResources
from railsky.masking.imagery.resampling import resample_to_sky_grid
from railsky.masking.imagery.statistics import compute_image_statistics
from railsky.masking.imagery.thumbnails import write_thumbnails
from railsky.masking.satellites import SatelliteGeometry, write_satellite_angles
from railsky.readers.video.source import FrameSource
from railsky.segmentation.segmenter import Segmenter, load_segmenter
from railsky.skymask.grid import SkyClass
from railsky.store.schema import Array, Arrays, ArrayShapes, allocate_chunk_arrays

_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 16, 64
_LOGGER = logging.getLogger(__name__)
_MODEL_LOCK = Lock()  # concurrent tasks must not each load the model

# Masks, vehicle masks, the sky probability at each satellite and at each pixel.
SkySamples = tuple[ByteArray, BoolArray | None, FloatArray, FloatArray]
# Takes images, camera_from_enu, satellite directions and the thresholds for sky and doubtful.
SkySampler = Callable[[ByteArray, FloatArray, FloatArray, float, float], SkySamples]


@dataclass(frozen=True, eq=False)
class FrameSelection:
    """The frames that one video contributes to a chunk."""

    frames: FrameSource
    is_mask_video: bool
    rows: IntArray  # within the chunk, one per frame


@dataclass(frozen=True, eq=False)
class ImageryChunk:
    """The `MaskChunk` of a run with video."""

    selections: tuple[FrameSelection, ...]
    roi: RegionOfInterest
    projection: ProjectionTable
    is_valid_pixel: BoolArray  # of `roi`: inside the lens and not covered by the vehicle
    settings: SegmentationSettings
    model_fingerprint: str
    distance_m: FloatArray  # (position,)
    camera_from_enu: FloatArray  # (position, 3, 3)
    satellites: SatelliteGeometry
    shapes: ArrayShapes

    @limit_opencv_threads()
    def compute_masks(self, resources: WorkerResources) -> Arrays:
        """Return the masks, satellite samples, image statistics and thumbnails of all positions."""
        arrays = allocate_chunk_arrays(self.shapes, len(self.distance_m))
        satellites_enu = self.satellites.compute_directions_enu()
        write_satellite_angles(arrays, satellites_enu)
        for selection in self.selections:
            images = self._segment_frames(selection, resources, satellites_enu, arrays)
            write_thumbnails(arrays, images, self.distance_m, self.roi)
        return arrays

    def _segment_frames(
        self, selection: FrameSelection, resources: WorkerResources, satellites_enu: FloatArray, arrays: Arrays
    ) -> Iterator[tuple[int, ByteArray]]:
        """Fill `arrays` in batches, and yield each frame's row and image once that row is filled."""
        sample_sky = self._create_sampler(selection.is_mask_video, resources.gpu)
        batch_size = _GPU_BATCH_SIZE if resources.gpu else _CPU_BATCH_SIZE
        thresholds = self.settings.sky_from, self.settings.doubtful_from
        frames = selection.frames.read_frames(self.roi, resources.thread_count)
        for start in range(0, len(selection.rows), batch_size):
            rows, batch = selection.rows[start : start + batch_size], list(islice(frames, batch_size))
            rgb = np.stack([frame.rgb for frame in batch])
            masks, behind_vehicle, satellite_probability, probability = sample_sky(
                rgb, self.camera_from_enu[rows], satellites_enu[rows], *thresholds
            )
            for index, frame in enumerate(batch):
                if frame.is_unseen is not None:
                    cells, satellites = self._resample_unseen(frame.is_unseen, rows[index], satellites_enu)
                    masks[index][cells], satellite_probability[index][satellites] = SkyClass.NOT_SEEN, OUTSIDE_LENS
            arrays[Array.MASK][rows] = masks
            arrays[Array.IS_FRAME_DAMAGED][rows] = [frame.is_damaged for frame in batch]
            arrays[Array.IMAGE_STATISTICS][rows] = compute_image_statistics(rgb, probability, self.is_valid_pixel)
            if behind_vehicle is not None:
                arrays[Array.BEHIND_VEHICLE][rows] = behind_vehicle
            if satellite_probability.size:  # rounding up keeps the comparison `> 0.5` exact
                quantised = np.ceil(satellite_probability * 64) / 64
                arrays[Array.SATELLITE_SKY_PROBABILITY][rows] = np.where(satellite_probability < 0, np.nan, quantised)
            yield from zip(rows.tolist(), (frame.rgb for frame in batch), strict=True)

    def _resample_unseen(
        self, is_unseen: BoolArray, row: int, satellites_enu: FloatArray
    ) -> tuple[BoolArray, BoolArray]:
        """Return the grid cells and the satellites of position `row` that touch the pixels `is_unseen`."""
        image, rows = is_unseen[None].astype(np.float32), slice(row, row + 1)
        (classes,), _, (satellites,) = resample_to_sky_grid(
            image, self.projection, self.camera_from_enu[rows], satellites_enu[rows], 1e-3, 1e-3
        )
        return classes == SkyClass.SKY, satellites > 0

    def _create_sampler(self, is_mask_video: bool, use_gpu: bool) -> SkySampler:
        segment: Callable[[ByteArray], FloatArray] = convert_mask_to_probability
        if not is_mask_video:
            with _MODEL_LOCK:
                segmenter = _load_cached_segmenter(self.settings, self.model_fingerprint, use_gpu)
                if use_gpu:
                    return _create_gpu_sampler(segmenter, self.projection)
            segment = segmenter.predict_sky_probability

        def sample_sky(rgb: ByteArray, rotation: FloatArray, satellites: FloatArray, *thresholds: float) -> SkySamples:
            probability = segment(rgb)
            return *resample_to_sky_grid(probability, self.projection, rotation, satellites, *thresholds), probability

        return sample_sky


def convert_mask_to_probability(rgb: ByteArray) -> FloatArray:
    """Return the sky probability of sky-mask frames of shape (..., 3), in which white is sky."""
    return np.multiply(rgb[..., 1], np.float32(1 / 255), dtype=np.float32)


@lru_cache(maxsize=2)
def _load_cached_segmenter(settings: SegmentationSettings, model_fingerprint: str, use_gpu: bool) -> Segmenter:
    """The fingerprint is part of the cache key, because the model file may be replaced while a worker runs."""
    device = "cpu"
    if use_gpu:
        import torch

        if torch.cuda.is_available():
            device = "cuda"
        else:
            _LOGGER.warning("This worker has the resource GPU, but torch finds no CUDA device; segmenting on the CPU.")
    segmenter = load_segmenter(settings.model, "torch" if use_gpu else settings.engine, settings.refinement, device)
    if (card := segmenter.card).fingerprint != model_fingerprint:
        raise RuntimeError(f"model {card.path} has fingerprint {card.fingerprint}, expected {model_fingerprint}")
    return segmenter


@lru_cache(maxsize=2)
def _create_gpu_sampler(segmenter: Segmenter, projection: ProjectionTable) -> SkySampler:
    """Cached, so that the tasks of a run reuse its CUDA streams and their memory."""
    from railsky.masking.imagery.gpu_resampling import GpuResampler  # CPU workers must not import torch

    return GpuResampler(segmenter, projection).extract_masks
