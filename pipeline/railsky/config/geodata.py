"""The schema and reader of a run.toml that has `[geodata]` in place of a video."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from railsky.config.pose import PoseConfig
from railsky.config.run_file import (
    BaseRunFile,
    ObservationsTable,
    OrbitsTable,
    RunFile,
    find_run_file,
    read_run_file,
)
from railsky.config.run_values import Date, ExistingFile
from railsky.config.settings import SettingError, Settings, read_toml
from railsky.core.errors import InputError

type SourceKind = Literal["point-cloud", "dsm", "dtm", "canopy-height", "buildings"]


def _resolve_pattern(value: Any, info: ValidationInfo) -> Any:
    return info.context["directory"] / value.replace("\\", "/") if isinstance(value, str) and info.context else value


class SourceConfig(Settings):
    """One data set, in one file or in many tiles."""

    file: Annotated[Path, BeforeValidator(_resolve_pattern)]
    """A file, or a pattern such as "tiles/*.laz"."""
    kind: SourceKind
    """One of "point-cloud", "dsm", "dtm", "canopy-height" and "buildings"."""
    crs: str | None = None
    """Such as "EPSG:2154". Only where the file states none."""
    height_unit: Literal["m", "ft", "us-ft"] | None = None
    """Only where the file states none. The default is the unit of the horizontal coordinates."""
    height_offset_m: float | None = Field(None, ge=-500, le=500)
    """Added to this source's heights to bring them to the datum of the others."""
    height_column: str | None = None
    """For footprints: the attribute that holds each building's height."""
    height_reference: Literal["absolute", "ground"] | None = None
    """For footprints: whether `height_column` is the roof's elevation or its height above the ground."""
    planned: bool = False
    """For buildings: structures that are not built yet. They block, but do not count as data coverage."""

    @model_validator(mode="after")
    def _check_building_keys(self) -> Self:
        for key in ("height_column", "height_reference", "planned"):
            if getattr(self, key) and self.kind != "buildings":
                raise SettingError(key, f'is for kind = "buildings", but kind is "{self.kind}".', "Remove it.")
        return self


class RouteConfig(Settings):
    """The track to rate, at every metre."""

    file: ExistingFile
    """Lines, in any format that --track takes. Z is the rail's height; without it the height is derived."""


class GeodataConfig(Settings):
    """Heights of the surroundings, in place of a video."""

    date: Date
    """When the data was captured."""
    antenna_height_m: float = Field(ge=0, le=10)
    """Above the rail; with [pose], above the pose's height."""
    source: tuple[SourceConfig, ...] = Field(min_length=1)
    """One [[geodata.source]] table for each data set, with file and kind."""
    height_offset_m: float | None = Field(None, ge=-500, le=500)
    """Added to the heights of the route or the pose to bring them to the sources' datum."""
    rail_height: Literal["given", "terrain"] = "given"
    """With "terrain", the heights of the route or the pose are ignored and the rail's height is derived."""
    max_gradient_percent: float = Field(4.0, gt=0, le=30)
    """The steepest gradient of the line, which limits a derived rail height."""


class GeodataRunFile(BaseRunFile):
    """A run from geodata. Paths are relative to the run.toml, or absolute."""

    simulated: bool = False
    """The data was generated, not measured; every output then says so."""
    geodata: GeodataConfig
    """A [geodata] table with date, antenna_height_m and at least one [[geodata.source]]."""
    route: RouteConfig | None = None
    pose: PoseConfig | None = None
    """Gives the positions in place of [route]."""
    orbits: OrbitsTable = OrbitsTable()
    observations: ObservationsTable = ObservationsTable()

    @model_validator(mode="after")
    def _check_positions(self) -> Self:
        if not self.route and not self.pose:
            raise SettingError("route", "is missing, so the run has no positions.", "Add [route] file, or a [pose].")
        if self.orbits.files and not self.pose:
            raise SettingError("orbits", "needs the times of a [pose]; a route has none.", "Remove [orbits].")
        if self.observations.files and not self.orbits.files:
            raise SettingError("observations", "needs [pose] and [orbits] files.", "Add them, or remove it.")
        return self


type AnyRunFile = RunFile | GeodataRunFile


def read_any_run_file(location: Path) -> AnyRunFile:
    """Read a run.toml as `read_run_file` does, whether it names videos or geodata."""
    path = find_run_file(location).resolve()
    table = read_toml(path)
    if not table.keys() & {"geodata", "route"}:
        return read_run_file(path)
    if "video" in table:
        fix = "Put each in a run of its own, and survey both with --track."
        raise InputError(path, "has both [[video]] and [geodata] or [route].", fix)
    return GeodataRunFile.from_table(table, path)
