"""ROUGE-L (Lin 2004), as coco-caption computes it."""

from collections.abc import Sequence

import numpy as np

_BETA = 1.2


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
    """The F-measure of common subsequence lengths. Two empty texts are equal, and score 1."""
    weighted_lengths = lengths + _BETA**2 * reference_lengths
    return np.where(weighted_lengths > 0, (1 + _BETA**2) * common / np.maximum(weighted_lengths, 1), 1.0)
