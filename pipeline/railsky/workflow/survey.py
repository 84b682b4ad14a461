"""The steps of `survey` and `rate`: validate and plan each run, compute masks, rate, and write the outputs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from railsky.config.geodata import AnyRunFile, GeodataRunFile
from railsky.config.recipe import Recipe, load_recipe, replace_model, replace_multipath_factor
from railsky.core.diagnostics import Finding
from railsky.core.errors import ErrorCollector, InputError
from railsky.core.progress import show_progress
from railsky.execution.runner import Runner
from railsky.masking.imagery.source import select_model_card
from railsky.masking.source import MaskSource
from railsky.outputs.geopackage.io import read_survey
from railsky.outputs.report.page import build_report_layout
from railsky.outputs.result import Survey
from railsky.outputs.writing import write_outputs
from railsky.rating.positions import select_factor
from railsky.readers.run.recording import open_recording
from railsky.readers.track.network_files import read_network
from railsky.review.entries import Review
from railsky.review.files import read_review
from railsky.store.records import read_path
from railsky.store.root import Store, SurveyManifest
from railsky.store.run import StoredRun
from railsky.store.run_creation import open_or_create_run
from railsky.store.run_replacement import merge_runs
from railsky.store.zarr_files import DamagedStoreError
from railsky.track.map_matching.proximity import check_run_proximity
from railsky.track.network import Network
from railsky.workflow.assembly import assemble_runs, assemble_survey
from railsky.workflow.evidence import compute_evidence
from railsky.workflow.geodata import open_geodata, remove_geodata_cache
from railsky.workflow.mask_tasks import MaskTask, build_mask_tasks, write_chunk_masks
from railsky.workflow.ranges import read_stored_ranges
from railsky.workflow.rating_tasks import (
    RatedChunks,
    RatingTask,
    build_rating_tasks,
    get_constellation,
    rate_runs,
    rate_written_chunk,
)
from railsky.workflow.sensitivity import describe_measurements, describe_sensitivity
from railsky.workflow.settings import apply_stored_segmentation, read_current_recipe, resolve_review
from railsky.workflow.validation import open_imagery, validate_source


@dataclass(frozen=True)
class SurveyRequest:
    """The parsed arguments of `railsky.survey`."""

    runs: Sequence[AnyRunFile]
    recipe: Recipe | None
    model: str | Path | None
    track: Path | None
    add: bool
    chunk_positions: int | None
    thread_count: int | None  # for validation in this process; None for one per core
    review: Path | None = None


def run_survey(request: SurveyRequest, directory: Path, runner: Runner) -> Survey:
    """Survey into `directory`. Only converted geodata is written before every input has passed validation."""
    store = Store(directory)
    store.require_supported_version()
    existing = store.read_manifest() if request.add else None
    recipe = _resolve_recipe(request, store, existing)
    network = read_network(request.track) if request.track else store.read_network(existing) if existing else None
    new_review = read_review(request.review) if request.review else None
    sources = _open_sources(request, recipe, network, directory, runner)

    with store.lock():
        if request.add and store.read_manifest() != existing:
            raise InputError(directory, "was modified by another railsky command.", "Run this command again.")
        existing_runs = store.open_runs(existing.runs if existing else {})
        groups, notes = merge_runs([source.plan for source in sources], existing_runs)
        if duplicate_count := len(request.runs) - len({source.plan.provenance["source"] for source in sources}):
            message = f"{duplicate_count} of the runs given repeated another, and counted once."
            notes.append(Finding("runs", "note", message))
        model_files = [] if recipe.segmentation.model in ("", "default") else [Path(recipe.segmentation.model)]
        runner.require_files([store.path, *(path for source in sources for path in source.worker_files), *model_files])
        new_runs = {
            source: open_or_create_run(store.path / source.plan.group, source.plan, request.chunk_positions)
            for source in sources
        }
        rated = _process_incomplete_chunks(new_runs, store, recipe, runner)
        remove_geodata_cache(directory)
        centreline = store.add_centreline(network.to_bytes()) if network else None
        new_by_path = {run.path: run for run in new_runs.values()}  # these hold the results of their tasks
        runs = {name: new_by_path.get(run.path, run) for name, run in store.open_runs(groups).items()}
        review = resolve_review(new_review, _read_intact_manifest(store), existing_runs or runs)
        previous = _read_previous_survey(store) if request.add else None
        survey = _rate_survey(store, runs, network, recipe, runner, rated, previous, review)
        # Before the outputs, so that `railsky rate` can finish a survey whose GeoPackage could not be written.
        store.write_manifest(SurveyManifest(groups, recipe, centreline, recipe, review.to_json() if review else None))
        return write_survey(_add_findings(survey, notes))


def rerate_survey(
    source: Store, target: Store, recipe: Recipe | None, track: Path | None, review_path: Path | None, runner: Runner
) -> Survey:
    """Rate the runs of `source` and write the outputs to `target`, which gets a copy of them unless it is `source`.

    `recipe`, `track` and `review_path` replace the stored ones.
    """
    new_network = read_network(track) if track else None
    new_review = read_review(review_path) if review_path else None
    with target.lock():
        manifest, notes = source.require_manifest(), []
        if not recipe and manifest.rated_recipe not in (None, manifest.recipe):
            message = f"Rated with the survey's recipe “{manifest.recipe.name}”; the previous outputs had another."
            notes.append(Finding("recipe", "note", message))
        recipe = apply_stored_segmentation(recipe, source, manifest) if recipe else manifest.recipe
        runner.require_files([source.path])
        runs, network = source.open_runs(manifest.runs), new_network or source.read_network(manifest)
        if new_network:
            check_run_proximity([read_path(run, name) for name, run in runs.items()], new_network)
        review = resolve_review(new_review, manifest, runs)
        survey = _rate_survey(target, runs, network, recipe, runner, {}, _read_previous_survey(source), review)
        if target is not source:
            target.copy_runs(source, manifest.runs.values())
            manifest = replace(manifest, recipe=recipe)
        if network and (new_network or target is not source):
            manifest = replace(manifest, centreline=target.add_centreline(network.to_bytes()))
        survey = write_survey(survey)
        target.write_manifest(replace(manifest, rated_recipe=recipe, review=review.to_json() if review else None))
        return _add_findings(survey, notes)


def _resolve_recipe(request: SurveyRequest, store: Store, existing: SurveyManifest | None) -> Recipe:
    if not existing:
        recipe = request.recipe or load_recipe()
    elif request.recipe:
        recipe = apply_stored_segmentation(request.recipe, store, existing)
    else:
        recipe = read_current_recipe(store, existing)
    return recipe if request.model is None else replace_model(recipe, request.model)


def _open_sources(
    request: SurveyRequest, recipe: Recipe, network: Network | None, directory: Path, runner: Runner
) -> list[MaskSource]:
    """Return the distinct, validated sources of the runs. The errors of all runs are raised together."""
    sources, errors = dict[str, MaskSource](), ErrorCollector()
    for run in {run.path: run for run in request.runs}.values():
        card = None if isinstance(run, GeodataRunFile) else select_model_card(run, recipe)
        with errors.collect():
            opened: Sequence[MaskSource] = (
                open_geodata(run, directory, runner)
                if isinstance(run, GeodataRunFile)
                else [open_imagery(open_recording(run.path), card, recipe, request.thread_count)]
            )
            for source in opened:
                validate_source(source, recipe, network, errors)
                sources.setdefault(source.plan.group, source)
    errors.raise_if_errors()
    return list(sources.values())


def _process_incomplete_chunks(
    runs: dict[MaskSource, StoredRun], store: Store, recipe: Recipe, runner: Runner
) -> RatedChunks:
    """Run a mask task and its dependent rating task for each incomplete chunk, and return the ratings."""

    def build_task_pairs() -> Iterator[tuple[MaskTask, RatingTask]]:
        for source, run in runs.items():
            if chunks := np.flatnonzero(~run.find_complete_chunks()).tolist():
                other_runs = [StoredRun(path) for path in store.list_run_groups() if path != run.path]
                mask_tasks = build_mask_tasks(source, run, chunks, other_runs)
                yield from zip(mask_tasks, build_rating_tasks(run, chunks, recipe), strict=True)

    rated: RatedChunks = {}
    if not (position_count := sum(int((~run.find_complete_positions()).sum()) for run in runs.values())):
        return rated
    run_by_path = {run.path: run for run in runs.values()}
    failures: dict[Path, dict[str, str]] = {path: {} for path in run_by_path}
    with show_progress("Computing and rating masks", position_count) as advance:
        results = runner.run_pairs(write_chunk_masks, rate_written_chunk, build_task_pairs())
        for (_, task), checksums, ratings in results:
            if isinstance(checksums, InputError):
                raise checksums
            if isinstance(checksums, Exception):
                failures[task.run.path][str(task.chunk)] = f"{type(checksums).__name__}: {checksums}"
                checksums = None
            elif not isinstance(ratings, Exception):  # otherwise `rate_runs` retries it and reports the error
                rated[task.run.path, task.chunk] = ratings
            run_by_path[task.run.path].record_chunk(task.chunk, checksums)
            advance(task.rows.stop - task.rows.start)
    for path, run in run_by_path.items():
        run.update_attributes({"failures": failures[path]})
    return rated


def _rate_survey(
    store: Store,
    runs: dict[str, StoredRun],
    network: Network | None,
    recipe: Recipe,
    runner: Runner,
    rated: RatedChunks,
    previous: Survey | None,
    review: Review | None,
) -> Survey:
    for run in runs.values():
        run.verify_arrays()
        get_constellation(run, recipe)  # rejects a recipe that needs orbits which the run lacks
    ranges = {name: read_stored_ranges(run, recipe) for name, run in runs.items()}
    measurements = {name: each.measurement for name, each in ranges.items() if each}
    assumed_factor = recipe.solution.multipath_factor
    # A measurement can only lower ratings, and the worst of several runs holds for all.
    if (factor := max((each.factor or 0 for each in measurements.values()), default=0)) > assumed_factor:
        recipe, rated = replace_multipath_factor(recipe, factor), {}
    ratings = dict(zip(runs, rate_runs(list(runs.values()), recipe, runner, rated), strict=True))

    def assemble_variant(variant: Recipe, previous: Survey | None = None) -> Survey:
        selected = {name: select_factor(each, recipe, variant) for name, each in ratings.items()}
        rated_runs = assemble_runs(runs, selected, ranges, variant, runner)
        return assemble_survey(store.directory, rated_runs, network, variant, previous, review)

    survey = assemble_variant(recipe, previous)
    findings = describe_measurements(measurements, assumed_factor)
    if len(measurements) < len(runs) or any(each.limitations for each in measurements.values()):
        findings.append(describe_sensitivity(survey, assemble_variant))
    return _add_findings(survey, findings)


def _read_previous_survey(store: Store) -> Survey | None:
    with suppress(InputError):  # missing or edited
        return read_survey(store.directory)
    return None


def _read_intact_manifest(store: Store) -> SurveyManifest | None:
    with suppress(DamagedStoreError):  # a survey without --add replaces a damaged one
        return store.read_manifest()
    return None


def write_survey(survey: Survey) -> Survey:
    """Write the GeoPackage and the report, and return `survey` with a finding for each file that was backed up."""
    layout = build_report_layout(survey)
    messages = write_outputs(survey, layout, compute_evidence(survey, layout.evidence_indices))
    return _add_findings(survey, [Finding("outputs", "note", message) for message in messages])


def _add_findings(survey: Survey, findings: Sequence[Finding]) -> Survey:
    return replace(survey, findings=(*survey.findings, *findings))
