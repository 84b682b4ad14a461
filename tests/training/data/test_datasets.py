import numpy as np
import pytest

from railsky.core.errors import InputError
from railsky.training.data.datasets import list_samples
from sky_samples import draw_street_image, write_data_set, write_image


def get_names(samples):
    return [sample.name for sample in samples]


def test_a_directory_is_split_by_ranges_of_names(tmp_path):
    write_data_set(tmp_path, {f"{index:02}": draw_street_image(index) for index in range(12)})
    (tmp_path / "images" / "._00.png").touch()
    (tmp_path / "images" / "Thumbs.db").touch()
    assert get_names(list_samples(tmp_path, "validation")) == ["10", "11"]
    assert len(list_samples(tmp_path, "train")) == 10
    assert get_names(list_samples(tmp_path, names=("03", "04"))) == ["03", "04"]
    with pytest.raises(InputError, match="no images named from a to b"):
        list_samples(tmp_path, names=("a", "b"))


@pytest.mark.parametrize(
    ("mask", "message"),
    [(draw_street_image(0)[1] // 255, "class numbers"), (draw_street_image(0)[1][:50], "96 x 50 pixels")],
)
def test_a_mask_that_would_be_misread_is_rejected(tmp_path, mask, message):
    write_data_set(tmp_path, {"a": (draw_street_image(0)[0], mask)})
    with pytest.raises(InputError, match=message):
        list_samples(tmp_path)[0].read()


def test_a_missing_mask_or_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not a data set"):
        list_samples(tmp_path)
    write_image(write_data_set(tmp_path, {"a": draw_street_image(0)}) / "images" / "b.jpg", draw_street_image(1)[0])
    with pytest.raises(InputError, match=r"masks/b\.png"):
        list_samples(tmp_path)


def test_the_ade20k_benchmark_gives_its_images_with_sky(tmp_path):
    rgb, sky = draw_street_image(0)
    classes = np.where(sky, 3, 2).astype(np.uint8)
    classes[-1] = 0
    for part, name, annotation in (
        ("training", "out", classes),
        ("training", "in", sky & 1),
        ("validation", "v", classes),
    ):
        write_image(tmp_path / "images" / part / f"{name}.jpg", rgb)
        write_image(tmp_path / "annotations" / part / f"{name}.png", annotation)
    (sample,) = list_samples(tmp_path, "train")
    assert (sample.name, get_names(list_samples(tmp_path, "validation"))) == ("out", ["v"])
    np.testing.assert_array_equal(sample.read()[1], np.where(classes == 0, 128, sky))


def test_the_full_ade20k_release_has_its_classes_in_red_and_green(tmp_path):
    rgb, sky = draw_street_image(0)
    directory = tmp_path / "images" / "ADE" / "training" / "urban" / "street"
    write_image(directory / "ADE_train_00000001.jpg", rgb)
    write_image(
        directory / "ADE_train_00000001_seg.png", np.where(sky[..., None], (90, 116, 7), (10, 56, 9)).astype(np.uint8)
    )
    np.testing.assert_array_equal(list_samples(tmp_path)[0].read()[1], sky)


def test_skyfinder_is_filtered_and_split_by_camera(tmp_path):
    rgb, sky = draw_street_image(0)
    rows = ["Filename,CamId,TempM,Conds"]
    for camera in (10066, 204, 4801, 623, 858):
        write_image(tmp_path / "skyfinder_masks" / f"{camera}.png", sky)
        for name, weather, image in (
            ("day", "Partly Cloudy", rgb),
            ("night", "Clear", rgb // 5),
            ("wet", "Light Rain", rgb),
            ("resized", "Clear", rgb[:32]),
        ):
            write_image(tmp_path / "images" / str(camera) / f"{name}.jpg", image)
            rows.append(f"{name}.jpg,{camera},3.5,{weather}")
    (tmp_path / "complete_table_with_mcr.csv").write_text("\n".join(rows))
    splits = [get_names(list_samples(tmp_path, split)) for split in ("train", "validation", "test")]
    assert splits == [["10066_day", "4801_day", "858_day"], ["204_day"], ["623_day"]]
