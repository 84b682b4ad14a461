"""`railsky train`: from a recipe to a model file."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from railsky.core.errors import InputError
from railsky.segmentation.export import save_model
from railsky.segmentation.model_file import ModelCard, read_model_card
from railsky.segmentation.models.sky_network import SkyNetwork, load_network
from railsky.training.batches import Batches
from railsky.training.data.datasets import list_samples
from railsky.training.data.samples import Sample
from railsky.training.dataset_cache import DatasetCache, compute_key
from railsky.training.evaluation import format_scores, load_predictor, score_samples
from railsky.training.labelling import Labeller
from railsky.training.metrics import Scores
from railsky.training.recipe import Fitting, TrainingRecipe, load_training_recipe
from railsky.training.trainer import Trainer
from railsky.training.validation import ValidationSet

CHECKPOINT_INTERVAL_S = 60.0
_CALIBRATION_IMAGE_COUNT = 128  # for INT8 quantisation


@dataclass(frozen=True)
class Trained:
    model: Path
    scores: dict[str, Scores]  # on each validation set of the recipe
    steps: int

    def __str__(self) -> str:
        return f"{format_scores(self.scores)}\nWrote {self.model} after {self.steps} steps."


def train(
    recipe: str | Path,
    out: str | Path | None = None,
    data: str | Path | None = None,
    device: str = "auto",
    steps: int | None = None,
    restart: bool = False,
) -> Trained:
    """Train `recipe` and write `out/<recipe name>.safetensors`. An interrupted call resumes, unless `restart`.

    `out` defaults to outputs/models, `data` is the directory of the recipe's data sets, `device` is "auto" or a torch
    device, and `steps` overrides the recipe's number of steps.
    """
    name, settings, data = load_training_recipe(recipe, None if data is None else Path(data))
    out, torch_device = Path("outputs/models" if out is None else out), _resolve_device(device)
    if steps is not None and steps < 1:
        raise InputError(f"--steps {steps}", "is not a positive number.", "Give 1 or more.")
    validation = {
        " ".join([spec.folder, *(spec.names or [spec.split])]): list_samples(data / spec.folder, spec.split, spec.names)
        for spec in settings.validation
    }
    try:
        (out / "cache").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(out, f"cannot be written ({error.strerror}).", "Choose another --out.") from error
    model = out / f"{name}.safetensors"
    try:
        with (
            torch.random.fork_rng(range(torch.cuda.device_count())),
            torch.backends.cudnn.flags(enabled=True, benchmark=True),
            Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as progress,
        ):
            cache = DatasetCache(out / "cache", torch_device, progress)
            step_count = _train_model(settings, data, validation, cache, model, steps, restart)
    except LocalEntryNotFoundError as error:
        fix = 'Connect to huggingface.co once, or set start_from = "nothing" and teacher_weight = 0.'
        raise InputError(name, f"needs pretrained weights that cannot be downloaded ({error}).", fix) from error
    predict = load_predictor(model, device=str(torch_device))
    return Trained(model, {title: score_samples(x, predict)[0].scores for title, x in validation.items()}, step_count)


def _resolve_device(name: str) -> torch.device:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"--device {name}", "is not available.", 'Give "auto", "cpu" or "cuda".') from error
    return device


def _train_model(
    recipe: TrainingRecipe,
    data: Path,
    validation: dict[str, list[Sample]],
    cache: DatasetCache,
    model: Path,
    steps: int | None,
    restart: bool,
) -> int:
    """Write `model`, and return the number of steps taken."""
    torch.manual_seed(recipe.seed)
    initial = None if recipe.start_from in ("imagenet", "nothing") else read_model_card(recipe.start_from)
    network = _build_network(recipe, initial).to(cache.device)
    trainer = Trainer(network.body, recipe, cache.device)
    samples = {x: list_samples(data / x.folder, x.split, x.names) for x in recipe.data if x.labels == "masks"}
    if recipe.teacher and any(spec.labels == "teacher" for spec in recipe.data):
        labeller = Labeller(recipe, recipe.teacher, data, model.parent / "labels", cache)
        samples = labeller.label_datasets(samples, validation)
    sources = cache.load_sources(recipe, samples)
    image_count = recipe.fitting.epoch_pictures or sum(len(x.layers) for x in sources if x.kind != "texture")
    steps = steps or recipe.fitting.epochs * math.ceil(image_count / recipe.fitting.batch)
    key = compute_key(recipe.model_dump(), initial and initial.fingerprint, [source.key for source in sources], steps)
    checkpoint = cache.directory / f"{model.stem}-{key}.checkpoint"
    if checkpoint.is_file() and not restart:
        trainer.load_checkpoint(checkpoint)
        cache.progress.console.print(f"Resuming from step {trainer.step_count}.")
    batches = Batches(recipe, sources, cache.device)
    validation_set = ValidationSet(next(iter(validation.values())), recipe, network)
    _run_steps(trainer, recipe.fitting, batches, validation_set, steps, checkpoint, cache.progress)

    if trainer.best_weights:
        network.body.load_state_dict(trainer.best_weights)
    if (temperature := recipe.calibration.temperature) == "fit":
        temperature = validation_set.compute_histogram().fit_temperature()
    network.logit_scale.fill_(1 / temperature)
    network.logit_offset.fill_(recipe.calibration.logit_offset)
    calibration_count = min(_CALIBRATION_IMAGE_COUNT, steps * recipe.fitting.batch)
    calibration_rgb = batches.sample_images(calibration_count) if recipe.network == "disc-net" else None
    terms = f"{recipe.terms} Terms of the initial model: {initial.terms}" if initial else recipe.terms
    record = recipe.model_dump(mode="json") | {"steps": trainer.step_count}
    save_model(network, model, model.stem, terms, record, calibration_rgb)
    checkpoint.unlink(missing_ok=True)
    return trainer.step_count


def _build_network(recipe: TrainingRecipe, initial: ModelCard | None) -> SkyNetwork:
    if initial is None:
        return SkyNetwork(recipe.network, pretrained=recipe.start_from == "imagenet")
    if initial.network != recipe.network:
        cause = f"is a {initial.network}, not a {recipe.network}."
        raise InputError(initial.path, cause, "Change the recipe's `network`.")
    network = load_network(initial)
    network.logit_scale.fill_(1)
    network.logit_offset.zero_()
    return network


def _run_steps(
    trainer: Trainer,
    fitting: Fitting,
    batches: Batches,
    validation: ValidationSet,
    steps: int,
    checkpoint: Path,
    progress: Progress,
) -> None:
    saved_s, task = time.monotonic(), progress.add_task("Training", total=steps, completed=trainer.step_count)
    for step in range(trainer.step_count, steps):
        loss = trainer.step(batches[step], step / steps)
        progress.advance(task)
        epoch = (step + 1) * fitting.epochs // steps
        if epoch > step * fitting.epochs // steps:
            if not loss.isfinite():
                raise InputError("the training", f"diverged at step {step}.", "Lower the recipe's learning_rate.")
            score = validation.compute_histogram().compute_scores().mean_iou
            progress.console.print(f"epoch {epoch}: loss {loss:.4f}, validation mean IoU {score:.4f}", highlight=False)
            if fitting.patience_epochs:
                trainer.record_score(epoch, score)
                if epoch - trainer.best_epoch >= fitting.patience_epochs:
                    return
        if time.monotonic() - saved_s >= CHECKPOINT_INTERVAL_S:
            trainer.save_checkpoint(checkpoint)
            saved_s = time.monotonic()
