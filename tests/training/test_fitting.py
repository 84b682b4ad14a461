import numpy as np
import pytest
import torch

from railsky.core.errors import InputError
from railsky.segmentation.model_file import read_model_card, read_weights
from railsky.segmentation.models.sky_network import load_network
from railsky.training import fitting
from railsky.training.recipe import list_shipped_recipes, load_training_recipe
from railsky.training.trainer import Trainer, compute_learning_rate
from sky_samples import draw_fisheye_image, draw_street_image, write_data_set

SMALL_ERFNET = """
extends = "romera"
size_px = [48, 32]
data = [{ folder = "set", kind = "street", split = "train" }]
validation = [{ folder = "set", split = "validation" }]
fitting = { batch = 4, epochs = 3, epoch_pictures = 60, learning_rate = 5e-3, patience_epochs = 3 }
calibration = { temperature = "fit" }
"""


@pytest.fixture
def recipe(tmp_path):
    write_data_set(tmp_path / "set", {f"{index:02}": draw_street_image(index) for index in range(12)})
    (tmp_path / "small.toml").write_text(SMALL_ERFNET)
    return tmp_path / "small.toml"


def test_training_converges_and_resuming_gives_identical_weights(recipe, tmp_path, monkeypatch):
    rng_state, benchmark = torch.get_rng_state(), torch.backends.cudnn.benchmark
    whole = fitting.train(recipe, tmp_path / "whole", device="cpu")
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.backends.cudnn.benchmark == benchmark
    assert whole.steps == 45
    assert whole.scores["set validation"].mean_iou > 0.7

    steps, step = [], Trainer.step

    def step_until_stopped(trainer, layers, done):
        steps.append(trainer.step_count)
        monkeypatch.setattr(fitting, "CHECKPOINT_INTERVAL_S", 0 if len(steps) == 20 else 60)
        if len(steps) == 23:
            raise KeyboardInterrupt
        return step(trainer, layers, done)

    monkeypatch.setattr(Trainer, "step", step_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        fitting.train(recipe, tmp_path / "broken", device="cpu")
    resumed = fitting.train(recipe, tmp_path / "broken", device="cpu")
    assert steps == [*range(23), *range(20, 45)]
    np.testing.assert_equal(read_weights(read_model_card(resumed.model)), read_weights(read_model_card(whole.model)))


def test_checkpoint_restores_both_optimisers(tmp_path):
    settings = load_training_recipe("fine-tune")[1]
    settings = settings.model_copy(update={"fitting": settings.fitting.model_copy(update={"optimiser": "muon"})})
    bodies = [load_network(read_model_card()).body for _ in range(2)]
    uninterrupted, resumed = (Trainer(body, settings, torch.device("cpu")) for body in bodies)
    first, second = torch.rand(2, 4, 7, 64, 64, generator=torch.Generator().manual_seed(0))
    uninterrupted.step(first, 0.2)
    uninterrupted.save_checkpoint(tmp_path / "checkpoint")
    resumed.load_checkpoint(tmp_path / "checkpoint")
    for trainer in (uninterrupted, resumed):
        trainer.step(second, 0.3)
    torch.testing.assert_close(*(body.state_dict() for body in bodies), rtol=0, atol=0)


def test_fine_tuning_starts_from_the_default_model(tmp_path):
    write_data_set(tmp_path / "mine", {f"{x}": draw_fisheye_image((300, 240), (x, 120), 110) for x in (130, 150, 170)})
    (tmp_path / "quick.toml").write_text('extends = "fine-tune"\nrendered = { count = 1 }\nfitting = { batch = 2 }')
    trained = fitting.train(tmp_path / "quick.toml", tmp_path / "out", tmp_path / "mine", "cpu", steps=2)
    assert trained.scores[". validation"].mean_iou > 0.9
    before, after = (read_weights(read_model_card(model))["body.gain.bias"] for model in ("default", trained.model))
    assert 0 < np.abs(after - before).max() < 1e-3
    assert read_model_card().terms in read_model_card(trained.model).terms


@pytest.mark.parametrize("name", list_shipped_recipes())
def test_shipped_recipes_never_train_on_test_images(name):
    for spec in load_training_recipe(name)[1].data:
        assert not spec.folder.startswith(("camvid", "fisheye"))
        assert not spec.folder.startswith("cc0-") or spec.split == "train-locations"


def test_default_recipe_depends_on_no_research_only_image():
    recipe = load_training_recipe("default")[1]
    assert all(spec.folder.startswith("cc0-") for spec in recipe.data)
    # Early stopping or a fitted temperature would let the validation images influence the weights.
    assert (recipe.start_from, recipe.fitting.patience_epochs) == ("imagenet", None)
    assert recipe.calibration.temperature != "fit"


def test_paper_learning_rate_halves_every_five_epochs():
    settings = load_training_recipe("paper")[1].fitting
    rates = [compute_learning_rate(settings, epoch / settings.epochs) for epoch in (0, 4.9, 5.1, 10.1)]
    assert rates == pytest.approx([1e-4, 1e-4, 5e-5, 2.5e-5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size_px", "size", "size is not a known key"),
        ("[48, 32]", "[50, 32]", "multiples of 8"),
        ('"romera"', '"small.toml"', "extends itself"),
        ('"romera"', '"romero"', "one of: default"),
        ('folder = "set", kind', 'folder = "gone", kind', "gone: is not a data set"),
        ("size_px", 'start_from = "default"\nsize_px', "is a disc-net"),
    ],
)
def test_a_bad_recipe_is_rejected(recipe, tmp_path, old, new, message):
    recipe.write_text(SMALL_ERFNET.replace(old, new))
    with pytest.raises(InputError, match=message):
        fitting.train(recipe, tmp_path / "out")
