"""Conservative resampling of quality values, such as standard deviations."""

import numpy as np

from railsky.core.arrays import FloatArray

MAX_GAP_S = 1.05  # a 1 Hz log with a little jitter has no gaps


def resample_maximum(
    time_s: FloatArray, sample_time_s: FloatArray, samples: FloatArray, max_gap_s: float = MAX_GAP_S
) -> FloatArray:
    """Return the larger of the two samples around each of `time_s`, or the sample at exactly that time.

    NaN samples are skipped. The result is NaN where the two are more than `max_gap_s` apart, and further than
    `max_gap_s` before the first or after the last sample.
    """
    valid = np.flatnonzero(np.isfinite(sample_time_s) & ~np.isnan(samples))
    if not len(valid):
        return np.full(len(time_s), np.nan)
    valid = valid[np.argsort(sample_time_s[valid], kind="stable")]
    sample_time_s, samples = sample_time_s[valid], samples[valid]
    before = np.maximum(np.searchsorted(sample_time_s, time_s, "right") - 1, 0)
    after = np.minimum(np.searchsorted(sample_time_s, time_s), len(valid) - 1)
    gap_s = np.maximum(sample_time_s[after], time_s) - np.minimum(sample_time_s[before], time_s)
    return np.where(gap_s <= max_gap_s, np.maximum(samples[before], samples[after]), np.nan)
