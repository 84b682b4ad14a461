"""Counts the real daylight photographs that each image quality check flags, under the default model.

Usage: python benchmarks/image_quality.py DIRECTORY

DIRECTORY holds one subdirectory per image set.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from photo_samples import OUTDOOR_SETS, ROOFED_SETS, compute_photo_statistics, detect_photo_flags
from railsky.core.quality_flags import QualityFlag

CHECKS = ("NIGHT", "COVERED", "GLARE", "FOG", "DIRT", "LOW_CONFIDENCE")


def main(directory: str) -> None:
    counts = {}
    for name in (*OUTDOOR_SETS, *ROOFED_SETS):
        flags = detect_photo_flags(compute_photo_statistics(Path(directory, name)))
        counts[name] = {"photographs": len(flags)} | {c: np.count_nonzero(flags & QualityFlag[c]) for c in CHECKS}
    print(pd.DataFrame(counts).T.to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
