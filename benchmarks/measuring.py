"""Timing of processes and functions, and the simulated runs that the benchmarks share."""

import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from railsky.simulation.long_run import write_long_run

BENCHMARK_DIRECTORY = Path("outputs/bench").absolute()
SEED = 7
_POLL_INTERVAL_S = 1.0  # more frequent polling takes CPU time from the measured processes


class TimedProcess:
    """Wall time, CPU time and peak memory of a Python process and its children, excluding time while suspended."""

    def __init__(self, *arguments: object, status: int = 0) -> None:
        self._arguments, self._status = [sys.executable, *map(str, arguments)], status
        self._process: psutil.Popen | None = None
        self._peak_bytes: dict[int, int] = {}
        self._cpu_s: dict[int, float] = {}
        self.wall_s, self.workers_cpu_s, self.has_exited = 0.0, 0.0, False
        self.main_gb = self.worker_gb = 0.0  # peak resident memory

    def run(self, max_duration_s: float = math.inf) -> TimedProcess:
        """Start or resume the process, and suspend it after `max_duration_s` unless it has exited."""
        start_s = time.perf_counter()
        if self._process:
            os.killpg(self._process.pid, signal.SIGCONT)
        else:
            self._log = TemporaryFile("w+")  # noqa: SIM115
            self._process = psutil.Popen(self._arguments, stdout=self._log, stderr=self._log, process_group=0)
        try:
            while self._process.poll() is None and time.perf_counter() - start_s < max_duration_s:
                with suppress(psutil.Error):
                    for process in (self._process, *self._process.children(recursive=True)):
                        self._peak_bytes[process.pid] = max(
                            self._peak_bytes.get(process.pid, 0), process.memory_info().rss
                        )
                        self._cpu_s[process.pid] = sum(process.cpu_times()[:2])
                with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                    self._process.wait(min(_POLL_INTERVAL_S, max(start_s + max_duration_s - time.perf_counter(), 0)))
        finally:
            self.has_exited = self._process.poll() is not None
            if not self.has_exited:  # if the benchmark exits, the orphaned process group receives SIGHUP
                os.killpg(self._process.pid, signal.SIGSTOP)
        self.wall_s += time.perf_counter() - start_s
        if self.has_exited:
            with self._log:
                self._log.seek(0)
                if self._process.returncode != self._status:
                    raise subprocess.SubprocessError(self._log.read())
            self.main_gb = self._peak_bytes.pop(self._process.pid, 0) / 1e9
            self.worker_gb = max(self._peak_bytes.values(), default=0) / 1e9
            self.workers_cpu_s = sum(cpu_s for pid, cpu_s in self._cpu_s.items() if pid != self._process.pid)
        return self


def time_command(*arguments: object, status: int = 0) -> TimedProcess:
    """Run `railsky` with `arguments`, and require the exit status `status`."""
    return TimedProcess("-m", "railsky", *arguments, status=status).run()


def run_interleaved(time_slices_s: dict[TimedProcess, float]) -> None:
    """Run the processes round-robin, each for its time slice while the others are suspended, until all have exited.

    The speed of a shared machine can halve within a minute. Slices in proportion to the total times expose all
    processes to the same variation, so the ratios of their times remain valid.
    """
    while unfinished := [process for process in time_slices_s if not process.has_exited]:
        for process in unfinished:
            process.run(time_slices_s[process])


def measure_wall_s(function: Callable[[], object]) -> float:
    """Return the wall time of one call, with standard error discarded."""
    with redirect_stderr(StringIO()):
        start_s = time.perf_counter()
        function()
        return time.perf_counter() - start_s


def get_long_run(duration_s: int) -> Path:
    """Return the directory of a simulated run, which is rendered on first use."""
    directory = BENCHMARK_DIRECTORY / f"line-{duration_s}s"
    return directory if (directory / "run.toml").exists() else write_long_run(directory, duration_s, SEED)


def clear_directory(name: str) -> Path:
    """Delete the benchmark directory `name`, and return its path."""
    BENCHMARK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(BENCHMARK_DIRECTORY / name, ignore_errors=True)
    return BENCHMARK_DIRECTORY / name


def get_long_survey(duration_s: int) -> Path:
    """Return the output directory of a long run, which is surveyed on first use."""
    run, out = get_long_run(duration_s), BENCHMARK_DIRECTORY / f"survey-{duration_s}s"
    if not (out / "survey.gpkg").exists():
        time_command("survey", run, "--out", out, "--track", run / "track.geojson")
    return out


def print_result(label: str, result: str, target: str = "") -> None:
    """Print process row of the results table."""
    print(f"{label:<58}{result:<44}{target and 'target: ' + target}".rstrip(), flush=True)
