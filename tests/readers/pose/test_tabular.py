import re
import tomllib
from datetime import timedelta

import numpy as np
import pytest
from pyproj import Proj, Transformer
from scipy.spatial.transform import Rotation

from pose_samples import (
    ATTITUDE,
    COLUMNS,
    HEADING,
    HEIGHT,
    LAT,
    LON,
    PITCH,
    POSITION,
    ROLL,
    ROW_COUNT,
    SECONDS,
    TIME_GPS_S,
    UTC,
    WEEK,
    WEEK_TIME,
    assert_matches_reference,
    format_csv,
    format_dms,
    format_inertial_explorer,
    read_sample,
)
from railsky.core.errors import InputError
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.trajectory.pose_log import Fix

CLEAN = format_csv()
HEADER, BODY = CLEAN.split("\n", 1)
UNIX_S = 1_593_080_100 + SECONDS - SECONDS[0]
IN_UTC = {"time_scale": "utc"}


def format_times(pattern, hours=0):
    return [(timestamp + timedelta(hours=hours)).strftime(pattern) for timestamp in UTC]


def get_error_message(directory, text, **settings):
    with pytest.raises(InputError) as caught:
        read_sample(directory, text, **settings)
    assert caught.value.source == directory / "pose.csv"
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("2111;382", "2.111;382."),
        CLEAN.replace("-", "−"),
        CLEAN.replace("\n", ",\n") + ",,,,,,,,\n",
        HEADER + "\n" + BODY.replace("\n", ",\n"),
        re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
        "Survey of line 36, 25 June\nDate,2020-06-25\n\n" + CLEAN,
        f"{HEADER}\nweek,s,deg,deg,m,deg,deg,deg\n{BODY}",
        "GPS Week,GPS TOW (s),Latitude (°),Longitude (°),Altitude [m],Roll (deg),Pitch (deg),Azimuth (deg)\n" + BODY,
        "GPS Week  GPS Seconds  Lat (deg)  Lon (deg)  Height  Roll  Pitch  True Heading\n" + BODY.replace(",", "  "),
        "# " + CLEAN,
        format_csv({"id": range(ROW_COUNT)} | COLUMNS) + "Total,,,2032.1,235.9,,,,\n",
        CLEAN.replace("\n2111,382520.0,", f"\n\n{HEADER}\n2111,382520.0,"),
    ],
    ids=range(20),
)
def test_csv_dialects_give_identical_logs(tmp_path, text):
    log = read_sample(tmp_path, text)
    assert_matches_reference(log)
    assert log.height_m == pytest.approx(HEIGHT)
    assert log.notes == ()


