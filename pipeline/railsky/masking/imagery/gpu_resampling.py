"""Inference and resampling to the sky grid on the GPU. masking/imagery/resampling.py is the CPU equivalent."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from railsky.camera.projection import BEHIND_VEHICLE, OUTSIDE_LENS, ProjectionTable
from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.segmentation.segmenter import Segmenter
from railsky.segmentation.torch_engine import TorchEngine
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT, compute_cell_directions_enu


class GpuResampler:
    """Thread-safe. Each call has its own CUDA stream, so that copies overlap with other calls' kernels."""

    def __init__(self, segmenter: Segmenter, projection: ProjectionTable) -> None:
        self._segmenter, self._projection = segmenter, projection
        self._engine = segmenter.engine if isinstance(segmenter.engine, TorchEngine) else None
        self._device = self._engine.device if self._engine else torch.device("cpu")
        self._on_gpu = self._device.type == "cuda"
        self._idle_streams: list[torch.cuda.Stream] = []
        self._cells_enu = self._upload(compute_cell_directions_enu().reshape(1, -1, 3), torch.float32)
        self._table_px = self._upload(projection.table_px, torch.float32).permute(2, 0, 1)[None].contiguous()
        self._vehicle = self._upload(projection.vehicle_mask, torch.bool) if projection.vehicle_mask.any() else None
        if self._on_gpu:
            torch.cuda.synchronize(self._device)

    @torch.inference_mode()
    def extract_masks(
        self,
        rgb: ByteArray,
        camera_from_enu: FloatArray,
        satellites_enu: FloatArray,
        sky_from: float,
        doubtful_from: float,
    ) -> tuple[ByteArray, BoolArray | None, FloatArray, FloatArray]:
        """Segment `rgb` (B, h, w, 3) and sample it along `camera_from_enu` (B, 3, 3).

        Returns the sky classes (B, row, column), the cells behind the vehicle (None without a vehicle mask), the
        probability at `satellites_enu` (B, satellite, 3), and the probability (B, h, w).
        """
        stream = self._acquire_stream()
        with torch.cuda.stream(stream) if stream else nullcontext():
            probability = self._predict(rgb)
            enu = torch.cat([self._cells_enu.expand(len(rgb), -1, -1), self._upload(satellites_enu, torch.float32)], 1)
            samples = self._sample(probability, enu @ self._upload(camera_from_enu, torch.float32).mT)
            cells, satellites = (
                samples[:, : ROW_COUNT * COLUMN_COUNT].reshape(-1, ROW_COUNT, COLUMN_COUNT),
                samples[:, ROW_COUNT * COLUMN_COUNT :],
            )
            # A sky class is the number of thresholds that a sample reaches.
            levels = (cells > OUTSIDE_LENS).byte() + (cells >= doubtful_from) + (cells >= sky_from)
            results = (levels, cells == BEHIND_VEHICLE, satellites.contiguous(), probability)
            fetched = [result.to("cpu", non_blocking=self._on_gpu).numpy() for result in results]
        if stream:
            stream.synchronize()
            self._idle_streams.append(stream)
        # The small results are kept for a whole chunk, which should not hold page-locked memory.
        behind = None if self._vehicle is None else fetched[1].copy()
        return fetched[0].copy(), behind, fetched[2].copy(), fetched[3]

    def _acquire_stream(self) -> torch.cuda.Stream | None:
        """Reuse an idle stream if there is one, because each stream has its own pool of device memory."""
        try:
            return self._idle_streams.pop()
        except IndexError:
            return torch.cuda.Stream(self._device) if self._on_gpu else None

    def _upload(self, array: np.ndarray, dtype: torch.dtype) -> Tensor:
        staged = torch.empty(array.shape, dtype=dtype, pin_memory=self._on_gpu)
        np.copyto(staged.numpy(), array)
        return staged.to(self._device, non_blocking=True)

    def _predict(self, rgb: ByteArray) -> Tensor:
        if self._engine is None or self._segmenter.crf:
            return self._upload(self._segmenter.predict_sky_probability(rgb), torch.float32)
        return self._engine.predict_on_device(self._upload(rgb, torch.uint8))

    def _sample(self, probability: Tensor, rays_camera: Tensor) -> Tensor:
        projection, (count, height_px, width_px) = self._projection, probability.shape
        z = rays_camera[..., 2]
        stereographic = (rays_camera[..., :2] / (projection.max_radius * (1 + z[..., None]))).nan_to_num(0, 0, 0)
        x_px, y_px = _sample_bilinear(self._table_px, stereographic[None])[0]
        left, top, right, bottom = projection.bounds_px
        seen = (z >= projection.min_z) & (x_px >= left) & (x_px <= right) & (y_px >= top) & (y_px <= bottom)
        x_px, y_px = x_px.nan_to_num().clamp(0, width_px - 1), y_px.nan_to_num().clamp(0, height_px - 1)
        grid = torch.stack([x_px * (2 / (width_px - 1)) - 1, y_px * (2 / (height_px - 1)) - 1], dim=-1)
        samples = _sample_bilinear(probability[:, None], grid[:, None]).view(count, -1)
        if self._vehicle is not None:
            samples.masked_fill_(self._vehicle[(y_px + 0.5).long(), (x_px + 0.5).long()], BEHIND_VEHICLE)
        return samples.masked_fill_(~seen, OUTSIDE_LENS)


def _sample_bilinear(values: Tensor, grid: Tensor) -> Tensor:
    """Sample `values` at `grid`, which runs from -1 at the centre of the first pixel to 1 at that of the last."""
    return functional.grid_sample(values, grid, padding_mode="border", align_corners=True)
