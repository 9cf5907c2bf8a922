"""What the trainer, the predictor and the evaluator rely on, for every registered model."""

import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest

from cmas_jax.config.loading import load_config, packaged_configs
from cmas_jax.config.model import DecodeConfig
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.models.interface import Batch, Corpus, Inputs, ModelSpec, Reports
from cmas_jax.models.registry import build_model, model_names
from cmas_jax.parallel.mesh import DataMesh, row_seeds
from cmas_jax.runs.checkpoints import Checkpoints
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import EOS, PAD
from cmas_jax.training.step import StepRows, TrainState, make_step
from tests.tiny import REPORTS, A, N, initialise, row_keys, tiny_batch, tiny_spec

# Normal sentences come first, as CMAS_NW,AW can write no other order.
LESSON = [sorted(report, key=lambda sentence: sentence[0]) for report in REPORTS]
SAMPLING = DecodeConfig("sample", samples=3)


class Subject:
    """A tiny model with the real training step, each compiled once for all the tests."""

    def __init__(self, name):
        self.model, self.mesh = build_model(tiny_spec(name)), DataMesh(jax.devices()[:1])
        self.batch = tiny_batch(self.model.spec, [*LESSON, [(N, [6]), (A, [7])]])
        self.batch.present[-1] = self.batch.inputs.views[-1] = False
        self.variables = initialise(self.model, self.batch)
        optimiser = optax.adam(0.01)
        self.fresh = TrainState(self.variables, jax.device_get(optimiser.init(self.variables["params"])))
        self._step = make_step(self.model.loss, optimiser, self.mesh)
        self._sample = jax.jit(lambda variables, inputs: self.model.generate(variables, inputs, row_keys(5), SAMPLING))

    def train(self, state, steps, batch=None):
        state = self.mesh.replicate(state)
        rows = self.mesh.shard(StepRows(batch or self.batch, row_seeds(5, 0), np.zeros((1, 2), np.int32)))
        for _ in range(steps):
            state, outcome = self._step(state, rows)
        return jax.tree.map(np.array, (state, outcome.losses))

    def sample(self, variables, inputs=None):
        return jax.device_get(self._sample(variables, inputs or self.batch.inputs))


subject_of = functools.cache(Subject)
every_model = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in model_names()]
)


@every_model
def test_log_probs_equal_what_the_sampler_computed(name):
    subject = subject_of(name)
    written = subject.sample(subject.variables)
    again = jax.jit(subject.model.log_probs)(subject.variables, subject.batch.inputs, written.reports)
    assert (written.log_probs[:-1].sum(-1) < 0).all()
    np.testing.assert_allclose(again[:-1], written.log_probs[:-1], atol=1e-4)
    tokens, actions = written.reports
    assert np.array_equal((tokens == EOS).sum(-1), (actions != STOP).sum(-1))
    assert (tokens[-1] == PAD).all()


@every_model
def test_padding_changes_nothing(name):
    subject = subject_of(name)
    other = jax.tree.map(np.copy, subject.batch)
    other.inputs.features[~other.inputs.views] = 3  # absent views, and the whole padding row
    other.targets.tokens[-1], other.targets.actions[-1], other.terms[-1] = (
        other.targets.tokens[0],
        other.targets.actions[0],
        1,
    )
    ours, theirs = (subject.train(subject.fresh, 1, batch) for batch in (subject.batch, other))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6),
        (ours[0].optimiser, ours[1]),
        (theirs[0].optimiser, theirs[1]),
    )
    ours, theirs = (subject.sample(subject.variables, batch.inputs).reports for batch in (subject.batch, other))
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@every_model
def test_a_tiny_model_memorises_a_batch(name):
    subject = subject_of(name)
    tokens = subject.sample(subject.train(subject.fresh, 400)[0].variables).reports.tokens[:-1]
    wanted = subject.batch.targets.tokens[:-1, None]
    # Its samples differ by image alone, as each image has another report.
    assert (tokens[..., : wanted.shape[-1]] == wanted).all(-1).mean(1).min() > 0.6


@every_model
def test_resuming_from_a_checkpoint_equals_not_stopping(name, tmp_path):
    subject, checkpoints = subject_of(name), Checkpoints(tmp_path)
    checkpoints.save(2, subject.train(subject.fresh, 2)[0], {})
    restored, _ = checkpoints.restore(subject.fresh)
    unbroken, resumed = subject.train(subject.fresh, 4), subject.train(restored, 2)
    jax.tree.map(np.testing.assert_array_equal, unbroken, resumed)


def _shipped_specs():
    """Each distinct model that a shipped config trains on real data. Configs that share one are traced once."""
    specs = {}
    for name in [*packaged_configs(), "metransformer:small"]:
        config = load_config(name, {"data.path": "studies.csv"}, None)
        for section in ("findings", "impression"):
            spec = ModelSpec.of(config, section, 900, 40)
            same = (config.model.name, config.model.hidden_size, spec.sees_image, spec.sees_findings)
            specs.setdefault(same, pytest.param(spec, id=f"{name}-{section}"))
    return list(specs.values())


@pytest.mark.parametrize("spec", _shipped_specs())
def test_every_shipped_config_traces_from_shapes_in_bfloat16(spec):
    model, shape = build_model(dataclasses.replace(spec, dtype="bfloat16")), jax.ShapeDtypeStruct
    tokens, actions = shape((2, spec.max_tokens), np.int32), shape((2, spec.max_sentences), np.int32)
    features = shape((2, 2, *build_backbone(spec.backbone).feature_shape), np.float16)
    findings = (tokens, shape((2, spec.terms), bool)) if spec.section == "impression" else ()
    inputs, by_sentence = Inputs(features, shape((2, 2), bool), *findings), shape((*actions.shape, spec.terms), bool)
    batch = Batch(inputs, Reports(tokens, actions), shape((2, spec.terms), np.float32), shape((2,), bool), by_sentence)
    corpus = Corpus(np.zeros(tokens.shape, np.int32), np.zeros(actions.shape, np.int32))
    variables = jax.eval_shape(lambda inputs: model.init(jax.random.key(0), inputs, corpus), inputs)
    assert {leaf.dtype for leaf in jax.tree.leaves(variables["params"])} == {np.dtype("float32")}
    terms = jax.eval_shape(model.loss, variables, batch, row_keys(2))
    assert all((term.total.shape, term.total.dtype) == ((), np.float32) for term in terms.values())
    written = jax.eval_shape(
        lambda v, inputs: model.generate(v, inputs, row_keys(2), DecodeConfig()), variables, inputs
    )
    assert written.log_probs.shape[-1] == written.reports.actions.shape[-1] + 1
