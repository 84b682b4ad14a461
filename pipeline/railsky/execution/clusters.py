"""A Dask cluster on this machine, or a connection to an existing scheduler."""

import logging
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Client, Nanny, Scheduler, SpecCluster
from distributed.utils import get_mp_context

from railsky.core.errors import InputError
from railsky.core.extras import find_missing_modules, format_install_command
from railsky.execution.dask_runner import GPU, DaskRunner
from railsky.execution.runner import get_cpu_count

LOOPBACK = "127.0.0.1"
NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
# Dask's default malloc thresholds return each image buffer to the kernel, which causes page faults.
# With one arena per thread, the memory that Zarr's threads free accumulates during a run.
MALLOC_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": 1 << 28, "MALLOC_MMAP_THRESHOLD_": 1 << 25, "MALLOC_ARENA_MAX": 1}
DASK_CONFIG = {
    **{f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in MALLOC_ENVIRONMENT.items()},
    "distributed.worker.profile.enabled": False,  # it samples every thread a hundred times a second
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.client.scheduler-info-interval": "60s",
    "distributed.scheduler.active-memory-manager.start": False,  # results are fetched at once
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def start_local_cluster(worker_count: int | None, use_gpus: bool, modules: Sequence[str]) -> Iterator[DaskRunner]:
    """Start `worker_count` CPU workers (default: one per core) and, if `use_gpus`, one worker per GPU.

    The workers start and import `modules` in the background.
    """
    gpus = find_visible_gpus() if use_gpus else []
    with (
        dask.config.set(DASK_CONFIG),
        _restore_environment(),
        _preload_modules(modules),
        _hide_main_module(),
        TemporaryDirectory(prefix="railsky-") as scratch_directory,
    ):
        scheduler = {"cls": Scheduler, "options": {"host": LOOPBACK, "port": 0} | NO_DASHBOARD}
        with (
            SpecCluster(scheduler=scheduler, silence_logs=logging.CRITICAL) as cluster,
            Client(cluster, set_as_default=False) as client,  # before scaling, or it would wait for the workers
        ):
            cluster.worker_spec.update(
                build_worker_specs(worker_count or get_cpu_count(), gpus, scratch_directory, modules)
            )
            cluster.scale(len(cluster.worker_spec))
            yield DaskRunner(client, "the local cluster", has_gpus=bool(gpus), is_local=True)


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[DaskRunner]:
    """Connect to the Dask scheduler at `address`. Raises InputError after a timeout of 10 s."""
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        fix = "Check that `dask scheduler` runs there, and give its address as tcp://HOST:PORT."
        raise InputError(address, f"no Dask scheduler answers ({error}).", fix) from error
    with client:
        yield DaskRunner(client, address)


def find_visible_gpus() -> list[str]:
    """Return the entries of CUDA_VISIBLE_DEVICES that select one usable GPU each. Warn if a GPU is not usable."""
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    if inherited in ("", "-1") or not _has_nvidia_gpu():  # avoids importing torch
        return []
    if missing := find_missing_modules("gpu"):
        cause = f"the extra 'gpu' is not installed (missing: {', '.join(missing)}). Install it with:"
        _warn_gpu_unused(f"{cause}\n  {format_install_command('gpu')}")
        return []
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if torch.version.cuda is None:
        _warn_gpu_unused(f"torch {torch.__version__} was built without CUDA. Install a CUDA build from pytorch.org.")
    elif not count:
        fix = f"Check that the driver supports CUDA {torch.version.cuda}, and CUDA_VISIBLE_DEVICES={inherited!r}."
        _warn_gpu_unused(f"torch {torch.__version__} finds no CUDA device. {fix}")
    return [entry.strip() for entry in inherited.split(",")][:count] if inherited else list(map(str, range(count)))


def _has_nvidia_gpu() -> bool:
    program = shutil.which("nvidia-smi")
    return program is not None and subprocess.run([program, "--list-gpus"], capture_output=True).returncode == 0


def _warn_gpu_unused(cause: str) -> None:
    warnings.warn(f"This machine has an NVIDIA GPU, but segmentation runs on the CPU: {cause}", stacklevel=3)


def build_worker_specs(
    cpu_worker_count: int, gpus: list[str], scratch_directory: str, modules: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Return `SpecCluster` worker specifications by name. Each GPU worker sees only its own entry of `gpus`."""
    options = {"host": LOOPBACK, "memory_limit": 0, "local_directory": scratch_directory, "preload": list(modules)}
    options |= {"silence_logs": logging.CRITICAL} | NO_DASHBOARD

    def build_spec(thread_count: int, device: str) -> dict[str, Any]:
        hardware = {"resources": {GPU: 1} if device else {}, "env": {"CUDA_VISIBLE_DEVICES": device}}
        return {"cls": Nanny, "options": options | hardware | {"nthreads": thread_count}}

    specs = {f"gpu-{index}": build_spec(max(cpu_worker_count // len(gpus), 2), gpu) for index, gpu in enumerate(gpus)}
    return specs | {f"cpu-{index}": build_spec(1, "") for index in range(cpu_worker_count)}


@contextmanager
def _restore_environment() -> Iterator[None]:
    """Dask's nannies set their workers' variables, such as OMP_NUM_THREADS, in this process's environment."""
    names = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED", "__DASK_PARENT_PID"]
    previous = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _preload_modules(modules: Sequence[str]) -> Iterator[None]:
    """Fork workers from one server process that has imported `modules`. That is safe only on Linux."""
    if sys.platform != "linux":
        with dask.config.set({"distributed.worker.multiprocessing-method": "spawn"}):
            yield
        return
    from multiprocessing import forkserver

    previous = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]  # there is no public getter
    try:
        with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
            get_mp_context().set_forkserver_preload(["distributed", *modules])
            yield
    finally:
        forkserver.set_forkserver_preload(previous)


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep workers from running the user's script again, so that it needs no `__main__` guard."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
