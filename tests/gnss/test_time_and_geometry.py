import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import pytest
import skyfield
from skyfield.api import load, load_file, wgs84

from railsky.geodesy.directions import convert_angles_to_enu
from railsky.geodesy.time_scales import convert_calendar_to_gps_s, convert_gps_s_to_calendar, format_utc
from railsky.geodesy.wgs84 import compute_look_directions_enu, convert_geodetic_to_ecef
from railsky.gnss.constellation import Constellation, build_nominal_constellation
from railsky.gnss.dop import compute_dop
from railsky.gnss.sun import compute_sun_direction_enu
from rtklib_oracle import RECORDED

RNG = np.random.default_rng(0)
OBSERVERS = RNG.uniform([-89, -180, -100], [89, 180, 4000], (20, 3))
TEN_DIRECTIONS = np.array(
    [
        [(-0.0225, -0.9951, 0.0966), (-0.675, 0.69, 0.2612), (-0.0723, 0.6601, 0.7477), (0.9398, -0.2553, 0.2269)],
        [(0.5907, 0.7539, 0.2877), (0.3236, 0.0354, 0.9455), (0.6748, -0.4356, 0.5957), (-0.0938, 0.7004, 0.7075)],
        [(-0.5571, -0.3088, 0.7709), (-0.6622, -0.6958, 0.278), (0, 0, 0), (0, 0, 0)],
    ]
).reshape(1, 12, 3)[:, :10]


def compute_angle_deg(a, b):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(-1)))


@pytest.mark.parametrize(("utc", "rtklib_gps_s"), RECORDED["gps_s_by_utc"].items())
def test_utc_agrees_with_skyfield_and_rtklib(utc, rtklib_gps_s):
    timescale, timestamp = load.timescale(builtin=True), pd.Timestamp(utc, tz="UTC")
    time_gps_s = float(convert_calendar_to_gps_s(utc, "utc"))
    assert time_gps_s == pytest.approx(
        (timescale.from_datetime(timestamp) - timescale.utc(1980, 1, 6)) * 86_400, abs=1e-4
    )
    assert time_gps_s == rtklib_gps_s
    assert convert_gps_s_to_calendar(time_gps_s) == np.datetime64(utc)
    assert format_utc(time_gps_s) == utc.replace("T", " ") + " UTC"


def test_ecef_and_look_directions_agree_with_pyproj():
    to_ecef = pyproj.Transformer.from_crs(4979, 4978)
    np.testing.assert_allclose(
        convert_geodetic_to_ecef(*OBSERVERS.T), np.transpose(to_ecef.transform(*OBSERVERS.T)), atol=1e-4, rtol=0
    )
    satellites_m = build_nominal_constellation().compute_positions_ecef_m(0.0)
    for (lat, lon, height), directions in zip(
        OBSERVERS, compute_look_directions_enu(satellites_m, *OBSERVERS.T), strict=True
    ):
        local = pyproj.Transformer.from_pipeline(
            f"+proj=topocentric +ellps=WGS84 +lat_0={lat} +lon_0={lon} +h_0={height}"
        )
        assert compute_angle_deg(directions, np.transpose(local.transform(*satellites_m.T))).max() < 1e-7


def test_sun_agrees_with_the_jpl_ephemeris():
    path = Path(skyfield.__file__).parent / "tests/data/de430-2015-03-02.bsp"
    if not path.exists():
        pytest.skip("this skyfield ships no ephemeris excerpt")
    planets, time = load_file(str(path)), load.timescale(builtin=True).utc(2015, 3, 2, 7)
    for lat, lon, _ in OBSERVERS[:5]:
        apparent = (planets["earth"] + wgs84.latlon(lat, lon)).at(time).observe(planets["sun"]).apparent(deflectors=())
        elevation, azimuth, _ = apparent.altaz()
        actual = compute_sun_direction_enu(convert_calendar_to_gps_s("2015-03-02T07:00", "utc"), lat, lon)
        assert compute_angle_deg(actual, convert_angles_to_enu(azimuth.degrees, elevation.degrees)) < 0.02
    planets.close()


