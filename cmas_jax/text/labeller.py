"""Finds the abnormalities that a report asserts. A sentence that asserts any belongs to the abnormality writer."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cmas_jax.text.lexicon import SECTIONS, Lexicon, Term
from cmas_jax.text.places import Mention, places_of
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
        form, spans, asserted, end = self.lexicon.form(sentence), [], [], 0
        for clause in self._clauses(form):
            start = form.index(clause, end)
            end = start + len(clause)
            found = (match for entry in self._entries[section] for match in _mentions(entry, clause))
            spans += [(start + match.start(), start + match.end()) for match in found]
            asserted += [((start + m.start(), start + m.end()), name) for name, m in self._asserted(clause, section)]
        places = places_of(self.lexicon.language)
        return list(dict.fromkeys(places.place(form, name, span, spans) for span, name in sorted(asserted)))

    def all_mentions(self, text: str, section: str = "findings") -> list[Mention]:
        abnormal = (sentence.text for sentence in self.label(text, section).sentences if sentence.terms)
        return [mention for sentence in abnormal for mention in self._cached_mentions(sentence, section)]

    def denies(self, pattern: re.Pattern[str], form: str) -> Iterator[re.Match[str]]:
        """The matches of `pattern`, each in its own clause, that a cue denies."""
        for clause in self._clauses(form) if pattern.search(form) else ():
            cues = list(self.lexicon.cues.finditer(clause))
            yield from (match for match in pattern.finditer(clause) if self._denied(match, cues))

    def _label_sentence(self, sentence: str, section: str) -> LabelledSentence:
        clauses = self._clauses(self.lexicon.form(sentence))
        terms = frozenset(name for clause in clauses for name, _ in self._asserted(clause, section))
        return LabelledSentence(sentence, bool(terms), terms)

    def _asserted(self, clause: str, section: str) -> list[tuple[str, re.Match[str]]]:
        mentions = [(entry.name, match) for entry in self._entries[section] for match in _mentions(entry, clause)]
        if not mentions:
            return []
        cues = list(self.lexicon.cues.finditer(clause))
        # In a template, "Effusion: no effusion", the label asserts nothing that its value speaks of.
        value = label.end() if (label := self.lexicon.label_end.search(clause)) else 0
        answered = {name for name, mention in mentions if mention.start() >= value}
        return [
            (name, mention)
            for name, mention in mentions
            if not self._denied(mention, cues) and (mention.start() >= value or name not in answered)
        ]

    def _clauses(self, form: str) -> Iterator[str]:
        cuts = [0, *(match.end() for match in self.lexicon.clause_end.finditer(form)), len(form)]
        return (form[start:end].strip() for start, end in itertools.pairwise(cuts))

    def _denied(self, mention: re.Match[str], cues: Sequence[re.Match[str]]) -> bool:
        """A cue reaches to its clause's end, or back to its start. It may lie inside: "heart is not enlarged"."""
        for cue in cues:
            kind, _, place = str(cue.lastgroup).partition("_")
            reaches = {"": cue.end() < mention.end(), "after": cue.start() > mention.start(), "around": True}[place]
            if reaches and kind in self._denying:
                return True
        return False


def _mentions(term: Term, clause: str) -> list[re.Match[str]]:
    if not term.pattern.search(clause):
        return []
    # Blanking keeps every position, and lets "pericardial effusion and pleural effusion" count once.
    return list(term.pattern.finditer(term.exceptions.sub(lambda match: "_" * len(match[0]), clause)))
