import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from cmas_jax.config.schema import BackboneConfig, DecodeConfig, MetransformerConfig, ModelConfig
from cmas_jax.errors import InputError
from cmas_jax.models import flat, layout
from cmas_jax.models.backbones.backbone import Backbone
from cmas_jax.models.backbones.vit import FrozenVit, VitSize
from cmas_jax.models.interface import Batch, Corpus, Inputs, ModelSpec, Reports
from cmas_jax.models.metransformer import encoder
from cmas_jax.models.metransformer.decoder import ExpertBilinearAttention
from cmas_jax.models.metransformer.encoder import ExpertTransformer, attention_maps, orthogonal_loss
from cmas_jax.models.metransformer.model import Metransformer
from cmas_jax.text.vocabulary import EOS, PAD

EXPERTS = 3
CONFIG = ModelConfig(
    "metransformer",
    hidden_size=8,
    embedding_size=6,
    metransformer=MetransformerConfig(experts=EXPERTS, layers=2, heads=2),
)
SPEC = ModelSpec(CONFIG, BackboneConfig("tiny", "random"), "findings", 12, 1, 40, 8, 6)
MODEL = Metransformer(SPEC)
NO_CORPUS = Corpus(np.zeros((0, 40)), np.zeros((0, 8)))
KEY = jax.random.key(0)
INPUTS = Inputs(np.random.default_rng(0).normal(size=(2, 2, 4, 5)).astype(np.float16), np.array([[1, 1], [1, 0]], bool))
# One text that ends in the first chunk of steps, and one that runs into the third.
TOKENS = np.array([[5, 6, EOS] * 2 + [PAD] * 34, [7, 8, 9, 10, 11, EOS] * 6 + [PAD] * 4], np.int32)


def random_variables(init, *arguments):
    """Far quicker than compiling `init`, and no bias is left at zero."""
    random = np.random.default_rng(1)
    shapes = jax.eval_shape(lambda: init(KEY, *arguments))
    return jax.tree.map(lambda leaf: random.normal(0.1, 0.6, leaf.shape).astype(np.float32), shapes)


@pytest.fixture(scope="module")
def variables():
    return random_variables(MODEL.init, INPUTS, NO_CORPUS)


@jax.jit
def uncached(variables, tokens):
    """Logits and log-probabilities of [batch, experts, drafts, length] tokens, all steps at once."""
    decoder = MODEL.decoder(variables)
    words, targets = flat.teacher_forcing(tokens)
    logits, _ = decoder(decoder.context(MODEL.encode(variables, INPUTS)[0]), words)
    places = (layout.word_positions(targets), layout.sentence_ids(targets), jnp.arange(targets.shape[-1]))
    log_probs = jax.nn.log_softmax(flat.constrain(logits, *places, SPEC))
    return logits, jnp.where(targets != PAD, jnp.take_along_axis(log_probs, targets[..., None], -1)[..., 0], 0)


def for_each_draft(tokens):
    return np.broadcast_to(tokens[:, None, None], (2, EXPERTS, 2, 40))


def test_bilinear_attention_equals_its_equations():
    random = np.random.default_rng(2)
    queries, tokens = random.normal(size=(3, 8)), random.normal(size=(5, 8))
    mask = np.array([[1, 0, 0, 0, 0], [1, 1, 0, 1, 0], [1, 1, 1, 1, 1]], bool)

    def attend(module):
        return module(queries, module.remember(tokens), mask)

    module = ExpertBilinearAttention(width=8, heads=2)
    variables = random_variables(lambda key: module.init(key, method=attend))
    weights = variables["params"]

    def projected(name, x, head):
        return np.maximum(x @ weights[name]["kernel"] + weights[name]["bias"], 0)[4 * head : 4 * head + 4]

    def one_head(q, seen, head):
        b_k = np.array([projected("key", k, head) * projected("key_query", q, head) for k in seen])
        b_v = np.array([projected("value", v, head) * projected("value_query", q, head) for v in seen])
        m = np.maximum(b_k @ weights["bilinear"], 0)
        alpha = np.exp(m @ weights["spatial"]) / np.exp(m @ weights["spatial"]).sum()
        beta = 1 / (1 + np.exp(-(m.mean(0) @ weights["channel"]["kernel"] + weights["channel"]["bias"])))
        return beta * (alpha @ b_v)

    expected = [np.concatenate([one_head(queries[n], tokens[mask[n]], head) for head in (0, 1)]) for n in range(3)]
    assert np.any(expected, 1).all()  # or the ReLUs would have left nothing to compare
    found = jax.jit(lambda: module.apply(variables, method=attend))()
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_a_later_word_never_changes_an_earlier_prediction(variables):
    before = np.asarray(uncached(variables, for_each_draft(TOKENS))[0][1])
    for place in (0, 3, 20, 34):
        changed = TOKENS.copy()
        changed[1, place] = 5
        after = np.asarray(uncached(variables, for_each_draft(changed))[0][1])
        np.testing.assert_array_equal(after[..., : place + 1, :], before[..., : place + 1, :])
        assert not np.array_equal(after[..., place + 2 :, :], before[..., place + 2 :, :])


