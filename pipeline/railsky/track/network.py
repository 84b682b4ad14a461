"""The track network: centrelines with their names, speeds, kilometres and placement constraints."""

import io
import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.track.linear_referencing.attributes import LinearAttribute
from railsky.track.linear_referencing.polylines import Polylines


class BaliseKind(StrEnum):
    """Whether a balise is detected by GNSS or installed in the track."""

    VIRTUAL = "virtual"
    PHYSICAL = "physical"


class Direction(StrEnum):
    """The directions of travel that a balise serves. Forward is with increasing measure."""

    FORWARD = "forward"
    REVERSE = "reverse"
    BOTH = "both"


class ExcludedKinds(StrEnum):
    """The kinds of balise that a zone excludes."""

    VIRTUAL = "virtual"
    PHYSICAL = "physical"
    BOTH = "both"


class FixedBalise(NamedTuple):
    """A balise whose location the planner has fixed. `line` is a track index."""

    name: str
    kind: BaliseKind
    direction: Direction
    line: int
    at_m: float


class ExcludedZone(NamedTuple):
    """An interval of track in which balises are not allowed. `line` is a track index."""

    reason: str
    kind: ExcludedKinds
    line: int
    from_m: float
    to_m: float

    def excludes_kind(self, kind: BaliseKind) -> bool:
        """Return whether the zone applies to balises of `kind`."""
        return self.kind in (ExcludedKinds(kind), ExcludedKinds.BOTH)


@dataclass(frozen=True)
class PlacementConstraints:
    """The planner's constraints on balise placement."""

    fixed: tuple[FixedBalise, ...] = ()
    excluded: tuple[ExcludedZone, ...] = ()


FORMAT_VERSION = 1
# Just below the minimum track spacing, so that a run on an unmapped track is not matched to its neighbour.
MAX_OFFSET_M = 3.5


@dataclass(frozen=True, eq=False)
class Network:
    """Tracks and their attributes. Track i is line i of `lines`."""

    lines: Polylines
    track_id: NDArray[np.object_]  # unique
    track_name: NDArray[np.object_]  # as in the input file; not necessarily unique
    line_id: NDArray[np.object_]  # "" where the file gives none
    speeds_kmh: LinearAttribute = field(default_factory=lambda: LinearAttribute.from_rows([]))
    kilometres: LinearAttribute = field(default_factory=lambda: LinearAttribute.from_rows([]))
    # The sign of the only permitted direction of travel; 0 or no interval where both are permitted.
    one_way: LinearAttribute = field(default_factory=lambda: LinearAttribute.from_rows([]))
    constraints: PlacementConstraints = field(default_factory=PlacementConstraints)
    max_offset_m: float = MAX_OFFSET_M
    datum_accuracy_m: float = 0.0  # of the centreline's transformation to WGS 84, where PROJ states more than 1 m
    inputs: dict[str, str] = field(default_factory=dict)  # file name to fingerprint; the centreline is the first
    notes: tuple[str, ...] = ()  # diagnostics from reading the files

    @property
    def name(self) -> str:
        """The centreline's file name, for messages."""
        return next(iter(self.inputs), "the centreline")

    def permits_travel(self, line: IntArray, at_m: FloatArray, sign: IntArray | int) -> BoolArray:
        """Return whether trains may pass each location in the direction `sign` (+1 with increasing measure)."""
        return ~(self.one_way.interpolate(self.lines, line, at_m) * sign < 0)

    def to_bytes(self) -> bytes:
        """Serialise to a NumPy .npz archive of plain arrays with a JSON header. Stores depend on this format."""
        header = {
            "format_version": FORMAT_VERSION,
            "track_id": self.track_id.tolist(),
            "track_name": self.track_name.tolist(),
            "line_id": self.line_id.tolist(),
            "fixed": [
                [balise.name, balise.kind, balise.direction, balise.line, balise.at_m]
                for balise in self.constraints.fixed
            ],
            "excluded": [
                [zone.reason, zone.kind, zone.line, zone.from_m, zone.to_m] for zone in self.constraints.excluded
            ],
            "max_offset_m": self.max_offset_m,
            "datum_accuracy_m": self.datum_accuracy_m,
            "inputs": self.inputs,
            "notes": self.notes,
        }
        stream = io.BytesIO()
        np.savez_compressed(
            stream,
            header=np.frombuffer(json.dumps(header).encode(), np.uint8),
            ecef_m=self.lines.ecef_m,
            first=self.lines.first,
            speeds_kmh=self.speeds_kmh.to_rows(),
            kilometres=self.kilometres.to_rows(),
            one_way=self.one_way.to_rows(),
        )
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Network:
        """Deserialise the output of `to_bytes`. Raises InputError for another format version."""
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        header = json.loads(arrays["header"].tobytes())
        if header["format_version"] != FORMAT_VERSION:
            cause = f"has a centreline in format {header['format_version']}; expected format {FORMAT_VERSION}."
            raise InputError("sky.zarr", cause, "Upgrade railsky, or survey again with --track.")
        return cls(
            lines=Polylines.from_vertices(arrays["ecef_m"], arrays["first"]),
            track_id=np.array(header["track_id"], object),
            track_name=np.array(header["track_name"], object),
            line_id=np.array(header["line_id"], object),
            speeds_kmh=LinearAttribute.from_rows(arrays["speeds_kmh"]),
            kilometres=LinearAttribute.from_rows(arrays["kilometres"]),
            one_way=LinearAttribute.from_rows(arrays.get("one_way", [])),
            constraints=PlacementConstraints(
                tuple(
                    FixedBalise(name, BaliseKind(kind), Direction(direction), *location)
                    for name, kind, direction, *location in header["fixed"]
                ),
                tuple(ExcludedZone(reason, ExcludedKinds(kind), *span) for reason, kind, *span in header["excluded"]),
            ),
            max_offset_m=header["max_offset_m"],
            datum_accuracy_m=header.get("datum_accuracy_m", 0.0),
            inputs=header["inputs"],
            notes=tuple(header["notes"]),
        )
