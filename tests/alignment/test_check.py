import re
import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from alignment_samples import (
    Drive,
    apply_suggested_fix,
    parse_start_error_s,
    write_drive_video,
    write_pose_log,
    write_run_file,
)
from railsky.alignment.check import check_alignment
from railsky.core.errors import InputError
from railsky.readers.run.recording import open_recording
from railsky.simulation.runs import write_run
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec
from video_samples import START

OVERCAST = Drive(seed=2, cloud_m=(500.0, 2500.0), wind_m_s=15, keyframe_interval_s=2, duration_s=60)
SUNNY = Drive(seed=6, sun=True, cloud=0.03, keyframe_interval_s=2)
STRAIGHT = Drive(seed=9, curve_deg_m=0, sway_deg=0, keyframe_interval_s=2)
SHUNTING = Drive(seed=13, speeds=((0, 18), (14, 18), (21, 0), (23, 0), (30, -18)))
STOPPING = Drive(
    seed=14, curve_deg_m=0, sway_deg=0, speeds=((4, 12), (18, 0), (26, 0), (44, 12)), keyframe_interval_s=0.4
)


@pytest.fixture(scope="module")
def get_video(tmp_path_factory):
    cache = {}

    def get_video_path(drive, flip):
        if (drive, flip) not in cache:
            cache[drive, flip] = tmp_path_factory.mktemp("video")
            write_drive_video(cache[drive, flip], drive, flip)
        return cache[drive, flip] / "sky.mp4"

    return get_video_path


@pytest.fixture
def write_drive(get_video, tmp_path):
    def write_files(drive, flip=False, log=None, **stated):
        shutil.copy(get_video(drive, flip), tmp_path)
        write_pose_log(tmp_path, drive, **(log or {}))
        write_run_file(tmp_path, drive, **stated)
        return tmp_path

    return write_files


def check_run(directory):
    return check_alignment(open_recording(directory))


def get_outcomes(directory):
    return {finding.check: finding.outcome for finding in check_run(directory).findings}


def get_rejection(directory):
    recording = open_recording(directory)
    with pytest.raises(InputError) as exc_info:
        check_alignment(recording)
    return str(exc_info.value)


def test_clean_run_passes_with_tight_clock_bound(write_drive):
    alignment = check_run(write_drive(SUNNY))
    assert {f.check: f.outcome for f in alignment.findings} == dict.fromkeys(
        ["clock offset", "clock drift", "mount", "mirroring", "sun"], "passed"
    )
    assert float(re.search(r"within ([\d.]+) s", alignment.findings[0].message)[1]) < 0.2
    assert check_run(write_drive(SUNNY)) == alignment


@pytest.mark.parametrize(
    "drive",
    [
        Drive(seed=1, cloud_m=(300.0,), keyframe_interval_s=2),
        Drive(seed=3, cloud=0.01, keyframe_interval_s=2),
        Drive(seed=4, cloud=0.03, dirt=0.5),
        Drive(seed=8, lamp=True, keyframe_interval_s=2),
        Drive(seed=12, speeds=((0, 18),), vibration_deg=0.1, readout_s=0.033),
    ],
    ids=["low cloud", "faint cloud", "dirty dome", "sun-like reflection", "vibration"],
)
def test_degraded_video_passes_and_reveals_clock_offset(write_drive, drive):
    assert get_outcomes(write_drive(drive))["clock offset"] == "passed"
    assert abs(parse_start_error_s(get_rejection(write_drive(drive, start_error_s=1)))) < 0.2


@pytest.mark.parametrize(
    "log",
    [
        {"rate_hz": 1, "noise_deg": 0.1},
        {"rate_hz": 10, "noise_deg": 0.2},
        {"columns": ("heading",), "rate_hz": 5, "noise_deg": 0.1},
        {"columns": (), "rate_hz": 1, "noise_m": 0.3},
    ],
    ids=["slow", "noisy", "heading alone", "positions alone"],
)
def test_low_quality_log_is_not_rejected(write_drive, log):
    assert get_outcomes(write_drive(OVERCAST, log=log))["mount"] == "passed"


@pytest.mark.parametrize("error_s", [0.5, -0.5, 2, 18, -18])
def test_clock_offset_is_rejected_under_overcast_sky(write_drive, error_s):
    message = get_rejection(write_drive(OVERCAST, start_error_s=error_s))
    assert abs(parse_start_error_s(message)) < 0.1
    assert "mount" not in message
    assert ("GPS time is 18 s ahead" in message) == (abs(error_s) == 18)


