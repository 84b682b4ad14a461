"""A survey's `segments` layer, read back as linearly referenced track."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd

from railsky.core.arrays import FloatArray, IntArray
from railsky.core.errors import InputError
from railsky.core.intervals import mark_changes
from railsky.track.linear_referencing.polylines import Polylines
from railsky.track.linear_referencing.projection import find_lines_near
from railsky.track.network import Network
from railsky.track.topology.junctions import Junctions, find_junctions

_JUNCTION_RADIUS_M = 1000.0


@dataclass(frozen=True, eq=False)
class SavedTrack:
    """Saved segments and their network. Without a centreline, each run is one track of `network`."""

    network: Network
    key: str  # the column that names a line: "track_id" or "run"
    segments: pd.DataFrame  # those on a line, sorted by `line` and `from_m`

    @classmethod
    def from_layer(cls, segments: gpd.GeoDataFrame, network: Network | None) -> SavedTrack:
        """Reference `segments` to `network`, or rebuild the runs from their geometry if it is None."""
        key = "run" if network is None else "track_id"
        table = segments[segments[key].notna()]
        names = table[key].unique().astype(object) if network is None else network.track_id
        table = table.assign(line=pd.Index(names).get_indexer(pd.Index(table[key])))
        if (table["line"] < 0).any():
            cause = "has segments on tracks that are missing from its stored centreline."
            raise InputError("survey.gpkg", cause, "Write it again with `railsky rate`.")
        table = table.sort_values(["line", "from_m"], ignore_index=True)
        if network is not None:
            return cls(network, key, table)
        pieces = Polylines.from_shapes(table["geometry"].to_numpy())
        from_m, to_m = (table[end].to_numpy()[pieces.vertex_line] for end in ("from_m", "to_m"))
        fraction = pieces.measure_m / np.maximum(pieces.end_m, 1e-9)[pieces.vertex_line]
        first = pieces.first[np.append(mark_changes(table["line"].to_numpy()), True)]
        runs = Polylines(pieces.ecef_m, from_m + fraction * (to_m - from_m), first)
        names = np.asarray(names, object)
        return cls(Network(runs, names, names, np.full(len(names), "", object)), key, table)

    def find_junctions(self, extra_line: IntArray | None = None, extra_m: FloatArray | None = None) -> Junctions | None:
        """Return the junctions near the segments or the extra locations, unsurveyed branches included.

        Returns None without a centreline.
        """
        if self.key == "run":
            return None
        lines, surveyed = self.network.lines, self.segments["line"].to_numpy()
        line, at_m = surveyed[::10], self.segments["from_m"].to_numpy()[::10]
        if extra_line is not None and extra_m is not None:
            line, at_m = np.append(line, extra_line[extra_line >= 0]), np.append(at_m, extra_m[extra_line >= 0])
        near = find_lines_near(lines, lines.interpolate_ecef_m(line, at_m), _JUNCTION_RADIUS_M)
        return find_junctions(lines, np.union1d(near, surveyed))

    def format_location(self, line: int, at_m: float) -> str:
        """Return a location as text: its kilometre if it has one, otherwise its measure."""
        name = self.network.track_id[line]
        if self.key == "run":
            return f"{at_m:.0f} m along the run {name}"
        km: FloatArray = self.network.kilometres.interpolate(self.network.lines, np.array([line]), np.array([at_m]))
        return f"km {km[0]:.3f} of track {name}" if np.isfinite(km[0]) else f"{at_m:.0f} m along track {name}"
