"""ADE20K (Zhou et al.), as the scene parsing benchmark or as the full release. Only images with sky are taken."""

from pathlib import Path

import cv2
import numpy as np

from railsky.core.arrays import ByteArray, IntArray
from railsky.segmentation.still_images import read_image
from railsky.training.data.samples import IGNORE, OBSTACLE, SKY, Sample
from railsky.training.recipe import Split

_BENCHMARK_SKY, _RELEASE_SKY = 3, 2420
_DIRECTORIES = {"all": ("training", "validation"), "train": ("training",), "validation": ("validation",)}
_PAPER_COUNTS = {"training": 8240, "validation": 800}


def is_ade20k(directory: Path) -> bool:
    """Return whether `directory` has either of ADE20K's layouts."""
    return any((directory / "images" / inner / part).is_dir() for inner in ("", "ADE") for part in _PAPER_COUNTS)


def list_samples(directory: Path, split: Split) -> list[Sample]:
    """As in Böker et al., a random 8,240 for training and 800 for validation."""
    samples = []
    for part in _DIRECTORIES.get(split, ()):
        images = sorted(path for inner in ("", "ADE") for path in (directory / "images" / inner / part).rglob("*.jpg"))
        found = (_sample(directory / "annotations" / part, image) for image in images)
        with_sky = [sample for sample in found if (sample.read_mask(sample.mask) == SKY).any()]
        chosen = np.random.default_rng(0).permutation(len(with_sky))[: _PAPER_COUNTS[part]]
        samples += [with_sky[index] for index in sorted(chosen)]
    return samples


def _sample(annotations: Path, image: Path) -> Sample:
    if annotations.is_dir():
        return Sample(image.stem, image, annotations / f"{image.stem}.png", _read_benchmark_mask)
    return Sample(image.stem, image, image.with_name(f"{image.stem}_seg.png"), _read_release_mask)


def _read_benchmark_mask(path: Path) -> ByteArray:
    return _convert_classes(read_image(path, cv2.IMREAD_GRAYSCALE), _BENCHMARK_SKY)


def _read_release_mask(path: Path) -> ByteArray:
    colours = read_image(path).astype(np.int32)
    return _convert_classes(colours[..., 0] // 10 * 256 + colours[..., 1], _RELEASE_SKY)


def _convert_classes(classes: IntArray, sky_class: int) -> ByteArray:
    """Class 0 is unlabelled."""
    return np.select([classes == sky_class, classes == 0], [SKY, IGNORE], OBSTACLE).astype(np.uint8)
