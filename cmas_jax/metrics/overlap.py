"""BLEU, ROUGE-L and CIDEr of tokenised reports, each against one reference."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from cmas_jax.metrics.bleu import bleu, guess_counts
from cmas_jax.metrics.cider import DocumentFrequencies, cider, norm_parts, product_parts
from cmas_jax.metrics.measure import Measure
from cmas_jax.metrics.ngrams import ORDERS, NGrams, number_words
from cmas_jax.metrics.rouge import SubsequenceMatcher, rouge_l

_REPORTS_AT_ONCE = 4000  # their n-grams take about 200 MB


class WordOverlap:
    """Counts the references' document frequencies once, and scores in parts that bound the memory."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = references
        self._numbers: dict[str, int] = {}
        self._starts = range(0, len(references), _REPORTS_AT_ONCE)
        self._part = functools.lru_cache(1)(self._read_part)
        self._frequencies = DocumentFrequencies.of_parts(self._part(start)[1] for start in self._starts)

    def measures(self, reports: Sequence[Sequence[str]]) -> list[Measure]:
        parts = ((*self._of_ngrams(rows, at), self._rouge(rows, at)) for rows, at in self._numbered(reports))
        counts, consensus, rouge = map(np.concatenate, zip(*parts, strict=True))
        return [Measure(counts, _corpus_bleu), Measure.mean("rouge_l", rouge), Measure.mean("cider", consensus)]

    def bleu4_and_cider(self, reports: Sequence[Sequence[str]]) -> tuple[float, float]:
        parts = (self._of_ngrams(rows, at) for rows, at in self._numbered(reports))
        counts, consensus = map(np.concatenate, zip(*parts, strict=True))
        return float(_corpus_bleu(counts.sum(0))["bleu4"]), float(consensus.mean())

    def _numbered(self, reports: Sequence[Sequence[str]]) -> Iterator[tuple[list[list[int]], int]]:
        numbers = dict(self._numbers)
        return ((number_words(reports[at : at + _REPORTS_AT_ONCE], numbers), at) for at in self._starts)

    def _read_part(self, start: int) -> tuple[list[list[int]], NGrams]:
        rows = number_words(self._references[start : start + _REPORTS_AT_ONCE], self._numbers)
        return rows, NGrams.of_rows(rows)

    def _rouge(self, rows: list[list[int]], start: int) -> np.ndarray:
        references, wanted = self._part(start)
        pairs = zip(references, rows, strict=True)
        common = np.array([SubsequenceMatcher(reference).common_length(row) for reference, row in pairs])
        return rouge_l(common, np.array(list(map(len, rows))), wanted.lengths)

    def _of_ngrams(self, rows: list[list[int]], start: int) -> tuple[np.ndarray, np.ndarray]:
        """BLEU's counts and CIDEr of the reports from `start` on."""
        grams, wanted = NGrams.of_rows(rows), self._part(start)[1]
        reference_counts = grams.counts_in(wanted)
        matches = grams.sum_by_row(grams.repeats < reference_counts)
        weights = self._frequencies.squared_weights(grams)
        products = grams.sum_by_row(product_parts(grams.repeats, reference_counts, weights))
        norms = grams.sum_by_row(norm_parts(grams, weights))
        reference_norms = wanted.sum_by_row(norm_parts(wanted, self._frequencies.squared_weights(wanted)))
        return (
            np.column_stack([matches, guess_counts(grams.lengths), wanted.lengths]),
            cider(products, norms, reference_norms, grams.lengths, wanted.lengths),
        )


def _corpus_bleu(totals: np.ndarray) -> dict[str, np.ndarray]:
    scores = bleu(totals[..., :ORDERS], totals[..., ORDERS:-1], totals[..., -1])
    return {f"bleu{order + 1}": scores[..., order] for order in range(ORDERS)}
