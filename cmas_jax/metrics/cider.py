"""CIDEr-D (Vedantam et al. 2015), as coco-caption computes it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.metrics.ngrams import NGrams, look_up
from cmas_jax.text.vocabulary import BOS, END, PAD

_SIGMA = 6.0
_FORMAT_VERSION = 1
_REPORTS_AT_ONCE = 10_000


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
    """Scores [...] from sums for each order [..., ORDERS] and lengths in words [...]."""
    norms = np.sqrt(squared_norms * reference_squared_norms)
    cosines = products / np.where(norms > 0, norms, 1)
    extra_bigrams = np.maximum(lengths - 1, 0) - np.maximum(reference_lengths - 1, 0)
    return 10 * cosines.mean(axis=-1) * np.exp(-(extra_bigrams**2) / (2 * _SIGMA**2))
