"""`railsky segment`: from image files to mask files."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from railsky.core.errors import ErrorCollector, InputError
from railsky.core.files import write_atomically
from railsky.segmentation.segmenter import load_segmenter
from railsky.segmentation.still_images import list_images, predict_image_probability, read_image


def segment(
    images: Sequence[str | Path], out: str | Path, model: str | Path = "default", crf: bool = False
) -> list[Path]:
    """Write `out/<stem>.png` for each file or directory entry in `images`: 255 for sky and 0 otherwise."""
    out = Path(out)
    sources = _map_masks_to_images([Path(image) for image in images], out)
    segmenter = load_segmenter(model, refinement="crf" if crf else "model")
    # Every image is read before any mask is written, so that invalid input leaves `out` unchanged.
    problems, masks, card = ErrorCollector(), {}, segmenter.card
    for mask, source in sources.items():
        with problems.collect():
            sky = (
                predict_image_probability(
                    read_image(source), segmenter.predict_sky_probability, card.view, card.size_px
                )
                > 0.5
            )
            masks[mask] = cv2.imencode(".png", sky * np.uint8(255))[1].tobytes()
    problems.raise_if_errors()
    try:
        out.mkdir(parents=True, exist_ok=True)
        for mask, png in masks.items():
            with write_atomically(mask) as scratch:
                scratch.write_bytes(png)
    except OSError as error:
        raise InputError(
            out, f"cannot be written ({error.strerror}).", "Choose another directory for --out."
        ) from error
    return list(masks)


def _map_masks_to_images(images: list[Path], out: Path) -> dict[Path, Path]:
    sources: dict[Path, Path] = {}
    for image in images:
        found = list_images(image) if image.is_dir() else [image]
        if not found:
            raise InputError(image, "contains no images.", "Give image files, or the directory that they are in.")
        for source in found:
            mask = out / f"{source.stem}.png"
            if mask.resolve() == source.resolve():
                raise InputError(source, "would be overwritten by its own mask.", "Choose another directory for --out.")
            if sources.setdefault(mask, source).resolve() != source.resolve():
                cause = f"and {sources[mask]} would both be written to {mask}."
                raise InputError(source, cause, "Rename one, or segment them into different directories.")
    return sources
