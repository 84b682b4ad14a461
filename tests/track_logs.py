"""The real train logs of the public test data, as paths and their reference routes."""

import json

import numpy as np
import pandas as pd
from pyproj import Geod

from railsky.trajectory.run_path import RunPath


def get_brussels_network_path(shared):
    return shared / "data/rail/brussels-airport/network_airport.geojson.gz"


def read_reference_tracks(shared, log_id):
    answer = next((shared / "data/rail/brussels-airport/answers").glob(f"log_{log_id}_*"))
    return {feature["properties"]["netelement_id"] for feature in json.loads(answer.read_text())["features"]}


def build_path_from_fixes(name, lat_deg, lon_deg):
    """Resample fixes to 1 m. All are marked as trusted, so the matcher has to reject the outliers itself."""
    logged_m = np.append(0, np.cumsum(Geod(ellps="WGS84").line_lengths(lon_deg, lat_deg)))
    distance_m = np.arange(0, logged_m[-1], 1.0)
    lat_deg, lon_deg = np.interp(distance_m, logged_m, lat_deg), np.interp(distance_m, logged_m, lon_deg)
    return RunPath(
        name,
        distance_m,
        lat_deg,
        lon_deg,
        distance_m / 20,
        np.zeros(len(distance_m), int),
        distance_m >= 0,
        np.full(len(distance_m), np.nan),
    )


def read_brussels_path(shared, log_id):
    log = pd.read_csv(next((shared / "data/pose/train-brussels").glob(f"log_{log_id}_*")))
    return build_path_from_fixes(str(log_id), log.latitude.to_numpy(), log.longitude.to_numpy())
