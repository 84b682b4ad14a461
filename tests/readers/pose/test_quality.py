"""A pose log's stated time, status and accuracy are either used or reported as an input error."""

import re
import tomllib
import zlib
from pathlib import Path

import numpy as np
import pytest

import pose_samples as samples
from pose_samples import COLUMNS, POSITION, ROW_COUNT, assert_matches_reference, format_csv, read_sample
from railsky.config.pose import PoseConfig
from railsky.core.errors import InputError
from railsky.core.quality_flags import QualityFlag
from railsky.geodesy.time_scales import convert_gps_s_to_calendar
from railsky.readers.pose.files import read_pose
from railsky.trajectory.motion import build_trajectory
from railsky.trajectory.pose_log import Fix
from railsky.trajectory.quality import detect_pose_faults

CASES = Path(__file__).parent / "cases"
IS_POOR = (np.arange(ROW_COUNT) >= 20) & (np.arange(ROW_COUNT) < 30)
UNIX_S = 1_593_080_100 + samples.SECONDS - samples.SECONDS[0]


def read_case(name, **settings):
    return read_pose(PoseConfig(file=CASES / name, **settings))


def find_flagged_rows(log, flag=~0):
    flags = detect_pose_faults(build_trajectory(log)).get_flags(log.time_gps_s)
    return np.flatnonzero(flags.astype(int) & int(flag)).tolist()


def get_first_utc(log):
    return str((convert_gps_s_to_calendar(log.time_gps_s[0]) + np.timedelta64(500, "us")).astype("datetime64[ms]"))


def get_error(directory, text, **settings):
    with pytest.raises(InputError) as caught:
        read_sample(directory, text, **settings)
    return caught.value


def format_novatel_log(body):
    return f"#{body}*{zlib.crc32(body.encode(), 0xFFFFFFFF) ^ 0xFFFFFFFF:08x}\r\n"


