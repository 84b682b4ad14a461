"""Flags the frames of a run that are not valid evidence. Levels are grey levels; fractions are of the image."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation

from railsky.core.arrays import BoolArray, FloatArray
from railsky.core.quality_flags import QualityFlag
from railsky.masking.imagery.freeze_detection import detect_freezes
from railsky.masking.imagery.statistic_series import StatisticSeries, filter_majority, find_intervals
from railsky.masking.imagery.statistics import SKY_SKETCH, STATISTICS, compute_image_statistics

__all__ = ["STATISTICS", "compute_image_statistics", "detect_image_faults"]

# After sunset, lit walls can be brighter than the sky, however well the camera exposes.
_SUNSET_DEG = -0.83
_DAYLIGHT_LEVEL = 100  # any camera exposes some of a daytime sky above this
_MIN_SKY_LEVEL = 55  # 5 % of the luminance of a white sky
_MAX_PORTAL_SKY_FRACTION = 0.25  # upper limit a few metres inside a tunnel
_MIN_OBSTACLE = 0.01  # a region about 20° wide
_MIN_SKY_FRACTION = 0.05  # less cannot make a position suitable

_MAX_CLIPPED = 0.22  # above any halo of the sun
_MAX_HALO_FRACTION = 0.16  # exceeded by 0.5 % of daylight photographs
_VEILING_RATIO = 0.4  # of the darkest to the bright level
_MAX_CLIPPED_EXCESS = 0.1  # over the run's upper quartile
# Ratio of the darkest to the bright level. Shade and foliage are below 0.4 in clear air.
_FOG_RATIO = 0.55
_FEATURELESS_RATIO = 0.72  # the ratio of horizon to zenith under overcast is below this
_FOG_RADIUS_M = 40.0  # fog extends beyond the last obstacle that reveals it
_BLURRED_SHARPNESS, _CLEAN_SHARPNESS = 0.42, 0.55  # 1° of blur is below the first; a clean dome reaches the second
_MAX_BLUR_SKY = 0.85  # above this, only distant or leafless crowns may remain, which have soft edges
_MAX_UNCERTAIN = 0.25
_MAX_SKY_TINT = 0.1  # of the sky's level
_MIN_TINT_SUN_DEG = 10.0
_MAX_SKY_DIFFERENCE = 0.9
_OPEN_SKY_FRACTION = 0.55  # the sky above a skyline of 23°
_LATTICE_FRACTION = 0.15  # fraction of thin structures; edges of solid obstacles give half as much
_MIN_DIRT_FRACTION = 0.004
_DIRT_LENGTH_M = 30.0


def detect_image_faults(
    statistics: FloatArray,
    time_gps_s: FloatArray,
    distance_m: FloatArray,
    sun_elevation_deg: FloatArray,
    is_mask: BoolArray,
) -> NDArray[np.uint16]:
    """Return the `QualityFlag` bits of each position of one run. Unprocessed rows, which are NaN, get none.

    `statistics` has shape (position, len(STATISTICS)) and the other arrays (position,). `is_mask` marks the
    positions of sky-mask videos, to which only the freeze and confidence checks apply.
    """
    flags, rows = np.zeros(len(statistics), np.uint16), ~np.isnan(statistics[:, 0])
    if not rows.any():
        return flags
    series = StatisticSeries(statistics[rows].astype(np.float32), time_gps_s[rows], distance_m[rows])
    sun_deg, is_mask = sun_elevation_deg[rows], is_mask[rows]
    glare = _detect_glare(series)
    unlit, dark = _detect_darkness(series, glare)
    blank = (series["darkest"] > _FEATURELESS_RATIO * series["bright"]) & ~glare
    covered = (dark | blank) & (series["peak"] - series["darkest_inner"] < 20) & (series["sky"] < _MIN_SKY_FRACTION)
    covered &= dark | ~unlit
    camera_faults = {
        QualityFlag.NIGHT: (sun_deg < _SUNSET_DEG) | (dark & ~covered),
        QualityFlag.COVERED: covered,
        QualityFlag.GLARE: glare,
        QualityFlag.FOG: _detect_fog(series, blank) & ~(dark | covered | glare),
        QualityFlag.DIRT: (_detect_dirt(series) | _detect_blur(series)) & ~(blank | glare),
        QualityFlag.LOW_CONFIDENCE: _detect_false_sky(series, sun_deg),
    }
    detected = sum(np.where(mask & ~is_mask, flag.value, 0) for flag, mask in camera_faults.items())
    # Featureless frames are identical without being frozen.
    featureless = np.where(is_mask, series["sky"] == 0, unlit | blank | glare)
    detected |= np.where(detect_freezes(series, is_mask) & ~featureless, QualityFlag.FROZEN.value, 0)
    flags[rows] = detected | np.where(series["unsure"] > _MAX_UNCERTAIN, QualityFlag.LOW_CONFIDENCE.value, 0)
    return flags


def _detect_darkness(series: StatisticSeries, glare: BoolArray) -> tuple[BoolArray, BoolArray]:
    """Return the frames without daylight, and those too dark to be evidence.

    A dark tunnel is evidence. Unlike a covered lens, it is bounded by portals with a small area of bright sky.
    """
    unlit, has_sky = series["peak"] < _DAYLIGHT_LEVEL, series["sky"] >= _MIN_SKY_FRACTION
    dark = np.where(has_sky, series["sky_level"] < _MIN_SKY_LEVEL, unlit)
    for first, end in find_intervals(unlit):
        ends = [frame for frame in (first - 1, end) if 0 <= frame < len(series) and not glare[frame]]
        if ends and (series["sky"][ends] < _MAX_PORTAL_SKY_FRACTION).all():
            dark[first:end] = has_sky[first:end]
    return unlit, dark


def _detect_glare(series: StatisticSeries) -> BoolArray:
    """Return the frames whose saturated area could hide an obstacle."""
    clipped = series["clipped"]
    is_unusual = clipped > np.quantile(clipped, 0.75) + _MAX_CLIPPED_EXCESS
    # The sun's halo is unusual in a run that is mostly in shade, but it is limited in size and leaves shadows dark.
    exceeds_halo = (clipped > _MAX_HALO_FRACTION) | (series["darkest"] > _VEILING_RATIO * series["bright"])
    return (clipped > _MAX_CLIPPED) | (is_unusual & exceeds_halo)


def _detect_fog(series: StatisticSeries, blank: BoolArray) -> BoolArray:
    """Return low-contrast frames near faded obstacles or without a horizon. Overcast alone has low contrast too."""
    low_contrast = (series["darkest_inner"] > _FOG_RATIO * series["bright"]) & (series["bright"] >= _MIN_SKY_LEVEL)
    # A dark horizon indicates clear air, but it may be the rim of the lens.
    min_solid = np.where(series["darkest"] > _FOG_RATIO * series["bright"], _MIN_OBSTACLE, 5 * _MIN_OBSTACLE)
    evident = low_contrast & (blank | filter_majority(series["solid"] > min_solid, 3))
    nearby, fog = series.dilate_mask(evident, _FOG_RADIUS_M), np.zeros(len(series), bool)
    for first, end in find_intervals(low_contrast):
        fog[first:end] = nearby[first:end] & evident[first:end].any()
    return fog


def _detect_blur(series: StatisticSeries) -> BoolArray:
    """Return the frames blurred by water on the dome, in which girders and branches merge with the sky."""
    sharpness, has_sky = series["edge_sharpness"], series["sky"] >= _MIN_SKY_FRACTION
    is_testable = (series["sky"] < _MAX_BLUR_SKY) | (series["floating"] > _MIN_OBSTACLE)  # or spots on the dome
    blurred = filter_majority((sharpness < _BLURRED_SHARPNESS) & has_sky & is_testable, 5)
    return series.dilate_mask(blurred, _DIRT_LENGTH_M) & has_sky & ~(sharpness >= _CLEAN_SHARPNESS)


def _detect_dirt(series: StatisticSeries) -> BoolArray:
    """Return the frames with obstacles that are disconnected from the ground and static in the image."""
    floating, detected = series["floating"] > _MIN_DIRT_FRACTION, np.zeros(len(series), bool)
    centroid = np.stack([series["floating_x"], series["floating_y"]])
    displacement = np.hypot(*np.diff(centroid, prepend=centroid[:, :1]))
    for first, end in find_intervals(filter_majority(floating & (displacement < 0.01), 7)):
        spread = np.ptp(np.quantile(centroid[:, first:end], (0.25, 0.75), axis=1), axis=0).max()
        detected[first:end] = series.distance_m[end - 1] - series.distance_m[first] >= _DIRT_LENGTH_M and spread < 0.05
    # A spot that overlaps a passing obstacle appears connected to the ground.
    attached = series.dilate_mask(detected, _DIRT_LENGTH_M) & floating
    return detected | attached | _find_short_gaps(series, detected, 2 * _DIRT_LENGTH_M)


def _find_short_gaps(series: StatisticSeries, mask: BoolArray, max_length_m: float) -> BoolArray:
    """Return the gaps in `mask` that span at most `max_length_m`."""
    gaps = np.zeros(len(series), bool)
    for first, end in find_intervals(~mask):
        if first > 0 and end < len(series):
            gaps[first:end] = series.distance_m[end] - series.distance_m[first - 1] <= max_length_m
    return gaps


def _detect_false_sky(series: StatisticSeries, sun_elevation_deg: FloatArray) -> BoolArray:
    """Return the frames whose sky is yellow by day or has near-field motion, as a misclassified ceiling does."""
    is_tinted = (series["sky_tint"] > _MAX_SKY_TINT * series["sky_level"]) & (sun_elevation_deg > _MIN_TINT_SUN_DEG)
    difference = np.append(series.compute_differences(SKY_SKETCH), 0)
    # Over longer intervals, a curve rotates the clouds by as much.
    is_short_step = np.append((np.diff(series.time_gps_s) < 1) & (np.diff(series.distance_m) < 10), False)
    # A lattice or a bridge reveals different clouds in each frame, and is unsuitable in any case.
    is_open = (series["sky"] > _OPEN_SKY_FRACTION) & (1 - series["sky"] - series["solid"] < _LATTICE_FRACTION)
    is_moving = is_short_step & is_open & (difference > _MAX_SKY_DIFFERENCE) & (difference > series["sky_detail"])
    is_moving = binary_dilation(filter_majority(is_moving, 7), iterations=3)  # restores the filtered ends
    return (is_tinted | is_moving) & (series["sky"] >= _MIN_SKY_FRACTION)
