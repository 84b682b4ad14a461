"""Satellite health and accuracy flags, almanacs, signal selection and binary log detection."""

import binascii
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sgp4.io import fix_checksum

from gnss_samples import (
    NOON_S,
    WEEK_S,
    build_omm_fields,
    corrupt_text,
    format_ephemeris,
    format_mean_elements,
    format_navigation_file,
    format_nmea,
    format_rinex_header,
    format_rmc,
    write_file,
)
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import convert_calendar_to_gps_s
from railsky.readers.gnss.formats import detect_file_kind
from railsky.readers.gnss.observation_files import read_observations
from railsky.readers.gnss.orbit_files import read_orbit_file, read_orbits


def read_texts(directory, *texts, reader=read_orbits, time_gps_s=NOON_S):
    paths = [write_file(directory, text, f"{index}.txt") for index, text in enumerate(texts)]
    return reader(paths, time_gps_s, time_gps_s + 300)


def set_field(text, line_index, field_index, value):
    lines, start = text.splitlines(keepends=True), 4 + 19 * field_index
    lines[line_index] = f"{lines[line_index][:start]}{value:19.12E}{lines[line_index][start + 19 :]}"
    return "".join(lines)


@pytest.mark.parametrize(
    ("name", "accuracy_m", "is_usable"),
    [
        ("E11", -1, False),
        ("E11", 255, False),
        ("E11", 6, True),
        ("G07", 8192, False),
        ("G07", 64, False),
        ("G07", 32, True),
        ("C20", 6144, False),
    ],
)
def test_broadcast_accuracy_decides_usability(tmp_path, name, accuracy_m, is_usable):
    orbits = read_texts(
        tmp_path, format_navigation_file([format_ephemeris("G05"), set_field(format_ephemeris(name), 6, 0, accuracy_m)])
    )
    assert (name in orbits.satellites) == (name in orbits.build_constellation(NOON_S).satellites) == is_usable
    assert (f"count as unhealthy: {name}." in " ".join(orbits.notes)) != is_usable


@pytest.mark.parametrize(
    ("accuracy_index", "flags", "is_usable"),
    [(3, 0, True), (15, 3, True), (15, 0.999999999999e9, True), (12, 0, False), (3, 2, False), (3, 7, False)],
)
def test_glonass_status_line_decides_usability(tmp_path, accuracy_index, flags, is_usable):
    status = "    " + "".join(f"{value:19.12E}" for value in (179, 0, accuracy_index, flags)) + "\n"
    orbits = read_texts(tmp_path, format_navigation_file([format_ephemeris("R02") + status, format_ephemeris("G05")]))
    assert ("R02" in orbits.satellites) == is_usable


@pytest.mark.parametrize(
    ("message", "line_index", "field_index", "value"),
    [("G01 CNAV", 6, 0, 15), ("G01 CNAV", 6, 0, -16), ("G01 CNAV", 5, 2, 15), ("C19 CNV2", 8, 2, 2)],
)
def test_rinex_4_quality_fields_decide_usability(shared, tmp_path, message, line_index, field_index, value):
    text = (shared / "data/orbits/rinex4/BRD400DLR_S_20261800000_01H_MN_trim.rnx").read_text()
    body = text.partition(f"> EPH {message}")[2].partition(">")[0]
    health = []
    for variant in (body, set_field(body, line_index + 1, field_index, value)):
        path = write_file(tmp_path, format_navigation_file([f"> EPH {message}{variant}"], 4))
        health += read_orbit_file(path, NOON_S).ephemerides[0].is_healthy.tolist()
    assert health == [True, False]


def test_satellites_of_other_systems_are_reported(tmp_path):
    [note] = read_texts(
        tmp_path, format_navigation_file([format_ephemeris("G05"), format_ephemeris("J02", elements_from="G07")])
    ).notes
    assert note.endswith("signal: J02.")


def test_replay_excludes_satellites_without_health_where_their_system_has_it(tmp_path):
    orbits = read_texts(
        tmp_path, format_navigation_file([format_ephemeris("G05")]), format_mean_elements("tle", build_omm_fields())
    )
    assert orbits.satellites == ("G05", "G26")
    assert list(orbits.build_constellation(NOON_S).satellites) == ["G05"]
    assert "health is not stated: G26." in orbits.notes[-1]


@pytest.mark.parametrize("encoding", ["tle", "json", "xml", "kvn", "csv"])
def test_sgp4_xp_elements_are_rejected(tmp_path, encoding):
    text = format_mean_elements(encoding, build_omm_fields(EPHEMERIS_TYPE=4))
    if encoding == "tle":
        name, first, second = text.splitlines()
        text = "\n".join([name, fix_checksum(f"{first[:62]}4{first[63:]}"), second])
    with pytest.raises(InputError, match="SGP4-XP"):
        read_texts(tmp_path, text)


