import itertools

import numpy as np
import pytest

from cmas_jax.metrics import calibration


@pytest.mark.parametrize("seed", range(5))
def test_auroc_is_the_share_of_pairs_in_order_with_a_tie_as_half(seed):
    random = np.random.default_rng(seed)
    scores, wanted = random.integers(0, 6, 40), random.random(40) < 0.4
    pairs = [(a > b) + (a == b) / 2 for a, b in itertools.product(scores[wanted], scores[~wanted])]
    assert calibration.auroc(scores, wanted) == pytest.approx(np.mean(pairs))
    assert calibration.auroc(scores, np.zeros(40, bool)) is None


def test_noise_seldom_beats_chance_and_one_lucky_positive_never_does():
    random, wanted = np.random.default_rng(0), np.arange(500) < 30
    assert sum(calibration.beats_chance(random.normal(size=500), wanted) for _ in range(200)) <= 4
    assert calibration.beats_chance(random.normal(size=500) + wanted, wanted)
    assert not calibration.beats_chance(-np.arange(500.0), np.arange(500) < 1)


def test_platt_scaling_finds_the_true_log_odds_and_trusts_no_reversed_score():
    random = np.random.default_rng(0)
    scores = random.normal(size=20_000)
    wanted = random.random(20_000) < 1 / (1 + np.exp(3 - 1.5 * scores))
    assert calibration.platt_scaling(scores, wanted) == pytest.approx((1.5, -3), abs=0.1)
    assert calibration.platt_scaling(-scores, wanted)[0] == 0


def test_each_threshold_is_the_lowest_that_meets_its_precision():
    chances, wanted = np.array([0.9, 0.8, 0.7, 0.6, 0.5]), np.array([0, 1, 1, 0, 0], bool)
    found = calibration.thresholds_for(np.array([0.4, 0.5, 0.6, 0.7]), chances, wanted)
    assert found == pytest.approx([0, 0.5, 0.6, 1])


def test_the_calibration_error_weighs_each_bin_by_its_studies():
    scores = calibration.calibration_scores(np.array([0, 0, 0, 1.0]), np.array([1, 0, 0, 1], bool))
    assert scores["calibration"] == [[0, pytest.approx(1 / 3), 3], [1, 1, 1]]
    assert scores["calibration_error"] == pytest.approx(0.25)
