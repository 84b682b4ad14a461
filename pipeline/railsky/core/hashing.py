"""Content hashes, which identify inputs, stored runs and cache entries."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np


def serialize_value(value: object) -> bytes:
    """Return `value` as a Python literal. Stored hashes depend on this text, so it must never change.

    Only None, booleans, numbers, strings, bytes, tuples, lists and dicts are accepted: the text of any other object
    would depend on the name of its class or on a library's version. NumPy scalars are written as Python scalars.
    """
    return repr(_convert_to_builtin(value)).encode()


def _convert_to_builtin(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, dict):
        return {_convert_to_builtin(key): _convert_to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_convert_to_builtin(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    raise TypeError(f"cannot hash a {type(value).__name__}; convert it to built-in values with explicit keys")


def compute_fingerprint(*parts: object) -> str:
    """Return 16 hex digits of SHA-256 over `parts`: arrays, bytes, or values that `serialize_value` accepts."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = np.ascontiguousarray(part).tobytes()
        content = part if isinstance(part, bytes) else serialize_value(part)
        digest.update(len(content).to_bytes(8, "little"))
        digest.update(content)
    return digest.hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class ContentHashable:
    """Base of frozen dataclasses with array fields that compare by content, so that they can be cache keys."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    @cached_property
    def _fingerprint(self) -> str:
        return compute_fingerprint(*(getattr(self, field.name) for field in fields(self)))


def compute_file_fingerprint(path: Path) -> str:
    """Return the first 16 hex digits of the file's SHA-256."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def compute_stream_fingerprint(blocks: Iterable[bytes]) -> str:
    """Return the first 16 hex digits of the SHA-256 of the concatenated `blocks`."""
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()[:16]
