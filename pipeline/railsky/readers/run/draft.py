"""Drafts a run.toml from the files in a directory, with placeholders for the values that only the user knows."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from railsky.config.pose import PoseConfig
from railsky.config.run_file import RUN_FILE_NAME, CameraConfig, VideoConfig
from railsky.config.run_values import has_gopro_telemetry
from railsky.config.settings import PLACEHOLDER, Settings
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import format_utc
from railsky.readers.pose.files import detect_pose_format, read_pose
from railsky.readers.pose.times import MissingTimeScaleError, MissingWeekError
from railsky.readers.run.discovery import DiscoveredFiles, discover_files
from railsky.readers.run.panoramic_camera import detect_panoramic_projection
from railsky.readers.video.containers import list_candidate_streams
from railsky.readers.video.frame_times import read_frame_times
from railsky.readers.video.gpmf import read_telemetry
from railsky.readers.video.images import list_image_names, parse_filename_times

_QUOTED_PLACEHOLDER = f'"{PLACEHOLDER}"'
_WEEK_FROM_VIDEO = "It states no GPS week, so the week is taken from the video's date."


def draft_run_file(directory: Path) -> Path:
    """Write a draft run.toml into `directory` and return its path. An existing file is never overwritten."""
    path = directory / RUN_FILE_NAME
    if not directory.is_dir():
        raise InputError(directory, "is not a directory.", "Give the directory of the video and the pose log.")
    exists_error = InputError(path, "exists already and was not modified.", "Rename it to get a new draft.")
    if path.exists():
        raise exists_error
    text = _DraftFormatter(directory, discover_files(directory)).format_document()
    try:
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise exists_error from None
    except OSError as error:
        raise InputError(path, f"cannot be written ({error.strerror}).", "Check the directory permissions.") from error
    return path


def _format_comment(text: str) -> list[str]:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return textwrap.wrap(printable, 116, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _format_placeholder(settings_class: type[Settings], key: str) -> list[str]:
    field = settings_class.model_fields[key]
    return [*_format_comment(field.description or ""), f"{field.alias or key} = {_QUOTED_PLACEHOLDER}"]


class _DraftFormatter:
    def __init__(self, directory: Path, files: DiscoveredFiles) -> None:
        self.directory, self.files = directory, files
        self.projection = detect_panoramic_projection(files.videos[0]) if files.videos else None

    def format_document(self) -> str:
        heading = _format_comment(
            f"Drafted by railsky init. Replace every {PLACEHOLDER} value (numbers go without quotes), review the "
            "rest, and then run railsky check on this directory."
        )
        tables = [
            heading,
            *([self._format_video(video) for video in self.files.videos] or [self._format_video(None)]),
            self._format_camera(),
            self._format_pose(),
            self._format_file_list("orbits", self.files.orbits, "Optional: shows which satellites were in view."),
            self._format_file_list(
                "observations", self.files.observations, "Optional: shows reflections and interference."
            ),
            [
                "[antenna]",
                *_format_comment(
                    "The GNSS antenna of the trains in service, as [forward, right, down] in metres from the pose's "
                    "reference point. An antenna below the camera sees less sky, which lowers the ratings. If it is "
                    "at the camera, repeat the camera's lever_arm_m, which defaults to [0.0, 0.0, 0.0]."
                ),
                f"lever_arm_m = {_QUOTED_PLACEHOLDER}",
            ],
        ]
        return "\n\n".join("\n".join(lines) for lines in tables) + "\n"

    def _quote_path(self, path: Path) -> str:
        """Return the relative path as a TOML string, whose escapes are a superset of JSON's."""
        name = path.relative_to(self.directory).as_posix()
        return json.dumps(f"./{name}" if name.startswith("~") else name, ensure_ascii=False)

    def _join_paths(self, paths: Sequence[Path]) -> str:
        return ", ".join(map(self._quote_path, paths))

    def _format_choice(self, key: str, paths: Sequence[Path], missing_comment: str) -> list[str]:
        if len(paths) == 1:
            return [f"{key} = {self._quote_path(paths[0])}"]
        comment = f"Choose one of {self._join_paths(paths)}." if paths else missing_comment
        return [*_format_comment(comment), f"{key} = {_QUOTED_PLACEHOLDER}"]

    def _format_video(self, video: Path | None) -> list[str]:
        lines = ["[[video]]", *self._format_choice("file", [video] if video else [], "No video was found.")]
        if len(self.files.videos) > 1:
            lines += _format_comment("Each file has its own start. Remove this table if it is not part of this run.")
        if video and video.is_file() and self.projection != "dual-fisheye" and len(list_candidate_streams(video)) > 1:
            lines += _format_placeholder(VideoConfig, "stream")
        times_path = self.files.find_frame_times(video) if video else None
        has_absolute_times = False
        try:
            if times_path:
                has_absolute_times = _has_absolute_times(times_path)
                lines.append(f"frame_times = {self._quote_path(times_path)}")
            elif video and video.is_dir():
                has_absolute_times = len(parse_filename_times(video, list_image_names(video), "utc")) > 0
                lines += _format_comment("The names of the images give their times.")
            elif video and has_gopro_telemetry(video):
                return [*lines, *_format_telemetry_settings(video)]
        except InputError as error:
            lines += _format_comment(f"No frame times: {Path(error.source).name} {error.cause} {error.fix}")
        lines += [] if has_absolute_times else _format_placeholder(VideoConfig, "start")
        lines += [*_format_placeholder(VideoConfig, "time_scale"), *_format_placeholder(VideoConfig, "sync_accuracy_s")]
        return [*lines, '# content = "sky-mask"  # if this video already is a mask, white for sky']

    def _format_camera(self) -> list[str]:
        no_calibration = (
            "No calibration was found. Name its file or, for a lens never calibrated, replace this key with "
            'projection = "equidistant" (or equisolid, stereographic, orthographic; see the data sheet).'
        )
        fisheye = [
            *self._format_choice("calibration", self.files.calibrations, no_calibration),
            *_format_placeholder(CameraConfig, "field_of_view_deg"),
            "# The camera looks up. yaw_deg is where the top of the image points: 0 forward, 90 right, 180 backward.",
        ]
        lines = [
            "[camera]",
            *(self._format_panoramic_lens() if self.projection else fisheye),
            f"mount = {{ yaw_deg = {_QUOTED_PLACEHOLDER}, pitch_deg = 0.0, roll_deg = 0.0 }}",
            "# lever_arm_m = [0.0, 0.0, 0.0]  # forward, right and down from the pose's reference point",
            *_format_comment(CameraConfig.model_fields["vehicle_mask"].description or ""),
        ]
        if masks := self.files.vehicle_masks:
            return [*lines, *self._format_choice("vehicle_mask", masks, "")]
        return [*lines, '# vehicle_mask = "vehicle.png"']

    def _format_panoramic_lens(self) -> list[str]:
        lines = [f'projection = "{self.projection}"']
        if self.projection == "equirectangular":
            lines.append("# horizon_levelled = true  # if it was exported with horizon levelling")
            reference = "the centre of the image"
        else:
            lines += self._format_choice("calibration", self.files.calibrations, "") if self.files.calibrations else []
            reference = "the left image, or the first stream,"
        return lines + _format_comment(f"yaw_deg is where {reference} points: 0 forward, 90 right, 180 backward.")

    def _format_pose(self) -> list[str]:
        poses = self.files.poses
        best = [path for path, rank in poses.items() if rank == max(poses.values())]
        missing_comment = "No pose log was recognised. Name it here; railsky check then lists the settings it needs."
        lines = ["[pose]", *self._format_choice("file", best, missing_comment)]
        for error in () if best else self.files.unsupported_logs:
            lines += _format_comment(f"{self._quote_path(Path(error.source))} {error.cause} {error.fix}")
        if others := [path for path in poses if path not in best]:
            lines += _format_comment(f"Also found, but less complete: {self._join_paths(others)}.")
        settings = _format_pose_settings(best[0]) if len(best) == 1 else _format_placeholder(PoseConfig, "time_scale")
        return lines + settings

    def _format_file_list(self, table: str, paths: Sequence[Path], purpose: str) -> list[str]:
        if not paths:
            return [*_format_comment(purpose), f"# [{table}]", "# files = []"]
        return [f"[{table}]", "files = [", *(f"    {self._quote_path(path)}," for path in paths), "]"]


