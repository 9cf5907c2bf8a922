"""Every shipped config's programs, at their real sizes, lowered for CUDA and for a TPU. That needs neither."""

from unittest import mock

import jax
import numpy as np
import pytest
from jax import ShapeDtypeStruct as Shape

from cmas_jax.best import finder, reader
from cmas_jax.config.loading import load_config, packaged_configs
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.inference.seeing import model_feature_shape
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.models.interface import Batch, Corpus, Inputs, ModelSpec, Reports
from cmas_jax.models.registry import build_model
from cmas_jax.parallel.mesh import DataMesh, as_keys
from cmas_jax.training.reinforce import Reinforce, Rollouts
from cmas_jax.training.trainer import StepRows, TrainState, make_step, optimiser_of
from tests.models.test_accelerator import COUNTED, equations

ROWS, TERMS = 32, 40
CONFIGS = {
    name: load_config(name, {"data.path": "studies.csv"}, None)
    for name in [*packaged_configs(), "il:paper", "rl:paper", "metransformer:small"]
}


def distinct(key):
    """Each config and section, but once where `key` says that they share a program."""
    found = {}
    for name, config in CONFIGS.items():
        for section in ("findings", "impression"):
            spec = ModelSpec.of(config, section, 900, TERMS)
            model = (config.model.name, config.model.hidden_size, spec.sees_image, spec.sees_findings)
            found.setdefault((model, key(config, section)), pytest.param(config, spec, id=f"{name}-{section}"))
    return list(found.values())


def decoding(config, section):
    options = config.decode.of_section(section)
    return options.method, options.samples


def subject(config, spec):
    model, tokens = build_model(spec), Shape((ROWS, spec.max_tokens), np.int32)
    flags, codes, values = (Shape((ROWS, TERMS), kind) for kind in (bool, np.int32, np.float32))
    features = model_feature_shape(config.backbone, build_backbone(config.backbone).feature_shape)
    inputs = Inputs(Shape((ROWS, 2, *features), np.float16), Shape((ROWS, 2), bool))
    if config.backbone.reader:
        inputs = inputs._replace(observed=codes, chances=values, strengths=codes, likely=flags, excess=values)
    if spec.section == "impression":
        inputs = inputs._replace(findings=tokens, stated=flags, observed=codes, strengths=codes)
        inputs = inputs._replace(chances=None, excess=None)
    actions = Shape((ROWS, spec.max_sentences), np.int32)
    batch = Batch(inputs, Reports(tokens, actions), values, Shape((ROWS,), bool), Shape((*actions.shape, TERMS), bool))
    corpus = Corpus(np.zeros(tokens.shape, np.int32), np.zeros(actions.shape, np.int32))
    return model, jax.eval_shape(lambda own: model.init(jax.random.key(0), own, corpus), inputs), batch


def open_loops(function, *shapes):
    """The bodies of the loops whose length is not known ahead. A GPU reports to the host after each of their passes."""
    with mock.patch("jax.default_backend", return_value="gpu"):
        program = jax.jit(lambda *own: function(*own)).trace(*shapes)  # a new function, as JAX keeps its traces
        text = program.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "f64>" not in text and "callback" not in text
    loops = [own.params["body_jaxpr"] for own, _ in equations(program.jaxpr.jaxpr) if own.primitive.name == "while"]
    assert text.count("stablehlo.while") - len(COUNTED.findall(text)) <= len(loops)
    return loops


@pytest.mark.parametrize(("config", "spec"), distinct(lambda config, _: config.train.objective))
def test_a_training_step_never_waits_for_the_host(config, spec):
    model, variables, batch = subject(config, spec)
    loss, optimiser = model.loss, optimiser_of(config, 1000, model)
    if config.train.objective == "reinforce":
        written = (ROWS, config.reinforce.rollouts)
        reports = Reports(*(Shape((*written, part.shape[1]), np.int32) for part in batch.targets))
        weights = Shape((*written, spec.max_sentences + 1), np.float32)
        batch = Rollouts(batch, reports, weights, Shape(written, np.float32))
        loss = Reinforce(model, mock.MagicMock(), mock.Mock(config=config.reinforce), DataMesh()).loss
    state = TrainState(variables, jax.eval_shape(optimiser.init, variables["params"]))
    rows = StepRows(batch, Shape((ROWS, 2), np.uint32), Shape((jax.device_count(), 2), np.int32))
    assert not open_loops(make_step(loss, optimiser, DataMesh(), config.train.accumulate), state, rows)


@pytest.mark.parametrize(("config", "spec"), distinct(lambda *own: (decoding(*own), own[0].train.objective)))
def test_decoding_waits_for_the_host_only_once_in_eight_words(config, spec):
    model, variables, batch = subject(config, spec)
    rollouts = [DecodeConfig("sample", samples=config.reinforce.rollouts)] * (config.train.objective == "reinforce")

    def write(variables, inputs, seeds):
        every = [config.decode.of_section(spec.section), *rollouts]
        return [model.generate(model.for_decoding(variables), inputs, as_keys(seeds), options) for options in every]

    loops = open_loops(write, variables, batch.inputs, Shape((ROWS, 2), np.uint32))
    assert loops
    for body in loops:
        assert max(times for own, times in equations(body.jaxpr) if own.primitive.name == "dot_general") >= 8


@pytest.mark.parametrize("name", ["il", "best", "metransformer"])
def test_the_features_take_fixed_passes(name):
    backbone = build_backbone(CONFIGS[name].backbone)
    assert not open_loops(backbone.features, backbone.template(), Shape((ROWS, 256, 256), np.uint8))


def test_the_reader_reads_and_learns_in_fixed_passes():
    weights, said = finder.new_finder((256, 192), np.full(TERMS, 0.1), 0), np.zeros((ROWS, TERMS), int)
    projection = reader.Projection(np.zeros(384, np.float32), np.zeros((384, 192), np.float32))

    def learn(weights, linear, inputs):
        regions, mentioned = (
            reader.project(projection, inputs)[0],
            finder.Mentioned(said > 0, said, said, *[said > 0] * 2),
        )
        gradient = jax.grad(lambda own: finder.finder_losses(own, regions, mentioned).sum())(weights)
        return gradient, reader.weigh(projection, jax.tree.map(lambda own: own[None], weights), linear, inputs)

    inputs = Inputs(Shape((ROWS, 2, 256, 384), np.float16), Shape((ROWS, 2), bool))
    assert not open_loops(learn, weights, Shape((2, 2 * 16 * 192 + 2, TERMS), np.float32), inputs)