def test_gzipped_cp1252_file_is_read(tmp_path):
    assert_matches_reference(
        read_sample(tmp_path, CLEAN.replace("heading", "heading (°)").encode("cp1252"), "pose.csv.gz")
    )


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"timestamp": [timestamp.isoformat() for timestamp in UTC]}, IN_UTC),
        ({"time_utc": format_times("%Y/%m/%d %H:%M:%S.%f")}, {}),
        ({"time": format_times("%Y-%m-%dT%H:%M:%S.%fZ")}, {}),
        ({"time": format_times("%Y-%m-%d %H:%M:%S.%f-03:30", -3.5)}, {}),
        ({"time": format_times("%d.%m.%Y %H:%M:%S.%f", 2)}, {"utc_offset": "+02:00"}),
        ({"time": format_times("%m/%d/%Y %I:%M:%S.%f %p", 2)}, {"utc_offset": "+02:00"}),
        ({"time": format_times("%d %b %Y %H:%M:%S.%f")}, IN_UTC),
        ({"time": format_times("%Y-%m-%dT%H:%M:%S.%f", 18 / 3600)}, {"time_scale": "gps"}),
        ({"date": format_times("%d/%m/%Y"), "time": format_times("%H:%M:%S.%f")}, IN_UTC),
        ({"time": format_times("%H:%M:%S.%f")}, IN_UTC | {"date": "2020-06-25"}),
        ({"time": UNIX_S}, IN_UTC),
        ({"time": (UNIX_S * 1e3).astype(int)}, IN_UTC),
        ({"%time": (UNIX_S * 1e3).astype(int) * 10**6}, IN_UTC),
        ({"gps_time": TIME_GPS_S}, {}),
        ({"GPSTime": SECONDS}, {"date": "2020-06-25"}),
        ({"Week": [WEEK] * ROW_COUNT, "UTCTime": SECONDS - 18}, {}),
        ({"time": SECONDS}, {"gps_week": WEEK, "time_scale": "gps"}),
        ({"week": [WEEK] * ROW_COUNT, "iTOW": (SECONDS * 1e3).astype(int)}, {}),
        ({"TIME": UNIX_S + 9, ".HEADER.GPS_WEEK": [WEEK] * ROW_COUNT, ".HEADER.GPS_WEEK_SECONDS": SECONDS}, {}),
        (WEEK_TIME | {"gps_week": [WEEK % 1024] * ROW_COUNT}, {"gps_week": WEEK}),
    ],
)
def test_time_formats_are_parsed(tmp_path, columns, settings):
    assert_matches_reference(read_sample(tmp_path, format_csv(columns | POSITION), **settings), attitude=False)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"time": format_times("%Y-%m-%dT%H:%M:%S.%f")}, {}, "18 s"),
        ({"gps_time": format_times("%Y-%m-%dT%H:%M:%S.%f")}, {}, "Add time_scale"),
        (WEEK_TIME, IN_UTC, 'Set time_scale = "gps"'),
        ({"time": format_times("%Y-%m-%dT%H:%M:%S.%fZ")}, {"time_scale": "gps"}, 'Set time_scale = "utc"'),
        ({"time": format_times("01/02/2024 %H:%M:%S.%f")}, IN_UTC, "date_order"),
        ({"time": format_times("%d/%m/%y %H:%M:%S.%f")}, IN_UTC, "four-digit year"),
        ({"time": format_times("%Y-%m-%d %H:%M:%S")}, IN_UTC, "rounded"),
        ({"time": format_times("%M:%S.%f")}, IN_UTC, "yyyy-mm-dd hh:mm:ss.000"),
        ({"time": format_times("%H:%M:%S.%f")}, IN_UTC, "no date"),
        ({"time": 44_007 + SECONDS / 1e6}, IN_UTC, "spreadsheet"),
        ({"gps_seconds": SECONDS}, {}, "Thursday"),
        ({"gps_seconds": SECONDS}, {"date": "2020-06-22"}, "is not one"),
        (WEEK_TIME | {"gps_week": [63] * ROW_COUNT}, {}, "gps_week = 2111"),
        ({"time": UNIX_S, "timestamp": UNIX_S + 1}, IN_UTC, "either could be the time"),
        ({"moment": UNIX_S}, IN_UTC, 'time = "NAME"'),
    ],
)
def test_ambiguous_time_is_rejected(tmp_path, columns, settings, message):
    assert message in get_error_message(tmp_path, format_csv(columns | POSITION), **settings)


@pytest.mark.parametrize(("order", "days_before"), [("dmy", 19 + 31), ("mdy", 20)])
def test_date_order_resolves_ambiguous_dates(tmp_path, order, days_before):
    log = read_sample(
        tmp_path, format_csv({"utc": format_times("06/05/2020 %H:%M:%S.%f")} | POSITION), date_order=order
    )
    assert log.time_gps_s == pytest.approx(TIME_GPS_S - days_before * 86_400, abs=1e-6)


def test_inertial_explorer_export_is_read(tmp_path):
    log = read_sample(tmp_path, format_inertial_explorer() + "\r\nEnd of export\r\n", "export.txt")
    assert_matches_reference(log)
    assert log.accuracy_m == pytest.approx(0.05)
    assert log.fix is None  # its Q is a quality number, not a kind of fix


