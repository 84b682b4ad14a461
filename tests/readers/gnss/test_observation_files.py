import gzip

import numpy as np
import pytest
from pynmeagps import NMEAReader

from gnss_samples import (
    NOON_S,
    WEEK_S,
    format_navigation_file,
    format_nmea,
    format_observation_file,
    format_rinex_header,
    format_rmc,
    write_file,
)
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import convert_calendar_to_gps_s
from railsky.readers.gnss.formats import detect_file_kind
from railsky.readers.gnss.nmea import read_nmea
from railsky.readers.gnss.observation_files import read_observations
from rtklib_oracle import read_cn0_with_convbin

SATELLITES = ("E02", "E11", *(f"G{number:02}" for number in range(1, 13)), "R05")
TIMES_S = NOON_S + np.arange(6) / 2
CN0 = np.random.default_rng(1).integers(100, 200, (6, len(SATELLITES))) / 4
CN0[1, 3:] = CN0[3] = np.nan
UTC_NOON_S = NOON_S + 18


def read_texts(directory, *texts, start_gps_s=NOON_S):
    return read_observations(
        [write_file(directory, text, f"{index}.obs") for index, text in enumerate(texts)],
        start_gps_s,
        start_gps_s + 300,
    )


def assert_equals_rtklib(actual, path):
    expected = np.full(actual.cn0_dbhz.shape, np.nan, np.float32)
    for time_gps_s, satellite, cn0_dbhz in read_cn0_with_convbin(path):
        if satellite in actual.satellites:
            (row,) = np.flatnonzero(np.abs(actual.time_gps_s - time_gps_s) < 1e-5)
            expected[row, actual.satellites.index(satellite)] = cn0_dbhz
    np.testing.assert_array_equal(actual.cn0_dbhz, expected)


@pytest.mark.parametrize("version", [2, 3])
def test_rinex_round_trips_and_equals_rtklib(tmp_path, version):
    text = format_observation_file(SATELLITES, TIMES_S, CN0, version)
    for variant in (text, "\ufeff" + text.replace("\n", "\r\n"), text.rstrip(), text + "\n\n"):
        observations = read_texts(tmp_path, variant)
        assert (observations.satellites, observations.notes) == (SATELLITES, ())
        np.testing.assert_array_equal(observations.time_gps_s, TIMES_S)
        np.testing.assert_array_equal(observations.cn0_dbhz, CN0)
    assert_equals_rtklib(observations, write_file(tmp_path, text, "a.obs"))
    assert detect_file_kind(tmp_path / "a.obs") == "observations"


def test_tokyo_drive_equals_rtklib(shared, tmp_path):
    path = shared / "data/drive/tokyo-2023-06-22/rover.obs.gz"
    actual = read_observations([path], *convert_calendar_to_gps_s(["2023-06-22T01:09", "2023-06-22T01:14"], "gps"))
    assert actual.cn0_dbhz.shape == (251, 37)
    assert [note.rpartition(": ")[2] for note in actual.notes] == ["C61, J02, J03, J04, J07."]
    assert_equals_rtklib(actual, write_file(tmp_path, gzip.decompress(path.read_bytes()), "a.obs"))


def test_time_system_scale_factor_and_header_events_are_applied(tmp_path):
    text = format_observation_file(
        SATELLITES[2:4],
        TIMES_S[:1],
        [[412.0, 455.0]],
        time_system="GLO",
        extra_rows=[("G   10   1 S1C", "SYS / SCALE FACTOR")],
    )
    text += f">{'':30}4  1\n{'G    1 S1C':60}SYS / # / OBS TYPES\n> 2024 02 06 12 00  1.0000000  0  1\nG02{300:14.3f}\n"
    observations = read_texts(tmp_path, text)
    np.testing.assert_array_equal(observations.time_gps_s, [UTC_NOON_S, UTC_NOON_S + 1])
    np.testing.assert_allclose(observations.cn0_dbhz, [[41.2, 45.5], [np.nan, 30]], rtol=1e-6)


def test_overlapping_files_count_once(tmp_path):
    parts = [
        format_observation_file(SATELLITES, TIMES_S[part] + offset_s, CN0[part])
        for part, offset_s in [(slice(2, 6), 0), (slice(0, 3), 0), (slice(0, 1), 86_400)]
    ]
    observations = read_texts(tmp_path, *parts)
    np.testing.assert_array_equal(observations.cn0_dbhz, CN0)
    assert observations.spans_gps_s == ((TIMES_S[2], TIMES_S[5]), (TIMES_S[0], TIMES_S[2]))
    assert "2.obs is not needed" in observations.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_observation_file(SATELLITES, TIMES_S + 86_400, CN0), "covers 2024-02-07"),
        (
            format_observation_file(SATELLITES, TIMES_S, CN0).replace("C1C S2W L1C S1C", "D5Q D2W L1C D1C"),
            "convbin -os",
        ),
        (format_observation_file(SATELLITES, TIMES_S, CN0 / 6), "unit other than"),
        (format_observation_file(SATELLITES, TIMES_S, CN0 * np.nan), "no signal strength"),
        (format_observation_file(SATELLITES, TIMES_S, CN0).replace("C1C S2W", "C1C    "), "observation types"),
        (
            f"{'3.0':60}CRINEX VERS   / TYPE\n" + format_rinex_header(3.04, "OBSERVATION DATA"),
            "not a valid Compact RINEX",
        ),
        (format_navigation_file([]), r"under \[orbits\]"),
        (format_nmea(format_rmc("120000")), "GSV"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_observation_file_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path, content)


