"""Simulated runs with ground truth, rendered once per session, with helpers to inject faults and evaluate surveys."""

import json
import re
import shutil
import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pandas as pd
import pytest
import shapely
from filelock import FileLock

import railsky
from railsky.simulation.camera import KEY_FRAME_INTERVAL, write_video
from railsky.simulation.drive import LOG_MARGIN_S
from railsky.simulation.runs import write_run
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec

# Obstacles are far enough apart for a fault at each to be evaluated independently.
TRUSS = Feature("truss bridge", 90, 120)
FOOTBRIDGE = Feature("footbridge", 269, 271)
BARE_TREES = Feature("trees", 410, 440, {"crown": "leafless", "setback_m": 7, "spacing_m": 6})
LIT_TUNNEL = Feature("tunnel", 570, 610, {"light": 0.2})
HOUSES = Feature("buildings", 730, 770, {"sides": (1,), "height_m": 28, "setback_m": 8})
OVERBRIDGE = Feature("overbridge", 900, 916)
DARK_TUNNEL = Feature("tunnel", 1030, 1110, {"light": 0.0, "lamps": False})
CATENARY = Feature("catenary", 140, 385, {"span_m": 60})
_FAR_TREES = Feature("trees", -100, 1300, {"height_m": 11, "setback_m": 70, "spacing_m": 30})

LINE = RunSpec(
    scenery=(_FAR_TREES, CATENARY, TRUSS, FOOTBRIDGE, BARE_TREES, LIT_TUNNEL, HOUSES, OVERBRIDGE, DARK_TUNNEL),
    journey=MotionProfile(
        speeds=((0, 26), (12, 33), (26, 27), (40, 32)),
        curves=((120, 0), (200, 8), (320, 8), (480, -8), (560, 0), (620, 0), (700, -8), (800, -8), (900, 6), (1020, 0)),
    ),
    rig=Rig(size_px=(400, 352), frames_per_s=15, mount_deg=(20.0, 1.0, -1.0)),
    seed=1,
    centreline=True,
)
SPECS = {
    "line": LINE,
    "masks": replace(LINE, rig=replace(LINE.rig, content="sky-mask")),
    "overcast": replace(
        LINE,
        journey=replace(
            LINE.journey,
            speeds=LINE.journey.speeds[:3],
            bearing_deg=250,
            lat_deg=-34,
            lon_deg=151,
            start_utc="2023-03-09T01:10:00",
        ),
        rig=Rig(
            size_px=(320, 288), frames_per_s=15, field_of_view_deg=190, distortion=-0.04, mount_deg=(-70.0, 0.0, 2.0)
        ),
        weather="overcast",
    ),
    # Constant speed and no curve, so that the clock is unobservable.
    "straight": RunSpec(
        scenery=(Feature("overbridge", 110, 126),),
        journey=MotionProfile(speeds=((0, 30), (8, 30)), curves=((0, 0), (1, 0))),
        rig=replace(LINE.rig, size_px=(200, 176), content="sky-mask"),
    ),
    # Straight too, but with sway, changes of speed and obstacles on one side only.
    "one-sided": RunSpec(
        scenery=(
            replace(_FAR_TREES, to_m=700),
            Feature("buildings", 120, 200, {"sides": (1,), "height_m": 20, "setback_m": 9}),
            Feature("overbridge", 360, 376),
        ),
        journey=MotionProfile(speeds=((0, 20), (10, 28), (22, 22)), curves=((0, 0), (1, 0)), bearing_deg=95),
        rig=Rig(size_px=(200, 176), frames_per_s=12, content="sky-mask"),
    ),
    "bridges": RunSpec(
        scenery=tuple(Feature("overbridge", from_m, from_m + 24) for from_m in (150, 290, 760)),
        journey=MotionProfile(speeds=((0, 30), (30, 30)), curves=((0, 0), (1, 0))),
        rig=Rig(size_px=(200, 176), frames_per_s=10, content="sky-mask"),
        observations=True,
    ),
    # Forward past a row of houses, a five-second stop, and back.
    "shunt": RunSpec(
        scenery=(replace(_FAR_TREES, to_m=300), Feature("buildings", 70, 120, {"sides": (1,), "height_m": 16})),
        journey=MotionProfile(speeds=((0, 16), (6, 16), (17, 0), (22, 0), (33, -16), (38, -16)), bearing_deg=85),
        rig=replace(LINE.rig, frames_per_s=8),
    ),
}
_TABLE_OF_KEY = {
    **dict.fromkeys(("start", "clock_drift_ppm"), "video"),
    **dict.fromkeys(("mount", "field_of_view_deg", "projection"), "camera"),
    **dict.fromkeys(("angle_unit", "heading_sense", "heading_offset_deg", "columns", "utc_offset"), "pose"),
}
DIRECTORIES = {}  # set by faults/conftest.py


