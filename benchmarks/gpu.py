"""Frames a second from decoded images in host memory to sky masks in host memory, on one GPU.

Needs only torch, timm, NumPy, OpenCV and safetensors, and runs from a checkout without installing it:

    PYTHONPATH=pipeline python benchmarks/gpu.py [--model M] [--images DIR]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch

from railsky.camera.projection import ProjectionTable
from railsky.core.arrays import ByteArray
from railsky.masking.imagery.gpu_resampling import GpuResampler
from railsky.segmentation.segmenter import load_segmenter
from railsky.segmentation.still_images import crop_and_resize, find_lens_circle, list_images, read_image

TARGET_FPS = 5000
SATELLITES = 64


def make_equidistant_projection(size_px: tuple[int, int]) -> ProjectionTable:
    """A 180 degree lens that fills the image."""
    stereographic = np.stack(np.meshgrid(*[np.linspace(-1, 1, 128)] * 2), axis=-1)
    radius = np.linalg.norm(stereographic, axis=-1, keepdims=True)
    table_px = (stereographic / radius * np.arctan(radius) * 4 / np.pi + 1) * size_px / 2 - 0.5
    bounds_px = (-0.5, -0.5, size_px[0] - 0.5, size_px[1] - 0.5)
    return ProjectionTable(table_px.astype(np.float32), 1.0, 0.0, bounds_px, np.zeros(size_px[::-1], bool))


def draw_image(rng: np.random.Generator, size_px: tuple[int, int]) -> ByteArray:
    """A rough skyline around a blue sky; the speed does not depend on what an image shows."""
    walls = cv2.resize(rng.integers(20, 140, (48, 48, 3), np.uint8), size_px, interpolation=cv2.INTER_NEAREST)
    azimuth_rad = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    skyline = np.column_stack([np.cos(azimuth_rad), np.sin(azimuth_rad)]) * rng.uniform(0.4, 0.95, (16, 1))
    return cv2.fillPoly(walls, [((skyline + 1) * size_px / 2).astype(np.int32)], (130, 170, 235), cv2.LINE_AA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=Path, help="a directory of fisheye photographs, in place of drawn ones")
    parser.add_argument("--batches", type=int, nargs="+", default=[32, 64, 128])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--frames", type=int, default=8192)
    options = parser.parse_args()

    segmenter, rng = load_segmenter(options.model, "torch", device=options.device), np.random.default_rng(0)
    size_px, count = segmenter.card.size_px, max(options.batches)
    if options.images:
        photographs = map(read_image, list_images(options.images)[-count:])
        images = [crop_and_resize(rgb, find_lens_circle(rgb), size_px) for rgb in photographs]
    else:
        images = [draw_image(rng, size_px) for _ in range(count)]
    rgb = np.stack([images[index % len(images)] for index in range(count)])
    rotations = np.array([cv2.Rodrigues(vector)[0] for vector in rng.normal(0, (0.03, 0.03, 2), (count, 3))])
    satellites_enu = rng.normal(size=(count, SATELLITES, 3))
    satellites_enu /= np.linalg.norm(satellites_enu, axis=-1, keepdims=True)

    def extract_masks(resampler: GpuResampler, batch: int) -> ByteArray:
        return resampler.extract_masks(rgb[:batch], rotations[:batch], satellites_enu[:batch], 0.8, 0.5)[0]

    resampler = GpuResampler(segmenter, make_equidistant_projection(size_px))
    print(
        torch.cuda.get_device_name(options.device) if options.device != "cpu" else "CPU", f"torch {torch.__version__}"
    )
    for batch in options.batches:
        for threads in options.threads:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(extract_masks, [resampler] * 4 * threads, [batch] * 4 * threads))
                calls, start_s = max(options.frames // batch, 1), time.perf_counter()
                list(pool.map(extract_masks, [resampler] * calls, [batch] * calls))
                fps = calls * batch / (time.perf_counter() - start_s)
            print(f"batch {batch:4}, {threads} threads: {fps:7.0f} frames a second (target {TARGET_FPS})")

    reference = GpuResampler(load_segmenter(options.model, "torch"), make_equidistant_projection(size_px))
    batch = min(options.batches)
    differing = np.mean(extract_masks(resampler, batch) != extract_masks(reference, batch))
    print(f"cells whose level differs from single precision on the CPU: {differing:.4%}")


if __name__ == "__main__":
    main()
