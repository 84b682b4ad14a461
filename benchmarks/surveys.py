"""Surveys of a long simulated run, compared with decoding alone, the paper's pipeline, one worker and a short run."""

from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from measuring import (
    BENCHMARK_DIRECTORY,
    TimedProcess,
    clear_directory,
    get_long_run,
    measure_wall_s,
    print_result,
    run_interleaved,
)

import railsky
from railsky.masking.imagery.source import select_roi
from railsky.masking.imagery.statistics import compute_image_statistics
from railsky.readers.run.recording import open_recording
from railsky.segmentation.export import save_model
from railsky.segmentation.models.sky_network import SkyNetwork
from railsky.segmentation.segmenter import load_segmenter
from railsky.simulation.long_run import is_beside_features
from railsky.store.root import Store
from railsky.store.run import StoredRun
from railsky.store.run_creation import RunPlan, open_or_create_run
from railsky.store.schema import Array
from railsky.training.recipe import load_training_recipe
from railsky.workflow.validation import check_recording

DURATION_S = 600
DECODE_SCRIPT = """
import av, sys
with av.open(sys.argv[1]) as container:
    container.streams.video[0].thread_type = "AUTO"
    for _ in container.decode(video=0):
        pass
"""


class TimedSurvey(TimedProcess):
    """A survey into an empty output directory."""

    def __init__(self, name: str, duration_s: int, *options: object) -> None:
        run, self.out = get_long_run(duration_s), clear_directory(f"{name}-{duration_s}s")
        super().__init__("-m", "railsky", "survey", run, "--out", self.out, "--track", run / "track.geojson", *options)

    @property
    def frame_count(self) -> int:
        return railsky.open_sky(self.out).sizes["position"]


def create_paper_surveys() -> tuple[TimedSurvey, TimedSurvey]:
    """Return a short and a long survey, whose difference in worker CPU time excludes all fixed costs."""
    model, training_recipe = BENCHMARK_DIRECTORY / "untrained-paper.safetensors", load_training_recipe("paper")[1]
    save_model(SkyNetwork(training_recipe.network), model, "untrained", "", training_recipe.model_dump(mode="json"))
    options = "--recipe", "paper", "--model", model
    return TimedSurvey("paper", 8, *options), TimedSurvey("paper", 17, *options)


def measure_checks_s(frame_count: int) -> float:
    """Return the wall time of validation plus that of the image statistics of all frames."""
    recording, segmenter = open_recording(get_long_run(DURATION_S) / "run.toml"), load_segmenter()
    roi = select_roi(recording, segmenter.card)
    rgb = np.stack([frame.rgb for frame in recording.videos[0].get_clip(np.arange(128)).read_frames(roi)])
    batch = rgb, segmenter.predict_sky_probability(rgb), np.isfinite(recording.camera.compute_pixel_rays(roi)[..., 0])
    statistics_s = min(measure_wall_s(lambda: compute_image_statistics(*batch)) for _ in range(2)) / len(rgb)
    return measure_wall_s(lambda: check_recording(recording)) + statistics_s * frame_count / CPU_COUNT


def measure_size_mb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def measure_store_mb_per_km(run: StoredRun, *features: str) -> float:
    """Return the store's size per km beside `features`: their chunk arrays stored alone, plus the mean of the rest."""
    distance_m, arrays = run.read(Array.DISTANCE_M), run.metadata.chunk_arrays
    rows = np.flatnonzero(is_beside_features(features, distance_m))
    plan = RunPlan({Array.DISTANCE_M: distance_m[rows]}, run.attrs, run.attrs)
    subset = open_or_create_run(clear_directory("store-subset"), plan, run.attrs["chunk_positions"])
    for chunk, chunk_rows in enumerate(subset.chunk_rows):
        subset.write_chunk(chunk, {array: run.read(array, rows[chunk_rows]) for array in arrays})
    subset_mb, chunks_mb = (sum(measure_size_mb(stored.path / array) for array in arrays) for stored in (subset, run))
    other_mb = measure_size_mb(run.path.parent) - chunks_mb
    return 1000 * (subset_mb / np.gradient(distance_m)[rows].sum() + other_mb / distance_m[-1])


def main() -> None:
    TimedSurvey("survey", 8).run()  # fills numba's cache
    full, tenth = TimedSurvey("survey", DURATION_S), TimedSurvey("survey", DURATION_S // 10)
    one_worker = TimedSurvey("one-worker", DURATION_S, "--workers", 1)
    two_workers = full if CPU_COUNT == 2 else TimedSurvey("two-workers", DURATION_S, "--workers", 2)
    decoding, (short, long) = (
        TimedProcess("-c", DECODE_SCRIPT, get_long_run(DURATION_S) / "sky.mp4"),
        create_paper_surveys(),
    )
    run_interleaved({full: 4, two_workers: 4, one_worker: 7.4, tenth: 0.6, decoding: 2, short: 2.8, long: 5.2})

    frame_count, decode_s = full.frame_count, decoding.wall_s
    print_result(f"survey of 10 minutes, {frame_count:,} frames, {CPU_COUNT} cores", f"{full.wall_s:.1f} s")
    print_result("  against only decoding", f"{full.wall_s / decode_s:.2f} times {decode_s:.1f} s", "at most 3")
    paper_s = (long.workers_cpu_s - short.workers_cpu_s) / (long.frame_count - short.frame_count) / CPU_COUNT
    frame_s = full.wall_s / frame_count
    result = f"{paper_s / frame_s:.1f} times ({frame_s * 1000:.2f} ms, {paper_s * 1000:.0f} ms)"
    print_result("  faster per frame than --recipe paper", result, "40")
    print_result(
        "  two workers against one",
        f"{one_worker.wall_s / two_workers.wall_s:.2f} times ({one_worker.wall_s:.1f} s for one)",
        "1.8",
    )
    added_s = measure_checks_s(frame_count)
    print_result("  added by the checks", f"{added_s / (full.wall_s - added_s):.1%} ({added_s:.1f} s)", "at most 15 %")

    print_result(
        "  against a tenth of it", f"{full.wall_s / tenth.wall_s:.1f} times {tenth.wall_s:.1f} s", "at most 11"
    )
    print_result(
        "  peak memory of a worker, and in the tenth", f"{full.worker_gb:.2f} GB, {tenth.worker_gb:.2f} GB", "1.5 GB"
    )
    print_result("  peak memory of the command, and in the tenth", f"{full.main_gb:.2f} GB, {tenth.main_gb:.2f} GB")
    (group,) = Store(full.out).list_run_groups()
    run = StoredRun(group)
    print_result(
        "  store, over the whole line",
        f"{measure_size_mb(group.parent) / run.read(Array.DISTANCE_M)[-1] * 1000:.2f} MB per km",
    )
    print_result(
        "    among trees and buildings",
        f"{measure_store_mb_per_km(run, 'trees', 'buildings'):.2f} MB per km",
        "at most 1.5",
    )
    print_result("    among trees alone", f"{measure_store_mb_per_km(run, 'trees'):.2f} MB per km")


if __name__ == "__main__":
    main()
