"""Word overlap with one reference: BLEU, CIDEr-D and ROUGE-L, as coco-caption computes them."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import Measure, ratio
from cmas_jax.metrics.ngrams import ORDERS, NGrams, look_up, number_words
from cmas_jax.text.vocabulary import BOS, END, PAD

_TINY, _SMALL = 1e-15, 1e-9  # what coco-caption adds to BLEU's counts

_CIDER_SIGMA = 6.0
_FORMAT_VERSION = 1  # of stored document frequencies

_ROUGE_BETA = 1.2

_REPORTS_AT_ONCE = 4000  # their n-grams take about 200 MB


def guess_counts(lengths: np.ndarray) -> np.ndarray:
    """How many n-grams of each order a text holds: [...] to [..., ORDERS]."""
    return np.maximum(lengths[..., None] - np.arange(ORDERS), 0)


def bleu(matches: np.ndarray, guesses: np.ndarray, reference_lengths: np.ndarray, smooth: bool = False) -> np.ndarray:
    """BLEU-1 to 4 (Papineni et al. 2002), from a report's or a corpus's clipped matches and guesses, [..., ORDERS].

    Smoothing adds one to both counts of every order but the first (Lin and Och 2004).
    """
    if smooth:
        added = np.arange(ORDERS) > 0
        precisions = (matches + added) / np.maximum(guesses + added, 1)
    else:
        precisions = (matches + _TINY) / (guesses + _SMALL)
    brevity = np.exp(np.minimum(1 - (reference_lengths + _SMALL) / (guesses[..., 0] + _TINY), 0))
    return np.cumprod(precisions, axis=-1) ** (1 / np.arange(1, ORDERS + 1)) * brevity[..., None]


def is_scored(tokens: np.ndarray) -> np.ndarray:
    """Which of a model's tokens count in document frequencies, votes and CIDEr rewards. EOS does: it is the "."."""
    return (tokens != PAD) & (tokens != BOS) & (tokens != END)


