"""Accuracy on public data. Run with -s to print the metrics in docs/orbits-and-signal.md."""

import numpy as np
import pandas as pd
import pytest
from pynmeagps import NMEAReader

from railsky.core.errors import InputError
from railsky.geodesy.directions import convert_angles_to_enu, convert_enu_to_angles, wrap_angle_deg
from railsky.geodesy.time_scales import convert_calendar_to_gps_s
from railsky.geodesy.wgs84 import compute_look_directions_enu
from railsky.gnss.dop import compute_dop
from railsky.readers.gnss.formats import detect_file_kind
from railsky.readers.gnss.orbit_files import read_orbit_file, read_orbits
from rtklib_oracle import get_recorded_positions_m


def read_day(shared, day, *patterns):
    time_s = convert_calendar_to_gps_s(day, "gps") + np.arange(100, 86_400, 421.0)
    paths = [path for pattern in patterns for path in (shared / "data").glob(pattern)]
    return read_orbits(paths, time_s[0], time_s[-1]), time_s


def compute_distances_m(first, second, time_s):
    """Return the distance between `first` and `second` by time (rows) and common satellite (columns)."""
    a, b = (
        dict(zip(orbit_set.satellites, orbit_set.compute_positions_ecef_m(time_s).swapaxes(0, 1), strict=True))
        for orbit_set in (first, second)
    )
    return pd.DataFrame({name: np.linalg.norm(a[name] - b[name], axis=1) for name in a.keys() & b.keys()})


def test_only_implausible_records_are_rejected(shared):
    paths = [path for pattern in ("orbits/*/*", "tle/*/*", "*/*/*.nav*") for path in (shared / "data").glob(pattern)]
    assert {detect_file_kind(path) for path in paths} == {"orbits"}
    notes_by_file = {path.name: file.notes for path in paths if (file := read_orbit_file(path, 0)).notes}
    unread = {
        name: notes[0].rpartition(": ")[2] for name, notes in notes_by_file.items() if "supported system" in notes[0]
    }
    assert {name[0] for names in unread.values() for name in names.split(", ")} == set("IJS")
    assert {name for name, notes in notes_by_file.items() if len(notes) > (name in unread)} == {
        "brdc1820.10n.gz",
        "OPEC00NOR_S_20220010000_01D_CN.rnx.gz",
    }
    assert "rejected: 1, of G01." in notes_by_file["brdc1820.10n.gz"][0]


@pytest.mark.parametrize(
    ("day", "broadcast", "precise", "counts"),
    [
        ("2009-04-01", "brdc*", "igl*", {"R": 18}),
        ("2010-07-01", "brdc*", "igs*", {"G": 30}),
        ("2020-06-25", "ESBC*", "COD*", {"G": 31, "E": 22, "R": 21, "C": 10}),
        ("2023-01-01", "BRDC*", "GFZ*", {"G": 31, "E": 24, "R": 21, "C": 43}),
    ],
)
def test_broadcast_agrees_with_sp3(shared, day, broadcast, precise, counts):
    (actual, time_s), (reference, _) = (read_day(shared, day, f"orbits/{day}/{name}") for name in (broadcast, precise))
    table = compute_distances_m(actual, reference, time_s)
    for letter, count in counts.items():
        error_m = table.filter(like=letter).to_numpy()
        print(f"{day} {letter}: median {np.nanmedian(error_m):.1f} m, worst {np.nanmax(error_m):.0f} m")
        assert error_m.shape[1] == count
        assert np.nanmedian(error_m) < 5
        assert np.nanmax(error_m) < 50


def test_file_with_angles_in_semicircles_is_rejected(shared):
    with pytest.raises(InputError, match="Implausible records rejected: 239"):
        read_day(shared, "2022-01-01", "orbits/2022-01-01/OPEC*")
    (merged, time_s), (precise, _) = (
        read_day(shared, "2022-01-01", f"orbits/2022-01-01/{name}") for name in ("*", "COD*")
    )
    assert "Implausible" in " ".join(merged.notes)
    np.testing.assert_array_equal(merged.compute_positions_ecef_m(time_s), precise.compute_positions_ecef_m(time_s))


def test_tle_agrees_with_sp3_and_broadcast(shared):
    (actual, time_s), (reference, _) = (
        read_day(shared, "2025-07-04", f"{kind}/2025-07-04/*") for kind in ("tle", "orbits")
    )
    error_m = compute_distances_m(actual, reference, time_s).to_numpy()
    print(f"TLE: median {np.median(error_m) / 1000:.1f} km")
    assert error_m.shape[1] == 32
    assert np.median(error_m) < 2000

    mixed, _ = read_day(shared, "2024-01-15", "tle/2024-01-15/*", "orbits/train-days/*")
    broadcast, _ = read_day(shared, "2024-01-15", "orbits/train-days/*")
    assert {name for name in mixed.satellites if name[0] == "G"} == {*broadcast.satellites, "G27"}  # only in the TLE
    assert [sum(name[0] == letter for name in mixed.satellites) for letter in "ERC"] == [28, 26, 51]
    assert "stale, for all or part of the run: C38." in " ".join(mixed.notes)  # its elements are 20 days old


