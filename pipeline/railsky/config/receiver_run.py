"""The schema and reader of a run.toml without a source of masks, which only `railsky validate` takes."""

from pathlib import Path

from railsky.config.geodata import AnyRunFile, read_any_run_file
from railsky.config.pose import PoseConfig
from railsky.config.run_file import (
    AntennaTable,
    BaseRunFile,
    ChecksTable,
    ObservationsTable,
    OrbitsTable,
    find_run_file,
)
from railsky.config.settings import read_toml


class ReceiverRunFile(BaseRunFile):
    """A trajectory with a receiver's observations. Paths are relative to the run.toml, or absolute."""

    simulated: bool = False
    """The run was generated, not recorded; every output then says so."""
    antenna: AntennaTable | None = None
    pose: PoseConfig
    """A [pose] table with file and time_scale."""
    orbits: OrbitsTable
    """An [orbits] table whose files include a RINEX navigation file."""
    observations: ObservationsTable
    """An [observations] table with the receiver's RINEX files."""
    checks: ChecksTable = ChecksTable()


def read_receiver_run_file(location: Path) -> AnyRunFile | ReceiverRunFile:
    """Read a run.toml as `read_any_run_file` does, but also accept one without video and geodata."""
    path = find_run_file(location).resolve()
    if (table := read_toml(path)).keys() & {"video", "camera", "geodata", "route"}:
        return read_any_run_file(path)
    return ReceiverRunFile.from_table(table, path)
