"""Finds the sentences that are garbled, or that deny or restate another. It prefers a miss to a false alarm."""

import functools
import itertools
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import Any, NamedTuple

from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon, any_of
from cmas_jax.text.places import Mention
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import matching_form

_CACHED_SENTENCES = 2**14
_BOTH_SIDES = frozenset({"left", "right"})
_NO = "!"  # stands for every word of negation

BLANK = re.compile(r"(?<![a-z])x{3,}(?![a-z])|_{3,}", re.IGNORECASE)  # what de-identification leaves
_NUMBER = r"\d+(?:\.\d+)?"
# A number has a unit, counts something, or is named by the word before it.
_NUMBER_IN_USE = {
    "en": re.compile(
        rf"\b(?:ribs?|levels?|grade|type|stage|number|image|series|ratio|covid|[ctl] ?\d*|x|times|at|on|from|since)"
        rf"(?: (?:is|of|about|and|to|through|[,:/]|{_NUMBER}))+\b"
        rf"|\b{_NUMBER}(?: (?:x|by|to|and|or|[,:/]|{_NUMBER}))* "
        r"(?:[cm]m|cc|ml|%|[ap] ?m|o'clock|(?:centi|milli)met\w+|(?:view|lead|day|week|month|year|hour|inch)\w*"
        r"|(?:of|or more)\b|(?:[a-z]+ ){0,5}?[a-z]+(?:[^isu ]s|ae)\b)"
        rf"|\b{_NUMBER} [:/] {_NUMBER}"
    ),
    "zh": re.compile(
        rf"(?:[第约为比率胸腰颈a-z]：?){_NUMBER}(?:[、，至到和及 ]{_NUMBER})*"
        rf"|{_NUMBER}(?:[、，至到和及或乘x/： ]{_NUMBER})*"
        "[a-z%厘毫公个枚处根条张次肋前后椎年月日天周岁点时小分度级型期号]"
    ),
}
_BROKEN = {
    "en": re.compile(
        rf"(?<![^ ]){_NUMBER}(?![^ ])"
        r"|\b([a-z]{2,}(?: [a-z]+){0,2}) \1\b"  # a stutter
        r"|\b(?:the|an|of|and|or|with|without)$|\b(?:the|an) (?:[,;]|(?:the|an?|of|is|are|and|or|with|in)\b)"
    ),
    "zh": re.compile(r"\d|([^\W\da-z_]{2,6})\1|[和或及与]$"),
}


def read_rules(name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files("cmas_jax.text").joinpath(f"resources/{name}.toml").read_text("utf-8"))


def is_garbled(sentence: str, language: str) -> bool:
    """Whether it holds a de-identification blank, a stray number or a stutter, or breaks off."""
    form = _NUMBER_IN_USE[language].sub("#", matching_form(sentence, language))
    return bool(BLANK.search(sentence) or _BROKEN[language].search(form))


class Claims(NamedTuple):
    """What one sentence says."""

    asserted: frozenset[str]
    deniable: frozenset[str]  # the asserted terms, less the incidental
    acute: frozenset[str]  # the asserted terms, less the chronic and those that it calls old
    denied: frozenset[str]  # outright, so that to assert one is a contradiction
    ruled_out: frozenset[str]  # as a reader takes it: also by "no large effusion" or "the lungs are otherwise clear"
    sides: frozenset[str]

    def denies(self, other: "Claims") -> bool:
        """A denial on one side reaches only a sentence that names that side alone."""
        same_place = self.sides in (frozenset(), _BOTH_SIDES, other.sides)
        return same_place and bool(self.denied & other.deniable)


