"""The steps that bring a receiver's ranges into a survey, and those of `railsky validate`."""

from dataclasses import dataclass, replace
from pathlib import Path

import geopandas as gpd
import numpy as np

from railsky.config.geodata import AnyRunFile, GeodataRunFile
from railsky.config.receiver_run import ReceiverRunFile
from railsky.config.recipe import Recipe, load_recipe
from railsky.config.run_file import LeverArm, RunFile
from railsky.core.diagnostics import Finding
from railsky.core.errors import ErrorCollector, InputError
from railsky.core.quality_flags import QualityFlag
from railsky.gnss.observations import Observations
from railsky.gnss.orbits import Orbits
from railsky.masking.quality import read_quality_flags
from railsky.outputs.result import Survey
from railsky.outputs.validation.result import Validation
from railsky.rating.survey_time import classify_line_of_sight
from railsky.readers.gnss.observation_files import read_observations
from railsky.readers.gnss.orbit_files import read_orbits
from railsky.readers.pose.files import read_pose
from railsky.readers.video.index import index_video
from railsky.receiver.positions import interpolate_sightlines
from railsky.receiver.reference import MeasuredRanges, UnusableRangesError, measure_ranges
from railsky.receiver.residuals import RangeResiduals
from railsky.receiver.validation import (
    Measurement,
    Sightlines,
    build_elevation_table,
    build_epoch_table,
    measure_factor,
    select_tracked,
)
from railsky.store.root import Store
from railsky.store.run import StoredRun
from railsky.store.run_creation import RunPlan
from railsky.store.schema import Array
from railsky.trajectory.motion import Trajectory, build_trajectory
from railsky.trajectory.quality import detect_pose_faults
from railsky.workflow.rating_tasks import read_satellite_samples

_MAX_EXTRAPOLATION_S = 0.02  # a receiver's clock offset can put its first or last epoch just outside the pose log
_STORED_FIELDS = {
    "time_gps_s": Array.RANGE_TIME_GPS_S,
    "lat_deg": Array.RANGE_LAT_DEG,
    "lon_deg": Array.RANGE_LON_DEG,
    "bearing_deg": Array.RANGE_BEARING_DEG,
    "noise_amplification": Array.RANGE_NOISE_AMPLIFICATION,
    "azimuth_deg": Array.RANGE_AZIMUTH_DEG,
    "elevation_deg": Array.RANGE_ELEVATION_DEG,
    "residual_m": Array.RANGE_RESIDUAL_M,
    "ionosphere_m": Array.RANGE_IONOSPHERE_M,
    "code_minus_carrier_m": Array.CODE_MINUS_CARRIER_M,
    "arc_index": Array.CARRIER_ARC_INDEX,
}


@dataclass(frozen=True, eq=False)
class StoredRanges:
    """The ranges of a stored run, classed by its masks, and the factor that they give."""

    residuals: RangeResiduals
    sightlines: Sightlines
    measurement: Measurement


def measure_run_ranges(
    run: AnyRunFile | ReceiverRunFile, trajectory: Trajectory, orbits: Orbits, observations: Observations
) -> MeasuredRanges:
    """Return the range residuals of `run`, which do not depend on the survey's recipe."""
    if not (ranges := observations.ranges):
        cause = "has no pseudoranges of GPS, Galileo or BeiDou in its [observations] files."
        raise UnusableRangesError(run.path, cause, "List RINEX observation files with code and phase measurements.")
    first_s, last_s = trajectory.log.time_gps_s[[0, -1]] + [-_MAX_EXTRAPOLATION_S, _MAX_EXTRAPOLATION_S]
    ranges = ranges.select_epochs((ranges.time_gps_s > first_s) & (ranges.time_gps_s < last_s))
    is_trusted = np.isin(detect_pose_faults(trajectory).get_flags(ranges.time_gps_s), [0, QualityFlag.POSE_ATTITUDE])
    lever_arm_m = _get_lever_arm_m(run)
    return measure_ranges(run.path, ranges, orbits, trajectory, lever_arm_m, is_trusted, load_recipe().solution)


def add_ranges_to_plan(
    plan: RunPlan, run: AnyRunFile, trajectory: Trajectory, orbits: Orbits | None, observations: Observations | None
) -> RunPlan:
    """Return `plan` with the range residuals of `run`, if it has pseudoranges, and with findings about them.

    Raises InputError if the ranges do not belong to the trajectory. Ranges that give no position are only reported.
    """
    if not (orbits and observations and observations.ranges):
        return plan
    try:
        residuals, reference_sigma_m, notes = measure_run_ranges(run, trajectory, orbits, observations)
    except UnusableRangesError as error:
        if not observations.satellites:  # without C/N0 either, the files would be ignored
            raise
        findings = [Finding("ranges", "no evidence", f"The ranges are not used: run.toml {error.cause} {error.fix}")]
    else:
        arrays = {array: getattr(residuals, name).astype(array.dtype) for name, array in _STORED_FIELDS.items()}
        attrs = plan.attrs.copy()
        attrs["ranges"] = {"satellites": residuals.satellites, "reference_sigma_m": reference_sigma_m}
        plan = replace(plan, arrays=plan.arrays | arrays, attrs=attrs)
        findings = [Finding("ranges", "note", " ".join(notes))]
    provenance = plan.provenance.copy()
    provenance["findings"] = [*provenance["findings"], *(finding.to_json() for finding in findings)]
    return replace(plan, provenance=provenance)


