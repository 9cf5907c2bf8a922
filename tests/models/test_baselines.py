"""Each baseline's defining mechanism. What all models share is in test_contract.py."""

import dataclasses
import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cmas_jax.config.schema import BackboneConfig, BaselinesConfig, DecodeConfig, ModelConfig
from cmas_jax.errors import InputError
from cmas_jax.models import registry
from cmas_jax.models.baselines.baseline import follow
from cmas_jax.models.baselines.hierarchical import word_log_probs
from cmas_jax.models.baselines.hrgr import fit_templates, mine_templates
from cmas_jax.models.interface import FIRST_TEMPLATE, NO_WRITER, Batch, Corpus, Inputs, ModelSpec, Reports
from cmas_jax.models.layers import Memory
from cmas_jax.text.encoding import ABNORMAL, NORMAL, STOP
from cmas_jax.text.vocabulary import EOS, PAD, UNK

SIZE = 4
COMMON, LESS_COMMON, RARE = [5, 6, EOS], [7, EOS], [8, 9, 5, EOS]


def section(*sentences, length=7):
    tokens = [token for sentence in sentences for token in sentence]
    return tokens + [PAD] * (length - len(tokens))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


TARGETS = Reports(
    np.array([section(COMMON, RARE), section(LESS_COMMON, COMMON)], np.int32),
    np.array([[NORMAL, ABNORMAL, STOP], [NORMAL, NORMAL, STOP]], np.int32),
)
CORPUS = Corpus(np.array([*TARGETS.tokens, section(LESS_COMMON), section(COMMON)]), np.zeros((4, 3), np.int32))
INPUTS = Inputs(normal(2, 1, 3, 6).astype(np.float16), np.ones((2, 1), bool), TARGETS.tokens)
OTHER_IMAGES = INPUTS._replace(features=INPUTS.features[::-1])
BATCH = Batch(INPUTS, TARGETS, np.eye(2, 3, dtype=np.float32), np.ones(2, bool))
WORD = normal(2, SIZE, seed=1)


def make_spec(name, section="findings", impression_inputs="vision", **baselines):
    config = ModelConfig(
        name,
        hidden_size=SIZE,
        embedding_size=SIZE,
        impression_inputs=impression_inputs,
        baselines=BaselinesConfig(**baselines),
    )
    return ModelSpec(config, BackboneConfig(), section, 10, terms=3, max_tokens=7, max_sentences=3, max_words=3)


def build(name, **settings):
    """A model, and random NumPy weights that a test may edit in place. Drawing them here compiles nothing."""
    model = registry.build_model(make_spec(name, **settings))
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), INPUTS, CORPUS))
    random = np.random.default_rng(0)
    return model, jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype(leaf.dtype), shapes)


def first_step(model):
    """(variables, inputs) -> the context, the first state, and what the first step returns."""

    def run(network, inputs):
        context, state = network.start(inputs)
        return context, state, network.step(context, state, WORD)

    return jax.jit(partial(model.network(model.spec).apply, method=run))


def same(first, second):
    return all(jax.tree.leaves(jax.tree.map(partial(np.allclose, atol=1e-6), first, second)))


def test_cnn_rnn_sees_the_pooled_image_only_through_its_first_state():
    model, variables = build("cnn_rnn")
    run = first_step(model)
    context, state, _ = run(variables, INPUTS)
    assert context is None
    assert not same(state, run(variables, OTHER_IMAGES)[1])
    assert same(state, run(variables, INPUTS._replace(features=INPUTS.features[:, :, ::-1]))[1])


def test_lrcn_feeds_the_image_to_its_second_layer_only():
    model, variables = build("lrcn")
    run = first_step(model)
    _, start, ((language, fusion), _, _) = run(variables, INPUTS)
    _, other_start, ((other_language, other_fusion), _, _) = run(variables, OTHER_IMAGES)
    assert same(start, other_start)
    assert same(language, other_language)
    assert not same(fusion, other_fusion)


def test_softatt_gate_can_shut_the_context_out():
    model, variables = build("softatt")
    run = first_step(model)
    variables["params"]["first_state"]["kernel"][:] = 0
    assert not same(run(variables, INPUTS)[2][1], run(variables, OTHER_IMAGES)[2][1])
    variables["params"]["gate"]["bias"][:] = -50
    assert same(run(variables, INPUTS)[2][1], run(variables, OTHER_IMAGES)[2][1])


def test_softatt_penalty_is_the_doubly_stochastic_one_less_its_floor():
    model = registry.build_model(make_spec("softatt"))
    memory = Memory(None, None, np.array([[True, True, False]]))
    live = np.array([[True, True, True, False]])
    weights = np.array([[[0.9, 0.1, 0], [1, 0, 0], [0.6, 0.4, 0], [0, 1, 0]]], np.float32)
    total = jax.jit(lambda: model.penalties(memory, weights, live)["attention"].total)()
    assert total == pytest.approx((1 - 2.5) ** 2 + (1 - 0.5) ** 2 - 2 * (1 - 1.5) ** 2)


