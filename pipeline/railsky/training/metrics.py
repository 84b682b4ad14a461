"""Accuracy and calibration, all from one histogram of logits for each true class."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit, logit

from railsky.core.arrays import ByteArray, FloatArray, IntArray
from railsky.training.data.samples import IGNORE, SKY

_STEP, _HALF_BIN_COUNT = 0.02, 800  # logits from -16 to 16
_LOGITS = (np.arange(2 * _HALF_BIN_COUNT) - _HALF_BIN_COUNT + 0.5) * _STEP
CONFIDENCE_BINS = 10


@dataclass(frozen=True)
class Scores:
    """Over all labelled pixels together, with sky above a probability of 0.5. NaN where a class does not occur."""

    mean_iou: float
    sky_iou: float
    pixel_accuracy: float
    false_sky: float  # the share of obstacle pixels called sky
    missed_sky: float
    calibration_error: float


@dataclass(frozen=True, eq=False)
class LogitHistogram:
    counts: IntArray = field(default_factory=lambda: np.zeros((2, 2 * _HALF_BIN_COUNT), np.int64))  # obstacle, then sky

    @classmethod
    def from_prediction(cls, sky_probability: FloatArray, mask: ByteArray) -> LogitHistogram:
        """Count the logits of `sky_probability` by the class in `mask`, which has the same shape."""
        labelled = mask != IGNORE
        logits = logit(sky_probability[labelled].clip(0, 1))  # resizing can round above 1
        bins = np.clip(np.ceil(logits / _STEP) + _HALF_BIN_COUNT - 1, 0, 2 * _HALF_BIN_COUNT - 1)
        cells = bins.astype(np.intp) + 2 * _HALF_BIN_COUNT * (mask[labelled] == SKY)
        return cls(np.bincount(cells, minlength=4 * _HALF_BIN_COUNT).reshape(2, -1))

    def __add__(self, other: LogitHistogram) -> LogitHistogram:
        return LogitHistogram(self.counts + other.counts)

    def compute_scores(self) -> Scores:
        """Compute the metrics at a probability threshold of 0.5."""
        (obstacle, false_sky), (missed_sky, sky) = self.counts.reshape(2, 2, _HALF_BIN_COUNT).sum(axis=2)
        wrong = false_sky + missed_sky
        ious = [_divide(right, right + wrong) for right in (sky, obstacle) if right + wrong]
        return Scores(
            mean_iou=_divide(sum(ious), len(ious)),
            sky_iou=_divide(sky, sky + wrong),
            pixel_accuracy=_divide(sky + obstacle, int(self.counts.sum())),
            false_sky=_divide(false_sky, false_sky + obstacle),
            missed_sky=_divide(missed_sky, missed_sky + sky),
            calibration_error=self.compute_calibration_error(),
        )

    def compute_reliability(self, temperature: float = 1.0) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the pixel count, mean confidence and accuracy of equal bins of confidence from 0.5 to 1."""
        confidence = expit(np.abs(_LOGITS) / temperature)
        bins = np.minimum(((confidence - 0.5) * 2 * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
        total, right = self.counts.sum(axis=0), np.where(_LOGITS > 0, self.counts[1], self.counts[0])
        pixels, confidence_sum, correct = (
            np.bincount(bins, x, CONFIDENCE_BINS) for x in (total, total * confidence, right)
        )
        return pixels.astype(float), confidence_sum / np.maximum(pixels, 1), correct / np.maximum(pixels, 1)

    def compute_calibration_error(self, temperature: float = 1.0) -> float:
        """Return the expected calibration error (Guo et al., 2017)."""
        pixels, confidence, accuracy = self.compute_reliability(temperature)
        return _divide(float(pixels @ np.abs(confidence - accuracy)), float(pixels.sum()))

    def fit_temperature(self) -> float:
        """Return the divisor of the logits that maximises the likelihood of the labels."""

        def compute_nll(temperature: float) -> float:
            return -float(np.sum(self.counts * log_expit(np.stack([-_LOGITS, _LOGITS]) / temperature)))

        return float(minimize_scalar(compute_nll, bounds=(0.2, 10), method="bounded").x)


def _divide(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")