class _Denial(NamedTuple):
    """A statement that denies terms without naming them."""

    pattern: re.Pattern[str]
    exceptions: re.Pattern[str]
    terms: frozenset[str]

    def denied_by(self, form: str) -> frozenset[str]:
        return self.terms if self.pattern.search(form) and not self.exceptions.search(form) else frozenset()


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
        self._any_of = functools.partial(any_of, language=lexicon.language)
        kinds, rules = read_rules("denials_terms"), read_rules(f"denials_{lexicon.language}")
        self._entries = [entry for entry in lexicon.entries if entry.name not in kinds["broad"]]
        self._chronic, self._may_be_old = frozenset(kinds["chronic"]), frozenset(kinds["may_be_old"])
        self._shadows = frozenset(kinds["shadows"])
        self._opposites, self._names_of_a_shadow = kinds["opposites"], kinds["names_of_a_shadow"]
        self._separators, self._hedges, self._remainders, self._qualifiers = (
            self._any_of(rules[key]) for key in ("separators", "hedges", "remainders", "qualifiers")
        )
        self._incidental, self._old, self._links = (self._any_of(rules[key]) for key in ("incidental", "old", "links"))
        self._sides = {side: self._any_of(patterns) for side, patterns in rules["sides"].items()}
        terms = frozenset(lexicon.terms)
        self._normal = [self._denial(rule, rule.get("denies", terms)) for rule in rules["normal"]]
        self._normal.append(self._denial(rules["all_clear"], terms - self._chronic - self._may_be_old))
        self._clear_lungs = self._denial(rules["clear_lungs"], kinds["in_the_lungs"])
        self._filler, self._beside_term = (self._any_of(rules["restating"][key]) for key in ("filler", "beside_term"))
        self._synonyms = [(word, self._any_of(others)) for word, others in rules["restating"]["synonyms"].items()]
        self.claims = functools.lru_cache(_CACHED_SENTENCES)(self._claims)
        self._cached_gist = functools.lru_cache(_CACHED_SENTENCES)(self._gist)

    def to_drop(self, sentences: Sequence[str], section: str) -> list[int]:
        """The repeats, and the denying sentences, as an abnormal one was written on purpose. No term is lost."""
        kept = {
            n: self.claims(text, section) for n, text in enumerate(sentences) if not text or text not in sentences[:n]
        }
        for index, own in list(kept.items()):
            others = [other for place, other in kept.items() if place != index]
            if any(map(own.denies, others)) and own.asserted <= set().union(*(other.asserted for other in others)):
                del kept[index]
        return [index for index in range(len(sentences)) if index not in kept]

    def restated(self, sentences: Sequence[str], section: str) -> list[int]:
        """The sentences that add nothing to those before them, in the same words or in others."""
        gists = [self._cached_gist(sentence, section) for sentence in sentences]
        return [
            index
            for index, own in enumerate(gists)
            if own.words and (own in gists[:index] or own.adds_nothing_to(gists[:index]))
        ]

    def ruled_out(self, text: str, section: str) -> set[str]:
        """The terms that a section denies, by name or by a general sentence, and nowhere asserts."""
        claims = [self.claims(sentence, section) for sentence in split_sentences(text, self.language)]
        return {term for own in claims for term in own.ruled_out}.difference(*(own.asserted for own in claims))

    def calls_diseased_lungs_clear(self, sentences: Sequence[str], section: str) -> bool:
        """Whether one calls both lungs clear, with no exception, and another puts a finding in them."""
        for sentence in sentences:
            form, own = self.labeller.lexicon.form(sentence), self.claims(sentence, section)
            if not (own.asserted or self._hedges.search(form) or self._remainders.search(form)):
                clear = own._replace(denied=self._clear_lungs.denied_by(form))
                if any(clear.denies(self.claims(other, section)) for other in sentences):
                    return True
        return False

    def has_opposites(self, sentences: Sequence[str], section: str) -> bool:
        """Whether they assert two findings that exclude each other, such as low and high lung volumes."""
        asserted = {term for sentence in sentences for term in self.claims(sentence, section).asserted}
        return any(map(asserted.issuperset, self._opposites))

    def names_a_shadow_twice(self, sentences: Sequence[str], section: str) -> bool:
        """Whether two of them give different names to what may be one shadow, with no word that relates them."""
        for first, second in itertools.combinations(sentences, 2):
            terms, later_terms = (self.claims(sentence, section).asserted for sentence in (first, second))
            if not (terms and later_terms) or self._links.search(self.labeller.lexicon.form(second)):
                continue
            for one, other in itertools.product(*(self.labeller.mentions(own, section) for own in (first, second))):
                is_renamed = any(one.term in names and other.term in names for names in self._names_of_a_shadow)
                if is_renamed and one.term != other.term and _may_coincide(one, other):
                    return True
        return False

    def _gist(self, sentence: str, section: str) -> _Gist:
        form, claims = self.labeller.lexicon.form(sentence), self.claims(sentence, section)
        # "No consolidation" is no repeat of "the lungs are clear", which denies many terms and names none.
        named = {term for rule in self._normal if len(rule.terms) == 1 for term in rule.denied_by(form)}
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

    def _denial(self, rule: dict[str, list[str]], terms: Iterable[str]) -> _Denial:
        return _Denial(self._any_of(rule["patterns"]), self._any_of(rule.get("except", [])), frozenset(terms))

    def _claims(self, sentence: str, section: str) -> Claims:
        form = self.labeller.lexicon.form(sentence)
        asserted = self.labeller.label(sentence, section).terms
        denials = [] if self._hedges.search(form) else list(self._denials(form, section))
        outright = (term for term, is_whole in denials if is_whole and not self._remainders.search(form))
        return Claims(
            asserted=asserted,
            deniable=asserted - self._shadows if self._incidental.search(form) else asserted,
            acute=asserted - self._chronic - self._called_old(form, asserted & self._may_be_old),
            denied=frozenset(outright) - asserted,
            ruled_out=frozenset(term for term, _ in denials) - asserted,
            sides=frozenset(side for side, named in self._sides.items() if named.search(form)),
        )

    def _called_old(self, form: str, terms: frozenset[str]) -> set[str]:
        """In "an old fracture and a nodule", only the fracture is."""
        items, old = list(filter(None, self._separators.split(form))), set()
        for entry in self.labeller.lexicon.entries:
            naming = [item for item in items if entry.name in terms and entry.pattern.search(item)]
            if naming and all(map(self._old.search, naming)):
                old.add(entry.name)
        return old

    def _denials(self, form: str, section: str) -> Iterator[tuple[str, bool]]:
        """Each term that the sentence denies unless it asserts it, and whether it does so as a whole."""
        yield from ((term, True) for rule in self._normal for term in rule.denied_by(form))
        yield from ((term, False) for term in self._clear_lungs.denied_by(form))
        cuts = [match.end() for match in self._separators.finditer(form)]
        qualifiers = [match.start() for match in self._qualifiers.finditer(form)]
        for entry in (entry for entry in self._entries if section in entry.sections):
            for wider in self.labeller.denies(entry.denied_with, form):
                yield entry.name, not self._qualifiers.search(self._separators.split(wider.string[: wider.start()])[-1])
            if entry.pattern.search(form):
                for mention in entry.pattern.finditer(entry.exceptions.sub(lambda match: "_" * len(match[0]), form)):
                    item = max((cut for cut in cuts if cut <= mention.start()), default=0)
                    yield entry.name, not any(item <= place < mention.end() for place in qualifiers)


def _may_coincide(one: Mention, other: Mention) -> bool:
    apart = {one.side, other.side} == _BOTH_SIDES or len({one.zone, other.zone} - {None}) > 1
    return not apart
