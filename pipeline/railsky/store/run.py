"""One run's group in sky.zarr. Every read is verified.

A damaged attribute or planned array raises `DamagedStoreError`. A chunk that is missing or damaged is incomplete: it
reads as fill values, which mean "no evidence".
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from railsky.core.arrays import BoolArray, IntArray
from railsky.core.hashing import compute_fingerprint
from railsky.store.schema import (
    MARKER_ARRAYS,
    Array,
    Arrays,
    ChunkChecksums,
    RunAttributes,
    RunMetadata,
)
from railsky.store.unchecksummed_runs import decode_unchecksummed_files, verify_unchecksummed_run
from railsky.store.zarr_files import (
    CHECKSUM_KEY,
    METADATA_FILE,
    ArrayFiles,
    DamagedStoreError,
    add_checksum,
    compute_files_checksum,
    has_valid_checksum,
    open_in_memory,
    read_array_files,
    read_attributes,
    translate_read_errors,
    write_attributes,
    write_file,
)


class StoredRun:
    """The run whose group is at `path`. Caches its verification results; send workers `select_chunks` copies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._verified: dict[tuple[int, Array], int | None] = {}  # checksum by chunk and array; None if unusable

    @cached_property
    def metadata(self) -> RunMetadata:
        """The verified attributes, and the checksums of the arrays."""
        attrs = read_attributes(self.path)
        if CHECKSUM_KEY not in attrs:
            return verify_unchecksummed_run(self.path, attrs)
        if not has_valid_checksum(attrs, self.path.name):
            raise DamagedStoreError(self.path / METADATA_FILE, "is damaged: its attributes fail their checksum.")
        checksums, chunk_arrays = attrs["array_checksums"], tuple(map(Array, attrs["chunk_arrays"]))
        return RunMetadata(cast(RunAttributes, attrs), checksums, chunk_arrays, has_chunk_checksums=True)

    @property
    def attrs(self) -> RunAttributes:
        """The verified attributes."""
        return self.metadata.attrs

    def update_attributes(self, attrs: Mapping[str, Any]) -> None:
        """Add or replace attributes of a run that has checksums."""
        write_attributes(self.path, add_checksum({**self.attrs, **attrs}, self.path.name))
        del self.metadata

    def has(self, name: Array) -> bool:
        """Return whether the array `name` was stored, even if its files have been lost since."""
        return name in self.metadata.array_checksums

    def verify_arrays(self) -> None:
        """Raise `DamagedStoreError` unless the attributes, planned arrays and all array metadata are intact."""
        for name in self.metadata.array_checksums:
            self._read_verified_files(name)

    def read(self, name: Array, rows: slice | IntArray = slice(None)) -> np.ndarray:
        """Return `rows` of the array `name`, along its first dimension."""
        files = self._read_verified_files(name)
        if name not in self.metadata.chunk_arrays:
            return np.asarray(open_in_memory(files)[0][:])[rows]
        if isinstance(rows, slice):
            return self._read_chunk_rows(name, files, rows)
        # Zarr reads a slice many times faster than a list of rows.
        array, chunk_indices = open_in_memory(files)[0], rows // self.attrs["chunk_positions"]
        values = np.empty((len(rows), *array.shape[1:]), array.dtype)
        for chunk in np.unique(chunk_indices):
            selected = rows[chunk_indices == chunk]
            first, last = int(selected.min()), int(selected.max())
            values[chunk_indices == chunk] = self._read_chunk_rows(name, files, slice(first, last + 1))[
                selected - first
            ]
        return values

    def read_optional(self, name: Array, rows: slice | IntArray = slice(None)) -> np.ndarray | None:
        """Like `read`, but return None if this run was stored without the array."""
        return self.read(name, rows) if self.has(name) else None

    @cached_property
    def position_count(self) -> int:
        """The length of the `position` dimension."""
        return int(json.loads(self._read_verified_files(Array.MASK)[METADATA_FILE])["shape"][0])

    @cached_property
    def chunk_rows(self) -> list[slice]:
        """The positions of each chunk."""
        size, count = self.attrs["chunk_positions"], self.position_count
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def list_unusable_arrays(self, chunk: int) -> list[Array]:
        """Return the arrays whose file for `chunk` is missing or damaged; all of them if it was never completed."""
        return [name for name in self.metadata.chunk_arrays if self._verify_chunk_file(chunk, name) is None]

    def find_complete_chunks(self) -> BoolArray:
        """Return for each chunk whether it was completed and all its files are intact."""
        return np.array([not self.list_unusable_arrays(chunk) for chunk in range(len(self.chunk_rows))])

    def find_complete_positions(self) -> BoolArray:
        """Return for each position whether its chunk is complete."""
        return np.repeat(self.find_complete_chunks(), self.attrs["chunk_positions"])[: self.position_count]

    @cached_property
    def marked_chunks(self) -> frozenset[int]:
        """The chunks with a completion marker. Listed, because NFS caches the failed lookup of a name."""
        with suppress(FileNotFoundError):
            return frozenset(int(path.name) for path in (self.path / "complete/c").iterdir() if path.name.isdecimal())
        return frozenset()

    def record_chunk(self, chunk: int, checksums: ChunkChecksums | None) -> None:
        """Trust a task's result over the completion marker: the `checksums` that it wrote, or None if it failed."""
        self._verified |= {(chunk, name): checksums[name] if checksums else None for name in self.metadata.chunk_arrays}

    def select_chunks(self, chunks: Iterable[int]) -> StoredRun:
        """Return a small copy for a task, which requires of `chunks` exactly what this process has verified."""
        copy, names = StoredRun(self.path), self.metadata.chunk_arrays
        copy.metadata, copy.position_count = self.metadata, self.position_count
        for chunk in chunks:
            is_complete = not self.list_unusable_arrays(chunk)
            copy._verified |= {(chunk, name): self._verified[chunk, name] if is_complete else None for name in names}
        return copy

    def write_chunk(self, chunk: int, arrays: Arrays) -> ChunkChecksums:
        """Write `chunk` and return its checksums. Idempotent: files are replaced atomically, and the marker is last."""
        checksums = {}
        for name in self.metadata.chunk_arrays:
            array, buffers = open_in_memory(self._read_verified_files(name))
            array[self.chunk_rows[chunk]] = arrays[name]
            key = _get_chunk_key(chunk, name)
            content = buffers[key].to_bytes()
            write_file(self.path / name / key, content)
            checksums[name] = self._compute_checksum(chunk, name, content)
        write_file(self.path / f"chunk_checksum/c/{chunk}/0", np.array(list(checksums.values()), "<u8").tobytes())
        write_file(self.path / f"complete/c/{chunk}", b"\x01")
        self.record_chunk(chunk, checksums)
        return checksums

    def _read_verified_files(self, name: str) -> ArrayFiles:
        """Return all files of a planned array, or only the metadata of a chunk array."""
        directory, expected = self.path / name, self.metadata.array_checksums[name]
        with translate_read_errors(directory):
            if name in (*self.metadata.chunk_arrays, *MARKER_ARRAYS):
                files = {METADATA_FILE: (directory / METADATA_FILE).read_bytes()}
            else:
                files = read_array_files(directory)
        if compute_files_checksum(files) != expected:
            raise DamagedStoreError(directory, "is damaged: a file of this array is missing or fails its checksum.")
        return files

    def _read_chunk_rows(self, name: Array, metadata_files: ArrayFiles, rows: slice) -> np.ndarray:
        (start, stop, _), size = rows.indices(self.position_count), self.attrs["chunk_positions"]
        files = dict(metadata_files)
        for chunk in range(start // size, -(-stop // size)):
            if (expected := self._verify_chunk_file(chunk, name)) is None:
                continue
            key = _get_chunk_key(chunk, name)
            with translate_read_errors(self.path / name / key):
                files[key] = _read_expected_file(self.path / name, key)
            if self._compute_checksum(chunk, name, files[key]) != expected:
                raise DamagedStoreError(self.path / name / key, "is damaged: it fails its checksum.")
        return np.asarray(open_in_memory(files)[0][rows])

    def _verify_chunk_file(self, chunk: int, name: Array) -> int | None:
        """Return the checksum of the file of `chunk` in the array `name`, or None if that file is unusable."""
        if (chunk, name) not in self._verified:
            self._verified[chunk, name] = None
            if chunk in self.marked_chunks:
                metadata = self.metadata
                with suppress(DamagedStoreError), translate_read_errors(self.path):
                    key = _get_chunk_key(chunk, name)
                    content = (self.path / name / key).read_bytes()
                    checksum = self._compute_checksum(chunk, name, content)
                    if metadata.has_chunk_checksums:
                        recorded = np.frombuffer((self.path / f"chunk_checksum/c/{chunk}/0").read_bytes(), "<u8")
                        if int(recorded[metadata.chunk_arrays.index(name)]) != checksum:
                            return None
                    else:
                        files = self._read_verified_files(name) | {key: content}
                        decode_unchecksummed_files(files, self.chunk_rows[chunk])
                    self._verified[chunk, name] = checksum
        return self._verified[chunk, name]

    def _compute_checksum(self, chunk: int, name: Array, content: bytes) -> int:
        """Include the file's location, so that a valid file of another run, array or chunk fails too."""
        return int(compute_fingerprint(self.path.name, str(name), chunk, self.attrs["chunk_positions"], content), 16)


def _read_expected_file(directory: Path, key: str) -> bytes:
    """Read a file that another host may just have written. Listing a directory refreshes its NFS lookup cache."""
    try:
        return (directory / key).read_bytes()
    except FileNotFoundError:
        for parent in reversed(Path(key).parents):
            list((directory / parent).iterdir())
        return (directory / key).read_bytes()


def _get_chunk_key(chunk: int, name: Array) -> str:
    return f"c/{chunk}" + "/0" * (len(name.dimensions) - 1)
