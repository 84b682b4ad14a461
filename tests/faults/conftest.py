import os
from pathlib import Path

import pytest

import simulated_runs


@pytest.fixture(scope="session", autouse=True)
def _set_simulation_directories(tmp_path_factory, worker_id):
    """Share rendered runs between pytest workers. `RAILSKY_SIMULATED_RUNS` names a directory that persists them."""
    worker_directory = tmp_path_factory.getbasetemp()
    runs = (
        os.environ.get("RAILSKY_SIMULATED_RUNS")
        or (worker_directory if worker_id == "master" else worker_directory.parent) / "simulated"
    )
    simulated_runs.DIRECTORIES.update(runs=Path(runs), surveys=worker_directory)
