"""Unsupervised segmenters, standing in for the baselines of Böker et al."""

from collections.abc import Callable

import cv2
import numpy as np

from railsky.core.arrays import BoolArray, ByteArray


def segment_by_otsu(rgb: ByteArray, inside: BoolArray) -> BoolArray:
    """Return the mask (h, w) of the pixels within `inside` whose blue level exceeds Otsu's threshold."""
    blue = rgb[..., 2]
    threshold, _ = cv2.threshold(blue[inside], 0, 255, cv2.THRESH_OTSU)
    return inside & (blue > threshold)


def segment_by_k_means(rgb: ByteArray, inside: BoolArray) -> BoolArray:
    """Return the mask (h, w) of the bluer of two colour clusters, initialised deterministically from `otsu`."""
    colours = rgb[inside].astype(np.float32)
    start = segment_by_otsu(rgb, inside)[inside].astype(np.int32)[:, None]
    stop = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 20, 0.5)
    _, labels, centres = cv2.kmeans(colours, 2, start, stop, 1, cv2.KMEANS_USE_INITIAL_LABELS)
    sky = np.zeros_like(inside)
    sky[inside] = labels.ravel() == centres[:, 2].argmax()
    return sky


BASELINES: dict[str, Callable[[ByteArray, BoolArray], BoolArray]] = {
    "otsu": segment_by_otsu,
    "k-means": segment_by_k_means,
}
