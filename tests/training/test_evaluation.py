import json

import numpy as np
import pytest
from scipy.special import expit

from railsky.training.evaluation import evaluate
from railsky.training.metrics import LogitHistogram
from sky_samples import draw_fisheye_image, draw_street_image, write_data_set


def test_scores_of_a_counted_example():
    mask = np.array([255] * 6 + [0] * 4 + [128] * 5, np.uint8)
    probability = np.array([1, 1, 1, 1, 0.5, 0, 0.9, 0, 0, 0, 1, 1, 1, 0, 0])
    scores = LogitHistogram.from_prediction(probability, mask).compute_scores()
    assert (scores.sky_iou, scores.mean_iou) == pytest.approx((4 / 7, (4 / 7 + 3 / 6) / 2))
    assert (scores.pixel_accuracy, scores.false_sky, scores.missed_sky) == pytest.approx((0.7, 1 / 4, 2 / 6))


def test_the_calibration_error_is_the_gap_between_confidence_and_accuracy():
    mask = np.array([255] * 7 + [0] * 3, np.uint8)
    assert LogitHistogram.from_prediction(np.full(10, 0.92), mask).compute_calibration_error() == pytest.approx(
        0.22, abs=0.002
    )


def test_temperature_scaling_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, 200_000)
    histogram = LogitHistogram.from_prediction(
        expit(2.5 * logits), (rng.random(len(logits)) < expit(logits)) * np.uint8(255)
    )
    assert histogram.fit_temperature() == pytest.approx(2.5, rel=0.03)
    assert (
        histogram.compute_calibration_error(histogram.fit_temperature())
        < 0.005
        < 0.1
        < histogram.compute_calibration_error()
    )


def test_an_evaluation_names_the_worst_image_and_scores_each_sequence(tmp_path):
    pairs = {
        "day_1": draw_street_image(0),
        "day_2": draw_street_image(1),
        "dusk_$1$": (draw_street_image(2)[0], ~draw_street_image(2)[1]),
    }
    evaluation = evaluate(write_data_set(tmp_path / "set", pairs), "otsu", tmp_path / "out")
    assert evaluation.worst[0] == "dusk_$1$"
    assert {name: scores.mean_iou for name, scores in evaluation.sequences.items()} == {"day": 1, "dusk": 0}
    assert json.loads((tmp_path / "out/figures.json").read_text())["scores"]["pixel_accuracy"] == pytest.approx(2 / 3)
    assert all((tmp_path / "out" / name).read_bytes()[1:4] == b"PNG" for name in ("worst.png", "reliability.png"))
    assert "0.6667" in str(evaluation)


def test_k_means_is_not_misled_by_a_white_surround(tmp_path):
    write_data_set(tmp_path, {"a": draw_fisheye_image((200, 200), (100, 100), 90, surround=255)})
    assert evaluate(tmp_path, "k-means", tmp_path).scores.mean_iou > 0.99


def test_a_probability_rounded_past_one_is_sky():
    probability = np.array([np.nextafter(np.float32(1), 2), 0], np.float32)
    assert LogitHistogram.from_prediction(probability, np.array([255, 0], np.uint8)).compute_scores().mean_iou == 1
