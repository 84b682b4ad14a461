"""Reading, screening and merging of the orbit files of a run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.core.errors import ErrorCollector, InputError
from railsky.geodesy.time_scales import format_utc
from railsky.gnss import orbits
from railsky.gnss.ephemerides import HEALTH_SOURCES, Ephemerides, ParsedOrbits
from railsky.gnss.orbits import Orbits, is_covered, list_satellites
from railsky.gnss.satellite_ids import assign_satellite_ids
from railsky.gnss.screening import reject_implausible_ephemerides
from railsky.gnss.systems import format_name_list
from railsky.readers.gnss.almanacs import read_almanac
from railsky.readers.gnss.compression import read_gnss_file
from railsky.readers.gnss.formats import create_format_error, detect_format, reject_binary_log
from railsky.readers.gnss.rinex_navigation import read_rinex_navigation
from railsky.readers.gnss.sp3 import read_sp3

MAX_FILE_MB = 300
_MAX_SAMPLE_COUNT = 1500
EXPECTED_FORMATS = "a RINEX navigation, SP3, YUMA, SEM, TLE or OMM file"


@dataclass(frozen=True)
class OrbitFile:
    """The plausible ephemerides of one file, with notes on the excluded records."""

    path: Path
    ephemerides: tuple[Ephemerides, ...]  # each sorted and non-empty
    notes: tuple[str, ...]
    ionosphere: FloatArray | None


def read_orbit_file(path: Path, near_gps_s: float) -> OrbitFile:
    """Read and screen the orbits in `path`. `near_gps_s`, a time of the run, resolves an almanac's 10-bit week."""
    content = _parse_content(path, read_gnss_file(path, MAX_FILE_MB), near_gps_s)
    accepted, implausible = [], []
    for parsed in filter(len, content.ephemerides):
        ephemerides, rejected = reject_implausible_ephemerides(parsed)
        accepted.append(ephemerides)
        implausible += rejected
    notes = list(content.notes)
    if content.damaged_count:
        notes.append(f"Truncated or damaged records skipped: {content.damaged_count}.")
    if implausible:
        notes.append(
            f"Implausible records rejected: {len(implausible)}, of {format_name_list(implausible)}. "
            "They are outside their system's orbital shells, or inconsistent with adjacent records."
        )
    if content.damaged_count and not implausible and not any(map(len, accepted)):
        raise InputError(path, f"has no intact record ({content.damaged_count} damaged).", "Download it again.")
    if not notes and not any(map(len, accepted)):
        notes.append("It holds no orbit of GPS, Galileo, GLONASS or BeiDou.")
    return OrbitFile(path, tuple(filter(len, accepted)), tuple(notes), content.ionosphere)


def _parse_content(path: Path, content: bytes, near_gps_s: float) -> ParsedOrbits:
    match detect_format(content):
        case "RINEX navigation":
            return read_rinex_navigation(path, content)
        case "SP3":
            return read_sp3(path, content)
        case "YUMA" | "SEM" as file_format:
            return read_almanac(content, near_gps_s, is_sem=file_format == "SEM")
        case "TLE" | "OMM" as file_format:
            from railsky.readers.gnss.mean_elements import read_mean_elements  # deferred: imports skyfield

            return read_mean_elements(path, content, is_omm=file_format == "OMM")
    reject_binary_log(path, content)
    raise create_format_error(path, content, EXPECTED_FORMATS)