@pytest.mark.parametrize("source", ["vision", "text"])
def test_softatt_writes_impression_from_one_input(source):
    model, variables = build("softatt", section="impression", impression_inputs=source)
    run = first_step(model)
    output = run(variables, INPUTS)[2][1]
    assert same(output, run(variables, OTHER_IMAGES)[2][1]) == (source == "text")
    assert same(output, run(variables, INPUTS._replace(findings=INPUTS.findings[::-1]))[2][1]) == (source == "vision")


def test_att2in_image_reaches_the_candidate_and_no_gate():
    model, variables = build("att2in")
    run = first_step(model)
    state, other = run(variables, INPUTS)[2][0], run(variables, OTHER_IMAGES)[2][0]
    assert not same(state.cell, other.cell)
    np.testing.assert_allclose(state.hidden / np.tanh(state.cell), other.hidden / np.tanh(other.cell), rtol=1e-4)
    # With the candidate saturated, the image could act only through a gate.
    variables["params"]["gates"]["bias"][2 * SIZE : 3 * SIZE] = 50
    assert same(run(variables, INPUTS)[2][0], run(variables, OTHER_IMAGES)[2][0])


@pytest.mark.parametrize("sentinel_wins", [True, False])
def test_adaatt_sentinel_lets_a_word_attend_to_no_region(sentinel_wins):
    model, variables = build("adaatt")
    run, params, sign = first_step(model), variables["params"], 1 if sentinel_wins else -1
    params["image"]["kernel"][:] = 0
    params["attention"]["score"][:] = 5
    params["sentinel_key"]["bias"][:] = 50 * sign
    params["attention"]["key"]["bias"][:] = -50 * sign
    _, output, weights = run(variables, INPUTS)[2]
    np.testing.assert_allclose(np.sum(weights, 1), 0 if sentinel_wins else 1, atol=1e-6)
    assert same(output, run(variables, OTHER_IMAGES)[2][1]) == sentinel_wins


def test_coatt_topics_depend_on_the_top_tags_only():
    model, variables = build("coatt", top_tags=2)
    params = variables["params"]["sentences"]
    params["classifier"]["bias"][:] = [10, -10, 10]
    topics = jax.jit(lambda variables: model.plan(variables, INPUTS)[1].topic)
    before = np.array(topics(variables))
    params["tag_embedding"]["embedding"][1] += 1
    assert same(before, topics(variables))
    params["tag_embedding"]["embedding"][2] += 1
    assert not same(before, topics(variables))


def test_coatt_learns_its_tags_from_the_terms():
    model, variables = build("coatt")
    classifier = variables["params"]["sentences"]["classifier"]
    classifier["kernel"][:], classifier["bias"][:] = 0, [20, -20, -20]
    total = jax.jit(lambda batch: model.loss(variables, batch, None)["tags"].total)
    assert total(BATCH) == pytest.approx(40)  # the second study has two tags wrong
    assert total(BATCH._replace(present=np.array([True, False]))) == pytest.approx(0, abs=1e-6)


def test_a_sentence_depends_on_its_own_topic_alone():
    model, variables = build("coatt")
    run = jax.jit(partial(word_log_probs, model.spec, variables["params"]["words"], keys=None))
    topics = np.repeat(normal(1, 3, SIZE), 3, 0)
    topics[1, 0] += 1
    topics[2, 1] += 1
    tokens = np.array([section(first, COMMON) for first in (COMMON, [8, 9, EOS], COMMON)])
    second_sentence = np.array(run(topics, tokens))[:, 3:6]
    assert same(second_sentence[0], second_sentence[1])
    assert not same(second_sentence[0], second_sentence[2])


def test_templates_are_the_sentences_that_most_reports_hold():
    unusable = [section([UNK, EOS], [EOS])] * 5 + [section([9, EOS], [9, EOS], [9, EOS])]
    tokens = np.array([*unusable, *CORPUS.tokens])
    expected = [section(COMMON, length=4), section(LESS_COMMON, length=4), section(length=4)]
    assert mine_templates(tokens, make_spec("hrgr", templates=3)).tolist() == expected
    assert mine_templates(tokens, make_spec("hrgr", templates=1)).tolist() == expected[:1]
    assert not mine_templates(tokens[:0], make_spec("hrgr")).any()


@pytest.mark.parametrize(
    ("max_words", "start", "expected"),
    [(3, 3, RARE), (3, 4, [8, 9, EOS, PAD]), (2, 0, [8, 9, EOS]), (4, 0, [*RARE, PAD])],
)
def test_a_template_keeps_to_the_length_limits(max_words, start, expected):
    spec = dataclasses.replace(make_spec("hrgr"), max_words=max_words)
    fitted = jax.jit(partial(fit_templates, spec=spec))(np.array([RARE, [PAD] * 4]), np.array([start, start]))
    assert fitted.tolist() == [expected, [PAD] * (max_words + 1)]