def test_all_encodings_of_an_element_set_agree(shared):
    parsed = [read_day(shared, "2026-06-16", f"tle/omm/24876.{encoding}") for encoding in ("tle", "json", "kvn", "xml")]
    for orbits, time_s in parsed:
        assert compute_distances_m(orbits, parsed[0][0], time_s)["G24876"].to_numpy().max() < 5


@pytest.mark.parametrize(
    ("file", "time_iso"),
    [
        ("orbits/rinex4/KMS300DNK_R_20221591000_01H_MN.rnx.gz", "2022-06-08T10:23"),
        ("drive/tokyo-2023-06-22/rover.nav.gz", "2023-06-22T01:11"),
    ],
)
def test_station_files_equal_rtklib(shared, file, time_iso):
    time_s = float(convert_calendar_to_gps_s(time_iso, "gps"))
    orbits = read_orbits([shared / "data" / file], time_s, time_s)
    assert {name[0] for name in orbits.satellites} == set("GERC")
    expected_m = get_recorded_positions_m(file, orbits.satellites, [time_s])
    np.testing.assert_allclose(orbits.compute_positions_ecef_m([time_s]), expected_m, atol=0.5, rtol=0)


def test_modern_messages_agree_with_legacy_ones(shared):
    records = read_orbit_file(shared / "data/orbits/rinex4/BRD400DLR_S_20261800000_01H_MN_trim.rnx", 0).ephemerides
    beidou, modern, legacy = records
    rows = np.arange(2)
    assert all(orbit_set.is_healthy.all() for orbit_set in records)
    assert beidou.satellites.tolist() == ["C19"]
    error_m = modern.compute_ecef_m(rows, legacy.epoch_gps_s) - legacy.compute_ecef_m(rows, legacy.epoch_gps_s)
    assert np.abs(error_m).max() < 3


def test_angles_and_dop_agree_with_a_receiver(shared):
    directory = shared / "data/nmea/2008-05-26"
    orbits = read_orbits(
        [directory / "ubx_20080526.nav"], *convert_calendar_to_gps_s(["2008-05-26T05:59", "2008-05-26T06:04"], "utc")
    )
    actual, expected, dop_errors = [], [], []
    for message in map(NMEAReader.parse, (directory / "ubx_20080526.nmea").read_text().splitlines()):
        if message.msgID == "RMC":
            positions_m = orbits.compute_positions_ecef_m(
                convert_calendar_to_gps_s(f"{message.date}T{message.time}", "utc")
            )
            directions = compute_look_directions_enu(positions_m, message.lat, message.lon, 994)
            angles = dict(zip(orbits.satellites, np.transpose(convert_enu_to_angles(directions[0])), strict=True))
        elif message.msgID == "GSA":
            is_used = np.isin(
                orbits.satellites, [f"G{getattr(message, f'svid_{slot:02}'):0>2}" for slot in range(1, 13)]
            )
            dop = compute_dop(directions, is_used[None], orbits.satellites, [0.0])
            dop_errors += [dop[name.lower()][0] - getattr(message, name) for name in ("PDOP", "HDOP", "VDOP")]
        elif message.msgID == "GSV":
            for slot in range(1, 5):
                number, *reported_deg = (getattr(message, f"{field}_{slot:02}", 0) for field in ("svid", "az", "elv"))
                if f"G{number:02}" in angles:
                    actual.append(angles[f"G{number:02}"])
                    expected.append(reported_deg)
    arcs_deg = np.degrees(
        np.arccos(
            (convert_angles_to_enu(*np.transpose(actual)) * convert_angles_to_enu(*np.transpose(expected))).sum(1)
        )
    )
    print(
        "largest differences in azimuth and elevation:",
        np.abs(wrap_angle_deg(np.subtract(actual, expected))).max(axis=0),
        (np.abs(wrap_angle_deg(np.subtract(actual, expected))) > 1).mean(0),
    )
    print(f"receiver: {arcs_deg.max():.2f} degrees of arc, DOP {np.abs(dop_errors).max():.4f}")
    assert min(len(actual), len(dop_errors)) > 700
    assert arcs_deg.max() <= 1
    assert np.abs(wrap_angle_deg(np.round(actual) - expected)).max() <= 1  # the receiver reports integer degrees
    assert np.abs(dop_errors).max() <= 0.01


@pytest.mark.parametrize(("run", "pattern"), [("scene", "2020-06-25/ESBC*"), ("photos", "train-days/*")])
def test_visible_satellites_match_the_reference_runs(shared, run, pattern):
    reference = pd.read_csv(shared / f"runs/{run}/truth.csv", keep_default_na=False)[::20]
    time_s = convert_calendar_to_gps_s(reference.time_utc.str.removesuffix("Z").to_numpy(str), "utc")
    orbits = read_orbits((shared / "data/orbits").glob(pattern), time_s[0], time_s[-1])
    _, elevation_deg = convert_enu_to_angles(
        compute_look_directions_enu(
            orbits.compute_positions_ecef_m(time_s), reference.lat_deg.to_numpy(), reference.lon_deg.to_numpy()
        )
    )
    for row, is_above_mask in zip(reference.itertuples(), elevation_deg > 10, strict=True):
        actual = {name for name in np.array(orbits.satellites)[is_above_mask] if name[0] in "GE"}
        assert actual == set(f"{row.los_satellites} {row.nlos_satellites}".split())
