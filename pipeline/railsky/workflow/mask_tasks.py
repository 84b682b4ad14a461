"""Mask tasks: each completes one chunk of a stored run, from its `MaskSource` and from masks already stored."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from railsky.core.arrays import IntArray
from railsky.core.resources import WorkerResources
from railsky.masking.source import MaskChunk, MaskSource
from railsky.store.run import StoredRun
from railsky.store.schema import Array, Arrays, ChunkChecksums, allocate_chunk_arrays, get_chunk_array_shapes
from railsky.store.zarr_files import DamagedStoreError


@dataclass(frozen=True, eq=False)
class StoredMasks:
    """The `rows` of another run that were computed from identical inputs."""

    run: StoredRun
    rows: IntArray

    def compute_masks(self, resources: WorkerResources) -> Arrays:
        """Read the rows, as a `MaskChunk` would compute them."""
        return {array: self.run.read(array, self.rows) for array in self.run.metadata.chunk_arrays}


@dataclass(frozen=True, eq=False)
class MaskTask:
    """The inputs for one chunk of `run`."""

    run: StoredRun
    chunk: int
    parts: tuple[tuple[IntArray, MaskChunk], ...]  # each with the rows of the chunk that it fills


def write_chunk_masks(task: MaskTask, resources: WorkerResources) -> ChunkChecksums:
    """Compute and store the masks of one chunk, and return the checksums of the files written."""
    if len(task.parts) == 1:  # avoids a second copy of the arrays
        return task.run.write_chunk(task.chunk, task.parts[0][1].compute_masks(resources))
    row_count = sum(len(rows) for rows, _ in task.parts)
    arrays = allocate_chunk_arrays(get_chunk_array_shapes(task.run.attrs), row_count)
    for rows, part in task.parts:
        for array, values in part.compute_masks(resources).items():
            arrays[array][rows] = values
    return task.run.write_chunk(task.chunk, arrays)


def build_mask_tasks(
    source: MaskSource, run: StoredRun, chunks: Iterable[int], other_runs: list[StoredRun]
) -> Iterator[MaskTask]:
    """Yield a task for each of `chunks`, which reuses what `other_runs` hold."""
    run_indices, stored_rows = _find_stored_masks(run, other_runs)
    for chunk in chunks:
        rows = np.r_[run.chunk_rows[chunk]]
        parts: list[tuple[IntArray, MaskChunk]] = []
        for index in np.unique(run_indices[rows]):
            part_rows = np.flatnonzero(run_indices[rows] == index)
            if index < 0:
                parts.append((part_rows, source.prepare_chunk(rows[part_rows])))
            else:
                other, other_rows = other_runs[index], stored_rows[rows[part_rows]]
                other_chunks = np.unique(other_rows // other.attrs["chunk_positions"]).tolist()
                parts.append((part_rows, StoredMasks(other.select_chunks(other_chunks), other_rows)))
        yield MaskTask(run.select_chunks([]), chunk, tuple(parts))


def _find_stored_masks(run: StoredRun, other_runs: list[StoredRun]) -> tuple[IntArray, IntArray]:
    """Return for each position the index of a run with the same `look_key` (-1 for none), and its row there."""
    run_indices, stored_rows = np.full(run.position_count, -1), np.zeros(run.position_count, int)
    keys = run.read_optional(Array.MASK_KEY)
    for index, other in enumerate(other_runs):
        with suppress(DamagedStoreError):  # its masks are computed again
            if keys is None or not other.has(Array.MASK_KEY):
                continue
            _, rows, other_rows = np.intersect1d(keys, other.read(Array.MASK_KEY), return_indices=True)
            if len(rows):
                other.verify_arrays()
                is_intact = other.find_complete_positions()[other_rows]
                run_indices[rows[is_intact]], stored_rows[rows[is_intact]] = index, other_rows[is_intact]
    return run_indices, stored_rows
