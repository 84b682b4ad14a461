"""Which source of masks a segment's rating rests on."""

from enum import StrEnum

import numpy as np
import pandas as pd

from railsky.core.arrays import BoolArray, IntArray


class EvidenceSource(StrEnum):
    """The values of the column `evidence`."""

    CAMERA = "camera"
    GEODATA = "geodata"
    BOTH = "both"


def find_geodata_positions(positions: pd.DataFrame) -> BoolArray:
    """Return which rows of `positions` have a mask from geodata."""
    if "evidence" not in positions:
        return np.zeros(len(positions), bool)
    return (positions["evidence"] == EvidenceSource.GEODATA).to_numpy(bool)


def compute_evidence_columns(
    is_geodata: BoolArray,
    is_filmed: BoolArray,
    segment: IntArray,
    row: IntArray,
    rating: np.ndarray,
    severity: IntArray,
) -> dict[str, pd.Series]:
    """Return `evidence`, and the rating by each source alone where both cover a segment.

    Args:
        is_geodata: Shape (position,).
        is_filmed: Shape (segment,); verified camera positions cover the segment without a gap.
        segment, row: The index pairs of the positions that count for each segment.
        rating: The names of the ratings, by severity.
        severity: Shape (position,).
    """
    worst = np.full((2, len(is_filmed)), -1)
    np.maximum.at(worst, (is_geodata[row].astype(int), segment), severity[row])
    has_camera, has_geodata = is_filmed & (worst[0] >= 0), (worst[1] >= 0) | is_geodata.all()
    is_both = has_camera & has_geodata
    evidence = np.select([is_both, has_geodata], [EvidenceSource.BOTH, EvidenceSource.GEODATA], EvidenceSource.CAMERA)
    return {
        "evidence": pd.Series(evidence, dtype="str"),
        "camera_rating": pd.Series(rating[worst[0]], dtype="str").where(is_both),
        "geodata_rating": pd.Series(rating[worst[1]], dtype="str").where(is_both),
    }
