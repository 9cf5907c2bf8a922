"""The penalties on ending, and METransformer's cheaper and weighted loss."""

import jax
import numpy as np
import pytest

from cmas_jax.config.schema import DecodeConfig, MetransformerConfig
from cmas_jax.models.backbones.vit import VitSize
from cmas_jax.models.metransformer.encoder import ExpertTransformer
from cmas_jax.models.registry import build_model
from cmas_jax.text.vocabulary import EOS, PAD
from tests.tiny import A, N, initialise, row_keys, tiny_batch, tiny_spec


@pytest.mark.parametrize("name", ["cmas", "cnn_rnn", "coatt"])
def test_each_penalty_lengthens_its_own_part(name):
    model = build_model(tiny_spec(name))
    batch = jax.device_put(tiny_batch(model.spec))
    variables = jax.device_put(initialise(model, batch))

    @jax.jit
    def tokens(report, sentence):
        options = DecodeConfig(report_end_penalty=report, sentence_end_penalty=sentence)
        return model.generate(variables, batch.inputs, row_keys(4), options).reports.tokens[:, 0].T

    assert (tokens(-90.0, 0.0) == PAD).all()
    assert (tokens(90.0, -90.0)[: model.spec.max_sentences] == EOS).all()
    assert not np.isin(tokens(90.0, 90.0)[: model.spec.max_words], [PAD, EOS]).any()


def word_loss(reports, **settings):
    model = build_model(tiny_spec("metransformer", **settings))
    batch = tiny_batch(model.spec, reports)
    variables = initialise(model, batch)
    return jax.jit(lambda keys: model.loss(variables, batch, keys)["words"].total)


def test_one_drawn_expert_gives_one_of_the_losses_whose_mean_is_the_whole_loss():
    report = [[(N, [5, 6]), (A, [7])]]
    drawn = word_loss(report, metransformer=MetransformerConfig(2, 2.0, 1, 2, trained_experts=1))
    losses = {float(drawn(row_keys(1, seed))) for seed in range(12)}
    assert len(losses) == 2 and np.mean(list(losses)) == pytest.approx(float(drawn(None)), rel=1e-4)


def test_the_abnormal_weight_reaches_only_abnormal_sentences():
    model = build_model(tiny_spec("metransformer", abnormal_weight=0.0))
    batches = [tiny_batch(model.spec, [[(N, [5, 6]), (kind, [7])]]) for kind in (N, A)]
    variables = initialise(model, batches[0])
    normal, abnormal = map(jax.jit(lambda batch: model.loss(variables, batch, None)["words"].total), batches)
    reports = jax.tree.map(lambda leaf: np.repeat(leaf[:, None], 2, 1), batches[0].targets)
    second = jax.jit(model.log_probs)(variables, batches[0].inputs, reports)[0, :, 1].mean()
    assert float(abnormal - normal) == pytest.approx(float(second), rel=1e-3)


def test_the_experts_start_at_the_scale_of_the_tokens():
    tokens = np.random.default_rng(0).normal(0, 14, (1, 9, 32)).astype(np.float32)
    variables = jax.jit(ExpertTransformer(VitSize(32, 2, 1), 7).init)(jax.random.key(0), tokens)
    assert variables["params"]["experts"].std() == pytest.approx(14, rel=0.2)
