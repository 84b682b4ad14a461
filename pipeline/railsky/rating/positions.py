"""Rating of positions: mask clean-up and the ten-day replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, TypedDict, cast

import numpy as np

from railsky.config.recipe import SYSTEM_LETTERS, MaskSettings, Recipe, replace_multipath_factor
from railsky.core.arrays import BoolArray, ByteArray, FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.gnss.constellation import Constellation, build_nominal_constellation
from railsky.rating.causes import describe_obstructions
from railsky.rating.passing_train import add_passing_train
from railsky.rating.replay import (
    REPLAY_METRICS,
    ReplayGeometry,
    compute_open_sky_availability,
    compute_replay_geometry,
    compute_replay_metrics,
    replay_epochs,
)
from railsky.rating.sbas import count_usable_sbas_satellites
from railsky.rating.survey_time import SurveyTimeMetrics
from railsky.skymask.bit_packing import LANES, BitPackedMasks, unpack_masks
from railsky.skymask.grid import COLUMN_COUNT, ELEVATION_DEG, SkyClass
from railsky.skymask.morphology import CleanedMasks, clean_masks

# Positions use the satellite directions at the nearest point of this grid, so results do not depend on chunking.
_GRID_SPACING_DEG = 0.025
_HIGHER_IS_WORSE = ("pdop_p95", "protection_level_p95_m")
_SUITABLE_GRADE = 2
SENSITIVITY_FACTORS = (1.0, 3.0, 5.0)  # the values of `multipath_factor` that a report compares


class PositionReason(StrEnum):
    """Reasons of a position that name neither an obstacle nor a quality flag. A planner reads the values."""

    SKY_NOT_SEEN = "the camera did not see enough of the sky"
    NEAR_INCOMPLETE_CHUNK = "part of a video of this track could not be processed"


@dataclass(frozen=True, eq=False)
class PositionMasks:
    """The sky masks of some positions, shape (position, elevation, azimuth), and their poses, shape (position,)."""

    sky_classes: ByteArray
    behind_vehicle: BoolArray | None
    lat_deg: FloatArray
    lon_deg: FloatArray
    bearing_deg: FloatArray
    facing_known: BoolArray

    def __getitem__(self, rows: slice | IntArray) -> PositionMasks:
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})

    def clean(self, settings: MaskSettings, margin_deg: float) -> CleanedMasks:
        """Add the recipe's passing train, remove wires and apply the edge margin."""
        sky_classes = self.sky_classes
        if settings.passing_train != "none":
            rise_m, distance_m = settings.passing_train_rise_m, settings.passing_train_distance_m
            sky_classes = add_passing_train(sky_classes, self.bearing_deg, settings.passing_train, rise_m, distance_m)
        return clean_masks(sky_classes, self.behind_vehicle, settings.wire_width_deg, margin_deg)


class MaskRatings(TypedDict):
    """The columns of the `positions` layer that follow from the masks, each of shape (position,)."""

    availability: FloatArray
    worst_day_availability: FloatArray
    los_min: FloatArray
    los_median: FloatArray
    pdop_p95: FloatArray
    protection_level_p95_m: FloatArray
    sky_fraction: FloatArray
    n_sbas: FloatArray
    unseen: BoolArray  # the rating would be higher if all cells that were not seen were sky
    reason: np.ndarray  # empty for a suitable position
    # (position, factor), for the `other_factors` of `rate_masks`; exact only as far as rating and placement need.
    availability_by_factor: FloatArray
    unseen_by_factor: BoolArray


class RunRatings(MaskRatings, SurveyTimeMetrics):
    """The results of rating tasks, before quality flags and verification apply."""

    lowest_sky_deg: FloatArray  # (position, 4), from `find_lowest_sky_deg`


def compute_edge_margin_deg(
    settings: MaskSettings, has_tilt: bool, antenna_offset_m: float, attitude_error_deg: float = 0.0
) -> float:
    """Return the recipe's edge margin, widened for unknown cant, the antenna's parallax and the attitude error."""
    parallax_deg = float(np.degrees(np.arctan2(antenna_offset_m, settings.nearest_obstacle_m)))
    return settings.edge_margin_deg + (0 if has_tilt else settings.unknown_cant_deg) + parallax_deg + attitude_error_deg


def compute_grade(availability: FloatArray, recipe: Recipe) -> IntArray:
    """Return 0 where `availability` is unsuitable, 1 where it is marginal and 2 where it is suitable."""
    return np.searchsorted([recipe.segments.marginal_from, recipe.segments.suitable_from], availability, "right")


