"""Verification of a run that was stored without checksums, as far as its content allows.

The group's name is a hash of its planned arrays and most attributes. Every chunk file was written even when it held
only fill values, so a missing one is a loss. Masks and images have Zstandard checksums; other chunks have a length.
"""

from pathlib import Path
from typing import Any, cast

import numpy as np

from railsky.core.hashing import compute_fingerprint
from railsky.store.schema import RUN_PREFIX, RunAttributes, RunMetadata, get_chunk_array_shapes
from railsky.store.zarr_files import (
    METADATA_FILE,
    ArrayFiles,
    DamagedStoreError,
    compute_files_checksum,
    open_in_memory,
    read_array_files,
    translate_read_errors,
)

# The stored names of such a run, in the order in which they were hashed.
_HASHED_ATTRIBUTES = (
    *("simulated", "satellites", "statistics", "has_vehicle_mask", "has_tilt", "antenna_offset_m", "segmentation"),
    *("constellation", "observations"),
)
_HASHED_ARRAYS = (
    *("time_gps_s", "distance_m", "lat_deg", "lon_deg", "height_m", "bearing_deg", "speed_m_s", "reach_m"),
    *("pass_index", "camera_from_enu", "facing_known", "pose_flaws", "is_mask", "has_orbits", "look_key"),
    *("path_distance_m", "path_lat_deg", "path_lon_deg", "path_time_gps_s", "path_pass_index", "path_trusted"),
    "picture_rays",
)
_OBSERVATION_ARRAYS = ("epoch_gps_s", "cn0_dbhz")
_UNHASHED_ATTRIBUTES = ("name", "source", "footage", "inputs", "model", "findings", "chunk_positions")


def verify_unchecksummed_run(path: Path, attrs: dict[str, Any]) -> RunMetadata:
    """Verify the run at `path` against its group name, and return checksums of the files that passed."""
    with translate_read_errors(path):
        if missing := [name for name in _UNHASHED_ATTRIBUTES if name not in attrs]:
            raise KeyError(*missing)
        hashed = {name: attrs[name] for name in _HASHED_ATTRIBUTES}
        names: tuple[str, ...] = _HASHED_ARRAYS
        if observations := attrs["observations"]:  # JSON turned the hashed tuples into lists
            spans = tuple(map(tuple, observations["spans_gps_s"]))
            hashed["observations"] = {"satellites": tuple(observations["satellites"]), "spans_gps_s": spans}
            names += _OBSERVATION_ARRAYS
        checksums, arrays = {}, []
        for name in names:
            with translate_read_errors(path / name):
                files = read_array_files(path / name)
                checksums[name] = compute_files_checksum(files)
                arrays.append(decode_unchecksummed_files(files, slice(None)))
        if path.name != RUN_PREFIX + compute_fingerprint(hashed, *arrays):
            cause = "is damaged: its arrays and attributes do not match the hash in its name."
            raise DamagedStoreError(path, cause)

        shapes = get_chunk_array_shapes(cast(RunAttributes, attrs))
        for spec, shape in shapes.items():
            files = {METADATA_FILE: (path / spec / METADATA_FILE).read_bytes()}
            array = open_in_memory(files)[0]
            actual = array.shape, (array.shards or array.chunks)[0], array.dtype
            expected = (len(arrays[0]), *shape), attrs["chunk_positions"], spec.dtype
            if actual != expected or not np.array_equal(array.fill_value, spec.fill_value, equal_nan=True):
                cause = f"is damaged: its shape, chunk size, type and fill value are not {*expected, spec.fill_value}."
                raise DamagedStoreError(path / spec, cause)
            checksums[spec] = compute_files_checksum(files)
    return RunMetadata(cast(RunAttributes, attrs), checksums, tuple(shapes), has_chunk_checksums=False)


def decode_unchecksummed_files(files: ArrayFiles, rows: slice) -> np.ndarray:
    """Decode `rows` of an array, and raise an exception if one of its `files` is truncated or fails a codec's check."""
    is_blosc = b'"blosc"' in files[METADATA_FILE]
    for key, content in files.items():
        # Blosc trusts the length in its header, and would read past the end of a truncated buffer.
        if not content or (
            is_blosc and key != METADATA_FILE and int.from_bytes(content[12:16], "little") != len(content)
        ):
            raise ValueError(f"{key} is truncated")
    return np.asarray(open_in_memory(files)[0][rows])
