"""Runs for `railsky validate`: simulated ones under open sky, and the public car drives."""

from pathlib import Path

from railsky.config.receiver_run import read_receiver_run_file
from railsky.config.recipe import load_recipe
from railsky.simulation.runs import write_receiver_run
from railsky.simulation.spec import MotionProfile, RangeErrors, RunSpec
from railsky.workflow.ranges import read_run_ranges

RECIPE = load_recipe()
_TOKYO, _HONG_KONG = Path("data/drive/tokyo-2023-06-22"), Path("data/geodata/hk-tst/drive-2019")


def write_simulated_run(directory, duration_s=60, rate_hz=1, seed=0, **errors):
    """Write a run at 20 to 30 m/s with `RangeErrors(**errors)`."""
    journey = MotionProfile(speeds=((0, 20), (duration_s, 30)))
    return write_receiver_run(directory, RunSpec(journey=journey, ranges=RangeErrors(**errors), seed=seed), rate_hz)


def read_ranges(run):
    return read_run_ranges(read_receiver_run_file(run))


def write_public_run(directory, shared, name):
    """Write a run.toml for the drive `name`, "tokyo" or "hong-kong", and return its directory."""
    directory.mkdir(parents=True, exist_ok=True)
    if name == "tokyo":
        source = shared / _TOKYO
        pose, orbits, observations = source / "reference.csv", [source / "rover.nav.gz"], source / "rover.obs.gz"
    else:
        source, pose = shared / _HONG_KONG, directory / "pose.csv"
        rows = (source / "groundTruth_TST.csv").read_text()
        pose.write_text(f"gps_week,gps_seconds,latitude,longitude,height\n{rows}")
        orbits, observations = sorted(source.glob("hksc*")), source / "COM3_190428_124409.obs.gz"
    (directory / "run.toml").write_text(
        f"pose = {{ file = '{pose}', time_scale = 'gps' }}\n"
        f"orbits.files = {[str(path) for path in orbits]}\nobservations.files = ['{observations}']\n"
    )
    return directory
