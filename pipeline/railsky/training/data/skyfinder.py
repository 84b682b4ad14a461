"""SkyFinder (Mihail et al.): a directory of images and one mask for each webcam, and a table of the weather."""

import csv
import io
from pathlib import Path

import cv2
import numpy as np

from railsky.core.errors import InputError
from railsky.core.files import read_text
from railsky.segmentation.still_images import read_image
from railsky.training.data.samples import Sample
from railsky.training.recipe import Split

_TABLE, _MASKS = "complete_table_with_mcr.csv", "skyfinder_masks"
# The filters of Böker et al.
_WEATHER = {"clear", "partly cloudy", "scattered clouds", "overcast", "mostly cloudy"}
_DARKEST_UPPER_HALF = 0.3


def is_skyfinder(directory: Path) -> bool:
    """Return whether `directory` has SkyFinder's layout."""
    return (directory / _TABLE).is_file() or (directory / _MASKS).is_dir()


def list_samples(directory: Path, split: Split) -> list[Sample]:
    """Daylight images in dry weather. Three cameras in five train, one validates and one tests."""
    rows = csv.DictReader(io.StringIO(read_text(directory / _TABLE, limit_mb=500)))
    if missing := {"Filename", "CamId", "Conds"} - set(rows.fieldnames or ()):
        raise InputError(
            directory / _TABLE, f"lacks {', '.join(sorted(missing))}.", "Use the table as it is distributed."
        )
    dry = {(row["CamId"], row["Filename"]) for row in rows if (row["Conds"] or "").strip().lower() in _WEATHER}
    masks = {path.stem: path for path in sorted(directory.rglob(f"{_MASKS}/*.png"))}
    splits = ("train", "validation", "train", "test", "train")
    cameras = {camera for index, camera in enumerate(masks) if split in ("all", splits[index % len(splits)])}
    # Each camera's archive unpacks to a directory of its number, at whatever depth.
    images = (path for path in sorted(directory.rglob("*.jpg")) if path.parent.name in cameras)
    return [
        Sample(f"{image.parent.name}_{image.stem}", image, masks[image.parent.name])
        for image in images
        if (image.parent.name, image.name) in dry and _is_daylight(image, masks[image.parent.name])
    ]


def _is_daylight(image: Path, mask: Path) -> bool:
    """Also False for the corrupt and resized images in the archives."""
    try:
        grey = read_image(image, cv2.IMREAD_GRAYSCALE)
    except InputError:
        return False
    bright = np.mean(grey[: len(grey) // 2]) >= _DARKEST_UPPER_HALF * 255
    return bool(bright) and grey.shape == read_image(mask, cv2.IMREAD_GRAYSCALE).shape
