"""The metrics of docs/segmentation.md.

python benchmarks/segmentation.py speed                 the default model against Böker et al.'s, on one core
python benchmarks/segmentation.py experiment [NAME...]  trains and scores the papers' variants
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from railsky.segmentation.export import save_model
from railsky.segmentation.models.sky_network import SkyNetwork
from railsky.segmentation.segmenter import Segmenter, load_segmenter
from railsky.training.data.datasets import list_samples
from railsky.training.evaluation import format_scores, load_predictor, score_samples
from railsky.training.fitting import train
from railsky.training.recipe import load_training_recipe

HELD_OUT = ("282150", "282352")
GEOMETRY, TEXTURE = ["flip", "scale-crop", "aspect", "rotation"], ["brightness", "contrast", "saturation", "jitter"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

AS_PAPER = {
    "optimiser": "amsgrad",
    "learning_rate": 1e-4,
    "weight_decay": 1e-10,
    "schedule": "halve-every-5-epochs",
    "epochs": 15,
    "obstacle_weight": 1,
    "stress_details": False,
}

# The base recipe and its overrides. `step_factor` multiplies the budget's steps to match the CPU time of
# same-data-mobilenet. `keep_rate` keeps the recipe's learning rate in the short budget.
EXPERIMENTS = {
    "romera-none": ("romera", {"augmentations": []}),
    "romera-geometry": ("romera", {"augmentations": GEOMETRY, "augmentation_strength": 1}),
    "romera-texture": ("romera", {"augmentations": TEXTURE, "augmentation_strength": 1}),
    "romera-all": ("romera", {}),
    "mobilenet-plain": ("paper", {"augmentations": ["turn"]}),
    "mobilenet-fisheye": ("paper", {}),
    "resnet50-plain": ("paper", {"network": "deeplab-resnet50", "augmentations": ["turn"]}),
    "resnet50-fisheye": ("paper", {"network": "deeplab-resnet50"}),
    "same-data-mobilenet": ("default", {"network": "deeplab-mobilenetv2", "fitting": AS_PAPER}),
    "same-data-disc-net": ("default", {}),
    "same-time-disc-net": ("default", {"step_factor": 5}),
    "same-time-disc-net-reshown": ("default", {"step_factor": 8, "keep_rate": True, "fitting": {"showings": 3}}),
}
# Steps, batch and image size of all the experiments on one recipe. "short" takes minutes on a CPU core.
BUDGETS = {
    "short": {"romera": (250, 8, [128, 96]), "paper": (150, 8, [128, 96]), "default": (200, 8, [320, 320])},
    "long": {"romera": (1000, 16, [480, 360]), "paper": (600, 16, [640, 480]), "default": (2500, 16, [320, 320])},
}


def write_recipe(path: Path, keys: dict[str, Any]) -> None:
    tables = {name: table for name, table in keys.items() if isinstance(table, dict)}
    dotted = {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}
    plain = {key: value for key, value in keys.items() if key not in tables}
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in (plain | dotted).items()))


def run_experiment(name: str, out: Path, budget: str) -> None:
    base, changes = EXPERIMENTS[name][0], dict(EXPERIMENTS[name][1])
    step_factor, keep_rate = changes.pop("step_factor", 1), changes.pop("keep_rate", False)
    steps, batch, size_px = BUDGETS[budget][base]
    data = load_training_recipe(base)[2]
    recipe, fitting = out / f"{name}.toml", {"batch": batch, "teacher_weight": 0}
    if budget == "short" and not keep_rate:  # The papers' rates hardly move a network in so few steps.
        fitting |= {"learning_rate": 5e-3, "epochs": 3} if base == "romera" else {"learning_rate": 1e-3}
    fitting = changes.get("fitting", {}) | fitting | {"showings": changes.get("fitting", {}).get("showings", 1)}
    if budget == "short" and base == "default" and "network" not in changes:
        fitting["optimiser"] = "adamw"  # Muon computes in bfloat16, which most CPUs emulate slowly
    keys = {"extends": base, "size_px": size_px} | changes | {"fitting": fitting}
    if base == "default":
        keys |= {"calibration": {"temperature": 1, "logit_offset": 0}}
        keys |= {"rendered": {"count": 300}} if budget == "short" else {}
    out.mkdir(parents=True, exist_ok=True)
    write_recipe(recipe, keys)
    start_s = time.process_time()
    trained = train(recipe, out, steps=steps * step_factor)
    print(f"{name}: {trained.steps} steps of {batch} at {size_px}, {time.process_time() - start_s:.0f} CPU seconds")
    if base == "romera":
        parts = {part: list_samples(data / f"camvid-{part}") for part in ("train", "val", "test")}
        predict = load_predictor(trained.model, device=DEVICE)
        test, test_histogram = score_samples(parts["test"], predict)
        whole = score_samples([sample for part in parts.values() for sample in part], predict)[0]
        at_own_temperature = score_samples(list_samples(data / "labelmefacade", "validation"), predict)[0].temperature
        rows = trained.scores | {"camvid-test": test.scores, "all of CamVid": whole.scores} | whole.sequences
        note = (
            f"camvid-test calibration error, scaled: {test_histogram.compute_calibration_error(at_own_temperature):.4f}"
        )
    else:
        samples = list_samples(data / "fisheye", names=HELD_OUT)
        rows = {
            title: score_samples(samples, load_predictor(trained.model, crf, DEVICE))[0].scores
            for title, crf in (("held-out fisheye", False), ("with CRF", True))
        }
        note = ""
    print(f"{format_scores(rows)}\n{note}", flush=True)


def measure_speed() -> None:
    """CPU time for a frame, from an image at the network's size to the refined probability."""
    cv2.setNumThreads(1)
    data = load_training_recipe("default")[2]
    photographs = [sample.read()[0] for sample in list_samples(data / "fisheye", names=HELD_OUT)]

    def measure_frame_ms(segmenter: Segmenter, repeats: int, rgb: np.ndarray) -> float:
        batch = np.stack([cv2.resize(rgb, segmenter.card.size_px, interpolation=cv2.INTER_AREA)] * repeats)
        segmenter.predict_sky_probability(batch[:1])  # warm-up
        start_s = time.process_time()
        segmenter.predict_sky_probability(batch)
        return (time.process_time() - start_s) / repeats * 1000

    with tempfile.TemporaryDirectory() as directory:
        model, recipe = Path(directory, "paper.safetensors"), load_training_recipe("paper")[1]
        save_model(SkyNetwork(recipe.network), model, "untrained", "", recipe.model_dump(mode="json"))
        candidates = {
            "default": (load_segmenter(), 32),
            "DeepLabv3+ MobileNetV2": (load_segmenter(model, "torch"), 1),
            "DeepLabv3+ MobileNetV2 with CRF": (load_segmenter(model, "torch", "crf"), 1),
        }
    times_ms = np.median(
        [[measure_frame_ms(*candidate, rgb) for candidate in candidates.values()] for rgb in photographs], axis=0
    )
    for title, time_ms in zip(candidates, times_ms, strict=True):
        print(f"{title:32} {time_ms:7.2f} ms a frame, {time_ms / times_ms[0]:5.1f} times the default")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["speed", "experiment"], nargs="?", default="speed")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument("--out", type=Path, default=Path("outputs/models"), help="shares the teacher's cached labels")
    parser.add_argument("--budget", choices=BUDGETS, default="short")
    options = parser.parse_args()
    if options.task == "speed":
        measure_speed()
    else:
        for chosen in options.names or EXPERIMENTS:
            run_experiment(chosen, options.out, options.budget)
