"""Quality flags of real daylight photographs, for the false alarm test and benchmarks/image_quality.py."""

import cv2
import numpy as np

from railsky.core.quality_flags import QualityFlag
from railsky.masking.imagery.quality import STATISTICS, compute_image_statistics, detect_image_faults
from railsky.segmentation.segmenter import load_segmenter

OUTDOOR_SETS, ROOFED_SETS = ("fisheye", "cc0-outdoor", "cc0-open"), ("cc0-partly-roofed", "cc0-roofed")
_FRAMES_PER_PHOTO = 8  # more than the longest majority filter


def compute_photo_statistics(directory):
    """Return the image statistics, under the default model, of the fisheye photographs in `directory`."""
    segmenter, rows = load_segmenter(), []
    side_px = segmenter.card.size_px[0]
    valid = np.hypot(*np.indices((side_px, side_px)) - (side_px - 1) / 2) < 0.485 * side_px
    for path in sorted((directory / "images").iterdir()):
        rgb = cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), (side_px, side_px), interpolation=cv2.INTER_AREA)[None]
        rows.append(compute_image_statistics(rgb, segmenter.predict_sky_probability(rgb), valid))
    return np.concatenate(rows)


def detect_photo_flags(statistics):
    """Return the flags of each photograph in a run where each is in view for 8 m.

    The rest of that run has no saturated pixel, which makes the glare check as sensitive as it can be.
    """
    unsaturated = np.tile(statistics, (4, 1))
    unsaturated[:, STATISTICS.index("clipped")] = 0
    repeated = np.concatenate([statistics, unsaturated]).repeat(_FRAMES_PER_PHOTO, axis=0)
    frame = np.arange(len(repeated))
    distance_m, sun_deg = frame + 100.0 * (frame // _FRAMES_PER_PHOTO), np.full(len(frame), 40.0)
    flags = detect_image_faults(repeated, distance_m / 20, distance_m, sun_deg, np.zeros(len(frame), bool))
    flags = np.bitwise_or.reduce(flags.reshape(-1, _FRAMES_PER_PHOTO), axis=1)[: len(statistics)]
    return flags & ~np.uint16(QualityFlag.FROZEN)  # the repetition itself is a freeze