def get_simulated_run(name):
    """Return the directory of one of `SPECS`, rendering it on first use. It is read-only: modify a `RunCopy`."""
    directory = DIRECTORIES["runs"] / name
    with FileLock(directory.with_suffix(".lock")):
        return directory if (directory / "run.toml").exists() else write_run(directory, SPECS[name])


@cache
def survey_clean_run(name):
    """Return the evaluated survey of the unmodified run `name`."""
    run = get_simulated_run(name)
    return EvaluatedSurvey(run_survey(run, DIRECTORIES["surveys"] / f"{name}-survey"), run)


@cache
def survey_clean_run_unchecked(name):
    """Return the evaluated survey of the unmodified run with `alignment = false`."""
    return RunCopy(name, DIRECTORIES["surveys"] / f"{name}-unchecked", alignment=False).survey()


def run_survey(runs, output_directory, **options):
    """Survey without rendering the report, which would double the time and affects no rating."""
    with mock.patch("railsky.outputs.writing.render_report", return_value=""):
        return railsky.survey(runs, output_directory, workers=0, **options)


class RunCopy:
    """A modifiable copy of a run. `tables` is its run.toml and `pose` its log; both are saved before each survey."""

    def __init__(self, name, parent, alignment=True):
        self.name, self.output_directory = name, parent / "survey"
        self.directory = Path(shutil.copytree(get_simulated_run(name), parent / name))
        self.tables = tomllib.loads((self.directory / "run.toml").read_text())
        self.tables["checks"] = {"alignment": alignment}
        self.video = self.tables["video"][0]
        self.pose, self.truth = (pd.read_csv(self.directory / file) for file in ("pose.csv", "truth.csv"))
        self.timestamps_s = self.truth.frame.to_numpy() / SPECS[name].rig.frames_per_s

    def read_frames(self):
        with av.open(get_simulated_run(self.name) / "sky.mp4") as container:
            for frame in container.decode(video=0):
                yield frame.to_ndarray(format="rgb24")

    def encode_video(self, frames, timestamps_s=None, file="sky.mp4"):
        write_video(
            self.directory / file, frames, self.timestamps_s if timestamps_s is None else timestamps_s, {"crf": "17"}
        )

    def splice_video(self, frames, changed):
        """Encode `frames`, but keep the original packets of every group of pictures with no `changed` frame."""
        write_video(self.directory / "new.mp4", frames, self.timestamps_s)
        with (
            av.open(get_simulated_run(self.name) / "sky.mp4") as old,
            av.open(self.directory / "new.mp4") as new,
            av.open(self.directory / "sky.mp4", "w") as spliced,
        ):
            stream = spliced.add_stream_from_template(old.streams.video[0])
            groups = np.arange(len(changed)) // KEY_FRAME_INTERVAL
            for is_new, *packets in zip(np.isin(groups, groups[changed]), old.demux(), new.demux(), strict=False):
                packets[int(is_new)].stream = stream
                spliced.mux(packets[int(is_new)])

    def select_frames_between(self, from_m, to_m):
        return self.truth.distance_m.between(from_m, to_m).to_numpy()

    def select_pose_rows_between(self, from_m, to_m):
        elapsed_s = self.pose.gps_seconds - self.pose.gps_seconds[0] - LOG_MARGIN_S
        return elapsed_s.between(*np.interp((from_m, to_m), self.truth.distance_m, self.timestamps_s)).to_numpy()

    def lose_fix_under_scenery(self):
        """Log dead reckoning from 10 m inside each feature of the run to 30 m after it."""
        lost = [self.select_pose_rows_between(f.from_m + 10, f.to_m + 30) for f in SPECS[self.name].scenery]
        self.pose["fix"] = np.where(np.any(lost, axis=0), "dead-reckoned", "fixed")

    def shift_start(self, offset_s):
        self.video["start"] = str(np.datetime64(self.video["start"]) + np.timedelta64(round(offset_s * 1000), "ms"))

    def save(self):
        self.pose.to_csv(self.directory / "pose.csv", index=False)
        (self.directory / "run.toml").write_text(
            "".join(f"{key} = {_format_toml(value)}\n" for key, value in self.tables.items())
        )
        return self.directory

    def survey(self, **options):
        """Survey into a copy of the clean run's output, so that only the affected chunks are segmented again."""
        shutil.copytree(survey_clean_run(self.name).survey.directory, self.output_directory)
        return EvaluatedSurvey(run_survey(self.save(), self.output_directory, **options), self.directory)

    def get_rejection(self, **options):
        """Return the message of the expected InputError, and assert that no output was written."""
        with pytest.raises(railsky.InputError) as exc_info:
            run_survey(self.save(), self.output_directory, **options)
        assert not self.output_directory.exists()
        return str(exc_info.value)

    def apply_suggested_fix(self, message):
        """Copy every `key = value` of `message` into run.toml, and return those values."""
        pairs = re.findall(rf'\b((?:{"|".join(_TABLE_OF_KEY)}) = (?:"[^"]*"|{{[^}}]*}}|-?\d+(?:\.\d+)?))', message)
        values = tomllib.loads("\n".join(pairs))
        assert values, f"no suggested value in: {message}"
        for key, value in values.items():
            (self.tables | {"video": self.video})[_TABLE_OF_KEY[key]][key] = value
        return values