def test_sgp4_xp_theory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="MEAN_ELEMENT_THEORY = SGP4-XP"):
        read_texts(tmp_path, format_mean_elements("json", build_omm_fields(MEAN_ELEMENT_THEORY="SGP4-XP")))


def format_almanac(encoding, week, time_of_week_s, rows):
    """Each row is PRN, health, eccentricity, inclination, node rate, sqrt(A), node, perigee and mean anomaly (rad)."""
    blocks = [f"{len(rows)}  CURRENT.ALM\n {week} {time_of_week_s:.0f}\n"] if encoding == "sem" else []
    for prn, health, eccentricity, inclination, node_rate, sqrt_axis, node, perigee, anomaly in rows:
        if encoding == "sem":
            lines = [
                (eccentricity, inclination / np.pi - 0.3, node_rate / np.pi),
                (sqrt_axis, node / np.pi, perigee / np.pi),
                (anomaly / np.pi, 0, 0),
            ]
            elements = "\n".join(" ".join(f"{value: .14E}" for value in line) for line in lines)
            blocks.append(f"{prn}\n63\n0\n{elements}\n{health}\n11\n")
        else:
            blocks.append(f"""******** Week {week} almanac for PRN-{prn:02} ********
ID:                         {prn:02}
Health:                     {health:03}
Eccentricity:               {eccentricity:.10E}
Time of Applicability(s):  {time_of_week_s:.4f}
Orbital Inclination(rad):   {inclination:.10f}
Rate of Right Ascen(r/s):  {node_rate:.10E}
SQRT(A)  (m 1/2):           {sqrt_axis:.6f}
Right Ascen at Week(rad):  {node:.10E}
Argument of Perigee(rad):  {perigee:.9f}
Mean Anom(rad):            {anomaly:.10E}
Af0(s):                     0.1697540283E-003
Af1(s/s):                   0.3637978807E-011
week:                        {week}
""")
    return "\n".join(blocks)


ALMANAC_ROWS = [(5, 0, 0.01, 0.96, -8e-9, 5153.7, 1, 0.9, 0.3), (7, 63, 0.02, 0.95, -8e-9, 5153.6, -2, 0.9, 2)]


@pytest.mark.parametrize("encoding", ["yuma", "sem"])
def test_almanac_agrees_with_precise_orbits(shared, tmp_path, encoding):
    directory, noon_gps_s = (
        shared / "data/orbits/2010-07-01",
        float(convert_calendar_to_gps_s("2010-07-01T12:00", "gps")),
    )
    [broadcast] = read_orbit_file(directory / "brdc1820.10n.gz", noon_gps_s).ephemerides
    noon = broadcast.select((broadcast.epoch_gps_s == noon_gps_s) & broadcast.is_healthy)
    rows = [
        (int(name[1:]), 0, *values[[5, 12, 15, 7, 10, 14, 3]])
        for name, values in zip(noon.satellites, noon.values, strict=True)
    ]
    text = format_almanac(encoding, 1590 - 1024, noon_gps_s % WEEK_S, rows)
    time_gps_s = noon_gps_s + 6 * 3600
    almanac = read_texts(
        tmp_path, "\ufeff" + text.replace("\n", " \r\n").replace("of App", "of\u00a0App"), time_gps_s=time_gps_s
    )
    precise = read_orbits([directory / "igs15904.sp3.gz"], time_gps_s, time_gps_s)
    expected_m = precise.compute_positions_ecef_m(time_gps_s)[
        0, [precise.satellites.index(name) for name in noon.satellites]
    ]
    assert (len(almanac.satellites), almanac.notes, detect_file_kind(tmp_path / "0.txt")) == (len(rows), (), "orbits")
    assert len(rows) > 20
    assert np.linalg.norm(almanac.compute_positions_ecef_m(time_gps_s)[0] - expected_m, axis=1).max() < 5000


@pytest.mark.parametrize("encoding", ["yuma", "sem"])
def test_almanac_health_applies_unless_a_broadcast_record_is_current(tmp_path, encoding):
    text = format_almanac(encoding, 2300 % 1024, NOON_S % WEEK_S, ALMANAC_ROWS)
    assert read_texts(tmp_path, text).satellites == ("G05",)
    broadcast = format_navigation_file(
        [format_ephemeris("G05", NOON_S + 3600, health=1), format_ephemeris("G07", NOON_S + 3600)]
    )
    assert read_texts(tmp_path, text, broadcast).satellites == ("G07",)
    assert "damaged records skipped: 1" in read_texts(tmp_path, text[:-40]).notes[0]
    with pytest.raises(InputError, match="holds orbits from 2024-02-06"):
        read_texts(tmp_path, text, time_gps_s=NOON_S + 2 * WEEK_S)