def test_clock_offset_is_detected_without_logged_attitude(write_drive):
    assert abs(parse_start_error_s(get_rejection(write_drive(OVERCAST, log={"columns": ()}, start_error_s=-18)))) < 0.5


def test_offset_within_stated_accuracy_passes(write_drive):
    directory = write_drive(OVERCAST, start_error_s=0.5)
    apply_suggested_fix(directory, "sync_accuracy_s = 0.6")
    assert get_outcomes(directory)["clock offset"] == "passed"


def test_offset_beyond_near_search_range_is_detected(write_drive):
    directory = write_drive(OVERCAST, start_error_s=50)
    assert abs(parse_start_error_s(get_rejection(directory))) < 0.1


def test_drift_is_rejected_with_working_fix(write_drive):
    directory = write_drive(OVERCAST, start_error_s=-1, video="clock_drift_ppm = 15000")
    message = get_rejection(directory)
    assert abs(float(re.search(r"clock_drift_ppm = (.*)", message)[1])) < 2000
    apply_suggested_fix(directory, message)
    assert get_outcomes(directory)["clock drift"] == "passed"


def test_frame_loss_without_timestamp_gap_is_rejected(write_drive):
    message = get_rejection(write_drive(Drive(seed=15, lost_s=(25, 26))))
    assert abs(int(re.search(r"jump about (\d+) s", message)[1]) - 25) <= 2


def test_each_file_has_its_own_clock(write_drive):
    directory = write_drive(OVERCAST)
    shutil.copy(directory / "sky.mp4", directory / "second.mp4")
    start = (START + timedelta(seconds=2)).isoformat()
    with (directory / "run.toml").open("a") as toml:
        toml.write(f'[[video]]\nfile = "second.mp4"\nstart = "{start}"\ntime_scale = "utc"\nsync_accuracy_s = 0.01\n')
    message = get_rejection(directory)
    assert "second.mp4" in message
    assert "sky.mp4" not in message


def test_sway_reveals_clock_offset_without_sky_texture_or_horizon(tmp_path):
    journey = MotionProfile(speeds=((0, 18), (20, 22)), curves=((0, 0), (400, 0)), start_utc=START.isoformat())
    rig = Rig(size_px=(256, 224), frames_per_s=12, field_of_view_deg=160, content="sky-mask")
    write_run(tmp_path, RunSpec((Feature("trees", -50, 450, {"setback_m": 18}),), journey, rig))
    apply_suggested_fix(tmp_path, f'start = "{START + timedelta(seconds=0.5):%FT%T.%f}"')
    assert abs(parse_start_error_s(get_rejection(tmp_path))) < 0.05


def test_stops_reveal_clock_offset_on_straight_track(write_drive):
    assert get_outcomes(write_drive(STOPPING))["clock offset"] == "passed"
    assert abs(parse_start_error_s(get_rejection(write_drive(STOPPING, start_error_s=2)))) < 0.2


@pytest.mark.parametrize(
    ("flip", "mount_deg", "fix"),
    [
        (False, (130, 3, -2), "yaw_deg = 40.0, pitch_deg = 3.0, roll_deg = -2.0 }"),
        (False, (-140, 3, -2), "yaw_deg = 40.0, pitch_deg = 3.0, roll_deg = -2.0 }"),
        (True, (40, 3, -2), "yaw_deg = 40.0, pitch_deg = 3.0, roll_deg = -2.0, mirrored = true }"),
    ],
    ids=["quarter turn", "half turn", "mirrored"],
)
def test_common_mount_errors_are_corrected_exactly(write_drive, flip, mount_deg, fix):
    message = get_rejection(write_drive(OVERCAST, flip, mount_deg=mount_deg))
    assert fix in message
    assert "start =" not in message


def test_one_fix_corrects_clock_mount_and_mirroring(write_drive):
    directory = write_drive(OVERCAST, flip=True, mount_deg=(-17, -9, 8), start_error_s=18)
    message = get_rejection(directory)
    angles_deg = [float(angle) for angle in re.findall(r"_deg = ([-\d.]+)", message)]
    assert angles_deg == pytest.approx(OVERCAST.mount_deg, abs=2)
    apply_suggested_fix(directory, message)
    assert set(get_outcomes(directory).items()) >= {
        ("clock offset", "passed"),
        ("mount", "passed"),
        ("mirroring", "passed"),
    }


def test_sun_reveals_mirroring_on_straight_track(write_drive):
    drive = Drive(seed=7, sun=True, cloud=0, curve_deg_m=0, sway_deg=0, mount_deg=(0, 0, 0), keyframe_interval_s=2)
    assert "yaw_deg = 0.0, pitch_deg = 0.0, roll_deg = 0.0, mirrored = true" in get_rejection(
        write_drive(drive, flip=True)
    )


