"""Holds an Impression to its Findings, whichever model wrote it. It reads their text, which a model may not."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cmas_jax.text.faults import Claims, Contradictions, read_rules
from cmas_jax.text.lexicon import any_of
from cmas_jax.text.sentences import split_sentences

_CACHED_SENTENCES = 2**14
_SIDES = {None: (), "left": ("left",), "right": ("right",), "bilateral": ("left", "right")}


class Revision(NamedTuple):
    dropped: list[int]  # places among the Impression's sentences
    added: list[str]  # sentences that go before those that stay


class _Sentence(NamedTuple):
    text: str
    claims: Claims
    sides: frozenset[tuple[str, str]]  # each asserted term, with each side that it is put on
    degrees: frozenset[str]  # "slight", "marked", both or neither


class ImpressionCheck:
    def __init__(self, finder: Contradictions) -> None:
        self._finder, self._labeller, self._language = finder, finder.labeller, finder.language
        rules = read_rules("conclusion")[self._language]
        self._unread_notice = rules["unread"]
        self._reassuring = any_of(rules["reassuring"], self._language)
        self._degrees = {name: any_of(rules[name], self._language) for name in ("slight", "marked")}
        self._words = {kind: any_of(patterns, self._language) for kind, patterns in rules["understood"].items()}
        self._read = functools.lru_cache(_CACHED_SENTENCES)(self._sentence)
        self.understands = functools.lru_cache(_CACHED_SENTENCES)(self._understands)

    def contradicts(self, impression: str, findings: str) -> bool:
        """Whether it denies, clears, misplaces or misgrades what the Findings state, or states what they deny."""
        given = self._findings(findings)
        sentences = split_sentences(impression, self._language)
        return any(_contradicted(self._read(text, "impression"), given) for text in sentences)

    def revise(self, impression: Sequence[str], findings: str, typed: bool = False, legible: bool = True) -> Revision:
        """Drops each sentence that contradicts the Findings, and quotes from them what must be said in its place.

        The Impression may call nothing normal if a finding is acute, if a sentence of `typed` Findings is not
        understood, or if they are not `legible` to the model.
        """
        given = self._findings(findings)
        own = {n: self._read(text, "impression") for n, text in enumerate(impression) if text}
        unclear = {text for text in split_sentences(findings, self._language) if typed and not self.understands(text)}
        unread = bool(unclear) or not legible
        in_doubt = unread or any(one.claims.acute for one in given)
        contradicted = {n: _contradicted(sentence, given) for n, sentence in own.items()}
        dropped = {n for n, sentence in own.items() if contradicted[n] or (in_doubt and self._reassures(sentence))}
        if own and not dropped and not typed:
            return Revision([], [])

        kept = [sentence for n, sentence in own.items() if n not in dropped]
        disputed = {one for some in contradicted.values() for one in some}
        owed = _unstated(given, kept) | _asserted([*disputed, *(own[n] for n in dropped)])
        quoted = {one for one in given if one.claims.asserted & owed or one.text in unclear}
        if not (quoted or kept or unread):  # an empty Impression would read as nothing to report
            quoted = disputed
        said_in_full = _asserted(quoted) - _asserted(set(given) - quoted)
        dropped |= {n for n, one in own.items() if one.claims.asserted and one.claims.asserted <= said_in_full}
        added = [self._whole(one.text) for one in given if one in quoted]
        if unread and not _asserted([*quoted, *kept]):
            added.append(self._unread_notice)
        return Revision(sorted(dropped), added)

    def _findings(self, text: str) -> list[_Sentence]:
        """Where Findings contradict themselves, the abnormal sentence counts."""
        sentences = [self._read(own, "findings") for own in dict.fromkeys(split_sentences(text, self._language))]
        abnormal = {one.claims for one in sentences if one.claims.asserted}
        return [one for one in sentences if one.claims.asserted or not any(map(one.claims.denies, abnormal))]

    def _sentence(self, text: str, section: str) -> _Sentence:
        form, mentions = self._labeller.lexicon.form(text), self._labeller.mentions(text, section)
        sides = frozenset((mention.term, side) for mention in mentions for side in _SIDES[mention.side])
        degrees = frozenset(name for name, pattern in self._degrees.items() if pattern.search(form))
        return _Sentence(text, self._finder.claims(text, section), sides, degrees)

    def _reassures(self, sentence: _Sentence) -> bool:
        says_so = self._reassuring.search(self._labeller.lexicon.form(sentence.text))
        return bool(says_so) or (not sentence.claims.asserted and self.understands(sentence.text))

    def _understands(self, sentence: str) -> bool:
        """Whether each word is a term of the lexicon or is known to be harmless, so that it can hide no finding."""
        lexicon, words = self._labeller.lexicon, self._words
        form = lexicon.form(sentence)
        entries = (entry for entry in lexicon.entries if "findings" in entry.sections)
        terms = [entry.pattern for entry in entries if entry.pattern.search(form) and not entry.exceptions.search(form)]
        rest, risky = _blanked(form, terms), words["if_denied"]
        denied = list(self._labeller.denies(risky, rest))
        if words["doubtful"].search(form) or len(denied) < len(list(risky.finditer(rest))):
            return False
        if not (terms or denied or words["verdicts"].search(form)):
            return False
        findings = _blanked(form, [*terms, risky])
        harmless = [*terms, risky, words["verdicts"], words["neutral"]]
        alone, beside = _blanked(form, harmless), _blanked(form, [*harmless, words["beside_finding"]])
        cuts = [0, *(match.end() for match in words["breaks"].finditer(form)), len(form)]
        parts = (slice(start, end) for start, end in itertools.pairwise(cuts))
        return not any((beside if "_" in findings[part] else alone)[part].strip("_ ") for part in parts)

    def _whole(self, sentence: str) -> str:
        """With a capital and a stop, which typed text may lack."""
        text = (sentence[0].upper() + sentence[1:]).rstrip(" ,;:，；：、")
        return text if text[-1] in ".?!。？！" else text + {"en": ".", "zh": "。"}[self._language]


def _contradicted(own: _Sentence, findings: Sequence[_Sentence]) -> list[_Sentence]:
    """The sentences of the Findings that one of the Impression contradicts."""
    stated = _asserted(findings)
    new = own.claims._replace(deniable=own.claims.deniable - stated)
    against = [other for other in findings if own.claims.denies(other.claims) or other.claims.denies(new)]
    for term in own.claims.asserted & stated:
        stating = [other for other in findings if term in other.claims.asserted]
        sides, degrees = _sides(stating, term), frozenset().union(*(other.degrees for other in stating))
        misplaced = sides and not _sides([own], term) <= sides
        # Among several findings, it is not known which one a degree belongs to.
        misgraded = len(own.claims.asserted) == 1 and degrees and own.degrees and not degrees & own.degrees
        if misplaced or misgraded:
            against += stating
    return against


def _unstated(findings: Sequence[_Sentence], impression: Sequence[_Sentence]) -> set[str]:
    """The acute terms that the Impression leaves out, or puts on only one of their two sides."""
    acute, stated = ({term for one in section for term in one.claims.acute} for section in (findings, impression))
    return {term for term in acute if term not in stated or set() < _sides(impression, term) < _sides(findings, term)}


def _asserted(sentences: Iterable[_Sentence]) -> set[str]:
    return {term for sentence in sentences for term in sentence.claims.asserted}


def _sides(sentences: Iterable[_Sentence], term: str) -> set[str]:
    return {side for sentence in sentences for placed, side in sentence.sides if placed == term}


def _blanked(form: str, patterns: Iterable[re.Pattern[str]]) -> str:
    """With "_" for each character that any of the patterns matches."""
    matched = {place for pattern in patterns for match in pattern.finditer(form) for place in range(*match.span())}
    return "".join("_" if place in matched else character for place, character in enumerate(form))
