"""Tiny models and batches, for tests."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from cmas_jax.best.wording import Wording
from cmas_jax.config.schema import BackboneConfig, MetransformerConfig, ModelConfig
from cmas_jax.models.interface import Batch, Corpus, Inputs, ModelSpec, ReportModel, Reports, Variables
from cmas_jax.models.layout import to_grid
from cmas_jax.text.encoding import ABNORMAL, NORMAL
from cmas_jax.text.vocabulary import EOS

Report = Sequence[tuple[int, Sequence[int]]]  # each sentence's writer and words

N, A = NORMAL, ABNORMAL
REPORTS = [
    [(N, [5, 6, 7]), (A, [8, 9]), (N, [10])],
    [(A, [11, 5]), (A, [9, 9, 8, 7])],
    [(N, [5, 6, 7])],
    [(N, [10]), (A, [11, 6])],
]


def tiny_spec(
    name: str = "cmas",
    section: str = "findings",
    dtype: str = "float32",
    limits: tuple[int, int, int] = (12, 4, 4),
    vocabulary: int = 12,
    **config: Any,
) -> ModelSpec:
    config = {"hidden_size": 16, "embedding_size": 16, "metransformer": MetransformerConfig(2, 2.0, 1, 2), **config}
    backbone = BackboneConfig("tiny", "random", 32, reader=True)  # so that a batch has `observed`
    return ModelSpec(ModelConfig(name, **config), backbone, section, vocabulary, 3, *limits, dtype)


def encode(reports: Sequence[Report], spec: ModelSpec) -> Any:
    tokens = np.zeros((len(reports), spec.max_tokens), np.int32)
    actions = np.zeros((len(reports), spec.max_sentences), np.int32)
    for row, report in enumerate(reports):
        flat = [token for _, words in report for token in (*words, EOS)]
        tokens[row, : len(flat)], actions[row, : len(report)] = flat, [action for action, _ in report]
    return Reports(tokens, actions)  # type: ignore[arg-type]


def tiny_batch(spec: ModelSpec, reports: Sequence[Report] = REPORTS) -> Any:
    """A `Batch` of NumPy arrays."""
    rng, rows = np.random.default_rng(0), len(reports)
    targets = encode(reports, spec)
    views = np.stack([np.ones(rows, bool), np.arange(rows) % 2 == 0], 1)
    features = (rng.normal(size=(rows, 2, 4, 8)) * views[..., None, None]).astype(np.float16)
    abnormal = (targets.actions == A)[..., None]
    by_sentence = abnormal & (np.cumsum(abnormal, 1) - 1 == np.arange(spec.terms))  # the n-th asserts term n
    findings = (np.roll(targets.tokens, 1, 0), by_sentence.any(1)) if spec.section == "impression" else ()
    terms = rng.integers(0, 2, (rows, spec.terms)).astype(np.float32)
    indication = np.roll(targets.tokens, 2, 0) if spec.config.indication else None
    observed = by_sentence.any(1).astype(np.int32)
    inputs = Inputs(features, views, *findings)._replace(indication=indication, observed=observed)  # type: ignore[arg-type]
    return Batch(inputs, targets, terms, np.ones(rows, bool), by_sentence)  # type: ignore[arg-type]


def random_variables(model: ReportModel, batch: Batch) -> Variables:
    """Random weights of the right shapes, drawn by NumPy, as compiling every initialiser is slow."""
    corpus = Corpus(np.tile(batch.targets.tokens, (8, 1)), np.tile(batch.targets.actions, (8, 1)))

    def init() -> Variables:
        return model.init(jax.random.key(0), batch.inputs, corpus)

    def draw(path: Any, leaf: Any) -> np.ndarray:
        spread = leaf.shape[-2] ** -0.5 if leaf.ndim > 1 else 0.3
        return rng.normal(path[-1].key == "scale", spread, leaf.shape).astype(leaf.dtype)

    rng, shapes = np.random.default_rng(1), jax.eval_shape(init)
    variables = {"params": jax.tree.map_with_path(draw, shapes["params"])}
    if shapes.get("constants", {}).keys() == Wording.blank(model.spec).constants(model.spec).keys():
        return variables | {"constants": _phrasebook(model.spec, batch).constants(model.spec)}
    return variables | ({"constants": jax.jit(lambda: init()["constants"])()} if "constants" in shapes else {})


def _phrasebook(spec: ModelSpec, batch: Any) -> Wording:
    """For a model that writes from one: the batch's own sentences, whose words are only numbers."""
    wording = Wording.blank(spec)
    grid = np.asarray(jax.jit(to_grid, static_argnums=1)(batch.targets.tokens, spec))[..., : wording.normal.shape[1]]

    def fill(rows: np.ndarray, chosen: np.ndarray) -> None:
        sentences = np.unique(grid[chosen & (grid == EOS).any(-1)], axis=0)[: len(rows)]
        rows[: len(sentences)] = sentences

    fill(wording.normal, batch.targets.actions == N)
    np.fill_diagonal(wording.overlaps, True)
    for term in range(spec.terms):
        fill(wording.abnormal[term, 1], batch.sentence_terms[..., term])
    return wording


def row_keys(rows: int, seed: int = 0) -> jax.Array:
    return jax.random.split(jax.random.key(seed), rows)