def test_gsv_ids_signals_and_outages_are_parsed(tmp_path):
    text = format_nmea(
        format_rmc("120000"),
        "GPGSV,2,1,05,05,40,100,45,44,30,170,41,07,10,020,,70,50,200,39,1",
        "GPGSV,2,2,05,311,20,300,37,1",
        "GPGSV,1,1,01,05,40,100,30,6",
        "GAGSV,1,1,01,03,40,100,28,1",
        "GAGSV,1,1,01,03,40,100,44,7",
        "BDGSV,1,1,01,220,40,100,42",
        format_rmc("120001"),
        "GPGSV,2,2,05,311,20,300,37,1",
        format_rmc("120010", status="V"),
        "GPGSV,1,1,00",
    )
    observations = read_texts(tmp_path, text)
    assert dict(zip(observations.satellites, observations.cn0_dbhz[0], strict=True)) == {
        "C20": 42,
        "E03": 44,
        "E11": 37,
        "G05": 45,
        "R06": 39,
    }
    np.testing.assert_array_equal(observations.time_gps_s, [UTC_NOON_S, UTC_NOON_S + 10])
    assert np.isnan(observations.cn0_dbhz[1]).all()
    assert "incomplete GSV sentences: 1" in observations.notes[0]


def test_interleaved_talkers_are_held(tmp_path):
    text = format_nmea(
        format_rmc("120000"), "GPGSV,1,1,01,05,40,100,45", format_rmc("120001"), "GLGSV,1,1,01,70,40,100,40"
    )
    assert read_texts(tmp_path, text).cn0_dbhz[1].tolist() == [45, 40]


@pytest.mark.parametrize("name", ["2008-05-26/ubx_20080526.nmea", "misc/ublox-neo-m9n-nmea.log"])
def test_gsv_equals_pynmeagps(shared, name):
    path, expected = shared / "data/nmea" / name, {}
    for message in (NMEAReader.parse(line) for line in path.read_text().splitlines() if line.startswith("$")):
        if message.msgID == "RMC":
            time_s = float(convert_calendar_to_gps_s(f"{message.date}T{message.time}", "utc"))
        for slot in range(1, 5) if message.msgID == "GSV" else ():
            number, cn0_dbhz = (getattr(message, f"{field}_{slot:02}", "") for field in ("svid", "cno"))
            letter, base = {"GP": ("G", 0), "GL": ("R", 64), "GA": ("E", 0), "GB": ("C", 0)}[message.talker]
            if cn0_dbhz and (letter != "G" or number <= 32):
                expected[time_s, f"{letter}{number - base:02}"] = cn0_dbhz
    observations = read_observations([path], min(expected)[0], max(expected)[0])
    cells = np.argwhere(np.isfinite(observations.cn0_dbhz))
    assert {
        (observations.time_gps_s[row], observations.satellites[column]): observations.cn0_dbhz[row, column]
        for row, column in cells
    } == expected


def read_sentence_times(text, near_gps_s=None):
    log = read_nmea("a.nmea", text.encode(), {"GGA", "HDT"}, near_gps_s)
    return [sentence.time_gps_s - UTC_NOON_S for sentence in log], " ".join(log.notes)


def test_date_advances_at_midnight():
    text = format_nmea(
        "GPGGA,235959.5", format_rmc("235959.5"), "GPGGA,000000.5", "GPHDT,10.0,T", format_rmc("000001.5", "070224")
    )
    assert read_sentence_times(text) == ([43_199.5, 43_200.5, 43_200.5], "")


def test_log_without_dates_requires_an_approximate_time():
    text = format_nmea("GPGGA,235959", "GPGGA,000000")
    assert read_sentence_times(text, NOON_S + 43_000)[0] == [43_199, 43_200]
    with pytest.raises(InputError, match="no date"):
        read_sentence_times(text)
    assert read_sentence_times(format_nmea("GPZDA,120000,06,02,2024,00,00", "GPGGA,120001")) == ([1], "")


def test_week_rollover_is_corrected():
    rolled_over = format_nmea(format_rmc("120001", "220604"), "GPGGA,120001")
    assert read_sentence_times(rolled_over)[0] == [1 - 1024 * WEEK_S - 5]  # five leap seconds in between
    assert read_sentence_times(rolled_over, NOON_S)[0] == [1]
    times_s, notes = read_sentence_times(format_nmea(format_rmc("120000"), "GPGGA,120000") + rolled_over)
    assert times_s == [0, 1]
    assert "rollover" in notes


def test_cold_start_timestamps_are_dropped():
    cold_start = format_nmea("GPGGA,", "GPHDT,1.0,T", "GPGGA,000012", format_rmc("000012", "060180", "V"))
    assert read_sentence_times(cold_start + format_nmea(format_rmc("120000"), "GPGGA,120000")) == ([0], "")


def test_bad_checksums_and_binary_data_are_skipped():
    text = (
        format_nmea(format_rmc("120000"))
        + "\xb5b\0junk "
        + format_nmea("GPGGA,120000", "GPGGA,120001").replace("120001", "120007")
        + format_nmea("GPHDT,1.0,T")
    )
    assert read_sentence_times(text) == ([0], "Truncated or damaged sentences skipped: 1.")
    assert read_sentence_times(f"${format_rmc('120000')}\n$GPGGA,120000\n$GPGGA,120001.2")[0] == [0]
