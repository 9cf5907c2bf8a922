"""Removes the faulty sentences from generated reports, and holds each Impression to its Findings, on the host."""

from collections.abc import Sequence

import jax
import numpy as np

from cmas_jax.models.interface import Generation
from cmas_jax.text.conclusion import ImpressionCheck
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.faults import Contradictions, is_garbled
from cmas_jax.text.vocabulary import EOS, UNK

# By row and candidate, the sentences that go before a model's own. They are text, as the vocabulary may lack a word.
Added = dict[tuple[int, int], list[str]]


class Cleaner:
    def __init__(self, level: str, codec: SectionCodec, section: str) -> None:
        """`level` is `decode.clean`."""
        self._level, self._codec, self._section = level, codec, section
        self._finder = Contradictions(codec.labeller.lexicon)
        self._check = ImpressionCheck(self._finder)

    def __call__(
        self, generation: Generation, findings: Sequence[str] = (), typed: bool = False
    ) -> tuple[Generation, Added]:
        """A sentence leaves the tokens, actions, log-probabilities and attention together.

        An Impression is held to its row of `findings`, which a user may have `typed`.
        """
        added: Added = {}
        if self._level == "off":
            return generation, added
        generation = jax.tree.map(np.array, generation)
        (tokens, actions), log_probs, attention = generation
        by_sentence = [actions, log_probs, *([] if attention is None or attention.shape[2] == 1 else [attention])]
        for row, index in np.ndindex(tokens.shape[:2]):
            sentences = self._codec.decode(tokens[row, index])
            dropped = self._faulty(sentences)
            if findings:
                legible = not typed or self._is_legible(findings[row])
                revision = self._check.revise(_without(sentences, dropped), findings[row], typed, legible)
                dropped, added[row, index] = dropped + revision.dropped, revision.added
            if dropped:
                remove_sentences(dropped, tokens[row, index], *(array[row, index] for array in by_sentence))
        return generation, added

    def _faulty(self, sentences: list[str]) -> list[int]:
        if self._level == "contradictions":
            return self._finder.to_drop(sentences, self._section)
        dropped = [n for n, text in enumerate(sentences) if is_garbled(text, self._codec.language)]
        if not any(_without(sentences, dropped)):  # an empty section would read as nothing to report
            dropped = dropped[1:]
        dropped += self._finder.to_drop(_without(sentences, dropped), self._section)
        return dropped + self._finder.restated(_without(sentences, dropped), self._section)

    def _is_legible(self, findings: str) -> bool:
        encoded = self._codec.encode(findings, "findings")
        return not encoded.cut_words and UNK not in encoded.tokens


def _without(sentences: list[str], dropped: list[int]) -> list[str]:
    return ["" if n in dropped else text for n, text in enumerate(sentences)]


def remove_sentences(dropped: list[int], tokens: np.ndarray, *by_sentence: np.ndarray) -> None:
    """From one report's arrays, in place."""
    ends = tokens == EOS
    _remove(tokens, np.isin(np.cumsum(ends) - ends, dropped))
    for array in by_sentence:
        _remove(array, np.isin(np.arange(len(array)), dropped))


def _remove(array: np.ndarray, unwanted: np.ndarray) -> None:
    """Closes the gaps in place. The end fills with 0, which is both PAD and STOP."""
    kept = array[~unwanted]
    array[: len(kept)], array[len(kept) :] = kept, 0
