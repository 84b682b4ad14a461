"""`railsky evaluate`: accuracy and calibration of a model on labelled images."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from railsky.core.arrays import ByteArray, FloatArray
from railsky.core.errors import InputError
from railsky.core.files import write_atomically
from railsky.segmentation.baselines import BASELINES
from railsky.segmentation.segmenter import load_segmenter
from railsky.segmentation.still_images import compute_lens_mask, find_lens_circle, predict_image_probability
from railsky.training.data.datasets import list_samples
from railsky.training.data.samples import Sample
from railsky.training.metrics import LogitHistogram, Scores
from railsky.training.plots import plot_reliability, plot_worst_images
from railsky.training.recipe import Split

Predictor = Callable[[ByteArray], FloatArray]

_WORST_COUNT, _MAX_SEQUENCES = 12, 12


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    sequences: dict[str, Scores]  # by name prefix up to the first "_"; empty unless there are 2 to 12 prefixes
    pictures: int  # the number of images; a key of figures.json
    temperature: float  # that would calibrate the model best on these images
    calibration_error_at_temperature: float
    worst: tuple[str, ...]  # image names by ascending pixel accuracy

    def __str__(self) -> str:
        return (
            f"{format_scores({f'all {self.pictures} images': self.scores} | self.sequences)}\n"
            f"A temperature of {self.temperature:.2f} would make the calibration error "
            f"{self.calibration_error_at_temperature:.4f}."
        )


def format_scores(rows: dict[str, Scores]) -> str:
    """Format `rows` as a text table, with a line per key."""
    titles = ("mean IoU", "sky IoU", "accuracy", "false sky", "missed sky", "calibration")
    width = max(map(len, rows))
    lines = [" " * width + "".join(f"{title:>12}" for title in titles)]
    lines += [name.ljust(width) + "".join(f"{x:12.4f}" for x in asdict(row).values()) for name, row in rows.items()]
    return "\n".join(lines)


def evaluate(
    dataset: str | Path,
    model: str | Path = "default",
    out: str | Path | None = None,
    crf: bool = False,
    names: tuple[str, str] | None = None,
    split: Split = "all",
) -> Evaluation:
    """Score the masks of `railsky segment`, or of "otsu" or "k-means", at the size of the labels.

    Writes figures.json, worst.png and reliability.png to `out`, by default outputs/evaluation/<data set>.
    """
    samples, predict = list_samples(Path(dataset), split, names), load_predictor(model, crf)
    evaluation, histogram = score_samples(samples, predict)
    by_name = {sample.name: sample for sample in samples}
    metrics = json.loads(json.dumps(asdict(evaluation)), parse_constant=lambda _: None)  # JSON has no NaN
    files = {
        "figures.json": json.dumps(metrics, indent=1).encode(),
        "worst.png": plot_worst_images([by_name[name] for name in evaluation.worst], predict),
        "reliability.png": plot_reliability(histogram),
    }
    out = Path("outputs", "evaluation", Path(dataset).resolve().name) if out is None else Path(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with write_atomically(out / name) as scratch:
                scratch.write_bytes(content)
    except OSError as error:
        raise InputError(
            out, f"cannot be written ({error.strerror}).", "Choose another directory for --out."
        ) from error
    return evaluation


def load_predictor(model: str | Path, crf: bool = False, device: str = "cpu") -> Predictor:
    """Return a function from an image (h, w, 3) to its sky probability (h, w). `model` may name a baseline."""
    if baseline := BASELINES.get(str(model)):
        if crf:
            raise InputError(model, "gives no probabilities for the CRF to refine.", "Leave out --crf.")
        return lambda rgb: baseline(rgb, compute_lens_mask(find_lens_circle(rgb), rgb)).astype(np.float32)
    segmenter = load_segmenter(model, "auto", "crf" if crf else "model", device, min(os.process_cpu_count() or 1, 4))
    view, size_px = segmenter.card.view, segmenter.card.size_px
    return partial(
        predict_image_probability, predict_batch=segmenter.predict_sky_probability, view=view, size_px=size_px
    )


def score_samples(samples: Sequence[Sample], predict: Predictor) -> tuple[Evaluation, LogitHistogram]:
    """Return the evaluation of `predict` on `samples`, and the pooled histogram of its logits."""
    sequences: dict[str, LogitHistogram] = defaultdict(LogitHistogram)
    accuracies = {}
    for sample in samples:
        rgb, mask = sample.read()
        histogram = LogitHistogram.from_prediction(predict(rgb), mask)
        sequences[sample.name.partition("_")[0] if "_" in sample.name else ""] += histogram
        accuracies[sample.name] = np.nan_to_num(histogram.compute_scores().pixel_accuracy, nan=1)
    total = sum(sequences.values(), LogitHistogram())
    if not total.counts.any():
        raise InputError(samples[0].mask.parent, "labels no pixel.", "Use 255 for sky and 0 for not sky.")
    few = 1 < len(sequences) <= min(_MAX_SEQUENCES, len(samples) - 1)
    by_sequence = {name: histogram.compute_scores() for name, histogram in sequences.items()} if few else {}
    temperature = total.fit_temperature()
    worst = tuple(sorted(accuracies, key=accuracies.__getitem__)[:_WORST_COUNT])
    error = total.compute_calibration_error(temperature)
    return Evaluation(total.compute_scores(), by_sequence, len(samples), temperature, error, worst), total
