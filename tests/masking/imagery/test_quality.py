"""Rendered frames with injected faults. Sky probabilities are exact, or as wrong as a network could make them."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from photo_samples import OUTDOOR_SETS, ROOFED_SETS, compute_photo_statistics, detect_photo_flags
from railsky.core.quality_flags import QualityFlag
from railsky.masking.imagery.quality import STATISTICS, compute_image_statistics, detect_image_faults
from railsky.simulation.camera import compute_lens_rays, render_frames
from railsky.simulation.drive import Drive
from railsky.simulation.scenery import build_scene
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec
from video_samples import index_test_video, read_frames, write_video

STEP_M, SIDE = 2, 192
RIG = Rig(size_px=(SIDE, SIDE))
LINE = (Feature("cutting", 70, 150), Feature("tunnel", 220, 290))
VALID = ~np.isnan(compute_lens_rays(RIG)[..., 0])
DISTANCE_M = np.arange(0, 340, STEP_M)
FAULT, TUNNEL = (DISTANCE_M >= 40) & (DISTANCE_M < 120), (DISTANCE_M > 232) & (DISTANCE_M < 278)
Y, X = np.indices((SIDE, SIDE))


@cache
def render_video(scenery=LINE, weather="cloudy"):
    """Return the camera frames and the sky-mask frames."""
    spec = RunSpec(scenery, MotionProfile(((0, 20), (20, 20)), ((0, 0), (400, 0))), RIG, weather)
    drive = Drive(spec.journey, RIG.height_m)
    scene, states = build_scene(scenery, drive.line), drive.compute_states(DISTANCE_M / 20)
    return [
        np.stack(list(render_frames(replace(spec, rig=replace(RIG, content=c)), scene, states)))
        for c in ("camera", "sky-mask")
    ]


def detect_flags(images, masks, is_mask=False, sun_deg=40.0, unprocessed=()):
    statistics = compute_image_statistics(images, masks[..., 0] / np.float32(255), VALID).astype(np.float16)
    statistics[list(unprocessed)] = np.nan
    return detect_image_faults(
        statistics, DISTANCE_M / 20, DISTANCE_M, np.full(len(DISTANCE_M), sun_deg), np.full(len(DISTANCE_M), is_mask)
    )


def apply_transform(images, selected, transform):
    images = images.copy()
    images[selected] = [np.clip(transform(image.astype(np.float32)), 0, 255) for image in images[selected]]
    return images


def draw_blob(x, y, radius):
    return np.exp(-((((X - x) ** 2 + (Y - y) ** 2) / radius**2) ** 2))[..., None]


def encode_and_decode(images, directory):
    codec = ("libx264", "yuv420p", {"crf": "20", "g": "25", "preset": "veryfast", "threads": "1"})
    return np.stack(
        [image.rgb for image in read_frames(index_test_video(write_video(directory / "sky.mp4", images, codec)))]
    )


def test_clean_video_has_no_flags(tmp_path):
    images, masks = render_video()
    assert not detect_flags(encode_and_decode(images, tmp_path), masks).any()
    assert not detect_flags(masks, masks, is_mask=True, sun_deg=-20).any()


def test_clouds_behind_lattice_are_not_flagged():
    assert not detect_flags(*render_video.__wrapped__((Feature("truss bridge", 100, 200),))).any()


def test_swaying_wires_are_not_flagged():
    side, shifts_px = 320, 5 * np.random.default_rng(0).integers(0, 8, len(DISTANCE_M))
    images = np.full((len(DISTANCE_M), side, side, 3), (170, 175, 185), np.uint8)
    probability = np.ones(images.shape[:3], np.float32)
    for image, sky, shift_px in zip(images, probability, shifts_px, strict=True):
        wires = np.array([100, 101, 145, 146, 205, 206]) + shift_px
        image[:, wires], sky[:, wires] = 90, 0
    statistics = compute_image_statistics(images, probability, np.hypot(*np.indices((side, side)) - 159.5) < 158)
    flags = detect_image_faults(
        statistics, DISTANCE_M / 20, DISTANCE_M, np.full(len(DISTANCE_M), 40.0), np.zeros(len(DISTANCE_M), bool)
    )
    assert not (flags & QualityFlag.LOW_CONFIDENCE).any()


@pytest.mark.parametrize("weather", ["clear", "overcast"])
def test_featureless_open_sky_has_no_flags(weather, tmp_path):
    images, masks = render_video((), weather)
    assert not detect_flags(encode_and_decode(images, tmp_path), masks).any()
    assert not detect_flags(masks, masks, is_mask=True).any()


FAULTS = {
    "night": (lambda image: 0.15 * image, QualityFlag.NIGHT),
    "lens cap": (lambda image: 0 * image + 4, QualityFlag.NIGHT | QualityFlag.COVERED),
    "white cap": (lambda image: 0 * image + 170, QualityFlag.FOG | QualityFlag.COVERED),
    "fog": (lambda image: 0.2 * image + 160, QualityFlag.FOG),
    "white-out": (lambda image: 5 * image, QualityFlag.GLARE),
    "glare": (lambda image: image + 500 * draw_blob(60, 90, 38), QualityFlag.GLARE),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("network", ["right", "all sky", "no sky"])
def test_fault_is_flagged_for_any_network_output(fault, network):
    (images, masks), (transform, expected_flags) = render_video(), FAULTS[fault]
    if network != "right":
        masks = apply_transform(masks, FAULT, lambda mask: 0 * mask + 255 * (network == "all sky"))
    detected = detect_flags(apply_transform(images, FAULT, transform), masks)
    assert (detected[FAULT] & expected_flags).all()
    assert not detected[DISTANCE_M > 170].any()


def test_every_frame_after_sunset_is_flagged():
    assert (detect_flags(*render_video(), sun_deg=-3) == QualityFlag.NIGHT).all()


def test_black_tunnel_is_flagged_only_if_segmented_as_sky():
    images, masks = render_video()
    black = apply_transform(images, TUNNEL, lambda image: 0 * image)
    assert not detect_flags(black, masks).any()
    assert detect_flags(black, apply_transform(masks, TUNNEL, lambda mask: mask + 255))[TUNNEL].all()


@pytest.mark.parametrize("light", [(1, 1, 1), (1.15, 1, 0.6)], ids=["white", "sodium"])
def test_lit_ceiling_segmented_as_sky_is_flagged(light):
    images, masks = render_video()
    lit = apply_transform(images, TUNNEL, lambda image: image * light * 170 / image[VALID].mean())
    assert detect_flags(lit, apply_transform(masks, TUNNEL, lambda mask: mask + 255))[TUNNEL].all()


def test_static_spots_are_flagged_as_dirt():
    (images, masks), clear, dirty = (
        render_video(),
        1 - np.maximum(draw_blob(100, 70, 14), draw_blob(90, 120, 10)),
        DISTANCE_M < 180,
    )
    detected = detect_flags(
        *(apply_transform(frames, dirty, lambda frame: frame * clear) for frames in (images, masks))
    )
    assert (detected[dirty] & QualityFlag.DIRT).all()
    assert not detected[DISTANCE_M > 230].any()


def test_blurred_edges_are_flagged_as_dirt():
    (images, masks), wet = render_video(), (DISTANCE_M >= 80) & (DISTANCE_M < 140)
    detected = detect_flags(apply_transform(images, wet, lambda image: cv2.GaussianBlur(image, (0, 0), 4)), masks)
    assert (detected[wet] == QualityFlag.DIRT).all()


def test_uncertain_segmentation_is_flagged():
    images, masks = render_video()
    assert np.array_equal(detect_flags(images, apply_transform(masks, FAULT, lambda mask: 0 * mask + 170)) > 0, FAULT)


@pytest.mark.parametrize("is_mask", [False, True])
@pytest.mark.parametrize(("from_m", "to_m"), [(30, 170), (100, 112), (100, 340)])
def test_freeze_is_detected_after_encoding(tmp_path, is_mask, from_m, to_m):
    is_frozen = (from_m < DISTANCE_M) & (to_m > DISTANCE_M)
    images, masks = (frames[np.where(is_frozen, from_m // STEP_M, DISTANCE_M // STEP_M)] for frames in render_video())
    detected = detect_flags(encode_and_decode(masks if is_mask else images, tmp_path), masks, is_mask)
    assert (detected[is_frozen] & QualityFlag.FROZEN).all()
    assert not detected[~is_frozen & ((from_m - 40 > DISTANCE_M) | (to_m <= DISTANCE_M))].any()


@pytest.mark.parametrize(("from_m", "to_m"), [(100, 180), (310, 340)], ids=["mid-run", "end of run"])
def test_freeze_without_final_jump_is_detected_by_missing_noise(from_m, to_m):
    images, masks = render_video((), "overcast")
    noise = np.random.default_rng(0).normal(0, 1, (len(DISTANCE_M), SIDE, SIDE, 1))
    brightness = 3 * np.sin(2 * np.pi * DISTANCE_M / 80).reshape(-1, 1, 1, 1)  # repeats after the freeze's length
    images = np.clip(np.round(images[0] + brightness + noise), 0, 255).astype(np.uint8)
    assert not detect_flags(images, masks).any()
    is_frozen = (from_m < DISTANCE_M) & (to_m > DISTANCE_M)
    flags = detect_flags(images[np.where(is_frozen, from_m // STEP_M, DISTANCE_M // STEP_M)], masks)
    assert np.array_equal(flags == QualityFlag.FROZEN, is_frozen)


def test_single_repeats_and_piecewise_constant_masks_are_not_frozen():
    images, masks = render_video()
    repeats = np.arange(len(DISTANCE_M)) - (np.arange(len(DISTANCE_M)) % 5 == 4)
    assert not detect_flags(images[repeats], masks[repeats]).any()
    drawn = masks[np.where(FAULT, 55, 0)]
    assert not detect_flags(drawn, drawn, is_mask=True).any()


def test_unprocessed_frames_get_no_flags():
    assert not detect_flags(*render_video(), unprocessed=range(30, 60)).any()
    assert not detect_flags(*render_video(), unprocessed=range(len(DISTANCE_M))).any()


def test_statistics_are_independent_of_batch_and_exact_in_float16():
    images, masks = render_video()
    probability = masks[..., 0] / np.float32(255)
    rows = compute_image_statistics(images, probability, VALID)
    assert rows.shape == (len(DISTANCE_M), len(STATISTICS))
    assert np.array_equal(
        rows[50:51], compute_image_statistics(images[50:51], probability[50:51], VALID), equal_nan=True
    )
    assert np.array_equal(rows, rows.astype(np.float16), equal_nan=True)


def test_false_alarms_on_daylight_photographs_are_below_one_percent(shared):
    outdoor, roofed = (
        np.concatenate([detect_photo_flags(compute_photo_statistics(shared / "data/sky" / name)) for name in names])
        for names in (OUTDOOR_SETS, ROOFED_SETS)
    )
    assert len(outdoor) > 400
    assert np.mean(outdoor > 0) < 0.01
    # Under a roof, LOW_CONFIDENCE is the correct result wherever the model takes the roof for sky.
    for flag in ~QualityFlag.LOW_CONFIDENCE:
        assert np.mean(np.concatenate([outdoor, roofed]) & flag > 0) < 0.01, flag


@pytest.mark.parametrize(("veiling_level", "is_flagged"), [(0, False), (110, True)], ids=["sun", "veiling glare"])
def test_halo_in_a_shaded_run_is_glare_only_if_it_veils_the_image(veiling_level, is_flagged):
    images, masks = render_video()
    images = np.minimum(images, 240)
    lit = apply_transform(images, FAULT, lambda image: np.maximum(image, veiling_level) + 500 * draw_blob(60, 90, 30))
    assert set((detect_flags(lit, masks)[FAULT] & QualityFlag.GLARE) > 0) == {is_flagged}


def test_labelled_real_photographs_have_no_flags(shared):
    paths = sorted((shared / "data/sky/fisheye/images").iterdir())

    def read_resized(path):
        return cv2.resize(cv2.imread(str(path))[..., ::-1], (SIDE, SIDE), interpolation=cv2.INTER_AREA)

    images = np.stack([read_resized(path) for path in paths])
    labels = np.stack([read_resized(path.parents[1] / "masks" / f"{path.stem}.png")[..., 0] > 200 for path in paths])
    statistics = compute_image_statistics(images, labels.astype(np.float32), np.hypot(X - 95.5, Y - 95.5) < 93)
    spacing = np.arange(len(paths)) * 50.0
    assert not detect_image_faults(
        statistics, spacing, spacing, np.full(len(paths), 40.0), np.zeros(len(paths), bool)
    ).any()
