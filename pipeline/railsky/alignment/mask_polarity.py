"""Checks that white is sky in a sky-mask video: along a railway the zenith is open more often than the horizon."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from railsky.alignment.visual_odometry.stereographic import SIDE_PX, StereographicRemap, build_pixel_grid
from railsky.config.run_file import VideoConfig
from railsky.core.arrays import ByteArray, FloatArray
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError

POLARITY = "mask polarity"
ZENITH_FROM_DEG, HORIZON_BAND_DEG = 60, 6
_MIN_CONTRAST = 0.05  # between the white fractions of zenith and horizon
_MIN_VOTES = 3

Polarity = Literal["upright", "inverted", "undecided"]


def classify_polarity(zenith_white: FloatArray, horizon_white: FloatArray) -> Polarity:
    """Classify a video from the white fractions of zenith cap and horizon band, each of shape (frame,).

    Frames under a bridge vote for "inverted", so that result needs a large majority.
    """
    upright = np.count_nonzero((zenith_white > 0.5) & (zenith_white > horizon_white + _MIN_CONTRAST))
    inverted = np.count_nonzero((zenith_white < 0.5) & (horizon_white > zenith_white + _MIN_CONTRAST))
    if upright >= max(_MIN_VOTES, 2 * int(inverted)):
        return "upright"
    return "inverted" if inverted >= max(_MIN_VOTES, 2 * int(upright), len(zenith_white) / 4) else "undecided"


def check_polarity(
    config: VideoConfig, frames: Collection[ByteArray], remap: StereographicRemap, up_camera: FloatArray
) -> Finding:
    """Return the finding for the grey `frames` of a sky-mask video, as warped by `remap`.

    Raises:
        InputError: The video is inverted.
    """
    elevation_deg = np.degrees(np.arcsin(np.clip(remap.unproject(build_pixel_grid(SIDE_PX)) @ up_camera, -1, 1)))
    lowest_deg = max(0.0, np.percentile(elevation_deg[remap.valid], 2))
    regions = elevation_deg > ZENITH_FROM_DEG, elevation_deg < lowest_deg + HORIZON_BAND_DEG
    zenith_white, horizon_white = (
        np.array([np.sum(frame[region] > 127) for frame in frames]) / max(1, int(region.sum()))
        for region in (regions[0] & remap.valid, regions[1] & remap.valid)
    )
    polarity = classify_polarity(zenith_white, horizon_white)
    if polarity == "inverted":
        raise InputError(
            config.file,
            "is an inverted sky mask: in most frames the zenith is black and the horizon is white.",
            "Sky must be white. Invert the video, for example with: ffmpeg -i INPUT -vf negate OUTPUT\n"
            "If most of the run really is under a roof, set alignment = false in [checks].",
        )
    if polarity == "upright":
        return Finding(POLARITY, "passed", f"White is sky in {config.file.name}.")
    fix = "Frames with an open zenith above a visible skyline would verify it."
    return Finding(POLARITY, "no evidence", f"{config.file.name} could be inverted. {fix}")
