"""Removes repeated, contradicting and garbled sentences from generated reports, on the host."""

import jax
import numpy as np

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.interface import Generation
from cmas_jax.text.contradictions import Contradictions
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.garbling import is_garbled
from cmas_jax.text.vocabulary import EOS


class Cleaner:
    def __init__(self, options: DecodeConfig, codec: SectionCodec, section: str) -> None:
        self._options, self._codec, self._section = options, codec, section
        self._cleans = options.ban_repeats or options.drop_contradictions or options.drop_faults
        self._finder = Contradictions(codec.labeller.lexicon)

    def __call__(self, generation: Generation) -> Generation:
        """A sentence leaves the tokens, actions, log-probabilities and attention together."""
        if not self._cleans:
            return generation
        generation = jax.tree.map(np.array, generation)
        (tokens, actions), log_probs, attention = generation
        by_sentence = [actions, log_probs, *([] if attention is None or attention.shape[2] == 1 else [attention])]
        for candidate in np.ndindex(tokens.shape[:2]):
            if dropped := self._dropped(self._codec.decode(tokens[candidate])):
                remove_sentences(dropped, tokens[candidate], *(array[candidate] for array in by_sentence))
        return generation

    def _dropped(self, sentences: list[str]) -> list[int]:
        options, finder, section = self._options, self._finder, self._section
        dropped = []
        if options.drop_faults:
            dropped += [n for n, text in enumerate(sentences) if is_garbled(text, self._codec.language)]
            if not any(_without(sentences, dropped)):  # an empty section would read as nothing to report
                dropped = dropped[1:]
        contradictions = finder if options.drop_contradictions else None
        dropped += sentences_to_drop(_without(sentences, dropped), section, options.ban_repeats, contradictions)
        return dropped + (finder.restated(_without(sentences, dropped), section) if options.drop_faults else [])


def _without(sentences: list[str], dropped: list[int]) -> list[str]:
    return ["" if n in dropped else text for n, text in enumerate(sentences)]


def sentences_to_drop(
    sentences: list[str], section: str, bans_repeats: bool, contradictions: Contradictions | None
) -> list[int]:
    repeats = [n for n, text in enumerate(sentences) if bans_repeats and text and text in sentences[:n]]
    return repeats + (contradictions.to_drop(_without(sentences, repeats), section) if contradictions else [])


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
