"""The centreline of a simulated run, as GeoJSON."""

from typing import Any

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.simulation.drive import Drive
from railsky.simulation.spec import DoubleTrack

_VERTEX_SPACING_M = 5.0


def build_centreline(drive: Drive, from_m: float, to_m: float, layout: DoubleTrack | None) -> dict[str, Any]:
    """Return the tracks from `from_m` to `to_m` along `drive`: those of `layout`, or else one under the train."""
    along_m = np.arange(from_m, to_m + _VERTEX_SPACING_M, _VERTEX_SPACING_M)
    if layout is None:
        features = [_build_feature(drive, along_m, np.zeros(1), 0.0, track_id="simulated")]
    else:
        start_m, end_m = layout.crossover_m
        progress = np.clip((along_m - start_m) / (end_m - start_m), 0, 1)
        shift_m = layout.spacing_m * (progress - np.sin(2 * np.pi * progress) / (2 * np.pi))
        # Staggered against the vertices of the tracks, because each shared vertex would be a junction.
        staggered_m = along_m + _VERTEX_SPACING_M / 2
        crossover_m = np.r_[start_m, staggered_m[(start_m < staggered_m) & (staggered_m < end_m)], end_m]
        tracks = {
            "1": (along_m, -shift_m),
            "X1": (crossover_m, np.zeros(1)),
            "2": (along_m, layout.spacing_m - shift_m),
        }
        features = [
            _build_feature(drive, *vertices, layout.start_km, line_id=layout.line_id, track_id=name, line_speed_kmh=kmh)
            for (name, vertices), kmh in zip(tracks.items(), layout.line_speeds_kmh, strict=True)
        ]
    return {"type": "FeatureCollection", "features": features}


def _build_feature(
    drive: Drive, along_m: FloatArray, right_m: FloatArray, start_km: float, **properties: str | float
) -> dict[str, Any]:
    lat_deg, lon_deg = drive.convert_to_geodetic(drive.line.compute_points_enu_m(along_m, right_m))
    geometry = {"type": "LineString", "coordinates": np.column_stack([lon_deg, lat_deg]).round(8).tolist()}
    km_from, km_to = (start_km + along_m[[0, -1]] / 1000).round(3).tolist()
    return {"type": "Feature", "properties": properties | {"km_from": km_from, "km_to": km_to}, "geometry": geometry}
