"""The n-gram core of every score, reward and vote: all 1- to 4-grams of many reports, in flat arrays."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

ORDERS = 4

# An n-gram's key is its ids read as digits in this base, modulo 2**64. Stored document frequencies depend on it.
_BASE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class NGrams:
    """One entry for each occurrence of an n-gram, sorted by n-gram, then row, then position.

    An occurrence is a clipped match exactly when its `repeats` is below the reference's count. So every
    statistic is a sum over occurrences, and a prefix's statistic is a partial sum.
    """

    lengths: np.ndarray  # [rows] words in each row
    keys: np.ndarray  # [distinct] sorted
    grams: np.ndarray  # index into `keys`
    rows: np.ndarray
    orders: np.ndarray  # n - 1
    ends: np.ndarray  # where its last word lies in the flat ids
    repeats: np.ndarray  # how often it came earlier in its row
    counts: np.ndarray  # how often it comes in its row

    @classmethod
    def of_flat(cls, ids: np.ndarray, lengths: np.ndarray) -> "NGrams":
        """`ids` holds the rows end to end."""
        row_of_word = np.repeat(np.arange(len(lengths)), lengths)
        place = np.arange(len(ids)) - (np.cumsum(lengths) - lengths)[row_of_word]
        digits = ids.astype(np.uint64) + np.uint64(1)
        running, keys_by_order, ends_by_order = digits, [], []
        for order in range(ORDERS):
            ends_by_order.append(np.flatnonzero(place >= order))
            keys_by_order.append(running[ends_by_order[-1]])
            running = np.concatenate([running[:1], running[:-1] * _BASE + digits[1:]])
        keys = np.concatenate(keys_by_order)
        by_key = np.argsort(keys, kind="stable")
        keys, ends = keys[by_key], np.concatenate(ends_by_order)[by_key]
        orders = np.repeat(np.arange(ORDERS), [len(part) for part in ends_by_order])[by_key]
        rows = row_of_word[ends]
        new_gram = run_starts(keys)
        starts = np.flatnonzero(new_gram | run_starts(rows))
        sizes = np.diff(starts, append=len(keys))
        repeats = np.arange(len(keys)) - np.repeat(starts, sizes)
        return cls(lengths, keys[new_gram], np.cumsum(new_gram) - 1, rows, orders, ends, repeats, sizes.repeat(sizes))

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[int]]) -> "NGrams":
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
        return cls.of_flat(ids, np.array([len(row) for row in rows], np.int64))

    @classmethod
    def of_padded(cls, tokens: np.ndarray, is_word: np.ndarray) -> "NGrams":
        return cls.of_flat(tokens[is_word], is_word.sum(axis=1))

    def grams_in(self, other: "NGrams") -> np.ndarray:
        """For each occurrence, its n-gram's index in `other.keys`, or -1."""
        return look_up(other.keys, np.arange(len(other.keys)), self.keys, missing=-1)[self.grams]

    def counts_in(self, other: "NGrams") -> np.ndarray:
        """For each occurrence, how often its n-gram comes in the same row of `other`."""
        height = len(self.lengths)
        return look_up(other.grams * height + other.rows, other.counts, self.grams_in(other) * height + self.rows)

    def sum_by(self, bins: np.ndarray, size: int, values: np.ndarray | None = None) -> np.ndarray:
        """Adds each occurrence's value (by default 1) into its bin: [size, ORDERS]."""
        sums = np.bincount(bins * ORDERS + self.orders, values, size * ORDERS)
        return sums.reshape(size, ORDERS).astype(np.float64, copy=False)

    def sum_by_row(self, values: np.ndarray) -> np.ndarray:
        return self.sum_by(self.rows, len(self.lengths), values)


def run_starts(values: np.ndarray) -> np.ndarray:
    """True where a value differs from the one before."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def look_up(sorted_keys: np.ndarray, values: np.ndarray, queries: np.ndarray, missing: int = 0) -> np.ndarray:
    if not len(sorted_keys):
        return np.full(len(queries), missing)
    places = np.minimum(np.searchsorted(sorted_keys, queries), len(sorted_keys) - 1)
    return np.where(sorted_keys[places] == queries, values[places], missing)


def number_words(reports: Iterable[Sequence[str]], numbers: dict[str, int]) -> list[list[int]]:
    """Words as ids. New words are added to `numbers`."""
    return [[numbers.setdefault(word, len(numbers)) for word in report] for report in reports]