@pytest.mark.parametrize(
    "position",
    [
        {"lat": [f"-{format_dms(lat)}" for lat in LAT], "lon": [f"-{format_dms(lon)}" for lon in LON]},
        {"lat": ["{}°{}'{}''S".format(*format_dms(lat).split()) for lat in LAT], "lon": [f"W {lon}" for lon in LON]},
        {"lat": LAT, "N/S": ["S"] * ROW_COUNT, "lon": LON, "E/W": ["W"] * ROW_COUNT},
        {"lat_rad": -np.radians(LAT), "lon_rad": np.radians(360 - LON)},
    ],
)
def test_southern_and_western_coordinates_are_negative(tmp_path, position):
    log = read_sample(tmp_path, format_csv(WEEK_TIME | position))
    np.testing.assert_allclose([log.lat_deg, log.lon_deg], [-LAT, -LON], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("changed", "fix"),
    [
        ({name: np.radians(values) for name, values in ATTITUDE.items()}, 'angle_unit = "rad"'),
        ({"heading": -HEADING}, 'heading_sense = "counter-clockwise"'),
        ({"heading": HEADING - 180}, "heading_offset_deg = 180"),
        ({"heading": 90 - HEADING}, 'heading_sense = "counter-clockwise"\nheading_offset_deg = 90'),
        ({"roll": -ROLL, "pitch": -PITCH}, 'roll_sense = "left-down"\npitch_sense = "nose-down"'),
        ({"latitude": LON, "longitude": LAT}, 'columns = { latitude = "longitude", longitude = "latitude" }'),
    ],
)
def test_convention_settings_correct_the_log(tmp_path, changed, fix):
    assert_matches_reference(read_sample(tmp_path, format_csv(COLUMNS | changed), **tomllib.loads(fix)))


def test_attitude_in_milliradians_is_converted(tmp_path):
    attitude = {f"{name} (mrad)": 1000 * np.radians(values) for name, values in ATTITUDE.items()}
    assert_matches_reference(read_sample(tmp_path, format_csv(WEEK_TIME | POSITION | attitude)))


def test_suggested_fix_corrects_swapped_coordinates(tmp_path):
    text = format_csv(WEEK_TIME | {"Lat": LON + 130, "Lon": LAT})
    fix = get_error_message(tmp_path, text).split("[pose]: ")[1]
    assert read_sample(tmp_path, text, **tomllib.loads(fix)).lon_deg == pytest.approx(LON + 130)


def test_columns_can_be_selected_by_number_or_ignored(tmp_path):
    assert "no header row" in get_error_message(tmp_path, BODY)
    numbered = {name: number for number, name in enumerate(COLUMNS, 1)}
    assert_matches_reference(read_sample(tmp_path, BODY, columns=numbered, time_scale="gps"))
    assert read_sample(tmp_path, CLEAN, columns={"heading": False}).heading_deg is None
    assert 'Did you mean "heading"' in get_error_message(tmp_path, CLEAN, columns={"heading": "heding"})


@pytest.mark.parametrize("name", ["course", "COG", "track", "bearing", "magnetic heading"])
def test_course_is_not_heading(tmp_path, name):
    assert read_sample(tmp_path, format_csv(WEEK_TIME | POSITION | {name: HEADING})).heading_deg is None


def test_projected_coordinates_and_grid_heading_are_converted(tmp_path):
    east, north = Transformer.from_crs(4326, 25832, always_xy=True).transform(LON, LAT)
    convergence = Proj(25832).get_factors(LON, LAT).meridian_convergence
    assert convergence == pytest.approx((LON - 9) * np.sin(np.radians(LAT)), abs=0.01)
    columns = WEEK_TIME | {"Easting": east, "Northing": north} | ATTITUDE
    assert "crs" in get_error_message(tmp_path, format_csv(columns))
    assert_matches_reference(read_sample(tmp_path, format_csv(columns), crs="EPSG:25832"))
    from_grid = format_csv(columns | {"heading": HEADING - convergence})
    assert 'heading_north = "grid"' in get_error_message(tmp_path, from_grid, crs="EPSG:25832")
    log = read_sample(tmp_path, from_grid, crs="EPSG:25832", heading_north="grid")
    assert log.heading_deg == pytest.approx(HEADING, abs=0.002)
    assert "swapped" in get_error_message(tmp_path, format_csv(WEEK_TIME | {"x": north, "y": east}), crs="EPSG:25832")
    assert "unknown reference system" in get_error_message(tmp_path, from_grid, crs="EPSG:1")


def test_ecef_coordinates_are_converted(tmp_path):
    x, y, z = convert_geodetic_to_ecef(LAT, LON, HEIGHT).T
    log = read_sample(tmp_path, format_csv(WEEK_TIME | {"X-ECEF": x, "Y-ECEF": y, "Z-ECEF": z}))
    assert_matches_reference(log, attitude=False)
    assert log.height_m == pytest.approx(HEIGHT, abs=1e-3)


