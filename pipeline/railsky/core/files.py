"""Size-limited file reading and atomic file writing."""

import gzip
import os
import uuid
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from importlib import resources
from pathlib import Path
from typing import BinaryIO

from railsky.core.errors import InputError

PACKAGE_DIRECTORY = Path(str(resources.files("railsky")))


def read_blocks(path: Path, limit_mb: int, block_bytes: int = 1 << 24) -> Generator[bytes]:
    """Yield the content of `path` in blocks, decompressed if its suffix is .gz.

    Raises an InputError if the file is unreadable or, compressed or decompressed, larger than `limit_mb`.
    """
    size_error = InputError(path, f"is larger than {limit_mb} MB.", "Check that it is the right file, or split it.")
    try:
        if path.stat().st_size > limit_mb * 1_000_000:
            raise size_error
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            byte_count = 0
            while block := stream.read(block_bytes):
                if (byte_count := byte_count + len(block)) > limit_mb * 1_000_000:
                    raise size_error
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(path, f"is not a valid gzip file ({error}).", "Copy or compress it again.") from error
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror}).", "Check the path and its permissions.") from error


def read_head(path: Path, limit_mb: int, size: int = 1 << 16) -> bytes:
    """Return the first `size` bytes of `path` for format detection. See `read_blocks`."""
    with closing(read_blocks(path, limit_mb, size)) as blocks:
        return next(blocks, b"")


def read_bytes(path: Path, limit_mb: int) -> bytes:
    """Return the content of `path`. See `read_blocks`."""
    return b"".join(read_blocks(path, limit_mb))


def read_text(path: Path, limit_mb: int) -> str:
    """Return the content of `path` as UTF-8 text without a BOM, replacing invalid bytes. See `read_blocks`."""
    return read_bytes(path, limit_mb).decode("utf-8-sig", errors="replace")


def read_at_offset(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    """Read `byte_count` bytes from `offset`. Unlike `os.pread`, this moves the file position and exists on Windows."""
    file.seek(offset)
    return file.read(byte_count)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the `with` block succeeds."""
    temporary_path = path.with_name(f".{path.stem}-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as stream:
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
