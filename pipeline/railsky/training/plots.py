"""The plots of an evaluation, as PNG bytes."""

import io
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from matplotlib.figure import Figure

from railsky.core.arrays import ByteArray, FloatArray
from railsky.training.data.samples import OBSTACLE, SKY, Sample
from railsky.training.metrics import CONFIDENCE_BINS, LogitHistogram

_FALSE_SKY_RGB, _MISSED_SKY_RGB = (230, 30, 30), (0, 110, 255)


def plot_worst_images(samples: Sequence[Sample], predict: Callable[[ByteArray], FloatArray]) -> bytes:
    """Plot each image beside its error map."""
    rows = (len(samples) + 1) // 2
    figure = Figure(figsize=(16, 4.2 * rows + 0.4), layout="constrained")
    figure.suptitle("Red: an obstacle called sky. Blue: sky called an obstacle.")
    for index, sample in enumerate(samples):
        rgb, mask = sample.read()
        sky, errors = predict(rgb) > 0.5, np.repeat(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None], 3, axis=2)
        errors[sky & (mask == OBSTACLE)], errors[~sky & (mask == SKY)] = _FALSE_SKY_RGB, _MISSED_SKY_RGB
        pair = np.hstack([rgb, errors])
        axes = figure.add_subplot(rows, 2, index + 1)
        axes.imshow(
            cv2.resize(pair, None, fx=800 / pair.shape[1], fy=800 / pair.shape[1], interpolation=cv2.INTER_AREA)
        )
        axes.set_title(sample.name, parse_math=False)
        axes.set_axis_off()
    return _encode_png(figure)


def plot_reliability(histogram: LogitHistogram) -> bytes:
    """Plot accuracy and pixel count against confidence."""
    pixels, confidence, accuracy = (
        values[histogram.compute_reliability()[0] > 0] for values in histogram.compute_reliability()
    )
    figure = Figure(figsize=(5, 6.5), layout="constrained")
    above, below = figure.subplots(2, 1, sharex=True, height_ratios=(3, 1))
    above.plot((0.5, 1), (0.5, 1), color="grey", linestyle="--", label="perfectly calibrated")
    above.plot(confidence, accuracy, marker="o", label="this model")
    above.set(
        title=f"Expected calibration error {histogram.compute_calibration_error():.4f}", ylabel="share of pixels right"
    )
    above.legend()
    below.bar(confidence, pixels / pixels.sum(), width=0.3 / CONFIDENCE_BINS, log=True)
    below.set(xlabel="confidence", ylabel="share of pixels")
    return _encode_png(figure)


def _encode_png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=100)
    return stream.getvalue()
