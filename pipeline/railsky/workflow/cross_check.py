"""Lists where a camera and geodata rate the same segment differently, with the likely cause."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from railsky.alignment.geodata_check import MaskIndex
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.rating.disagreement import explain_disagreement
from railsky.rating.segments.evidence import EvidenceSource
from railsky.store.run import StoredRun

_BATCH_SEGMENTS = 256


def explain_disagreements(segments: pd.DataFrame, positions: pd.DataFrame, runs: Sequence[StoredRun]) -> pd.Series:
    """Return the `disagreement_cause` of `segments`, from both sources' masks at each one's worst position.

    `positions` is the table of all `runs`, in their order, with `lat_deg` and `lon_deg`.
    """
    causes = pd.Series(None, segments.index, dtype="str")
    differs = (segments["evidence"] == EvidenceSource.BOTH) & (segments["camera_rating"] != segments["geodata_rating"])
    if not differs.any():
        return causes
    boundaries = np.cumsum([run.position_count for run in runs])[:-1]
    sources = []
    for source in (EvidenceSource.CAMERA, EvidenceSource.GEODATA):
        is_selected = (positions["valid"] & (positions["evidence"] == source)).to_numpy()
        sources.append((MaskIndex(runs, np.split(is_selected, boundaries)), positions["date"].to_numpy()[is_selected]))
    for start in range(0, differs.sum(), _BATCH_SEGMENTS):
        labels = segments.index[differs][start : start + _BATCH_SEGMENTS]
        worst = positions.iloc[segments.loc[labels, "worst_position"].to_numpy(int)]
        ecef_m = convert_geodetic_to_ecef(worst["lat_deg"], worst["lon_deg"])
        nearest = [(index, dates, index.tree.query(ecef_m)[1]) for index, dates in sources]
        camera, geodata = (index.read_masks(rows) for index, _, rows in nearest)
        camera_dates, geodata_dates = (dates[rows] for _, dates, rows in nearest)
        causes[labels] = list(map(explain_disagreement, camera, geodata, camera_dates >= geodata_dates, strict=True))
    return causes
