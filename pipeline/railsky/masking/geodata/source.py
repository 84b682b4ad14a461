"""The `MaskSource` of a run from geodata."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from railsky.config.geodata import GeodataRunFile
from railsky.core.arrays import IntArray
from railsky.core.diagnostics import Finding
from railsky.core.hashing import compute_file_fingerprint, compute_fingerprint
from railsky.core.quality_flags import QualityFlag
from railsky.core.resources import WorkerResources
from railsky.masking.geodata.masks import GeodataChunk, compute_chunk_masks
from railsky.masking.geodata.positions import RunPositions
from railsky.masking.geodata.preparation import Corridor, Heights, create_chunk
from railsky.masking.satellites import SatelliteGeometry, write_satellite_angles
from railsky.readers.geodata.tiles import MAX_FINE_CELL_M, Tile
from railsky.skymask.grid import SkyClass, find_grid_cell
from railsky.store.records import serialize_observations, serialize_path
from railsky.store.run_creation import RunPlan
from railsky.store.schema import (
    Array,
    Arrays,
    ArrayShapes,
    HashedAttributes,
    ProvenanceAttributes,
    allocate_chunk_arrays,
    get_chunk_array_shapes,
)
from railsky.trajectory.run_path import RunPath

# Increment when the same inputs would give other masks, so that a resumed survey does not mix versions.
_MASK_VERSION = 1


@dataclass(frozen=True, eq=False)
class GeodataMaskChunk:
    """A `MaskChunk` that casts rays against cached geodata."""

    geodata: GeodataChunk
    satellites: SatelliteGeometry | None
    shapes: ArrayShapes

    def compute_masks(self, resources: WorkerResources) -> Arrays:
        """Return the masks, their flags and, with orbits, the satellites at the pose log's times."""
        masks = compute_chunk_masks(self.geodata)
        arrays = allocate_chunk_arrays(self.shapes, len(masks)) | {Array.MASK: masks}
        height_m = np.concatenate([section.observers[:, 2] for section in self.geodata.sections])
        arrays[Array.MASK_FLAGS][:] = np.isnan(height_m) * QualityFlag.NO_HEIGHT.value
        if self.satellites:
            directions_enu = self.satellites.compute_directions_enu()
            write_satellite_angles(arrays, directions_enu)
            sky_classes = masks[np.arange(len(masks))[:, None], *find_grid_cell(np.nan_to_num(directions_enu))]
            is_seen = np.isfinite(directions_enu[..., 0]) & (sky_classes != SkyClass.NOT_SEEN)
            arrays[Array.SATELLITE_SKY_PROBABILITY][is_seen] = sky_classes[is_seen] == SkyClass.SKY
        return arrays


@dataclass(frozen=True, eq=False)
class GeodataSource:
    """Sky masks along one continuous line of a run, whose first position is `first_row` of the `corridor`."""

    plan: RunPlan
    path: RunPath
    worker_files: list[Path]
    corridor: Corridor
    heights: Heights
    positions: RunPositions
    cache_directory: Path
    first_row: int

    def prepare_chunk(self, rows: IntArray) -> GeodataMaskChunk:
        """Return the track, the cached tiles and the satellite geometry of the positions `rows`."""
        orbits, arrays = self.positions.orbits, self.plan.arrays
        if orbits:  # the height moves no satellite's direction, and may be unknown
            arrays = arrays | {Array.HEIGHT_M: np.nan_to_num(arrays[Array.HEIGHT_M])}
        return GeodataMaskChunk(
            create_chunk(self.corridor, self.heights, self.cache_directory, self.first_row + rows),
            SatelliteGeometry.from_orbits(orbits, arrays, rows) if orbits else None,
            get_chunk_array_shapes(self.plan.attrs),
        )


def compute_corridor_fingerprint(corridor: Corridor) -> str:
    """Return a hash of all that the cache and the masks depend on, the positions' heights aside."""
    settings = corridor.settings.model_dump(mode="json", exclude={"source": {"__all__": {"file"}}})
    return compute_fingerprint(_MASK_VERSION, settings, [*_hash_sources(corridor).values()], corridor.positions_px)


