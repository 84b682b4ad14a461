"""Classifies the files of a directory by their possible role in a run."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from railsky.config.pose import PoseConfig
from railsky.config.run_values import has_gopro_telemetry
from railsky.core.errors import InputError
from railsky.readers.calibration.files import is_calibration_file
from railsky.readers.gnss.formats import detect_file_kind
from railsky.readers.pose.columns import select_columns
from railsky.readers.pose.files import UnsupportedFormatError, detect_pose_format
from railsky.readers.pose.tabular import read_pose_layout
from railsky.readers.video.images import list_directory
from railsky.readers.video.index import is_video_path

_MAX_DEPTH = 3
_MAX_ENTRIES = 2000
_TEXT_SUFFIXES = (".csv", ".txt", ".tsv", ".asc", ".dat", ".log")
_FRAME_TIMES_NAME = re.compile(r"time|stamp|pts|frames", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"\.(png|bmp|tiff?|jpe?g|webp)$", re.IGNORECASE)
_MASK_NAME = re.compile(r"(?=.*(mask|vehicle)).*\.(png|bmp|tiff?|jpe?g)$", re.IGNORECASE)


@dataclass
class DiscoveredFiles:
    """The candidate files for each input of a run."""

    videos: list[Path] = field(default_factory=list)
    calibrations: list[Path] = field(default_factory=list)
    vehicle_masks: list[Path] = field(default_factory=list)
    poses: dict[Path, int] = field(default_factory=dict)  # rank by path; higher is more complete
    unsupported_logs: list[UnsupportedFormatError] = field(default_factory=list)
    orbits: list[Path] = field(default_factory=list)
    observations: list[Path] = field(default_factory=list)
    other_tables: list[Path] = field(default_factory=list)

    def find_frame_times(self, video: Path) -> Path | None:
        """Return the frame-time table of `video`, or None if there is no unique match.

        A table matches if it is named after the video, or has a name like "timestamps" and there is no other video for
        it.
        """
        time_tables = [path for path in self.other_tables if _FRAME_TIMES_NAME.search(path.stem)]
        name_matches = [path for path in self.other_tables if path.stem in (video.stem, video.name)]
        name_matches += [path for path in time_tables if re.match(rf"{re.escape(video.stem)}[-_. ]", path.name)]
        matches = name_matches or [path for path in time_tables if len(self.videos) == 1 or path.parent == video]
        return matches[0] if len(set(matches)) == 1 else None


def discover_files(directory: Path) -> DiscoveredFiles:
    """Search `directory` and two levels below it breadth-first, skipping other runs and survey outputs."""
    files = DiscoveredFiles()
    if is_video_path(directory):
        files.videos.append(directory)
    queue, entry_count = [(directory, 1)], 0
    while queue:
        parent, depth = queue.pop(0)
        for path in _list_readable_entries(parent, skip_images=parent in files.videos):
            if (entry_count := entry_count + 1) > _MAX_ENTRIES:
                raise InputError(directory, f"has more than {_MAX_ENTRIES:,} files.", "Give the directory of one run.")
            with suppress(InputError):  # an unreadable file is not part of the run
                if path.is_file():
                    _classify_file(path, files)
                elif path.is_dir() and not _is_run_or_output(path):
                    files.videos += [path] if is_video_path(path) else []
                    queue += [(path, depth + 1)] if depth < _MAX_DEPTH else []
    return files


def _list_readable_entries(directory: Path, skip_images: bool) -> list[Path]:
    paths = [path for path in list_directory(directory) if not (skip_images and _IMAGE_NAME.search(path.name))]
    return [path for path in paths if path.name.isprintable() and os.access(path, os.R_OK)]


def _is_run_or_output(directory: Path) -> bool:
    return directory.suffix == ".zarr" or any((directory / name).exists() for name in ("run.toml", "survey.gpkg"))


def _classify_file(path: Path, files: DiscoveredFiles) -> None:
    if is_video_path(path):
        files.videos.append(path)
        files.poses |= {path: 0} if has_gopro_telemetry(path) else {}
    elif _MASK_NAME.match(path.name):
        files.vehicle_masks.append(path)
    elif is_calibration_file(path):
        files.calibrations.append(path)
    elif (kind := detect_file_kind(path)) == "orbits":
        files.orbits.append(path)
    else:
        files.observations += [path] if kind == "observations" else []
        try:
            rank = _rank_pose_log(path)
        except UnsupportedFormatError as error:
            files.unsupported_logs.append(error)
            return
        if rank:
            files.poses[path] = rank
        elif path.suffix.lower() in _TEXT_SUFFIXES and kind is None:
            files.other_tables.append(path)


def _rank_pose_log(path: Path) -> int:
    """Return 3 for a log with attitude, 2 for positions only, 1 for NMEA or GPX, and 0 for any other file."""
    try:
        if (file_format := detect_pose_format(path)) != "table":
            return {"sbet": 3, "novatel": 3, "rtklib": 2, "nmea": 1, "gpx": 1}[file_format]
        config = PoseConfig(file=path)
        columns = select_columns(read_pose_layout(config), config, is_projected=False)
    except UnsupportedFormatError:
        raise
    except InputError:
        return 0
    return 3 if "heading" in columns or "qw" in columns else 2
