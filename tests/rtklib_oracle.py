"""RTKLIB as a test oracle: its programs (Debian's `rtklib`) read files, and `record_rtklib.py` recorded the rest."""

import json
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

RECORDED = json.loads(Path(__file__).with_name("rtklib_recorded.json").read_text(encoding="utf-8"))


def get_recorded_positions_m(case, satellites, times_gps_s):
    """Return RTKLIB's ECEF satellite positions for a recorded case, shape (times, satellites, 3)."""
    recorded = RECORDED["orbits"][case]
    assert recorded["times_gps_s"] == list(times_gps_s)
    return np.stack([recorded["ecef_m"][satellite] for satellite in satellites], axis=1)


def run_program(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"RTKLIB's {program} is not installed")
    subprocess.run([program, *arguments], check=True, capture_output=True)


def read_cn0_with_convbin(path):
    """Yield (GPS seconds, satellite, first-frequency C/N0 in dB-Hz) as convbin reads them from a RINEX file."""
    output_path = path.with_suffix(".converted")
    run_program("convbin", "-r", "rinex", "-v", "3.04", "-f", "1", "-os", "-o", output_path, path)
    header, body = output_path.read_text(encoding="latin-1").split("END OF HEADER")
    types = {line[0]: line[7:60].split() for line in header.splitlines() if "SYS / # / OBS TYPES" in line}
    for epoch in body.split("\n>")[1:]:
        epoch_line, *records = epoch.splitlines()
        *calendar, seconds = epoch_line.split()[:6]
        time_gps_s = (datetime(*map(int, calendar)) - datetime(1980, 1, 6)).total_seconds() + float(seconds)
        for record in records:
            start = 3 + 16 * [name[0] for name in types[record[0]]].index("S")
            if cn0_dbhz := float(record[start : start + 14].strip() or 0):
                yield time_gps_s, record[:3].replace(" ", "0"), cn0_dbhz


def read_solutions_with_pos2kml(path):
    """Return a table (lat, lon, ele as ellipsoidal height, GPS time, fix) as pos2kml reads it from a .pos file."""
    output_path = path.with_suffix(".gpx")
    run_program("pos2kml", "-gpx", "-a", "-tg", "-o", output_path, path)
    table = pd.read_xml(output_path, xpath="{*}wpt[{*}time]", parser="etree")  # the base station has no time
    return table.assign(time=pd.to_datetime(table["time"]).dt.tz_localize(None))