@pytest.mark.parametrize("encoding", ["yuma", "sem"])
@given(data=st.data())
def test_damaged_almanac_never_gives_a_wrong_position(tmp_path_factory, encoding, data):
    directory, text = tmp_path_factory.getbasetemp(), format_almanac(encoding, 252, NOON_S % WEEK_S, ALMANAC_ROWS)
    expected_m = read_texts(directory, text).compute_positions_ecef_m(NOON_S)
    content = data.draw(corrupt_text(text))
    try:
        orbits = read_texts(directory, content)
    except InputError:
        return
    np.testing.assert_allclose(orbits.compute_positions_ecef_m(NOON_S), expected_m, atol=50)


def test_beidou_b1c_is_read_where_a_satellite_has_no_b1i(tmp_path):
    text = format_nmea(
        format_rmc("120000"),
        "GBGSV,1,1,01,22,40,100,45,1",
        "GBGSV,1,1,02,21,40,100,42,22,40,100,39,3",
        "GPGSV,1,1,02,03,40,100,44,44,30,170,41,1",
        "GPGSV,1,1,01,09,40,100,44,8",
        format_rmc("120001"),
        "GBGSV,1,1,02,21,40,100,41,22,40,100,39,3",
        "GPGSV,1,1,01,03,40,100,44,1",
    )
    observations = read_texts(tmp_path, text, reader=read_observations)
    assert observations.satellites == ("C21", "C22", "G03")
    np.testing.assert_array_equal(observations.cn0_dbhz, [[42, 45, 44], [41, np.nan, 44]])
    assert observations.notes[0].endswith(": G09, GPGSV 44.")


def format_observations(header_rows, *satellites):
    lines = [name + "".join(f"{value:14.3f}  " if value else " " * 16 for value in row) for name, *row in satellites]
    epoch = f"> 2024 02 06 12 00  0.0000000  0{len(lines):3}"
    return format_rinex_header(3.04, "OBSERVATION DATA", *header_rows) + "\n".join([epoch, *lines, ""])


def test_scale_factor_applies_to_its_observation_types_only(tmp_path):
    rows = [("G    2 S1C S1L", "SYS / # / OBS TYPES"), ("G   10   1 S1L", "SYS / SCALE FACTOR")]
    rows += [("C    2 S2I S1P", "SYS / # / OBS TYPES"), ("C  100", "SYS / SCALE FACTOR")]
    rows += [("E    1 S5Q", "SYS / # / OBS TYPES"), ("J    1 S1C", "SYS / # / OBS TYPES")]
    text = format_observations(rows, ("G01", 45, 450), ("G02", 0, 410), ("C21", 0, 4200), ("E05", 40), ("J02", 44))
    observations = read_texts(tmp_path, text, reader=read_observations)
    values = dict(zip(observations.satellites, observations.cn0_dbhz[0], strict=True))
    assert values == {"C21": 42, "E05": 40, "G01": 45, "G02": 41}
    assert "S5Q is used" in observations.notes[0]
    assert observations.notes[1].endswith(": J02.")
    with pytest.raises(InputError, match="SCALE FACTOR '20'"):
        read_texts(tmp_path, text.replace("G   10", "G   20"), reader=read_observations)


SBF_BODY = struct.pack("<HHIH", 4007, 16, 216_000_000, 2300) + b"\0\0"
SBF_BLOCK = b"$@" + struct.pack("<H", binascii.crc_hqx(SBF_BODY, 0)) + SBF_BODY


@pytest.mark.parametrize("reader", [read_orbits, read_observations])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        (SBF_BLOCK[5:] + SBF_BLOCK, "Septentrio SBF"),
        (b"\xb5\x62\x02\x15\x10\0" + bytes(18), "u-blox UBX"),
        (b"\xaa\x44\x12\x1c" + bytes(28), "NovAtel binary"),
        (b"\xd3\x00\x13\x3e\xd0" + bytes(20), "RTCM 3"),
    ],
)
def test_binary_log_is_rejected_with_its_format_name(tmp_path, reader, content, name):
    with pytest.raises(InputError, match=f"{name} format, which railsky does not read"):
        read_texts(tmp_path, content, reader=reader)
