"""Tiny models and batches for tests."""

import jax
import numpy as np

from cmas_jax.best.classifier import classifier_input
from cmas_jax.testing.tiny import REPORTS, A, N, encode, random_variables, row_keys, tiny_batch, tiny_spec

__all__ = ["REPORTS", "A", "N", "encode", "initialise", "row_keys", "tiny_batch", "tiny_spec", "total"]


def initialise(model, batch):
    """A model that classifies gets a classifier that predicts each row's own terms, in order."""
    variables = random_variables(model, batch)
    if classifier := variables.get("constants", {}).get("classifier"):
        wanted = batch.sentence_terms.any(1) * (0.9 - 0.1 * np.arange(model.spec.terms))
        weights = np.linalg.lstsq(jax.jit(classifier_input)(batch.inputs), wanted)[0]
        classifier["weights"] = weights.astype(np.float32)
    return variables


def total(terms):
    return sum(term.weight * term.total / jax.numpy.maximum(term.count, 1) for term in terms.values())
