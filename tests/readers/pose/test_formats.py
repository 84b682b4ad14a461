import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pose_samples as samples
from pose_samples import assert_matches_reference, read_sample
from railsky.config.pose import PoseConfig
from railsky.core.errors import InputError
from railsky.readers.pose.files import read_pose
from railsky.trajectory.pose_log import POSE_LIMIT_MB, Fix

SBET_KEYS = {"time_scale": "gps", "date": "2020-06-25"}
# File content and required [pose] settings by format.
SAMPLES = {
    "csv": (samples.format_csv().encode(), {}),
    "time last": (
        samples.format_csv(samples.POSITION | {"utc": [timestamp.isoformat() for timestamp in samples.UTC]}).encode(),
        {},
    ),
    "semicolons": (samples.format_csv(separator=";").replace(".", ",").encode(), {}),
    "explorer": (samples.format_inertial_explorer().encode(), {}),
    "rtklib": (samples.format_rtklib().encode(), {}),
    "sbet": (samples.encode_sbet(), SBET_KEYS),
    "nmea": (samples.format_nmea().encode(), {}),
    "novatel": (samples.format_novatel().encode(), {}),
}


def test_sbet_wander_angle_is_subtracted(tmp_path):
    assert_matches_reference(read_sample(tmp_path, samples.encode_sbet(), "sbet.out", **SBET_KEYS))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"time_scale": "gps"}, "not the week"), ({"gps_week": 2111}, "18 s"), (SBET_KEYS | {"crs": "x"}, "Remove crs")],
)
def test_sbet_rejects_missing_or_inapplicable_settings(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        read_sample(tmp_path, samples.encode_sbet(), "sbet.out", **settings)


def test_week_rollover_is_unwrapped(tmp_path):
    seconds = 604_795 + np.arange(samples.ROW_COUNT) * 0.25
    log = read_sample(tmp_path, samples.encode_sbet(seconds % 604_800), "sbet.out", time_scale="gps", date="2020-06-27")
    assert log.time_gps_s == pytest.approx(2111 * 604_800 + seconds, abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": "UTC"},
        {"scale": "JST"},
        {"as_week": True},
        {"as_week": True, "scale": "UTC", "separator": ","},
        {"separator": ","},
        {"angle": samples.format_dms, "unit": "d'\""},
    ],
)
def test_rtklib_variants_are_read(tmp_path, options):
    log = read_sample(tmp_path, samples.format_rtklib(**options), "rover.pos")
    assert_matches_reference(log, attitude=False)
    assert log.fix[:2].tolist() == [Fix.FIXED, Fix.FLOAT]
    assert log.accuracy_m == pytest.approx(0.05)


@pytest.mark.parametrize("text", [samples.format_nmea(), samples.format_novatel()], ids=["nmea", "novatel"])
def test_gzipped_receiver_logs_are_read(tmp_path, text):
    log = read_sample(tmp_path, "[COM1] <OK\r\n" + text, "receiver.log.gz")
    assert_matches_reference(log)
    assert log.height_m == pytest.approx(samples.HEIGHT)
    assert log.accuracy_m == pytest.approx(0.05)
    assert set(log.fix) == {Fix.FIXED}


def test_nmea_course_is_not_heading(tmp_path):
    assert read_sample(tmp_path, samples.format_nmea(["RMC"])).heading_deg is None
    assert read_sample(tmp_path, samples.format_nmea(["RMC", "HDT"])).heading_deg == pytest.approx(samples.HEADING)


def test_nmea_fix_qualities_are_decoded(tmp_path):
    log = read_sample(tmp_path, samples.format_nmea(["GGA", "RMC"], qualities=[4, 5, 6, 1] * 10))
    assert log.fix[:4].tolist() == [Fix.FIXED, Fix.FLOAT, Fix.DEAD_RECKONED, Fix.SINGLE]


def test_undated_nmea_requires_date(tmp_path):
    with pytest.raises(InputError, match="no date"):
        read_sample(tmp_path, samples.format_nmea(["GGA"]))
    assert_matches_reference(read_sample(tmp_path, samples.format_nmea(["GGA"]), date="2020-06-25"), attitude=False)


def test_file_over_size_limit_is_rejected(tmp_path):
    with (tmp_path / "pose.csv").open("wb") as stream:
        stream.truncate(POSE_LIMIT_MB * 1_000_000 + 1)
    with pytest.raises(InputError, match="larger than"):
        read_pose(PoseConfig(file=tmp_path / "pose.csv"))


def try_read_sample(directory, content, settings):
    try:
        return read_sample(directory, content, **settings)
    except InputError as error:
        caught = error
    assert caught.cause
    assert caught.fix
    return None


def assert_rows_are_correct(log):
    rows = np.abs(log.time_gps_s[:, None] - samples.TIME_GPS_S).argmin(axis=1)
    assert_matches_reference(log, rows, attitude=log.roll_deg is not None)
    for stated in () if log.accuracy_m is None else log.accuracy_m:
        assert np.isnan(stated) or stated == pytest.approx(0.05)


@pytest.mark.parametrize("name", SAMPLES)
def test_truncated_last_row_keeps_preceding_rows(tmp_path, name):
    content, settings = SAMPLES[name]
    for removed_count in [*range(1, 10), *range(10, len(content) // samples.ROW_COUNT, 7)]:
        log = read_sample(tmp_path, content[:-removed_count], **settings)
        assert len(log.time_gps_s) >= samples.ROW_COUNT - 2
        assert_rows_are_correct(log)


@given(st.sampled_from(list(SAMPLES)), st.floats(0, 1))
def test_truncated_file_yields_correct_rows_or_input_error(tmp_path_factory, name, fraction):
    content, settings = SAMPLES[name]
    if log := try_read_sample(tmp_path_factory.getbasetemp(), content[: int(fraction**3 * len(content))], settings):
        assert_rows_are_correct(log)


@given(st.sampled_from(list(SAMPLES)), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=8))
def test_corrupt_file_raises_only_input_error(tmp_path_factory, name, fraction, removed_count, noise):
    content, settings = SAMPLES[name]
    offset = int(fraction * len(content))
    if log := try_read_sample(
        tmp_path_factory.getbasetemp(), content[:offset] + noise + content[offset + removed_count :], settings
    ):
        assert (np.diff(log.time_gps_s) > 0).all()
        assert (np.abs(log.lat_deg) <= 90).all()
        if name == "novatel":  # only its CRC detects every changed digit
            assert_rows_are_correct(log)
