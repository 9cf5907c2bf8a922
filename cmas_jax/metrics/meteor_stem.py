"""METEOR (Lavie and Agarwal 2007) with exact and Porter-stem matches only: no synonyms, no paraphrases.

It equals NLTK's `meteor_score` with an empty WordNet. It is not the METEOR 1.5 that papers print.
"""

import functools
from collections.abc import Callable, Hashable, Sequence

_ALPHA, _BETA, _GAMMA = 0.9, 3.0, 0.5


@functools.cache
def stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer

    return functools.lru_cache(maxsize=1 << 16)(PorterStemmer().stem)


class StemmedReport:
    def __init__(self, words: Sequence[str]) -> None:
        lowered = [word.lower() for word in words]
        self.length = len(lowered)
        self.stages = (_places(lowered), _places(list(map(stemmer(), lowered))))


def meteor_exact_stem(report: StemmedReport, reference: StemmedReport) -> float:
    links: dict[int, int] = {}
    for places, reference_places in zip(report.stages, reference.stages, strict=True):
        taken = set(links.values())
        for form in places.keys() & reference_places.keys():
            ours, theirs = places[form], reference_places[form]
            if taken:
                ours = [place for place in ours if place not in links]
                theirs = [place for place in theirs if place not in taken] if ours else ours
            links.update(zip(ours, theirs, strict=False))
    if not links:
        return 0.0
    chunks = sum(links.get(place - 1) != linked - 1 for place, linked in links.items())
    f_mean = len(links) / (_ALPHA * reference.length + (1 - _ALPHA) * report.length)
    return f_mean * (1 - _GAMMA * (chunks / len(links)) ** _BETA)


def _places(forms: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    """Where each form comes, last first: the order in which NLTK pairs repeated words."""
    places: dict[Hashable, list[int]] = {}
    for place in reversed(range(len(forms))):
        places.setdefault(forms[place], []).append(place)
    return places
