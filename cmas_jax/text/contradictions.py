"""Finds a sentence that denies or restates another. It would rather miss one than raise a false alarm."""

import functools
import re
import tomllib
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import NamedTuple

from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon

_CACHED_SENTENCES = 2**14
_GAP = {"en": r" (?:[^ ,;]+ ){0,8}?", "zh": "[^，；]{0,12}?"}
_BOTH_SIDES = frozenset({"left", "right"})
_NO = "!"  # stands for every word of negation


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


class _Gist(NamedTuple):
    """What is left of a sentence without its wording."""

    facts: frozenset[tuple[str, bool]]  # each term that it names, and whether it is asserted
    sides: frozenset[str]
    words: frozenset[str]  # less the filler, and with one word for all of its synonyms
    other_words: frozenset[str]  # those outside the mentions of its facts

    def covers(self, fact: tuple[str, bool], sides: frozenset[str]) -> bool:
        """A left effusion covers "effusion", and "no effusion" covers the left side."""
        _, asserted = fact
        reaches = not sides if asserted else self.sides in (frozenset(), _BOTH_SIDES)
        return fact in self.facts and (reaches or sides == self.sides)

    def adds_nothing_to(self, earlier: Sequence["_Gist"]) -> bool:
        if not self.facts:
            plain = (other for other in earlier if not any(asserted for _, asserted in other.facts))
            return any(self.words <= other.words and self.words & {_NO} == other.words & {_NO} for other in plain)
        sources = [[other for other in earlier if other.covers(fact, self.sides)] for fact in self.facts]
        return all(sources) and self.other_words <= {_NO}.union(*(other.words for some in sources for other in some))


class Contradictions:
    def __init__(self, lexicon: Lexicon) -> None:
        self.language, self.labeller = lexicon.language, Labeller(lexicon)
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
        self._filler, self._beside_term = (self._any_of(rules["restating"][key]) for key in ("filler", "beside_term"))
        self._synonyms = [(word, self._any_of(others)) for word, others in rules["restating"]["synonyms"].items()]
        self.claims = functools.lru_cache(_CACHED_SENTENCES)(self._claims)
        self._cached_gist = functools.lru_cache(_CACHED_SENTENCES)(self._gist)

    def to_drop(self, sentences: Sequence[str], section: str) -> list[int]:
        """The denying sentences, as an abnormal one was written on purpose. No asserted term is lost."""
        claims = [self.claims(sentence, section) for sentence in sentences]
        kept = dict(enumerate(claims))
        for index, own in enumerate(claims):
            others = [other for place, other in kept.items() if place != index]
            if any(map(own.denies, others)) and own.asserted <= set().union(*(other.asserted for other in others)):
                del kept[index]
        return [index for index in range(len(claims)) if index not in kept]

    def restated(self, sentences: Sequence[str], section: str) -> list[int]:
        """The sentences that add nothing to those before them, in the same words or in others."""
        gists = [self._cached_gist(sentence, section) for sentence in sentences]
        return [
            index
            for index, own in enumerate(gists)
            if own.words and (own in gists[:index] or own.adds_nothing_to(gists[:index]))
        ]

    def _gist(self, sentence: str, section: str) -> _Gist:
        form, claims = self.labeller.lexicon.form(sentence), self.claims(sentence, section)
        # "No consolidation" is no repeat of "the lungs are clear", which denies many terms and names none.
        named = {terms[0] for pattern, _, terms in self._normal if len(terms) == 1 and pattern.search(form)}
        rest = form
        for entry in self._entries:
            if entry.name in claims.asserted | claims.denied and entry.pattern.search(form):
                named.add(entry.name)
                rest = entry.pattern.sub(" ", rest)
        facts = {(term, True) for term in claims.asserted} | {(term, False) for term in claims.denied & named}
        return _Gist(frozenset(facts), claims.sides, self._words(form), self._words(rest, beside_term=True))

    def _words(self, form: str, beside_term: bool = False) -> frozenset[str]:
        for word, others in self._synonyms:
            form = others.sub(word, form)
        form = self._filler.sub(" ", self._beside_term.sub(" ", form) if beside_term else form)
        words = (word.removesuffix("s") for word in form.split()) if self.language == "en" else form.replace(" ", "")
        return frozenset(words)

    def _any_of(self, patterns: Sequence[str]) -> re.Pattern[str]:
        gap = " ... " if self.language == "en" else "..."
        expression = "|".join(pattern.replace(gap, _GAP[self.language]) for pattern in patterns) or "(?!)"
        return re.compile(rf"(?<![^ ])(?:{expression})(?![^ ])" if self.language == "en" else expression)

    def _claims(self, sentence: str, section: str) -> Claims:
        form = self.labeller.lexicon.form(sentence)
        asserted = self.labeller.label(sentence, section).terms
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
            for wider in self.labeller.denies(entry.denied_with, form) if section in entry.sections else ():
                if not self._qualifiers.search(self._separators.split(wider.string[: wider.start()])[-1]):
                    yield entry.name
            if section in entry.sections and entry.pattern.search(form):
                for mention in entry.pattern.finditer(entry.exceptions.sub(lambda match: "_" * len(match[0]), form)):
                    item = max((cut for cut in cuts if cut <= mention.start()), default=0)
                    if not any(item <= place < mention.end() for place in qualifiers):
                        yield entry.name


def contradict(first: Sequence[Claims], second: Sequence[Claims]) -> bool:
    """Whether a sentence of either denies one of the other. Give one section twice to check it against itself."""
    return any(one.denies(other) or other.denies(one) for one in first for other in second)