def test_the_chunked_loss_is_the_mean_of_the_experts_cross_entropies(variables):
    batch = Batch(INPUTS, Reports(TOKENS, TOKENS[:, :8]), np.zeros((2, 1)), np.ones(2, bool))
    words = jax.jit(lambda variables: MODEL.loss(variables, batch, None)["words"])(variables)
    each = np.asarray(uncached(variables, for_each_draft(TOKENS))[1])[:, :, 0].sum((0, 2))
    assert len(set(each)) == EXPERTS
    assert words.total == pytest.approx(-each.mean(), rel=1e-5)
    assert words.count == 7 + 37


def test_cached_beam_search_equals_uncached_scoring(variables):
    options = DecodeConfig("beam", beam_size=2, samples=2, clean="off")
    written = jax.jit(MODEL.generate, static_argnums=3)(variables, INPUTS, jax.random.split(KEY), options)
    tokens = np.asarray(written.reports.tokens).reshape(2, EXPERTS, 2, 40)
    assert (tokens != PAD).sum(-1).max() > 5
    expected = np.asarray(uncached(variables, tokens)[1]).sum(-1).reshape(2, -1)
    np.testing.assert_allclose(np.asarray(written.log_probs).sum(-1), expected, rtol=1e-4)

    maps = np.asarray(written.attention).reshape(2, EXPERTS, 2, 8)
    np.testing.assert_allclose(maps.sum(-1), 1, rtol=1e-5)
    np.testing.assert_array_equal(maps[:, :, 0], maps[:, :, 1])
    assert not maps[1, ..., 4:].any()  # the absent view


def test_orthogonal_loss_and_attention_maps_by_hand():
    experts = np.array([[[3.0, 0], [0, 2]], [[1, 0], [5, 0]], [[2, 0], [1, 1]]])
    np.testing.assert_allclose(jax.jit(orthogonal_loss)(experts), [0, 1, 0.5], atol=1e-6)
    tokens = np.array([[[0, 0], [np.log(2), 0], [9, 9]]])
    maps = jax.jit(attention_maps)(experts[:1], tokens, np.array([[True, True, False]]))
    np.testing.assert_allclose(maps, [[[1 / 9, 8 / 9, 0], [0.5, 0.5, 0]]], atol=1e-6)


def test_the_orthogonal_loss_makes_experts_less_alike():
    module, tokens = ExpertTransformer(VitSize(8, 2, 1), EXPERTS), np.random.default_rng(3).normal(size=(4, 5, 8))
    variables, optimiser = random_variables(module.init, tokens), optax.sgd(0.2)

    @jax.jit
    def step(variables):
        def loss(variables):
            experts, _ = module.apply(variables, tokens)
            return orthogonal_loss(experts).mean(), experts

        gradient, experts = jax.grad(loss, has_aux=True)(variables)
        likeness = jnp.abs(optax.cosine_similarity(experts, jnp.roll(experts, 1, 1))).mean()
        return optax.apply_updates(variables, optimiser.update(gradient, optimiser.init(variables))[0]), likeness

    at_first = step(variables)[1]
    for _ in range(100):
        variables, likeness = step(variables)
    assert likeness < at_first / 3


@pytest.mark.parametrize("frozen_layers", [0, 2])
def test_the_unfrozen_vit_starts_from_the_backbone(monkeypatch, frozen_layers):
    size, config = VitSize(width=12, heads=2, layers=3), BackboneConfig("vit_base", "random", 32, frozen_layers)
    monkeypatch.setattr(encoder, "VIT_BASE", size)
    backbone = Backbone(config, FrozenVit(frozen_layers, size))
    vit = backbone.initial_variables()
    inputs = Inputs(np.zeros((1, 1, *backbone.feature_shape), np.float16), np.ones((1, 1), bool))
    model = Metransformer(dataclasses.replace(SPEC, backbone=config))

    def pretrained_part(vit):
        image = model.init(KEY, inputs, NO_CORPUS._replace(backbone=vit))["params"]["encoder"]["image"]
        return image.get("embedding"), image["transformer"]["layers"], image["transformer"]["norm"]

    layers = jax.tree.map(lambda stacked: stacked[frozen_layers:], vit["params"]["layers"])
    expected = None if frozen_layers else vit["params"]["embedding"], layers, vit["params"]["norm"]
    jax.tree.map(np.testing.assert_array_equal, jax.jit(pretrained_part)(vit), expected)
    assert jax.eval_shape(pretrained_part, None) == jax.eval_shape(pretrained_part, vit)


def test_impression_reads_one_token_for_each_findings_sentence():
    model = Metransformer(dataclasses.replace(SPEC, section="impression"))
    inputs = INPUTS._replace(findings=TOKENS)
    variables, encode = random_variables(model.init, inputs, NO_CORPUS), jax.jit(model.encode)
    encoded, _, maps = encode(variables, inputs)
    assert np.asarray(encoded.mask).sum(1).tolist() == [8 + 2, 4 + 6]
    assert maps.shape == (2, EXPERTS, 8)
    assert not np.allclose(encoded.experts, encode(variables, inputs._replace(findings=TOKENS[::-1]))[0].experts)


def test_a_width_that_the_heads_do_not_divide_is_refused():
    with pytest.raises(InputError, match="hidden_size is 9"):
        Metransformer(dataclasses.replace(SPEC, config=dataclasses.replace(CONFIG, hidden_size=9)))
