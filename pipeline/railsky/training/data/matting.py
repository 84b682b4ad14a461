"""Edge refinement of predicted masks by a local two-colour model."""

import cv2
import numpy as np

from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.training.data.samples import IGNORE, OBSTACLE, SKY

# Fractions of the image width: the radius of the colour estimates, and how far sky may grow and shrink.
_COLOUR_RADIUS, _MAX_GROWTH, _MAX_SHRINKAGE = 0.025, 0.05, 0.012
_MIN_CONTRAST_LEVELS, _ITERATIONS = 30, 2
_SKY_TOLERANCE = 0.4  # of the distance between the two colours
_MIN_PROBABILITY = 0.08
_MAX_OBSTACLE_PROBABILITIES = (0.02, 0.15)  # for sky-coloured and for other pixels; above it, they are ignored


def refine_mask(rgb: ByteArray, sky_probability: FloatArray) -> ByteArray:
    """Return a mask (h, w) of OBSTACLE, IGNORE and SKY whose edges follow the colours of `rgb` (h, w, 3).

    Near a predicted edge with enough contrast, each pixel takes the class whose local mean colour it has. A
    sky-coloured pixel that the network rejects may be a white wall, so it never becomes sky.
    """
    colours, predicted, width_px = rgb.astype(np.float32), sky_probability > 0.5, rgb.shape[1]
    band = _compute_distance_px(predicted) < _MAX_GROWTH * width_px
    band &= _compute_distance_px(~predicted) < _MAX_SHRINKAGE * width_px
    sky = predicted
    for _ in range(_ITERATIONS):
        sky_colour, obstacle_colour = (_compute_local_mean(colours, region) for region in (sky, ~sky))
        difference, offset = sky_colour - obstacle_colour, colours - sky_colour
        contrast = np.einsum("hwc,hwc->hw", difference, difference)
        decidable = band & (contrast > _MIN_CONTRAST_LEVELS**2)
        sky_coloured = decidable & (np.einsum("hwc,hwc->hw", offset, offset) < _SKY_TOLERANCE**2 * contrast)
        obstacle_coloured = decidable & (np.einsum("hwc,hwc->hw", offset, difference) < -0.5 * contrast)
        sky = predicted & ~obstacle_coloured | sky_coloured & (sky_probability > _MIN_PROBABILITY)
    uncertain = ~obstacle_coloured & (sky_probability > np.where(sky_coloured, *_MAX_OBSTACLE_PROBABILITIES))
    return np.select([sky, uncertain], [SKY, IGNORE], OBSTACLE).astype(np.uint8)


def _compute_distance_px(region: BoolArray) -> FloatArray:
    return np.asarray(cv2.distanceTransform((~region).astype(np.uint8), cv2.DIST_L2, 3), np.float32)


def _compute_local_mean(colours: FloatArray, region: BoolArray) -> FloatArray:
    """Normalised convolution over `region`. A wider kernel fills in where the narrow one has no support."""
    weighted = np.dstack([colours, np.ones(region.shape, np.float32)]) * region[..., None]
    side_px = 2 * round(_COLOUR_RADIUS * region.shape[1]) + 1
    sums = cv2.blur(weighted, (side_px,) * 2) + 0.02 * cv2.blur(weighted, (4 * side_px + 1,) * 2)
    return sums[..., :3] / np.maximum(sums[..., 3:], 1e-6)
