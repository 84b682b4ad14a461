"""The finished survey and the evidence that the outputs receive. docs/outputs.md describes the columns."""

from dataclasses import dataclass, field
from pathlib import Path

import geopandas as gpd

from railsky.config.recipe import Recipe
from railsky.core.arrays import BoolArray, ByteArray, FloatArray
from railsky.core.diagnostics import Finding
from railsky.outputs.layers import CLEARANCE, MAP_LAYERS, Layer


@dataclass(frozen=True)
class RunRecord:
    """The provenance of one run of a survey."""

    name: str
    simulated: bool
    start_utc: str  # ISO 8601
    end_utc: str
    store_group: str
    inputs: dict[str, str]  # file name to fingerprint
    model: dict[str, str]  # name, fingerprint, terms; empty for a sky-mask video
    edge_margin_deg: float  # the recipe's, widened for this run
    frames_used: int
    frames_rejected: dict[str, int]  # by reason
    findings: tuple[Finding, ...]
    failed_chunks: tuple[str, ...] = ()  # one sentence each
    signal: dict[str, float] = field(default_factory=dict)  # camera against receiver; empty without observations


@dataclass(frozen=True, eq=False)
class Survey:
    """The layers of survey.gpkg, with the recipe and the runs that produced them."""

    directory: Path
    recipe: Recipe
    runs: tuple[RunRecord, ...]
    positions: gpd.GeoDataFrame
    segments: gpd.GeoDataFrame
    balise_zones: gpd.GeoDataFrame
    balises: gpd.GeoDataFrame
    open_sky_availability: float  # of this recipe, at the worst bearing
    track_inputs: dict[str, str]  # file name to fingerprint; empty without a centreline
    findings: tuple[Finding, ...] = ()  # about the survey as a whole, such as track matching
    physical_only_count: int | None = None  # physical balises in a plan without virtual ones; None in older files
    clearance: gpd.GeoDataFrame | None = None  # only after `railsky clearance`

    @property
    def has_centreline(self) -> bool:
        return bool(self.track_inputs)

    @property
    def map_layers(self) -> tuple[Layer, ...]:
        """The definitions of the layers with geometry that the survey has. Each is the attribute of its name."""
        return MAP_LAYERS if self.clearance is None else (*MAP_LAYERS, CLEARANCE)

    @property
    def simulated(self) -> bool:
        return any(run.simulated for run in self.runs)


@dataclass(frozen=True, eq=False)
class SatelliteDirections:
    """The satellites above the elevation mask at a frame's time; empty without orbit files."""

    names: tuple[str, ...]
    directions_enu: FloatArray  # (satellite, 3)
    los: BoolArray


@dataclass(frozen=True, eq=False)
class EvidenceImage:
    """A camera frame, with the mask and the satellites at its own time."""

    jpeg: bytes
    pixel_directions_enu: FloatArray  # (height, width, 3); NaN where the camera sees nothing
    sky_classes: ByteArray  # the mask before clean-up, on the sky grid
    satellites: SatelliteDirections
    satellites_px: FloatArray  # (satellite, 2) as x, y; NaN outside the lens


@dataclass(frozen=True, eq=False)
class Evidence:
    """The mask, satellites, replay result and camera frame of one position."""

    sky_classes: ByteArray  # the mask before clean-up, on the sky grid
    usable: BoolArray  # the same grid after clean-up, margin and elevation mask
    satellites: SatelliteDirections
    replay_enu: FloatArray  # (epoch, replayed satellite, 3), including those below the horizon
    epoch_passes: BoolArray  # (epoch,), 600 s apart
    image: EvidenceImage | None  # the nearest stored image
    image_offset_m: float  # the image's run distance minus the position's