def test_straight_track_under_cloud_gives_no_clock_evidence(write_drive):
    outcomes = get_outcomes(write_drive(STRAIGHT, start_error_s=2))
    assert outcomes == {
        "clock offset": "no evidence",
        "mount": "passed",
        "mirroring": "no evidence",
        "sun": "no evidence",
    }


def test_reversed_heading_is_not_reported_as_mount_error(write_drive):
    directory = write_drive(OVERCAST, log={"heading": lambda heading: heading + 180})
    apply_suggested_fix(directory, get_rejection(directory))
    assert "heading_offset_deg = 180" in (directory / "run.toml").read_text()
    assert get_outcomes(directory)["mount"] == "passed"


def test_negated_roll_is_not_reported_as_mirroring(write_drive):
    directory = write_drive(OVERCAST, log={"roll": np.negative})
    apply_suggested_fix(directory, message := get_rejection(directory))
    assert message.endswith('set\nroll_sense = "left-down"')
    assert get_outcomes(directory)["mirroring"] == "passed"


def test_sun_reveals_local_time_in_video_and_log(write_drive):
    message = get_rejection(write_drive(SUNNY, log={"gps_seconds": lambda seconds: seconds + 7200}, start_error_s=7200))
    assert "2 h ahead of UTC" in message
    assert parse_start_error_s(message) == 0


def test_sun_reveals_wrong_date(write_drive):
    message = get_rejection(write_drive(SUNNY, log={"gps_week": lambda week: week + 15}, start_error_s=15 * 604_800))
    assert re.search(r"a date in or near .*(June|July)", message)


def test_facing_is_estimated_per_pass_from_optical_flow(write_drive):
    assert check_run(write_drive(SHUNTING, log={"columns": ()})).facing == {0: 1, 1: -1}
    assert check_run(write_drive(SHUNTING, log={"columns": ()}, mount_deg=(220, 3, -2))).facing == {0: -1, 1: 1}
    assert check_run(write_drive(SHUNTING)).facing == {}


def test_facing_is_undecided_without_near_objects(write_drive):
    assert (
        check_run(
            write_drive(Drive(seed=16, walls=False, cloud_m=(2000.0,), keyframe_interval_s=2), log={"columns": ()})
        ).facing
        == {}
    )


def test_check_can_be_disabled(write_drive):
    assert get_outcomes(write_drive(OVERCAST, start_error_s=2, extra_toml="[checks]\nalignment = false")) == {
        "alignment": "skipped"
    }


def copy_reference_run(shared, name, directory, old="", new=""):
    source = shared / "runs" / name
    text = re.sub(
        r'"([^"]+\.(?:mp4|txt|csv|gz))"', lambda path: f'"{source / path[1]}"', (source / "run.toml").read_text()
    )
    (directory / "run.toml").write_text(re.sub(r"\[orbits\]\n.*", "", text).replace(old, new))
    return directory


@pytest.mark.parametrize("name", ["scene", "scene-masks"])
def test_reference_runs_pass_and_reveal_clock_offset(shared, tmp_path, name):
    outcomes = get_outcomes(copy_reference_run(shared, name, tmp_path))
    assert {outcomes[check] for check in ("clock offset", "mount", "mirroring")} == {"passed"}
    assert (
        abs(
            parse_start_error_s(
                get_rejection(copy_reference_run(shared, name, tmp_path, "10:15:00.000", "10:15:00.500"))
            )
        )
        < 0.1
    )


def test_roll_in_radians_is_rejected(shared, tmp_path):
    log = shared / "runs/scene/pose.csv"
    pd.read_csv(log).assign(roll=lambda rows: np.radians(rows["roll"])).to_csv(tmp_path / "radians.csv", index=False)
    assert "cannot be matched" in get_rejection(copy_reference_run(shared, "scene", tmp_path, str(log), "radians.csv"))


def test_short_log_with_periodic_motion_is_not_reported_as_jump(shared, tmp_path):
    log = shared / "runs/scene/pose.csv"
    (tmp_path / "early.csv").write_text("\n".join(log.read_text().splitlines()[:1400]))
    assert (
        get_outcomes(copy_reference_run(shared, "scene", tmp_path, str(log), "early.csv"))["clock offset"] == "passed"
    )


@pytest.mark.parametrize("start", ["10:14:42", "10:15:18"])
def test_gps_time_stated_as_utc_is_rejected_on_reference_run(shared, tmp_path, start):
    assert (
        abs(parse_start_error_s(get_rejection(copy_reference_run(shared, "scene", tmp_path, "10:15:00", start)))) < 0.1
    )