@dataclass(frozen=True, eq=False)
class DocumentFrequencies:
    """In how many reports each n-gram comes."""

    keys: np.ndarray
    counts: np.ndarray
    documents: int

    @classmethod
    def of(cls, reports: NGrams) -> "DocumentFrequencies":
        return cls(reports.keys, np.bincount(reports.grams[reports.repeats == 0]), len(reports.lengths))

    @classmethod
    def build(cls, token_rows: Iterable[Sequence[int] | np.ndarray]) -> "DocumentFrequencies":
        """From reports as vocabulary ids, padded or not. A row without words is a missing section, not a report."""
        rows = (row[is_scored(row)] for row in map(np.asarray, token_rows))
        reports = (row for row in rows if len(row))
        chunks = iter(lambda: list(itertools.islice(reports, _REPORTS_AT_ONCE)), [])
        return cls.of_parts(NGrams.of_flat(np.concatenate(own), np.array(list(map(len, own)))) for own in chunks)

    @classmethod
    def of_parts(cls, parts: Iterable[NGrams]) -> "DocumentFrequencies":
        """Holds one part's n-grams at a time."""
        keys, counts, documents = np.zeros(0, np.uint64), np.zeros(0, np.int32), 0
        for part in map(cls.of, parts):
            places, is_new = np.searchsorted(keys, part.keys), look_up(keys, counts, part.keys) == 0
            counts[places[~is_new]] += part.counts[~is_new]
            keys = np.insert(keys, places[is_new], part.keys[is_new])
            counts = np.insert(counts, places[is_new], part.counts[is_new])
            documents += part.documents
        # An n-gram of one report weighs the same as an unseen one, so the rarest wording need not be kept.
        return cls(keys[counts > 1], counts[counts > 1], documents)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "version": np.array([_FORMAT_VERSION]),
            "keys": self.keys,
            "counts": self.counts,
            "documents": np.array([self.documents]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "DocumentFrequencies":
        whole = all(name in arrays for name in ("version", "keys", "counts", "documents"))
        if not whole or arrays["version"].tolist() != [_FORMAT_VERSION] or arrays["keys"].dtype != np.uint64:
            raise InputError(
                f"The stored n-gram frequencies are damaged, or not of format {_FORMAT_VERSION}. "
                "Use the version of cmas_jax that wrote them, or train again."
            )
        return cls(arrays["keys"], arrays["counts"], arrays["documents"].item())

    def squared_weights(self, reports: NGrams) -> np.ndarray:
        """Each occurrence's inverse document frequency, squared."""
        counts = look_up(self.keys, self.counts, reports.keys, missing=1)
        return (np.log(max(self.documents, 1) / counts) ** 2)[reports.grams]


def norm_parts(reports: NGrams, squared_weights: np.ndarray) -> np.ndarray:
    """Each occurrence's share of its report's squared norm: the first n odd numbers add up to n squared."""
    return (2 * reports.repeats + 1) * squared_weights


def product_parts(repeats: np.ndarray, reference_counts: np.ndarray, squared_weights: np.ndarray) -> np.ndarray:
    """Each occurrence's share of the clipped dot product with a reference."""
    return (repeats < reference_counts) * reference_counts * squared_weights


def cider(
    products: np.ndarray,
    squared_norms: np.ndarray,
    reference_squared_norms: np.ndarray,
    lengths: np.ndarray,
    reference_lengths: np.ndarray,
) -> np.ndarray:
    """CIDEr-D (Vedantam et al. 2015), from sums for each order [..., ORDERS] and lengths in words [...]."""
    norms = np.sqrt(squared_norms * reference_squared_norms)
    cosines = products / np.where(norms > 0, norms, 1)
    extra_bigrams = np.maximum(lengths - 1, 0) - np.maximum(reference_lengths - 1, 0)
    return 10 * cosines.mean(axis=-1) * np.exp(-(extra_bigrams**2) / (2 * _CIDER_SIGMA**2))


class SubsequenceMatcher:
    """Longest common subsequences with one report, a whole row of the table for each word (Hyyrö 2004)."""

    def __init__(self, words: Sequence[int]) -> None:
        self._length = len(words)
        self._places: dict[int, int] = {}
        for place, word in enumerate(words):
            self._places[word] = self._places.get(word, 0) | 1 << place

    def common_length(self, words: Sequence[int]) -> int:
        row = everywhere = (1 << self._length) - 1
        for places in filter(None, map(self._places.get, words)):
            matched = row & places
            row = (row + matched) | (row - matched)
        return self._length - (row & everywhere).bit_count()


def rouge_l(common: np.ndarray, lengths: np.ndarray, reference_lengths: np.ndarray) -> np.ndarray:
    """ROUGE-L (Lin 2004): the F-measure of common subsequence lengths. Two empty texts are equal, and score 1."""
    weighted_lengths = lengths + _ROUGE_BETA**2 * reference_lengths
    return np.where(weighted_lengths > 0, (1 + _ROUGE_BETA**2) * common / np.maximum(weighted_lengths, 1), 1.0)


class WordOverlap:
    """Counts the references' document frequencies once, and scores in parts that bound the memory."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = references
        self._numbers: dict[str, int] = {}
        self._starts = range(0, len(references), _REPORTS_AT_ONCE)
        self._part = functools.lru_cache(1)(self._read_part)
        self._norms = functools.lru_cache(1)(self._norms_of_part)
        self._frequencies = DocumentFrequencies.of_parts(self._part(start)[1] for start in self._starts)

    def measures(self, reports: Sequence[Sequence[str]]) -> list[Measure]:
        parts = ((*self._of_ngrams(rows, at), self._rouge(rows, at)) for rows, at in self._numbered(reports))
        counts, consensus, rouge = map(np.concatenate, zip(*parts, strict=True))
        return [Measure(counts, _corpus_bleu), Measure.mean("rouge_l", rouge), Measure.mean("cider", consensus)]

    def by_report(self, reports: Sequence[Sequence[str]]) -> np.ndarray:
        """A row for each report, which depends on no other. `bleu4_and_cider` sums them up."""
        return np.concatenate([np.column_stack(self._of_ngrams(rows, at)) for rows, at in self._numbered(reports)])

    def _norms_of_part(self, start: int) -> np.ndarray:
        wanted = self._part(start)[1]
        return wanted.sum_by_row(norm_parts(wanted, self._frequencies.squared_weights(wanted)))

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
        return (
            np.column_stack([matches, guess_counts(grams.lengths), wanted.lengths]),
            cider(products, norms, self._norms(start), grams.lengths, wanted.lengths),
        )


def bleu4_and_cider(by_report: np.ndarray) -> tuple[float, float]:
    return float(_corpus_bleu(by_report[:, :-1].sum(0))["bleu4"]), float(by_report[:, -1].mean())


def _corpus_bleu(totals: np.ndarray) -> dict[str, np.ndarray]:
    scores = bleu(totals[..., :ORDERS], totals[..., ORDERS:-1], totals[..., -1])
    return {f"bleu{order + 1}": scores[..., order] for order in range(ORDERS)}


def overall_scores(systems: Sequence[Mapping[str, Any]], meteor_key: str = "meteor") -> list[float]:
    """Each system's mean share of the best BLEU-4, METEOR, ROUGE-L and CIDEr among `systems`.

    This is eq. 1 of METransformer's supplement. A metric on which all score 0 is a tie for the best.
    """
    table = np.array([[scores[key] for key in ("bleu4", meteor_key, "rouge_l", "cider")] for scores in systems])
    best = table.max(axis=0)
    return np.where(best > 0, ratio(table, best), 1).mean(axis=1).tolist()