@pytest.fixture
def hrgr():
    model, variables = build("hrgr", templates=3)
    variables["constants"] = jax.jit(lambda: model.init(jax.random.key(0), INPUTS, CORPUS)["constants"])()
    return model, variables


def test_hrgr_imitates_by_retrieving_whatever_is_a_template(hrgr):
    model, variables = hrgr
    actions = jax.jit(model.imitated_actions)(variables, TARGETS)
    assert actions.tolist() == [[FIRST_TEMPLATE, NO_WRITER, STOP], [FIRST_TEMPLATE + 1, FIRST_TEMPLATE, STOP]]


def test_hrgr_retrieves_or_generates_and_scores_what_it_did(hrgr):
    model, variables = hrgr
    policy = variables["params"]["sentences"]["policy"]
    policy["bias"][-1] = 50  # an empty row of the table, which must never be chosen

    sample = jax.jit(partial(model.generate, options=DecodeConfig(method="sample", samples=32, clean="off")))
    score = jax.jit(model.log_probs)
    written = jax.device_get(sample(variables, INPUTS, jax.random.split(jax.random.key(0), 2)))
    log_probs = score(variables, INPUTS, written.reports)
    np.testing.assert_allclose(log_probs, written.log_probs, atol=1e-5)
    tokens, actions = written.reports
    assert set(actions.flat) == {STOP, NO_WRITER, FIRST_TEMPLATE, FIRST_TEMPLATE + 1}
    for index, template in enumerate([COMMON, LESS_COMMON]):
        retrieved = tokens[actions[..., 0] == FIRST_TEMPLATE + index, : len(template)]
        assert np.unique(retrieved, axis=0).tolist() == [template]
    # Retrieved words cost nothing, so the word decoder has no say in a retrieved sentence's probability.
    variables["params"]["words"]["output"]["bias"][5] += 1
    again = score(variables, INPUTS, written.reports)
    changed = ~np.isclose(again, log_probs, atol=1e-5)[..., :-1]
    assert changed[actions == NO_WRITER].any()
    assert not changed[actions != NO_WRITER].any()


@pytest.mark.parametrize("name", ["softatt", "coatt"])
def test_beam_search_keeps_each_study_with_its_own_image(name):
    model, variables = build(name)
    if name == "coatt":
        variables["params"]["sentences"]["stop"]["layers_2"]["bias"][0] = 3  # or it might write nothing

    @jax.jit
    def run(variables):
        options = DecodeConfig("beam", clean="off")
        written = model.generate(variables, INPUTS, jax.random.split(jax.random.key(0), 2), options)
        return written, model.log_probs(variables, INPUTS, written.reports)

    written, log_probs = jax.device_get(run(variables))
    assert (written.reports.tokens > EOS).any(-1).all()
    assert not same(*log_probs)
    np.testing.assert_allclose(written.log_probs, log_probs, atol=1e-5)


def test_skipping_padding_changes_neither_scores_nor_gradients():
    targets = np.array([section([5] * 11, length=27), section([6] * 3, length=27)])
    fed = normal(2, 27, 10)

    def step(weight, state, fed):
        state = jnp.tanh(weight * state + fed)
        return state, state, None

    def chunked(weight):
        return follow(partial(step, weight), lambda outputs, *_: outputs, jnp.zeros((2, 10)), fed, targets)[0].sum()

    def plain(weight):
        _, outputs = jax.lax.scan(lambda *args: step(weight, *args)[:2], jnp.zeros((2, 10)), fed.swapaxes(0, 1))
        return (jax.nn.log_softmax(outputs) * jax.nn.one_hot(targets.T, 10))[..., PAD + 1 :].sum()

    np.testing.assert_allclose(*(jax.jit(jax.value_and_grad(run))(0.7) for run in (chunked, plain)), rtol=1e-4)


@pytest.mark.parametrize("name", ["cnn_rnn", "lrcn", "att2in", "adaatt", "coatt", "hrgr"])
def test_image_only_baselines_refuse_text_before_findings_train(name):
    with pytest.raises(InputError, match=f"{name} reads only the image"):
        registry.build_model(make_spec(name, impression_inputs="text"))


def test_the_documented_example_takes_a_training_step(own_plugins):
    page = (Path(__file__).parents[2] / "docs" / "adding-a-model.md").read_text(encoding="utf-8")
    example = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, example)
    model, variables = build(example["get_config"]("phantoms").model.name)
    assert type(model) is example["Gru"]

    loss = jax.jit(jax.value_and_grad(lambda variables: model.loss(variables, BATCH, None)["words"].total))
    before, gradient = jax.device_get(loss(variables))
    assert loss(jax.tree.map(lambda weight, slope: weight - 0.01 * slope, variables, gradient))[0] < before
