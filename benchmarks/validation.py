"""`railsky validate` on an hour at 10 Hz, and the measured factor on simulated ranges."""

import numpy as np
from measuring import BENCHMARK_DIRECTORY, clear_directory, print_result, time_command

from railsky.config.receiver_run import read_receiver_run_file
from railsky.config.recipe import load_recipe
from railsky.receiver.validation import measure_factor
from railsky.simulation.runs import write_receiver_run
from railsky.simulation.spec import MotionProfile, RangeErrors, RunSpec
from railsky.workflow.ranges import read_run_ranges

SEED_COUNT = 20


def build_spec(duration_s: float, factor: float, seed: int) -> RunSpec:
    return RunSpec(journey=MotionProfile(speeds=((0, 20), (duration_s, 30))), ranges=RangeErrors(factor), seed=seed)


def main() -> None:
    run = BENCHMARK_DIRECTORY / "ranges-3600s"
    if not (run / "run.toml").exists():
        write_receiver_run(run, build_spec(3600, 3, 0), rate_hz=10)
    timed = time_command("validate", run, "--out", clear_directory("validation"))
    print_result("validate an hour at 10 Hz", f"{timed.wall_s:.1f} s, {timed.main_gb:.2f} GB", "30 s, 2 GB")

    for factor in (1, 3, 6):
        runs = (
            write_receiver_run(clear_directory("ranges"), build_spec(600, factor, seed), 1)
            for seed in range(SEED_COUNT)
        )
        measured = (read_run_ranges(read_receiver_run_file(run)) for run in runs)
        estimates = [measure_factor(each.residuals, None, None, load_recipe()).estimate for each in measured]
        max_error = np.max([abs(estimate.value / factor - 1) for estimate in estimates])
        covered_count = sum(estimate.lower <= factor <= estimate.upper for estimate in estimates)
        result = f"within {max_error:.1%}; interval covers it {covered_count} times"
        print_result(f"factor {factor}, {SEED_COUNT} runs of ten minutes at 1 Hz", result, "15 %")


if __name__ == "__main__":
    main()
