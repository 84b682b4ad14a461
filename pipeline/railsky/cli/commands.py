"""Argument parsing. Each command calls its function in `railsky`, and `terminal` formats the result."""

import atexit
import gc
import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import railsky
from railsky.cli import terminal

app = typer.Typer(
    help="Tells a railway where GNSS is good enough for a virtual balise.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Directory = Annotated[Path, Argument(metavar="DIR", help="The output directory of a survey.")]
RunDirectory = Annotated[Path, Argument(metavar="DIR", help="The directory of a run.")]
Recipe = Annotated[str | None, Option(metavar="NAME_OR_FILE", help="default, strict, real, ... or a TOML file.")]
Model = Annotated[str | None, Option(metavar="FILE", help="A trained sky model, in place of the shipped one.")]
Track = Annotated[Path | None, Option(metavar="FILE", help="Centrelines: a GIS file, OpenStreetMap or a track TOML.")]
Review = Annotated[Path | None, Option(metavar="FILE", help="A CSV of set ratings, rejected frames and tracks used.")]
Workers = Annotated[int | None, Option(metavar="N", help="Local workers; one per core by default, 0 for no cluster.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A running Dask scheduler, as tcp://HOST:PORT.")]
Cluster = Annotated[str | None, Option(metavar="FILE", help="A cluster recipe such as recipes/slurm.toml.")]
Crf = Annotated[bool, Option("--crf", help="Refine with the dense CRF.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"railsky {railsky.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def survey(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Directories that hold a run.toml.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default outputs/<run name>.")] = None,
    recipe: Recipe = None,
    model: Model = None,
    track: Track = None,
    review: Review = None,
    add: Annotated[bool, Option("--add", help="Keep the runs that DIR already holds.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Rate the track that recorded runs cover."""
    result = railsky.survey(
        runs,
        out,
        recipe=recipe,
        model=model,
        track=track,
        review=review,
        add=add,
        workers=workers,
        scheduler=scheduler,
        cluster=cluster,
    )
    raise typer.Exit(terminal.show_survey(result))


@app.command()
def rate(
    directory: Directory,
    recipe: Recipe = None,
    track: Track = None,
    review: Review = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a variant there, and leave the survey as it is.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Cluster = None,
) -> None:
    """Rate a survey again, without its video."""
    result = railsky.rate(
        directory,
        recipe=recipe,
        track=track,
        review=review,
        out=out,
        workers=workers,
        scheduler=scheduler,
        cluster=cluster,
    )
    raise typer.Exit(terminal.show_survey(result))


@app.command()
def clearance(
    directory: Directory, workers: Workers = None, scheduler: Scheduler = None, cluster: Cluster = None
) -> None:
    """Rank the obstacles to cut back by the physical balises that it saves."""
    layer = railsky.clearance(directory, workers=workers, scheduler=scheduler, cluster=cluster)
    terminal.show_clearance(layer, directory)


@app.command()
def validate(
    run: Annotated[Path, Argument(metavar="RUN", help="A directory that holds a run.toml.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default outputs/<run name>/validation.")] = None,
    recipe: Recipe = None,
    model: Model = None,
    workers: Workers = None,
) -> None:
    """Check the error model against a receiver's ranges."""
    terminal.show_validation(railsky.validate(run, out, recipe=recipe, model=model, workers=workers))


@app.command()
def init(directory: RunDirectory) -> None:
    """Draft a run.toml from the files in a directory."""
    print(f"Drafted {railsky.init(directory)}. Fill in what it marks, then run `railsky check` on the directory.")


@app.command()
def check(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Directories that hold a run.toml.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="For check.png; by default outputs/<run name>.")] = None,
    recipe: Recipe = None,
    model: Model = None,
    track: Track = None,
) -> None:
    """Validate runs without surveying them, and list every problem."""
    recipe = recipe or "default"
    if len(runs) == 1:
        raise typer.Exit(terminal.show_check(railsky.check(runs[0], out, recipe=recipe, model=model, track=track)))
    raise typer.Exit(terminal.show_checks(runs, railsky.check(runs, out, recipe=recipe, model=model, track=track)))


@app.command()
def inspect(
    directory: Directory,
    at: Annotated[float | None, Option(metavar="METRES", help="Along --track, or else along the run.")] = None,
    km: Annotated[str | None, Option("--km", metavar="KM", help="In place of --at: 12.45 or 12+450.")] = None,
    run: Annotated[str | None, Option(metavar="NAME")] = None,
    track: Annotated[str | None, Option(metavar="ID")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default DIR/inspect.html.")] = None,
) -> None:
    """Show the evidence for one position."""
    result = railsky.inspect(directory, at, km=km, run=run, track=track, out=out)
    print(f"{result.text}\n\nDrawing: {result.page}")


@app.command()
def balises(
    directory: Directory,
    proposed: Annotated[Path, Option(metavar="FILE", help="A CSV list, by track and km or by coordinates.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="By default DIR/<list>-verdicts.csv.")] = None,
) -> None:
    """Evaluate a list of proposed balises."""
    terminal.show_proposal_evaluation(railsky.balises(directory, proposed, out=out))


@app.command()
def compare(
    old: Path,
    new: Path,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default NEW/changes.geojson.")] = None,
) -> None:
    """Show what got better or worse between two surveys."""
    out = out or new / "changes.geojson"
    terminal.show_comparison(railsky.compare(old, new, out=out), out)


@app.command()
def export(
    directory: Directory,
    file_format: Annotated[str, Option("--format", metavar="csv|geojson|kml")] = "csv",
    layer: Annotated[list[str] | None, Option(metavar="NAME", help="Only this layer; may be repeated.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default DIR/export.")] = None,
) -> None:
    """Write a survey's layers as CSV, GeoJSON or KML."""
    print(*railsky.export(directory, file_format, out=out, layers=layer or ()), sep="\n")


@app.command()
def segment(
    images: Annotated[list[Path], Argument(metavar="IMAGE...")],
    out: Annotated[Path, Option(metavar="DIR")],
    model: Model = None,
    crf: Crf = False,
) -> None:
    """Write a sky mask for each image."""
    print(f"Masks written to {out}: {len(railsky.segment(images, out, model=model or 'default', crf=crf))}")


@app.command()
def train(
    recipe: Annotated[str, Argument(help="default, fine-tune, paper, ... or a TOML file.")],
    data: Annotated[Path | None, Option(metavar="DIR", help="The data sets, or your images/ and masks/.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default outputs/models.")] = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda")] = "auto",
    steps: Annotated[int | None, Option(metavar="N", help="Overrides the recipe's step count.")] = None,
    restart: Annotated[bool, Option("--restart", help="Start from step 0 instead of resuming.")] = False,
) -> None:
    """Train or fine-tune a sky model."""
    print(railsky.train(recipe, out=out, data=data, device=device, steps=steps, restart=restart))


@app.command()
def evaluate(
    dataset: Annotated[Path, Argument(help="A directory with images/ and masks/, ADE20K or SkyFinder.")],
    model: Annotated[str, Option(metavar="FILE", help="A trained model, or otsu or k-means.")] = "default",
    out: Annotated[Path | None, Option(metavar="DIR", help="By default outputs/evaluation/<dataset>.")] = None,
    crf: Crf = False,
    names: Annotated[tuple[str, str] | None, Option(metavar="FIRST LAST", help="Only this range of images.")] = None,
    split: Annotated[
        Literal["all", "train", "validation", "test", "train-locations", "test-locations"],
        Option(help="Only this split."),
    ] = "all",
) -> None:
    """Score a sky model on labelled images."""
    print(railsky.evaluate(dataset, model=model, out=out, crf=crf, names=names, split=split))


@app.command()
def demo(directory: RunDirectory) -> None:
    """Write a simulated run to try railsky on."""
    print(f"Wrote a simulated run to {railsky.demo(directory)}.")


def main() -> None:
    """Run the command line. The exit status is 0 on success, 2 for invalid input and 1 for any other failure."""
    # Garbage collection during imports and at exit would take a fifth of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        app()
    except railsky.InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(error, file=sys.stderr)
        print("Finished chunks and earlier outputs are kept. Fix the cause and run the command again.", file=sys.stderr)
        sys.exit(1)
