"""The schema of the TOML track file that --track accepts."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo

from railsky.config.settings import SettingError, Settings
from railsky.track.map_matching.candidates import SEARCH_RADIUS_M
from railsky.track.network import MAX_OFFSET_M


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    if not info.context:
        return path
    resolved: Path = info.context["directory"] / str(path).replace("\\", "/")
    if "\0" in str(resolved) or not resolved.is_file():
        raise SettingError(
            None, f'names "{path}", which is not a file.', "Give its path, absolute or relative to the track file."
        )
    return resolved


_File = Annotated[Path, AfterValidator(_resolve_path)]


class Source(Settings):
    """A CSV file, or a layer of a GIS file."""

    file: _File
    layer: str | None = None
    crs: str | None = None
    """Such as "EPSG:25832", for a GIS file that states no coordinate system or the wrong one."""


class Centreline(Source):
    """The tracks. The keys below select columns whose names are not recognised automatically."""

    track_id: str | None = None
    line_id: str | None = None
    speed_kmh: str | None = None
    km_from: str | None = None
    """The kilometre at the first point of each feature."""
    km_to: str | None = None
    one_way: str | None = None
    """The only direction of travel: forward or reverse, or else yes or -1 relative to the digitised direction."""


class TrackFile(Settings):
    """A centreline and its related tables."""

    centreline: Centreline
    kilometre_posts: Source | None = None
    fixed_balises: Source | None = None
    excluded_zones: Source | None = None
    max_offset_m: Annotated[float, Field(gt=0, le=SEARCH_RADIUS_M)] = MAX_OFFSET_M
    """Maximum sustained offset of a run from its track. Raise it only if no track is missing."""
