"""Pose logs along geodesics, with pyproj as the independent reference for distance and course."""

from pathlib import Path

import numpy as np
from pyproj import Geod

from railsky.trajectory.pose_log import PoseLog

START_S = 1_300_000_000.0
GEOD = Geod(ellps="WGS84")


def build_pose_log(time_s, along_m, across_m=0.0, bearing_deg=70.0, lon_deg=10.0, **columns):
    count = len(time_s)
    azimuth_deg = bearing_deg + np.degrees(np.arctan2(across_m, along_m))
    lon, lat, _ = GEOD.fwd(np.full(count, lon_deg), np.full(count, 50.0), azimuth_deg, np.hypot(along_m, across_m))
    return PoseLog(Path("pose.csv"), START_S + time_s, lat, lon, **columns)
