"""The time of each command and of its Python function, on a short and a long input.

The command's time includes starting Python; the function is called in this process, after its imports.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

import av
import cv2
from measuring import (
    BENCHMARK_DIRECTORY,
    clear_directory,
    get_long_run,
    get_long_survey,
    measure_wall_s,
    print_result,
    time_command,
)

import railsky


def compare_times(label: str, build_arguments: Callable[[], list[object]], function: Callable[[], object]) -> None:
    print_result(
        label, f"command {time_command(*build_arguments()).wall_s:5.1f} s   function {measure_wall_s(function):5.1f} s"
    )


def copy_without_run_file(run: Path) -> Path:
    """Return a copy of `run` as it is before `railsky init`."""
    return shutil.copytree(
        run, clear_directory("draft"), ignore=lambda *_: ["run.toml"], copy_function=_create_hardlink
    )


def _create_hardlink(source: str, target: str) -> None:
    Path(target).hardlink_to(source)


def write_labelled_images(count: int) -> Path:
    """Write `count` frames of the simulated run with model-labelled masks, and return their directory."""
    directory = clear_directory(f"images-{count}")
    (directory / "images").mkdir(parents=True)
    with av.open(get_long_run(60) / "sky.mp4") as container:
        for index, frame in zip(range(count), container.decode(video=0), strict=False):
            cv2.imwrite(str(directory / f"images/{index:04}.jpg"), frame.to_ndarray(format="bgr24"))
    railsky.segment(sorted(directory.glob("images/*")), directory / "masks")
    return directory


def benchmark_run_commands(duration_s: int) -> None:
    run, out, size = get_long_run(duration_s), get_long_survey(duration_s), f"{duration_s * 0.03:g} km"
    points = railsky.open_survey(out).positions.geometry[::300]
    proposed = BENCHMARK_DIRECTORY / "proposed.csv"
    proposed.write_text("latitude,longitude\n" + "".join(f"{point.y},{point.x}\n" for point in points))
    scratch = BENCHMARK_DIRECTORY / "scratch"
    compare_times(
        f"init, {size}", lambda: ["init", copy_without_run_file(run)], lambda: railsky.init(copy_without_run_file(run))
    )
    compare_times(f"check, {size}", lambda: ["check", run, "--out", scratch], lambda: railsky.check(run, scratch))
    compare_times(
        f"survey, {size}",
        lambda: ["survey", run, "--out", clear_directory("scratch")],
        lambda: railsky.survey(run, clear_directory("scratch")),
    )
    compare_times(
        f"survey again, {size}", lambda: ["survey", run, "--out", scratch], lambda: railsky.survey(run, scratch)
    )
    compare_times(f"rate, {size}", lambda: ["rate", out], lambda: railsky.rate(out))
    compare_times(f"inspect, {size}", lambda: ["inspect", out, "--at", 500], lambda: railsky.inspect(out, 500))
    compare_times(
        f"balises, {size}", lambda: ["balises", out, "--proposed", proposed], lambda: railsky.balises(out, proposed)
    )
    compare_times(f"compare, {size}", lambda: ["compare", out, out], lambda: railsky.compare(out, out))
    compare_times(f"export, {size}", lambda: ["export", out], lambda: railsky.export(out, "csv"))


def benchmark_image_commands(count: int) -> None:
    data, out = write_labelled_images(count), BENCHMARK_DIRECTORY / "scratch"
    images = sorted(data.glob("images/*"))
    compare_times(
        f"segment, {count} images", lambda: ["segment", *images, "--out", out], lambda: railsky.segment(images, out)
    )
    compare_times(
        f"evaluate, {count} images", lambda: ["evaluate", data, "--out", out], lambda: railsky.evaluate(data, out=out)
    )
    compare_times(
        f"train fine-tune, 10 steps, {count} images",
        lambda: ["train", "fine-tune", "--data", data, "--steps", 10, "--out", clear_directory("scratch")],
        lambda: railsky.train("fine-tune", data=data, steps=10, out=clear_directory("scratch")),
    )


def main() -> None:
    invalid_run = clear_directory("invalid")
    invalid_run.mkdir(parents=True)
    (invalid_run / "run.toml").write_text("speed = 3\n")
    print_result("--help", f"{min(time_command('--help').wall_s for _ in range(5)):.2f} s", "0.5 s")
    print_result(
        "rejecting a run.toml",
        f"{min(time_command('survey', invalid_run, status=2).wall_s for _ in range(5)):.2f} s",
        "0.5 s",
    )
    compare_times("demo", lambda: ["demo", clear_directory("demo")], lambda: railsky.demo(clear_directory("demo")))
    for duration_s in (60, 600):
        benchmark_run_commands(duration_s)
    for count in (12, 120):
        benchmark_image_commands(count)


if __name__ == "__main__":
    main()
