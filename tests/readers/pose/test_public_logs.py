"""Validates real logs against independent data that the reader does not use."""

import gzip
import hashlib
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from pynmeagps import NMEAReader
from pyproj import Geod

from railsky.config.pose import PoseConfig
from railsky.geodesy.time_scales import convert_gps_s_to_calendar
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.readers.pose.files import read_pose
from railsky.trajectory.pose_log import Fix
from rtklib_oracle import RECORDED, read_solutions_with_pos2kml

WGS84 = Geod(ellps="WGS84")


def subtract_angles_deg(first_deg, second_deg):
    return (first_deg - second_deg + 180) % 360 - 180


def test_train_logs_agree_with_their_lambert_coordinates(shared):
    paths = sorted((shared / "data/pose/train-brussels").iterdir())
    assert paths
    for path in paths:
        rows, log = pd.read_csv(path), read_pose(PoseConfig(file=path, time_scale="utc"))
        columns = {"easting": "lambert72_x", "northing": "lambert72_y"}
        grid = read_pose(PoseConfig(file=path, time_scale="utc", crs="EPSG:31370", columns=columns))
        assert WGS84.inv(log.lon_deg, log.lat_deg, grid.lon_deg, grid.lat_deg)[2].max() < 1
        time_error = (
            convert_gps_s_to_calendar(log.time_gps_s) - pd.to_datetime(rows.timestamp, format="ISO8601").to_numpy()
        )
        assert np.abs(time_error).max() <= np.timedelta64(1, "us")
        assert ((log.fix == Fix.DEAD_RECKONED) == (rows.position_type == "PROPAGATED")).all()
        assert ((log.fix == Fix.NONE) == (rows.solution_status != "SOL_COMPUTED")).all()
        assert log.heading_deg is None


def test_tokyo_agrees_with_its_earth_fixed_coordinates_and_velocity(shared):
    path = shared / "data/drive/tokyo-2023-06-22/reference.csv"
    rows, log = pd.read_csv(path), read_pose(PoseConfig(file=path))
    ecef_m = rows[[f"ECEF {axis} (m)" for axis in "XYZ"]].to_numpy()
    assert np.abs(convert_geodetic_to_ecef(log.lat_deg, log.lon_deg, log.height_m) - ecef_m).max() < 0.005
    assert convert_gps_s_to_calendar(log.time_gps_s[0], "gps") == np.datetime64("2023-06-22T01:09:00")
    east, north = rows["East Velocity (m/s)"], rows["North Velocity (m/s)"]
    residual_deg = subtract_angles_deg(log.heading_deg, np.degrees(np.arctan2(east, north)))[np.hypot(east, north) > 5]
    assert np.median(np.abs(residual_deg)) < 1


def test_novatel_agrees_with_the_loggers_clock_and_its_velocity(shared):
    path = shared / "data/pose/novatel/bag1-novatel_data-inspvax.csv.gz"
    rows, log = pd.read_csv(path, skipinitialspace=True), read_pose(PoseConfig(file=path))
    clock_offset_s = (
        convert_gps_s_to_calendar(log.time_gps_s) - rows.time.to_numpy("datetime64[ns]")
    ) / np.timedelta64(1, "s")
    assert np.ptp(clock_offset_s) < 0.2  # the logger's clock is offset by hours but has the correct rate and date
    assert convert_gps_s_to_calendar(log.time_gps_s[0]).astype("datetime64[D]") == np.datetime64("2021-11-10")
    east, north = rows[".east_velocity"], rows[".north_velocity"]
    residual_deg = subtract_angles_deg(log.heading_deg, np.degrees(np.arctan2(east, north)))[np.hypot(east, north) > 1]
    assert np.median(np.abs(residual_deg)) < 15
    assert set(log.fix) == {Fix.FIXED}
    assert log.accuracy_m.max() < 0.1


def test_sbet_agrees_with_its_velocity(shared):
    path = shared / "data/pose/sbet/sbet.out"
    log = read_pose(PoseConfig(file=path, time_scale="gps", gps_week=2000))
    course_deg, _, distance_m = WGS84.inv(log.lon_deg[0], log.lat_deg[0], log.lon_deg[-1], log.lat_deg[-1])
    x, y, _, _, _, platform = np.fromfile(path).reshape(-1, 17)[:, 4:10].mean(axis=0)
    assert distance_m / np.ptp(log.time_gps_s) == pytest.approx(np.hypot(x, y), rel=0.005)
    # The aircraft's drift angle is the same from the wander frame's velocity as from the true heading and the path.
    drift_deg = subtract_angles_deg(np.degrees(np.arctan2(-y, x)), np.degrees(platform))
    assert subtract_angles_deg(course_deg, log.heading_deg.mean()) == pytest.approx(drift_deg, abs=0.1)


def test_rtklib_agrees_with_rtklib(shared, tmp_path):
    path = shared / "data/pose/rtklib/demo5_b34f_f.pos.gz"
    (tmp_path / "rover.pos").write_bytes(gzip.decompress(path.read_bytes()))
    expected = read_solutions_with_pos2kml(tmp_path / "rover.pos")
    log = read_pose(PoseConfig(file=path))
    expected_ecef_m = convert_geodetic_to_ecef(*expected[["lat", "lon", "ele"]].to_numpy().T)
    assert np.abs(convert_geodetic_to_ecef(log.lat_deg, log.lon_deg, log.height_m) - expected_ecef_m).max() < 0.001
    times = pd.DatetimeIndex(convert_gps_s_to_calendar(log.time_gps_s, "gps")).as_unit("us")
    np.testing.assert_array_equal(times.round("10ms"), expected["time"])
    assert hashlib.sha256(times.asi8).hexdigest() == RECORDED["solution_times_sha256"]
    assert (log.fix == Fix.FIXED).tolist() == (expected["fix"] == "fix").tolist()


@pytest.mark.parametrize(
    "name", ["2008-05-26/ubx_20080526.nmea", "misc/ublox-neo-m9n-nmea.log", "misc/gp-320fw-2019-04-06-overflow.log"]
)
def test_nmea_agrees_with_pynmeagps(shared, name):
    path = shared / "data/nmea" / name
    log = read_pose(PoseConfig(file=path))
    timestamps = (
        (convert_gps_s_to_calendar(log.time_gps_s) + np.timedelta64(500, "us")).astype("datetime64[ms]").tolist()
    )
    actual = dict(zip(timestamps, zip(log.lat_deg, log.lon_deg, strict=True), strict=True))
    expected = [NMEAReader.parse(line) for line in path.read_bytes().splitlines(keepends=True) if line[3:6] == b"RMC"]
    assert len(expected) > 10
    for fix in expected:
        assert actual[datetime.combine(fix.date, fix.time)] == pytest.approx((fix.lat, fix.lon), abs=1e-8)
