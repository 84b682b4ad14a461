"""Small drawn images with known masks."""

import cv2
import numpy as np


def draw_street_image(seed, width=96, height=64):
    """An ordinary photograph: blue sky over a dark, stepped skyline."""
    rng = np.random.default_rng(seed)
    skyline = np.repeat(rng.integers(height // 4, height * 3 // 4, 4), width // 4)
    sky = np.arange(height)[:, None] < skyline
    walls = cv2.resize(rng.integers(20, 110, (16, 24, 3), np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    return np.where(sky[..., None], np.uint8((135, 175, 235)), walls), sky * np.uint8(255)


def draw_fisheye_image(size_px, centre_px, radius_px, surround=0):
    """Sky in a ring of walls, with a tower on the right; the mask ignores what is outside the lens."""
    x, y = (np.indices(size_px[::-1])[::-1] - np.reshape(centre_px, (2, 1, 1))) / radius_px
    inside, sky = np.hypot(x, y) < 1, (np.hypot(x, y) < 0.8) & ~((x > 0.3) & (abs(y) < 0.25))
    windows = (x * 14 % 1 < 0.5) & (y * 14 % 1 < 0.5)
    walls = np.where(windows[..., None], (50, 50, 60), (150, 110, 85))
    rgb = np.where(sky[..., None], (120, 165, 230) + 25 * np.hypot(x, y)[..., None], walls)
    return np.where(inside[..., None], rgb, surround).astype(np.uint8), np.where(inside, sky * 255, 128).astype(
        np.uint8
    )


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image[..., ::-1] if image.ndim == 3 else image)[1].tobytes())
    return path


def write_data_set(directory, pairs):
    for name, (rgb, mask) in pairs.items():
        write_image(directory / "images" / f"{name}.png", rgb)
        write_image(directory / "masks" / f"{name}.png", mask)
    return directory
