import numpy as np
import pytest
import timm

from railsky.segmentation.model_file import read_model_card
from railsky.segmentation.still_images import read_image
from railsky.training import fitting, labelling
from railsky.training.data.datasets import select_images
from railsky.training.data.layers import find_sky_circle
from railsky.training.data.samples import read_grey_mask
from railsky.training.recipe import Corrections, Region
from sky_samples import draw_fisheye_image, write_data_set, write_image

RECIPE = """
extends = "default"
size_px = [64, 64]
start_from = "nothing"
data = [{ folder = "labelled" }, { folder = "unlabelled", labels = "teacher" }]
validation = [{ folder = "labelled" }]
rendered = { count = 1 }
fitting = { batch = 2, teacher_weight = 0 }

[teacher]
size_px = 112
batch = 2
steps = 40
rounds = 1
rendered = { count = 1, share = 0.1 }
corrections = { indoors = ["hall"], excluded = ["night"] }
"""


def test_teacher_labels_images_and_a_correction_does_not_retrain_it(tmp_path, monkeypatch):
    create_model = timm.create_model

    def create_untrained_model(name, **options):
        size = {"depth": 4, "embed_dim": 24, "num_heads": 2} if "dinov2" in name else {}
        return create_model(name, **options | size | {"pretrained": False})

    monkeypatch.setattr(timm, "create_model", create_untrained_model)
    monkeypatch.setattr(
        fitting, "save_model", lambda _, path, *__: path.write_bytes(read_model_card().path.read_bytes())
    )
    rgb, expected = draw_fisheye_image((200, 200), (100, 100), 100)
    write_data_set(tmp_path / "labelled", {"a": (rgb, expected)})
    for name in ("street", "hall", "night"):
        write_image(tmp_path / "unlabelled/images" / f"{name}.png", np.rot90(rgb))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    fitting.train(tmp_path / "recipe.toml", tmp_path / "out", device="cpu", steps=1)

    masks = tmp_path / "out/labels/unlabelled/masks"
    assert sorted(path.stem for path in masks.iterdir()) == ["hall", "street"]
    (prediction_file,) = tmp_path.glob("out/cache/teacher-*/unlabelled/street.png")
    prediction, expected = read_image(prediction_file)[..., 0], np.rot90(expected)
    assert np.quantile(prediction[expected == 255], 0.2) > np.quantile(prediction[expected == 0], 0.8)
    sky = read_grey_mask(masks / "street.png") == 255
    assert np.mean(sky[expected == 255]) >= np.mean(prediction[expected == 255] > 127) > 0
    assert np.mean(sky[expected == 0]) < 0.05
    assert not (read_grey_mask(masks / "hall.png") == 255).any()

    monkeypatch.setattr(labelling, "TeacherNetwork", lambda *_: pytest.fail("the teacher was trained again"))
    (tmp_path / "recipe.toml").write_text(RECIPE.replace('excluded = ["night"]', "excluded = []"))
    fitting.train(tmp_path / "recipe.toml", tmp_path / "out", device="cpu", steps=1)
    np.testing.assert_array_equal(read_grey_mask(masks / "night.png"), read_grey_mask(masks / "street.png"))


def test_corrections_change_only_the_named_image_and_area():
    sky = np.full((90, 90), 255, np.uint8)
    corrections = Corrections(roofed=("a",), regions=(Region(image="b", label="ignore", box=(0.5, 0.4, 1, 0.6)),))
    roofed, boxed, other = (labelling.correct_mask(sky, name, corrections) for name in "abc")
    assert roofed[45, [10, 17, 45]].tolist() == [255, 0, 0]  # 21, 35 and 90 degrees of elevation
    assert [boxed[45, 60], boxed[45, 30], boxed[60, 45]] == [128, 255, 255]
    assert (other == 255).all()


def test_location_split_keeps_each_location_on_one_side(tmp_path):
    (tmp_path / "images").mkdir()
    for index in range(300):
        (tmp_path / "images" / f"location{index // 3}_{index}.jpg").touch()
    train, test = (
        {path.stem.partition("_")[0] for path in select_images(tmp_path, split)}
        for split in ("train-locations", "test-locations")
    )
    assert not train & test
    assert len(train | test) == 100
    assert 10 < len(test) < 30


def test_sky_circle_avoids_obstacles_but_not_an_ignored_sun():
    mask = np.zeros((100, 100), np.uint8)
    mask[10:70, 30:90], mask[38:42, 58:62] = 255, 128
    circle = find_sky_circle(mask)
    assert (circle.x_px, circle.y_px, circle.radius_px) == pytest.approx((59.5, 39.5, 29.5), abs=1)
