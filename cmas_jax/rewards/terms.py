"""Rewards for the abnormality terms that a report asserts. Terms that tag F1 counts as one are one here too."""

from collections.abc import Sequence, Set

import numpy as np

from cmas_jax.metrics.tags import tag_name
from cmas_jax.rewards.registry import Episodes, register


@register("clinical_f1")
def _clinical_f1(episodes: Episodes) -> np.ndarray:
    true = [frozenset().union(*report) for report in _asserted(episodes, episodes.reference_sentences)]
    return f1_gains(_asserted(episodes, episodes.sentences), true, episodes.actions.shape[-1])


@register("agenda")
def _agenda(episodes: Episodes) -> np.ndarray:
    if episodes.planned is None:
        return np.zeros(episodes.actions.shape)
    groups = np.array([tag_name(term) for term in episodes.codec.labeller.lexicon.terms])
    due = [set(groups[own].tolist()) for own in episodes.planned]
    return agenda_gains(_asserted(episodes, episodes.sentences), due, episodes.actions.shape[-1])


def _asserted(episodes: Episodes, reports: list[list[str]]) -> list[list[frozenset[str]]]:
    label, section = episodes.codec.labeller.label, episodes.section
    return [[frozenset(map(tag_name, label(text, section).terms)) for text in report] for report in reports]


def f1_gains(asserted: Sequence[Sequence[Set[str]]], wanted: Sequence[Set[str]], max_sentences: int) -> np.ndarray:
    """What each sentence's terms add to the report's F1. Saying nothing of a normal study scores 1."""
    gains = np.zeros((len(asserted), max_sentences))
    for row, (sentences, true) in enumerate(zip(asserted, wanted, strict=True)):
        said, score = set[str](), float(not true)
        for n, terms in enumerate(sentences[:max_sentences]):
            if terms:
                said |= terms
                gains[row, n] = 2 * len(said & true) / (len(said) + len(true)) - score
                score += gains[row, n]
    return gains


def agenda_gains(asserted: Sequence[Sequence[Set[str]]], due: Sequence[Set[str]], max_sentences: int) -> np.ndarray:
    """1 for the first statement of each term that is due, and -1 for every other statement of a term."""
    gains = np.zeros((len(asserted), max_sentences))
    for row, sentences in enumerate(asserted):
        left = set(due[row])
        for n, terms in enumerate(sentences[:max_sentences]):
            gains[row, n] = len(terms & left) - len(terms - left)
            left -= terms
    return gains
