"""Synthetic runs, networks and rated positions, in metres east and north of an origin."""

import json

import numpy as np
import pandas as pd
import shapely
from pyproj import Proj

from railsky.config.recipe import load_recipe
from railsky.placement.assessment import assess_track
from railsky.readers.track.network_files import read_network
from railsky.trajectory.run_path import RunPath

ORIGIN = (50.0, 10.0)


def convert_to_lon_lat(xy_m, origin=ORIGIN):
    xy_m = np.asarray(xy_m, float)
    return Proj(proj="aeqd", lat_0=origin[0], lon_0=origin[1], ellps="WGS84")(xy_m[..., 0], xy_m[..., 1], inverse=True)


def build_recipe(**tables):
    recipe = load_recipe()
    return recipe.model_copy(
        update={name: getattr(recipe, name).model_copy(update=keys) for name, keys in tables.items()}
    )


def build_path(corners_m, name="run", origin=ORIGIN, untrusted=(), sigma_m=np.nan):
    """Build a path with a sample every metre. A turn of over 90 degrees starts a new pass."""
    corners_m = np.asarray(corners_m, float)
    steps = np.diff(corners_m, axis=0)
    corner_m = np.append(0, np.cumsum(np.hypot(*steps.T)))
    distance_m = np.unique(np.append(np.arange(0, corner_m[-1], 1.0), corner_m[-1]))
    lon, lat = convert_to_lon_lat(
        np.stack([np.interp(distance_m, corner_m, axis) for axis in corners_m.T], axis=-1), origin
    )
    reversals_m = corner_m[1:-1][(steps[1:] * steps[:-1]).sum(axis=1) < 0]
    trusted = ~is_within(distance_m, untrusted)
    return RunPath(
        name,
        distance_m,
        lat,
        lon,
        1.3e9 + distance_m / 20,
        np.searchsorted(reversals_m, distance_m),
        trusted,
        np.full(len(distance_m), sigma_m),
    )


def is_within(distance_m, intervals):
    inside = np.zeros(len(distance_m), bool)
    for from_m, to_m, *_ in intervals:
        inside |= (distance_m >= from_m) & (distance_m < to_m)
    return inside


def build_positions(path, poor=(), missing=(), invalid=(), reach_m=0.0, date="2024-05-01"):
    """Rate every sample as open sky, except in the intervals `poor` (from_m, to_m, availability), `missing` and
    `invalid`.
    """
    availability = np.ones(len(path.distance_m))
    for interval in poor:
        availability[is_within(path.distance_m, [interval])] = interval[2]
    valid = path.trusted & ~is_within(path.distance_m, invalid)
    metrics = {
        "n_los": 14, "n_nlos": 1, "gdop": 1.6, "pdop": 1.4, "hdop": 0.8, "vdop": 1.1, "along_dop": 0.6,
        "availability": availability, "worst_day_availability": availability, "los_min": 11, "los_median": 14,
        "pdop_p95": 1.8, "protection_level_p95_m": 9.0, "sky_fraction": 0.9, "n_sbas": 2.0,
    }  # fmt: skip
    table = pd.DataFrame(
        {
            "run": path.name,
            "time_utc": (pd.Timestamp(date, tz="UTC") + pd.to_timedelta(path.distance_m / 200, "s")).as_unit("ms"),
            "distance_m": path.distance_m,
            "lat_deg": path.lat_deg,
            "lon_deg": path.lon_deg,
            "pass_index": path.pass_index,
            "reach_m": reach_m,
            "valid": valid,
            "unseen": False,
            "reason": np.select([~valid, availability < 0.99], ["too dark", "cutting"], ""),
            **{name: np.where(valid, value, np.nan) for name, value in metrics.items()},
        }
    ).astype({"n_los": "Int64", "n_nlos": "Int64"})
    return table[~is_within(path.distance_m, missing)].reset_index(drop=True)


def _densify(corners_m):
    """Subdivide long edges, since a straight line in degrees is not straight in the local projection."""
    return (
        shapely.get_coordinates(shapely.segmentize(shapely.LineString(corners_m), 130))
        if np.ndim(corners_m) == 2
        else corners_m
    )


def write_geojson(path, *features, origin=ORIGIN):
    """Each feature is (corners or one point in metres, properties)."""
    collection = [
        {
            "type": "Feature",
            "properties": properties,
            "geometry": {
                "type": "LineString" if np.ndim(corners_m) == 2 else "Point",
                "coordinates": np.stack(convert_to_lon_lat(_densify(corners_m), origin), axis=-1).tolist(),
            },
        }
        for corners_m, properties in features
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": collection}))
    return path


def build_network(directory, *features, origin=ORIGIN):
    return read_network(write_geojson(directory / "track.geojson", *features, origin=origin))


def assess_run(path, network=None, recipe=None, **evidence):
    return assess_track(build_positions(path, **evidence), [path], network, recipe or build_recipe())


def get_intervals(layer, **values):
    """Return the merged (from_m, to_m) of the rows with these column values, rounded to 0.1 m."""
    intervals = []
    for row in layer.itertuples():
        if all(getattr(row, column) == value for column, value in values.items()):
            from_m, to_m = round(row.from_m, 1), round(row.to_m, 1)
            if intervals and intervals[-1][1] == from_m:
                from_m = intervals.pop()[0]
            intervals.append((from_m, to_m))
    return intervals


def compute_east_m(geometry, origin=ORIGIN):
    """Return the easting of every vertex."""
    lon, lat = shapely.get_coordinates(geometry).T
    return Proj(proj="aeqd", lat_0=origin[0], lon_0=origin[1], ellps="WGS84")(lon, lat)[0]