def _format_toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_format_toml(item)}" for key, item in value.items()) + " }"
    return f"[{', '.join(map(_format_toml, value))}]" if isinstance(value, list) else json.dumps(value)


class EvaluatedSurvey:
    """A survey projected onto the true path. `metres` has one row per rated metre, at distance `along_m`."""

    def __init__(self, survey, run):
        self.survey = survey
        self.is_checked = not any(finding.outcome == "skipped" for finding in self.get_findings())
        self.truth = pd.read_csv(run / "truth.csv").sort_values("along_m").drop_duplicates("along_m")
        scale = (np.cos(np.radians(self.truth.lat_deg.mean())), 1)
        path = shapely.linestrings(self.truth[["lon_deg", "lat_deg"]].to_numpy() * scale)
        segments = survey.segments.reset_index(drop=True)
        rows = segments.loc[segments.index.repeat(10)].reset_index(drop=True)
        lines = shapely.transform(rows.geometry.to_numpy(), lambda xy: xy * scale)
        points = shapely.line_interpolate_point(lines, np.tile(np.arange(0.05, 1, 0.1), len(segments)), normalized=True)
        knots = shapely.line_locate_point(path, shapely.points(shapely.get_coordinates(path)))
        rows["along_m"] = np.interp(shapely.line_locate_point(path, points), knots, self.truth.along_m)
        self.metres = pd.DataFrame(rows.drop(columns="geometry")).sort_values("along_m", ignore_index=True)

    def select_metres(self, from_m, to_m):
        rows = self.metres[self.metres.along_m.between(from_m, to_m)]
        assert len(rows), f"nothing is rated between {from_m} and {to_m} m"
        return rows

    def get_ratings(self, from_m, to_m):
        return set(self.select_metres(from_m, to_m).rating)

    def get_reasons(self, from_m, to_m):
        return " | ".join(sorted(set(self.select_metres(from_m, to_m).reason)))

    def get_findings(self):
        return [*self.survey.findings, *(finding for run in self.survey.runs for finding in run.findings)]

    def get_messages(self):
        return "\n".join(finding.message for finding in self.get_findings())

    def find_wrongly_suitable_m(self):
        """Return the distances rated suitable that lie between two truly unsuitable frames."""
        unsuitable = np.interp(self.metres.along_m, self.truth.along_m, self.truth.availability < 0.95) == 1
        return self.metres.along_m[unsuitable & (self.metres.rating == "suitable")].round().tolist()

    def find_changed_ratings_m(self, clean, faults_m=(), tolerance_m=1.0):
        """Return the distances over 50 m from every fault whose rating `clean` lacks within `tolerance_m`."""
        if clean.is_checked and not self.is_checked:  # alignment bounds reduce the suitable length
            clean = survey_clean_run_unchecked(clean.survey.runs[0].name)
        expected, actual = clean.metres, self.metres
        near = np.abs(expected.along_m.to_numpy()[:, None] - actual.along_m.to_numpy()) <= tolerance_m
        same = near & (expected.rating.to_numpy(object)[:, None] == actual.rating.to_numpy(object))
        changed_m = np.concatenate(
            [actual.along_m[near.any(axis=0) & ~same.any(axis=0)], expected.along_m[~near.any(axis=1)]]
        )
        for from_m, to_m in faults_m:
            changed_m = changed_m[(changed_m < from_m - 50) | (changed_m > to_m + 50)]
        return changed_m.round().tolist()

    def assert_matches(self, clean):
        """Allow for re-encoding, which can move a boundary or change a borderline segment."""
        assert self.find_wrongly_suitable_m() == []
        assert len(self.find_changed_ratings_m(clean, tolerance_m=11)) <= 30


def get_extent_m(feature, margin_m=0.0):
    return feature.from_m - margin_m, feature.to_m + margin_m
