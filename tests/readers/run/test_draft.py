import re
import shutil
import tomllib
from pathlib import Path

import pytest

import pose_samples as samples
from railsky.config.run_file import read_run_file
from railsky.core.errors import InputError
from railsky.readers.pose.files import read_pose
from railsky.readers.run.draft import draft_run_file

PLACEHOLDER_VALUES = {
    "lever_arm_m": "[0.0, 0.0, 0.3]",
    "start": '"2020-06-25T10:15:00"',
    "time_scale": '"gps"',
    "sync_accuracy_s": "0.01",
    "field_of_view_deg": "180",
    "yaw_deg": "0",
}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)


def create_draft(directory):
    return tomllib.loads(draft_run_file(directory).read_text(encoding="utf-8"))


def complete_draft(directory):
    path = directory / "run.toml"
    text = path.read_text(encoding="utf-8").replace('calibration = "FILL IN"', 'projection = "equidistant"')
    path.write_text(
        re.sub(r'(\w+) = "FILL IN"', lambda key: f"{key[1]} = {PLACEHOLDER_VALUES[key[1]]}", text), encoding="utf-8"
    )
    return read_run_file(directory)


def test_draft_is_rejected_until_placeholders_are_replaced(tmp_path):
    write_files(
        tmp_path, {"part10.mp4": "", "part9.mp4": "", "nav/sbet.out": samples.encode_sbet(), "vehicle_mask.png": ""}
    )
    draft_run_file(tmp_path)
    with pytest.raises(InputError) as caught:
        read_run_file(tmp_path)
    assert [error.cause.endswith("still to be filled in.") for error in caught.value.errors] == [True] * 11
    run = complete_draft(tmp_path)
    assert [video.file.name for video in run.video] == ["part9.mp4", "part10.mp4"]
    assert run.camera.vehicle_mask.name == "vehicle_mask.png"
    samples.assert_matches_reference(read_pose(run.pose, [tuple(samples.TIME_GPS_S[[0, -1]])]))


def test_draft_omits_settings_that_files_state(tmp_path):
    images = {f"frames/{timestamp:%Y%m%d_%H%M%S_%f}.jpg": "" for timestamp in samples.UTC}
    frame_times = "time\n" + "".join(f"{timestamp.isoformat()}\n" for timestamp in samples.UTC)
    write_files(tmp_path, images | {"sky.mkv": "", "sky_times.csv": frame_times, "ins.csv": samples.format_csv()})
    write_files(tmp_path, {"receiver.nmea": samples.format_nmea(), "notes.txt": "Dry, 12 degrees."})
    draft = create_draft(tmp_path)
    assert [(video["file"], video.get("frame_times"), "start" in video) for video in draft["video"]] == [
        ("frames", None, False),
        ("sky.mkv", "sky_times.csv", False),
    ]
    assert draft["pose"] == {"file": "ins.csv"}


def test_equally_ranked_pose_logs_get_a_placeholder(tmp_path):
    write_files(tmp_path, {"forward.csv": samples.format_csv(), "reverse.csv": samples.format_csv()})
    assert create_draft(tmp_path)["pose"]["file"] == "FILL IN"
    assert '"forward.csv", "reverse.csv"' in (tmp_path / "run.toml").read_text()


def test_special_characters_in_file_names_are_escaped(tmp_path):
    name = "~Zürich \"1\" #[x] = {y} 'z' \\n 🚆.mp4"
    write_files(tmp_path, {name: "", "log.csv": samples.format_csv()})
    draft_run_file(tmp_path)
    assert complete_draft(tmp_path).video[0].file.name == name


def test_existing_run_file_is_not_overwritten(tmp_path):
    write_files(tmp_path, {"run.toml": "existing"})
    with pytest.raises(InputError, match="exists already"):
        draft_run_file(tmp_path)
    assert (tmp_path / "run.toml").read_text() == "existing"


def test_public_files_are_classified(shared, tmp_path):
    train_log = "pose/train-brussels/log_28876_L36-B.csv.gz"
    for name in ("calib/ocamcalib/calib_results_0.txt", train_log, "tle/2025-07-04/gps.tle"):
        shutil.copy(shared / "data" / name, tmp_path)
    for name in ("rover.nav.gz", "rover.obs.gz"):
        shutil.copy(shared / "data/drive/tokyo-2023-06-22" / name, tmp_path)
    draft = create_draft(tmp_path)
    assert draft["camera"]["calibration"] == "calib_results_0.txt"
    assert draft["pose"] == {"file": "log_28876_L36-B.csv.gz", "time_scale": "FILL IN"}
    assert draft["orbits"]["files"] == ["gps.tle", "rover.nav.gz"]
    assert draft["observations"]["files"] == ["rover.obs.gz"]


def test_draft_asks_for_the_antenna_position(tmp_path):
    assert create_draft(tmp_path)["antenna"] == {"lever_arm_m": "FILL IN"}


def test_draft_finds_gpx_and_asks_for_the_video_stream(tmp_path):
    for name in ("pose/cases/run.gpx", "video/cases/two-streams.insv"):
        shutil.copy(Path(__file__).parents[1] / name, tmp_path)
    draft = create_draft(tmp_path)
    assert draft["pose"] == {"file": "run.gpx"}
    assert (draft["video"][0]["file"], draft["video"][0]["stream"]) == ("two-streams.insv", "FILL IN")


def test_draft_names_a_log_in_an_unsupported_format(tmp_path):
    write_files(tmp_path, {"drive.bag": "#ROSBAG V2.0\n"})
    assert create_draft(tmp_path)["pose"]["file"] == "FILL IN"
    assert '"drive.bag" is a ROS 1 bag' in (tmp_path / "run.toml").read_text()


def test_draft_reports_a_defect_behind_missing_settings(tmp_path):
    write_files(
        tmp_path, {"log.csv": samples.format_csv({"tow": samples.SECONDS, "flags": samples.ROLL} | samples.POSITION)}
    )
    assert create_draft(tmp_path)["pose"]["time_scale"] == "FILL IN"
    assert "To do" in (tmp_path / "run.toml").read_text()


def test_draft_needs_no_date_for_seconds_of_the_week(tmp_path):
    write_files(tmp_path, {"log.csv": samples.format_csv({"tow": samples.SECONDS} | samples.POSITION)})
    assert create_draft(tmp_path)["pose"] == {"file": "log.csv", "time_scale": "FILL IN"}
