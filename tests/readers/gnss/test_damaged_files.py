"""A corrupted file is rejected or loses records, and never yields wrong values."""

import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gnss_samples import (
    NOON_S,
    build_omm_fields,
    corrupt_text,
    format_daily_ephemerides,
    format_ephemeris,
    format_mean_elements,
    format_navigation_file,
    format_nmea,
    format_observation_file,
    format_rmc,
    format_sp3,
    write_file,
)
from railsky.core.errors import InputError
from railsky.gnss.constellation import build_nominal_constellation
from railsky.readers.gnss.observation_files import read_observations
from railsky.readers.gnss.orbit_files import read_orbits

NODES_S = np.arange(-12, 13) * 900.0
TIMES_S = NOON_S + np.linspace(-3000, 3000, 9)
ELEMENT_SETS = build_omm_fields(), build_omm_fields("GPS BIIR-2 (PRN 13)", 24876, MEAN_ANOMALY=10.0)
ORBITS = {
    "rinex2": format_navigation_file(format_daily_ephemerides(["G05", "G07"], 2), 2),
    "rinex3": format_navigation_file(
        [*format_daily_ephemerides(["G05", "E11"]), format_ephemeris("R02"), format_ephemeris("C03")]
    ),
    "rinex4": format_navigation_file([*format_daily_ephemerides(["C20"], 4), format_ephemeris("R02", version=4)], 4),
    "sp3": format_sp3(
        ["E01", "E02"], NOON_S + NODES_S, build_nominal_constellation().compute_positions_ecef_m(NODES_S)[:, :2]
    ),
    **{encoding: format_mean_elements(encoding, *ELEMENT_SETS) for encoding in ("tle", "json", "xml", "kvn", "csv")},
}
CN0 = np.random.default_rng(2).integers(25, 50, (8, 4)).astype(float)
OBSERVATIONS = {
    **{
        f"rinex{version}": format_observation_file(["E11", "G01", "G02", "R05"], NOON_S + np.arange(8), CN0, version)
        for version in (2, 3)
    },
    "nmea": "".join(
        format_nmea(
            format_rmc(f"12000{second}"),
            f"GPGSV,2,1,02,01,40,100,{a:.0f}",
            f"GPGSV,2,2,02,02,40,100,{b:.0f}",
            f"GAGSV,1,1,01,11,40,100,{c:.0f}",
        )
        for second, (a, b, c, _) in enumerate(CN0)
    ),
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


def read_content(reader, directory, content):
    with warnings.catch_warnings(action="error"):
        return reader([write_file(directory, content)], TIMES_S[0], TIMES_S[-1])


@pytest.mark.parametrize("encoding", ORBITS)
@settings(max_examples=60)
@given(data=st.data())
def test_corrupted_orbit_file_yields_no_wrong_position(directory, encoding, data):
    intact = read_content(read_orbits, directory, ORBITS[encoding])
    expected_m = intact.compute_positions_ecef_m(TIMES_S)
    with suppress(InputError):
        # A TLE has checksums, so a changed digit must be detected.
        orbits = read_content(
            read_orbits, directory, data.draw(corrupt_text(ORBITS[encoding], allow_digits=encoding == "tle"))
        )
        for name, actual_m in zip(
            orbits.satellites, orbits.compute_positions_ecef_m(TIMES_S).swapaxes(0, 1), strict=True
        ):
            is_known = np.isfinite(actual_m[:, 0])
            errors_m = np.abs(expected_m - actual_m[:, None])[is_known].max(axis=(0, 2))
            assert errors_m[intact.satellites.index(name)] < 50 if name in intact.satellites else len(name) > 3
            assert np.nanmin(errors_m) < 50


@pytest.mark.parametrize("encoding", OBSERVATIONS)
@settings(max_examples=100)
@given(data=st.data())
def test_corrupted_observation_file_yields_no_wrong_cn0(directory, encoding, data):
    intact = read_content(read_observations, directory, OBSERVATIONS[encoding])
    with suppress(InputError):
        actual = read_content(
            read_observations,
            directory,
            data.draw(corrupt_text(OBSERVATIONS[encoding], allow_digits=encoding == "nmea")),
        )
        assert set(actual.time_gps_s) <= set(intact.time_gps_s)
        rows, columns = (
            intact.time_gps_s.searchsorted(actual.time_gps_s),
            [intact.satellites.index(name) for name in actual.satellites],
        )
        is_known = np.isfinite(actual.cn0_dbhz)
        np.testing.assert_array_equal(actual.cn0_dbhz[is_known], intact.cn0_dbhz[rows][:, columns][is_known])
        # Corruption must not appear as loss of lock.
        assert is_known.all() or len(is_known) < 3  # detecting a dropped talker needs three epochs


@pytest.mark.parametrize(("reader", "samples"), [(read_orbits, ORBITS), (read_observations, OBSERVATIONS)])
@settings(max_examples=200)
@given(data=st.data())
def test_changed_digits_raise_only_input_errors(directory, reader, samples, data):
    with suppress(InputError):
        result = read_content(
            reader,
            directory,
            data.draw(corrupt_text(data.draw(st.sampled_from(list(samples.values()))), allow_digits=True)),
        )
        assert result.satellites == tuple(sorted(set(result.satellites)))


@pytest.mark.parametrize("encoding", ["rinex2", "rinex3", "rinex4", "sp3", "tle"])
def test_truncated_record_is_reported(directory, encoding):
    notes = read_content(read_orbits, directory, ORBITS[encoding][:-60]).notes
    assert any("truncated" in note.lower() for note in notes)
