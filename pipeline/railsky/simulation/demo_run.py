"""The demo: 4 km of simulated double track with a crossover, each kind of obstruction and a gap in the video."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from railsky.core.errors import InputError
from railsky.simulation.geodata_run import write_geodata_run
from railsky.simulation.runs import RUN_FILE_HEADER, write_run
from railsky.simulation.spec import DoubleTrack, Feature, MotionProfile, Rig, RunSpec

_TEMPORARY_PREFIX = ".writing-demo-"
_GEODATA_RUN = "geodata"

# The last 2.5 km are open, because a receiver needs 917 m at 110 km/h to recover after the crossover, and again after
# the end of the survey. The crossover lies among the obstructions, where no virtual balise could go in any case.
DEMO = RunSpec(
    scenery=(
        Feature("trees", -50, 560, {"height_m": 11, "setback_m": 70, "spacing_m": 25}),
        Feature("trees", 1600, 2200, {"height_m": 11, "setback_m": 70, "spacing_m": 25}),
        Feature("catenary", 120, 505),
        Feature("trees", 600, 700, {"sides": (1,), "height_m": 13, "setback_m": 16}),
        Feature("trees", 710, 780),
        Feature("cutting", 830, 930, {"depth_m": 14}),
        Feature("tunnel", 980, 1080),
        Feature("buildings", 1120, 1220),
        Feature("overbridge", 1310, 1322),
        Feature("buildings", 1345, 1440, {"height_m": 10, "setback_m": 17}),
        Feature("truss bridge", 1470, 1515),
        Feature("trees", 2200, 4200, {"height_m": 11, "setback_m": 70, "spacing_m": 50}),
        Feature("overbridge", 2600, 2612),
    ),
    journey=MotionProfile(
        speeds=((0, 27), (14, 35), (20, 35), (32, 28), (46, 28), (52, 30.5), (135, 30.5)),
        curves=(
            *((30, 0), (130, 7), (250, 7), (420, -7), (540, -7), (630, 0)),
            *((1090, 0), (1130, 7.5), (1210, -7.5), (1250, 0)),  # the crossover
            *((1270, 0), (1360, 8), (1600, 8), (1700, 0), (2100, 0), (2220, -5), (2500, -5), (2620, 0)),
            *((3000, 0), (3120, 6), (3500, 6), (3620, 0)),
        ),
    ),
    rig=Rig(mount_deg=(15.0, 1.0, -0.5)),
    seed=4,
    lost_s=(17.6, 18.4),
    observations=True,
    centreline=True,
    double_track=DoubleTrack(crossover_m=(1090, 1250), line_speeds_kmh=(130, 110, 110)),
    truth_stride=5,
)


def demo(folder: Path) -> Path:
    """Write the simulated demo run to the directory `folder`, which must be new, empty or an earlier demo.

    Its subdirectory `geodata` is a second run: the same scene as a point cloud and a surface model.
    """
    _check_output_directory(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=folder) as temporary_directory:
            run_directory = write_run(Path(temporary_directory), DEMO)
            write_geodata_run(run_directory / _GEODATA_RUN, DEMO)
            if (folder / _GEODATA_RUN).exists():
                shutil.copytree(run_directory / _GEODATA_RUN, folder / _GEODATA_RUN, dirs_exist_ok=True)
                shutil.rmtree(run_directory / _GEODATA_RUN)
            for path in sorted(run_directory.iterdir(), key=lambda path: path.name == "run.toml"):
                path.replace(folder / path.name)
    except OSError as error:
        raise InputError(folder, f"cannot be written ({error.strerror}).", "Choose another directory.") from error
    return folder


def _check_output_directory(directory: Path) -> None:
    run_file = directory / "run.toml"
    is_demo = run_file.is_file() and run_file.read_bytes().startswith(RUN_FILE_HEADER.encode())
    if not is_demo and any(not path.name.startswith(_TEMPORARY_PREFIX) for path in directory.glob("*")):
        raise InputError(directory, "contains files that are not a demo run.", "Give a new or empty directory.")
