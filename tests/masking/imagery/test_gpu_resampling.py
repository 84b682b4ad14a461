from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from railsky.camera.projection import BEHIND_VEHICLE, OUTSIDE_LENS, ProjectionTable
from railsky.masking.imagery.gpu_resampling import GpuResampler
from railsky.masking.imagery.resampling import resample_to_sky_grid
from railsky.segmentation.segmenter import load_segmenter, read_model_card
from railsky.skymask.grid import SkyClass
from sky_samples import draw_fisheye_image

SIDE = read_model_card().size_px[0]
RGB = np.stack([np.rot90(draw_fisheye_image((SIDE, SIDE), (SIDE / 2,) * 2, SIDE / 2)[0], turns) for turns in range(3)])
TURNS = Rotation.from_euler("ZYX", [(0, 0, 0), (40, 5, -3), (200, -8, 6)], degrees=True).as_matrix()
SATELLITES = Rotation.random(600, rng=0).apply((0, 0, 1)).reshape(3, 200, 3)
SATELLITES[:, 0], SATELLITES[:, 1] = np.nan, (0, 0, -1)
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def build_projection(with_vehicle):
    """A stereographic lens whose circle is cut at the top."""
    table_px = np.stack(np.meshgrid(*[np.linspace(0, SIDE - 1, 65, dtype=np.float32)] * 2), axis=-1)
    vehicle = np.zeros((SIDE, SIDE), bool)
    vehicle[SIDE // 2 :, : SIDE // 4] = with_vehicle
    return ProjectionTable(table_px, 0.95, np.cos(2 * np.arctan(0.95)), (-0.5, 30.0, SIDE - 0.5, SIDE - 0.5), vehicle)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
@pytest.mark.parametrize("with_vehicle", [False, True])
def test_it_agrees_with_the_cpu_sampler(device, with_vehicle):
    resampler = GpuResampler(load_segmenter(engine="torch", device=device), build_projection(with_vehicle))
    levels, vehicle, satellites, probability = resampler.extract_masks(RGB, TURNS, SATELLITES, 0.8, 0.5)
    expected = resample_to_sky_grid(probability, build_projection(with_vehicle), TURNS, SATELLITES, 0.8, 0.5)

    assert np.abs(probability - load_segmenter().predict_sky_probability(RGB)).mean() < 1e-3
    assert (levels.dtype, satellites.dtype) == (np.uint8, np.float32)
    assert set(np.unique(levels)) == set(SkyClass)
    assert np.mean(levels != expected[0]) < 1e-4
    assert np.mean(vehicle != expected[1]) < 1e-4 if with_vehicle else vehicle is None
    np.testing.assert_allclose(satellites, expected[2], atol=2e-3)
    assert (satellites[:, :2] == OUTSIDE_LENS).all()
    assert (satellites == BEHIND_VEHICLE).any() == with_vehicle


@pytest.mark.parametrize(("engine", "device"), [("auto", "cpu"), pytest.param("auto", "cuda", marks=NO_GPU)])
def test_threads_do_not_disturb_each_other(engine, device):
    resampler = GpuResampler(load_segmenter(engine=engine, device=device), build_projection(True))

    def classify_cells(index):
        return resampler.extract_masks(RGB[[index]], TURNS[[index]], SATELLITES[[index], :0], 0.8, 0.5)[0]

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(
            list(pool.map(classify_cells, [0, 1, 2] * 3)), [classify_cells(i) for i in range(3)] * 3
        )
