"""Limits OpenCV's process-wide thread count for the duration of a call."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import cv2

_LOCK = Lock()
_saved_thread_counts: list[int] = []  # one entry for each active call; the first is the caller's setting


@contextmanager
def limit_opencv_threads() -> Iterator[None]:
    """Run OpenCV on one thread, which is faster on small images. The last concurrent call restores the setting."""
    with _LOCK:
        _saved_thread_counts.append(cv2.getNumThreads())
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _LOCK:
            cv2.setNumThreads(_saved_thread_counts.pop())
