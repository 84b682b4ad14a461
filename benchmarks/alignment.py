"""Injects clock and mount errors into many runs, and reports which are rejected with a fix that then passes.

Usage: python benchmarks/alignment.py DIRECTORY [RUN_PATTERN [FAULT_PATTERN]]

DIRECTORY caches the rendered runs. The runs derived from the reference scene are skipped unless RAILSKY_SHARED (default
../shared) contains it.

Each run also gets the row "rated": it is surveyed without a fault, with and without the alignment checks, which shows
how much suitable track the demonstrated bounds cost. FAULT_PATTERN "rated" gives only those rows.
"""

import os
import re
import shutil
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import railsky
from alignment_samples import apply_suggested_fix
from railsky.alignment.extrinsics.mount_fit import compute_rotation_vector_deg
from railsky.camera.mount import compute_enu_from_vehicle
from railsky.core.errors import InputError
from railsky.readers.run.recording import Recording, open_recording
from railsky.simulation.camera import write_video
from railsky.simulation.demo_run import demo
from railsky.simulation.long_run import write_long_run
from railsky.simulation.runs import write_run
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec
from railsky.workflow.validation import check_recording

SHARED = Path(os.environ.get("RAILSKY_SHARED", Path(__file__).parents[2] / "shared")).resolve()
START_TOLERANCE_S, MOUNT_TOLERANCE_DEG = 0.2, 3.0
COMPRESSED = {"preset": "veryfast", "g": "60", "crf": "27"}
SKIES = ("overcast", "clear", "overcast", "hazy", "masks", "overcast", "cloudy", "hazy", "overcast", "masks")


def draw_run_spec(seed: int, sky: str) -> RunSpec:
    """Return a run of 50 s with random location, lens and mount. Every third line is nearly straight."""
    rng = np.random.default_rng(seed)
    speeds = tuple(zip((0, 17, 33, 50), rng.uniform(14, 32) + rng.uniform(-5, 5, 4), strict=True))
    along_m = np.cumsum(rng.uniform(90, 260, 12))
    curves_deg = rng.choice([-1, 0, 1], 6).repeat(2) * rng.uniform(3, 8) * (1 if seed % 3 else 0.15)
    lon_deg = rng.uniform(-170, 170)
    noon = datetime(2023, 1, 1, 12) + timedelta(days=int(rng.integers(700)), hours=-lon_deg / 15)
    start = (noon + timedelta(hours=rng.uniform(-2, 2))).isoformat(timespec="seconds")
    curves = tuple(zip(along_m, curves_deg, strict=True))
    side_px = int(rng.choice([352, 400, 448]))
    rig = Rig(
        size_px=(side_px + 48, side_px),
        frames_per_s=float(rng.choice([15, 20, 25])),
        field_of_view_deg=float(rng.choice([150, 170, 180, 195])),
        distortion=rng.uniform(-0.04, 0.02),
        mount_deg=(round(rng.uniform(-180, 180)), *rng.uniform(-3, 3, 2).round(1)),
        content="sky-mask" if sky == "masks" else "camera",
    )
    scenery = (
        Feature("random", 100, 500),
        Feature("random", 750, 1300),
        Feature("catenary", 0, 600 + 600 * (seed % 2)),
    )
    journey = MotionProfile(speeds, curves, 0, rng.uniform(0, 360), rng.uniform(-50, 55), lon_deg, start)
    return replace(RunSpec(scenery, journey, rig, seed=seed), weather="clear" if sky == "masks" else sky)


