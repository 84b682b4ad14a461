"""The shipped model against labels made by others, and against scenes that it was not trained on."""

import numpy as np
import pytest

from railsky.segmentation.segmenter import load_segmenter, read_model_card
from railsky.segmentation.still_images import crop_and_resize
from railsky.simulation import structures
from railsky.simulation.materials import Material, build_texture_atlas
from railsky.simulation.scene import SceneBuilder, TrackAlignment
from railsky.simulation.shading import generate_procedural_sky, shade_geometry
from railsky.simulation.structures import build_catenary
from railsky.simulation.tracing import Rays, trace_rays
from railsky.training.data.datasets import list_samples
from railsky.training.evaluation import load_predictor, score_samples
from survey_checks import mark_missed_target


def test_accuracy_on_held_out_fisheye_images(shared):
    samples = list_samples(shared / "data/sky/fisheye", names=("282150", "282352"))
    scores = score_samples(samples, load_predictor("default"))[0].scores
    assert scores.mean_iou >= 0.943
    assert scores.false_sky <= 0.02


def test_int8_changes_few_pixels_of_real_images(shared):
    samples = list_samples(shared / "data/sky/fisheye", names=("282150", "282352"))
    rgb = np.stack([crop_and_resize(sample.read()[0], None, read_model_card().size_px) for sample in samples])
    int8, floats = (load_segmenter(engine=engine).predict_sky_probability(rgb) > 0.8 for engine in ("auto", "torch"))
    assert np.mean(int8 != floats) < 0.005
    assert np.mean(int8 & ~floats) < 0.002


@mark_missed_target("the model misses blank white sky above streets, and takes bare crowns for solid")
def test_sky_iou_on_camvid(shared):
    samples = list_samples(shared / "data/sky/camvid-test")[::3]
    assert score_samples(samples, load_predictor("default"))[0].scores.sky_iou > 0.838


def segment_scene(build, weather):
    """The probability and the true share of sky, of the pixels above the elevation mask."""
    segmenter, site = load_segmenter(), SceneBuilder(TrackAlignment(np.full(400, 20.0)), seed=5)
    build(site)
    y, x = (np.indices(segmenter.card.size_px) * 2 + 1) / segmenter.card.size_px[0] - 1
    off_axis = np.hypot(x, y) * np.pi / 2
    rays = np.dstack(
        [x * np.sinc(off_axis / np.pi) * np.pi / 2, y * np.sinc(off_axis / np.pi) * np.pi / 2, np.cos(off_axis)]
    )
    geometry = trace_rays(
        site.build_scene(),
        site.line.compute_points_enu_m(200, 0, 4.2),
        np.eye(3),
        Rays(np.where(rays[..., 2:] > 0, rays, np.nan)),
    )
    rgb = shade_geometry(
        geometry, build_texture_atlas(5), generate_procedural_sky(weather, np.array([0.5, -0.5, 0.707]), 5)
    )
    above_10_deg = off_axis < np.radians(80)
    return segmenter.predict_sky_probability(rgb[None])[0][above_10_deg], geometry.sky[above_10_deg]


@pytest.mark.parametrize("light", [0.003, 0.3])
def test_a_tunnel_and_its_lamps_are_never_sky(light):
    probability, _ = segment_scene(lambda site: structures.build_tunnel(site, 50, 350, True, light), "clear")
    assert probability.max() < 0.5


@pytest.mark.parametrize("weather", ["clear", "cloudy", "overcast"])
def test_sun_and_clouds_are_sky_and_wires_stay_thin(weather):
    probability, sky = segment_scene(lambda site: build_catenary(site, 0, 400, 45), weather)
    assert np.sum(probability < 0.8) < 1.5 * np.sum(sky < 0.99)


@pytest.mark.parametrize("weather", ["clear", "cloudy", "overcast"])
def test_masts_are_not_sky(weather):
    probability, sky = segment_scene(lambda site: build_catenary(site, 0, 400, 45), weather)
    assert np.mean(probability[sky < 0.1] > 0.5) < 0.05


def test_a_glass_tower_is_not_sky():
    probability, sky = segment_scene(lambda site: site.add_block(Material.GLASS, (200, 25, 45), (50, 30, 90)), "cloudy")
    assert np.mean(sky == 0) > 0.15
    assert np.mean(probability[sky == 0] > 0.5) < 0.02
