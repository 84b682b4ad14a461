"""Specification of a simulated run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from railsky.simulation.shading import Weather

FeatureKind = Literal[
    "cutting",
    "buildings",
    "trees",
    "noise barrier",
    "canopy",
    "overbridge",
    "footbridge",
    "truss bridge",
    "tunnel",
    "catenary",
    "random",
]


@dataclass(frozen=True)
class Feature:
    """Scenery along an interval of the track. `options` are keyword arguments of its builder."""

    kind: FeatureKind
    from_m: float
    to_m: float
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class MotionProfile:
    """The track's curvature and the train's speed. Both tables are interpolated linearly."""

    speeds: tuple[tuple[float, float], ...] = ((0, 18), (6, 24), (12, 20))
    """Rows of time (s) and speed (m/s, negative in reverse). The video ends at the last row."""
    curves: tuple[tuple[float, float], ...] = ((0, 0), (40, 9), (90, 9), (170, -9), (230, -9), (270, 0))
    """Rows of distance (m) and curvature (degrees to the right per 100 m), which also determines the cant."""
    start_m: float = 0.0
    bearing_deg: float = 30.0
    """The track's bearing at 0 m."""
    lat_deg: float = 50.0
    lon_deg: float = 10.0
    start_utc: str = "2024-06-18T09:30:00"


@dataclass(frozen=True)
class Rig:
    """The camera's intrinsics, mount and frame rate."""

    size_px: tuple[int, int] = (448, 400)
    frames_per_s: float = 25.0
    field_of_view_deg: float = 180.0
    distortion: float = -0.02
    """The first coefficient of OpenCV's fisheye model: 0 is equidistant, and -0.04 about equisolid."""
    mount_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Yaw, pitch and roll."""
    height_m: float = 4.2
    content: Literal["camera", "sky-mask"] = "camera"
    sync_accuracy_s: float = 0.02


@dataclass(frozen=True)
class DoubleTrack:
    """Two parallel tracks. The train starts on track 1, and takes a crossover to track 2 on its right."""

    crossover_m: tuple[float, float]
    line_speeds_kmh: tuple[float, float, float]
    """Of track 1, the crossover and track 2."""
    line_id: str = "7"
    start_km: float = 12.0
    """The kilometre label at 0 m."""
    spacing_m: float = 4.2


@dataclass(frozen=True)
class RangeErrors:
    """The errors of a dual-frequency receiver, which follow the rating's error model."""

    multipath_factor: float = 3.0
    correlation_time_s: float = 1.0
    """Of the multipath, a first-order Gauss-Markov process."""
    sigma_ura_m: float = 1.0
    """Of one constant orbit and clock error per satellite."""
    clock_offset_s: float = 0.003
    reflections: tuple[tuple[str, float, float, float], ...] = ()
    """Satellite, start and end along the line, and the extra path length in metres."""


@dataclass(frozen=True)
class RunSpec:
    """The scenery, motion, camera and faults of a run."""

    scenery: tuple[Feature, ...] = ()
    journey: MotionProfile = MotionProfile()
    rig: Rig = Rig()
    weather: Weather = "cloudy"
    snow: bool = False
    seed: int = 0
    lost_s: tuple[float, float] | None = None
    """The frames between these times are missing from the video."""
    observations: bool = False
    ranges: RangeErrors | None = None
    """Adds pseudoranges and carrier phases to the observations."""
    jammed_m: tuple[float, float] | None = None
    """The track interval in which the observations show interference."""
    centreline: bool = False
    """Also write track.geojson."""
    double_track: DoubleTrack | None = None
    """The layout in track.geojson. By default it has one track."""
    truth_stride: int = 1
    """truth.csv has a row for every frame whose index is a multiple of this."""
