"""A section's text as the arrays that a model learns from, and generated tokens as text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cmas_jax.config.schema import TextConfig
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.tokens import sentence_words, write_sentence
from cmas_jax.text.vocabulary import BOS, END, EOS, PAD, UNK, Vocabulary

STOP, NORMAL, ABNORMAL = range(3)

_CLAUSE_MARKS = (",", ";", "，", "；")


class EncodedSection(NamedTuple):
    tokens: NDArray[np.int32]  # [max_tokens]: each sentence's words, then EOS. PAD after the last
    actions: NDArray[np.int32]  # [max_sentences]: each sentence's writer. STOP after the last
    split_sentences: int  # sentences longer than max_words
    cut_words: int  # words beyond max_sentences or max_tokens
    terms: NDArray[np.bool_]  # [max_sentences, the lexicon's terms]: what each sentence asserts


@dataclass(frozen=True)
class SectionCodec:
    vocabulary: Vocabulary
    labeller: Labeller
    text_config: TextConfig

    @property
    def language(self) -> str:
        return self.labeller.lexicon.language

    def encode(self, text: str, section: str, learning: bool = False) -> EncodedSection:
        """The parts of a split sentence keep the whole sentence's writer, as a part may have lost its negation."""
        limits = self.text_config
        longest = min(limits.max_words, limits.max_tokens - 1)
        tokens = np.full(limits.max_tokens, PAD, np.int32)
        actions = np.full(limits.max_sentences, STOP, np.int32)
        names = self.labeller.lexicon.terms
        terms = np.zeros((limits.max_sentences, len(names)), bool)
        used = written = split = cut = 0
        for sentence in self.labeller.label(text, section).sentences:
            words = sentence_words(sentence.text, self.language)
            if learning and not sentence.terms and 2 * self.vocabulary.encode(words).count(UNK) > len(words):
                continue  # such as a signature: a writer that may not write <unk> would fill it with nonsense
            split += len(words) > longest
            for part in _parts(words, longest):
                end = used + len(part) + 1
                if cut or written == limits.max_sentences or end > limits.max_tokens:
                    cut += len(part)
                    continue
                tokens[used:end] = [*self.vocabulary.encode(part), EOS]
                actions[written] = ABNORMAL if sentence.abnormal else NORMAL
                terms[written, [names.index(term) for term in sentence.terms]] = True
                used, written = end, written + 1
        return EncodedSection(tokens, actions, split, cut, terms)

    def decode(self, tokens: ArrayLike) -> list[str]:
        """One readable sentence for each EOS; "" for an empty one. Words after the last EOS are no sentence."""
        sentences = []
        ids: list[int] = []
        for token in np.asarray(tokens).tolist():
            if token == EOS:
                sentences.append(write_sentence(self.vocabulary.decode(ids), self.language))
                ids = []
            elif token not in (PAD, BOS, END):
                ids.append(token)
        return sentences


def _parts(words: list[str], longest: int) -> Iterator[list[str]]:
    """Cuts after the last clause that fits, or else in the middle, so that no part is a stray word."""
    start = 0
    while len(words) - start > longest:
        clause_ends = [size for size in range(2, longest + 1) if words[start + size - 1] in _CLAUSE_MARKS]
        size = clause_ends[-1] if clause_ends else min(longest, (len(words) - start) // 2)
        yield words[start : start + size]
        start += size
    if words:
        yield words[start:]
