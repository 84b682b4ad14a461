"""The stored names and types of a run in sky.zarr. No stored name is derived from a class or field name."""

from enum import StrEnum
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from railsky.config.recipe import SegmentationSettings
from railsky.core.quality_flags import QualityFlag
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT, SkyClass

FORMAT_VERSION = 1
RUN_PREFIX = "run-"
MAX_THUMBNAIL_BYTES = 16_384
MARKER_ARRAYS = ("chunk_checksum", "complete")  # written after a chunk's arrays, in this order


class Array(StrEnum):
    """The arrays of a run. A member's value is its stored name.

    Planned arrays are written when the run's group is created. Chunk arrays are written by mask tasks, and have a
    `fill_value` that means "no evidence".
    """

    dtype: np.dtype
    dimensions: tuple[str, ...]
    fill_value: float

    def __new__(cls, name: str, dtype: str = "float64", dimensions: str = "position", fill_value: float = 0) -> Self:
        member = str.__new__(cls, name)
        member._value_, member.dtype = name, np.dtype(dtype)
        member.dimensions, member.fill_value = tuple(dimensions.split()), fill_value
        return member

    # Planned arrays of every run.
    TIME_GPS_S = "time_gps_s", "float64"  # NaN if the run has no times
    DISTANCE_M = "distance_m", "float64"
    LAT_DEG = "lat_deg", "float64"
    LON_DEG = "lon_deg", "float64"
    HEIGHT_M = "height_m", "float32"
    BEARING_DEG = "bearing_deg", "float32"
    SPEED_M_S = "speed_m_s", "float32"
    REACH_M = "reach_m", "float32"
    PASS_INDEX = "pass_index", "int32"
    FACING_KNOWN = "facing_known", "bool"
    POSE_FLAGS = "pose_flaws", "uint16"
    HAS_ORBITS = "has_orbits", "bool"
    PATH_DISTANCE_M = "path_distance_m", "float64", "metre"
    PATH_LAT_DEG = "path_lat_deg", "float64", "metre"
    PATH_LON_DEG = "path_lon_deg", "float64", "metre"
    PATH_TIME_GPS_S = "path_time_gps_s", "float64", "metre"
    PATH_PASS_INDEX = "path_pass_index", "int64", "metre"
    PATH_TRUSTED = "path_trusted", "bool", "metre"
    PATH_SIGMA_M = "path_sigma_m", "float64", "metre"
    ELEVATION_DEG = "elevation", "float64", "elevation"
    AZIMUTH_DEG = "azimuth", "float64", "azimuth"
    # Of a run whose masks other runs may reuse.
    MASK_KEY = "look_key", "uint64"
    # Of a run with a camera.
    CLOCK_ERROR_MIN_S = "clock_error_min_s", "float32"
    CLOCK_ERROR_MAX_S = "clock_error_max_s", "float32"
    VIDEO_INDEX = "video_index", "int32"
    IS_MASK_VIDEO = "is_mask", "bool"
    CAMERA_FROM_ENU = "camera_from_enu", "float32", "position camera_axis enu_axis"
    THUMBNAIL_RAYS = "picture_rays", "float16", "picture_y picture_x camera_axis"
    # Of a run with observations.
    EPOCH_GPS_S = "epoch_gps_s", "float64", "epoch"
    CN0_DBHZ = "cn0_dbhz", "float32", "epoch tracked_satellite"
    # Of a run with pseudoranges.
    RANGE_TIME_GPS_S = "range_time_gps_s", "float64", "range_epoch"
    RANGE_LAT_DEG = "range_lat_deg", "float64", "range_epoch"
    RANGE_LON_DEG = "range_lon_deg", "float64", "range_epoch"
    RANGE_BEARING_DEG = "range_bearing_deg", "float32", "range_epoch"
    RANGE_NOISE_AMPLIFICATION = "range_noise_amplification", "float32", "range_satellite"
    RANGE_AZIMUTH_DEG = "range_azimuth_deg", "float32", "range_epoch range_satellite"
    RANGE_ELEVATION_DEG = "range_elevation_deg", "float32", "range_epoch range_satellite"
    RANGE_RESIDUAL_M = "range_residual_m", "float32", "range_epoch range_satellite"
    RANGE_IONOSPHERE_M = "range_ionosphere_m", "float32", "range_epoch range_satellite"
    CODE_MINUS_CARRIER_M = "code_minus_carrier_m", "float32", "range_epoch range_satellite"
    CARRIER_ARC_INDEX = "carrier_arc_index", "int32", "range_epoch range_satellite"

    # Chunk arrays; see `get_chunk_array_shapes`.
    MASK = "mask", "uint8", "position elevation azimuth", SkyClass.NOT_SEEN.value
    BEHIND_VEHICLE = "behind_vehicle", "bool", "position elevation azimuth", False
    SATELLITE_AZIMUTH_DEG = "satellite_azimuth_deg", "float32", "position satellite", np.nan
    SATELLITE_ELEVATION_DEG = "satellite_elevation_deg", "float32", "position satellite", np.nan
    SATELLITE_SKY_PROBABILITY = "satellite_sky_probability", "float32", "position satellite", np.nan
    IMAGE_STATISTICS = "picture_statistics", "float16", "position statistic", np.nan
    IS_FRAME_DAMAGED = "damaged", "bool", "position", False
    THUMBNAIL_SKY_CELLS = "picture_sky_cells", "int16", "position", -1
    THUMBNAIL_JPEG = "picture_jpeg", "uint8", "position byte", 0
    MASK_FLAGS = "mask_flags", "uint16", "position", QualityFlag.NOT_PROCESSED.value