def _hash_sources(corridor: Corridor) -> dict[str, str]:
    """Hash the name, size and modification time of each source's files, which may be terabytes."""

    def describe_files(tile: Tile) -> list[tuple[str, int, int]]:
        companions = [tile.path.with_suffix(suffix) for suffix in (".dbf", ".prj", ".tfw")]
        paths = filter(Path.is_file, (tile.path, *companions))
        return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]

    return {
        f"{source.file} ({source.kind})": compute_fingerprint(
            *(describe_files(tile) for tile in corridor.tiles if tile.source_index == index)
        )
        for index, source in enumerate(corridor.settings.source)
    }


def build_sources(
    run: GeodataRunFile, positions: RunPositions, corridor: Corridor, heights: Heights, cache_directory: Path
) -> Iterator[GeodataSource]:
    """Yield a source for each line of `positions`. The name of `cache_directory` is the corridor's fingerprint."""
    orbits, (observation_arrays, observations) = positions.orbits, serialize_observations(positions.observations)
    inputs = {str(path): compute_file_fingerprint(path) for path in (run.path, *positions.files)}
    findings = [*positions.findings, Finding("heights", "note", heights.description), *_describe_limits(corridor)]
    provenance = ProvenanceAttributes(
        name=run.name,
        source=str(run.path),
        footage=[],
        inputs=inputs | _hash_sources(corridor),
        model={},
        findings=[finding.to_json() for finding in findings],
        has_antenna=True,
    )
    first_row = 0
    for line, sigma_m in zip(positions.lines, positions.sigma_m, strict=True):
        antenna_m = heights.antenna_m[first_row : first_row + len(sigma_m)].astype(np.float32)
        distance_m, lat_deg, lon_deg, time_gps_s = (
            line[array] for array in (Array.DISTANCE_M, Array.LAT_DEG, Array.LON_DEG, Array.TIME_GPS_S)
        )
        pass_index, is_trusted = line[Array.PASS_INDEX].astype(np.int64), line[Array.POSE_FLAGS] == 0
        path = RunPath(run.name, distance_m, lat_deg, lon_deg, time_gps_s, pass_index, is_trusted, sigma_m)
        attrs = HashedAttributes(
            simulated=run.simulated,
            satellites=list(orbits.satellites) if orbits else [],
            has_tilt=True,
            antenna_offset_m=0.0,
            constellation=orbits.build_constellation(path.time_gps_s[0]).to_table() if orbits else None,
            observations=observations,
            geodata={
                "date": run.geodata.date.isoformat(),
                "fingerprint": compute_fingerprint(
                    cache_directory.name, [inputs[str(file)] for file in run.orbits.files]
                ),
            },
        )
        arrays = line | {Array.HEIGHT_M: antenna_m} | serialize_path(path) | observation_arrays
        plan = RunPlan(arrays, attrs, provenance)
        yield GeodataSource(plan, path, [cache_directory], corridor, heights, positions, cache_directory, first_row)
        first_row += len(sigma_m)
        provenance = provenance | {"findings": []}  # they describe the whole run


def _describe_limits(corridor: Corridor) -> Iterator[Finding]:
    existing = {tile.source.kind for tile in corridor.tiles if not tile.source.planned and not tile.is_coarse}
    if not corridor.has_surface and "buildings" in existing:
        yield Finding("geodata", "note", "No source shows trees or walls: only buildings and terrain block the sky.")
    elif not corridor.has_surface:
        message = f"No source with cells of up to {MAX_FINE_CELL_M:g} m shows trees or buildings, so no sky is seen."
        yield Finding("geodata", "note", message)
    elif not existing & {"point-cloud", "dsm", "buildings"}:
        yield Finding("geodata", "note", "Buildings and bridges block the sky only if the canopy height includes them.")
    for name in dict.fromkeys(tile.source.file.name for tile in corridor.tiles if tile.is_height_unit_assumed):
        message = (
            f'{name} states no height unit, so its heights are taken as feet, like its CRS. Else set height_unit = "m".'
        )
        yield Finding("geodata", "note", message)
    for name in dict.fromkeys(tile.source.file.name for tile in corridor.tiles if tile.source.planned):
        yield Finding("geodata", "note", f"The planned structures of {name} are rated as if they were built.")
