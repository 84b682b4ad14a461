"""A survey from a `MaskSource` without video or camera."""

from dataclasses import dataclass

import numpy as np
import pytest

import railsky
from railsky.core.quality_flags import QualityFlag, describe_flags
from railsky.skymask.grid import SkyClass
from railsky.store.records import serialize_path
from railsky.store.run_creation import RunPlan
from railsky.store.schema import Array, allocate_chunk_arrays, get_chunk_array_shapes
from railsky.trajectory.run_path import RunPath
from railsky.workflow import survey as workflow

POSITION_COUNT = 201
TUNNEL_M, FLAGGED_M = (40, 60), (120, 150)


@dataclass
class SyntheticChunk:
    shapes: dict
    distance_m: np.ndarray

    def compute_masks(self, resources):
        arrays = allocate_chunk_arrays(self.shapes, len(self.distance_m))
        in_tunnel, is_flagged = (np.digitize(self.distance_m, interval_m) == 1 for interval_m in (TUNNEL_M, FLAGGED_M))
        arrays[Array.MASK][:] = np.where(in_tunnel, SkyClass.BLOCKED, SkyClass.SKY)[:, None, None]
        arrays[Array.MASK_FLAGS][:] = is_flagged * QualityFlag.LOW_CONFIDENCE.value
        return arrays


class SyntheticSource:
    """A northbound line under open sky, with a tunnel and an interval of flagged masks."""

    worker_files = ()

    def __init__(self):
        distance_m = np.arange(POSITION_COUNT, dtype=float)
        zeros, time_gps_s = np.zeros(POSITION_COUNT), 1.4e9 + distance_m / 20
        lat_deg, lon_deg = 50 + distance_m / 111_229, zeros + 10
        pass_index, trusted = np.zeros(POSITION_COUNT, np.int64), np.ones(POSITION_COUNT, bool)
        self.path = RunPath("synthetic", distance_m, lat_deg, lon_deg, time_gps_s, pass_index, trusted, zeros)
        zero_arrays = Array.BEARING_DEG, Array.REACH_M, Array.PASS_INDEX, Array.POSE_FLAGS, Array.HAS_ORBITS
        values = dict.fromkeys(zero_arrays, zeros) | {Array.TIME_GPS_S: time_gps_s, Array.SPEED_M_S: zeros + 20}
        values |= {Array.DISTANCE_M: distance_m, Array.LAT_DEG: lat_deg, Array.LON_DEG: lon_deg}
        values[Array.FACING_KNOWN] = np.ones(POSITION_COUNT)
        arrays = {array: column.astype(array.dtype) for array, column in values.items()} | serialize_path(self.path)
        attrs = {"simulated": True, "satellites": [], "has_tilt": True, "antenna_offset_m": 0.0}
        attrs |= {"constellation": None, "observations": None}
        provenance = {"name": "synthetic", "source": "run.toml", "footage": [], "inputs": {}, "model": {}}
        self.plan = RunPlan(arrays, attrs, provenance | {"findings": []})

    def prepare_chunk(self, rows):
        return SyntheticChunk(get_chunk_array_shapes(self.plan.attrs), self.plan.arrays[Array.DISTANCE_M][rows])


@pytest.fixture
def survey(mask_video_run, tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "_open_sources", lambda *_: [SyntheticSource()])
    return railsky.survey(mask_video_run, tmp_path, workers=0, chunk_positions=64)


def test_source_without_camera_is_rated_stored_and_inspected(survey):
    ratings = survey.segments.set_index("from_m")["rating"]
    assert ratings[[10, 50, 90, 130, 180]].tolist() == ["suitable", "unsuitable", "suitable", "unknown", "suitable"]
    assert survey.runs[0].frames_rejected == {describe_flags(QualityFlag.LOW_CONFIDENCE): 30}
    assert survey.positions["n_los"].isna().all()
    assert railsky.rate(survey.directory).segments.equals(survey.segments)
    assert railsky.inspect(survey.directory, 50).position["availability"] == 0
    assert railsky.open_sky(survey.directory).sizes["position"] == POSITION_COUNT
