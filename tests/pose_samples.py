"""A short reference trajectory, and writers for each pose format."""

import gzip
from datetime import datetime, timedelta
from functools import reduce

import numpy as np
from pyproj import Geod

from railsky.config.pose import PoseConfig
from railsky.readers.pose.files import read_pose

ROW_COUNT = 40
WEEK, FIRST_SECOND = 2111, 382_518  # 2020-06-25 10:15:00 UTC
SECONDS = FIRST_SECOND + np.arange(ROW_COUNT) * 0.25
TIME_GPS_S = WEEK * 604_800 + SECONDS
UTC = [datetime(2020, 6, 25, 10, 15) + timedelta(seconds=0.25 * row) for row in range(ROW_COUNT)]
_lon, _lat, _ = Geod(ellps="WGS84").fwd(
    [5.9] * ROW_COUNT, [50.8] * ROW_COUNT, [250.0] * ROW_COUNT, np.arange(ROW_COUNT) * 7.0
)
LAT, LON = np.round(_lat, 9), np.round(_lon, 9)
HEIGHT = np.round(80 + 0.013 * np.arange(ROW_COUNT), 3)
ROLL = np.round(-3 + 0.101 * np.arange(ROW_COUNT), 3)
PITCH = np.round(0.6 - 0.011 * np.arange(ROW_COUNT), 3)
HEADING = np.round(249.98 + 0.001 * np.arange(ROW_COUNT), 3)

POSITION = {"latitude": LAT, "longitude": LON}
WEEK_TIME = {"gps_week": [WEEK] * ROW_COUNT, "gps_seconds": SECONDS}
ATTITUDE = {"roll": ROLL, "pitch": PITCH, "heading": HEADING}
COLUMNS = WEEK_TIME | POSITION | {"height": HEIGHT} | ATTITUDE


def format_csv(columns=COLUMNS, separator=","):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def read_sample(directory, content, name="pose.csv", **settings):
    content = content.encode() if isinstance(content, str) else content
    (directory / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return read_pose(PoseConfig(file=directory / name, **settings))


def assert_matches_reference(log, rows=slice(None), attitude=True):
    np.testing.assert_allclose(log.time_gps_s, TIME_GPS_S[rows], rtol=0, atol=2e-6)
    np.testing.assert_allclose([log.lat_deg, log.lon_deg], [LAT[rows], LON[rows]], rtol=0, atol=2e-8)
    if attitude:
        angles = [log.roll_deg, log.pitch_deg, log.heading_deg]
        np.testing.assert_allclose(angles, [ROLL[rows], PITCH[rows], HEADING[rows]], rtol=0, atol=1e-4)


def format_dms(degrees):
    minutes, seconds = divmod(round(abs(degrees) * 3600, 5), 60)
    return f"{'-' if degrees < 0 else ''}{minutes // 60:.0f} {minutes % 60:02.0f} {seconds:08.5f}"


def format_inertial_explorer():
    lines = [
        "Project:     Line 36",
        "Program:     Inertial Explorer Version 8.90.2124",
        "Datum:       WGS84, (processing datum)",
        "Master 1:    Name BRUX, Status ENABLED",
        "             Position 50 47 53.03102, 4 21 30.83041, 158.132 m (WGS84, Ellipsoidal hgt)",
        "",
        "  GPSTime       Date        Latitude       Longitude     H-Ell Q SDNorth  SDEast   Heading    Pitch     Roll",
        "    (sec)      (MDY)      (+/-D M S)      (+/-D M S)       (m)       (m)     (m)     (Deg)    (Deg)    (Deg)",
    ]
    for second, lat, lon, height, roll, pitch, heading in zip(
        SECONDS, LAT, LON, HEIGHT, ROLL, PITCH, HEADING - 360, strict=True
    ):
        position = f"{format_dms(lat):>15} {format_dms(lon):>15} {height:9.3f}"
        lines.append(f"{second:9.2f}  6/25/2020 {position} 1   0.030   0.040 {heading:9.3f} {pitch:8.3f} {roll:8.3f}")
    return "\r\n".join(lines) + "\r\n"


def encode_sbet(seconds=SECONDS):
    records, wander = np.zeros((ROW_COUNT, 17)), 0.4
    records[:, [0, 3]] = np.stack([seconds, HEIGHT], axis=1)
    records[:, [1, 2, 7, 8, 9]] = np.radians([LAT, LON, ROLL, PITCH, HEADING - 360]).T
    records[:, [9, 10]] += wander
    return records.astype("<f8").tobytes()


def format_sentence(body):
    return f"${body}*{reduce(int.__xor__, body.encode()):02X}\r\n"


def format_nmea(kinds=("RMC", "GGA", "SHR", "GST"), qualities=(4,) * ROW_COUNT):
    lines = []
    for row, timestamp in enumerate(UTC):
        time_text = f"{timestamp:%H%M%S.%f}"[:9]
        position = f"50{LAT[row] % 1 * 60:011.8f},N,005{LON[row] % 1 * 60:011.8f},E"
        bodies = {
            "RMC": f"GNRMC,{time_text},A,{position},54.4,250.0,250620,,,D",
            "GGA": f"GNGGA,{time_text},{position},{qualities[row]},12,0.8,{HEIGHT[row] - 47:.3f},M,47.0,M,,",
            "SHR": f"PASHR,{time_text},{HEADING[row]},T,{ROLL[row]},{PITCH[row]},0.0,0.01,0.01,0.02,2,1",
            "HDT": f"GPHDT,{HEADING[row]},T",
            "GST": f"GNGST,{time_text},0.5,0.1,0.1,0.0,0.03,0.04,0.1",
        }
        lines += [format_sentence(bodies[kind]) for kind in kinds]
    return "".join(lines)


def format_novatel():
    lines = []
    for row, second in enumerate(SECONDS):
        body = (
            f"INSPVAXA,COM1,0,70.0,FINESTEERING,{WEEK},{second:.3f},00000000,0000,1;INS_SOLUTION_GOOD,INS_RTKFIXED,"
            f"{LAT[row]},{LON[row]},{HEIGHT[row]},47.0,-9.6,-26.3,0.0,{ROLL[row]},{PITCH[row]},{HEADING[row]},"
            "0.03,0.04,0.1,0.01,0.01,0.01,0.02,0.02,0.05,00000000,0"
        )
        crc = 0
        for byte in body.encode():  # bit by bit, unlike the reader
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ (0xEDB88320 if crc & 1 else 0)
        lines.append(f"#{body}*{crc:08x}\r\n")
    return "".join(lines)


def format_rtklib(scale="GPST", as_week=False, separator=" ", angle=lambda degrees: f"{degrees:14.9f}", unit="deg"):
    names = [f"{scale:20}", f"latitude({unit})", f"longitude({unit})", " height(m)", "  Q", " ns", " sdn(m)", " sde(m)"]
    lines = ["% program   : RTKPOST ver.2.4.3", "%", "%  " + separator.join(names)]
    for row, timestamp in enumerate(UTC):
        offset_s = {"GPST": 18, "UTC": 0, "JST": 9 * 3600}[scale]
        time_text = f"{timestamp + timedelta(seconds=offset_s):%Y/%m/%d %H:%M:%S.%f}"[:-3]
        time_text = f"{WEEK}{separator}{SECONDS[row] - 18 + offset_s:10.3f}" if as_week else time_text
        values = [time_text, angle(LAT[row]), angle(LON[row]), f"{HEIGHT[row]:9.4f}", f"  {1 + row % 2}", " 11"]
        lines.append(separator.join([*values, " 0.0300", " 0.0400"]))
    return "\n".join(lines) + "\n"
