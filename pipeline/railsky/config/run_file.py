"""The schema and reader of run.toml. It imports nothing heavy, so that an invalid file is rejected at once."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from railsky.config.pose import PoseConfig
from railsky.config.run_values import (
    Angle,
    ExistingFile,
    ExistingPath,
    FileList,
    TimeScale,
    Timestamp,
    has_gopro_telemetry,
    parse_timestamp,
    resolve_path,
)
from railsky.config.settings import SettingError, Settings, read_toml, validate_settings
from railsky.core.errors import InputError

RUN_FILE_NAME = "run.toml"

Offset = Annotated[float, Field(ge=-500, le=500)]
LeverArm = tuple[Offset, Offset, Offset]
PanoramicProjection = Literal["equirectangular", "dual-fisheye"]
_MAX_FIELD_OF_VIEW_DEG = 280


def _make_optional(key: str) -> Callable[[dict[str, Any]], None]:
    """Return a JSON schema hook for a required `key` that a validator can infer."""
    return lambda schema: schema["required"].remove(key)


class VideoConfig(Settings, json_schema_extra=_make_optional("time_scale")):
    """One video file or image directory."""

    file: ExistingPath
    """The video, or a directory of time-stamped images."""
    time_scale: TimeScale
    """Whether the camera's clock kept "utc" or "gps" time. They differ by 18 s: 600 m of track at 120 km/h."""
    sync_accuracy_s: Annotated[float, Field(ge=0, le=60)]
    """How well the time of a frame is known against the pose log, in seconds, such as 0.01 for a triggered camera."""
    content: Literal["camera", "sky-mask"] = "camera"
    """ "sky-mask" if the video already is a mask, white for sky."""
    stream: Annotated[int, Field(ge=0)] | None = None
    """Which video stream shows the sky, counted from 0. Required if there are several; of a dual fisheye, the front."""
    frame_times: ExistingFile | None = None
    """A sidecar file with the time of each frame."""
    start: Timestamp | None = Field(default=None, validate_default=True)
    """When the first frame was taken, such as "2020-06-25T10:15:00.000"; local time needs its zone, such as +02:00."""
    clock_drift_ppm: Annotated[float, Field(ge=-100_000, le=100_000)] = 0.0
    """True elapsed time is the stamped time multiplied by 1 + clock_drift_ppm / 1e6."""

    @model_validator(mode="before")
    @classmethod
    def _infer_time_scale(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            return table
        start = parse_timestamp(table.get("start"))
        is_utc = bool(start and start.tzinfo)
        if not table.keys() & {"start", "frame_times", "time_scale"}:
            with suppress(SettingError):  # reported by the field's own validator
                path = resolve_path(table.get("file"), info)
                is_utc = isinstance(path, Path) and has_gopro_telemetry(path)
        return {"time_scale": "utc"} | table if is_utc else table

    @field_validator("start")
    @classmethod
    def _validate_start(cls, start: datetime | None, info: ValidationInfo) -> datetime | None:
        if start is None:
            # `info.data` lacks the keys that failed validation.
            file = info.data.get("file", Path())
            if info.data.get("frame_times", True) is None and not file.is_dir() and not has_gopro_telemetry(file):
                raise SettingError(
                    None,
                    "is missing, so the frames cannot be placed on the track.",
                    'Add the time of the first frame, such as start = "2020-06-25T10:15:00.000", or give frame_times.',
                )
            return None
        if start.tzinfo and info.data.get("time_scale") == "gps":
            raise SettingError(
                None,
                'has a time zone, which implies UTC, but time_scale is "gps". The two differ by 18 s.',
                'Remove the zone if the camera kept GPS time; otherwise set time_scale = "utc".',
            )
        return start.astimezone(UTC).replace(tzinfo=None) if start.tzinfo else start


class Mount(Settings):
    """The camera's rotation from looking straight up with the top of the image forward."""

    yaw_deg: Angle
    """90 points the top of the image to the vehicle's right."""
    pitch_deg: Angle = 0.0
    """Positive in the sense of nose up, which tilts the optical axis backward."""
    roll_deg: Angle = 0.0
    """Positive in the sense of right side down, which tilts the optical axis to the right."""
    mirrored: bool = False
    """The image is flipped left to right."""


class CameraConfig(Settings, json_schema_extra=_make_optional("field_of_view_deg")):
    """The lens model and the camera's mounting."""

    calibration: ExistingFile | None = None
    """The file as the calibration tool saved it."""
    calibration_camera: Annotated[int, Field(ge=0)] = 0
    """Which camera of a file with several, counted from 0."""
    back_calibration: ExistingFile | None = None
    """The calibration of a dual fisheye's second lens, if it is in another file."""
    back_calibration_camera: Annotated[int, Field(ge=0)] | None = None
    """Which camera of the file is a dual fisheye's second lens, if not calibration_camera."""
    projection: Literal["equidistant", "equisolid", "stereographic", "orthographic"] | PanoramicProjection | None = None
    """Instead of a calibration: the projection on the lens's data sheet, or that of a 360-degree video."""
    horizon_levelled: bool = False
    """The 360-degree video was exported with horizon levelling, so the logged roll and pitch do not apply to it."""
    field_of_view_deg: Annotated[float, Field(ge=20, le=_MAX_FIELD_OF_VIEW_DEG)]
    """The full opening angle of the usable image, such as 180."""
    mount: Mount
    """{ yaw_deg = 0, pitch_deg = 0, roll_deg = 0 } looks straight up, with the top of the image forward."""
    vehicle_mask: ExistingFile | None = None
    """An image of the video's size, white where the vehicle's own parts are in view."""
    lever_arm_m: LeverArm = (0.0, 0.0, 0.0)
    """[forward, right, down] from the pose's reference point to the camera."""

    @property
    def is_panoramic(self) -> bool:
        """Whether this is a 360-degree camera, for which `field_of_view_deg` has no meaning."""
        return self.projection in get_args(PanoramicProjection)

    @model_validator(mode="before")
    @classmethod
    def _waive_field_of_view(cls, table: Any) -> Any:
        if not isinstance(table, dict) or table.get("projection") not in get_args(PanoramicProjection):
            return table
        if table.get("field_of_view_deg", 360) != 360:
            raise SettingError("field_of_view_deg", "does not apply to a 360-degree video.", "Remove it.")
        return table | {"field_of_view_deg": _MAX_FIELD_OF_VIEW_DEG}

    @model_validator(mode="after")
    def _reject_inapplicable_keys(self) -> Self:
        is_calibrated_pair = self.projection == "dual-fisheye" and self.calibration
        for key in ("back_calibration", "back_calibration_camera"):
            if getattr(self, key) is not None and not is_calibrated_pair:
                raise SettingError(key, 'needs projection = "dual-fisheye" and calibration.', "Add them, or remove it.")
        if self.horizon_levelled and not self.is_panoramic:
            raise SettingError("horizon_levelled", "is for 360-degree video.", "Record without stabilisation.")
        if self.horizon_levelled and (self.mount.pitch_deg or self.mount.roll_deg):
            fix = "Levelling has removed the camera's tilt: set pitch_deg and roll_deg to 0."
            raise SettingError("mount", "is tilted, but horizon_levelled is true.", fix)
        return self

    @model_validator(mode="after")
    def _require_one_lens_model(self) -> Self:
        if self.calibration is None and self.projection is None:
            raise SettingError(
                "calibration",
                "is missing, so the lens is unknown.",
                'Name the calibration file or, for a lens never calibrated, set projection, such as "equidistant".',
            )
        if self.calibration is not None and self.projection not in (None, "dual-fisheye"):
            raise SettingError("projection", "is for a lens without a calibration.", "Remove one of the two keys.")
        return self


class AntennaTable(Settings):
    """The GNSS antenna of the trains in service. Without this table it is taken to be at the camera."""

    lever_arm_m: LeverArm
    """[forward, right, down] from the pose's reference point to the antenna."""


class OrbitsTable(Settings):
    """Where the satellites were during the run. The rating needs none; the survey-time columns do."""

    files: FileList = ()
    """RINEX navigation, SP3, TLE or OMM files; may be .gz or .Z."""


class ObservationsTable(Settings):
    """What a receiver on the vehicle measured. It can only lower a rating."""

    files: FileList = ()
    """RINEX observation files, or NMEA with GSV sentences; may be Hatanaka-compressed, .gz or .Z."""
    lever_arm_m: LeverArm | None = None
    """[forward, right, down] from the pose's reference point to this receiver's antenna, if not that of [antenna]."""


class ChecksTable(Settings):
    """Checks that are on unless turned off here."""

    alignment: bool = True
    """false takes clock, mount, lens and mask polarity as stated, without checking them; every output then says so."""


class BaseRunFile(Settings):
    """What every kind of run.toml has besides its keys: its location."""

    _path: Path = PrivateAttr(Path(RUN_FILE_NAME))

    @classmethod
    def from_table(cls, table: dict[str, Any], path: Path) -> Self:
        """Validate `table`, the parsed content of the run.toml at `path`."""
        run = validate_settings(cls, table, path)
        run._path = path
        return run

    @property
    def path(self) -> Path:
        """The path of the run.toml."""
        return self._path

    @property
    def name(self) -> str:
        """The name of the run's directory."""
        return self._path.absolute().parent.name


class RunFile(BaseRunFile):
    """A recorded run. Paths are relative to the run.toml, or absolute."""

    simulated: bool = False
    """The run was generated, not recorded; every output then says so."""
    video: Annotated[tuple[VideoConfig, ...], Field(min_length=1)]
    """One [[video]] table for each file, with file, start, time_scale and sync_accuracy_s."""
    camera: CameraConfig
    """A [camera] table with calibration, field_of_view_deg and mount."""
    antenna: AntennaTable | None = None
    pose: PoseConfig
    """A [pose] table with file and time_scale."""
    orbits: OrbitsTable = OrbitsTable()
    observations: ObservationsTable = ObservationsTable()
    checks: ChecksTable = ChecksTable()


def read_run_file(location: Path) -> RunFile:
    """Read and validate a run.toml, given its path or directory, and make its paths absolute.

    All validation errors are raised together as one `InputError`.
    """
    path = find_run_file(location).resolve()
    return RunFile.from_table(read_toml(path), path)


def find_run_file(location: Path) -> Path:
    """Return the run.toml that `location` is or contains."""
    """Return the run.toml that `location` is or contains."""
    if location.is_file() and location.suffix.lower() == ".toml":
        return location
    if not location.is_dir():
        cause = "is not a run.toml." if location.exists() else "does not exist."
        raise InputError(location, cause, "Give the directory of a run, which contains a run.toml.")
    if (location / RUN_FILE_NAME).is_file():
        return location / RUN_FILE_NAME
    for entry in location.iterdir():
        if entry.name.lower() in (RUN_FILE_NAME, f"{RUN_FILE_NAME}.txt"):
            raise InputError(location, f"has {entry.name} but no run.toml.", "Rename it to run.toml.")
    raise InputError(location, "has no run.toml.", "Draft one with: railsky init FOLDER")
