import numpy as np
import pytest

from railsky.rating.disagreement import explain_disagreement
from railsky.simulation import structures
from railsky.simulation.scene import SceneBuilder, TrackAlignment
from railsky.simulation.tracing import Rays, trace_rays
from railsky.skymask.grid import SkyClass, compute_cell_directions_enu

BUILDERS = {
    "open": lambda builder: None,
    "trees": lambda builder: structures.build_trees(builder, 0, 100, 1, height_m=18, setback_m=12),
    "building": lambda builder: structures.build_buildings(builder, 0, 100, 1, height_m=25),
    "roof": lambda builder: structures.build_overbridge(builder, 50, 20),
}


def render_mask(name, seed):
    builder = SceneBuilder(TrackAlignment(np.zeros(100)), seed)
    BUILDERS[name](builder)
    sky = trace_rays(
        builder.build_scene(),
        builder.line.compute_points_enu_m(50, 0, 4.2),
        np.eye(3),
        Rays(compute_cell_directions_enu(), 0.017),
    ).sky
    return np.where(sky > 0.5, SkyClass.SKY, SkyClass.BLOCKED)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("camera", "geodata", "is_camera_newer", "expected"),
    [
        ("building", "open", True, "new building"),
        ("open", "building", False, "new building"),
        ("open", "trees", True, "felled trees"),
        ("trees", "open", True, "grown"),
        ("open", "roof", True, "roof or a bridge taken for sky"),
        ("trees", "trees", True, "small differences"),
    ],
)
def test_cause_follows_from_shape_and_dates(camera, geodata, is_camera_newer, expected, seed):
    assert expected in explain_disagreement(render_mask(camera, seed), render_mask(geodata, seed), is_camera_newer)
