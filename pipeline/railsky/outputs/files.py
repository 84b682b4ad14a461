"""Atomic writing of output files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyogrio.errors import DataLayerError, DataSourceError

from railsky.core.errors import InputError
from railsky.core.files import write_atomically

REPORT = "report.html"


@contextmanager
def write_output_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. Create its directory; raise InputError on I/O errors."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            yield temporary_path
    except (OSError, DataSourceError, DataLayerError) as error:
        raise InputError(
            path,
            f"cannot be written ({getattr(error, 'strerror', None) or error}).",
            "Check the directory's permissions and free space, and close the file in other programs.",
        ) from error
