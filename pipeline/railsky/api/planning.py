"""Functions on a finished survey: reading, inspection, export, evaluation of a balise list and comparison."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import geopandas as gpd
import pandas as pd

from railsky.core.errors import InputError
from railsky.outputs.export.tables import export_survey, write_table
from railsky.outputs.geopackage.io import GEOPACKAGE, read_survey
from railsky.outputs.result import Survey
from railsky.placement.comparison import Comparison, compare_surveys
from railsky.placement.proposals import evaluate_proposals
from railsky.store.root import STORE, Store
from railsky.store.zarr_files import DamagedStoreError
from railsky.track.network import Network

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class ProposalEvaluation:
    """The result of `balises`.

    Attributes:
        balises: The proposed balises, each with a verdict, a reason and the nearest acceptable location.
        breaches: The intervals in which acceptable balises are further apart than the recipe allows.
        files: The paths that both tables were written to.
    """

    balises: gpd.GeoDataFrame
    breaches: pd.DataFrame
    files: tuple[Path, ...]


@dataclass(frozen=True, eq=False)
class Inspection:
    """The result of `inspect`.

    Attributes:
        position: The position's row of the `positions` layer.
        satellites: One row per satellite above the elevation mask at survey time.
        text: The summary that `railsky inspect` prints.
        page: The path of the HTML page.
    """

    position: pd.Series
    satellites: pd.DataFrame
    text: str
    page: Path


def open_survey(directory: str | Path) -> Survey:
    """Read a survey's survey.gpkg.

    Args:
        directory: The output directory of a survey.

    Returns:
        The layers as GeoDataFrames, with the recipe and a record of each run.

    Raises:
        InputError: The file is missing, was edited, or covers other runs than sky.zarr.
    """
    survey, store = read_survey(Path(directory)), Store(Path(directory))
    with suppress(DamagedStoreError):  # the GeoPackage has its own checksums
        manifest = store.read_manifest()
        if manifest and set(manifest.runs.values()) != {run.store_group for run in survey.runs}:
            cause = f"covers other runs than {STORE}: the last survey did not finish writing it."
            raise InputError(survey.directory / GEOPACKAGE, cause, "Run `railsky rate` on its directory.")
    return survey


def open_sky(directory: str | Path, run: str | None = None) -> xr.Dataset:
    """Verify one run in a survey's sky.zarr, and open its masks and poses lazily.

    Args:
        directory: The output directory of a survey.
        run: The run's name. Optional if the survey has only one run.

    Returns:
        The arrays that docs/store.md lists, such as `mask` with dimensions (position, elevation, azimuth).

    Raises:
        InputError: `directory` holds no finished survey, `run` does not name one of its runs, or the run is damaged.
    """
    import xarray as xr

    store = Store(Path(directory))
    runs = store.open_runs(store.require_manifest().runs)
    name = next(iter(runs)) if run is None and len(runs) == 1 else run
    if name not in runs:
        raise InputError(store.path, f"holds the runs {', '.join(runs)}; got run={run!r}.", "Name one of them.")
    stored = runs[name]
    stored.verify_arrays()
    for chunk in sorted(stored.marked_chunks & set(range(len(stored.chunk_rows)))):
        if arrays := stored.list_unusable_arrays(chunk):  # xarray would read them without verification
            raise DamagedStoreError(stored.path, f"has missing or damaged files in chunk {chunk}: {', '.join(arrays)}.")
    sky = xr.open_zarr(store.path, group=stored.path.name, consolidated=False)
    return sky.assign_coords(satellite=stored.attrs["satellites"], statistic=stored.attrs.get("statistics", []))


def inspect(
    directory: str | Path,
    at_m: float | None = None,
    *,
    km: float | str | None = None,
    run: str | None = None,
    track: str | None = None,
    out: str | Path | None = None,
) -> Inspection:
    """Write a page with the evidence for one position: image, mask, satellites and replay.

    Args:
        directory: The output directory of a survey.
        at_m: Metres along `track`, or along the run if `track` is None. The nearest position is used.
        km: The centreline's kilometre, such as 12.45 or "12+450", in place of `at_m`.
        run: The run's name, where several runs could be meant.
        track: The track's id, where several tracks could be meant.
        out: The page's path. Default: `directory`/inspect.html.

    Returns:
        The position, its satellites, a text summary and the page's path. In a gap between positions, `position` is
        not valid and has no metrics, and the text says where the nearest evidence is.

    Raises:
        InputError: The survey cannot be opened, the arguments identify no single location, or `out` is a report.
    """
    from railsky.outputs.report.inspection import (
        build_satellite_table,
        format_inspection,
        get_position,
        write_inspection,
    )
    from railsky.outputs.report.lookup import convert_kilometre, find_location
    from railsky.workflow.evidence import compute_evidence

    survey = open_survey(directory)
    if km is not None and at_m is None:
        track, at_m = convert_kilometre(survey, read_survey_network(survey), km, track)
    elif km is not None or at_m is None:
        raise InputError("inspect", f"needs one location; got at_m={at_m}, km={km}.", "Give either --at or --km.")
    location, page = find_location(survey, at_m, run, track), Path(out or survey.directory / "inspect.html")
    evidence = None if location.position_index is None else next(compute_evidence(survey, [location.position_index]))
    write_inspection(survey, location, evidence, page)
    text = format_inspection(survey, location, evidence)
    return Inspection(get_position(survey, location), build_satellite_table(evidence), text, page)


def read_survey_network(survey: Survey) -> Network | None:
    """Return the stored centreline of `survey`. Raises InputError if the GeoPackage was written for another."""
    store = Store(survey.directory)
    network = store.read_network(store.require_manifest()) if survey.has_centreline else None
    if survey.track_inputs != (network.inputs if network else {}):
        cause = f"was written for another centreline than {STORE} holds."
        raise InputError(survey.directory / GEOPACKAGE, cause, "Run `railsky rate` on its directory.")
    return network


def export(
    directory: str | Path, file_format: str = "csv", *, out: str | Path | None = None, layers: Sequence[str] = ()
) -> list[Path]:
    """Write a survey's layers in another format.

    Args:
        directory: The output directory of a survey.
        file_format: "csv", "geojson" or "kml".
        out: The directory to write to. Default: `directory`/export.
        layers: The names of the layers to write. Default: all that the format supports.

    Returns:
        The paths of the files written.

    Raises:
        InputError: The survey cannot be opened, or the format or a layer is unknown.
    """
    return export_survey(open_survey(directory), file_format, None if out is None else Path(out), layers)


def balises(directory: str | Path, proposed: str | Path, *, out: str | Path | None = None) -> ProposalEvaluation:
    """Evaluate a list of proposed balises against a survey.

    Args:
        directory: The output directory of a survey.
        proposed: A CSV file that locates each balise by track and kilometre, or by coordinates.
        out: The path of the verdicts. Default: `directory`/<stem of `proposed`>-verdicts.csv. The spacing breaches
            are written beside it, to <stem of `out`>-spacing.csv.

    Returns:
        The verdicts, the spacing breaches and the paths of both files.

    Raises:
        InputError: The survey cannot be opened, `proposed` is invalid, or `out` is `proposed` itself.
    """
    survey = open_survey(directory)
    network = read_survey_network(survey)
    verdicts, breaches = evaluate_proposals(Path(proposed), survey.segments, network, survey.recipe)
    path = Path(out or survey.directory / f"{Path(proposed).stem}-verdicts.csv")
    if path.resolve() == Path(proposed).resolve():
        raise InputError(path, "is the list itself, which would be overwritten.", "Give another --out.")
    files = path, path.with_name(f"{path.stem}-spacing.csv")
    write_table(verdicts, files[0], survey)
    write_table(breaches, files[1], survey)
    return ProposalEvaluation(verdicts, breaches, files)


def compare(old: str | Path, new: str | Path, *, out: str | Path | None = None) -> Comparison:
    """Find the track whose rating differs between two surveys. Warns if their recipes differ.

    Args:
        old: The output directory of the earlier survey.
        new: The output directory of the later survey.
        out: A file for the changed intervals. The table of balises is written beside it, with "-balises" appended
            to the stem. Default: nothing is written.

    Returns:
        The changed intervals (`changes`), and the effect on the earlier survey's balises (`balises`).

    Raises:
        InputError: A survey cannot be opened, or `out` has an unsupported format.
    """
    before, after = open_survey(old), open_survey(new)
    tables = ("satellites", "mask", "solution", "segments", "balises")
    if differing := [table for table in tables if getattr(before.recipe, table) != getattr(after.recipe, table)]:
        message = f"The recipes differ in [{'], ['.join(differing)}], so a change need not be a change on the ground."
        warnings.warn(message, stacklevel=2)
    comparison = compare_surveys(before.segments, before.balises, after.segments, after.balise_zones, after.recipe)
    if out is not None:
        path = Path(out)
        write_table(comparison.changes, path, after)
        write_table(comparison.balises, path.with_stem(f"{path.stem}-balises"), after)
    return comparison
