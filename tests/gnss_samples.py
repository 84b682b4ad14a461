"""Writers of small orbit and observation files with known values."""

import json
from datetime import datetime, timedelta
from functools import reduce
from operator import xor

import numpy as np
from hypothesis import strategies as st
from sgp4 import exporter, omm
from sgp4.api import Satrec

WEEK_S = 604_800
SUNDAY_S = 2300.0 * WEEK_S  # 2024-02-04 00:00 GPS time
NOON_S = SUNDAY_S + 2.5 * 86_400

# Square root of the semi-major axis, eccentricity, inclination, node, mean anomaly at NOON_S.
KEPLERIAN_ELEMENTS = {
    "G05": (5153.7, 0.01, 0.96, 1.0, 0.3),
    "G07": (5153.6, 0.02, 0.95, -2.0, 2.0),
    "E11": (5440.6, 0.0003, 0.98, 2.5, -1.0),
    "C20": (5282.6, 0.001, 0.97, 0.5, 1.5),
    "C03": (6493.4, 0.0005, 0.09, 0.0, 1.0),
}
GLONASS_STATE_KM = [(9364.739, -0.267867, 0.0), (-15908.797, 2.398532, 1.9e-9), (-17614.390, -2.307656, 1.9e-9)]


def convert_to_datetime(time_s):
    return datetime(1980, 1, 6) + timedelta(seconds=float(time_s))


def write_file(directory, text, name="file.txt"):
    """Write `text` (str or bytes) to `directory / name` and return the path."""
    path = directory / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def format_rinex_header(version, kind, *extra_rows):
    rows = [(f"{version:9.2f}{'':11}{kind:20}M", "RINEX VERSION / TYPE"), *extra_rows, ("", "END OF HEADER")]
    return "".join(f"{content:60}{label}\n" for content, label in rows)


def format_ephemeris(name, time_s=NOON_S, health=0, version=3, elements_from=None):
    """Format a RINEX navigation record at `time_s`, in the system's time. All epochs of a satellite share one orbit."""
    if name[0] == "R":
        rows = [(*GLONASS_STATE_KM[0], health), (*GLONASS_STATE_KM[1], 1), (*GLONASS_STATE_KM[2], 0)]
    else:
        sqrt_axis, eccentricity, inclination, node, anomaly = KEPLERIAN_ELEMENTS[elements_from or name]
        week, time_of_week_s = divmod(time_s, WEEK_S)
        anomaly += (np.sqrt(3.986005e14) / sqrt_axis**3 + 4e-9) * (time_s - NOON_S)
        node += -8e-9 * (time_s - NOON_S) - 7.2921151467e-5 * (week * WEEK_S - SUNDAY_S)
        if name == "C03":
            node = np.pi + 7.292115e-5 * time_of_week_s  # makes the orbit equatorial after the GEO frame rotation
        anomaly, node = (np.array([anomaly, node]) + np.pi) % (2 * np.pi) - np.pi
        rows = [
            (1, -90.0, 4e-9, anomaly),
            (-4e-6, eccentricity, 5e-6, sqrt_axis),
            (time_of_week_s, 6e-8, node, -9e-8),
            (inclination, 280.0, 0.9, -8e-9),
            (1e-10, 517 if name[0] == "E" else 1, week - (1356 if name[0] == "C" else 0), 0),
            (2.0, health, 0, 1),
            (time_of_week_s, 4),
        ]
    epoch = convert_to_datetime(time_s)
    prefix = (
        f"{name[1:]} {epoch:%y %m %d %H %M} {epoch.second:4.1f}"
        if version == 2
        else f"{name} {epoch:%Y %m %d %H %M %S}"
    )
    lines = [prefix + f"{0:19.12E}" * 3]
    lines += [" " * (3 if version == 2 else 4) + "".join(f"{value:19.12E}" for value in row) for row in rows]
    if version == 4:
        lines.insert(0, f"> EPH {name} " + {"G": "LNAV", "E": "INAV", "R": "FDMA", "C": "D1"}[name[0]])
    return "".join(line.replace("E+", "D+") + "\n" if version == 2 else line + "\n" for line in lines)


def format_navigation_file(records, version=3, kind="N: GNSS NAV DATA"):
    return format_rinex_header({2: 2.11, 3: 3.04, 4: 4.0}[version], kind) + "".join(records)


def format_daily_ephemerides(names, version=3, centre_s=NOON_S):
    """Format five records per satellite, two hours apart."""
    return [
        format_ephemeris(name, centre_s + hours * 3600, version=version)
        for name in names
        for hours in (-4, -2, 0, 2, 4)
    ]


def format_sp3(satellites, time_s, positions_m, time_system="GPS"):
    lines = [
        f"#dP{convert_to_datetime(time_s[0]):%Y %m %d %H %M}  0.00000000",
        "## 2300",
        f"%c M  cc {time_system} ccc",
    ]
    for epoch_s, row in zip(time_s, positions_m / 1000, strict=True):
        lines.append(f"*  {convert_to_datetime(epoch_s):%Y %m %d %H %M} {convert_to_datetime(epoch_s).second:11.8f}")
        lines += [
            f"P{name}{x:14.6f}{y:14.6f}{z:14.6f}{0:14.6f}" for name, (x, y, z) in zip(satellites, row, strict=True)
        ]
    return "\n".join([*lines, "EOF\n"])


