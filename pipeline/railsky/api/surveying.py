"""`survey`, `rate` and `clearance`. Slow imports are deferred until the run files and the recipe are validated."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from railsky.config.geodata import AnyRunFile, read_any_run_file
from railsky.config.run_file import RunFile
from railsky.core.errors import ErrorCollector, InputError
from railsky.execution.runner import Runner, SerialRunner

if TYPE_CHECKING:
    import geopandas as gpd

    from railsky.config.recipe import Recipe
    from railsky.outputs.result import Survey
    from railsky.store.root import Store

_MIN_CLUSTER_POSITIONS = 40_000  # fewer are rated in less time than a local cluster takes to start
# Local workers import these while the command still validates its input.
_MASK_MODULES = ("railsky.masking.imagery.extraction", "railsky.workflow.mask_tasks")
_RATING_MODULES = ("railsky.workflow.rating_tasks", "railsky.workflow.worker_setup")


def survey(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    recipe: str | Path | None = None,
    model: str | Path | None = None,
    track: str | Path | None = None,
    review: str | Path | None = None,
    add: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: str | Path | None = None,
    chunk_positions: int | None = None,
) -> Survey:
    """Rate the track that runs cover, and write survey.gpkg, report.html and sky.zarr.

    An interrupted survey resumes, and masks that `out` already holds are not computed again. Of `workers`, `scheduler`
    and `cluster`, give at most one.

    Args:
        runs: One or more runs, each a directory with a run.toml, or that file.
        out: The output directory. Default: outputs/<name of the first run>.
        recipe: The name of a bundled recipe, or a TOML file. Default: "default", or with `add` the current outputs'.
        model: A sky model file, in place of the recipe's.
        track: A centreline file, along which all runs are pooled. Default: none, or with `add` the stored one.
        review: A review file, which replaces the one that `out` holds.
        add: Keep the runs that `out` already covers. A corrected run replaces its earlier version.
        workers: The number of local CPU workers; 0 works in this process. Default: one per core.
        scheduler: The address of a running Dask scheduler, as tcp://HOST:PORT.
        cluster: A cluster recipe, from which SLURM jobs are submitted.
        chunk_positions: The number of positions per task. Default: 128 to 512, by the run's length.

    Returns:
        The layers as GeoDataFrames, with the recipe and a record of each run. A chunk that fails on every attempt
        raises no exception: its track is unknown, and the run's `failed_chunks` lists it.

    Raises:
        InputError: An argument or input file is invalid, a check rejects a run, `out` is locked by another command,
            or the cluster is unusable.
    """
    run_files, errors = list[AnyRunFile](), ErrorCollector()
    for run in [runs] if isinstance(runs, str | Path) else runs:
        with errors.collect():
            run_files.append(read_any_run_file(Path(run)))
    with errors.collect():
        loaded_recipe = _load_optional_recipe(recipe)
    errors.raise_if_errors()
    if not run_files:
        raise InputError("runs", "is empty.", "Give at least one directory with a run.toml.")
    if chunk_positions is not None and chunk_positions < 1:
        raise InputError("chunk_positions", f"is {chunk_positions}.", "Give 1 or more, or omit it.")

    directory = Path("outputs", run_files[0].name) if out is None else Path(out)
    videos = [video for run in run_files if isinstance(run, RunFile) for video in run.video]
    use_gpus = any(video.content == "camera" for video in videos)
    with _start_runner(workers, scheduler, cluster, directory, _MASK_MODULES + _RATING_MODULES, use_gpus) as runner:
        from railsky.workflow.survey import SurveyRequest, run_survey

        track_path, review_path = (None if path is None else Path(path) for path in (track, review))
        request = SurveyRequest(
            run_files, loaded_recipe, model, track_path, add, chunk_positions, workers or None, review_path
        )
        return run_survey(request, directory, runner)


def rate(
    directory: str | Path,
    *,
    recipe: str | Path | None = None,
    track: str | Path | None = None,
    review: str | Path | None = None,
    out: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: str | Path | None = None,
) -> Survey:
    """Rate a survey again from its sky.zarr, and rewrite survey.gpkg and report.html. No file of a run is read.

    Args:
        directory: The output directory of a survey.
        recipe: The name of a bundled recipe, or a TOML file. Default: the recipe of the last `survey`.
        track: A centreline file, which replaces the stored one.
        review: A review file, which replaces the stored one.
        out: Another directory for the result and a copy of the masks. `directory` then stays unchanged.
        workers: As for `survey`, except that fewer than 40,000 positions are rated in this process by default.
        scheduler: As for `survey`.
        cluster: As for `survey`. No GPU jobs are submitted.

    Returns:
        The new layers, as `survey` returns them.

    Raises:
        InputError: `directory` holds no finished survey, is locked or is damaged; or the recipe is invalid, would
            change the segmentation, or needs orbits that a run lacks; or `track` or `review` is invalid or
            matches nothing.
    """
    loaded_recipe = _load_optional_recipe(recipe)
    from railsky.store.root import Store

    store = Store(Path(directory))
    target = store if out is None or Path(out).resolve() == store.directory.resolve() else Store(Path(out))
    target.require_supported_version()
    with _start_rating_runner(store, workers, scheduler, cluster) as runner:
        from railsky.workflow.survey import rerate_survey

        track_path, review_path = (None if path is None else Path(path) for path in (track, review))
        return rerate_survey(store, target, loaded_recipe, track_path, review_path, runner)


def clearance(
    directory: str | Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: str | Path | None = None,
) -> gpd.GeoDataFrame:
    """Find where clearing obstacles would make track suitable, and add that to survey.gpkg and report.html.

    Args:
        directory: The output directory of a survey.
        workers: As for `rate`.
        scheduler: As for `rate`.
        cluster: As for `rate`.

    Returns:
        The `clearance` layer: the side, range and elevation angle to clear, ranked by physical balises saved.

    Raises:
        InputError: `directory` holds no finished survey, or is locked, edited or damaged.
    """
    from railsky.api.planning import open_survey, read_survey_network
    from railsky.store.root import Store
    from railsky.workflow.clearance import add_clearance

    store = Store(Path(directory))
    with _start_rating_runner(store, workers, scheduler, cluster) as runner, store.lock():
        opened = open_survey(store.directory)
        layer = add_clearance(opened, store, read_survey_network(opened), runner).clearance
    assert layer is not None
    return layer


def _start_rating_runner(
    store: Store, workers: int | None, scheduler: str | None, cluster: str | Path | None
) -> AbstractContextManager[Runner]:
    position_count = sum(run.position_count for run in store.open_runs(store.require_manifest().runs).values())
    if workers is None and not (scheduler or cluster) and position_count < _MIN_CLUSTER_POSITIONS:
        workers = 0
    return _start_runner(workers, scheduler, cluster, store.directory, _RATING_MODULES, use_gpus=False)


def _load_optional_recipe(name_or_file: str | Path | None) -> Recipe | None:
    if name_or_file is None:
        return None
    from railsky.config.recipe import load_recipe

    return load_recipe(name_or_file)


def _start_runner(
    workers: int | None,
    scheduler: str | None,
    cluster: str | Path | None,
    directory: Path,
    modules: Sequence[str],
    use_gpus: bool,
) -> AbstractContextManager[Runner]:
    options = {"workers": workers, "scheduler": scheduler or None, "cluster": cluster or None}
    if len(given := [f"{name}={value}" for name, value in options.items() if value is not None]) > 1:
        cause = f"are mutually exclusive; got {', '.join(given)}."
        raise InputError("workers, scheduler and cluster", cause, "Give only one of them.")
    if workers is not None and workers < 0:
        raise InputError("workers", f"is {workers}.", "Give 0 or more, or omit it for one per core.")
    if workers == 0:
        return nullcontext(SerialRunner())
    from railsky.config.cluster import read_cluster_file

    settings = read_cluster_file(cluster) if cluster else None
    from railsky.execution import clusters, slurm

    if settings:
        settings = settings if use_gpus else settings.model_copy(update={"gpu": None})
        return slurm.start_slurm_cluster(settings, directory / "logs")
    if scheduler:
        return clusters.connect_to_scheduler(scheduler)
    return clusters.start_local_cluster(workers, use_gpus, modules)
