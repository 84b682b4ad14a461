import gzip
import pickle

import numpy as np
import pytest
from skyfield.api import EarthSatellite, load
from skyfield.framelib import itrs

from gnss_samples import (
    KEPLERIAN_ELEMENTS,
    NOON_S,
    SUNDAY_S,
    build_omm_fields,
    format_daily_ephemerides,
    format_ephemeris,
    format_mean_elements,
    format_navigation_file,
    format_observation_file,
    format_sp3,
    write_file,
)
from railsky.core.errors import InputError, InputErrorGroup
from railsky.gnss.constellation import build_nominal_constellation
from railsky.readers.gnss import orbit_files
from railsky.readers.gnss.formats import detect_file_kind
from railsky.readers.gnss.orbit_files import read_orbits
from railsky.readers.gnss.sp3 import read_sp3
from rtklib_oracle import get_recorded_positions_m

TIMES_S = NOON_S + np.array([-1700.0, 0, 333.3, 1500])


def read_texts(directory, *texts, start_s=NOON_S - 1800, end_s=NOON_S + 1800):
    return read_orbits(
        [write_file(directory, text, f"{index}.txt") for index, text in enumerate(texts)], start_s, end_s
    )


def convert_to_sp3(orbits, names, time_system="GPS", gps_offset_s=0):
    time_s = NOON_S + np.arange(-7, 8) * 900.0
    return format_sp3(names, time_s, orbits.compute_positions_ecef_m(time_s + gps_offset_s), time_system)


@pytest.mark.parametrize("version", [3, 4])
def test_broadcast_orbits_equal_rtklib(tmp_path, version):
    names = sorted([*KEPLERIAN_ELEMENTS, "R02"])
    orbits = read_texts(
        tmp_path, format_navigation_file([format_ephemeris(name, version=version) for name in names], version)
    )
    assert (orbits.satellites, orbits.notes) == (tuple(names), ())
    expected_m = get_recorded_positions_m("synthetic", names, TIMES_S)
    np.testing.assert_allclose(orbits.compute_positions_ecef_m(TIMES_S), expected_m, atol=0.5, rtol=0)


@pytest.mark.parametrize(("name", "kind"), [("G05", "N: GPS NAV DATA"), ("R02", "G: GLONASS NAV DATA")])
def test_rinex_2_equals_rinex_3(tmp_path, name, kind):
    rinex_2_m = read_texts(
        tmp_path, format_navigation_file([format_ephemeris(name, version=2)], 2, kind)
    ).compute_positions_ecef_m(TIMES_S)
    assert np.isfinite(rinex_2_m).all()
    np.testing.assert_array_equal(
        rinex_2_m,
        read_texts(tmp_path, format_navigation_file([format_ephemeris(name)])).compute_positions_ecef_m(TIMES_S),
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        lambda text: text.rstrip(),
    ],
)
def test_line_endings_bom_and_blank_lines_are_ignored(tmp_path, transform):
    broadcast = format_navigation_file(format_daily_ephemerides(["G05"]))
    precise = convert_to_sp3(read_texts(tmp_path, broadcast), ["G05"])
    for text in (
        broadcast,
        precise,
        *(format_mean_elements(encoding, build_omm_fields()) for encoding in ("tle", "csv", "json", "xml", "kvn")),
    ):
        baseline, changed = read_texts(tmp_path, text), read_texts(tmp_path, transform(text))
        assert changed.notes == baseline.notes
        np.testing.assert_array_equal(
            changed.compute_positions_ecef_m(TIMES_S), baseline.compute_positions_ecef_m(TIMES_S)
        )


def test_gzip_is_read_and_unsupported_systems_are_reported(tmp_path):
    text = format_navigation_file(
        [
            format_ephemeris("G07").replace("G07", "J01"),
            format_ephemeris("R02").replace("R02", "S23"),
            format_ephemeris("G05"),
        ]
    )
    path = write_file(tmp_path, gzip.compress(text.encode()), "brdc.GZ")
    orbits = read_orbits([path], NOON_S, NOON_S)
    assert (orbits.satellites, detect_file_kind(path)) == (("G05",), "orbits")
    assert [note.rpartition(": ")[2] for note in orbits.notes] == ["J01, S23."]


def test_orbits_are_continuous_across_a_week_boundary(tmp_path):
    saturday, sunday = (
        format_navigation_file([format_ephemeris(name, SUNDAY_S + offset_s) for name in ("C20", "G05")])
        for offset_s in (-7200, 7200)
    )
    time_s = SUNDAY_S + np.arange(-14_000, 14_000, 500.0)
    merged = read_texts(tmp_path, saturday, sunday, start_s=time_s[0], end_s=time_s[-1])
    continuous = read_texts(
        tmp_path,
        format_navigation_file(format_daily_ephemerides(["C20", "G05"], centre_s=SUNDAY_S)),
        start_s=SUNDAY_S,
        end_s=SUNDAY_S,
    )
    assert merged.notes == ()
    np.testing.assert_allclose(
        merged.compute_positions_ecef_m(time_s), continuous.compute_positions_ecef_m(time_s), atol=50, rtol=0
    )
    assert np.isfinite(merged.compute_positions_ecef_m(time_s)).all()

    partial = read_texts(tmp_path, saturday, start_s=time_s[0], end_s=time_s[-1])
    assert partial.covers(time_s[[0, -1]]).tolist() == [True, False]
    assert "do not cover the run between 2024-02-04 00:29" in partial.notes[0]


