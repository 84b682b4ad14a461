import cv2
import numpy as np
import pytest

from railsky.camera.image_circle import find_image_circle
from railsky.readers.calibration.files import read_calibration


def draw_disc(radius_px=220, background=0):
    y, x = np.indices((480, 640))
    return (
        np.where(np.hypot(x - 330.4, y - 236.7) < radius_px, 170, background).astype(np.uint8)[..., None].repeat(3, 2)
    )


def add_obstacles(image):
    return cv2.rectangle(image, (60, 100), (200, 330), (3, 3, 3), -1)


def add_text(image):
    return cv2.putText(image, "10:15:00", (2, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)


def add_flare(image):
    y, x = np.indices((480, 640))
    return cv2.add(
        image, (70 * np.exp(-((x - 520) ** 2 + (y - 340) ** 2) / 2e4)).astype(np.uint8)[..., None].repeat(3, 2)
    )


@pytest.mark.parametrize(
    ("image", "radius_px"),
    [
        (draw_disc(), 220),
        (draw_disc(background=255), 220),
        (draw_disc(300), 300),
        (add_obstacles(draw_disc()), 220),
        (add_text(draw_disc()), 220),
        (add_flare(draw_disc()), 220),
    ],
    ids=["plain", "white background", "clipped", "obstacles", "text", "flare"],
)
def test_circle_is_accurate_to_one_pixel(image, radius_px):
    circle = find_image_circle([image])
    assert (circle.x_px, circle.y_px, circle.radius_px) == pytest.approx((330.4, 236.7, radius_px), abs=1)


@pytest.mark.parametrize(
    "image",
    [draw_disc(0), draw_disc(999), cv2.rectangle(draw_disc(0), (100, 50), (540, 430), (200, 200, 200), -1)],
    ids=["night", "full frame", "letterbox"],
)
def test_image_without_a_rim_gives_no_circle(image):
    assert find_image_circle([image]) is None


@pytest.mark.parametrize("level", [60, 128, 255])
def test_frames_with_glare_are_ignored(level):
    glare = draw_disc(0, background=level)
    assert find_image_circle([glare, draw_disc(), glare]) == find_image_circle([draw_disc()])


def test_circle_of_a_real_image_is_centred_on_the_principal_point(shared):
    directory = shared / "data/calib/ocamcalib"
    circle = find_image_circle([cv2.imread(str(directory / "img0.jpg"))])
    centre_px = read_calibration(directory / "calib_results_0.txt").centre_px
    assert np.hypot(*(centre_px - (circle.x_px, circle.y_px))) < 0.015 * circle.radius_px
