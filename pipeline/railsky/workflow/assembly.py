"""The steps from the ratings of stored runs to a survey: quality flags, verification, receiver evidence, track."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from railsky.alignment.geodata_check import CONTRADICTION_REASON, GeodataCheck, MaskIndex, check_against_geodata
from railsky.alignment.time_sync.sky_signals import SkyProfile
from railsky.alignment.verification import Verification, bound_alignment_errors, verify_positions
from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray
from railsky.core.diagnostics import Finding
from railsky.execution.runner import Runner
from railsky.geodesy.time_scales import convert_gps_s_to_calendar
from railsky.gnss.observations import Observations
from railsky.masking.imagery.thumbnails import find_thumbnail_positions
from railsky.masking.quality import read_quality_flags
from railsky.outputs.casting import cast_to_schema
from railsky.outputs.result import RunRecord, Survey
from railsky.outputs.statements import ANTENNA_AT_CAMERA, POSITION_ERROR_CHECK
from railsky.placement.assessment import assess_track
from railsky.placement.filming import mark_provisional_plan
from railsky.rating.position_table import (
    PositionColumns,
    build_position_table,
    clear_fix_flag_under_roofs,
    invalidate_near_incomplete_chunks,
)
from railsky.rating.positions import RunRatings, compute_min_open_sky_availability
from railsky.rating.segments.evidence import EvidenceSource
from railsky.rating.survey_time import classify_line_of_sight
from railsky.receiver.cn0.assessment import SignalAssessment, assess_signal
from railsky.receiver.positions import apply_epoch_verdicts
from railsky.receiver.validation import build_epoch_table
from railsky.review.application import Reviewer
from railsky.review.entries import Review
from railsky.store.records import describe_incomplete_chunks, read_path, read_span_utc, read_stored_observations
from railsky.store.run import StoredRun
from railsky.store.schema import Array
from railsky.track.network import Network
from railsky.workflow.cross_check import explain_disagreements
from railsky.workflow.ranges import StoredRanges
from railsky.workflow.rating_tasks import (
    get_constellation,
    get_edge_margin_deg,
    rate_worst_case,
    read_satellite_samples,
)


@dataclass(frozen=True, eq=False)
class RatedRun:
    """A stored run with its position table. `name` is unique in the survey."""

    name: str
    stored: StoredRun
    positions: pd.DataFrame
    signal_agreement: dict[str, float]
    findings: tuple[Finding, ...]


_GEODATA_ENDS_REASON = "the geodata does not cover enough of the surroundings"


def assemble_runs(
    runs: dict[str, StoredRun],
    ratings: dict[str, RunRatings],
    ranges: dict[str, StoredRanges | None],
    recipe: Recipe,
    runner: Runner,
) -> list[RatedRun]:
    """Assemble `runs` in their order. Those from geodata serve as evidence for the alignment of the others."""
    profiles = {
        name: SkyProfile(run, ratings[name]["sky_fraction"], read_quality_flags(run)) for name, run in runs.items()
    }
    geodata = {
        name: assemble_run(name, profiles, ratings[name], ranges[name], recipe, runner)
        for name, run in runs.items()
        if "geodata" in run.attrs
    }
    checks = {}
    if 0 < len(geodata) < len(runs):
        tables = [run.positions for run in geodata.values()]
        is_usable = [(table["valid"] & ~table["unseen"]).to_numpy() for table in tables]
        index = MaskIndex([run.stored for run in geodata.values()], is_usable)
        geodata_fraction = index.select([table["sky_fraction"].to_numpy() for table in tables])
        for name in runs.keys() - geodata.keys():
            fraction = np.where(profiles[name].flags == 0, ratings[name]["sky_fraction"], np.nan)
            checks[name] = check_against_geodata(runs[name], fraction, index, geodata_fraction)
    return [
        geodata.get(name) or assemble_run(name, profiles, ratings[name], ranges[name], recipe, runner, checks.get(name))
        for name in runs
    ]


def assemble_run(
    name: str,
    profiles: dict[str, SkyProfile],
    ratings: RunRatings,
    ranges: StoredRanges | None,
    recipe: Recipe,
    runner: Runner,
    geodata: GeodataCheck | None = None,
) -> RatedRun:
    """Apply the quality flags, alignment bounds and receiver evidence of the run `name` to its `ratings`."""
    profile, others = profiles[name], [other for key, other in profiles.items() if key != name]
    run, flags = profile.run, clear_fix_flag_under_roofs(profile.flags, ratings)
    observations, has_orbits = read_stored_observations(run), run.read(Array.HAS_ORBITS)
    if run.has(Array.CAMERA_FROM_ENU):
        bounds = bound_alignment_errors(
            run, ratings, flags == 0, profile, others, recipe, geodata.clock_error_s if geodata else None
        )
        verification = verify_positions(run, bounds, rate_worst_case(run, bounds.errors, recipe, runner), recipe)
    else:
        reach_m = run.read(Array.REACH_M).astype(float)
        verification = Verification(reach_m, reach_m, np.full(len(reach_m), "", object), ())
    if geodata:
        reason = np.where(geodata.is_contradicted, CONTRADICTION_REASON, verification.reason).astype(object)
        verification = replace(verification, reason=reason, findings=(*geodata.findings, *verification.findings))
    columns = _read_position_columns(name, run, verification)
    table = build_position_table(columns, ratings, flags, verification.reason, has_orbits)
    if "geodata" in run.attrs:
        table.loc[table["unseen"], "reason"] = _GEODATA_ENDS_REASON
    if not observations:
        return RatedRun(name, run, table, {}, verification.findings)
    signal = _assess_stored_signal(run, observations, (flags == 0) & has_orbits, recipe)
    count_dtypes = {column: "Int64" for column in signal.columns if column.startswith("n_")}
    table = table.assign(**signal.columns).astype(count_dtypes)
    if not ranges:
        return RatedRun(name, run, table, signal.agreement, verification.findings)
    epochs = build_epoch_table(ranges.residuals, ranges.sightlines, recipe)
    times_gps_s = ranges.residuals.time_gps_s, run.read(Array.TIME_GPS_S)
    table, message = apply_epoch_verdicts(table, epochs, *times_gps_s, recipe.solution.alert_limit_m)
    findings = (*verification.findings, Finding(POSITION_ERROR_CHECK, "note", message))
    return RatedRun(name, run, table, signal.agreement, findings)


def assemble_survey(
    directory: Path,
    runs: list[RatedRun],
    network: Network | None,
    recipe: Recipe,
    previous: Survey | None,
    review: Review | None,
) -> Survey:
    """Rate the track that `runs` cover, and place balises on it.

    The balises of `previous` keep their locations where that costs no balise, if centreline and recipe are unchanged.
    """
    positions = pd.concat([run.positions for run in runs], ignore_index=True)
    invalidate_near_incomplete_chunks(positions, [run.stored.find_complete_positions() for run in runs], recipe)
    track_inputs = dict(network.inputs) if network else {}
    if previous and (previous.recipe, previous.track_inputs) != (recipe, track_inputs):
        previous = None
    paths = [read_path(run.stored, run.name) for run in runs]
    reviewer = Reviewer(review, {run.name: run.stored.path.name for run in runs}, network, recipe) if review else None
    track = assess_track(positions, paths, network, recipe, previous.balises if previous else None, reviewer)
    track.segments["disagreement_cause"] = explain_disagreements(
        track.segments, positions, [run.stored for run in runs]
    )
    mark_provisional_plan(track.segments, track.balises, recipe)
    tables = positions.groupby("run")
    survey = Survey(
        directory=directory,
        recipe=recipe,
        runs=tuple(_build_run_record(run, tables.get_group(run.name), recipe) for run in runs),
        positions=track.positions,
        segments=track.segments,
        balise_zones=track.balise_zones,
        balises=track.balises,
        open_sky_availability=min(_compute_open_sky_availability(run.stored, recipe) for run in runs),
        track_inputs=track_inputs,
        findings=(*track.findings, *(reviewer.findings if reviewer else ())),
        physical_only_count=track.physical_only_count,
    )
    return cast_to_schema(survey)


def _compute_open_sky_availability(run: StoredRun, recipe: Recipe) -> float:
    lat_deg, lon_deg = run.read(Array.LAT_DEG), run.read(Array.LON_DEG)
    return compute_min_open_sky_availability(get_constellation(run, recipe), lat_deg, lon_deg, recipe)


def _read_position_columns(name: str, run: StoredRun, verification: Verification) -> PositionColumns:
    time_utc = pd.DatetimeIndex(convert_gps_s_to_calendar(run.read(Array.TIME_GPS_S)), tz="UTC")
    geodata = run.attrs.get("geodata")
    days, day_index = np.unique(time_utc.tz_localize(None).to_numpy("datetime64[D]"), return_inverse=True)
    return PositionColumns(
        run=name,
        time_utc=time_utc.round("ms").as_unit("ms"),
        evidence=(EvidenceSource.GEODATA if geodata else EvidenceSource.CAMERA).value,
        date=geodata["date"] if geodata else pd.Index(np.datetime_as_string(days))[day_index],
        distance_m=run.read(Array.DISTANCE_M),
        lat_deg=run.read(Array.LAT_DEG),
        lon_deg=run.read(Array.LON_DEG),
        bearing_deg=run.read(Array.BEARING_DEG).astype(float),
        speed_m_s=run.read(Array.SPEED_M_S).astype(float),
        pass_index=run.read(Array.PASS_INDEX),
        reach_m=verification.reach_m,
        unverified_reach_m=verification.unverified_reach_m,
        has_picture=find_thumbnail_positions(run),
    )


def _assess_stored_signal(
    run: StoredRun, observations: Observations, valid: BoolArray, recipe: Recipe
) -> SignalAssessment:
    satellites = read_satellite_samples(run)
    los, nlos = classify_line_of_sight(satellites, recipe.satellites)
    elevation_deg = np.where(los | nlos, satellites.elevation_deg, np.nan)
    return assess_signal(observations, run.read(Array.TIME_GPS_S), tuple(satellites.names), elevation_deg, los, valid)


def _build_run_record(run: RatedRun, table: pd.DataFrame, recipe: Recipe) -> RunRecord:
    stored, attrs = run.stored, run.stored.attrs
    start_utc, end_utc = read_span_utc(stored)
    findings = [Finding.from_json(finding) for finding in attrs["findings"]]
    # An older run records only the offset, which is zero without [antenna].
    if not attrs.get("has_antenna", attrs["antenna_offset_m"] > 0):
        findings.append(ANTENNA_AT_CAMERA)
    rejection_counts = table["reason"][~table["valid"]].value_counts()
    return RunRecord(
        name=run.name,
        simulated=attrs["simulated"],
        start_utc=start_utc,
        end_utc=end_utc,
        store_group=stored.path.name,
        inputs=attrs["inputs"],
        model=attrs["model"],
        edge_margin_deg=get_edge_margin_deg(stored, recipe),
        frames_used=len(table),
        frames_rejected={str(reason): int(count) for reason, count in rejection_counts.items()},
        findings=(*findings, *run.findings),
        failed_chunks=describe_incomplete_chunks(stored, run.name),
        signal=run.signal_agreement,
    )