SATELLITE_ARRAYS = (Array.SATELLITE_AZIMUTH_DEG, Array.SATELLITE_ELEVATION_DEG, Array.SATELLITE_SKY_PROBABILITY)
_IMAGE_ARRAYS = (Array.IMAGE_STATISTICS, Array.IS_FRAME_DAMAGED, Array.THUMBNAIL_SKY_CELLS, Array.THUMBNAIL_JPEG)

Arrays = dict[Array, np.ndarray]
ArrayShapes = dict[Array, tuple[int, ...]]  # without the `position` dimension
ChunkChecksums = dict[Array, int]  # of one chunk's file in each array


class HashedAttributes(TypedDict):
    """The attributes that ratings depend on. The optional ones need a camera, and older runs lack some of them."""

    simulated: bool
    satellites: list[str]
    statistics: NotRequired[list[str]]
    has_vehicle_mask: NotRequired[bool]
    has_tilt: bool
    alignment: NotRequired[dict[str, Any]]
    attitude_error_deg: NotRequired[float]
    antenna_offset_m: float
    segmentation: NotRequired[dict[str, str | float]]
    constellation: dict[str, list[Any]] | None
    observations: dict[str, Any] | None  # satellites and spans_gps_s
    ranges: NotRequired[dict[str, Any]]  # satellites and reference_sigma_m
    geodata: NotRequired[dict[str, str]]  # date and fingerprint; only in a run from geodata


class ProvenanceAttributes(TypedDict):
    """The attributes that may change without changing the group's name."""

    name: str
    source: str  # path of the run file
    footage: list[str]  # fingerprints of the videos
    inputs: dict[str, str]  # fingerprint by file name
    model: dict[str, str]  # name, fingerprint and terms; empty if no model was used
    findings: list[dict[str, str]]
    has_antenna: NotRequired[bool]


class RunAttributes(HashedAttributes, ProvenanceAttributes):
    """All attributes of a run's group."""

    format_version: int
    grid: dict[str, Any]
    chunk_positions: int
    failures: NotRequired[dict[str, str]]  # error message by chunk index
    chunk_arrays: NotRequired[list[str]]
    array_checksums: NotRequired[dict[str, str]]
    checksum: NotRequired[str]


class RunMetadata(NamedTuple):
    """A run's verified attributes, and the checksums that its arrays are verified against."""

    attrs: RunAttributes
    array_checksums: dict[str, str]  # of a planned array's files, or of a chunk array's zarr.json
    chunk_arrays: tuple[Array, ...]
    has_chunk_checksums: bool  # false for a run that was stored before checksums existed


def get_chunk_array_shapes(attrs: HashedAttributes) -> ArrayShapes:
    """Return the chunk arrays of a run with the attributes `attrs`, and their shapes per position.

    A run with images stores their statistics, because its quality flags depend on neighbouring chunks. Any other run
    stores the flags themselves.
    """
    sizes = {"elevation": ROW_COUNT, "azimuth": COLUMN_COUNT, "byte": MAX_THUMBNAIL_BYTES}
    sizes |= {"satellite": len(attrs["satellites"]), "statistic": len(attrs.get("statistics", ()))}
    arrays = [Array.MASK, Array.BEHIND_VEHICLE] if attrs.get("has_vehicle_mask") else [Array.MASK]
    arrays += SATELLITE_ARRAYS if sizes["satellite"] else ()
    arrays += _IMAGE_ARRAYS if sizes["statistic"] else (Array.MASK_FLAGS,)
    return {array: tuple(sizes[dimension] for dimension in array.dimensions[1:]) for array in arrays}


def allocate_chunk_arrays(shapes: ArrayShapes, row_count: int) -> Arrays:
    """Return `row_count` rows of fill values for each array in `shapes`."""
    return {array: np.full((row_count, *shape), array.fill_value, array.dtype) for array, shape in shapes.items()}


def serialize_segmentation(settings: SegmentationSettings) -> dict[str, str | float]:
    """Return the settings that masks depend on, the model aside. `look_key` depends on these keys and their order."""
    return {
        "engine": settings.engine,
        "refinement": settings.refinement,
        "sky_from": settings.sky_from,
        "doubtful_from": settings.doubtful_from,
    }
