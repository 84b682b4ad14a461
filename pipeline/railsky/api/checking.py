"""`init` and `check`: preparing a run for a survey."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

from railsky.config.geodata import GeodataRunFile, read_any_run_file
from railsky.config.recipe import load_recipe, replace_model
from railsky.core.diagnostics import Finding
from railsky.core.errors import ErrorCollector, InputError


@dataclass(frozen=True)
class Check:
    """The result of `check`.

    Attributes:
        problems: The errors for which `survey` would reject the run.
        findings: The results of the checks that did not reject it.
        picture: The path of check.png, or None if the run has no video or its files could not be read.
    """

    problems: tuple[InputError, ...]
    findings: tuple[Finding, ...] = ()
    picture: Path | None = None


def init(folder: str | Path) -> Path:
    """Draft a run.toml from the video, calibration, pose and orbit files in a directory.

    Args:
        folder: The run's directory.

    Returns:
        The path of the draft, which marks the values that must be filled in.

    Raises:
        InputError: `folder` is not a directory, or already has a run.toml.
    """
    from railsky.readers.run.draft import draft_run_file

    return draft_run_file(Path(folder))


@overload
def check(
    run: str | Path,
    out: str | Path | None = None,
    *,
    recipe: str | Path = ...,
    model: str | Path | None = None,
    track: str | Path | None = None,
) -> Check: ...
@overload
def check(
    run: list[str] | list[Path],
    out: str | Path | None = None,
    *,
    recipe: str | Path = ...,
    model: str | Path | None = None,
    track: str | Path | None = None,
) -> list[Check]: ...
def check(
    run: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    recipe: str | Path = "default",
    model: str | Path | None = None,
    track: str | Path | None = None,
) -> Check | list[Check]:
    """Validate a run as `survey` does, and draw its mask and geometry over some of its frames.

    Args:
        run: A run's directory, or its run.toml, or a list of them.
        out: The directory for check.png. Default: outputs/<run name>. For a list, the parent of a directory per run.
        recipe: The name of a bundled recipe, or a TOML file.
        model: A sky model file, in place of the recipe's.
        track: A centreline file, which the run must lie near.

    Returns:
        The errors and findings; for a list, those of each run. Invalid input is listed in `problems`, and raises no
        exception.
    """
    if isinstance(run, str | os.PathLike):
        return _check_run(Path(run), out, recipe, model, track)
    checks, name_counts = [], Counter[str]()
    for path in map(Path, run):
        name = (path.absolute().parent if path.is_file() else path.absolute()).name
        name_counts[name] += 1
        directory = Path(out or "outputs", name if name_counts[name] == 1 else f"{name}-{name_counts[name]}")
        checks.append(_check_run(path, directory, recipe, model, track))
    return checks


def _check_run(
    run: Path, out: str | Path | None, recipe: str | Path, model: str | Path | None, track: str | Path | None
) -> Check:
    errors, findings, image_path = ErrorCollector(), tuple[Finding, ...](), None
    with errors.collect():
        run_file, settings = read_any_run_file(run), load_recipe(recipe)
        from railsky.workflow.check import check_geodata_run, check_run

        track_path = None if track is None else Path(track)
        if isinstance(run_file, GeodataRunFile):
            findings = check_geodata_run(run_file, settings, track_path, errors)
            return Check(tuple(errors.errors), findings)
        path = (Path("outputs", run_file.name) if out is None else Path(out)) / "check.png"
        settings = settings if model is None else replace_model(settings, model)
        findings, image_path = check_run(run_file, settings, track_path, path, errors), path
    return Check(tuple(errors.errors), findings, image_path)
