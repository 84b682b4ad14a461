"""The steps of `railsky check`: validation, and an overlay image that shows how the run is interpreted."""

from pathlib import Path
from tempfile import TemporaryDirectory

from railsky.alignment.overlay import draw_check_image
from railsky.config.geodata import GeodataRunFile
from railsky.config.recipe import Recipe
from railsky.config.run_file import RunFile
from railsky.core.diagnostics import Finding
from railsky.core.errors import ErrorCollector
from railsky.execution.runner import SerialRunner
from railsky.masking.imagery.extraction import convert_mask_to_probability
from railsky.masking.imagery.source import select_model_card, select_roi
from railsky.masking.imagery.vehicle_detection import offer_vehicle_mask
from railsky.outputs.statements import ANTENNA_AT_CAMERA
from railsky.readers.run.recording import open_recording
from railsky.readers.track.network_files import read_network
from railsky.segmentation.segmenter import load_segmenter
from railsky.workflow.geodata import open_geodata
from railsky.workflow.validation import open_imagery, validate_source


def check_run(
    run: RunFile, recipe: Recipe, track: Path | None, image_path: Path, errors: ErrorCollector
) -> tuple[Finding, ...]:
    """Validate `run`, write the overlay to `image_path` and return the findings.

    Raises InputError if the run's files cannot be read. Other errors go to `errors`, and the overlay is still written.
    """
    network, settings = None, recipe.segmentation
    with errors.collect():
        network = read_network(track) if track else None
    recording, card = open_recording(run.path), select_model_card(run, recipe)
    findings, facing = recording.findings, {}
    with errors.collect():
        source = open_imagery(recording, card, recipe)
        findings, facing = tuple(map(Finding.from_json, source.plan.provenance["findings"])), source.checked.facing
        validate_source(source, recipe, network, errors)
    segmenter = load_segmenter(settings.model, settings.engine, settings.refinement) if card else None
    segment = segmenter.predict_sky_probability if segmenter else convert_mask_to_probability
    roi = select_roi(recording, card)
    draw_check_image(recording, segment, roi, image_path, facing)
    findings += tuple(offer_vehicle_mask(recording, segment, roi, image_path.with_name("vehicle_mask.png")))
    return findings if run.antenna else (*findings, ANTENNA_AT_CAMERA)


def check_geodata_run(
    run: GeodataRunFile, recipe: Recipe, track: Path | None, errors: ErrorCollector
) -> tuple[Finding, ...]:
    """Read every tile along `run` as a survey would, and return the findings. Raises InputError like `check_run`."""
    network = None
    with errors.collect():
        network = read_network(track) if track else None
    with TemporaryDirectory(prefix="railsky-") as directory:
        sources = open_geodata(run, Path(directory), SerialRunner())
    for source in sources:
        validate_source(source, recipe, network, errors)
    return tuple(map(Finding.from_json, sources[0].plan.provenance["findings"]))
