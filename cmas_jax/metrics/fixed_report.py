"""The controls that never look at the image: one training report for every study."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.metrics.ngrams import NGrams, look_up, number_words
from cmas_jax.metrics.overlap import bleu, guess_counts
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.tokens import Protocol

# Each one's key among the scores, and its name in tables.
FIXED_REPORTS = {"constant": "fixed report", "all_normal": "all-normal report"}
MOST_CANDIDATES = 20_000
_CANDIDATES_AT_ONCE = 2_000


def fixed_reports(
    training: Sequence[str], validation: Sequence[str], protocol: str, labeller: Labeller, section: str
) -> dict[str, str]:
    """The best training report, and the best of those that assert nothing, if any does.

    The first may happen to name a finding, and then gets no credit for the studies that have none.
    """
    ranked = ranked_reports(training, validation or training, protocol)
    normal = next((text for text in ranked if not labeller.label(text, section).terms), None)
    return {"constant": ranked[0]} | ({"all_normal": normal} if normal else {})


def ranked_reports(candidates: Sequence[str], references: Sequence[str], protocol: str) -> list[str]:
    """The `MOST_CANDIDATES` most frequent that are not blank, by their corpus BLEU-4 as the answer to every reference.

    The best comes first, and the more frequent wins a tie.
    """
    texts = [text for text, _ in Counter(filter(str.strip, candidates)).most_common(MOST_CANDIDATES)]
    rules = Protocol(protocol, candidates)
    numbers: dict[str, int] = {}

    def grams_of(reports: Sequence[str], tokenize: Callable[[str], list[str]]) -> NGrams:
        return NGrams.of_rows(number_words(map(tokenize, reports), numbers))

    wanted = grams_of(list(filter(str.strip, references)), rules.reference)
    if not texts or not len(wanted.lengths):
        raise InputError("A fixed report needs at least one training report, and one reference to be chosen on.")
    # An n-gram's k-th occurrence matches in as many references as have a k-th occurrence of it.
    slots, holders = np.unique((wanted.grams << 32) + wanted.repeats, return_counts=True)
    scores = []
    for start in range(0, len(texts), _CANDIDATES_AT_ONCE):
        grams = grams_of(texts[start : start + _CANDIDATES_AT_ONCE], rules.prediction)
        matches = grams.sum_by_row(look_up(slots, holders, (grams.grams_in(wanted) << 32) + grams.repeats))
        scores.append(bleu(matches, guess_counts(grams.lengths) * len(wanted.lengths), wanted.lengths.sum())[:, -1])
    return [texts[place] for place in np.argsort(-np.concatenate(scores), kind="stable")]
