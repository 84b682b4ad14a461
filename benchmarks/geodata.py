"""The figures of docs/geodata.md. Arguments select among `accuracy`, `peers` and `surveys`; the default is all."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from geodata_long_lines import write_long_line
from geodata_peers import print_comparisons
from measuring import BENCHMARK_DIRECTORY, clear_directory, print_result, time_command

import geodata_accuracy

DATA = Path(os.environ.get("RAILSKY_SHARED", Path(__file__).parents[2] / "shared")) / "data/geodata"
SEEDS = range(20, 40)
EXPORTS = {
    "10 points per m², unclassified": {"density": 10, "is_classified": False},
    "1 point per m², unclassified": {"density": 1, "is_classified": False},
    "1 m DSM": {"density": 4, "as_surface_model": True},
}


def measure_accuracy():
    scores = []
    for seed in SEEDS:
        with TemporaryDirectory() as directory:
            scores.append(geodata_accuracy.score_random_line(seed, Path(directory), EXPORTS.values()))
    for name, (wrong_m, marginal_m, suitable_m, found_m) in zip(EXPORTS, np.sum(scores, axis=0), strict=True):
        print_result(name, f"{wrong_m} m wrong, {marginal_m} m marginal, {found_m / suitable_m:.3f} found", "0 m wrong")
    directory = clear_directory("geodata-accuracy")
    directory.mkdir()
    for source in (("test_crop.laz", "point-cloud"), ("test_chm.tif", "canopy-height")):
        seen, strict = geodata_accuracy.measure_davos_agreement(DATA, directory, source)
        print_result(f"davos-laret, {source[1]}", f"{seen:.1%} of seen pixels, {strict:.1%} of all", "90 %")
    print_result("athens-svf", f"r = {geodata_accuracy.measure_athens_correlation(DATA):.4f}", "0.99")
    print_result("hk-tst", f"{geodata_accuracy.measure_hong_kong_agreement(DATA, directory):.1%}", "79 %")


def measure_peers():
    with TemporaryDirectory() as directory:
        print_comparisons(DATA, Path(directory))


def measure_surveys():
    for kind, lengths_km in (("dsm", (10, 100)), ("point-cloud", (1, 10))):
        for length_km in lengths_km:
            run = write_long_line(BENCHMARK_DIRECTORY / f"{kind}-{length_km}km", length_km, kind)
            timed = time_command("survey", run, "--out", clear_directory("geodata-survey"), "--workers", 2)
            result = (
                f"{timed.wall_s:.0f} s, {timed.workers_cpu_s:.0f} s of workers' CPU, {timed.worker_gb:.2f} GB a worker"
            )
            print_result(f"{length_km} km from a {kind}", result, "300 s, 2 GB")


if __name__ == "__main__":
    parts = {"accuracy": measure_accuracy, "peers": measure_peers, "surveys": measure_surveys}
    for name in sys.argv[1:] or parts:
        parts[name]()
