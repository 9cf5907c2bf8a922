import dataclasses

import jax
import numpy as np
import pytest
from flax import traverse_util

from cmas_jax.config.schema import BackboneConfig, TrainConfig
from cmas_jax.config.values import to_config
from cmas_jax.models.registry import build_model
from cmas_jax.training.trainer import learning_rate, optimiser_of
from tests.tiny import tiny_spec


def test_the_rate_rises_and_then_falls():
    rate = learning_rate(TrainConfig(learning_rate=1.0, warmup_steps=4, decay=True), 100)
    assert [float(rate(step)) for step in (0, 3, 50, 100)] == pytest.approx([0.25, 0.97, 0.5, 0], abs=1e-6)
    assert learning_rate(TrainConfig(learning_rate=1.0, warmup_steps=4), 100)(50) == 1


def first_updates(settings, model, names):
    params = traverse_util.unflatten_dict({name: np.zeros(()) for name in names}, sep="/")
    optimiser = optimiser_of(to_config({"train.learning_rate": 1.0} | settings), 10, model)
    updates, _ = optimiser.update(jax.tree.map(np.ones_like, params), optimiser.init(params))
    return [round(-float(traverse_util.flatten_dict(updates, sep="/")[name]), 3) for name in names]


def test_pretrained_weights_move_at_their_own_rate():
    spec = dataclasses.replace(tiny_spec("metransformer"), backbone=BackboneConfig("vit_base", frozen_layers=11))
    names = ["encoder/image/transformer/layers/key/kernel", "encoder/image/transformer/experts", "decoder/output/bias"]
    assert first_updates({"train.pretrained_rate": 0.1}, build_model(spec), names) == [0.1, 1, 1]


@pytest.mark.parametrize(
    ("name", "objective", "moved"),
    [("cmas", "reinforce", [1, 0, 0]), ("cmas", "imitation", [1, 1, 1]), ("cnn_rnn", "reinforce", [1, 1, 1])],
)
def test_reinforce_can_be_kept_to_the_normality_writer(name, objective, moved):
    settings = {"train.objective": objective, "reinforce.trains": "normal_writer"}
    names = ["writers_0/output/bias", "writers_1/output/bias", "planner/first/bias"]
    assert first_updates(settings, build_model(tiny_spec(name)), names) == moved
