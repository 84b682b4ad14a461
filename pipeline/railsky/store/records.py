"""Conversion of a run's path and observations to and from its stored arrays."""

import numpy as np

from railsky.geodesy.time_scales import convert_gps_s_to_calendar
from railsky.gnss.observations import Observations
from railsky.store.run import StoredRun
from railsky.store.schema import Array, Arrays
from railsky.trajectory.run_path import RunPath


def serialize_path(path: RunPath) -> Arrays:
    """Return the stored arrays of `path`, each of shape (metre,)."""
    return {
        Array.PATH_DISTANCE_M: path.distance_m,
        Array.PATH_LAT_DEG: path.lat_deg,
        Array.PATH_LON_DEG: path.lon_deg,
        Array.PATH_TIME_GPS_S: path.time_gps_s,
        Array.PATH_PASS_INDEX: path.pass_index,
        Array.PATH_TRUSTED: path.trusted,
        Array.PATH_SIGMA_M: path.sigma_m,
    }


def read_span_utc(run: StoredRun) -> tuple[str, str]:
    """Return the times of the first and last position in ISO 8601; for geodata, its capture date."""
    if "geodata" in run.attrs:
        captured_utc = f"{run.attrs['geodata']['date']}T00:00:00Z"
        return captured_utc, captured_utc
    start_utc, end_utc = np.datetime_as_string(
        convert_gps_s_to_calendar(run.read(Array.TIME_GPS_S)[[0, -1]]), "s", "UTC"
    )
    return str(start_utc), str(end_utc)


def read_path(run: StoredRun, name: str) -> RunPath:
    """Invert `serialize_path`. `name` is the run's name in the survey."""
    distance_m, sigma_m = run.read(Array.PATH_DISTANCE_M), run.read_optional(Array.PATH_SIGMA_M)
    return RunPath(
        name=name,
        distance_m=distance_m,
        lat_deg=run.read(Array.PATH_LAT_DEG),
        lon_deg=run.read(Array.PATH_LON_DEG),
        time_gps_s=run.read(Array.PATH_TIME_GPS_S),
        pass_index=run.read(Array.PATH_PASS_INDEX),
        trusted=run.read(Array.PATH_TRUSTED),
        sigma_m=np.full(len(distance_m), np.nan) if sigma_m is None else sigma_m,
    )


def serialize_observations(observations: Observations | None) -> tuple[Arrays, dict[str, object] | None]:
    """Return the stored arrays of `observations`, and the value of the attribute `observations`."""
    if not observations:
        return {}, None
    arrays = {Array.EPOCH_GPS_S: observations.time_gps_s, Array.CN0_DBHZ: observations.cn0_dbhz}
    return arrays, {"satellites": observations.satellites, "spans_gps_s": observations.spans_gps_s}


def read_stored_observations(run: StoredRun) -> Observations | None:
    """Invert `serialize_observations`."""
    if not (attribute := run.attrs["observations"]):
        return None
    return Observations(
        run.read(Array.EPOCH_GPS_S),
        tuple(attribute["satellites"]),
        run.read(Array.CN0_DBHZ),
        spans_gps_s=tuple(map(tuple, attribute["spans_gps_s"])),
    )


def describe_incomplete_chunks(run: StoredRun, name: str) -> tuple[str, ...]:
    """Return one sentence for each chunk that failed or is damaged. `name` is the run's name in the survey."""
    distance_m, messages = run.read(Array.DISTANCE_M), []
    for chunk, rows in enumerate(run.chunk_rows):
        if arrays := run.list_unusable_arrays(chunk):
            lost = ", ".join(arrays) if chunk in run.marked_chunks else "its masks"
            cause = run.attrs.get("failures", {}).get(str(chunk), f"missing or damaged in the store: {lost}")
            first_m, last_m = distance_m[rows][[0, -1]]
            messages.append(f"{name}, {first_m:,.0f} to {last_m:,.0f} m, could not be processed: {cause}")
    return tuple(messages)
