"""The compressions in which GNSS archives publish their files: gzip, Unix compress and Hatanaka."""

import io
import warnings
from pathlib import Path
from typing import Any, override

import ncompress

from railsky.core.errors import InputError
from railsky.core.files import read_bytes
from railsky.readers.gnss.formats import detect_format


class _LimitedBuffer(io.BytesIO):
    """Stops a decompression at `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self.max_bytes = max_bytes

    @override
    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) > self.max_bytes:
            raise ValueError(f"it expands to more than {self.max_bytes // 1_000_000} MB")
        return super().write(data)


def read_gnss_file(path: Path, limit_mb: int) -> bytes:
    """Return the content of `path`, decompressed if its name ends in .gz or .Z, and expanded if it is Compact RINEX."""
    content = read_bytes(path, limit_mb)
    if path.suffix.upper() == ".Z":
        try:
            ncompress.decompress(content, buffer := _LimitedBuffer(limit_mb * 1_000_000))
        except ValueError as error:
            raise InputError(path, f"cannot be decompressed ({error}).", "Copy or compress it again.") from error
        content = buffer.getvalue()
    return _expand_compact_rinex(path, content) if detect_format(content) == "Compact RINEX" else content


def _expand_compact_rinex(path: Path, content: bytes) -> bytes:
    import hatanaka  # slow to import

    try:
        # Its values are differences of those before, so whatever follows a fault that crx2rnx warns of is wrong.
        with warnings.catch_warnings(action="error", category=UserWarning):
            return bytes(hatanaka.crx2rnx(content))
    except (hatanaka.HatanakaException, UserWarning) as error:
        cause = f"is not a valid Compact RINEX file ({' '.join(str(error).split())[:200]})."
        raise InputError(path, cause, "The file is truncated or damaged: copy or compress it again.") from error
