"""Zarr arrays and groups as files in memory, so that the bytes that are decoded are the bytes that were verified.

Zarr itself reads a missing chunk file as the fill value, without an error.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zarr
from zarr.buffer.cpu import Buffer
from zarr.storage import MemoryStore

from railsky.core.errors import InputError
from railsky.core.files import write_atomically
from railsky.core.hashing import compute_fingerprint

METADATA_FILE = "zarr.json"
CHECKSUM_KEY = "checksum"

ArrayFiles = dict[str, bytes]  # by key: "zarr.json", "c/0/0"


class DamagedStoreError(InputError):
    """A file in sky.zarr is missing, truncated or altered."""

    def __init__(self, source: Path | str, cause: str, fix: str | None = None) -> None:
        repair = "Run `railsky survey` on its runs again, which repairs it and keeps intact masks, or restore a backup."
        super().__init__(source, cause, fix or repair)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise `DamagedStoreError` for any failure to read or decode `path`. Each codec has its own exception types."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise DamagedStoreError(path, f"is missing or damaged ({type(error).__name__}: {error}).") from error


def read_array_files(directory: Path) -> ArrayFiles:
    """Return the metadata and chunk files of the array in `directory`. Other files, such as .DS_Store, are ignored."""
    paths = [parent / name for parent, _, names in (directory / "c").walk() for name in names if name.isdecimal()]
    paths = [directory / METADATA_FILE, *sorted(paths, key=lambda path: path.parts)]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def compute_files_checksum(files: ArrayFiles) -> str:
    """Return a hash of the keys and contents of `files`."""
    return compute_fingerprint(*(part for item in files.items() for part in item))


def open_in_memory(files: ArrayFiles) -> tuple[zarr.Array, dict[str, Any]]:
    """Return the array that `files` encode, and the buffers by key that back it. Empty chunks are written too."""
    buffers: dict[str, Any] = {key: Buffer.from_bytes(content) for key, content in files.items()}
    array = zarr.open_array(MemoryStore(buffers), mode="r+", zarr_format=3)
    return array.with_config({"write_empty_chunks": True}), buffers


def write_file(path: Path, content: bytes) -> None:
    """Create or replace `path` atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_attributes(group: Path) -> dict[str, Any]:
    """Return the unverified attributes of the Zarr group at `group`."""
    with translate_read_errors(group / METADATA_FILE):
        return dict(json.loads((group / METADATA_FILE).read_bytes())["attributes"])


def write_attributes(group: Path, attrs: Mapping[str, Any]) -> None:
    """Create the Zarr group at `group`, or replace its attributes atomically."""
    metadata = {"attributes": attrs, "zarr_format": 3, "node_type": "group"}
    write_file(group / METADATA_FILE, json.dumps(metadata, indent=2).encode())


def add_checksum(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return `values` as JSON stores them, with a checksum over them and the `name` that they are stored under."""
    content = json.loads(json.dumps({key: value for key, value in values.items() if key != CHECKSUM_KEY}))
    return {**content, CHECKSUM_KEY: compute_fingerprint(name, json.dumps(content, sort_keys=True))}


def has_valid_checksum(values: Mapping[str, Any], name: str) -> bool:
    """Return whether `values` is an unaltered result of `add_checksum` with the same `name`."""
    return bool(values.get(CHECKSUM_KEY) == add_checksum(values, name)[CHECKSUM_KEY])
