"""What a grounded report may be made of: the training sentences that an image alone can justify."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.faults import Contradictions, is_garbled, read_rules
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import any_of
from cmas_jax.text.places import Mention
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import sentence_words, write_sentence
from cmas_jax.text.vocabulary import UNK

Words = tuple[str, ...]
Written = tuple[str, str]  # a patient, and a text about them

_LEAST_PATIENTS = 2
_LEAST_SHARE = 0.04  # of a finding's patients must have each word of its sentence, or that says more than the finding


class Phrasebook:
    def __init__(self, codec: SectionCodec, section: str, longest: int) -> None:
        self._codec, self._section, self._longest, self._language = codec, section, longest, codec.language
        self._labeller, self._finder = codec.labeller, Contradictions(codec.labeller.lexicon)
        self._certain = Labeller(codec.labeller.lexicon, uncertain="absent")
        self._any_of = functools.partial(any_of, language=self._language)
        content = read_rules("phrases")
        rules, self._vague = content[self._language], content["vague"]
        self._clause_ends = re.compile("|".join(rules["clause_ends"]))
        self._unknowable, self._degrees, self._cut, self._unsided, self._normal = (
            self._any_of(rules[key]) for key in ("unknowable", "degrees", "cut", "unsided", "normal")
        )
        self._mends = [(re.compile(rf"(?<![^ ]){old}"), new) for old, new in rules["mends"]]
        self._mirror = dict(zip(rules["sides"], reversed(rules["sides"]), strict=True))
        self._side = re.compile("|".join(rules["sides"]))
        self._topics = [(self._any_of(topic["patterns"]), topic["denies"]) for topic in rules["topics"]]

    def normal(self, texts: Iterable[Written], most: int, share: float = 0.0) -> list[Words]:
        """Those that most patients share, commonest first. Each is at least `share` as common as the first."""
        counts = Counter(words for _, words, terms in dict.fromkeys(self._parts(texts)) if not terms)
        sound = (
            (words, count)
            for words, count in counts.most_common()
            if self._is_sound(words)
            and self._normal.search(form := self._form(words))
            and not (self._side.search(form) or self._labeller.label(self._text(words), self._section).terms)
        )
        chosen = list(itertools.islice(sound, most))
        top = chosen[0][1] if chosen else 0
        return [words for words, count in chosen if count >= max(min(_LEAST_PATIENTS, top), share * top)]

    def abnormal(self, texts: Iterable[Written]) -> dict[Mention, list[Words]]:
        """For each finding and place, the sentences that state that alone, the most usual wording first."""
        stating: dict[str, list[tuple[str, Words]]] = defaultdict(list)
        for patient, words, terms in dict.fromkeys(self._parts(texts)):
            for term in sorted(terms.difference(self._vague)):
                stating[term] += [(patient, own) for own in self._variants(words)]
        book: dict[Mention, list[Words]] = defaultdict(list)
        for term, sentences in stating.items():
            patients = len({patient for patient, _ in sentences})
            uses = Counter(word for _, word in {(patient, word) for patient, words in sentences for word in words})
            pairs = Counter(pair for _, pair in {(who, pair) for who, words in sentences for pair in _pairs(words)})
            usual = {
                words: np.log([pairs[pair] for pair in _pairs(words)]).mean()
                for _, words in sentences
                if words
                and min(map(uses.__getitem__, words)) >= _LEAST_SHARE * patients
                and min(pairs[pair] for pair in _pairs(words)) >= _LEAST_PATIENTS
            }
            for words in sorted(usual, key=lambda words: (-usual[words], words)):
                if (mention := self._sole_mention(words)) and mention.term == term:
                    book[mention].append(words)
        return dict(book)

    def denied(self, words: Words) -> set[str]:
        """The findings beside which a normal sentence must not stand."""
        by_topic = (term for pattern, terms in self._topics if pattern.search(self._form(words)) for term in terms)
        return {*by_topic, *self._finder.claims(self._text(words), self._section).ruled_out}

    def named(self, words: Words) -> set[str]:
        """The findings that a normal sentence denies by name."""
        form = self._labeller.lexicon.form(self._text(words))
        return {entry.name for entry in self._labeller.lexicon.entries if entry.pattern.search(form)}

    def subject(self, words: Words) -> str | None:
        """A finding of the first topic that a normal sentence speaks of."""
        return next((terms[0] for pattern, terms in self._topics if pattern.search(self._form(words))), None)

    def overlaps(self, sentences: Sequence[Words]) -> np.ndarray:
        """[sentences, sentences]: whether two normal sentences would say a thing twice."""
        forms, texts = list(map(self._form, sentences)), list(map(self._text, sentences))
        topics = np.array([[bool(pattern.search(form)) for form in forms] for pattern, _ in self._topics], bool)
        shared = topics.T @ topics | np.eye(len(sentences), dtype=bool)
        for first, second in np.argwhere(~shared):
            shared[first, second] = bool(self._finder.restated([texts[first], texts[second]], self._section))
        return shared | shared.T

    def _parts(self, texts: Iterable[Written]) -> Iterator[tuple[str, Words, frozenset[str]]]:
        """Each clause that can stand alone. One that lost its negation in the cut asserts nothing."""
        for patient, text in texts:
            for sentence in self._labeller.label(text, self._section).sentences:
                for clause in self._clause_ends.split(sentence.text):
                    terms = sentence.terms and sentence.terms & self._labeller.label(clause, self._section).terms
                    yield patient, tuple(sentence_words(clause, self._language)), terms

    def _variants(self, words: Words) -> Iterator[Words]:
        """Without its size or degree: as it is, for the other side, and for no side."""
        plain = self._cut.sub("", self._form(words))
        mirrored = self._side.sub(lambda side: self._mirror[side[0]], plain)
        for form in dict.fromkeys((plain, mirrored, self._unsided.sub("", plain))):
            form = " ".join(form.split())
            for old, new in self._mends:
                form = old.sub(new, form)
            yield tuple(sentence_words(form, self._language))

    def _sole_mention(self, words: Words) -> Mention | None:
        text, form = self._text(words), self._form(words)
        if not self._is_sound(words) or self._degrees.search(form) or self._normal.search(form):
            return None
        mentions = self._labeller.mentions(text, self._section)
        certain = self._certain.label(text, self._section).terms and not self._finder.claims(text, self._section).denied
        if len(mentions) != 1 or not certain or any(len(word) > 3 and words.count(word) > 1 for word in words):
            return None
        # A mirrored "right middle lobe" is on both sides, and in no body.
        return None if mentions[0].side == "bilateral" and self._side.search(form) else mentions[0]

    def _is_sound(self, words: Words) -> bool:
        text = self._text(words)
        return (
            0 < len(words) <= self._longest
            and UNK not in self._codec.vocabulary.encode(words)
            and len(split_sentences(text, self._language)) == 1
            and not (self._unknowable.search(self._form(words)) or is_garbled(text, self._language))
        )

    def _text(self, words: Words) -> str:
        return write_sentence(words, self._language)

    def _form(self, words: Words) -> str:
        return (" " if self._language == "en" else "").join(words)


def _pairs(words: Words) -> Iterator[tuple[str, str]]:
    return itertools.pairwise(("", *words, ""))