def build_omm_fields(name="GPS BIIF-9 (PRN 26)", catalogue_number=40534, **overrides):
    return {
        "OBJECT_NAME": name,
        "OBJECT_ID": "2015-013A",
        "EPOCH": "2024-02-06T04:30:00.000000",
        "MEAN_MOTION": 2.00563771,
        "ECCENTRICITY": 0.0081,
        "INCLINATION": 54.2,
        "RA_OF_ASC_NODE": 98.6,
        "ARG_OF_PERICENTER": 26.9,
        "MEAN_ANOMALY": 304.05,
        "EPHEMERIS_TYPE": 0,
        "CLASSIFICATION_TYPE": "U",
        "NORAD_CAT_ID": catalogue_number,
        "ELEMENT_SET_NO": 999,
        "REV_AT_EPOCH": 6400,
        "BSTAR": 0,
        "MEAN_MOTION_DOT": 0,
        "MEAN_MOTION_DDOT": 0,
    } | overrides


def format_mean_elements(encoding, *element_sets):
    if encoding == "json":
        return json.dumps(element_sets)
    if encoding == "csv":
        return "".join(
            ",".join(map(str, row)) + "\n"
            for row in [element_sets[0].keys(), *(fields.values() for fields in element_sets)]
        )
    if encoding == "kvn":
        pairs = [pair for fields in element_sets for pair in [("CCSDS_OMM_VERS", "2.0"), *fields.items()]]
        return "".join(f"{key} = {value}{' [deg]' * (key == 'INCLINATION')}\n" for key, value in pairs)
    if encoding == "xml":
        bodies = ["".join(f"<{key}>{value}</{key}>" for key, value in fields.items()) for fields in element_sets]
        return '<ndm xmlns="urn:x">' + "".join(f"<omm><segment>{body}</segment></omm>" for body in bodies) + "</ndm>"
    lines = []
    for fields in element_sets:
        omm.initialize(model := Satrec(), fields)
        lines += [fields["OBJECT_NAME"], *exporter.export_tle(model)]
    return "\n".join([*filter(None, lines), ""])


def format_observation_file(satellites, time_s, cn0_dbhz, version=3, time_system="GPS", extra_rows=()):
    types = ["C1", "L1", "D1", "P2", "L2", "S2", "S1"] if version == 2 else ["C1C", "S2W", "L1C", "S1C"]
    if version == 2:
        rows = [(f"{len(types):6}" + "".join(f"{name:>6}" for name in types), "# / TYPES OF OBSERV")]
    else:
        rows = [(f"{letter}{len(types):5} {' '.join(types)}", "SYS / # / OBS TYPES") for letter in "GER"]
    first = (
        f"{convert_to_datetime(time_s[0]):  %Y    %m    %d    %H    %M}    0.0000000     {time_system}",
        "TIME OF FIRST OBS",
    )
    lines = []
    for epoch_s, row in zip(time_s, cn0_dbhz, strict=True):
        tracked = [(name, value) for name, value in zip(satellites, row, strict=True) if np.isfinite(value)]
        epoch_text = f"{convert_to_datetime(epoch_s):%m %d %H %M}{epoch_s % 60:11.7f}  0{len(tracked):3}"
        other_values = [2e7, 1e8, 100.0, 2e7, 1e8, 31.0] if version == 2 else [2e7, 31.0, 1e8]
        fields = [[f"{number:14.3f}  " for number in (*other_values, value)] for _, value in tracked]
        if version == 2:
            names = "".join(name for name, _ in tracked)
            lines.append(f" {convert_to_datetime(epoch_s):%y} {epoch_text}{names[:36]}")
            lines += [" " * 32 + names[start : start + 36] for start in range(36, len(names), 36)]
            lines += ["".join(part) for values in fields for part in (values[:5], values[5:])]
        else:
            lines.append(f"> {convert_to_datetime(epoch_s):%Y} {epoch_text}")
            lines += [name + "".join(values) for (name, _), values in zip(tracked, fields, strict=True)]
    header = format_rinex_header(2.11 if version == 2 else 3.04, "OBSERVATION DATA", *rows, first, *extra_rows)
    return header + "\n".join([*lines, ""])


def format_nmea(*sentences):
    return "".join(f"${text}*{reduce(xor, text.encode()):02X}\r\n" for text in sentences)


def format_rmc(epoch_text, day="060224", status="A"):
    return f"GPRMC,{epoch_text},{status},5000.0,N,01000.0,E,0.0,0.0,{day},,,A"


@st.composite
def corrupt_text(draw, text, allow_digits=False):
    """Draw `text` truncated, overwritten or with inserted bytes. `allow_digits` also permits valid-looking numbers."""
    content = text.encode()
    start = draw(st.randoms(use_true_random=True)).randrange(len(content))
    noise = draw(
        st.lists(
            st.sampled_from([b"\0", b"\xff", b"#", b"x", b"\n", *([b"7", b"-"] * allow_digits)]), min_size=1, max_size=4
        )
    )
    noise = b"".join(noise)
    head, tail = content[:start], content[start:]
    lost_count = draw(st.integers(1, 300))
    variants = [
        head,
        head + noise + tail[len(noise) :],
        head + noise + tail,
        head + b"\0" * lost_count + tail[lost_count:],
    ]
    return draw(st.sampled_from(variants + [head + tail[lost_count:]] * allow_digits))
