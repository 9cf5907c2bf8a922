import jax
import numpy as np
import pytest

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import products
from cmas_jax.models.registry import build_model
from cmas_jax.text.encoding import ABNORMAL, STOP
from cmas_jax.text.vocabulary import EOS, PAD, UNK
from tests.tiny import REPORTS, A, N, initialise, row_keys, tiny_batch, tiny_spec, total

AWKWARD = [
    *REPORTS * 2,
    [],  # an immediate STOP
    [(A, []), (N, [5]), (N, [])],  # empty sentences
    [(N, [5]), (N, [6]), (A, [7]), (N, [8])],  # as many sentences as allowed
    [(N, [5, 6, 7, 8]), (A, [5, 6, 7, 8]), (N, [9])],  # as many words and tokens as allowed
]


def both_paths(**settings):
    return [build_model(tiny_spec(fast=fast, **settings)) for fast in (True, False)]


@pytest.fixture
def some_kernels_are_large(monkeypatch):
    """Those of the LSTMs, so that a test meets both forms of a product."""
    monkeypatch.setattr(products, "LARGE_KERNEL", 4 * tiny_spec().config.hidden_size ** 2)


def generate(model, variables, inputs, **options):
    run = jax.jit(model.generate, static_argnums=3)
    return jax.device_get(run(variables, inputs, row_keys(len(inputs.views)), DecodeConfig(**options)))


BEST = {"name": "cmas_grounded", "region_size": 6}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"section": "impression", "embedding_size": 8, "dropout": 0.3, "indication": True, "foresight_weight": 1.0},
        BEST,
    ],
)
def test_fast_loss_and_gradients_match_the_plain_modules(settings, some_kernels_are_large):
    fast, plain = both_paths(**settings)
    batch, keys = tiny_batch(fast.spec, AWKWARD), row_keys(len(AWKWARD))
    params = initialise(fast, batch)["params"]
    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda p, own=model: total(own.loss({"params": p}, batch, keys))))(params)
        for model in (fast, plain)
    )
    assert all(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(theirs[1]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), ours, theirs)


@pytest.mark.parametrize(("name", "term"), [("cmas", "foresight"), ("cmas_nw_aw", "abnormal_foresight")])
def test_each_state_foresees_the_findings_of_its_own_sentence_and_of_later_ones(name, term):
    model = build_model(tiny_spec(name, foresight_weight=1.0))
    batch = tiny_batch(model.spec, [[(N, [5]), (A, [6]), (A, [7]), (N, [8])]])

    def constant(path, leaf):
        """Odds of 1 to e, so that a term that is to come costs 1 more than one that is not."""
        return np.full_like(leaf, -(path[-1].key == "bias")) if path[-2].key == "foresight" else leaf

    loss = jax.jit(model.loss)(jax.tree.map_with_path(constant, initialise(model, batch)), batch, None)[term]
    states, to_come = (4, 2 + 2 + 1) if name == "cmas" else (2, 2 + 1)
    assert loss.total == pytest.approx(states * model.spec.terms * np.log1p(np.exp(-1)) + to_come, 1e-5)


def test_fast_sampler_writes_what_the_plain_one_does(some_kernels_are_large):
    fast, plain = both_paths()
    batch = tiny_batch(fast.spec, AWKWARD)
    variables = initialise(fast, batch)
    ours, theirs = (generate(model, variables, batch.inputs, method="sample", samples=4) for model in (fast, plain))
    tokens, actions = ours.reports
    assert (actions[..., 0] == STOP).any() and (tokens[..., 0] == EOS).any() and (tokens[..., -1] == EOS).any()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)


@pytest.mark.parametrize("size", [3, 9])
def test_fast_beam_search_writes_what_the_plain_one_does(size, some_kernels_are_large):
    fast, plain = both_paths()
    batch = tiny_batch(fast.spec, AWKWARD)
    variables = initialise(fast, batch)
    for writer in ("writers_0", "writers_1"):  # so that words depend on those before, and sentences end unevenly
        for layer in (variables["params"][writer]["output"], *variables["params"][writer]["lstm"].values()):
            layer["kernel"] = 4 * layer["kernel"]
    options = {"beam_size": size, "report_end_penalty": 5.0, "sentence_end_penalty": 0.3}
    ours, theirs = (generate(model, variables, batch.inputs, method="beam", **options) for model in (fast, plain))
    greedy = generate(fast, variables, batch.inputs, **options)
    assert (ours.reports.tokens != greedy.reports.tokens).any() and (ours.reports.tokens[..., -1] == EOS).any()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)


def test_a_shard_of_pure_padding_has_no_loss_and_no_gradient():
    model = build_model(tiny_spec())
    batch = tiny_batch(model.spec)
    padding = jax.tree.map(np.zeros_like, batch)
    loss, gradients = jax.jit(jax.value_and_grad(lambda v: total(model.loss(v, padding, None))))(
        initialise(model, batch)
    )
    assert loss == 0
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(gradients))


def test_beam_search_keeps_each_hypothesis_with_its_own_state():
    model = build_model(tiny_spec())
    batch = tiny_batch(model.spec)
    variables = initialise(model, batch)
    variables["params"]["planner"]["choice"]["bias"][STOP] = -5
    beam = generate(model, variables, batch.inputs, method="beam", beam_size=4, clean="off")
    assert (beam.reports.actions[..., :2] != STOP).all()
    np.testing.assert_allclose(
        jax.jit(model.log_probs)(variables, batch.inputs, beam.reports), beam.log_probs, atol=1e-4
    )


def test_options_steer_the_planner_and_ban_unknown_words():
    model = build_model(tiny_spec())
    batch = tiny_batch(model.spec)
    variables = initialise(model, batch)
    variables["params"]["planner"]["choice"]["bias"][ABNORMAL] = -20
    variables["params"]["writers_1"]["output"]["bias"][UNK] = 20
    tokens, actions = generate(model, variables, batch.inputs, abnormal_bias=50.0).reports
    assert (actions[..., 0] == ABNORMAL).all()
    assert UNK not in tokens


def test_cmas_w_has_one_writer_and_a_planner_that_only_stops_it():
    model = build_model(tiny_spec("cmas_w"))
    params = initialise(model, tiny_batch(model.spec))["params"]
    assert [name for name in params if name.startswith("writers")] == ["writers_0"]
    assert params["planner"]["choice"]["bias"].shape == (2,)


def test_separate_writers_do_not_hear_each_other():
    model = build_model(tiny_spec("cmas_nw_aw"))
    batches = [tiny_batch(model.spec, [[(A, words), (N, [5, 6])]]) for words in ([7], [8, 9])]
    variables, loss = initialise(model, batches[0]), jax.jit(model.loss)
    first, second = (loss(variables, batch, None) for batch in batches)
    assert first["normal"].total == second["normal"].total
    assert first["abnormal"].total != second["abnormal"].total


@pytest.mark.parametrize("reads", ["text", "vision"])
def test_impression_reads_only_what_it_is_given(reads):
    model = build_model(tiny_spec(section="impression", impression_inputs=reads))
    batch = tiny_batch(model.spec)
    variables, loss = initialise(model, batch), jax.jit(lambda v, b: total(model.loss(v, b, None)))
    other_image = batch._replace(inputs=batch.inputs._replace(features=-batch.inputs.features))
    no_findings = batch._replace(inputs=batch.inputs._replace(findings=np.full_like(batch.inputs.findings, PAD)))
    assert (loss(variables, other_image) != loss(variables, batch)) == (reads == "vision")
    assert (loss(variables, no_findings) != loss(variables, batch)) == (reads == "text")
