import json

import numpy as np

from railsky.placement.reasons import BaliseReason
from railsky.readers.track.network_files import read_network
from railsky.simulation.centreline import build_centreline
from railsky.simulation.demo_run import DEMO
from railsky.simulation.drive import Drive
from railsky.simulation.runs import compute_frame_times_s
from railsky.trajectory.run_path import RunPath
from track_samples import assess_run


def test_demo_line_gives_virtual_and_physical_balises_and_a_saving(tmp_path):
    """Treats all scenery within 15 m of the track as a blockage, in place of rendering it."""
    drive = Drive(DEMO.journey, DEMO.rig.height_m)
    states = drive.compute_states(compute_frame_times_s(DEMO))
    (tmp_path / "track.geojson").write_text(
        json.dumps(build_centreline(drive, 0, states.along_m[-1], DEMO.double_track))
    )
    count = len(states.along_m)
    samples = states.distance_m, states.lat_deg, states.lon_deg, states.time_gps_s
    path = RunPath("demo", *samples, np.zeros(count, int), np.ones(count, bool), np.full(count, 0.05))
    near = [item for item in DEMO.scenery if item.kind != "catenary" and item.options.get("setback_m", 0) < 15]
    poor = [(item.from_m - 15, item.to_m + 15, 0) for item in near]
    result = assess_run(path, read_network(tmp_path / "track.geojson"), poor=poor)
    balises = result.balises.sort_values("km")
    assert list(zip(balises.track_id, balises.kind, strict=True)) == [
        ("1", "physical"),
        ("X1", "physical"),
        ("2", "virtual"),
        ("2", "virtual"),
    ]
    assert balises.reason.iloc[1] == BaliseReason.TRACK_CONFIRMATION
    assert balises.km.between(12, 16.2).all()
    assert result.physical_only_count == 4  # 4.1 km at a spacing of 1 km
