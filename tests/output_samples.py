"""Synthetic surveys of any length, for the tests and the benchmark of the outputs."""

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from railsky.config.recipe import load_recipe
from railsky.core.diagnostics import Finding
from railsky.geodesy.directions import convert_angles_to_enu, convert_enu_to_angles
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.report.page import build_report_layout
from railsky.outputs.result import Evidence, EvidenceImage, RunRecord, SatelliteDirections, Survey
from railsky.outputs.writing import write_outputs
from railsky.skymask.grid import AZIMUTH_DEG, ELEVATION_DEG, SkyClass, find_grid_cell

SPECIAL_TEXT = "=1+1 {{ 7*7 }} </script><img src=x onerror=alert(1)> 'a' \"b\" $(c) & Süd"
SATELLITES = ("G02", "G07", "G13", "G24", "G30", "E03", "E11", "E19", "E26", "E33")
AZIMUTHS_DEG = np.array([0, 90, 180, 270, 45, 135, 225, 315, 10, 200])
ELEVATIONS_DEG = np.array([30, 20, 45, 15, 80, 60, 25, 50, 65, 35])

# Repeated every kilometre: from_m, to_m, availability, reason.
OBSTRUCTIONS = (
    (300, 350, 0.97, "trees on the east side"),
    (350, 450, 0.4, "cutting"),
    (600, 700, 0.0, "tunnel"),
    (850, 900, np.nan, "damaged video"),
)
IMAGE_SIZE_PX = 256


def compute_lon_lat_deg(distance_m):
    return np.stack([4.4 + distance_m / 75_000, 50.9 + 0.002 * np.sin(distance_m / 400)], axis=-1)


def build_sample_survey(directory, length_m=2000, name="north", track=None, simulated=False):
    """Return a survey with one position per metre. With `track`, it has a centreline labelled from km 12."""
    positions = _build_positions(length_m, name)
    route = {"track_id": track} if track else {"run": name}
    segments = _build_segments(positions).assign(**route)
    starts_m = np.arange(0.0, length_m, 1000)
    zones = _build_lines(np.repeat(starts_m + 20, 2), np.repeat(starts_m + 280, 2), vertex_count=27).assign(
        direction=["forward", "reverse"] * len(starts_m), **route
    )
    at_m = (starts_m[:, None] + [150, 875]).ravel()
    balises = gpd.GeoDataFrame(
        {"name": [f"B{index + 1}" for index in range(len(at_m))], "at_m": at_m},
        geometry=shapely.points(compute_lon_lat_deg(at_m)),
        crs=4326,
    ).assign(
        kind=["virtual", "physical"] * len(starts_m),
        reason=["open sky", "resurvey: needed only because track is unknown"] * len(starts_m),
        direction="both",
        fixed=False,
        **route,
    )
    if track:
        positions = positions.assign(track_id=track, track_m=positions.distance_m)
        segments, zones = (
            table.assign(km_from=12 + table.from_m / 1000, km_to=12 + table.to_m / 1000) for table in (segments, zones)
        )
        segments, balises = segments.assign(line_id="L36"), balises.assign(km=12 + at_m / 1000)
    run = RunRecord(
        name=name,
        simulated=simulated,
        start_utc="2024-05-06T10:00:00.123Z",
        end_utc="2024-05-06T10:01:07Z",
        store_group="run-0123",
        inputs={f"/recordings/{'long_' * 20}name/sky.mp4": "aa11", "pose.csv": "bb22"},
        model={"name": "small", "fingerprint": "cc33", "terms": "For research and non-commercial use."},
        edge_margin_deg=5.0,
        frames_used=len(positions),
        frames_rejected={"damaged video": int((~positions.valid).sum())},
        findings=(
            Finding("mount", "passed", "The sun is where it should be."),
            Finding("clock offset", "no evidence", "The run has no turn or stop."),
        ),
    )
    track_inputs = {"track.gpkg": "dd44"} if track else {}
    return Survey(directory, load_recipe(), (run,), positions, segments, zones, balises, 1.0, track_inputs)


def reverse_track_section(segments, first, stop):
    """Move the segments from `first` to `stop` (exclusive) to an unlabelled track of opposite direction."""
    segments, rows = segments.copy(), slice(first, stop - 1)
    segments.loc[rows, ["from_m", "to_m"]] = stop * 10 - segments.loc[rows, ["to_m", "from_m"]].to_numpy()
    segments.loc[rows, ["track_id", "line_id", "km_from", "km_to"]] = "turned", None, np.nan, np.nan
    segments.loc[rows, "geometry"] = segments.geometry.loc[rows].reverse()
    return segments


def _build_positions(length_m, name):
    rng = np.random.default_rng(0)
    distance_m = np.arange(length_m) + 0.5
    availability, reason = rng.uniform(0.992, 1, length_m), np.full(length_m, "", object)
    for from_m, to_m, value, obstruction_reason in OBSTRUCTIONS:
        is_inside = (distance_m % 1000 >= from_m) & (distance_m % 1000 < to_m)
        availability[is_inside], reason[is_inside] = value * rng.uniform(0.99, 1, is_inside.sum()), obstruction_reason
    n_los = pd.Series(np.round(availability * 10)).astype("Int64")
    dop = np.where(availability > 0, rng.uniform(1.4, 1.6, length_m) / np.maximum(availability, 0.1), np.nan)
    worst_dop = np.where(availability == 0, np.inf, dop * 1.3)
    start = pd.Timestamp("2024-05-06T10:00:00.123Z")
    columns = {
        "run": name,
        "time_utc": (start + pd.to_timedelta(np.arange(length_m) * 33, "ms")).as_unit("ms"),
        "distance_m": distance_m,
        "bearing_deg": 80.0,
        "speed_m_s": 30.0,
        "pass_index": 0,
        "reach_m": 0.3,
        "valid": ~np.isnan(availability),
        "unseen": False,
        "reason": reason,
        "n_los": n_los,
        "n_nlos": 10 - n_los,
        "los_satellites": n_los.map({n: " ".join(SATELLITES[:n]) for n in range(11)}),
        "nlos_satellites": n_los.map({n: " ".join(SATELLITES[n:]) for n in range(11)}),
        **dict.fromkeys(("gdop", "pdop", "hdop", "vdop", "along_dop"), dop),
        **dict.fromkeys(("availability", "worst_day_availability", "sky_fraction"), availability),
        "los_min": n_los,
        "los_median": n_los * 1.5,
        "pdop_p95": worst_dop,
        "protection_level_p95_m": worst_dop * 7,
        "has_picture": np.arange(length_m) % 25 == 0,
    }
    return gpd.GeoDataFrame(columns, geometry=shapely.points(compute_lon_lat_deg(distance_m)), crs=4326)


