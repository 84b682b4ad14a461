"""CPU time of surveying a 5.7K equirectangular video, against that of only decoding it. Argument: its duration in s."""

import re
import resource
import shutil
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import av
import cv2
import numpy as np
from measuring import BENCHMARK_DIRECTORY, clear_directory, get_long_run, print_result, time_command

from railsky.core.arrays import ByteArray
from railsky.readers.run.recording import Recording, open_recording
from railsky.simulation.camera import write_video
from railsky.simulation.reprojection import reproject_frames

SIZE_PX = (5760, 2880)
# The bit rate, entropy coder and keyframe interval of 360-degree cameras at this size.
ENCODER_OPTIONS = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=0,0", "b": "100M", "g": "30"}


def generate_frames(recording: Recording) -> Iterator[ByteArray]:
    """Yield enlarged frames with sensor noise, which takes up the bit rate as real detail would."""
    generator = np.random.default_rng(0)
    noises = [generator.integers(0, 10, (*SIZE_PX[::-1], 1), np.uint8).repeat(3, axis=-1) for _ in range(3)]
    for rgb, noise in zip(reproject_frames(recording, "equirectangular", 720), cycle(noises)):
        yield np.asarray(cv2.add(cv2.resize(rgb, SIZE_PX), noise), np.uint8)


def prepare_run(duration_s: int) -> Path:
    """Return the directory of the run, which is written once and kept."""
    directory = BENCHMARK_DIRECTORY / f"panorama-{duration_s}s"
    if not (directory / "run.toml").exists():
        source = get_long_run(duration_s)
        shutil.copytree(source, directory, ignore=shutil.ignore_patterns("run.toml"), dirs_exist_ok=True)
        recording = open_recording(source)
        time_gps_s = recording.videos[0].time_gps_s
        write_video(directory / "sky.mp4", generate_frames(recording), time_gps_s - time_gps_s[0], ENCODER_OPTIONS)
        text = (source / "run.toml").read_text()
        (directory / "run.toml").write_text(
            re.sub(r"calibration.*\nfield_of.*", 'projection = "equirectangular"', text)
        )
    return directory


def measure_decoding_cpu_s(path: Path) -> float:
    """Return the CPU time of decoding `path` on one thread, without converting any frame."""
    start_s = time.process_time()
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass
    return time.process_time() - start_s


def main(duration_s: int = 60) -> None:
    run = prepare_run(duration_s)
    decoding_s = measure_decoding_cpu_s(run / "sky.mp4")
    time_command("survey", run, "--out", clear_directory("panorama-survey"), "--workers", 0)
    survey_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    rate_mbit_s = (run / "sky.mp4").stat().st_size * 8e-6 / duration_s
    print_result(f"survey of {duration_s} s at 5.7K and {rate_mbit_s:.0f} Mbit/s", f"{survey_s:.1f} CPU s")
    print_result("  against only decoding", f"{survey_s / decoding_s:.2f} times {decoding_s:.1f} CPU s", "at most 1.5")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