def select_constellation(table: dict[str, list[Any]] | None, run_path: str, recipe: Recipe) -> Constellation:
    """Return the satellites that `recipe` replays: the nominal ones, or a run's own from its stored `table`.

    Raises an InputError that names `run_path` if the table lacks one of the recipe's constellations.
    """
    if recipe.satellites.source == "nominal":
        return build_nominal_constellation()
    constellation = Constellation.from_table(table) if table else None
    letters = {satellite[0] for satellite in constellation.satellites} if constellation else set()
    missing = [name for name in recipe.satellites.constellations if SYSTEM_LETTERS[name] not in letters]
    if missing or constellation is None:
        raise InputError(
            run_path,
            f"has no orbits of {' or '.join(missing)}, whose real satellites the recipe “{recipe.name}” replays.",
            "Add a navigation, SP3 or TLE file for them to [orbits] files and survey again, "
            "or name fewer constellations in the recipe.",
        )
    return constellation


def split_by_grid_point(
    masks: PositionMasks, constellation: Constellation, recipe: Recipe
) -> Iterator[tuple[PositionMasks, ReplayGeometry]]:
    """Yield each sequence of consecutive positions that share a grid point, with the satellite geometry there."""
    cells = np.round(np.stack([masks.lat_deg, masks.lon_deg]) / _GRID_SPACING_DEG)
    starts = [0, *(np.flatnonzero(np.diff(cells).any(axis=0)) + 1).tolist()]
    for start, stop in zip(starts, [*starts[1:], None], strict=True):
        yield masks[start:stop], _get_grid_geometry(constellation, masks.lat_deg[start], masks.lon_deg[start], recipe)


def rate_masks(
    masks: PositionMasks,
    constellation: Constellation,
    recipe: Recipe,
    margin_deg: float,
    other_factors: Sequence[float] = (),
) -> MaskRatings:
    """Replay `constellation` over `masks` with an edge margin of `margin_deg`, and again for `other_factors`."""
    groups = split_by_grid_point(masks, constellation, recipe)
    return concatenate_columns(
        [_rate_group(group, constellation, geometry, recipe, margin_deg, other_factors) for group, geometry in groups]
    )


def select_factor(ratings: RunRatings, recipe: Recipe, variant: Recipe) -> RunRatings:
    """Return `ratings`, made with `recipe` and `SENSITIVITY_FACTORS`, as they would be with the factor of `variant`."""
    if variant == recipe:
        return ratings
    column, selected = SENSITIVITY_FACTORS.index(variant.solution.multipath_factor), ratings.copy()
    selected["availability"] = ratings["availability_by_factor"][:, column]
    selected["unseen"] = ratings["unseen_by_factor"][:, column]
    return selected


def concatenate_columns[Columns](parts: list[Columns]) -> Columns:
    """Concatenate dicts of arrays with equal keys along the first axis."""
    tables = cast(list[dict[str, np.ndarray]], parts)
    return cast(Columns, {name: np.concatenate([table[name] for table in tables]) for name in tables[0]})


def replay_worse_facing(
    usable: BitPackedMasks, masks: PositionMasks, geometry: ReplayGeometry
) -> dict[str, FloatArray]:
    """Return the `REPLAY_METRICS` of the `usable` cells of `masks`; the worse of both facings where it is unknown."""
    metrics = compute_replay_metrics(usable, masks.bearing_deg, geometry)
    if not masks.facing_known.all():
        for name, values in compute_replay_metrics(_rotate_180(usable), masks.bearing_deg, geometry).items():
            worse = (np.maximum if name in _HIGHER_IS_WORSE else np.minimum)(metrics[name], values)
            metrics[name] = np.where(masks.facing_known, metrics[name], worse)
    return metrics


def replay_each_position(
    masks: PositionMasks, constellation: Constellation, recipe: Recipe, margin_deg: float
) -> Iterator[tuple[BoolArray, FloatArray, BoolArray]]:
    """Yield the intermediate results of `rate_masks` for each position.

    They are the usable cells (elevation, azimuth), the satellite directions (epoch, satellite, 3), and whether each
    epoch passes (epoch,).
    """
    is_above_mask = ELEVATION_DEG[:, None] > recipe.satellites.elevation_mask_deg
    for group, geometry in split_by_grid_point(masks, constellation, recipe):
        usable = group.clean(recipe.mask, margin_deg).usable
        passes_by_facing = [
            np.concatenate([epochs.passes for epochs in replay_epochs(facing, group.bearing_deg, geometry)])
            for facing in ([usable] if group.facing_known.all() else [usable, _rotate_180(usable)])
        ]
        cells = unpack_masks(usable, len(group.bearing_deg))
        for is_usable, facing_known, *passes in zip(cells, group.facing_known, *passes_by_facing, strict=True):
            worse = passes[0] if facing_known else min(passes, key=np.count_nonzero)
            yield is_usable & is_above_mask, geometry.directions_enu, worse


def compute_min_open_sky_availability(
    constellation: Constellation, lat_deg: FloatArray, lon_deg: FloatArray, recipe: Recipe
) -> float:
    """Return the lower of the open-sky availabilities at the northernmost and the southernmost position."""
    return min(
        compute_open_sky_availability(_get_grid_geometry(constellation, lat_deg[index], lon_deg[index], recipe))
        for index in {int(lat_deg.argmin()), int(lat_deg.argmax())}
    )