def read_stored_ranges(run: StoredRun, recipe: Recipe) -> StoredRanges | None:
    """Invert `add_ranges_to_plan`, and measure the factor with the masks. Returns None for a run without ranges."""
    if not (attribute := run.attrs.get("ranges")):
        return None
    arrays = {name: run.read(array) for name, array in _STORED_FIELDS.items()}
    residuals = RangeResiduals(satellites=tuple(attribute["satellites"]), **arrays)
    sightlines = _read_sightlines(run, residuals, recipe)
    measurement = measure_factor(residuals, sightlines, attribute["reference_sigma_m"], recipe)
    return StoredRanges(residuals, sightlines, measurement)


def read_survey_sightlines(survey: Survey, residuals: RangeResiduals) -> Sightlines:
    """Class `residuals` by the masks of the only run of `survey`."""
    (record,) = survey.runs
    return _read_sightlines(StoredRun(Store(survey.directory).path / record.store_group), residuals, survey.recipe)


def read_run_ranges(run: AnyRunFile | ReceiverRunFile) -> MeasuredRanges:
    """Read the pose log, orbits and observations of `run`, and return its residuals with the readers' notes."""
    for name, files in (("observations", run.observations.files), ("orbits", run.orbits.files)):
        if not files:
            fix = "List the receiver's RINEX observation files, and that day's navigation file."
            raise InputError(run.path, f"has no [{name}] files.", fix)
    assert run.pose  # every kind of run requires it with orbits
    videos = [index_video(video) for video in run.video] if isinstance(run, RunFile) else []
    log = read_pose(run.pose, [(video.time_gps_s[0], video.time_gps_s[-1]) for video in videos])
    (start_s, end_s), collector = log.time_gps_s[[0, -1]], ErrorCollector()
    with collector.collect():
        orbits = read_orbits(run.orbits.files, start_s, end_s)
    with collector.collect():
        observations = read_observations(run.observations.files, start_s, end_s)
    collector.raise_if_errors()
    measured = measure_run_ranges(run, build_trajectory(log), orbits, observations)
    return measured._replace(notes=[*measured.notes, *observations.notes, *orbits.notes, *log.notes])


def validate_ranges(
    run: AnyRunFile | ReceiverRunFile,
    measured: MeasuredRanges,
    sightlines: Sightlines | None,
    recipe: Recipe,
    directory: Path,
) -> Validation:
    """Compare the `measured` ranges with the error model of `recipe`, and write the outputs to `directory`."""
    from railsky.outputs.validation.writing import write_validation  # deferred: imports matplotlib

    residuals = measured.residuals
    if not select_tracked(residuals, recipe).any():
        cause = f"has no usable range of {' or '.join(recipe.satellites.constellations)}, the recipe's constellations."
        raise InputError(run.path, cause, "Add their navigation files, or name other constellations in the recipe.")
    points = gpd.points_from_xy(residuals.lon_deg, residuals.lat_deg, crs=4326)
    validation = Validation(
        directory=directory,
        run=run.name,
        simulated=run.simulated,
        has_masks=sightlines is not None,
        recipe=recipe,
        epochs=gpd.GeoDataFrame(build_epoch_table(residuals, sightlines, recipe), geometry=points),
        by_elevation=build_elevation_table(residuals, sightlines, recipe),
        measurement=measure_factor(residuals, sightlines, measured.reference_sigma_m, recipe),
        notes=tuple(measured.notes),
    )
    write_validation(validation)
    return validation


def _get_lever_arm_m(run: AnyRunFile | ReceiverRunFile) -> LeverArm:
    """Return the position of the observing antenna: as stated, or else that of the antenna that is rated."""
    if run.observations.lever_arm_m:
        return run.observations.lever_arm_m
    if isinstance(run, GeodataRunFile):
        return 0.0, 0.0, -run.geodata.antenna_height_m
    if run.antenna:
        return run.antenna.lever_arm_m
    return run.camera.lever_arm_m if isinstance(run, RunFile) else (0.0, 0.0, 0.0)


def _read_sightlines(run: StoredRun, residuals: RangeResiduals, recipe: Recipe) -> Sightlines:
    satellites = read_satellite_samples(run)
    is_valid = (read_quality_flags(run) == 0)[:, None]
    at_positions = Sightlines(*(is_valid & each for each in classify_line_of_sight(satellites, recipe.satellites)))
    time_gps_s, distance_m = run.read(Array.TIME_GPS_S), run.read(Array.DISTANCE_M)
    return interpolate_sightlines(residuals, time_gps_s, distance_m, satellites.names, at_positions)
