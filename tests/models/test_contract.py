"""What the trainer, the predictor and the evaluator rely on, for every registered model."""

import dataclasses

import jax
import numpy as np
import pytest

from cmas_jax.config.loading import load_config, packaged_configs
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.backbones.backbone import build_backbone
from cmas_jax.models.interface import Batch, Corpus, Inputs, ModelSpec, Reports
from cmas_jax.models.registry import build_model, model_class, model_names
from cmas_jax.testing import ModelContract
from tests.tiny import row_keys

for name in filter(lambda name: model_class(name).trainable, model_names()):
    globals()[f"Test_{name}"] = pytest.mark.xdist_group(name)(type(f"Test_{name}", (ModelContract,), {"name": name}))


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
    inputs = inputs._replace(observed=shape((2, spec.terms), np.int32))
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
