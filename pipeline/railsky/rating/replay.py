"""Ten days of satellite motion, replayed over sky masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from railsky.config.recipe import Recipe, SolutionSettings
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.geodesy.wgs84 import compute_look_directions_enu
from railsky.gnss.constellation import Constellation
from railsky.rating.error_model import compute_k_factors, compute_range_weights
from railsky.rating.integrity import compute_normal_terms, solve_epochs
from railsky.skymask.bit_packing import LANES, BitPackedMasks
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT, find_grid_cell

SIDEREAL_DAY_S = 86_164.0905
# After ten sidereal days both GPS and Galileo repeat their ground tracks.
EPOCHS_S = np.arange(0, 10 * SIDEREAL_DAY_S, 600)
REPLAY_METRICS = (
    "availability",
    "worst_day_availability",
    "los_min",
    "los_median",
    "pdop_p95",
    "protection_level_p95_m",
)


@dataclass(frozen=True, eq=False)
class ReplayGeometry:
    """Satellite directions at one location, with those above the elevation mask in CSR layout for `solve_epochs`."""

    directions_enu: FloatArray  # (epoch, satellite, 3)
    settings: SolutionSettings
    starts: IntArray  # (epoch + 1,), offsets into the entries below
    cells: IntArray  # (entry,), flat sky grid index
    clocks: IntArray  # (entry,), constellation index
    terms: FloatArray  # (entry, term), contributions to the normal equations
    k_factors: FloatArray


@dataclass(frozen=True, eq=False)
class EpochSolutions:
    """Arrays of shape (position, epoch). Without a solution, PDOP and protection level are infinite."""

    satellite_count: FloatArray
    pdop: FloatArray
    protection_level_m: FloatArray
    passes: BoolArray


@lru_cache(maxsize=8)
def compute_replay_geometry(
    constellation: Constellation, lat_deg: float, lon_deg: float, recipe: Recipe
) -> ReplayGeometry:
    """Return the geometry of the recipe's satellites at `EPOCHS_S`, seen from a point on the ellipsoid."""
    positions_ecef_m, systems = _propagate_constellation(constellation, recipe.satellites.letters)
    directions_enu = compute_look_directions_enu(positions_ecef_m, lat_deg, lon_deg)
    return build_replay_geometry(directions_enu, systems, recipe.satellites.elevation_mask_deg, recipe.solution)


@lru_cache(maxsize=4)
def _propagate_constellation(constellation: Constellation, letters: str) -> tuple[FloatArray, list[str]]:
    selected = constellation.select_systems(letters)
    return selected.compute_positions_ecef_m(EPOCHS_S), [satellite[0] for satellite in selected.satellites]


def build_replay_geometry(
    directions_enu: FloatArray, systems: Sequence[str], elevation_mask_deg: float, settings: SolutionSettings
) -> ReplayGeometry:
    """Index `directions_enu` (epoch, satellite, 3) for the kernel. `systems` has each satellite's RINEX letter."""
    highest_first = np.argsort(-directions_enu[..., 2], axis=1, kind="stable")
    is_above_mask = np.take_along_axis(directions_enu[..., 2], highest_first, 1) > np.sin(
        np.radians(elevation_mask_deg)
    )
    satellite = highest_first[is_above_mask]
    visible_enu = directions_enu[np.nonzero(is_above_mask)[0], satellite]
    row, column = find_grid_cell(visible_enu)
    letters, clocks = np.unique(systems, return_inverse=True)
    weights = compute_range_weights(np.degrees(np.arcsin(np.minimum(visible_enu[:, 2], 1))), settings)
    return ReplayGeometry(
        directions_enu,
        settings,
        starts=np.concatenate([[0], np.cumsum(is_above_mask.sum(axis=1))]),
        cells=row * COLUMN_COUNT + column,
        clocks=clocks[satellite],
        terms=compute_normal_terms(visible_enu, weights),
        k_factors=compute_k_factors(settings, letters.tolist()),
    )


def replay_epochs(
    usable: BitPackedMasks, bearing_deg: FloatArray, geometry: ReplayGeometry
) -> Iterator[EpochSolutions]:
    """Yield the solutions at every epoch, in cache-sized batches of up to 64 positions.

    `usable` marks the cells in which a satellite counts, and `bearing_deg` (position,) is the track's bearing.
    """
    settings = geometry.settings
    for word, packed in enumerate(usable):
        bearing_rad = np.radians(bearing_deg[word * LANES : (word + 1) * LANES], dtype=float)
        solved = solve_epochs(
            packed.ravel(),
            np.resize(bearing_rad, LANES),
            geometry.starts,
            geometry.cells,
            geometry.clocks,
            geometry.terms,
            geometry.k_factors,
            settings.constrained_to_track,
        )
        count, redundancy, pdop, level_m = solved.transpose(0, 2, 1)[:, : len(bearing_rad)]
        passes = (
            (redundancy >= settings.min_redundancy) & (pdop <= settings.max_pdop) & (level_m <= settings.alert_limit_m)
        )
        yield EpochSolutions(count, pdop, level_m, passes)


def compute_replay_metrics(
    usable: BitPackedMasks, bearing_deg: FloatArray, geometry: ReplayGeometry
) -> dict[str, FloatArray]:
    """Return each of `REPLAY_METRICS` with shape (position,). The parameters are those of `replay_epochs`."""
    batches = [_summarise_epochs(epochs) for epochs in replay_epochs(usable, bearing_deg, geometry)]
    return dict(zip(REPLAY_METRICS, np.concatenate(batches, axis=1), strict=True))


def compute_open_sky_availability(geometry: ReplayGeometry) -> float:
    """Return the availability without any obstruction, minimised over the track's bearing."""
    bearing_deg = np.linspace(0, 180, LANES, endpoint=False)
    open_sky = ~np.zeros((1, ROW_COUNT, COLUMN_COUNT), np.uint64)
    return float(compute_replay_metrics(open_sky, bearing_deg, geometry)["availability"].min())


def _summarise_epochs(epochs: EpochSolutions) -> FloatArray:
    epoch_count = len(EPOCHS_S)
    day_starts = np.searchsorted(EPOCHS_S, np.arange(10) * SIDEREAL_DAY_S)
    passes_by_day = np.add.reduceat(epochs.passes, day_starts, axis=1, dtype=np.uint8)
    # Nearest-rank percentile: interpolation between infinite values would give NaN.
    p95_rank = int(np.ceil(0.95 * epoch_count)) - 1
    return np.stack(
        [
            passes_by_day.sum(axis=1) / epoch_count,
            (passes_by_day / np.diff(day_starts, append=epoch_count)).min(axis=1),
            epochs.satellite_count.min(axis=1),
            _select_order_statistic(epochs.satellite_count, epoch_count // 2),
            _select_order_statistic(epochs.pdop, p95_rank),
            _select_order_statistic(epochs.protection_level_m, p95_rank),
        ]
    )


def _select_order_statistic(values: FloatArray, rank: int) -> FloatArray:
    rows = values.copy(order="C")
    rows.partition(rank, axis=1)
    return rows[:, rank]
