"""Tiny models and batches for tests."""

import jax

from cmas_jax.testing.tiny import REPORTS, A, N, encode, row_keys, tiny_batch, tiny_spec
from cmas_jax.testing.tiny import random_variables as initialise

__all__ = ["REPORTS", "A", "N", "encode", "initialise", "row_keys", "tiny_batch", "tiny_spec", "total"]


def total(terms):
    return sum(term.weight * term.total / jax.numpy.maximum(term.count, 1) for term in terms.values())
