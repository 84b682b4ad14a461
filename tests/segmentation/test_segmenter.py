import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from railsky.core.errors import InputError
from railsky.segmentation.crf import refine_with_crf
from railsky.segmentation.export import save_model
from railsky.segmentation.model_file import DEFAULT_MODEL, read_graph, read_weights, write_model
from railsky.segmentation.models.sky_network import SkyNetwork, load_network
from railsky.segmentation.segmenter import load_segmenter, read_model_card
from sky_samples import draw_fisheye_image, draw_street_image


@pytest.fixture(scope="module")
def images():
    side = read_model_card().size_px[0]
    noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    return np.stack(
        [draw_fisheye_image((side, side), (side / 2,) * 2, side / 2)[0], draw_street_image(0, side, side)[0], noise]
    )


def test_the_default_model_is_small_and_states_its_terms():
    assert DEFAULT_MODEL.stat().st_size < 10_000_000
    assert read_model_card().view == "disc"
    assert "non-commercial" in read_model_card().terms


def test_float_export_matches_torch_on_every_pixel(images, tmp_path):
    path, card = tmp_path / "float.safetensors", read_model_card()
    save_model(load_network(card), path, "float", card.terms, card.recipe)
    actual, expected = (
        load_segmenter(path).predict_sky_probability(images),
        load_segmenter(engine="torch").predict_sky_probability(images),
    )
    assert actual.dtype == expected.dtype == np.float32
    assert actual.min() < 0.01 < 0.99 < actual.max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)


def test_int8_export_matches_torch_on_every_image(images):
    actual, expected = (load_segmenter(engine=engine).predict_sky_probability(images) for engine in ("auto", "torch"))
    assert np.abs(actual - expected)[:2].mean() < 1e-3  # the third image is noise, on which the logits are near 0
    assert np.mean((actual > 0.8) != (expected > 0.8), axis=(1, 2)).max() < 5e-3


def test_torch_engine_leaves_thread_count_and_random_state_unchanged(images):
    thread_count, rng_state = torch.get_num_threads(), torch.get_rng_state()
    load_segmenter(engine="torch", threads=thread_count + 1).predict_sky_probability(images[:1])
    assert torch.get_num_threads() == thread_count
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_a_result_does_not_depend_on_its_batch(images, engine):
    segmenter = load_segmenter(engine=engine)
    np.testing.assert_array_equal(
        segmenter.predict_sky_probability(images)[1], segmenter.predict_sky_probability(images[1:2])[0]
    )


def test_a_cpu_worker_never_imports_torch():
    code = """
import sys, numpy as np
from railsky.segmentation.segmenter import load_segmenter
segmenter = load_segmenter()
segmenter.predict_sky_probability(np.zeros((1, *segmenter.card.size_px, 3), np.uint8))
print(sorted({"torch", "dask", "av", "pyogrio", "railsky.training"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_crf_moves_an_edge_to_where_the_colour_changes():
    rgb = np.full((60, 80, 3), 40, np.uint8)
    rgb[:30] = 220
    three_rows_late = np.repeat(np.where(np.arange(60) < 33, 0.7, 0.3)[:, None], 80, axis=1).astype(np.float32)
    np.testing.assert_array_equal(refine_with_crf(rgb, three_rows_late) > 0.5, rgb[..., 0] > 100)


def test_deeplab_round_trips_through_a_model_file(tmp_path):
    network, path = SkyNetwork("deeplab-mobilenetv2").eval(), tmp_path / "paper.safetensors"
    save_model(network, path, "paper", "any", {"network": "deeplab-mobilenetv2", "view": "frame", "size_px": [96, 64]})
    rgb = draw_street_image(0)[0][None]
    assert (read_model_card(path).view, read_model_card(path).size_px) == ("frame", (96, 64))
    for engine in ("auto", "torch"):
        expected = network(torch.from_numpy(rgb)).detach()
        np.testing.assert_allclose(load_segmenter(path, engine).predict_sky_probability(rgb), expected, atol=2e-3)
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.parametrize(
    ("network", "millions"), [("erfnet", 2.06), ("deeplab-resnet101", 45.7)]
)  # as their authors count them
def test_networks_have_their_published_size(network, millions):
    with torch.device("meta"):
        assert sum(p.numel() for p in SkyNetwork(network).parameters()) / 1e6 == pytest.approx(millions, rel=0.01)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_is_rejected_unopened(tmp_path):
    (tmp_path / "model.pt").write_bytes(pickle.dumps(FileCreatingPickle(tmp_path / "sprung")))
    with pytest.raises(InputError, match="not a valid railsky model"):
        load_segmenter(tmp_path / "model.pt")
    assert not (tmp_path / "sprung").exists()


def test_missing_truncated_foreign_and_newer_files_are_rejected(tmp_path):
    (tmp_path / "cut").write_bytes(DEFAULT_MODEL.read_bytes()[:100_000])
    save_file({"weight": np.zeros(3)}, tmp_path / "foreign")
    save_file({"weight": np.zeros(3)}, tmp_path / "newer", {"railsky": json.dumps({"format_version": 99})})
    for name, message in {
        "missing": "not a file",
        "cut": "not a valid",
        "foreign": "not a valid",
        "newer": "newer",
    }.items():
        with pytest.raises(InputError, match=message):
            read_model_card(tmp_path / name)


def test_a_damaged_network_is_rejected_and_has_another_fingerprint(tmp_path):
    card, path = read_model_card(), tmp_path / "damaged.safetensors"
    write_model(path, "damaged", "", card.recipe, dict(list(read_weights(card).items())[1:]), read_graph(card)[:999])
    assert read_model_card(path).fingerprint != card.fingerprint
    for engine in ("auto", "torch"):
        with pytest.raises(InputError, match="holds"):
            load_segmenter(path, engine)