def test_sun_agrees_with_rtklib_over_decades():
    for time_gps_s, *sun_ecef_m in RECORDED["sun_gps_s_and_ecef_m"]:
        expected = compute_look_directions_enu(np.array([sun_ecef_m]), 50, 10)[0]
        # RTKLIB applies precession to a series that already includes it, an error of 0.014 degrees a year.
        assert (
            compute_angle_deg(compute_sun_direction_enu(time_gps_s, 50, 10), expected)
            < 0.03 + 0.014 * abs(time_gps_s - 0.63e9) / 3.156e7
        )


def test_dop_matches_the_reference_geometry():
    dop = compute_dop(TEN_DIRECTIONS, np.ones((1, 10), bool), "GGGGGEEEEE", np.zeros(1))
    assert (dop["hdop"][0], dop["pdop"][0]) == pytest.approx((0.890, 1.986), abs=5e-4)


def test_dop_equals_the_inverse_of_the_full_normal_matrix():
    systems = np.array(list("CCEEEGGGGRR"))
    directions = convert_angles_to_enu(RNG.uniform(0, 360, (200, 11)), RNG.uniform(10, 90, (200, 11)))
    is_used, bearing_deg = RNG.random((200, 11)) < 0.6, RNG.uniform(0, 360, 200)
    dop = compute_dop(np.where(is_used[..., None], directions, np.nan), is_used, systems, bearing_deg)
    assert 20 < np.isnan(dop["pdop"]).sum() < 180
    for row, row_is_used in enumerate(is_used):
        clocks = [systems[row_is_used] == letter for letter in "GERC" if letter in systems[row_is_used]]
        design = np.column_stack([directions[row, row_is_used], *clocks])
        actual = [dop[name][row] for name in ("gdop", "pdop", "hdop", "vdop", "along_dop")]
        if len(design) < design.shape[1]:
            assert np.isnan(actual).all()
        elif np.trace(inverse := np.linalg.inv(design.T @ design)) < 1e6:
            along, diagonal = convert_angles_to_enu(bearing_deg[row], 0), np.diag(inverse)
            variances = [
                diagonal[:4].sum(),
                diagonal[:3].sum(),
                diagonal[:2].sum(),
                diagonal[2],
                along @ inverse[:3, :3] @ along,
            ]
            np.testing.assert_allclose(actual, np.sqrt(variances), rtol=1e-6)


def test_satellites_on_one_cone_give_no_solution():
    directions = convert_angles_to_enu(np.arange(6) * 50.0, 30)[None]
    assert np.isnan(compute_dop(directions, np.ones((1, 6), bool), "G" * 6, [0.0])["pdop"]).all()


def test_nominal_slots_follow_the_published_table(shared):
    table = pd.read_csv(shared / "data/nominal-constellations.csv").sort_values(["system", "slot"])
    elapsed_s, axis_m = 700_000.0, table.semi_major_axis_m.to_numpy(float)
    latitude_argument = np.radians(table.argument_of_latitude_deg) + np.sqrt(3.986005e14 / axis_m**3) * elapsed_s
    node = np.radians(table.node_longitude_deg) + (table.node_drift_rad_s - 7.2921151467e-5) * elapsed_s
    inclination = np.radians(table.inclination_deg)
    equatorial_m = (
        axis_m * (np.cos(latitude_argument) + 1j * np.sin(latitude_argument) * np.cos(inclination)) * np.exp(1j * node)
    )
    expected_m = np.column_stack(
        [np.real(equatorial_m), np.imag(equatorial_m), axis_m * np.sin(latitude_argument) * np.sin(inclination)]
    )
    nominal = build_nominal_constellation()
    assert nominal.satellites == tuple(f"{row.system}{row.slot:02}" for row in table.itertuples())
    np.testing.assert_allclose(nominal.compute_positions_ecef_m([elapsed_s])[0], expected_m, atol=0.01, rtol=0)


def test_constellation_round_trips_through_json_and_selects_systems():
    nominal = build_nominal_constellation()
    gps = Constellation.from_table(json.loads(json.dumps(nominal.to_table()))).select_systems("G")
    assert gps.satellites == nominal.satellites[24:]
    np.testing.assert_array_equal(
        gps.compute_positions_ecef_m([0, 600]), nominal.compute_positions_ecef_m([0, 600])[:, 24:]
    )
    assert Constellation.from_table(nominal.select_systems("R").to_table()).compute_positions_ecef_m([0.0]).shape == (
        1,
        0,
        3,
    )
