"""Chooses the few normal sentences that together overlap most with the training reports.

REINFORCE alone settles on the first passable set that it meets, and that is another for each seed.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from cmas_jax.best.wording import Wording
from cmas_jax.io.progress import tracked
from cmas_jax.metrics.overlap import WordOverlap
from cmas_jax.models.interface import TrainingData
from cmas_jax.text.tokens import default_protocol, tokenize

Tokens = Sequence[str]

_MOST_STUDIES = 2000
_SCREENING_STUDIES, _FINALISTS = 400, 16  # every sentence is tried on a few studies, and the best on all
_CIDER_WEIGHT = 0.3  # beside BLEU-4's 1
_SWEEPS = 2


def with_stock(wording: Wording, count: int, data: TrainingData) -> Wording:
    """The other normal sentences become unused rows."""
    codec, written = data.codec, [index for index in data.splits["train"] if data.studies[index].findings]
    assert codec
    studies, protocol = np.random.default_rng(0).permutation(written)[:_MOST_STUDIES], default_protocol(codec.language)
    inputs = data.inputs(studies)

    def tokens_of(rows: np.ndarray) -> Tokens:
        return [token for row in rows for sentence in codec.decode(row) for token in tokenize(sentence, protocol)]

    normal = [tokens_of(row[None]) for row in wording.normal if row.any()]
    stated = wording.abnormal[np.arange(len(wording.order)), inputs.observed, 0][:, np.argsort(wording.order)]
    findings = [tokens_of(rows[rows.any(-1)]) for rows in stated]
    references = [tokenize(data.studies[index].findings, protocol) for index in studies]
    stock = choose_stock(count, normal, wording.overlaps, np.asarray(wording.barred(inputs)), findings, references)
    return wording._replace(normal=wording.normal * np.isin(np.arange(len(wording.normal)), stock)[:, None])


def choose_stock(
    count: int,
    sentences: Sequence[Tokens],
    overlaps: Bool[np.ndarray, "sentences sentences"],
    barred: Bool[np.ndarray, "studies sentences"],
    findings: Sequence[Tokens],
    references: Sequence[Tokens],
) -> list[int]:
    """At most `count` of the `sentences`.

    A study's report is each that is not `barred` for it and overlaps no earlier one, and then its `findings`.
    """
    kinds, kind_of = np.unique(barred, axis=0, return_inverse=True)
    scorers = {size: WordOverlap(references[:size]) for size in (_SCREENING_STUDIES, len(references))}

    def said(stock: Sequence[int], banned: np.ndarray) -> list[int]:
        kept: list[int] = []
        for index in stock:
            if not (banned[index] or overlaps[index, kept].any()):
                kept.append(index)
        return kept

    def merit(stock: Sequence[int], size: int = len(references)) -> float:
        kind_of_each = kind_of.ravel()[:size].tolist()
        openings = {kind: [w for n in said(stock, kinds[kind]) for w in sentences[n]] for kind in set(kind_of_each)}
        reports = [[*openings[kind], *own] for kind, own in zip(kind_of_each, findings, strict=False)]
        bleu4, cider = scorers[size].bleu4_and_cider(reports)
        return bleu4 + _CIDER_WEIGHT * cider

    stock = said(range(len(sentences)), np.zeros(len(sentences), bool))[:count]  # the commonest that go together
    for place in tracked("Choosing the normal sentences", list(range(count)) * _SWEEPS, "choices"):
        before, after = stock[:place], stock[place + 1 :]
        changed = [[*before, index, *after] for index in range(len(sentences)) if index not in stock]
        changed.sort(key=lambda own: -merit(own, _SCREENING_STUDIES))
        stock = max([stock, *changed[:_FINALISTS]], key=merit)
    return stock
