"""The evidence for selected positions, read from the store and replayed for the report and `inspect`."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from railsky.config.recipe import Recipe
from railsky.core.arrays import IntArray
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.masking.imagery.thumbnails import ThumbnailProjection, find_nearest_thumbnails
from railsky.outputs.result import Evidence, EvidenceImage, SatelliteDirections, Survey
from railsky.rating.positions import replay_each_position
from railsky.rating.survey_time import classify_line_of_sight
from railsky.store.root import STORE
from railsky.store.run import StoredRun
from railsky.store.schema import Array
from railsky.workflow.rating_tasks import (
    POSE_ARRAYS,
    get_constellation,
    get_edge_margin_deg,
    read_position_masks,
    read_satellite_samples,
)


def compute_evidence(survey: Survey, position_indices: Sequence[int]) -> Iterator[Evidence]:
    """Yield the evidence at each of `position_indices` (rows of `survey.positions`) in order, from the store."""
    run_starts = np.cumsum([0, *(run.frames_used for run in survey.runs)])
    run_indices = np.searchsorted(run_starts, position_indices, "right") - 1
    evidence_by_run = {}
    for run_index in set(run_indices):
        run = StoredRun(survey.directory / STORE / survey.runs[run_index].store_group)
        rows = np.asarray(position_indices)[run_indices == run_index] - run_starts[run_index]
        evidence_by_run[run_index] = _compute_run_evidence(run, survey.recipe, rows)
    yield from (next(evidence_by_run[run_index]) for run_index in run_indices)


def _compute_run_evidence(run: StoredRun, recipe: Recipe, rows: IntArray) -> Iterator[Evidence]:
    """Read all rows at once and replay them in batches, because one position costs as much as 64."""
    thumbnail_rows, offsets_m = find_nearest_thumbnails(run, rows)
    image_rows = np.unique(thumbnail_rows[thumbnail_rows >= 0])
    all_rows = np.concatenate([rows, image_rows])
    masks = read_position_masks(run, all_rows, (run.read(array, all_rows) for array in POSE_ARRAYS))
    satellites = list(_read_satellite_directions(run, recipe, all_rows))
    if len(image_rows):
        projection = ThumbnailProjection(run.read(Array.THUMBNAIL_RAYS))
        jpegs, rotations = run.read(Array.THUMBNAIL_JPEG, image_rows), run.read(Array.CAMERA_FROM_ENU, image_rows)

    @lru_cache(1)  # consecutive positions share an image
    def build_image(row: int) -> EvidenceImage:
        index = int(np.searchsorted(image_rows, row))
        directions = satellites[len(rows) + index]
        return EvidenceImage(
            jpeg=jpegs[index].tobytes().rstrip(b"\0"),
            pixel_directions_enu=projection.compute_pixel_directions_enu(rotations[index]),
            sky_classes=masks.sky_classes[len(rows) + index],
            satellites=directions,
            satellites_px=projection.project(directions.directions_enu, rotations[index]),
        )

    constellation, margin_deg = get_constellation(run, recipe), get_edge_margin_deg(run, recipe)
    replays = replay_each_position(masks[: len(rows)], constellation, recipe, margin_deg)
    for index, (usable, replay_enu, epoch_passes) in enumerate(replays):
        yield Evidence(
            sky_classes=masks.sky_classes[index],
            usable=usable,
            satellites=satellites[index],
            replay_enu=replay_enu,
            epoch_passes=epoch_passes,
            image=build_image(thumbnail_rows[index]) if thumbnail_rows[index] >= 0 else None,
            image_offset_m=float(offsets_m[index]),
        )


def _read_satellite_directions(run: StoredRun, recipe: Recipe, rows: IntArray) -> Iterator[SatelliteDirections]:
    samples = read_satellite_samples(run, rows)
    directions_enu = convert_angles_to_enu(samples.azimuth_deg.astype(float), samples.elevation_deg.astype(float))
    for enu, los, nlos in zip(directions_enu, *classify_line_of_sight(samples, recipe.satellites), strict=True):
        is_counted = los | nlos
        yield SatelliteDirections(tuple(np.array(samples.names)[is_counted].tolist()), enu[is_counted], los[is_counted])
