"""HRGR-Agent's templates: a table with a row for each (its words, EOS, then PAD), and empty rows after the last."""

from collections import Counter

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from cmas_jax.models import layout
from cmas_jax.models.interface import ModelSpec
from cmas_jax.text.vocabulary import EOS, PAD, UNK


def mine_templates(tokens: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """The sentences that the most reports hold, commonest first. None is empty or has an unknown word."""
    config = spec.config.baselines
    reports: Counter[tuple[int, ...]] = Counter()
    for report in np.asarray(tokens):
        reports.update({tuple(part.tolist()) for part in np.split(report, np.flatnonzero(report == EOS) + 1)[:-1]})
    usable = [
        sentence
        for sentence, count in reports.items()
        if count >= config.template_min_reports and UNK not in sentence and 1 < len(sentence) <= spec.max_words + 1
    ]
    usable.sort(key=lambda sentence: (-reports[sentence], sentence))
    table = np.full((config.templates, spec.max_words + 1), PAD, np.int32)
    for row, sentence in zip(table, usable, strict=False):
        row[: len(sentence)] = sentence
    return table


def fit_templates(
    templates: Int[Array, "rows stored"], start: Int[Array, " rows"], spec: ModelSpec
) -> Int[Array, "rows words+1"]:
    """Templates as they are written at `start`: a length limit ends them as it would end any sentence."""
    width = spec.max_words + 1  # not the stored width, if the limit has changed since they were mined
    templates = jnp.pad(templates, ((0, 0), (0, width)), constant_values=PAD)[:, :width]
    word = jnp.arange(width)
    ended = jnp.where(layout.must_end_sentence(word, start[:, None] + word, spec), EOS, templates)
    return jnp.where((layout.sentence_ids(ended) == 0) & (templates[:, :1] != PAD), ended, PAD)
