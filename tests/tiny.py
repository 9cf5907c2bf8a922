"""Tiny models and batches for tests."""

import jax
import numpy as np

from cmas_jax.config.backbone import BackboneConfig
from cmas_jax.config.metransformer import MetransformerConfig
from cmas_jax.config.model import ModelConfig
from cmas_jax.models.guided.classifier import classifier_input
from cmas_jax.models.interface import Batch, Corpus, Inputs, ModelSpec, Reports
from cmas_jax.text.encoding import ABNORMAL, NORMAL
from cmas_jax.text.vocabulary import EOS

N, A = NORMAL, ABNORMAL
REPORTS = [
    [(N, [5, 6, 7]), (A, [8, 9]), (N, [10])],
    [(A, [11, 5]), (A, [9, 9, 8, 7])],
    [(N, [5, 6, 7])],
    [(N, [10]), (A, [11, 6])],
]


def tiny_spec(name="cmas", section="findings", dtype="float32", limits=(12, 4, 4), vocabulary=12, **config):
    config = {"hidden_size": 16, "embedding_size": 16, "metransformer": MetransformerConfig(2, 2.0, 1, 2)} | config
    return ModelSpec(
        ModelConfig(name, **config), BackboneConfig("tiny", "random", 32), section, vocabulary, 3, *limits, dtype
    )


def encode(reports, spec):
    tokens = np.zeros((len(reports), spec.max_tokens), np.int32)
    actions = np.zeros((len(reports), spec.max_sentences), np.int32)
    for row, report in enumerate(reports):
        flat = [token for _, words in report for token in (*words, EOS)]
        tokens[row, : len(flat)], actions[row, : len(report)] = flat, [action for action, _ in report]
    return Reports(tokens, actions)


def tiny_batch(spec, reports=REPORTS):
    rng, rows = np.random.default_rng(0), len(reports)
    targets = encode(reports, spec)
    views = np.stack([np.ones(rows, bool), np.arange(rows) % 2 == 0], 1)
    features = (rng.normal(size=(rows, 2, 4, 8)) * views[..., None, None]).astype(np.float16)
    abnormal = (targets.actions == A)[..., None]
    by_sentence = abnormal & (np.cumsum(abnormal, 1) - 1 == np.arange(spec.terms))  # the n-th asserts term n
    findings = (np.roll(targets.tokens, 1, 0), by_sentence.any(1)) if spec.section == "impression" else ()
    terms = rng.integers(0, 2, (rows, spec.terms)).astype(np.float32)
    return Batch(Inputs(features, views, *findings), targets, terms, np.ones(rows, bool), by_sentence)


def initialise(model, batch):
    """Random weights of the right shapes, drawn by NumPy, as compiling every initialiser is slow."""
    corpus = Corpus(np.tile(batch.targets.tokens, (8, 1)), np.tile(batch.targets.actions, (8, 1)))

    def init():
        return model.init(jax.random.key(0), batch.inputs, corpus)

    def draw(path, leaf):
        spread = leaf.shape[-2] ** -0.5 if leaf.ndim > 1 else 0.3
        return rng.normal(path[-1].key == "scale", spread, leaf.shape).astype(leaf.dtype)

    rng, shapes = np.random.default_rng(1), jax.eval_shape(init)
    constants = {"constants": jax.jit(lambda: init()["constants"])()} if "constants" in shapes else {}
    if "classifier" in shapes.get("constants", ()):  # it predicts each row's own terms, in order
        wanted = batch.sentence_terms.any(1) * (0.9 - 0.1 * np.arange(model.spec.terms))
        weights = np.linalg.lstsq(jax.jit(classifier_input)(batch.inputs), wanted)[0]
        constants["constants"]["classifier"]["weights"] = weights.astype(np.float32)
    return {"params": jax.tree.map_with_path(draw, shapes["params"])} | constants


def row_keys(rows, seed=0):
    return jax.random.split(jax.random.key(seed), rows)


def total(terms):
    return sum(term.weight * term.total / jax.numpy.maximum(term.count, 1) for term in terms.values())
