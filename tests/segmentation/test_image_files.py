import cv2
import numpy as np
import pytest
from PIL import Image

from railsky.core.errors import InputError
from railsky.segmentation.image_files import segment
from railsky.segmentation.still_images import find_lens_circle
from sky_samples import draw_fisheye_image, draw_street_image, write_image


def segment_image(path, out):
    return cv2.imread(str(segment([path], out)[0]), cv2.IMREAD_UNCHANGED)


@pytest.mark.parametrize(
    ("size_px", "centre_px", "radius_px", "surround"),
    [((900, 600), (330, 310), 260, 0), ((500, 500), (249.5, 249.5), 250, 255), ((800, 450), (410, 220), 300, 12)],
    ids=["off centre", "on white", "cut by the frame"],
)
def test_the_lens_is_found_and_the_mask_fits_the_image(tmp_path, size_px, centre_px, radius_px, surround):
    rgb, truth = draw_fisheye_image(size_px, centre_px, radius_px, surround)
    circle = find_lens_circle(rgb)
    assert (circle.x_px, circle.y_px, circle.radius_px) == pytest.approx((*centre_px, radius_px), abs=1.5)
    mask = segment_image(write_image(tmp_path / "a b.jpg", rgb), tmp_path / "out")
    assert set(np.unique(mask)) == {0, 255}
    assert np.mean(mask[truth == 128] > 0) < 1e-3
    assert np.mean((mask == truth)[truth != 128]) > 0.985


def test_an_ordinary_photograph_is_segmented_whole(tmp_path):
    rgb, truth = draw_street_image(1, 640, 400)
    assert find_lens_circle(rgb) is None
    assert np.mean(segment_image(write_image(tmp_path / "a.png", rgb), tmp_path / "out") == truth) > 0.98


def test_mask_is_independent_of_image_encoding(tmp_path):
    rgb, _ = draw_street_image(1, 320, 200)
    expected = segment_image(write_image(tmp_path / "plain.png", rgb), tmp_path / "out")
    write_image(tmp_path / "deep.png", rgb.astype(np.uint16) * 257)
    Image.fromarray(rgb).convert("RGBA").save(tmp_path / "alpha.png")
    rotate_grid = Image.Exif()
    rotate_grid[0x0112] = 6
    Image.fromarray(np.rot90(rgb)).save(tmp_path / "TURNED.JPG", exif=rotate_grid, quality=98)
    for name in ("deep.png", "alpha.png", "TURNED.JPG"):
        assert np.mean(segment_image(tmp_path / name, tmp_path / "out") == expected) > 0.995


@pytest.mark.parametrize("side_px", [1, 40])
def test_a_black_image_has_no_sky(tmp_path, side_px):
    mask = segment_image(write_image(tmp_path / "a.png", np.zeros((side_px, side_px, 3), np.uint8)), tmp_path / "out")
    np.testing.assert_array_equal(mask, np.zeros((side_px, side_px)))


def test_bad_images_are_all_named_and_nothing_is_written(tmp_path):
    good = write_image(tmp_path / "good.jpg", draw_street_image(0, 320, 200)[0])
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:4000])
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(InputError, match=r"(?s)cut\.jpg.*empty\.jpg.*missing\.jpg"):
        segment([tmp_path / f"{name}.jpg" for name in ("good", "cut", "empty", "missing")], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_name_collision_overwrites_no_file(tmp_path):
    first, second = (
        write_image(tmp_path / directory / "a.png", draw_street_image(0)[0]) for directory in ("first", "second")
    )
    with pytest.raises(InputError, match="both be written"):
        segment([first, second], tmp_path / "out")
    with pytest.raises(InputError, match="its own mask"):
        segment([first.parent], first.parent)