def test_ros_status_and_covariance_flag_rows_without_a_fix():
    log = read_case("ros-no-fix.csv", time_scale="utc")
    assert find_flagged_rows(log, QualityFlag.POSE_FIX) == find_flagged_rows(log) == [*range(20, 40)]
    assert log.accuracy_m[[0, 20]] == pytest.approx(np.sqrt([0.0008, 800]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ros-receipt-time.csv", "2020-06-25T10:00:00.000"), ("ros2-split-stamp.csv", "2020-06-25T10:00:00.800")],
)
def test_ros_header_stamp_is_the_measurement_time(name, expected):
    assert get_first_utc(read_case(name, time_scale="utc")) == expected


def test_naming_the_seconds_column_keeps_its_nanoseconds():
    log = read_case("ros2-split-stamp.csv", time_scale="utc", columns={"time": "header.stamp.sec"})
    assert get_first_utc(log) == "2020-06-25T10:00:00.800"


def test_fraction_under_an_unknown_name_raises_error_and_can_be_assigned(tmp_path):
    text = format_csv({"utc": UNIX_S.astype(int), "millis": (UNIX_S % 1 * 1000).astype(int)} | POSITION)
    assert '"millis" may be a time' in get_error(tmp_path, text).cause
    assert_matches_reference(read_sample(tmp_path, text, columns={"time_fraction": "millis"}), attitude=False)


def test_swift_console_accuracy_and_flags_are_read():
    log = read_case("accuracy-column.csv", time_scale="gps")
    assert get_first_utc(log) == "2020-06-25T09:59:42.000"
    assert log.accuracy_m[[19, 20]].tolist() == [0.02, 9]
    assert log.fix[[19, 20]].tolist() == [Fix.FIXED, Fix.SINGLE]
    assert find_flagged_rows(log) == [*range(20, 40)]


def test_sexagesimal_parts_in_separate_columns_are_rejected(tmp_path):
    columns = {"gps_week": 1, "gps_seconds": 2, "latitude": 3, "longitude": 6}
    with pytest.raises(InputError, match="degrees, minutes and seconds"):
        read_case("headerless-dms.pos", time_scale="gps", columns=columns)
    header = (
        "gps_week gps_seconds latitude(d m s) longitude(d m s) height Q sats sdn sde sdu sdne sdeu sdun age ratio\n"
    )
    log = read_sample(tmp_path, header + (CASES / "headerless-dms.pos").read_text(), ignore_columns=["Q"])
    assert (log.lat_deg[0], log.lon_deg[0]) == pytest.approx((48.1, -0.5))


def test_pashr_before_its_position_keeps_its_own_time():
    log = read_case("pashr-first.nmea")
    assert get_first_utc(log) == "2020-06-25T10:15:00.000"
    assert log.heading_deg == pytest.approx(10 + np.arange(30))
    assert not find_flagged_rows(log, QualityFlag.POSE_ATTITUDE)


def test_pashr_between_position_epochs_is_interpolated_across_north(tmp_path):
    lines = []
    for second, heading_deg in enumerate([358, 2, 6]):
        lines.append(f"PASHR,10150{second}.25,{heading_deg},T,0,0,0,0.1,0.1,0.1,2,1")
        lines.append(f"GPRMC,10150{second}.50,A,4830.0{second}0,N,01130.000,E,58,0,250620,,,R")
    log = read_sample(tmp_path, "".join(map(samples.format_sentence, lines)))
    assert log.heading_deg == pytest.approx([359, 3])
    assert "1 row without a full attitude" in log.notes[0]


@pytest.mark.parametrize(
    ("quality", "flag"),
    [
        ("0.01,0.01,9.0,2,1", QualityFlag.POSE_ATTITUDE),
        ("4.0,0.01,0.02,2,1", QualityFlag.POSE_ATTITUDE),
        ("0.01,0.01,0.02,2,0", QualityFlag.POSE_ATTITUDE),
        ("0.01,0.01,0.02,0,1", QualityFlag.POSE_FIX),
    ],
)
def test_each_pashr_quality_field_flags_the_pose(tmp_path, quality, flag):
    bodies = re.findall(r"\$(.*)\*", samples.format_nmea())
    text = "".join(samples.format_sentence(body.replace("0.01,0.01,0.02,2,1", quality)) for body in bodies)
    assert find_flagged_rows(read_sample(tmp_path, text), flag) == [*range(ROW_COUNT)]


def test_unaligned_pashr_is_untrusted():
    assert find_flagged_rows(read_case("pashr-unaligned.nmea"), QualityFlag.POSE_ATTITUDE) == [*range(30)]


def test_nmea_sentences_without_a_time_are_reported(tmp_path):
    log = read_sample(tmp_path, samples.format_sentence("GPGGA,,,,,,0,00,,,M,,M,,") + samples.format_nmea())
    assert log.notes == ("pose.csv: Sentences without a valid time dropped: 1.",)


def test_inspvax_azimuth_sigma_flags_the_attitude():
    assert find_flagged_rows(read_case("inspvax-poor-azimuth.asc"), QualityFlag.POSE_ATTITUDE) == [*range(30, 40)]


@pytest.mark.parametrize("has_insstdev", [False, True])
def test_inspva_takes_its_accuracy_from_insstdev_or_its_status(tmp_path, has_insstdev):
    text = ""
    for row, second in enumerate(samples.SECONDS):
        header = f"COM1,0,70.0,FINESTEERING,{samples.WEEK},{second},0,0,1;"
        status = "INS_ALIGNMENT_COMPLETE" if IS_POOR[row] and not has_insstdev else "INS_SOLUTION_GOOD"
        pose = f"{samples.LAT[row]},{samples.LON[row]},80,0,0,0,1,1,250,{status}"
        text += format_novatel_log(f"INSPVAA,{header}{samples.WEEK},{second},{pose}")
        if has_insstdev:
            sigmas = f"0.03,0.04,0.1,0,0,0,0.02,0.02,{5 if IS_POOR[row] else 0.05}"
            text += format_novatel_log(f"INSSTDEVA,{header}{sigmas},0,0,0,0,0")
    assert find_flagged_rows(read_sample(tmp_path, text)) == [*range(20, 30)]


@pytest.mark.parametrize(
    ("name", "good", "poor", "flag"),
    [
        ("HdngSD", 0.05, 6, QualityFlag.POSE_ATTITUDE),
        ("roll_std (rad)", 0.001, 0.1, QualityFlag.POSE_ATTITUDE),
        ("Pitch RMS (arcmin)", 3, 200, QualityFlag.POSE_ATTITUDE),
        ("orientation_covariance[8]", 1e-6, 0.01, QualityFlag.POSE_ATTITUDE),
        ("yaw_sigma", 0.05, "", QualityFlag.POSE_ATTITUDE),
        ("Horizontal Error (cm)", 5, 900, QualityFlag.POSE_ACCURACY),
        ("hAcc", 0.05, 0, QualityFlag.POSE_ACCURACY),
        ("hAcc", 0.05, -1, QualityFlag.POSE_ACCURACY),
        ("HDOP", 0.9, 25, QualityFlag.POSE_ACCURACY),
        ("fix", "RTK fixed", "", QualityFlag.POSE_ACCURACY),
        ("status", "A", "V", QualityFlag.POSE_FIX),
        (".header.time_status", 180, 20, QualityFlag.POSE_FIX),
    ],
)
def test_quality_column_flags_exactly_the_poor_rows(tmp_path, name, good, poor, flag):
    log = read_sample(tmp_path, format_csv({name: [poor if is_poor else good for is_poor in IS_POOR]} | COLUMNS))
    assert find_flagged_rows(log, flag) == find_flagged_rows(log) == [*range(20, 30)]


def test_worst_of_several_status_and_accuracy_columns_counts(tmp_path):
    statuses = {"solution_status": ["SOL_COMPUTED"] * ROW_COUNT, "ins_status": np.where(IS_POOR, 6, 3)}
    accuracies = {"accuracy": [0.1] * ROW_COUNT, "sdn": [3] * ROW_COUNT, "sde": [4] * ROW_COUNT}
    log = read_sample(tmp_path, format_csv(statuses | accuracies | COLUMNS))
    assert find_flagged_rows(log, QualityFlag.POSE_FIX) == [*range(20, 30)]
    assert log.accuracy_m == pytest.approx(5)


def test_accuracy_at_a_lower_rate_covers_the_rows_between(tmp_path):
    sigmas = ["" if row % 4 else 9 if row == 20 else 0.05 for row in range(ROW_COUNT)]
    assert find_flagged_rows(read_sample(tmp_path, format_csv({"hAcc": sigmas} | COLUMNS))) == [*range(17, 24)]


@pytest.mark.parametrize(("median_deg", "poor_deg", "expected_deg"), [(0.1, 1.5, 0.2), (1.2, 1.5, 3), (2, 3, 4)])
def test_attitude_error_is_twice_the_worst_trusted_sigma(tmp_path, median_deg, poor_deg, expected_deg):
    log = read_sample(tmp_path, format_csv({"heading_sd": np.where(IS_POOR, poor_deg, median_deg)} | COLUMNS))
    assert detect_pose_faults(build_trajectory(log)).get_attitude_error_deg(log.time_gps_s) == pytest.approx(
        expected_deg
    )


def test_accuracy_of_an_unused_angle_does_not_count(tmp_path):
    assert not find_flagged_rows(
        read_case("inspvax-poor-azimuth.asc", columns={"heading": False}), QualityFlag.POSE_ATTITUDE
    )
    assert not find_flagged_rows(
        read_sample(tmp_path, format_csv({"yaw_std": [9] * ROW_COUNT} | COLUMNS), columns={"heading": False})
    )


@pytest.mark.parametrize(
    "name",
    ["gnssFixOk", "NavMode", "Q", "flags", "is_valid", "carrSoln", "CEP95", "sdn", "pose.covariance0", "time_offset"],
)
def test_unknown_quality_column_raises_error_and_can_be_ignored(tmp_path, name):
    text = format_csv({name: [1] * ROW_COUNT} | COLUMNS)
    error = get_error(tmp_path, text)
    assert f'"{name}" may be' in error.cause
    log = read_sample(tmp_path, text, **tomllib.loads(error.fix[error.fix.index("ignore_columns") :]))
    assert_matches_reference(log)
    assert name in log.notes[0]


@pytest.mark.parametrize(
    "name", ["id", "station", "speed_std", "acc_x", "altitude_std", "vAcc", "n_sats", "pc_time", "Standort", "temp"]
)
def test_irrelevant_column_is_accepted(tmp_path, name):
    assert_matches_reference(read_sample(tmp_path, format_csv({name: range(ROW_COUNT)} | COLUMNS)))


def test_empty_quality_column_is_accepted(tmp_path):
    assert_matches_reference(read_sample(tmp_path, format_csv({"flags": [""] * ROW_COUNT} | COLUMNS)))


def test_generic_time_beside_a_gps_time_raises_error(tmp_path):
    text = format_csv({"time": UNIX_S + 0.4, "gps_time": samples.TIME_GPS_S} | POSITION)
    assert '"gps_time" may be a time' in get_error(tmp_path, text, time_scale="utc").cause
    assert_matches_reference(read_sample(tmp_path, text, columns={"time": "gps_time"}), attitude=False)


def test_constant_unknown_code_raises_error(tmp_path):
    assert "fix_codes" in get_error(tmp_path, format_csv({"fix": [0] * ROW_COUNT} | COLUMNS)).fix


def test_assigned_status_column_is_decoded_by_status_codes(tmp_path):
    text, columns = format_csv({"gnssFixOk": 1 - IS_POOR} | COLUMNS), {"status": "gnssFixOk"}
    assert "status_codes" in get_error(tmp_path, text, columns=columns).fix
    log = read_sample(tmp_path, text, columns=columns, status_codes={"0": "invalid", "1": "valid"})
    assert find_flagged_rows(log) == [*range(20, 30)]


def test_unnamed_columns_raise_error_except_the_height(tmp_path):
    body = format_csv(samples.WEEK_TIME | POSITION | {"height": samples.HEIGHT, "q": [5] * ROW_COUNT}).partition("\n")[
        2
    ]
    settings = {"time_scale": "gps", "columns": {"gps_week": 1, "gps_seconds": 2, "latitude": 3, "longitude": 4}}
    assert get_error(tmp_path, body, **settings).fix.endswith("ignore_columns = [6]")
    assert_matches_reference(read_sample(tmp_path, body, ignore_columns=[6], **settings), attitude=False)


def test_accuracy_in_an_unknown_unit_is_rejected(tmp_path):
    assert 'unit "deg"' in get_error(tmp_path, format_csv({"hAcc (deg)": [1e-4] * ROW_COUNT} | COLUMNS)).cause


def test_gpx_track_is_read():
    log = read_case("run.gpx")
    assert (len(log.time_gps_s), log.lat_deg[0], log.lon_deg[0]) == (30, 48.1, 11.5)
    assert get_first_utc(log) == "2020-06-25T10:00:00.000"


def test_gpx_fix_extensions_and_dropped_points(tmp_path):
    points = [
        f'<trkpt lat="{samples.LAT[row]}" lon="{samples.LON[row]}"><ele>80</ele>'
        f"<time>{samples.UTC[row].isoformat()}Z</time><fix>{'none' if IS_POOR[row] else 'dgps'}</fix>"
        "<extensions><x:heading>9</x:heading><x:accuracy>0.5</x:accuracy></extensions></trkpt>"
        for row in range(ROW_COUNT)
    ]
    text = (
        '<gpx xmlns="http://www.topografix.com/GPX/1/1" xmlns:x="urn:x"><wpt lat="1" lon="1"/>'
        f'<trk><trkseg>{"".join(points)}<trkpt lat="1" lon="1"/></trkseg></trk></gpx>'
    )
    log = read_sample(tmp_path, text, "run.gpx.gz")
    assert_matches_reference(log, attitude=False)
    assert log.heading_deg is None
    assert log.accuracy_m == pytest.approx(0.5)
    assert find_flagged_rows(log) == [*range(20, 30)]
    assert ["1 waypoints" in log.notes[0], "1 row without a time" in log.notes[1]] == [True, True]
    assert "well-formed" in get_error(tmp_path, text[:-30]).cause


def test_sbet_takes_the_only_week_in_which_it_overlaps_the_video(tmp_path):
    (tmp_path / "sbet.out").write_bytes(samples.encode_sbet())
    table, start_s = PoseConfig(file=tmp_path / "sbet.out", time_scale="gps"), samples.TIME_GPS_S[0]
    log = read_pose(table, [(start_s + 2, start_s + 60)])
    assert_matches_reference(log)
    assert "GPS week 2111" in log.notes[0]
    with pytest.raises(InputError, match="in no week"):
        read_pose(table, [(start_s + 86_400, start_s + 86_460)])
    with pytest.raises(InputError, match="in several weeks"):
        read_pose(table, [(start_s, start_s + 700_000)])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"$@\x12\x34\xa7\x0f\x60\x00" + bytes(88), "Septentrio SBF"),
        ((b"\xb5\x62\x01\x07\x5c\x00" + bytes(94)) * 9, "u-blox UBX"),
        ((b"\xaa\x44\x12\x1c" + bytes(60)) * 9, "NovAtel binary"),
        (b"#ROSBAG V2.0\n" + b"time,latitude,longitude\n1,2,3\n", "ROS 1 bag"),
        (b"\x89MCAP0\r\n" + bytes(50), "MCAP"),
        (b"SQLite format 3\0" + bytes(50), "SQLite"),
        (b'<?xml version="1.0"?>\n<kml xmlns="http://www.opengis.net/kml/2.2"></kml>', "KML"),
        (b'{"type": "FeatureCollection", "features": []}', "GeoJSON"),
        (np.random.default_rng(0).bytes(5000), "binary file in an unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_named(tmp_path, content, name):
    assert name in get_error(tmp_path, content).cause


def test_sbet_takes_its_accuracy_from_the_smrmsg_file_beside_it(tmp_path):
    records = np.tile([0, 0.03, 0.04, 0.1, 0.01, 0.01, 0.01, 0.6, 0.6, 3], (11, 1))
    records[:, 0], records[5, 9] = samples.SECONDS[0] + np.arange(11), 300
    records.tofile(tmp_path / "smrmsg_line.out")
    log = read_sample(tmp_path, samples.encode_sbet(), "sbet_line.out", time_scale="gps", gps_week=samples.WEEK)
    assert (log.accuracy_m[0], log.heading_accuracy_deg[0]) == pytest.approx((0.05, 0.05))
    assert find_flagged_rows(log) == [*range(17, 24)]
    assert log.sidecar_paths == (tmp_path / "smrmsg_line.out",)
    records[:, 0] += 3600
    records.tofile(tmp_path / "smrmsg_line.out")
    with pytest.raises(InputError, match="does not cover"):
        read_sample(tmp_path, samples.encode_sbet(), "sbet_line.out", time_scale="gps", gps_week=samples.WEEK)


def test_zero_in_one_axis_does_not_hide_the_other(tmp_path):
    assert read_sample(
        tmp_path, format_csv({"sdn": [0] * ROW_COUNT, "sde": [9] * ROW_COUNT} | COLUMNS)
    ).accuracy_m == pytest.approx(9)


def test_dash_in_a_unit_row_leaves_the_unit_in_the_name(tmp_path):
    text = format_csv({"hAcc (cm)": [5] * ROW_COUNT} | COLUMNS).replace("\n", "\n-,week,s,deg,deg,m,deg,deg,deg\n", 1)
    assert read_sample(tmp_path, text).accuracy_m == pytest.approx(0.05)