def test_stale_and_unhealthy_satellites_are_excluded_and_reported(tmp_path):
    records = [format_ephemeris("G05"), format_ephemeris("G07", health=63), format_ephemeris("E11", NOON_S - 6 * 3600)]
    orbits = read_texts(tmp_path, format_navigation_file(records))
    assert orbits.satellites == ("G05",)
    assert "unhealthy: G07" in orbits.notes[0]
    assert "stale" in orbits.notes[1]
    assert "E11" in orbits.notes[1]
    assert orbits.build_constellation(NOON_S).satellites == ("E11", "G05")


def test_unhealthy_record_overrides_a_healthy_duplicate(tmp_path):
    text = format_navigation_file(
        [
            format_ephemeris("G05", NOON_S - 3600),
            format_ephemeris("G05", NOON_S + 3600),
            format_ephemeris("G05", NOON_S + 3600, health=1),
        ]
    )
    assert np.isfinite(read_texts(tmp_path, text).compute_positions_ecef_m(TIMES_S[[0, -1]])[:, 0, 0]).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("copies", [1, 2])
def test_mislabelled_records_are_rejected(tmp_path, copies):
    records = format_daily_ephemerides(["G05", "G07"])
    baseline = read_texts(tmp_path, format_navigation_file(records))
    records[2 : 2 + copies] = [
        format_ephemeris("G05", NOON_S + 7200 * step, elements_from="G07") for step in range(copies)
    ]
    orbits = read_texts(tmp_path, format_navigation_file(records))
    assert f"Implausible records rejected: {copies}, of G05." in orbits.notes[0]
    np.testing.assert_allclose(
        orbits.compute_positions_ecef_m(TIMES_S), baseline.compute_positions_ecef_m(TIMES_S), atol=50, rtol=0
    )


@pytest.mark.parametrize(("time_system", "gps_offset_s"), [("GPS", 0), ("UTC", 18), ("BDT", 14), ("TAI", -19)])
def test_sp3_is_interpolated_in_its_own_time_system(tmp_path, time_system, gps_offset_s):
    nominal, nodes_s = build_nominal_constellation(), np.arange(-7, 8) * 900.0
    orbits = read_texts(
        tmp_path,
        format_sp3(
            nominal.satellites, NOON_S + nodes_s, nominal.compute_positions_ecef_m(nodes_s + gps_offset_s), time_system
        ),
    )
    elapsed_s = np.linspace(-6300, 7100, 50)
    np.testing.assert_allclose(
        orbits.compute_positions_ecef_m(NOON_S + elapsed_s), nominal.compute_positions_ecef_m(elapsed_s), atol=5, rtol=0
    )
    assert np.isnan(orbits.compute_positions_ecef_m([NOON_S + 7300])).all()


def test_sp3_is_not_interpolated_across_missing_positions():
    nominal, nodes_s = build_nominal_constellation(), np.arange(30) * 900.0
    positions_m = nominal.compute_positions_ecef_m(nodes_s)[:, :1]
    positions_m[12:18] = 0
    content = read_sp3("a.sp3", format_sp3(["E01"], NOON_S + nodes_s, positions_m).encode())
    assert content.damaged_count == 0
    np.testing.assert_array_equal(content.ephemerides[0].epoch_gps_s - NOON_S, np.delete(nodes_s, range(12, 18)))


def test_broadcast_health_applies_to_sp3_positions(tmp_path):
    precise = convert_to_sp3(
        read_texts(tmp_path, format_navigation_file(format_daily_ephemerides(["G05", "G07"]))), ["G05", "G07"]
    )
    assert "Assumed healthy" in read_texts(tmp_path, precise).notes[0]
    merged = read_texts(
        tmp_path,
        precise,
        format_navigation_file([format_ephemeris("G05"), format_ephemeris("G07", NOON_S - 8 * 3600, health=1)]),
    )
    assert merged.satellites == merged.build_constellation(NOON_S).satellites == ("G05",)


@pytest.mark.parametrize("encoding", ["tle", "json", "xml", "kvn", "csv"])
def test_mean_elements_equal_skyfield(tmp_path, encoding):
    others = (
        build_omm_fields("NAVSTAR 43 (USA 132)", 24876, MEAN_ANOMALY=10.0),
        build_omm_fields("ISS", 25544, MEAN_MOTION=15.5),
    )
    orbits = pickle.loads(
        pickle.dumps(read_texts(tmp_path, format_mean_elements(encoding, build_omm_fields(), *others)))
    )
    assert orbits.satellites == ("G24876", "G26")
    assert "Objects skipped" in orbits.notes[0]
    timescale = load.timescale(builtin=True)
    time = timescale.utc(2024, 2, 6, 12, 0, TIMES_S - NOON_S - 18)
    expected_m = EarthSatellite.from_omm(timescale, build_omm_fields()).at(time).frame_xyz(itrs).m.T
    np.testing.assert_allclose(orbits.compute_positions_ecef_m(TIMES_S)[:, 1], expected_m, atol=50, rtol=0)