def _build_lines(from_m, to_m, vertex_count=2):
    geometry = shapely.linestrings(compute_lon_lat_deg(np.linspace(from_m, to_m, vertex_count, axis=1)))
    return gpd.GeoDataFrame({"from_m": from_m, "to_m": to_m}, geometry=geometry, crs=4326)


def _build_segments(positions):
    rows = positions.availability.to_numpy().reshape(-1, 10).argmin(axis=1) + np.arange(0, len(positions), 10)
    worst = positions.iloc[rows].reset_index(drop=True)
    from_m = np.arange(len(rows)) * 10.0
    conditions = [worst.availability >= 0.99, worst.availability >= 0.95, worst.valid]
    return _build_lines(from_m, from_m + 10).assign(
        rating=np.select(conditions, ["suitable", "marginal", "unsuitable"], "unknown"),
        **worst[["reason", "availability", "worst_day_availability", "los_min", "los_median", "sky_fraction"]],
        **worst[["pdop_p95", "protection_level_p95_m"]],
        n_los_min=worst.n_los,
        n_los_mean=worst.n_los,
        n_nlos_max=worst.n_nlos,
        pdop_max=worst.pdop.mask(worst.availability == 0, np.inf),
        hdop_max=worst.hdop.mask(worst.availability == 0, np.inf),
        n_no_fix=(worst.n_los == 0) * 10,
        n_positions=worst.valid * 10,
        worst_position=pd.Series(rows, dtype="Int64").where(worst.valid),
        n_runs=worst.valid * 1,
        has_gap=~worst.valid,
        line_speed_kmh=160.0,
        first_date=pd.Series("2024-05-06", worst.index).where(worst.valid),
        last_date=pd.Series("2024-05-06", worst.index).where(worst.valid),
    )


def create_evidence_builder(survey):
    """Return a function from a position index to its evidence: a wall in the east, seen by an equidistant lens."""
    satellites_enu = convert_angles_to_enu(AZIMUTHS_DEG, ELEVATIONS_DEG)
    phase = np.arange(1437)[:, None] * 0.0875 + np.arange(48)
    replay_enu = convert_angles_to_enu(np.arange(48) * 7.5 + 40 * np.cos(phase), 75 * np.sin(phase))
    radius_px = IMAGE_SIZE_PX / 2
    y, x = np.mgrid[:IMAGE_SIZE_PX, :IMAGE_SIZE_PX] - radius_px + 0.5
    pixels_enu = convert_angles_to_enu(np.degrees(np.arctan2(-x, -y)), 90 - 90 * np.hypot(x, y) / radius_px)
    cells = find_grid_cell(pixels_enu)
    pixels_enu[np.hypot(x, y) > radius_px] = np.nan
    azimuth_deg, elevation_deg = convert_enu_to_angles(satellites_enu)
    outward = -convert_angles_to_enu(azimuth_deg, 0)[:, :2]
    satellites_px = radius_px - 0.5 + outward * (radius_px * (90 - elevation_deg) / 90)[:, None]

    def build_evidence(row):
        rng = np.random.default_rng(row)
        availability = np.nan_to_num(survey.positions.availability.iloc[row])
        wall_deg = (30 + 40 * (1 - availability)) * np.sin(np.radians(AZIMUTH_DEG)) + rng.uniform(0, 4, 360)
        levels = np.where(ELEVATION_DEG[:, None] > wall_deg, SkyClass.SKY, SkyClass.BLOCKED).astype(np.uint8)
        los = levels[find_grid_cell(satellites_enu)] == SkyClass.SKY
        texture = cv2.resize(rng.integers(0, 120, (96, 96, 3), np.uint8), (IMAGE_SIZE_PX, IMAGE_SIZE_PX))
        rgb = np.where((levels[cells] == SkyClass.SKY)[..., None], np.uint8([140, 180, 235]), texture)
        jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 45])[1].tobytes()
        satellites = SatelliteDirections(SATELLITES, satellites_enu, los)
        return Evidence(
            sky_classes=levels,
            usable=ELEVATION_DEG[:, None] > np.maximum(wall_deg + 5, 10),
            satellites=satellites,
            replay_enu=replay_enu,
            epoch_passes=rng.random(1437) < availability,
            image=EvidenceImage(jpeg, pixels_enu.astype(np.float32), levels, satellites, satellites_px),
            image_offset_m=float((row + 12) // 25 * 25 - row),
        )

    return build_evidence


def write_sample_outputs(survey):
    """Write survey.gpkg and report.html with synthetic evidence, and return the messages for the user."""
    survey = cast_to_schema(survey)
    layout = build_report_layout(survey)
    return write_outputs(survey, layout, map(create_evidence_builder(survey), layout.evidence_indices))
