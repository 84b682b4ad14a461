"""A video's packet table and codec parameters, and the content hashes derived from them."""

import hashlib
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from railsky.camera.orientation import Orientation
from railsky.core.arrays import IntArray
from railsky.core.hashing import serialize_value

# One row per coded frame, in decode order.
PACKET = np.dtype(
    [
        ("offset", "<i8"),  # of the payload in the file
        ("size", "<i4"),
        ("crc", "<u4"),
        ("timestamp", "<i8"),  # increases in presentation order
        ("frame_index", "<i4"),  # -1 for a frame that is decoded but never displayed
        ("is_keyframe", "?"),  # decoding can start here
        ("is_reference", "?"),  # later frames may be predicted from it
        ("is_corrupt", "?"),  # truncated, malformed, or following a lost reference frame
    ]
)
Packets = NDArray[np.void]


@dataclass(frozen=True)
class CodecParameters:
    """The parameters that configure a decoder without access to the container."""

    codec: str
    stored_size_px: tuple[int, int]
    orientation: Orientation
    extradata: bytes = b""
    reorder_depth: int = 0
    colorspace: int = 2  # FFmpeg enum values; both defaults mean unspecified
    color_range: int = 0
    pixel_format: str | None = None


def find_group_starts(packets: Packets) -> IntArray:
    """Return the index of the packet at which decoding must start for each packet, shape (packet,).

    In an open group of pictures, the frames displayed before the keyframe belong to the previous group.
    """
    keyframes = np.union1d(np.flatnonzero(packets["is_keyframe"]), [0])
    group = np.searchsorted(keyframes, np.arange(len(packets)), "right") - 1
    is_leading = packets["timestamp"] < packets["timestamp"][keyframes[group]]
    return keyframes[np.maximum(group - is_leading, 0)]


# Stored hashes depend on this text, so it must not follow a rename. Append a new parameter only where it has a
# non-default value, so that other videos keep their hash.
_HASHED_PARAMETERS = (
    b"Coding(codec=%b, stored_size_px=%b, orientation=Orientation(swap=%b, flip_x=%b, flip_y=%b), extradata=%b, "
    b"reorder_depth=%b, colour_matrix=%b, colour_range=%b, pixel_format=%b)"
)


def _serialize_parameters(parameters: CodecParameters) -> bytes:
    orientation = parameters.orientation
    geometry = parameters.stored_size_px, orientation.swap, orientation.flip_x, orientation.flip_y
    color = parameters.colorspace, parameters.color_range, parameters.pixel_format
    values = parameters.codec, *geometry, parameters.extradata, parameters.reorder_depth, *color
    return _HASHED_PARAMETERS % tuple(map(serialize_value, values))


def compute_content_keys(packets: Packets, parameters: CodecParameters) -> NDArray[np.uint64]:
    """Hash each packet's index within its group of pictures and all packets of that group, shape (packet,)."""
    starts = find_group_starts(packets)
    members = np.argsort(starts, kind="stable")
    content = np.stack([packets["size"], packets["crc"], packets["is_corrupt"]], axis=1).astype("<u4")
    parameter_digest = hashlib.blake2b(_serialize_parameters(parameters), digest_size=8)
    keys = np.empty(len(packets), np.uint64)
    for first, end in pairwise([0, *np.flatnonzero(np.diff(starts[members])) + 1, len(packets)]):
        digest = parameter_digest.copy()
        digest.update(content[starts[members[first]] : members[end - 1] + 1].tobytes())
        keys[members[first:end]] = int.from_bytes(digest.digest())
    return keys + (np.arange(len(packets)) - starts).astype(np.uint64)
