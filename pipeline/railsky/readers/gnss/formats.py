"""Detection of orbit and observation formats from file content."""

import binascii
import gzip
import re
import zlib
from pathlib import Path
from typing import Literal

import ncompress

from railsky.core.errors import InputError

Format = Literal["RINEX navigation", "SP3", "TLE", "OMM", "YUMA", "SEM", "RINEX observation", "Compact RINEX", "NMEA"]

_HEAD_BYTES = 65_536
_SIGNATURES: dict[Format, bytes] = {
    "Compact RINEX": rb"CRINEX VERS",
    "RINEX observation": rb"^.{20}O.{30,45}RINEX VERSION / TYPE",
    "RINEX navigation": rb"^.{20}[NGHELJC].{30,45}RINEX VERSION / TYPE",
    "SP3": rb"^#[a-d ][PV ]\d{4} .*\n##",
    "OMM": rb"(?i)\bMEAN_MOTION\b",
    "TLE": rb"^[ \t]*1 [ \w]{4}\d[A-Z ] .{40,}\s+2 [ \w]{4}\d ",
    "YUMA": rb"(?i)\* *week +\d+ +almanac for PRN",
    # Record count and title; week and time of applicability; PRN, SVN and URA index; eccentricity.
    "SEM": rb"\A\s*\d{1,3}[ \t]+\S[^\n]{0,80}\n\s*\d{1,4}[ \t]+\d{1,6}(?:[ \t]*\n\s*\d{1,3}){3}[ \t]*\n\s*\d?\.\d",
    "NMEA": rb"\$[A-Z]{2}(?:GSV|GGA|RMC|GNS),",
}
ORBIT_FORMATS = ("RINEX navigation", "SP3", "TLE", "OMM", "YUMA", "SEM")
# Frame synchronisation bytes, and the name of the format in RTKLIB's convbin. SBF's is too short to go without its CRC.
_BINARY_LOGS = {
    "u-blox UBX": (rb"\xb5\x62[\x01\x02\x0a\x0d\x10]", "ubx"),
    "NovAtel binary": (rb"\xaa\x44[\x12\x13]", "nov"),
    "RTCM 3": (rb"\xd3[\x00-\x03].[\x3e-\x47]", "rtcm3"),
}
_MIN_FRAME_COUNT = 5


def detect_format(content: bytes) -> Format | None:
    """Return the format whose signature is in the first 64 kB of `content`, or None."""
    head = content[:_HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n").replace(b"\n\n", b"\n")
    return next((name for name, signature in _SIGNATURES.items() if re.search(signature, head, re.MULTILINE)), None)


def detect_file_kind(path: Path) -> Literal["orbits", "observations"] | None:
    """Return the run.toml table that `path` belongs in, or None. An NMEA log needs GSV sentences."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        if path.suffix.upper() == ".Z":
            head = ncompress.decompress(head[: _HEAD_BYTES // 4])
    except OSError, EOFError, ValueError, zlib.error:
        return None
    file_format = detect_format(head)
    if file_format in ORBIT_FORMATS:
        return "orbits"
    has_gsv = file_format == "NMEA" and b"GSV," in head
    return "observations" if file_format in ("RINEX observation", "Compact RINEX") or has_gsv else None


def reject_binary_log(path: Path, content: bytes) -> None:
    """Raise an InputError that names the format if `content` starts a binary receiver log with no NMEA sentences."""
    head = content[:_HEAD_BYTES]
    if detect_format(head):
        return
    matches = [("Septentrio SBF", "sbf")] if _has_sbf_block(head) else []
    for name, (sync_pattern, convbin_name) in _BINARY_LOGS.items():
        sync = re.compile(sync_pattern, re.DOTALL)
        if sync.match(head) or len(sync.findall(head)) >= _MIN_FRAME_COUNT:
            matches.append((name, convbin_name))
    if matches:
        name, convbin_name = matches[0]
        raise InputError(
            path,
            f"is a receiver log in the {name} format, which railsky does not read.",
            f"Convert observations and orbits to RINEX (RTKLIB: convbin -r {convbin_name} -os), "
            "and export positions as NMEA or CSV with the manufacturer's tools.",
        )


def _has_sbf_block(head: bytes) -> bool:
    """An SBF block is "$@", a CRC-16 of the remainder, an id, and a length that is a multiple of 4."""
    for match in re.finditer(rb"\$@(..)..(..)", head, re.DOTALL):
        crc, length = (int.from_bytes(field, "little") for field in match.groups())
        checked_bytes = head[match.start() + 4 : match.start() + length]
        if length >= 8 and length % 4 == 0 and binascii.crc_hqx(checked_bytes, 0) == crc:
            return True
    return head.startswith(b"$@") and b"\0" in head


def create_format_error(path: Path, content: bytes, expected_formats: str) -> InputError:
    """Return the error for a file whose `content` is in none of `expected_formats`."""
    file_format = detect_format(content)
    if file_format:
        table = "orbits" if file_format in ORBIT_FORMATS else "observations"
        fix = f"List it under [{table}], and give {expected_formats} here."
        return InputError(path, f"is in the {file_format} format.", fix)
    if content.startswith((b"\x1f\x8b", b"\x1f\x9d", b"PK\x03\x04", b"BZh")):
        return InputError(path, "is compressed.", "Decompress it. Only .gz and .Z files are read directly.")
    cause = "is in no supported format." if content.strip() else "is empty."
    return InputError(path, cause, f"Give {expected_formats}, as plain text (ASCII or UTF-8).")