def _format_telemetry_settings(video: Path) -> list[str]:
    start_utc = format_utc(read_telemetry(video, "Give its start.").start_gps_s)
    comment = f"Its GoPro telemetry gives the frame times, from {start_utc}. They are good to about 0.2 s."
    return [*_format_comment(comment), "sync_accuracy_s = 0.2"]


def _has_absolute_times(frame_times: Path) -> bool:
    try:
        return read_frame_times(frame_times, "utc").is_absolute
    except InputError:
        return read_frame_times(frame_times, "gps").is_absolute


def _format_pose_settings(path: Path) -> list[str]:
    """Return the lines for the settings that the log needs, found by reading it with provisional values."""
    if detect_pose_format(path) == "sbet":
        return [*_format_placeholder(PoseConfig, "time_scale"), *_format_comment(_WEEK_FROM_VIDEO)]
    if detect_pose_format(path) == "gopro":
        return _format_comment("The camera's positions are standalone fixes, so all track is rated unknown with them.")
    provisional: dict[str, Any] = {}
    lines: list[str] = []
    while True:
        try:
            log = read_pose(PoseConfig(file=path, **provisional))
            break
        except MissingWeekError:
            provisional["gps_week"] = 2048
            lines += _format_comment(_WEEK_FROM_VIDEO)
        except MissingTimeScaleError:
            provisional["time_scale"] = "utc"
            lines += _format_placeholder(PoseConfig, "time_scale")
        except InputError as error:
            return lines + _format_comment(f"To do: this file {error.cause} {error.fix}")
    if "gps_week" in provisional:
        return lines
    first, last = map(format_utc, log.time_gps_s[[0, -1]])
    heading = "" if log.heading_deg is not None else " It has no heading."
    scale = ", if its times are UTC" if provisional else ", and states its own time scale"
    return _format_comment(f"It runs from {first} to {last}{scale}.{heading}") + lines
