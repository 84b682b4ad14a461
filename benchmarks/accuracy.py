"""The blind evaluation of docs/model-card.md. No image or texture used here is trained on or used to choose settings.

python benchmarks/accuracy.py images [--model M]   real photographs
python benchmarks/accuracy.py lines [--model M]    ten random simulated lines with photographic textures and skies
"""

import argparse
import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd

import railsky
from railsky.segmentation.still_images import crop_and_resize, read_image
from railsky.simulation.materials import Material, build_texture_atlas
from railsky.simulation.runs import write_run
from railsky.simulation.shading import convert_photograph_to_sky
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec
from railsky.training.data.datasets import list_samples, select_images
from railsky.training.data.layers import find_sky_circle
from railsky.training.data.samples import SKY
from railsky.training.evaluation import format_scores, load_predictor, score_samples
from railsky.training.recipe import load_training_recipe

SHARED = Path(os.environ.get("RAILSKY_SHARED", "../shared"))
DATA = SHARED / "data/sky"
TEXTURED = (Material.FACADE, Material.BRICK, Material.PANEL, Material.CONCRETE, Material.LINING, Material.ROCK)
LINE_METRICS = ["los_agreement", "false_los", "suitable_found", "suitable_found_under_catenary", "wrongly_suitable_m"]


def score_images(model: str) -> None:
    predict = load_predictor(model)
    fisheye = list_samples(DATA / "fisheye", names=("282150", "282352"))
    camvid = score_samples(list_samples(DATA / "camvid-test"), predict)[0]
    rows = {"fisheye from 282150": score_samples(fisheye, predict)[0].scores, "camvid-test": camvid.scores}
    rows |= camvid.sequences
    rows["cc0-open"] = score_samples(list_samples(DATA / "cc0-open", "test-locations"), predict)[0].scores
    print(format_scores(rows))

    corrections = load_training_recipe("default")[1].teacher.corrections
    roofed = {*corrections.indoors, *corrections.roofed}
    roofs = select_images(DATA / "cc0-roofed", "test-locations")
    roofs += [path for path in select_images(DATA / "cc0-partly-roofed", "test-locations") if path.stem in roofed]
    print("Roofs, sky above 30 degrees:")
    for path in roofs:
        sky = predict(read_image(path)) > 0.5
        radius = np.hypot(*((np.indices(sky.shape) + 0.5) / len(sky) * 2 - 1))
        print(f"  {path.stem:32}{sky[radius < 2 / 3].mean():7.2%}")


def write_line(directory: Path, seed: int) -> None:
    """Write 440 m of line: open track, catenary, random structures, an overbridge and a gap in the video."""
    rng, streets, skies = np.random.default_rng(seed), *map(list_samples, (DATA / "labelmefacade", DATA / "open-sky"))
    textures = {}
    while len(textures) < len(TEXTURED):
        rgb, mask = streets[rng.integers(len(streets))].read()
        top_px = np.flatnonzero((mask == SKY).any(axis=1)).max(initial=0)
        if top_px < len(rgb) / 2:
            textures[TEXTURED[len(textures)]] = rgb[top_px:]
    rgb, mask = skies[rng.integers(len(skies))].read()
    sky = convert_photograph_to_sky(crop_and_resize(rgb, find_sky_circle(mask), (512, 512)), sunshine=float(seed % 2))
    spec = RunSpec(
        scenery=(Feature("catenary", 70, 480), Feature("random", 200, 400), Feature("overbridge", 405, 413)),
        journey=MotionProfile(speeds=((0, 26), (17, 26)), bearing_deg=rng.uniform(0, 360)),
        rig=Rig(((448, 400), (512, 480))[seed % 3 == 0], distortion=rng.uniform(-0.04, 0)),
        seed=seed,
        lost_s=(16.2, 16.8),
    )
    write_run(directory, spec, build_texture_atlas(seed, textures), sky)


def score_lines(model: str, output_directory: Path) -> None:
    score_run, rows = runpy.run_path(str(SHARED / "tools/score_run.py"))["score"], {}
    for seed in range(100, 110):
        run, survey = output_directory / f"line-{seed}", output_directory / f"survey-{seed}"
        if not (run / "run.toml").is_file():
            write_line(run, seed)
        railsky.survey(run, survey, model=model, workers=0)
        rows[run.name] = score_run(run, survey / "survey.gpkg")
    table = pd.DataFrame(rows).T[LINE_METRICS]
    print(pd.concat([table, table.agg(["mean", "min", "max"])]).round(4).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["images", "lines"])
    parser.add_argument("--model", default="default")
    parser.add_argument("--out", type=Path, default=Path("outputs/bench/lines"))
    options = parser.parse_args()
    if options.task == "images":
        score_images(options.model)
    else:
        score_lines(options.model, options.out)
