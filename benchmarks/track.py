"""Speed of map matching and placement, and the rate of wrong-track matches.

python benchmarks/track.py [OPENSTREETMAP_EXTRACT]
"""

import sys
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import Proj
from scipy.ndimage import gaussian_filter1d

from railsky.config.recipe import load_recipe
from railsky.geodesy.wgs84 import compute_enu_from_ecef
from railsky.placement.assessment import RunPath, assess_track
from railsky.readers.track.network_files import read_network
from railsky.track.linear_referencing.polylines import convert_ecef_to_lon_lat
from railsky.track.network import Network
from railsky.track.topology.junctions import Junctions, find_junctions

PLANE = Proj(proj="aeqd", lat_0=50, lon_0=10, ellps="WGS84")


def build_path(lon_deg: np.ndarray, lat_deg: np.ndarray, sigma_m: float = 0.05) -> RunPath:
    distance_m = np.arange(len(lon_deg), dtype=float)
    return RunPath(
        "run",
        distance_m,
        lat_deg,
        lon_deg,
        distance_m / 40,
        np.zeros(len(lon_deg), int),
        distance_m >= 0,
        np.full(len(distance_m), sigma_m),
    )


def generate_positions(path: RunPath, rng: np.random.Generator) -> pd.DataFrame:
    count = len(path.distance_m)
    availability = np.repeat(rng.choice([1, 0.97, 0.2], count // 100 + 1, p=[0.85, 0.05, 0.1]), 100)[:count]
    metrics = ("n_los", "n_nlos", "pdop", "hdop", "los_min", "los_median", "pdop_p95", "protection_level_p95_m")
    return pd.DataFrame(
        {
            "run": path.name,
            "time_utc": pd.Timestamp("2024-05-01", tz="UTC"),
            "distance_m": path.distance_m,
            "lat_deg": path.lat_deg,
            "lon_deg": path.lon_deg,
            "reach_m": 4.0,
            "valid": rng.random(count) < 0.9,
            "unseen": False,
            "reason": "trees",
            **dict.fromkeys(("availability", "worst_day_availability", "sky_fraction"), availability),
            "n_sbas": 2.0,
            **dict.fromkeys(metrics, 2.0),
        }
    )


def write_double_track(path: Path, lines: int, rng: np.random.Generator) -> None:
    """Write lines of 1,000 km in randomly oriented pieces of 500 m, with a crossover every 5 km."""
    east_m = np.arange(0, 1_000_000, 500.0)[:, None] + np.linspace(0, 500, 11)
    pieces = [
        np.stack([east_m, compute_curve_m(east_m) + 20_000 * line + offset_m], axis=-1)
        for line in range(lines)
        for offset_m in (0, 4)
    ]
    crossing_m = east_m[::10, :1] + np.linspace(0, 100, 11)
    corners_m = np.concatenate(
        [*pieces, np.stack([crossing_m, compute_curve_m(crossing_m) + np.linspace(0, 4, 11)], axis=-1)]
    )
    corners_m = np.where(rng.random((len(corners_m), 1, 1)) < 0.5, corners_m, corners_m[:, ::-1])
    gpd.GeoSeries(shapely.linestrings(corners_m), crs=PLANE.crs).to_crs(4326).to_file(path)


def compute_curve_m(east_m: np.ndarray) -> np.ndarray:
    return 300 * np.sin(east_m / 2000)


def measure_speed() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        write_double_track(Path(directory, "network.gpkg"), 25, rng)
        start = time.process_time()
        network = read_network(Path(directory, "network.gpkg"))
    network_km = network.lines.end_m.sum() / 1000
    print(f"read {network_km:.0f} km in {len(network.lines)} tracks: {time.process_time() - start:.1f} s")
    stored = network.to_bytes()
    for length_km in (100, 1000):
        east_m = np.arange(length_km * 1000.0)
        path = build_path(*PLANE(east_m, compute_curve_m(east_m) + 0.7, inverse=True))
        positions = generate_positions(path, rng)
        for label, content in (("without a centreline", None), ("on that network", stored)):
            start = time.process_time()
            result = assess_track(positions, [path], Network.from_bytes(content) if content else None, load_recipe())
            matched = f", {result.positions.track_id.notna().mean():.1%} matched" if content else ""
            print(
                f"{length_km} km {label}: {time.process_time() - start:.1f} s, {len(result.balises)} balises{matched}"
            )


def sample_route(network: Network, junctions: Junctions, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the track index and measure at 1 m steps along up to 15 km, taking one switch in five."""
    ends_m = network.lines.end_m
    line, sign = rng.choice(len(ends_m), p=ends_m / ends_m.sum()), rng.choice([-1, 1])
    at_m, tracks, metres = ends_m[line] / 2, [], []
    while sum(map(len, metres)) < 15_000:
        ahead = (junctions.from_line == line) & (junctions.from_sign == sign) & (sign * (junctions.from_m - at_m) > 0)
        ahead &= (junctions.from_m == ends_m[line] * (sign > 0)) | (rng.random(len(ahead)) < 0.2)
        choices = rng.permutation(np.flatnonzero(ahead))
        if not len(choices):
            break
        junction = choices[np.argmin(sign * junctions.from_m[choices])]
        metres.append(np.arange(at_m, junctions.from_m[junction], sign))
        tracks.append(np.full(len(metres[-1]), line))
        line, at_m, sign = junctions.to_line[junction], junctions.to_m[junction], junctions.to_sign[junction]
    return np.concatenate([*tracks, [line]]), np.concatenate([*metres, [at_m]])


def sample_drift(count: int, correlation_m: int, rng: np.random.Generator) -> np.ndarray:
    """Return east and north errors per metre, shape (count, 2), with sigma 1 m and a scale of `correlation_m`."""
    coarse = gaussian_filter1d(rng.normal(size=(10 * count // correlation_m + 200, 2)), 10, axis=0)[100:]
    coarse *= np.sqrt(20 * np.sqrt(np.pi))
    return np.stack(
        [np.interp(10 * np.arange(count) / correlation_m, np.arange(len(axis)), axis) for axis in coarse.T], axis=1
    )


def measure_accuracy(extract: Path) -> None:
    """Match simulated runs on real track, with a slow drift and a short-range error of 0.3 m."""
    network = read_network(extract)
    junctions = find_junctions(network.lines, np.arange(len(network.lines)))
    for sigma_m, stated_m in [*((value, value) for value in (0.5, 1.0, 1.5, 2.0)), (0.5, np.nan), (2.0, np.nan)]:
        rng, total, matched, wrong_count = np.random.default_rng(0), 0, 0, 0
        while total < 600_000:
            track, at_m = sample_route(network, junctions, rng)
            if len(track) < 2000:
                continue
            true_m = gaussian_filter1d(network.lines.interpolate_ecef_m(track, at_m), 10, axis=0, mode="nearest")
            error_m = sigma_m * sample_drift(len(track), 1000, rng) + 0.3 * sample_drift(len(track), 50, rng)
            path = build_path(
                *convert_ecef_to_lon_lat(
                    true_m + error_m @ compute_enu_from_ecef(*convert_ecef_to_lon_lat(true_m[0])[::-1])[:2]
                ).T,
                stated_m,
            )
            positions = assess_track(generate_positions(path, rng), [path], network, load_recipe()).positions
            is_matched = positions.track_id.notna().to_numpy()
            used = positions.track_id[is_matched].isin(network.track_id[track])
            total, matched, wrong_count = (
                total + len(is_matched),
                matched + is_matched.sum(),
                wrong_count + (~used).sum(),
            )
        print(f"error {sigma_m} m, stated {stated_m}: {matched / total:.1%} matched, {wrong_count / total:.2%} wrong")


if __name__ == "__main__":
    measure_accuracy(Path(sys.argv[1])) if len(sys.argv) > 1 else measure_speed()
