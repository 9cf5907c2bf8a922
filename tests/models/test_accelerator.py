"""The branches that only an accelerator takes, forced on the CPU and checked against the plain modules."""

import re
from unittest import mock

import jax
import jax.extend
import numpy as np
import pytest

from cmas_jax.config.schema import BackboneConfig, DecodeConfig
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.models.registry import build_model
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import EOS
from tests.tiny import REPORTS, A, N, initialise, row_keys, tiny_batch, tiny_spec, total

LIMITS = (43, 5, 17)  # tokens, sentences and words: no multiple of a pass
AROUND_A_PASS = [
    *REPORTS,
    [],
    [(A, []), (N, [5] * 6), (A, [6] * 7), (N, [7] * 8), (N, [8] * 9)],
    [(N, [5, 6] * 8 + [7]), (A, [8, 9] * 8), (N, [10] * 7)],  # as many words and tokens as allowed
    [(A, [5] * 8), (A, [6] * 8), (N, [7] * 8), (N, [8] * 8), (A, [9])],  # as many passes as there can be
]
# The condition of a loop whose length is known when it is compiled.
COUNTED = re.compile(r"cond \{\s+%\w+ = stablehlo.constant .*\s+%\w+ = stablehlo.compare +LT, .*\s+stablehlo.return")


def traced(backend, function, *arguments):
    with mock.patch("jax.default_backend", return_value=backend):
        return jax.jit(lambda *own: function(*own)).trace(*arguments)  # a new function, as JAX keeps its traces


def on(backend, function, *arguments):
    return jax.device_get(traced(backend, function, *arguments).lower().compile()(*arguments))


def assert_same(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), ours, theirs)


def subject(name, **settings):
    fast, plain = (build_model(tiny_spec(name, limits=LIMITS, fast=fast, **settings)) for fast in (True, False))
    batch = tiny_batch(fast.spec, AROUND_A_PASS)
    return fast, plain, initialise(fast, batch), batch


def gradient_of(model):
    def loss(params, variables, batch):
        return total(model.loss(variables | {"params": params}, batch, row_keys(len(AROUND_A_PASS))))

    return lambda variables, batch: jax.value_and_grad(loss)(variables["params"], variables, batch)


def writer_of(model, **options):
    return lambda variables, inputs: model.generate(
        variables, inputs, row_keys(len(AROUND_A_PASS)), DecodeConfig(clean="off", **options)
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cmas", {"section": "impression", "embedding_size": 8, "dropout": 0.3}),
        ("cmas_grounded", {"region_size": 6}),
        ("att2in", {}),
        ("metransformer", {}),
    ],
)
def test_loss_and_gradients_are_the_plain_modules(name, settings):
    fast, plain, variables, batch = subject(name, **settings)
    assert_same(on("gpu", gradient_of(fast), variables, batch), on("cpu", gradient_of(plain), variables, batch))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cmas", {"method": "sample", "samples": 8, "sentence_end_penalty": 1.0}),
        ("cmas_grounded", {"method": "sample", "samples": 8}),
        ("cmas_w", {"report_end_penalty": 9.0, "sentence_end_penalty": 9.0}),
        ("cnn_rnn", {"method": "beam", "report_end_penalty": 9.0}),
        ("metransformer", {"method": "sample", "samples": 2}),
    ],
)
def test_reports_are_the_plain_modules(name, options):
    fast, plain, variables, batch = subject(name)
    ours = on("gpu", writer_of(fast, **options), variables, batch.inputs)
    assert_same(ours, on("cpu", writer_of(plain, **options), variables, batch.inputs))
    tokens, actions = ours.reports
    assert (tokens[..., 9] > EOS).any()
    assert name != "cmas" or ((tokens[..., -1] == EOS).any() and (actions[..., 0] == STOP).any())


def test_a_resnet_gives_the_same_features():
    backbone = build_backbone(BackboneConfig("resnet50", "random", 32))
    given = backbone.initial_variables(), np.random.default_rng(0).integers(0, 256, (2, 32, 32), np.uint8)
    ours, theirs = (on(backend, backbone.features, *given) for backend in ("gpu", "cpu"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def open_loops(program):
    text = program.lower().as_text()
    return text.count("stablehlo.while") - len(COUNTED.findall(text))


def equations(jaxpr, times=1):
    """Each with the number of times that scans repeat it."""
    for equation in jaxpr.eqns:
        yield equation, times
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner, times * (equation.params["length"] if equation.primitive.name == "scan" else 1))


@pytest.mark.parametrize(("name", "most_tests"), [("cmas", 12), ("att2in", 15), ("hrgr", 15), ("metransformer", 39)])
def test_an_accelerator_seldom_waits_for_the_host(name, most_tests):
    model = build_model(tiny_spec(name, "impression" if name == "cmas" else "findings", limits=(200, 16, 30)))
    batch = tiny_batch(model.spec, AROUND_A_PASS)
    variables = initialise(model, batch)
    step = traced("gpu", gradient_of(model), variables, batch)
    assert open_loops(step) == 0
    branches = sum(times for own, times in equations(step.jaxpr.jaxpr) if own.primitive.name == "cond")
    assert branches <= most_tests

    writing = traced("gpu", writer_of(model), variables, batch.inputs)
    loops = [own.params["body_jaxpr"] for own, _ in equations(writing.jaxpr.jaxpr) if own.primitive.name == "while"]
    assert len(loops) == open_loops(writing) > 0
    for body in loops:
        choices = [times for own, times in equations(body.jaxpr) if own.primitive.name == "argmax"]
        assert max(choices) >= 8


def test_the_count_sees_the_loops_of_a_cpu():
    model, _, variables, batch = subject("cmas")
    assert open_loops(traced("cpu", gradient_of(model), variables, batch)) > 0
