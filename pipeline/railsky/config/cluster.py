"""A cluster recipe: the batch jobs that dask-jobqueue submits."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from railsky.config.settings import RECIPE_DIRECTORY, Settings, read_toml, validate_settings
from railsky.core.errors import InputError

Count = Annotated[int, Field(ge=1)]


class JobSettings(Settings):
    """Batch jobs of one kind."""

    jobs: Count
    """Number of jobs."""
    cores: Count
    """CPU cores per job. A GPU job uses them to decode video; a CPU job runs one worker per core."""
    memory: str
    """Memory per job, such as "16GB"."""
    walltime: str
    """Time limit per job, such as "12:00:00". SLURM's default is too short for a survey."""
    queue: str | None = None
    directives: tuple[str, ...] = ()
    """Additional #SBATCH options, such as "--constraint=h100"."""


class ClusterFile(Settings):
    """A cluster that railsky starts for one command. All nodes must share the file system and environment."""

    system: Literal["slurm"]
    interface: str
    """The network interface on which the nodes reach this machine and each other, such as "ib0"."""
    account: str | None = None
    prologue: tuple[str, ...] = ()
    """Shell lines to run before each worker, such as "module load cuda"."""
    cpu: JobSettings
    gpu: JobSettings | None = None
    """Jobs with one GPU each. Omit this table on a cluster without GPUs."""


def read_cluster_file(name_or_file: str | Path) -> ClusterFile:
    """Read a cluster recipe, given as a path or as the name of a bundled one."""
    path = Path(name_or_file) if Path(name_or_file).is_file() else RECIPE_DIRECTORY / f"{name_or_file}.toml"
    if not path.is_file():
        fix = f"Copy {RECIPE_DIRECTORY / 'slurm.toml'} and adapt it."
        raise InputError(name_or_file, "is neither a file nor the name of a bundled cluster recipe.", fix)
    return validate_settings(ClusterFile, read_toml(path), path)
