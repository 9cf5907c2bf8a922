import jax
import numpy as np
import pytest

from cmas_jax.config.training import TrainConfig
from cmas_jax.training.optimiser import learning_rate, optimiser_of


def test_the_rate_rises_and_then_falls():
    rate = learning_rate(TrainConfig(learning_rate=1.0, warmup_steps=4, decay=True), 100)
    assert [float(rate(step)) for step in (0, 3, 50, 100)] == pytest.approx([0.25, 0.97, 0.5, 0], abs=1e-6)
    assert learning_rate(TrainConfig(learning_rate=1.0, warmup_steps=4), 100)(50) == 1


def test_pretrained_weights_move_at_their_own_rate():
    params = {"old": {"kernel": np.zeros(2)}, "new": {"kernel": np.zeros(2)}}
    optimiser = optimiser_of(TrainConfig(learning_rate=1.0, pretrained_rate=0.1), 10, lambda name: name == "old/kernel")
    updates, _ = optimiser.update(jax.tree.map(np.ones_like, params), optimiser.init(params))
    assert [updates[name]["kernel"][0] for name in params] == pytest.approx([-0.1, -1], abs=1e-4)
