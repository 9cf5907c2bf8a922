"""The built-in sentences, by which `best` can state any finding in any place, plainly or as possible."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmas_jax.best.policy import PLAINLY, POSSIBLY, shadows
from cmas_jax.models.interface import Inputs
from cmas_jax.text.faults import read_rules
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.places import PLACES, Place
from cmas_jax.text.tokens import join_sentences, sentence_words, write_sentence

_MOST_CAUSES = 2

Words = tuple[str, ...]


class Statement(NamedTuple):
    """What one sentence says."""

    term: str
    strength: int
    causes: tuple[str, ...] = ()  # of a shadow, each only possible


class BuiltInSentences:
    def __init__(self, lexicon: Lexicon) -> None:
        content, terms = read_rules("statements"), lexicon.terms
        self._language, self._terms, self._rules = lexicon.language, terms, content[lexicon.language]
        self._organs, self._gravest = content["organs"], content["gravest"]
        self._labellers = Labeller(lexicon), Labeller(lexicon, uncertain="absent")
        self.inconclusive, self.all_clear = (self._words(self._rules[key]) for key in ("inconclusive", "all_clear"))
        # Each term plainly, each as possible, and then each shadow with its causes.
        self.statements = [Statement(term, strength) for strength in (PLAINLY, POSSIBLY) for term in terms] + [
            Statement(terms[plainest], strength, own)
            for plainest, causes in shadows(terms)
            for count in range(1, 1 + _MOST_CAUSES)
            for own in itertools.combinations([terms[index] for index in causes], count)
            for strength in (PLAINLY, POSSIBLY)
        ]

    def sentences(self, statement: Statement, place: Place, section: str) -> list[Words]:
        """Its wordings: a full and a brief one in the Findings, and the brief one in the Impression."""
        if not {statement.term, *statement.causes} <= self._rules["sentences"].keys():
            return []
        wordings = self.forms(self._plain(statement.term, place), statement.strength, section)
        if not statement.causes:
            return wordings
        wordings = wordings[:1] if statement.strength == POSSIBLY else wordings  # or it would say "may be" twice
        frame, between = self._rules["causes"]
        causes = between.join(self._form("noun", self._plain(cause, (None, None))) for cause in statement.causes)
        return [self._words(frame.format(sentence=self._joined(own), causes=causes)) for own in wordings]

    def forms(self, plain: str | Words, strength: int, section: str) -> list[Words]:
        """The wordings that a plain sentence gives, which may be an archive's."""
        text = plain if isinstance(plain, str) else self._joined(plain)
        if strength == PLAINLY:
            texts = [self._form("brief", text), text]
        else:
            texts = [own for name in ("hedged_brief", "hedged") if (own := self._form(name, text)) != text]
        return list(map(self._words, texts[: 1 if section == "impression" else None]))

    def is_read_as(self, words: Words, statement: Statement, section: str) -> bool:
        """Whether the labeller reads it as it is meant. A lexicon of the user's own may not."""
        text = write_sentence(words, self._language)
        stated, plain = (labeller.label(text, section).terms for labeller in self._labellers)
        named, sure = {statement.term, *statement.causes}, {statement.term} if statement.strength == PLAINLY else set()
        return named <= stated and named & plain == sure

    def harmless_words(self, term: str) -> set[str]:
        """Those that add no detail to a finding, besides the words of its built-in sentences."""
        synonyms = self._rules["synonyms"]
        return {word for key in ("", term) for word in synonyms.get(key, "").split()}

    def words(self) -> list[str]:
        """All that a vocabulary needs."""
        each = (self.sentences(*own, "findings") for own in itertools.product(self.statements, PLACES))
        return sorted(
            {word for own in each for words in own for word in words}.union(self.inconclusive, self.all_clear)
        )

    def organ(self, term: str) -> int:
        return next((n for n, terms in enumerate(self._organs) if term in terms), len(self._organs))

    def order(self, statement: Statement, section: str) -> float:
        """The Findings go by organ, whose number is the whole part. The Impression goes by gravity, from 0 to 1."""
        if section == "impression":
            names = (name if name in self._gravest else "" for name in (statement.term, *statement.causes))
            return min(map(self._gravest.index, names)) / len(self._gravest)
        organ = self.organ(statement.term)
        listed = self._organs[organ] if organ < len(self._organs) else [statement.term]
        return organ + listed.index(statement.term) / len(listed)

    def findings(self, inputs: Inputs) -> list[str]:
        """Each study's Findings in these sentences alone, for a run that has learned no report."""
        assert inputs.strengths is not None and inputs.observed is not None and inputs.likely is not None
        rows = (np.asarray(part) for part in (inputs.strengths, inputs.observed, inputs.likely))
        return [self._findings(*own) for own in zip(*rows, strict=True)]

    def _findings(self, strengths: np.ndarray, places: np.ndarray, likely: np.ndarray) -> str:
        due, written = {term: own for term, own in zip(self._terms, strengths, strict=True) if own >= POSSIBLY}, []
        for statement in sorted(self.statements, key=lambda own: -len(own.causes)):
            term, strength, causes = statement
            if due.get(term) == strength and all(due.get(cause) == POSSIBLY for cause in causes):
                wordings = self.sentences(statement, PLACES[places[self._terms.index(term)] - 1], "findings")
                named = self.forms(term.replace("_", " "), strength, "findings")  # a term of the user's own
                written.append((self.order(statement, "findings"), (wordings or named)[0]))
                due = {name: own for name, own in due.items() if name not in (term, *causes)}
        nothing = self.inconclusive if likely.any() else self._words(self._rules["nothing_found"])
        sentences = [words for _, words in sorted(written)] or [nothing]
        return join_sentences((write_sentence(words, self._language) for words in sentences), self._language)

    def _plain(self, term: str, place: Place) -> str:
        (side, zone), rules, frames = place, self._rules, self._rules["sentences"][term]
        frame = frames if isinstance(frames, str) else frames[side == "bilateral"]
        named = rules["sides"].get(side, "")
        in_lungs = f"{named} {rules['zones'][zone or '']}" if side or zone else ""
        text = " ".join(frame.format(side=named, place=in_lungs).split())
        for pattern, replacement in rules["mends"]:
            text = re.sub(pattern, replacement, text)
        return text

    def _form(self, name: str, plain: str) -> str:
        pattern, replacement = self._rules["forms"][name]
        return re.sub(pattern, replacement, plain, count=1)

    def _words(self, text: str) -> Words:
        return tuple(sentence_words(text, self._language))

    def _joined(self, words: Sequence[str]) -> str:
        return (" " if self._language == "en" else "").join(words)
