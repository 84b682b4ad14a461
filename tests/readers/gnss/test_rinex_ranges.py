"""Pseudoranges, carrier phases and clock terms from RINEX files, however they are compressed."""

import gzip

import hatanaka
import ncompress
import numpy as np
import pytest

from gnss_samples import NOON_S, format_observation_file, write_file
from railsky.core.errors import InputError
from railsky.readers.gnss.compression import read_gnss_file
from railsky.readers.gnss.formats import detect_file_kind
from railsky.readers.gnss.observation_files import read_observations
from railsky.readers.gnss.orbit_files import read_orbits
from receiver_samples import write_simulated_run

TIMES_S = NOON_S + np.arange(3.0)
ENCODERS = {
    "signal.crx": hatanaka.rnx2crx,
    "signal.crx.gz": lambda content: gzip.compress(hatanaka.rnx2crx(content)),
    "signal.24d.Z": lambda content: ncompress.compress(hatanaka.rnx2crx(content)),
    "signal.24o.Z": ncompress.compress,
    "crlf.crx": lambda content: hatanaka.rnx2crx(content).replace(b"\n", b"\r\n"),
}


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return (write_simulated_run(tmp_path_factory.mktemp("run"), duration_s=10) / "signal.rnx").read_bytes()


def read_ranges(*paths):
    return read_observations(paths, 1e9, 2e9).ranges


def format_version_3(types, *records):
    text = format_observation_file(["G05"], TIMES_S[: len(records)], np.full((len(records), 1), 40.0))
    header, *epochs = text.replace("G    4 C1C S2W L1C S1C".ljust(60), types.ljust(60)).split(">")
    lines = (f">{epoch.splitlines()[0]}\nG05{record}\n" for epoch, record in zip(epochs, records, strict=True))
    return header + "".join(lines)


@pytest.mark.parametrize("name", ENCODERS)
def test_compressed_file_gives_the_same_ranges(name, content, tmp_path):
    expected = read_ranges(write_file(tmp_path, content, "signal.rnx"))
    ranges = read_ranges(path := write_file(tmp_path, ENCODERS[name](content), name))
    assert np.isfinite(expected.pseudorange_m).sum() > 300
    np.testing.assert_array_equal(ranges.pseudorange_m, expected.pseudorange_m)
    np.testing.assert_array_equal(ranges.carrier_phase_m, expected.carrier_phase_m)
    assert detect_file_kind(path) == "observations"


def test_truncated_compact_rinex_is_rejected(content, tmp_path):
    with pytest.raises(InputError, match=r"cut\.crx: is not a valid Compact RINEX file"):
        read_ranges(write_file(tmp_path, hatanaka.rnx2crx(content)[:-100], "cut.crx"))


def test_invalid_or_oversized_lzw_file_is_rejected(content, tmp_path):
    with pytest.raises(InputError, match=r"plain\.Z: cannot be decompressed"):
        read_ranges(write_file(tmp_path, content, "plain.Z"))
    with pytest.raises(InputError, match="more than 1 MB"):
        read_gnss_file(write_file(tmp_path, ncompress.compress(bytes(3_000_000)), "large.Z"), 1)


@pytest.mark.parametrize(("version", "codes"), [(2, ["C1", "P2"]), (3, ["C1C"])])
def test_ranges_are_in_metres(version, codes, tmp_path):
    text = format_observation_file(["G05", "R05"], TIMES_S, np.full((3, 2), 40.0), version)
    ranges = read_ranges(write_file(tmp_path, text))
    assert (ranges.satellites, [signal.code for signal in ranges.signals["G"]]) == (("G05",), codes)
    assert (ranges.pseudorange_m[:, 0, : len(codes)] == 2e7).all()
    assert ranges.carrier_phase_m[:, 0, 0] == pytest.approx(1e8 * 0.190293672798)


def test_missing_and_damaged_values_and_loss_of_lock(tmp_path):
    records = ["  21000000.125   110000000.500  ", "         0.000   110000000.5001 ", "  21000x00.125"]
    observations = read_observations([write_file(tmp_path, format_version_3("G    2 C1C L1C", *records))], 1e9, 2e9)
    ranges = observations.ranges
    np.testing.assert_array_equal(ranges.pseudorange_m[:, 0, 0], [21000000.125, np.nan, np.nan])
    assert ranges.has_lost_lock[:, 0, 0].tolist() == [False, True, False]
    assert "skipped: 1." in ranges.notes[0]


def test_file_without_signal_strength_gives_its_ranges(tmp_path):
    text = format_observation_file(["G05"], TIMES_S, np.full((3, 1), 40.0)).replace("S1C", "D1C").replace("S2W", "D2W")
    observations = read_observations([write_file(tmp_path, text)], 1e9, 2e9)
    assert (observations.satellites, observations.spans_gps_s, observations.ranges.satellites) == ((), (), ("G05",))
    assert "no signal strength" in observations.notes[0]


def test_split_and_overlapping_files_give_each_epoch_once(content, tmp_path):
    header, *epochs = content.split(b">")
    first, second = (
        write_file(tmp_path, b">".join([header, *part]), name) for name, part in (("a", epochs[:7]), ("b", epochs[5:]))
    )
    expected = read_ranges(write_file(tmp_path, content))
    np.testing.assert_array_equal(read_ranges(second, first).pseudorange_m, expected.pseudorange_m)
    second.write_bytes(second.read_bytes().replace(b"C5Q L5Q", b"C2W L2W"))
    with pytest.raises(InputError, match="one receiver"):
        read_ranges(first, second)


@pytest.mark.parametrize(
    ("name", "time_gps_s", "alpha_0", "beta_3"),
    [
        ("orbits/2010-07-01/brdc1820.10n.gz", 1590 * 604_800 + 4.5 * 86_400, 0.4657e-8, -0.5243e6),
        ("drive/tokyo-2023-06-22/rover.nav.gz", 2267 * 604_800 + 349_800, 0.1770e-7, -0.3277e6),
        ("orbits/rinex4/KMS300DNK_R_20221591000_01H_MN.rnx.gz", 2213 * 604_800 + 297_000, 1.0245e-8, -5.898e5),
    ],
)
def test_ionosphere_coefficients_of_each_rinex_version(name, time_gps_s, alpha_0, beta_3, shared):
    orbits = read_orbits([shared / "data" / name], time_gps_s, time_gps_s + 60)
    assert orbits.ionosphere[[0, 7]] == pytest.approx([alpha_0, beta_3], rel=1e-3)
