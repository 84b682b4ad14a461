"""Creation of a run's group in sky.zarr: its planned arrays with their checksums, and empty chunk arrays."""

import math
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import zarr
from zarr.codecs import BloscCodec, TransposeCodec, ZstdCodec

from railsky.core.hashing import compute_fingerprint
from railsky.skymask.grid import AZIMUTH_DEG, COLUMN_COUNT, ELEVATION_DEG, SkyClass
from railsky.store.run import StoredRun
from railsky.store.schema import (
    FORMAT_VERSION,
    MARKER_ARRAYS,
    RUN_PREFIX,
    Array,
    Arrays,
    ArrayShapes,
    HashedAttributes,
    ProvenanceAttributes,
    get_chunk_array_shapes,
)
from railsky.store.zarr_files import (
    METADATA_FILE,
    DamagedStoreError,
    add_checksum,
    compute_files_checksum,
    read_array_files,
    write_attributes,
)

_MIN_CHUNK_POSITIONS, _MAX_CHUNK_POSITIONS = 128, 512
_BAND_ROWS = 5  # rows of the sky grid that are compressed together
_GRID = {
    "frame": "east/north/up at the camera",
    "cell_deg": 1,
    "azimuth": "cell centres, degrees clockwise from true north",
    "elevation": "cell centres, degrees above the horizon",
    "levels": {sky_class.name.lower(): sky_class.value for sky_class in SkyClass},
}


@dataclass(frozen=True, eq=False)
class RunPlan:
    """All that is stored about a run before its masks are computed."""

    arrays: Arrays
    attrs: HashedAttributes
    provenance: ProvenanceAttributes

    @cached_property
    def group(self) -> str:
        """The name of the run's group: a hash of `attrs` and `arrays`, in their insertion order."""
        return RUN_PREFIX + compute_fingerprint(self.attrs, *self.arrays.values())


def open_or_create_run(path: Path, plan: RunPlan, chunk_positions: int | None) -> StoredRun:
    """Return the run at `path`, created if it is new and repaired if it is damaged.

    `chunk_positions` is the number of positions per chunk, or None for the default. An intact run keeps its own.
    """
    run = StoredRun(path)
    with suppress(DamagedStoreError):
        run.verify_arrays()
        if run.metadata.has_chunk_checksums:
            run.update_attributes(plan.provenance)
            return run
    _create_run(path, plan, chunk_positions or _choose_chunk_positions(len(plan.arrays[Array.DISTANCE_M])))
    return StoredRun(path)


def _choose_chunk_positions(position_count: int) -> int:
    """Split into a multiple of four equal chunks, so that a few workers finish together.

    Large chunks waste less decoding before their first frame, but need more memory and balance the load worse.
    """
    chunk_count = 4 * math.ceil(position_count / (4 * _MAX_CHUNK_POSITIONS))
    return max(math.ceil(position_count / chunk_count), _MIN_CHUNK_POSITIONS)


def _create_run(path: Path, plan: RunPlan, chunk_positions: int) -> None:
    """Create the group atomically or, if it exists, rewrite everything in it except the files of the chunk arrays."""
    arrays = plan.arrays | {Array.ELEVATION_DEG: ELEVATION_DEG, Array.AZIMUTH_DEG: AZIMUTH_DEG}
    shapes, staging = get_chunk_array_shapes(plan.attrs), path.with_name(f".new-{uuid.uuid4().hex[:8]}")
    try:
        _create_arrays(zarr.create_group(staging, zarr_format=3), arrays, shapes, chunk_positions)
        checksums = {
            name: compute_files_checksum(read_array_files(staging / name))
            for name in (*arrays, *shapes, *MARKER_ARRAYS)
        }
        layout = {"format_version": FORMAT_VERSION, "grid": _GRID, "chunk_positions": chunk_positions}
        layout |= {"chunk_arrays": list(shapes), "array_checksums": checksums}
        write_attributes(staging, add_checksum({**plan.attrs, **plan.provenance, **layout}, path.name))
        if not path.exists():
            staging.rename(path)
            return
        for name in arrays:
            shutil.rmtree(path / name, ignore_errors=True)
        (path / METADATA_FILE).unlink(missing_ok=True)
        shutil.copytree(staging, path, dirs_exist_ok=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _create_arrays(group: zarr.Group, arrays: Arrays, shapes: ArrayShapes, chunk_positions: int) -> None:
    position_count = len(arrays[Array.DISTANCE_M])
    for array, values in arrays.items():
        if (values.ndim, values.dtype) != (len(array.dimensions), array.dtype):
            expected = f"{array.dtype} {array.dimensions}"
            raise ValueError(f"array {array} is {values.dtype} {values.shape}, but the schema declares {expected}")
        chunks = (min(max(len(values), 1), 1 << 17), *(max(size, 1) for size in values.shape[1:]))
        codecs = _get_series_codecs(values.ndim)
        group.create_array(array.value, data=values, chunks=chunks, dimension_names=array.dimensions, **codecs)
    for array, shape in shapes.items():
        group.create_array(
            array.value,
            shape=(position_count, *shape),
            dtype=array.dtype,
            fill_value=array.fill_value,
            dimension_names=array.dimensions,
            **_get_chunk_codecs(array, (chunk_positions, *shape)),
        )
    # Uncompressed, because StoredRun reads and writes their files directly.
    chunk_count = math.ceil(position_count / chunk_positions)
    group.create_array(
        "complete", shape=(chunk_count,), chunks=(1,), dtype=bool, dimension_names=["chunk"], compressors=None
    )
    group.create_array(
        "chunk_checksum",
        shape=(chunk_count, len(shapes)),
        chunks=(1, len(shapes)),
        dtype="<u8",
        dimension_names=["chunk", "chunk_array"],
        compressors=None,
    )


def _get_chunk_codecs(array: Array, chunk_shape: tuple[int, ...]) -> dict[str, Any]:
    """Return options that give one file per chunk, with standard Zarr codecs only."""
    if "azimuth" in array.dimensions:
        # Narrow elevation bands in column-major order compress a quarter smaller than whole masks in row-major order.
        bands = {"chunks": (chunk_shape[0], _BAND_ROWS, COLUMN_COUNT), "filters": TransposeCodec(order=(0, 2, 1))}
        return {"shards": chunk_shape, "compressors": ZstdCodec(level=8, checksum=True)} | bands
    if "byte" in array.dimensions:
        return {"chunks": chunk_shape, "compressors": ZstdCodec(level=3, checksum=True)}
    return {"chunks": chunk_shape} | _get_series_codecs(len(chunk_shape))


def _get_series_codecs(dimension_count: int) -> dict[str, Any]:
    """Make the position axis contiguous, because values change slowly along the track."""
    along_track = [TransposeCodec(order=(*range(1, dimension_count), 0))] if dimension_count > 1 else []
    return {"filters": along_track, "compressors": BloscCodec(cname="zstd", clevel=5, shuffle="shuffle")}
