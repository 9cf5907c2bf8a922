"""Finds a sentence that denies what another asserts. It would rather miss one than raise a false alarm."""

import functools
import re
import tomllib
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import NamedTuple

from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import matching_form

_CACHED_SENTENCES = 2**14
_GAP = {"en": r" (?:[^ ,;]+ ){0,8}?", "zh": "[^，；]{0,12}?"}
_BOTH_SIDES = frozenset({"left", "right"})


class Claims(NamedTuple):
    """What one sentence says."""

    asserted: frozenset[str]
    deniable: frozenset[str]  # the asserted terms, less the incidental
    denied: frozenset[str]
    sides: frozenset[str]

    def denies(self, other: "Claims") -> bool:
        """A denial on one side reaches only a sentence that names that side alone."""
        same_place = self.sides in (frozenset(), _BOTH_SIDES, other.sides)
        return same_place and bool(self.denied & other.deniable)


class Contradictions:
    def __init__(self, lexicon: Lexicon) -> None:
        self.language, self._labeller = lexicon.language, Labeller(lexicon)
        file = resources.files("cmas_jax.text").joinpath(f"resources/denials_{lexicon.language}.toml")
        rules = tomllib.loads(file.read_text(encoding="utf-8"))
        self._entries = [entry for entry in lexicon.entries if entry.name not in rules["broad_terms"]]
        self._separators, self._hedges, self._qualifiers = (
            self._any_of(rules[key]) for key in ("separators", "hedges", "qualifiers")
        )
        self._incidental = self._any_of(rules["incidental"]["patterns"]), frozenset(rules["incidental"]["terms"])
        self._sides = {side: self._any_of(patterns) for side, patterns in rules["sides"].items()}
        self._normal = [
            (self._any_of(rule["patterns"]), self._any_of(rule.get("except", [])), rule["denies"])
            for rule in rules["normal"]
        ]
        self.claims = functools.lru_cache(_CACHED_SENTENCES)(self._claims)

    def to_drop(self, sentences: Sequence[str], section: str) -> list[int]:
        """The denying sentences, as an abnormal one was written on purpose. No asserted term is lost."""
        claims = [self.claims(sentence, section) for sentence in sentences]
        kept = dict(enumerate(claims))
        for index, own in enumerate(claims):
            others = [other for place, other in kept.items() if place != index]
            if any(map(own.denies, others)) and own.asserted <= set().union(*(other.asserted for other in others)):
                del kept[index]
        return [index for index in range(len(claims)) if index not in kept]

    def _any_of(self, patterns: Sequence[str]) -> re.Pattern[str]:
        gap = " ... " if self.language == "en" else "..."
        expression = "|".join(pattern.replace(gap, _GAP[self.language]) for pattern in patterns) or "(?!)"
        return re.compile(rf"(?<![^ ])(?:{expression})(?![^ ])" if self.language == "en" else expression)

    def _claims(self, sentence: str, section: str) -> Claims:
        form = matching_form(sentence, self.language)
        asserted = self._labeller.label(sentence, section).terms
        denied = frozenset() if self._hedges.search(form) else frozenset(self._named(form, section)) - asserted
        sides = frozenset(side for side, named in self._sides.items() if named.search(form))
        marks, incidental = self._incidental
        return Claims(asserted, asserted - incidental if marks.search(form) else asserted, denied, sides)

    def _named(self, form: str, section: str) -> Iterator[str]:
        """The terms that the sentence speaks of as a whole. Those that it does not assert, it denies."""
        for pattern, exceptions, terms in self._normal:
            if pattern.search(form) and not exceptions.search(form):
                yield from terms
        cuts = [match.end() for match in self._separators.finditer(form)]
        qualifiers = [match.start() for match in self._qualifiers.finditer(form)]
        for entry in self._entries:
            if section in entry.sections and entry.pattern.search(form):
                for mention in entry.pattern.finditer(entry.exceptions.sub(lambda match: "_" * len(match[0]), form)):
                    item = max((cut for cut in cuts if cut <= mention.start()), default=0)
                    if not any(item <= place < mention.end() for place in qualifiers):
                        yield entry.name


def contradict(first: Sequence[Claims], second: Sequence[Claims]) -> bool:
    """Whether a sentence of either denies one of the other. Give one section twice to check it against itself."""
    return any(one.denies(other) or other.denies(one) for one in first for other in second)
