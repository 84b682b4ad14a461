"""The header that RINEX navigation and observation files share."""

from dataclasses import dataclass
from pathlib import Path

from railsky.core.errors import InputError
from railsky.readers.gnss.fixed_width import split_lines


@dataclass(frozen=True)
class RinexFile:
    """The lines of a RINEX file, with the file type and system letters of its first header line."""

    version: int  # 2, 3 or 4
    file_type: str
    system: str
    header: list[bytes]
    body: list[bytes]

    def get_header_values(self, label: str) -> list[str]:
        """Return columns 1 to 60 of the header lines with `label`."""
        return [line[:60].decode("latin-1") for line in self.header if line[60:].strip() == label.encode()]


def split_rinex(path: Path, content: bytes) -> RinexFile:
    """Split `content` into header and body. Raise an InputError for an incomplete header or unknown version."""
    lines = split_lines(content)
    start, end = (
        next((index for index, line in enumerate(lines) if label in line[50:]), None)
        for label in (b"RINEX VERSION / TYPE", b"END OF HEADER")
    )
    if start is None or end is None or end < start:
        raise InputError(path, "has no complete RINEX header.", "It is truncated or damaged: copy or export it again.")
    first_line = lines[start].decode("latin-1")
    version = first_line[:9].strip()
    if version.partition(".")[0] not in ("2", "3", "4"):
        raise InputError(path, f"states RINEX version {version!r}.", "Export it as RINEX 2, 3 or 4.")
    return RinexFile(int(version[0]), first_line[20], first_line[40], lines[start:end], lines[end + 1 :])
