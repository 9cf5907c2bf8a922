"""Finds the abnormalities that a report asserts. A sentence that asserts any belongs to the abnormality writer."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cmas_jax.text.lexicon import SECTIONS, Lexicon, Term
from cmas_jax.text.places import Mention, Span, places_of
from cmas_jax.text.sentences import split_sentences

UNCERTAIN_POLICIES = ("present", "absent")

_CACHED_SENTENCES = 2**15


class LabelledSentence(NamedTuple):
    text: str
    abnormal: bool
    terms: frozenset[str]


class LabelledReport(NamedTuple):
    terms: frozenset[str]
    sentences: tuple[LabelledSentence, ...]


class _Naming(NamedTuple):
    """A stretch of a sentence that names a term, to assert it or to deny it."""

    span: Span
    term: str
    asserted: bool


class Labeller:
    def __init__(self, lexicon: Lexicon, uncertain: str = "present") -> None:
        if uncertain not in UNCERTAIN_POLICIES:
            raise ValueError(f"uncertain must be one of {UNCERTAIN_POLICIES}, not {uncertain!r}")
        self.lexicon = lexicon
        self.uncertain = uncertain
        self._denying = ("negation",) if uncertain == "present" else ("negation", "uncertainty")
        self._entries = {name: [entry for entry in lexicon.entries if name in entry.sections] for name in SECTIONS}
        self._cached_sentence = functools.lru_cache(_CACHED_SENTENCES)(self._label_sentence)
        self._cached_mentions = functools.lru_cache(_CACHED_SENTENCES)(self.mentions)

    def label(self, text: str, section: str = "findings") -> LabelledReport:
        sentences = tuple(self._cached_sentence(part, section) for part in split_sentences(text, self.lexicon.language))
        return LabelledReport(frozenset().union(*(sentence.terms for sentence in sentences)), sentences)

    def whole_report_terms(self, text_of: Callable[[str], str], sections: Sequence[str] = SECTIONS) -> set[str]:
        return {term for section in sections for term in self.label(text_of(section), section).terms}

    def mentions(self, sentence: str, section: str = "findings") -> list[Mention]:
        """The terms that one sentence asserts, in its order, each with its side and zone."""
        if not self._cached_sentence(sentence, section).terms:
            return []
        form = self.lexicon.form(sentence)
        namings = sorted(self._namings(form, section))
        mentions = places_of(self.lexicon.language).place(form, [(one.span, one.term) for one in namings])
        return list(dict.fromkeys(itertools.compress(mentions, (one.asserted for one in namings))))

    def all_mentions(self, text: str, section: str = "findings") -> list[Mention]:
        abnormal = (sentence.text for sentence in self.label(text, section).sentences if sentence.terms)
        return [mention for sentence in abnormal for mention in self._cached_mentions(sentence, section)]

    def denies(self, pattern: re.Pattern[str], form: str) -> Iterator[re.Match[str]]:
        """The matches of `pattern`, each in its own clause, that a cue denies."""
        for _, clause in self._clauses(form) if pattern.search(form) else ():
            yield from filter(self._denial_test(clause), pattern.finditer(clause))

    def _label_sentence(self, sentence: str, section: str) -> LabelledSentence:
        terms = frozenset(one.term for one in self._namings(self.lexicon.form(sentence), section) if one.asserted)
        return LabelledSentence(sentence, bool(terms), terms)

    def _namings(self, form: str, section: str) -> Iterator[_Naming]:
        for start, clause in self._clauses(form):
            matches = [(entry.name, match) for entry in self._entries[section] for match in _matches(entry, clause)]
            if not matches:
                continue
            is_denied = self._denial_test(clause)
            # In a template, "Effusion: no effusion", the label asserts nothing that its value speaks of.
            value_start = label.end() if (label := self.lexicon.label_end.search(clause)) else 0
            in_value = {term for term, match in matches if match.start() >= value_start}
            for term, match in matches:
                asserted = not is_denied(match) and (match.start() >= value_start or term not in in_value)
                yield _Naming((start + match.start(), start + match.end()), term, asserted)

    def _clauses(self, form: str) -> Iterator[tuple[int, str]]:
        """Each clause, and where in `form` it starts."""
        cuts = [0, *(match.end() for match in self.lexicon.clause_end.finditer(form)), len(form)]
        for start, end in itertools.pairwise(cuts):
            clause = form[start:end].lstrip()
            yield end - len(clause), clause.rstrip()

    def _denial_test(self, clause: str) -> Callable[[re.Match[str]], bool]:
        """A cue reaches to its clause's end, or back to its start. It may lie inside: "heart is not enlarged"."""
        denied_before, denied_after = 0, len(clause)
        for cue in self.lexicon.cues.finditer(clause):
            kind, _, place = str(cue.lastgroup).partition("_")
            if kind not in self._denying:
                continue
            if place == "after":
                denied_before = cue.start()
            else:
                denied_after = min(denied_after, 0 if place == "around" else cue.end())
        return lambda match: match.start() < denied_before or match.end() > denied_after


def _matches(term: Term, clause: str) -> list[re.Match[str]]:
    if not term.pattern.search(clause):
        return []
    # Blanking keeps every position, and lets "pericardial effusion and pleural effusion" count once.
    return list(term.pattern.finditer(term.exceptions.sub(lambda match: "_" * len(match[0]), clause)))