def copy_reference(name: str, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for path in (SHARED / "runs/scene/pose.csv", SHARED / "runs/scene/calib_results.txt"):
        shutil.copyfile(path, directory / path.name)
    shutil.copyfile(next((SHARED / "runs" / name).glob("*.mp4")), directory / "sky.mp4")
    text = (SHARED / "runs" / name / "run.toml").read_text()
    (directory / "run.toml").write_text(
        text.replace("../scene/", "").replace("masks.mp4", "sky.mp4").split("[orbits]")[0]
    )


def write_scene_with_sky(photograph: int | None, directory: Path) -> None:
    """Write the reference scene at half size, with the sky of one all-sky photograph or a uniform grey one."""
    scene, masks = (open_recording(SHARED / "runs" / name) for name in ("scene", "scene-masks"))
    view, time_s = scene.camera.get_frame_roi((640, 512)), scene.videos[0].time_gps_s
    rays, poses = (
        np.nan_to_num(scene.camera.compute_pixel_rays(view)).astype(np.float32),
        scene.trajectory.interpolate_poses(time_s),
    )
    rotations = (
        compute_enu_from_vehicle(poses.heading_deg, poses.pitch_deg, poses.roll_deg) @ scene.camera.vehicle_from_camera
    )
    sky = np.full((450, 480, 3), 200, np.uint8)
    if photograph is not None:
        sky = cv2.imread(str(sorted((SHARED / "data/sky/open-sky/images").iterdir())[photograph]), cv2.IMREAD_COLOR_RGB)

    def generate_frames() -> Iterator[np.ndarray]:
        videos = (run.videos[0].get_clip(np.arange(len(time_s))).read_frames(view) for run in (scene, masks))
        for rotation, frame, mask in zip(rotations.astype(np.float32), *videos, strict=True):
            east, north, up = cv2.split(cv2.transform(rays, rotation))
            scale = 190 / (1 + up)
            warped = cv2.remap(sky, 240 + scale * east, 225 + scale * north, cv2.INTER_LINEAR)
            sky_weight = mask.rgb[..., 1].astype(np.float32) / 255
            yield cv2.blendLinear(warped, frame.rgb, sky_weight, 1 - sky_weight)

    copy_reference("scene", directory)
    write_video(directory / "sky.mp4", generate_frames(), time_s - time_s[0], COMPRESSED)


def build_run_writers() -> dict[str, Callable[[Path], object]]:
    writers: dict[str, Callable[[Path], object]] = {}
    if (SHARED / "runs").is_dir():
        writers |= {name: partial(copy_reference, name) for name in ("scene", "scene-masks")}
        skies = {"overcast": 52, "fog": 192, "grey": None}
        writers |= {f"scene-{name}": partial(write_scene_with_sky, photograph) for name, photograph in skies.items()}
    writers |= {f"{sky}-{seed}": partial(write_run, spec=draw_run_spec(seed, sky)) for seed, sky in enumerate(SKIES)}
    return writers | {"demo": demo, "long": write_long_run}


def edit_run_file(pattern: str, change: Callable[[str], object], run: Path) -> None:
    text = (run / "run.toml").read_text()
    (run / "run.toml").write_text(re.sub(f"({pattern})", lambda match: f"{change(match[1])}", text, count=1))


def shift_start(offset_s: float, run: Path) -> None:
    edit_run_file(
        r'(?<=start = ")[^"]+', lambda old: (datetime.fromisoformat(old) + timedelta(seconds=offset_s)).isoformat(), run
    )


def shift_yaw(offset_deg: float, run: Path) -> None:
    edit_run_file(r"(?<=yaw_deg = )[^,]+", lambda old: (float(old) + offset_deg + 180) % 360 - 180, run)


def mirror_video(run: Path) -> None:
    source = (run / "sky.mp4").resolve()
    if not (flipped := source.with_name("flipped.mp4")).exists():
        time_s = open_recording(source.parent).videos[0].time_gps_s
        with av.open(source) as container:
            frames = (cv2.flip(frame.to_ndarray(format="rgb24"), 1) for frame in container.decode(video=0))
            write_video(run / "flipped.mp4", frames, time_s - time_s[0])
        (run / "flipped.mp4").rename(flipped)
    (run / "sky.mp4").unlink()
    (run / "sky.mp4").symlink_to(flipped)


def transform_log(change: Callable[[pd.DataFrame], pd.DataFrame], run: Path) -> None:
    log = change(pd.read_csv(run / "pose.csv"))
    (run / "pose.csv").unlink()
    log.to_csv(run / "pose.csv", index=False)


def drop_attitude(run: Path) -> None:
    transform_log(lambda log: log.drop(columns=["roll", "pitch", "heading"]), run)


def reverse_vehicle(run: Path) -> None:
    drop_attitude(run)
    edit_run_file(r"(?<=pitch_deg = )[^,]+", lambda old: -float(old), run)
    edit_run_file(r"(?<=roll_deg = )[^ ]+", lambda old: -float(old), run)
    shift_yaw(180, run)


# Changes that must be accepted, each with the expected facing.
VALID_CHANGES = {
    "clean": (lambda run: None, None),
    "accuracy 0.5 s": (partial(edit_run_file, r"(?<=sync_accuracy_s = ).*", lambda _: 0.5), None),
    "no heading": (drop_attitude, 1),
    "no heading, backward": (reverse_vehicle, -1),
}
FAULTS = {
    **{f"start {offset_s:+g} s": partial(shift_start, offset_s) for offset_s in (0.5, -0.5, 1, -1, 2, -2, 18, -18)},
    **{f"yaw {offset_deg:+}": partial(shift_yaw, offset_deg) for offset_deg in (90, -90, 180)},
    "mirrored": mirror_video,
    "counter-clockwise": partial(transform_log, lambda log: log.assign(heading=-log.heading % 360)),
    "29.97 as 30": partial(edit_run_file, r"\[\[video\]\]", lambda table: f"{table}\nclock_drift_ppm = -1000"),
}


def evaluate_valid_change(run: Path, facing: int | None) -> tuple[str, str]:
    recording, start_s = open_recording(run), time.process_time()
    checked = check_recording(recording)
    unchecked = [f.check for f in checked.findings if f.outcome == "no evidence"]
    detail = f"{time.process_time() - start_s:.1f} CPU s; no evidence: {', '.join(unchecked) or '-'}"
    if facing is None or checked.facing == {0: facing}:
        return "right", detail
    return ("WRONG", f"facing {checked.facing}") if checked.facing else ("unchecked", detail)


def evaluate_fault(name: str, run: Path, reference: Recording) -> tuple[str, str]:
    try:
        findings = check_recording(open_recording(run)).findings
    except InputError as error:
        apply_suggested_fix(run, error)
    else:
        check = {"start": "clock offset", "29.97": "clock offset", "yaw": "mount", "mirrored": "mirroring"}.get(
            name.split()[0]
        )
        reported = [f for f in findings if f.check == check and f.outcome == "no evidence"]
        return ("unchecked", reported[0].message) if reported else ("WRONG", "not rejected")
    check_recording(fixed := open_recording(run))
    error_s = np.abs(fixed.videos[0].time_gps_s - reference.videos[0].time_gps_s)[[0, -1]].max()
    true_mount = reference.camera.vehicle_from_camera * (-1 if name == "mirrored" else 1, 1, 1)
    error_deg = np.linalg.norm(compute_rotation_vector_deg(true_mount, fixed.camera.vehicle_from_camera))
    is_right = error_s <= START_TOLERANCE_S and error_deg <= MOUNT_TOLERANCE_DEG
    return "right" if is_right else "WRONG", f"fixed to {error_s:.3f} s, {error_deg:.1f} deg"


def evaluate_case(name: str, reference: Recording, source: Path, run: Path) -> tuple[str, str]:
    """Return "right", "WRONG", or "unchecked" if the findings report no evidence, and the details."""
    shutil.rmtree(run, ignore_errors=True)
    shutil.copytree(source, run, ignore=shutil.ignore_patterns("run.toml", "flipped.mp4"), copy_function=os.symlink)
    (run / "run.toml").write_text((source / "run.toml").read_text().split("[orbits]")[0])
    try:
        if name in VALID_CHANGES:
            VALID_CHANGES[name][0](run)
            return evaluate_valid_change(run, VALID_CHANGES[name][1])
        FAULTS[name](run)
        return evaluate_fault(name, run, reference)
    except InputError as error:
        return "WRONG", f"rejected: {error}"


def measure_suitable_m(source: Path, copy: Path) -> tuple[float, float]:
    """Return the suitable length of a clean run with the alignment checks, and without them."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("run.toml"), copy_function=os.symlink)
    text, lengths_m = (source / "run.toml").read_text().split("[orbits]")[0], []
    for checks in ("", "[checks]\nalignment = false\n"):
        (copy / "run.toml").write_text(text + checks)
        try:
            segments = railsky.survey(copy, copy / "survey", workers=0).segments
        except InputError:
            lengths_m.append(0.0)
        else:
            lengths_m.append(float((segments.to_m - segments.from_m)[segments.rating == "suitable"].sum()))
    return lengths_m[0], lengths_m[1]


def main(directory: str, run_pattern: str = "", fault_pattern: str = "") -> None:
    cv2.setNumThreads(1)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    suitable_m: list[tuple[float, float]] = []
    for run_name, write in build_run_writers().items():
        if not re.search(run_pattern, run_name):
            continue
        if not (source := Path(directory, run_name).resolve()).exists():
            write(draft := source.with_suffix(".draft"))
            draft.rename(source)
        reference = open_recording(source)
        if re.search(fault_pattern, "rated"):
            checked_m, exact_m = measure_suitable_m(source, source.with_suffix(".modified"))
            suitable_m.append((checked_m, exact_m))
            print(f"{run_name:<15}{'rated':<22}{checked_m:.0f} of {exact_m:.0f} m stay suitable", flush=True)
        # Only the long run accumulates a measurable 0.1 % drift, and it is too long to re-encode mirrored.
        skipped = "mirrored" if run_name == "long" else "29.97 as 30"
        for name in VALID_CHANGES | FAULTS:
            if name != skipped and re.search(fault_pattern, name):
                outcome, detail = evaluate_case(name, reference, source, source.with_suffix(".modified"))
                counts[name][outcome] += 1
                print(f"{run_name:<15}{name:<22}{outcome:<10}{detail}", flush=True)
    print(f"\n{pd.DataFrame(counts).T.fillna(0).astype(int)}")
    if suitable_m:
        checked, exact = np.transpose(suitable_m)
        print(
            f"\n{np.sum(checked > 0)} of the {np.sum(exact > 0)} clean runs with suitable track are rated; "
            f"{checked.sum() / exact.sum():.0%} of that track stays suitable."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
