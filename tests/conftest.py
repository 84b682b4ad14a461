import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import railsky

settings.register_profile("railsky", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("railsky")


@pytest.fixture(scope="session")
def shared():
    """The directory of public data and reference runs, which is not part of the repository."""
    directory = Path(os.environ.get("RAILSKY_SHARED", Path(__file__).parents[2] / "shared"))
    if not (directory / "data").is_dir():
        pytest.skip(f"no public test data in {directory}; set RAILSKY_SHARED")
    return directory.resolve()


@pytest.fixture(scope="session")
def mask_video_run(tmp_path_factory):
    """A simulated run with a sky-mask video, past buildings and through a tunnel, without alignment checks."""
    from railsky.simulation.runs import write_run
    from railsky.simulation.spec import Feature, Rig, RunSpec

    directory = tmp_path_factory.mktemp("runs") / "line"
    features = Feature("buildings", 60, 110), Feature("tunnel", 170, 200)
    write_run(directory, RunSpec(features, rig=Rig(size_px=(224, 200), content="sky-mask"), centreline=True))
    with (directory / "run.toml").open("a") as stream:
        stream.write("\n[checks]\nalignment = false\n")
    return directory


@pytest.fixture(scope="session")
def reference_survey(mask_video_run, tmp_path_factory):
    """The survey of `mask_video_run`, computed serially in one chunk. Read-only."""
    return railsky.survey(mask_video_run, tmp_path_factory.mktemp("reference"), workers=0, chunk_positions=1024)


@pytest.fixture
def run_copy(mask_video_run, tmp_path):
    """A writable copy of `mask_video_run`."""
    return shutil.copytree(mask_video_run, tmp_path / "line")


@pytest.fixture
def survey_copy(reference_survey, tmp_path):
    """A writable copy of the output directory of `reference_survey`."""
    return shutil.copytree(reference_survey.directory, tmp_path / "out")
