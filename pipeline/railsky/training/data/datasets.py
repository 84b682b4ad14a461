"""Listing the images of a data set."""

import zlib
from pathlib import Path

from railsky.core.errors import InputError
from railsky.segmentation.still_images import list_images
from railsky.training.data import ade20k, skyfinder
from railsky.training.data.samples import Sample
from railsky.training.recipe import Split

_LOCATION_FOLDS, _TEST_FOLD = 5, 2


def list_samples(directory: Path, split: Split = "all", names: tuple[str, str] | None = None) -> list[Sample]:
    """List the labelled images of a data set, whose layout is detected. `names` is an inclusive range of stems."""
    if skyfinder.is_skyfinder(directory):
        samples = skyfinder.list_samples(directory, split)
    elif ade20k.is_ade20k(directory):
        samples = ade20k.list_samples(directory, split)
    elif (directory / "images").is_dir() and (directory / "masks").is_dir():
        masks = {path.stem: path for path in list_images(directory / "masks")}
        samples = []
        for image in select_images(directory, split):
            if image.stem not in masks:
                raise InputError(image, "has no mask.", f"Add masks/{image.stem}.png, or remove the image.")
            samples.append(Sample(image.stem, image, masks[image.stem]))
    else:
        fix = "Give a directory with images/NAME.jpg and masks/NAME.png, or ADE20K, or SkyFinder (to train: --data)."
        raise InputError(directory, "is not a data set.", fix)
    samples = [sample for sample in samples if names is None or names[0] <= sample.name <= names[1]]
    if not samples:
        within = f" named from {names[0]} to {names[1]}" if names else ""
        raise InputError(directory, f'has no images{within} in the split "{split}".', "Add images, or select others.")
    return samples


def select_images(directory: Path, split: Split) -> list[Path]:
    """List the files of `directory`/images that belong to `split`.

    Neighbouring frames show the same location, so a split is never random: it is a range of names, or a set of
    locations, where a location is the part of a name before its first underscore.
    """
    images = list_images(directory / "images")
    if split.endswith("-locations"):
        folds = [zlib.crc32(image.stem.partition("_")[0].encode()) % _LOCATION_FOLDS for image in images]
        return [x for x, fold in zip(images, folds, strict=True) if (fold == _TEST_FOLD) == (split == "test-locations")]
    train_count = len(images) - max(len(images) // 6, 1)
    return {"all": images, "train": images[:train_count], "validation": images[train_count:], "test": []}[split]
