"""`validate`. Slow imports are deferred until the run file and the recipe have been validated."""

from pathlib import Path
from typing import TYPE_CHECKING

from railsky.api.surveying import survey
from railsky.config.receiver_run import ReceiverRunFile, read_receiver_run_file

if TYPE_CHECKING:
    from railsky.outputs.validation.result import Validation


def validate(
    run: str | Path,
    out: str | Path | None = None,
    *,
    recipe: str | Path | None = None,
    model: str | Path | None = None,
    workers: int | None = None,
) -> Validation:
    """Check the rating's error model against a receiver's ranges along the known trajectory.

    Writes epochs.csv, by_elevation.csv, summary.json and validation.html. A run that has a source of sky masks is
    surveyed into the subdirectory `survey` first, to tell line-of-sight from reflected signals.

    Args:
        run: A directory with a run.toml, or that file. It needs only [pose], [orbits] and [observations].
        out: The output directory. Default: outputs/<name of the run>/validation.
        recipe: The name of a bundled recipe, or a TOML file. Default: "default".
        model: As for `survey`, for a run with masks.
        workers: Likewise.

    Returns:
        The epochs as a GeoDataFrame, the errors by elevation, and the measured `multipath_factor`.

    Raises:
        InputError: A file is invalid or has no usable ranges, or the ranges do not belong to the trajectory.
    """
    from railsky.config.recipe import load_recipe

    run_file, loaded_recipe = read_receiver_run_file(Path(run)), load_recipe(recipe or "default")
    directory = Path("outputs", run_file.name, "validation") if out is None else Path(out)
    from railsky.workflow.ranges import read_run_ranges, read_survey_sightlines, validate_ranges

    measured, sightlines = read_run_ranges(run_file), None
    if not isinstance(run_file, ReceiverRunFile):
        surveyed = survey(run_file.path, directory / "survey", recipe=recipe, model=model, workers=workers)
        sightlines = read_survey_sightlines(surveyed, measured.residuals)
    return validate_ranges(run_file, measured, sightlines, loaded_recipe, directory)
