"""BLEU (Papineni et al. 2002), with coco-caption's constants."""

import numpy as np

from cmas_jax.metrics.ngrams import ORDERS

_TINY, _SMALL = 1e-15, 1e-9


def guess_counts(lengths: np.ndarray) -> np.ndarray:
    """How many n-grams of each order a text holds: [...] to [..., ORDERS]."""
    return np.maximum(lengths[..., None] - np.arange(ORDERS), 0)


def bleu(matches: np.ndarray, guesses: np.ndarray, reference_lengths: np.ndarray, smooth: bool = False) -> np.ndarray:
    """BLEU-1 to 4, [..., ORDERS], from a report's or a corpus's clipped matches and guesses, [..., ORDERS].

    Smoothing adds one to both counts of every order but the first (Lin and Och 2004).
    """
    if smooth:
        added = np.arange(ORDERS) > 0
        precisions = (matches + added) / np.maximum(guesses + added, 1)
    else:
        precisions = (matches + _TINY) / (guesses + _SMALL)
    brevity = np.exp(np.minimum(1 - (reference_lengths + _SMALL) / (guesses[..., 0] + _TINY), 0))
    return np.cumprod(precisions, axis=-1) ** (1 / np.arange(1, ORDERS + 1)) * brevity[..., None]