@pytest.mark.parametrize(
    ("frames", "order", "angles"),
    [
        ("ned-frd", "ZYX", [HEADING, PITCH, ROLL]),
        ("enu-flu", "ZYX", [90 - HEADING, -PITCH, ROLL]),
        ("enu-rfu", "ZXY", [-HEADING, PITCH, ROLL]),
    ],
)
def test_quaternion_conventions_are_converted(tmp_path, frames, order, angles):
    x, y, z, w = Rotation.from_euler(order, np.transpose(angles), degrees=True).as_quat().T
    text = format_csv(WEEK_TIME | POSITION | {"qw": w, "qx": x, "qy": y, "qz": z})
    assert_matches_reference(read_sample(tmp_path, text, quaternion_frames=frames))
    if frames == "ned-frd":
        assert_matches_reference(read_sample(tmp_path, text))
    else:
        assert f'fits "{frames}"' in get_error_message(tmp_path, text)


def test_fix_types_are_decoded(tmp_path):
    def read_fixes(name, values, **settings):
        return (
            read_sample(tmp_path, format_csv(COLUMNS | {name: values * (ROW_COUNT // 4)}), **settings).fix[:4].tolist()
        )

    expected = [Fix.FIXED, Fix.FLOAT, Fix.DEAD_RECKONED, Fix.NONE]
    assert read_fixes("position_type", ["NARROW_INT", "INS_RTKFLOAT", "PROPAGATED", "NONE"]) == expected
    assert read_fixes("position_type", [50, 55, 19, 0]) == expected
    assert read_fixes("fix", ["RTK fixed", "Float", "Dead reckoning", "No fix"]) == expected
    assert read_fixes("Fix Quality", [4, 5, 6, 0]) == expected
    codes = {"1": "fixed", "2": "float", "3": "dead-reckoned", "4": "none"}
    assert read_fixes("fix", [1, 2, 3, 4], fix_codes=codes) == expected
    assert "fix_codes" in get_error_message(tmp_path, format_csv(COLUMNS | {"fix": [1, 2] * (ROW_COUNT // 2)}))


def test_rounded_coordinates_are_rejected(tmp_path):
    assert "decimals" in get_error_message(tmp_path, format_csv(WEEK_TIME | {"lat": LAT.round(3), "lon": LON.round(3)}))


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"latitude": ""}, "1 row without a position"),
        ({"latitude": 0, "longitude": 0}, "1 row without a position"),
        ({"gps_seconds": "n/a"}, "1 row without a time"),
        ({"gps_week": 0}, "1 row without a time"),
        ({"gps_week": 211}, "1 row with a time far from those above and below"),
        ({"heading": "NaN"}, "1 row without a full attitude"),
        ({"height": "1,2"}, "1 truncated or damaged line, from line 9"),
    ],
)
def test_incomplete_row_is_dropped_with_note(tmp_path, changes, note):
    columns = {name: [*values[:7], changes.get(name, values[7]), *values[8:]] for name, values in COLUMNS.items()}
    log = read_sample(tmp_path, format_csv(columns))
    assert_matches_reference(log, np.arange(ROW_COUNT) != 7)
    assert log.notes == (f"pose.csv: dropped {note}.",)


@pytest.mark.parametrize("order", [[*range(25), *range(20, 40)], range(39, -1, -1), [*range(20, 40), *range(20)]])
def test_duplicate_and_unordered_rows_are_cleaned(tmp_path, order):
    log = read_sample(tmp_path, format_csv({name: np.array(values)[list(order)] for name, values in COLUMNS.items()}))
    assert_matches_reference(log)
    assert log.notes


def test_conflicting_rows_are_both_dropped(tmp_path):
    log = read_sample(tmp_path, CLEAN.replace("382518.5,", "382518.25,"))
    assert_matches_reference(log, [0, *range(3, ROW_COUNT)])


def test_clock_reset_is_rejected(tmp_path):
    seconds = np.where(np.arange(ROW_COUNT) < 20, SECONDS, SECONDS - 4.1)
    assert "goes back in time" in get_error_message(tmp_path, format_csv(COLUMNS | {"gps_seconds": seconds}))


def test_error_names_the_invalid_cell(tmp_path):
    assert "line 4, column \"height\", has '#REF!'" in get_error_message(
        tmp_path, "Title\n" + CLEAN.replace("80.013", "#REF!")
    )
