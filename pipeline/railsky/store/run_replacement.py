"""Decides which of a survey's runs an added run replaces."""

from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import numpy as np

from railsky.core.diagnostics import Finding
from railsky.geodesy.wgs84 import convert_geodetic_to_ecef
from railsky.store.run import StoredRun
from railsky.store.run_creation import RunPlan
from railsky.store.schema import Array
from railsky.store.zarr_files import DamagedStoreError

_SAME_TRACK_M = 2.0  # half the distance between adjacent tracks


def merge_runs(plans: Sequence[RunPlan], existing: dict[str, StoredRun]) -> tuple[dict[str, str], list[Finding]]:
    """Return the survey's groups by run name, and a note on each `existing` run that was or may be outdated."""
    groups, notes = {}, []
    for name, stored in existing.items():
        if any(plan.group == stored.path.name for plan in plans):
            continue
        if any(_is_new_version(plan, name, stored) for plan in plans):
            notes.append(f"The added run replaces the earlier version of {name}.")
            continue
        groups[name] = stored.path.name
        notes += [
            f"{plan.provenance['name']} has the same times and positions as {name}, but another video. Both count. "
            f"If it corrects {name}, survey again without --add and name the runs to keep."
            for plan in plans
            if _have_video(plan, stored) and _is_same_journey(plan, stored)
        ]
    for plan in plans:
        name = plan.provenance["name"]
        names = chain([name], (f"{name} ({suffix})" for suffix in count(2)))
        groups[next(candidate for candidate in names if candidate not in groups)] = plan.group
    return groups, [Finding("runs", "note", note) for note in notes]


def _is_new_version(plan: RunPlan, name: str, stored: StoredRun) -> bool:
    """Match a corrected run file by its video, and a corrected video by its run file and time span."""
    try:
        stored.verify_arrays()
    except DamagedStoreError:
        if plan.provenance["name"] == name:
            return True
        raise
    has_same_source = plan.provenance["source"] == stored.attrs["source"]
    if not _have_video(plan, stored):
        return has_same_source
    new_s, old_s = plan.arrays[Array.TIME_GPS_S], stored.read(Array.TIME_GPS_S)
    overlaps = bool(new_s[0] <= old_s[-1] and old_s[0] <= new_s[-1])
    if set(plan.provenance["footage"]) & set(stored.attrs["footage"]):
        return has_same_source or overlaps
    if has_same_source:
        return overlaps
    # If the old run file still exists, this may be a second camera on the same train.
    was_moved = plan.provenance["name"] == stored.attrs["name"] and not Path(stored.attrs["source"]).exists()
    return was_moved and _is_same_journey(plan, stored)


def _have_video(plan: RunPlan, stored: StoredRun) -> bool:
    return bool(plan.provenance["footage"] and stored.attrs["footage"])


def _is_same_journey(plan: RunPlan, stored: StoredRun) -> bool:
    new_s, old_s = plan.arrays[Array.TIME_GPS_S], stored.read(Array.TIME_GPS_S)
    if not (overlap := (old_s[0] <= new_s) & (new_s <= old_s[-1])).any():
        return False
    new_m = convert_geodetic_to_ecef(plan.arrays[Array.LAT_DEG][overlap], plan.arrays[Array.LON_DEG][overlap])
    old_m = convert_geodetic_to_ecef(stored.read(Array.LAT_DEG), stored.read(Array.LON_DEG))
    old_m = np.column_stack([np.interp(new_s[overlap], old_s, coordinate) for coordinate in old_m.T])
    return bool(np.median(np.linalg.norm(new_m - old_m, axis=1)) < _SAME_TRACK_M)