def read_orbits(paths: Iterable[Path], start_gps_s: float, end_gps_s: float) -> Orbits:
    """Read the orbit files of a run from `start_gps_s` to `end_gps_s`.

    Raises an InputError if a file is invalid or for another date, or if no satellite is healthy during the run.
    """
    collector, files = ErrorCollector(), []
    for path in dict.fromkeys(map(Path, paths)):
        with collector.collect():
            files.append(read_orbit_file(path, (start_gps_s + end_gps_s) / 2))
    collector.raise_if_errors()
    times_s = np.linspace(start_gps_s, end_gps_s, min(int((end_gps_s - start_gps_s) / 60) + 2, _MAX_SAMPLE_COUNT))
    notes = [f"{file.path.name}: {note}" for file in files for note in file.notes]
    notes += _check_dates(files, times_s)
    ephemeris_sets = assign_satellite_ids([part for file in files for part in file.ephemerides], float(times_s.mean()))

    usable, unhealthy, stale = [], [], []
    has_coverage = np.any([is_covered(ephemerides, times_s) for ephemerides in ephemeris_sets], axis=0)
    for name in list_satellites(ephemeris_sets):
        is_flagged = orbits.is_unhealthy(ephemeris_sets, name, times_s)
        has_orbit = orbits.select_ephemerides(ephemeris_sets, name, times_s)[0] >= 0
        if (has_orbit & ~is_flagged).any():
            usable.append(name)
        if is_flagged.any():
            unhealthy.append(name)
        elif (has_coverage & ~has_orbit).any():
            stale.append(name)
    if not usable:
        cause = f"has no healthy satellite from {format_utc(start_gps_s)} to {format_utc(end_gps_s)}."
        raise InputError(files[0].path, " ".join([cause, *files[0].notes]), "Give that day's broadcast file (BRDC).")
    if unhealthy:
        notes.append(f"Excluded while flagged unhealthy: {format_name_list(unhealthy)}.")
    if stale:
        notes.append(f"Excluded while their orbits are stale, for all or part of the run: {format_name_list(stale)}.")
    if not has_coverage.all():
        first, last = map(format_utc, times_s[~has_coverage][[0, -1]])
        notes.append(f"The orbit files do not cover the run between {first} and {last}; add that day's file.")
    health_sets = [ephemerides for ephemerides in ephemeris_sets if ephemerides.source in HEALTH_SOURCES]
    if assumed_healthy := set(usable) - set(list_satellites(health_sets)):
        notes.append(
            f"Assumed healthy, as no navigation file or almanac has their health: {format_name_list(assumed_healthy)}."
        )
    if unverified := orbits.find_unverified_satellites(ephemeris_sets):
        notes.append(
            f"Excluded from a replay of real satellites, as their health is not stated: {format_name_list(unverified)}."
        )
    current = (file for file in files if any(is_covered(part, times_s).any() for part in file.ephemerides))
    ionosphere = next((file.ionosphere for file in current if file.ionosphere is not None), None)
    return Orbits(tuple(usable), tuple(notes), tuple(ephemeris_sets), ionosphere)


def _check_dates(files: Sequence[OrbitFile], times_s: FloatArray) -> list[str]:
    """Reject files for another date, unless other files cover all their systems. Return notes on those."""
    overlapping = [file for file in files if any(is_covered(part, times_s).any() for part in file.ephemerides)]
    covered_systems = {name[0] for file in overlapping for name in list_satellites(file.ephemerides)}
    collector, notes = ErrorCollector(), []
    run_interval = f"the run lasts from {format_utc(times_s[0])} to {format_utc(times_s[-1])}"
    days = " and ".join(dict.fromkeys(format_utc(time_s)[:10] for time_s in times_s[[0, -1]]))
    for file in files:
        if not file.ephemerides and not overlapping:
            cause = f"gives no usable orbit. {' '.join(file.notes)}"
            collector.errors.append(InputError(file.path, cause, f"Give {EXPECTED_FORMATS} of {days} instead."))
        elif file.ephemerides and not any(file is other for other in overlapping):
            epochs_s = np.concatenate([ephemerides.epoch_gps_s for ephemerides in file.ephemerides])
            first_s, last_s = float(epochs_s.min()), float(epochs_s.max())
            cause = f"holds orbits from {format_utc(first_s)} to {format_utc(last_s)}, but {run_interval}."
            if {name[0] for name in list_satellites(file.ephemerides)} <= covered_systems:
                notes.append(f"{file.path.name} is not needed: it {cause}")
            else:
                fix = f"Give the orbit file of {days} instead. If the run was not on that day, correct its times."
                collector.errors.append(InputError(file.path, cause, fix))
    collector.raise_if_errors()
    return notes