def test_omm_csv_with_decimal_commas_is_read(tmp_path):
    text = format_mean_elements("csv", build_omm_fields(EPOCH="2024-02-06 04:30:00"))
    german = "Bahndaten\n" + text.lower().replace(",", ";").replace(".", ",").replace(" ", "\xa0", 2)
    actual, baseline = (
        read_texts(tmp_path, german),
        read_texts(tmp_path, format_mean_elements("json", build_omm_fields())),
    )
    assert actual.satellites == ("G26",)
    np.testing.assert_array_equal(actual.compute_positions_ecef_m(TIMES_S), baseline.compute_positions_ecef_m(TIMES_S))
    with pytest.raises(InputError, match="EPOCH = '06/02/2024 04:30'"):
        read_texts(tmp_path, text.replace("2024-02-06 04:30:00", "06/02/2024 04:30"))


def test_omm_with_float_ids_and_nan_is_read(tmp_path):
    element_sets = build_omm_fields("GPS", 40534.0), build_omm_fields(MEAN_MOTION=float("nan"))
    orbits = read_texts(tmp_path, format_mean_elements("json", *element_sets))
    assert orbits.satellites == ("G40534",)
    assert "damaged records skipped: 1" in orbits.notes[0]


def test_a_satellite_without_prn_counts_once(tmp_path):
    unnamed, named = format_mean_elements("tle", build_omm_fields("")), format_mean_elements("json", build_omm_fields())
    assert read_texts(tmp_path, unnamed).satellites == ("G40534",)
    assert read_texts(tmp_path, unnamed, named).satellites == ("G26",)
    precise = convert_to_sp3(read_texts(tmp_path, named), ["G09"])
    assert read_texts(tmp_path, unnamed, precise).satellites == ("G09",)
    assert read_texts(tmp_path, named, precise).satellites == ("G09",)  # catalogues give today's PRN to old elements


def test_file_for_another_date_is_rejected_unless_redundant(tmp_path):
    today, last_year = format_navigation_file([format_ephemeris("G05")]), NOON_S - 365 * 86_400
    for outdated in (
        format_navigation_file([format_ephemeris("E11", last_year)]),
        format_mean_elements("tle", build_omm_fields("GSAT0101", MEAN_MOTION=1.7047, EPOCH="2023-02-06T00:00:00.0")),
    ):
        for texts in ([outdated], [today, outdated]):
            with pytest.raises(InputError, match=r"(?s)holds orbits from 2023-02-0.*orbit file of 2024-02-06"):
                read_texts(tmp_path, *texts)
    assert (
        "1.txt is not needed"
        in read_texts(tmp_path, today, format_navigation_file([format_ephemeris("G07", last_year)])).notes[0]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("<html>Please log in</html>", "no supported format"),
        (gzip.compress(b"x"), "compressed"),
        (format_navigation_file([]), "holds no orbit"),
        (format_navigation_file([])[:100], "no complete RINEX header"),
        (format_navigation_file([format_ephemeris("G05")]).replace("3.04", "5.00"), "version '5.00'"),
        (format_navigation_file([format_ephemeris("G05")])[:-200], "no intact record"),
        (format_navigation_file([format_ephemeris("G05", health=1)]), "no healthy satellite"),
        (format_navigation_file([format_ephemeris("G05", elements_from="E11")]), "Implausible"),
        (format_observation_file(["G01"], [NOON_S], [[40.0]]), r"under \[observations\]"),
        (format_mean_elements("json", build_omm_fields(REF_FRAME="GCRF")), "REF_FRAME = GCRF"),
        (format_sp3(["G01"], [NOON_S], np.ones((1, 1, 3))), "too few epochs"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "gzip",
)
def test_invalid_orbit_file_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path, content)


def test_errors_of_all_files_are_reported_together(tmp_path, monkeypatch):
    monkeypatch.setattr(orbit_files, "MAX_FILE_MB", 1)
    oversized = write_file(tmp_path, gzip.compress(b" " * 2_000_000), "big.gz")
    with pytest.raises(InputErrorGroup, match=r"(?s)larger than 1 MB.*missing.rnx: cannot be read"):
        read_orbits([oversized, tmp_path / "missing.rnx"], NOON_S, NOON_S)


def test_a_real_constellation_follows_sgp4_for_ten_days(tmp_path):
    orbits = read_texts(tmp_path, format_mean_elements("tle", build_omm_fields()))
    elapsed_s = np.linspace(0, 10 * 86_164, 100)
    error_m = orbits.build_constellation(NOON_S).compute_positions_ecef_m(elapsed_s) - orbits.compute_positions_ecef_m(
        NOON_S + elapsed_s
    )
    assert np.linalg.norm(error_m, axis=-1).max() < 150e3  # 0.4 degrees seen from the ground
