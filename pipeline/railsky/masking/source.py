"""The protocol through which a survey obtains sky masks, from imagery or geodata."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from railsky.core.arrays import IntArray
from railsky.core.resources import WorkerResources
from railsky.store.run_creation import RunPlan
from railsky.store.schema import Arrays
from railsky.trajectory.run_path import RunPath


class MaskChunk(Protocol):
    """The inputs for the masks of some positions. It is pickled to a worker, so it must be small."""

    def compute_masks(self, resources: WorkerResources) -> Arrays:
        """Return one row per position of each array that `get_chunk_array_shapes` lists for the run.

        These are the masks, and their quality flags or the image statistics that flags are derived from. The result
        must not depend on how positions are grouped into chunks, thumbnails aside.
        """


class MaskSource(Protocol):
    """A validated run, which yields sky masks with quality flags for any chunk of its positions."""

    @property
    def plan(self) -> RunPlan:
        """The run's positions, and all else that is stored before a mask is computed."""

    @property
    def path(self) -> RunPath:
        """The path that `plan` stores."""

    @property
    def worker_files(self) -> Sequence[Path]:
        """The files that every worker must be able to read."""

    def prepare_chunk(self, rows: IntArray) -> MaskChunk:
        """Return the inputs for the positions `rows`, which ascend, are not empty and lie in one chunk of the store."""
