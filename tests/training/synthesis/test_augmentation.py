from typing import get_args

import numpy as np
import pytest
import torch

from railsky.training.batches import Batches
from railsky.training.data.layers import KNOWN, RGB, SKY, stack_layers
from railsky.training.data.sources import Source
from railsky.training.recipe import Augmentation, load_training_recipe
from railsky.training.synthesis.augmentation import GEOMETRIC, TEXTURE, augment_batch, map_equidistant_to_pinhole
from railsky.training.synthesis.composition import compose_batch
from railsky.training.synthesis.planes import add_plane
from railsky.training.synthesis.warps import make_grid_like
from railsky.training.synthesis.wires import add_wires
from sky_samples import draw_street_image


def make_sources(kind):
    textures = make_layers(96, 96)[:, RGB, -16:, -16:]
    return [Source(make_layers(96, 96), kind, 1, ""), Source(textures, "texture", 1, "")]


def make_layers(width, height):
    pairs = [draw_street_image(seed, width, height) for seed in range(8)]
    return torch.from_numpy(np.stack([stack_layers(rgb, sky, sky | 255, sky, sky & 0) for rgb, sky in pairs]))


@pytest.fixture
def layers():
    torch.manual_seed(0)
    return make_layers(96, 64) / 255


def test_recipe_schema_lists_every_augmentation():
    assert set(get_args(Augmentation)) == set(GEOMETRIC) | set(TEXTURE)


@pytest.mark.parametrize("name", GEOMETRIC)
def test_geometric_augmentation_warps_image_and_label_equally(layers, name):
    moved = augment_batch(layers, [name])
    assert (moved - layers).abs().mean() > 0.003
    unambiguous = (moved[:, KNOWN] > 0.999) & ((moved[:, SKY] - 0.5).abs() > 0.49)
    assert unambiguous.float().mean() > 0.4
    assert torch.equal((moved[:, 2:3] > 0.7)[unambiguous], (moved[:, SKY] > 0.5)[unambiguous])


@pytest.mark.parametrize("name", TEXTURE)
def test_texture_augmentation_keeps_label_and_scales_with_strength(layers, name):
    changes = []
    for strength in (0.3, 1):
        torch.manual_seed(1)
        changed = augment_batch(layers, [name], strength)
        assert torch.equal(changed[:, SKY], layers[:, SKY])
        changes.append((changed - layers)[:, RGB].abs().mean())
    assert 0 < changes[0] < changes[1] / 2


def test_45_degrees_off_axis_maps_to_one_focal_length():
    point = torch.tensor([0.6, 0.8]).view(1, 2, 1, 1)
    pinhole = map_equidistant_to_pinhole(point * 1.2 * np.pi / 4, torch.tensor(1.2))
    np.testing.assert_allclose(pinhole, point * 1.2, rtol=1e-5)


@pytest.mark.parametrize("kind", ["fisheye", "street"])
def test_composed_images_vary_and_match_their_labels(kind):
    torch.manual_seed(0)
    batch = compose_batch(make_sources(kind), 96, (64, 64), torch.device("cpu"))
    assert batch.min() >= 0
    assert batch.max() <= 1 + 1e-6
    assert batch[:, SKY].mean(dim=(1, 2, 3)).std() > 0.1
    # The walls were darker than any sky, so brightness still goes with the label, whatever the light.
    seen = [(layers[2][layers[KNOWN][0] > 0.9], layers[SKY][layers[KNOWN] > 0.9]) for layers in batch]
    correlations = [np.corrcoef(blue, sky)[0, 1] for blue, sky in seen if 0.1 < sky.mean() < 0.9]
    assert np.median(correlations) > 0.8


@pytest.mark.parametrize(("kind", "minimum", "maximum"), [("wires", 0.001, 0.03), ("plane", 0.1, 0.6)])
def test_overlay_is_labelled_obstacle(kind, minimum, maximum):
    torch.manual_seed(0)
    sky, textures = torch.ones(32, 7, 64, 64), make_sources("street")[1:]
    grid = make_grid_like(sky).expand(32, -1, -1, -1)
    layers = add_wires(sky, grid) if kind == "wires" else add_plane(sky, grid, textures)
    assert minimum < 1 - layers[:, SKY].mean() < maximum
    assert layers[:, RGB][layers[:, SKY].expand(-1, 3, -1, -1) == 1].min() == 1
    assert layers[:, RGB][layers[:, SKY].expand(-1, 3, -1, -1) < 0.5].median() < 0.7


def test_repeated_batch_is_rotated_and_independent_of_earlier_steps():
    recipe = load_training_recipe("fine-tune")[1]
    fitting = recipe.fitting.model_copy(update={"showings": 4, "batch": 4})
    recipe = recipe.model_copy(update={"size_px": (64, 64), "fitting": fitting})
    uninterrupted, resumed = (Batches(recipe, make_sources("fisheye"), torch.device("cpu")) for _ in range(2))
    first, third, new = uninterrupted[5], uninterrupted[69], uninterrupted[133]
    assert torch.equal(third[:, SKY], first[:, SKY].rot90(2, (2, 3)))
    assert new[:, SKY].sum() != pytest.approx(first[:, SKY].sum())
    assert torch.equal(resumed[69], third)
