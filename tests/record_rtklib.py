"""Write rtklib_recorded.json: results of RTKLIB functions that its programs do not print.

pyrtklib has no wheel for Python 3.14, so this script runs in an environment of its own:

    uv run --no-project --python 3.11 --with pyrtklib==0.2.7,numpy,hypothesis,sgp4 tests/record_rtklib.py ../shared/data
"""

import gzip
import hashlib
import json
import sys
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyrtklib as rtk

from gnss_samples import KEPLERIAN_ELEMENTS, NOON_S, WEEK_S, format_ephemeris, format_navigation_file

SYSTEMS = {"G": rtk.SYS_GPS, "E": rtk.SYS_GAL, "R": rtk.SYS_GLO, "C": rtk.SYS_CMP}
GPS_EPOCH = datetime(1980, 1, 6)
UTC_TIMES = [
    "1980-01-06T00:00:00",
    "1999-08-21T23:59:47",
    "2016-12-31T23:59:59",
    "2017-01-01T00:00:00",
    "2026-06-29T02:00:00",
]
STATION_FILES = {
    "orbits/rinex4/KMS300DNK_R_20221591000_01H_MN.rnx.gz": datetime(2022, 6, 8, 10, 23),
    "drive/tokyo-2023-06-22/rover.nav.gz": datetime(2023, 6, 22, 1, 11),
}


def convert_to_gtime(seconds):
    return rtk.gpst2time(int(seconds // WEEK_S), seconds % WEEK_S)


def convert_utc_to_gps_s(utc):
    calendar_s = (datetime.fromisoformat(utc) - GPS_EPOCH).total_seconds()
    return rtk.timediff(rtk.utc2gpst(convert_to_gtime(calendar_s)), convert_to_gtime(0))


def compute_sun_ecef_m(time_gps_s):
    sun, earth_rotation_parameters = rtk.Arr1Ddouble(3), rtk.Arr1Ddouble(5)
    for index in range(5):
        earth_rotation_parameters[index] = 0
    utc = rtk.gpst2utc(convert_to_gtime(time_gps_s))
    rtk.sunmoonpos(utc, earth_rotation_parameters, sun, rtk.Arr1Ddouble(3), rtk.Arr1Ddouble(1))
    return [round(sun[axis]) for axis in range(3)]


def compute_position_m(records, propagate, time_gps_s):
    time, position = convert_to_gtime(time_gps_s), rtk.Arr1Ddouble(6)
    nearest = min(records, key=lambda ephemeris: abs(rtk.timediff(ephemeris.toe, time)))
    propagate(time, nearest, position, rtk.Arr1Ddouble(2), rtk.Arr1Ddouble(1))
    return [round(position[axis], 3) for axis in range(3)]


def compute_orbits(rinex_text, times_gps_s):
    parsed = rtk.nav_t()
    with TemporaryDirectory() as directory:
        path = Path(directory, "navigation.rnx")
        path.write_text(rinex_text, encoding="latin-1")
        assert rtk.readrnx(str(path), 1, "", rtk.obs_t(), parsed, rtk.sta_t()) == 1
    all_records = [parsed.eph[row] for row in range(parsed.n)] + [parsed.geph[row] for row in range(parsed.ng)]
    ecef_m = {}
    for letter, system in SYSTEMS.items():
        propagate = rtk.geph2pos if letter == "R" else rtk.eph2pos
        for prn in range(1, 64):
            if records := [ephemeris for ephemeris in all_records if ephemeris.sat == rtk.satno(system, prn)]:
                ecef_m[f"{letter}{prn:02}"] = [compute_position_m(records, propagate, time) for time in times_gps_s]
    return {"times_gps_s": times_gps_s, "ecef_m": ecef_m}


def read_as_rinex_3(path):
    """This RTKLIB predates RINEX 4, whose legacy records are those of version 3 under a title line."""
    header, *blocks = gzip.decompress(path.read_bytes()).decode("latin-1").split("\n> ")
    if not blocks:
        return header
    blocks = [block for block in blocks if block[:4] == "EPH " and block[4] in SYSTEMS]
    lines = [line for block in blocks for line in block.splitlines()[1 : 5 if block[4] == "R" else None]]
    return "\n".join([header.replace("4.00", "3.04", 1), *lines, ""])


def hash_solution_times(path):
    """pos2kml rounds times to 10 ms. This SHA-256 covers them exactly, as int64 microseconds since 1970."""
    solutions = rtk.solbuf_t()
    with TemporaryDirectory() as directory:
        Path(directory, "rover.pos").write_bytes(gzip.decompress(path.read_bytes()))
        assert rtk.readsol([str(Path(directory, "rover.pos"))], 1, solutions)
    times = [solutions.data[row].time for row in range(solutions.n)]
    return hashlib.sha256(np.array([time.time * 10**6 + round(time.sec * 1e6) for time in times], "<i8")).hexdigest()


def main():
    synthetic = format_navigation_file(map(format_ephemeris, sorted([*KEPLERIAN_ELEMENTS, "R02"])))
    orbits = {"synthetic": compute_orbits(synthetic, [NOON_S + offset_s for offset_s in (-1700, 0, 333.3, 1500)])}
    for file, time in STATION_FILES.items():
        orbits[file] = compute_orbits(read_as_rinex_3(Path(sys.argv[1], file)), [(time - GPS_EPOCH).total_seconds()])
    recorded = {
        "gps_s_by_utc": {utc: convert_utc_to_gps_s(utc) for utc in UTC_TIMES},
        "sun_gps_s_and_ecef_m": [[time, *compute_sun_ecef_m(time)] for time in np.linspace(0.7e9, 1.9e9, 40)],
        "orbits": orbits,
        "solution_times_sha256": hash_solution_times(Path(sys.argv[1], "pose/rtklib/demo5_b34f_f.pos.gz")),
    }
    Path(__file__).with_name("rtklib_recorded.json").write_text(json.dumps(recorded) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