def _get_grid_geometry(constellation: Constellation, lat_deg: float, lon_deg: float, recipe: Recipe) -> ReplayGeometry:
    return compute_replay_geometry(constellation, *_round_to_grid(lat_deg, lon_deg), recipe)


def _round_to_grid(lat_deg: float, lon_deg: float) -> tuple[float, float]:
    lat_deg, lon_deg = np.round(np.array([lat_deg, lon_deg]) / _GRID_SPACING_DEG) * _GRID_SPACING_DEG
    return lat_deg, lon_deg


def _rate_group(
    masks: PositionMasks,
    constellation: Constellation,
    geometry: ReplayGeometry,
    recipe: Recipe,
    margin_deg: float,
    other_factors: Sequence[float],
) -> MaskRatings:
    cleaned, lowest_row = masks.clean(recipe.mask, margin_deg), int(recipe.satellites.elevation_mask_deg)
    metrics, unseen = _replay_with_best_case(cleaned.usable, cleaned.usable_best_case, masks, geometry, recipe)
    grade = compute_grade(metrics["availability"], recipe)

    availability_by_factor = np.tile(metrics["availability"][:, None].astype(float), len(other_factors))
    unseen_by_factor = np.tile(unseen[:, None], len(other_factors))
    for column, factor in enumerate(other_factors):
        if (variant := replace_multipath_factor(recipe, factor)) == recipe:
            continue
        # A lower factor leaves suitable track suitable, and a higher one leaves a blockage blocked.
        min_relevant = min(recipe.balises.blockage_below, recipe.segments.marginal_from)
        is_lower = factor < recipe.solution.multipath_factor
        may_change = grade < _SUITABLE_GRADE if is_lower else (metrics["availability"] >= min_relevant) | unseen
        for word in np.unique(np.flatnonzero(may_change) // LANES):
            words, rows = slice(word, word + 1), slice(word * LANES, (word + 1) * LANES)
            variant_geometry = _get_grid_geometry(constellation, masks.lat_deg[0], masks.lon_deg[0], variant)
            variant_metrics, unseen_by_factor[rows, column] = _replay_with_best_case(
                cleaned.usable[words], cleaned.usable_best_case[words], masks[rows], variant_geometry, variant
            )
            availability_by_factor[rows, column] = variant_metrics["availability"]

    location = _round_to_grid(masks.lat_deg[0], masks.lon_deg[0])
    n_sbas, n_sbas_rotated = (
        count_usable_sbas_satellites(usable, len(grade), *location, recipe.satellites)
        for usable in (cleaned.usable, _rotate_180(cleaned.usable))
    )
    reason = np.where(unseen, PositionReason.SKY_NOT_SEEN, describe_obstructions(cleaned.obstacles, masks.bearing_deg))
    ratings = {name: metrics[name].astype(float) for name in REPLAY_METRICS} | {
        "sky_fraction": _compute_sky_fraction(masks.sky_classes, lowest_row),
        "n_sbas": np.where(masks.facing_known, n_sbas, np.minimum(n_sbas, n_sbas_rotated)),
        "availability_by_factor": availability_by_factor,
        "unseen_by_factor": unseen_by_factor,
        "unseen": unseen,
        "reason": np.where(grade < _SUITABLE_GRADE, reason, "").astype(object),
    }
    return cast(MaskRatings, ratings)


def _replay_with_best_case(
    usable: BitPackedMasks, best_case: BitPackedMasks, masks: PositionMasks, geometry: ReplayGeometry, recipe: Recipe
) -> tuple[dict[str, FloatArray], BoolArray]:
    """Return the metrics of `usable`, and where `best_case`, in which unseen cells are sky, would be rated higher."""
    metrics = replay_worse_facing(usable, masks, geometry)
    grade, lowest_row = compute_grade(metrics["availability"], recipe), int(recipe.satellites.elevation_mask_deg)
    if (grade < _SUITABLE_GRADE).any() and (usable != best_case)[:, lowest_row:].any():
        return metrics, compute_grade(replay_worse_facing(best_case, masks, geometry)["availability"], recipe) > grade
    return metrics, np.zeros(len(grade), bool)


def _rotate_180(masks: BitPackedMasks) -> BitPackedMasks:
    return np.roll(masks, COLUMN_COUNT // 2, axis=-1)


def _compute_sky_fraction(sky_classes: ByteArray, lowest_row: int) -> FloatArray:
    """Return the fraction of the solid angle from `lowest_row` upwards that is sky before clean-up."""
    weights = np.cos(np.radians(ELEVATION_DEG[lowest_row:]))
    sky_counts = (sky_classes[:, lowest_row:] == SkyClass.SKY.value).view(np.uint8).sum(axis=2, dtype=np.uint16)
    return np.round((sky_counts * weights).sum(axis=1) / (COLUMN_COUNT * weights.sum()), 4)
