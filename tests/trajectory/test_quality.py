from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from motion_samples import START_S, build_pose_log
from railsky.core.errors import InputError
from railsky.core.quality_flags import QualityFlag
from railsky.trajectory.motion import build_trajectory
from railsky.trajectory.plausibility import check_pose_plausibility
from railsky.trajectory.pose_log import Fix
from railsky.trajectory.quality import detect_pose_faults

TIME_S = np.arange(0, 90, 0.1)
ALONG_M = 20 * TIME_S
IS_FAULTY = (TIME_S >= 40) & (TIME_S < 50)
RUN = SimpleNamespace(
    path=Path("run.toml"), pose=SimpleNamespace(file=Path("pose.csv"), heading_offset_deg=0, heading_sense="clockwise")
)


def compute_flags(log):
    return detect_pose_faults(build_trajectory(log)).get_flags(START_S + TIME_S)


@pytest.mark.parametrize("step", [1, 10])
def test_noisy_valid_log_has_no_flags(step):
    noise_m = np.random.default_rng(0).normal(0, 0.2, (2, len(TIME_S)))
    braking_m = np.cumsum(np.interp(TIME_S, [0, 30, 50, 60, 90], [40, 40, 0, 0, 25])) * 0.1
    assert not compute_flags(build_pose_log(TIME_S[::step], (braking_m + noise_m[0])[::step], noise_m[1, ::step])).any()


@pytest.mark.parametrize(
    ("log", "flag"),
    [
        (build_pose_log(TIME_S[~IS_FAULTY], ALONG_M[~IS_FAULTY]), QualityFlag.POSE_GAP),
        (build_pose_log(TIME_S, ALONG_M, roll_deg=np.where(IS_FAULTY, np.nan, 0)), QualityFlag.POSE_GAP),
        (build_pose_log(TIME_S, ALONG_M, fix=np.where(IS_FAULTY, Fix.DEAD_RECKONED, Fix.FIXED)), QualityFlag.POSE_FIX),
        (build_pose_log(TIME_S, ALONG_M, fix=np.where(IS_FAULTY, Fix.SINGLE, Fix.FIXED)), QualityFlag.POSE_ACCURACY),
        (build_pose_log(TIME_S, ALONG_M, accuracy_m=np.where(IS_FAULTY, 5, 0.02)), QualityFlag.POSE_ACCURACY),
        (build_pose_log(TIME_S, ALONG_M, heading_deg=np.where(IS_FAULTY, 110.0, 70)), QualityFlag.POSE_MOTION),
        (build_pose_log(TIME_S, ALONG_M + 30 * IS_FAULTY), QualityFlag.POSE_MOTION),
        (build_pose_log(TIME_S, ALONG_M, 400 * IS_FAULTY), QualityFlag.POSE_MOTION),
        (build_pose_log(TIME_S, np.where(IS_FAULTY, 800, ALONG_M)), QualityFlag.POSE_MOTION),
    ],
    ids=["gap", "no roll", "no fix", "standalone", "sigma", "heading", "shifted", "excursion", "stuck"],
)
def test_only_faulty_interval_is_flagged(log, flag):
    flags = compute_flags(log)
    assert (flags[(TIME_S > 40.5) & (TIME_S < 49.9)] & flag).all()
    assert not flags[(TIME_S < 37.5) | (TIME_S > 52.5)].any()


def test_jump_flags_preceding_drift():
    flags = compute_flags(build_pose_log(TIME_S, ALONG_M + IS_FAULTY * (TIME_S - 40) * 2))
    assert flags[IS_FAULTY].all()
    assert not flags[(TIME_S < 30) | (TIME_S > 52.5)].any()


def test_drift_is_flagged_from_its_abrupt_onset():
    flags = compute_flags(build_pose_log(TIME_S, ALONG_M + IS_FAULTY * (TIME_S - 40) * 4))
    assert flags[IS_FAULTY].all()
    assert not flags[(TIME_S < 38) | (TIME_S > 52.5)].any()


def build_curved_log():
    angle_rad = TIME_S / 200
    log = build_pose_log(TIME_S, 4000 * np.sin(angle_rad), 4000 * (1 - np.cos(angle_rad)), bearing_deg=25)
    return replace(log, heading_deg=25 + np.degrees(angle_rad))


@pytest.mark.parametrize("offset_deg", [0, 180])
def test_heading_parallel_or_antiparallel_to_course_passes(offset_deg):
    log = replace(build_curved_log(), heading_deg=build_curved_log().heading_deg + offset_deg)
    assert check_pose_plausibility(RUN, build_trajectory(log), log.time_gps_s).outcome == "passed"


@pytest.mark.parametrize(
    ("corrupt_fields", "fix"),
    [
        (lambda log: {"heading_deg": np.radians(log.heading_deg)}, 'angle_unit = "rad"'),
        (lambda log: {"heading_deg": 360 - log.heading_deg}, 'set heading_sense = "counter-clockwise"'),
        (lambda log: {"heading_deg": 90 - log.heading_deg}, "heading_offset_deg = 90"),
        (lambda log: {"heading_deg": log.heading_deg - 20}, "heading_offset_deg = 20.0"),
        (lambda log: {"lat_deg": log.lon_deg, "lon_deg": log.lat_deg}, 'latitude = "longitude"'),
        (lambda log: {"time_gps_s": START_S + TIME_S / 10}, "units of its time"),
    ],
)
def test_wrong_convention_is_rejected_with_fix(corrupt_fields, fix):
    log = replace(build_curved_log(), **corrupt_fields(build_curved_log()))
    with pytest.raises(InputError) as caught:
        check_pose_plausibility(RUN, build_trajectory(log), log.time_gps_s)
    assert fix in caught.value.fix


def test_heading_that_flips_at_a_reversal_is_rejected_as_the_course():
    along_m = 10 + 300 * np.sin(TIME_S / 30)
    log = build_pose_log(TIME_S, along_m, heading_deg=np.full(len(TIME_S), 70.0))
    assert check_pose_plausibility(RUN, build_trajectory(log), log.time_gps_s).outcome == "passed"
    log = replace(log, heading_deg=np.where(np.gradient(along_m) > 0, 70.0, 250.0))
    with pytest.raises(InputError, match="heading = false"):
        check_pose_plausibility(RUN, build_trajectory(log), log.time_gps_s)
