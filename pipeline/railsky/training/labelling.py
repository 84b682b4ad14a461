"""Self-training: a teacher learns from rendered and labelled images, labels the others, and learns from those too."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from railsky.core.arrays import ByteArray
from railsky.core.errors import InputError
from railsky.core.files import write_atomically
from railsky.segmentation.still_images import compute_lens_mask, find_lens_circle, predict_image_probability, read_image
from railsky.training.batches import Batches
from railsky.training.data.datasets import select_images
from railsky.training.data.matting import refine_mask
from railsky.training.data.samples import IGNORE, OBSTACLE, SKY, Sample, read_grey_mask
from railsky.training.data.sources import Source
from railsky.training.dataset_cache import DatasetCache, compute_key, hash_files
from railsky.training.evaluation import format_scores, score_samples
from railsky.training.recipe import Corrections, Fitting, Teacher, TrainingDatasetSpec, TrainingRecipe
from railsky.training.teacher import TeacherNetwork
from railsky.training.trainer import Trainer

type SamplesBySpec = dict[TrainingDatasetSpec, list[Sample]]

_LABEL_VALUES = {"obstacle": OBSTACLE, "ignore": IGNORE, "sky": SKY}


def correct_mask(mask: ByteArray, name: str, corrections: Corrections) -> ByteArray:
    """Return `mask` (h, w) of the fisheye image `name` with `corrections` applied."""
    y, x = (np.indices(mask.shape) + 0.5) / np.reshape(mask.shape, (2, 1, 1))
    mask, radius = mask.copy(), 2 * np.hypot(x - 0.5, y - 0.5)
    mask[radius < (1 if name in corrections.indoors else 2 / 3 if name in corrections.roofed else 0)] = OBSTACLE
    for region in corrections.regions:
        if region.image == name:
            left, top, right, bottom = region.box
            mask[(left <= x) & (x <= right) & (top <= y) & (y <= bottom) & (radius < 1)] = _LABEL_VALUES[region.label]
    return mask


@dataclass(frozen=True)
class Labeller:
    """Labels the data sets of `recipe` that have `labels = "teacher"`."""

    recipe: TrainingRecipe
    teacher: Teacher
    data_directory: Path
    output_directory: Path
    cache: DatasetCache

    def label_datasets(self, labelled: SamplesBySpec, validation: Mapping[str, list[Sample]]) -> SamplesBySpec:
        """Return `labelled` and the teacher's samples, whose masks are in `output_directory`/FOLDER/masks.

        The teacher is trained only if no predictions are cached for its settings and images. The corrections are
        not part of that key, so adding one does not train it again. `validation` is scored and never trained on.
        """
        images = {spec: self._list_images(spec) for spec in self.recipe.data if spec.labels == "teacher"}
        inputs = [
            *_list_unique(images),
            *(path for group in labelled.values() for x in group for path in (x.image, x.mask)),
        ]
        key = compute_key(self.teacher.model_dump(exclude={"corrections"}), self.recipe.seed, hash_files(inputs))
        predictions = self.cache.directory / f"teacher-{key}"
        if not (predictions / "scores.txt").is_file():
            self._train_teacher(labelled, images, predictions, validation)
        return labelled | self._write_masks(images, predictions)

    def _list_images(self, spec: TrainingDatasetSpec) -> list[Path]:
        directory = self.data_directory / spec.folder
        if not (images := select_images(directory, spec.split)):
            raise InputError(directory, f'has no images/ in the split "{spec.split}".', "Set --data to its parent.")
        return [image for image in images if spec.names is None or spec.names[0] <= image.stem <= spec.names[1]]

    def _train_teacher(
        self,
        labelled: SamplesBySpec,
        images: Mapping[TrainingDatasetSpec, list[Path]],
        predictions: Path,
        validation: Mapping[str, list[Sample]],
    ) -> None:
        teacher, cache, size_px = self.teacher, self.cache, (self.teacher.size_px,) * 2
        fitting = Fitting(
            optimiser="adamw", learning_rate=2e-3, weight_decay=0.05, schedule="cosine", batch=teacher.batch, epochs=1
        )
        recipe = self.recipe.model_copy(update={"size_px": size_px, "fitting": fitting, "rendered": teacher.rendered})
        network = TeacherNetwork(teacher.backbone, teacher.size_px)
        predict = partial(predict_image_probability, predict_batch=network.predict, view="disc", size_px=size_px)
        paths, rendered = _list_unique(images), list[Source]()
        for index in range(teacher.rounds):
            samples = labelled | self._write_masks(images, predictions if index else None)
            sources = cache.load_sources(recipe, samples) + rendered
            rendered = rendered or sources[-2:]  # scenes and skies, rendered in the first round only
            recipe = recipe.model_copy(update={"rendered": None, "seed": recipe.seed + 1})
            trainer, batches = Trainer(network, recipe, cache.device), Batches(recipe, sources, cache.device)
            for step in cache.progress.track(range(teacher.steps), description=f"Teacher, round {index + 1}"):
                trainer.step(batches[step], step / teacher.steps)
            probabilities = cache.map_jobs(lambda path: predict(read_image(path)), paths, "Labelling")
            for path, probability in zip(paths, probabilities, strict=True):
                _write_png(_locate_png(predictions, path), cv2.convertScaleAbs(probability, alpha=255))
        scores = format_scores({name: score_samples(group, predict)[0].scores for name, group in validation.items()})
        cache.progress.console.print(f"Teacher:\n{scores}", highlight=False, markup=False, soft_wrap=True)
        (predictions / "scores.txt").write_text(scores, encoding="utf-8")

    def _write_masks(self, images: Mapping[TrainingDatasetSpec, list[Path]], predictions: Path | None) -> SamplesBySpec:
        def write_mask(image: Path) -> Path | None:
            mask = self._compute_mask(image, predictions)
            path = self.output_directory / image.parents[1].name / "masks" / f"{image.stem}.png"
            if image.stem in self.teacher.corrections.excluded or (mask == IGNORE).all():
                path.unlink(missing_ok=True)
                return None
            return _write_png(path, mask)

        paths = _list_unique(images)
        written = zip(paths, self.cache.map_jobs(write_mask, paths, "Writing masks"), strict=True)
        masks = {image: mask for image, mask in written if mask}
        return {spec: [Sample(x.stem, x, masks[x]) for x in group if x in masks] for spec, group in images.items()}

    def _compute_mask(self, image: Path, predictions: Path | None) -> ByteArray:
        """The data set's own partial mask overrides the prediction, and corrections override both."""
        rgb = read_image(image)
        mask = np.full(rgb.shape[:2], IGNORE, np.uint8)
        if predictions:
            probability = read_image(_locate_png(predictions, image), cv2.IMREAD_GRAYSCALE) / np.float32(255)
            inside = compute_lens_mask(find_lens_circle(rgb), rgb)
            mask[inside] = refine_mask(rgb, probability)[inside]
        if (partial_mask := image.parents[1] / "masks" / f"{image.stem}.png").is_file():
            mask = np.where((given := read_grey_mask(partial_mask)) == IGNORE, mask, given)
        return correct_mask(mask, image.stem, self.teacher.corrections)


def _list_unique(images: Mapping[TrainingDatasetSpec, list[Path]]) -> list[Path]:
    return sorted({path for group in images.values() for path in group})


def _locate_png(directory: Path, image: Path) -> Path:
    return directory / image.parents[1].name / f"{image.stem}.png"


def _write_png(path: Path, image: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as scratch:
        scratch.write_bytes(cv2.imencode(".png", image)[1].tobytes())
    return path
