"""BLEU, ROUGE-L and CIDEr of tokenised reports, each against one reference."""

from collections.abc import Sequence

import numpy as np

from cmas_jax.metrics.bleu import bleu, guess_counts
from cmas_jax.metrics.cider import DocumentFrequencies, cider, norm_parts, product_parts
from cmas_jax.metrics.measure import Measure
from cmas_jax.metrics.ngrams import ORDERS, NGrams, number_words
from cmas_jax.metrics.rouge import SubsequenceMatcher, rouge_l


class WordOverlap:
    """Does the references' share of the work once."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._numbers: dict[str, int] = {}
        rows = number_words(references, self._numbers)
        self._grams = NGrams.of_rows(rows)
        self._matchers = [SubsequenceMatcher(row) for row in rows]
        self._frequencies = DocumentFrequencies.of(self._grams)
        self._norms = self._grams.sum_by_row(norm_parts(self._grams, self._frequencies.squared_weights(self._grams)))

    def measures(self, reports: Sequence[Sequence[str]]) -> list[Measure]:
        rows = number_words(reports, dict(self._numbers))
        common = np.array([matcher.common_length(row) for matcher, row in zip(self._matchers, rows, strict=True)])
        grams, reference_lengths = NGrams.of_rows(rows), self._grams.lengths
        reference_counts = grams.counts_in(self._grams)
        matches = grams.sum_by_row(grams.repeats < reference_counts)
        weights = self._frequencies.squared_weights(grams)
        products = grams.sum_by_row(product_parts(grams.repeats, reference_counts, weights))
        norms = grams.sum_by_row(norm_parts(grams, weights))
        return [
            Measure(np.column_stack([matches, guess_counts(grams.lengths), reference_lengths]), _corpus_bleu),
            Measure.mean("rouge_l", rouge_l(common, grams.lengths, reference_lengths)),
            Measure.mean("cider", cider(products, norms, self._norms, grams.lengths, reference_lengths)),
        ]


def _corpus_bleu(totals: np.ndarray) -> dict[str, np.ndarray]:
    scores = bleu(totals[..., :ORDERS], totals[..., ORDERS:-1], totals[..., -1])
    return {f"bleu{order + 1}": scores[..., order] for order in range(ORDERS)}
