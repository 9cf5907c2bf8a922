"""Removes repeated and contradicting sentences from generated reports, on the host."""

import jax
import numpy as np

from cmas_jax.config.model import DecodeConfig
from cmas_jax.models.interface import Generation
from cmas_jax.text.contradictions import Contradictions
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.vocabulary import EOS


class Cleaner:
    def __init__(self, options: DecodeConfig, codec: SectionCodec, section: str) -> None:
        self._codec, self._section, self._bans_repeats = codec, section, options.ban_repeats
        self._contradictions = Contradictions(codec.labeller.lexicon) if options.drop_contradictions else None

    def __call__(self, generation: Generation) -> Generation:
        """A sentence leaves the tokens, actions, log-probabilities and attention together."""
        if not (self._bans_repeats or self._contradictions):
            return generation
        generation = jax.tree.map(np.array, generation)
        (tokens, actions), log_probs, attention = generation
        by_sentence = [actions, log_probs, *([] if attention is None or attention.shape[2] == 1 else [attention])]
        for candidate in np.ndindex(tokens.shape[:2]):
            sentences = self._codec.decode(tokens[candidate])
            if dropped := sentences_to_drop(sentences, self._section, self._bans_repeats, self._contradictions):
                remove_sentences(dropped, tokens[candidate], *(array[candidate] for array in by_sentence))
        return generation


def sentences_to_drop(
    sentences: list[str], section: str, bans_repeats: bool, contradictions: Contradictions | None
) -> list[int]:
    repeats = [n for n, text in enumerate(sentences) if bans_repeats and text and text in sentences[:n]]
    rest = ["" if n in repeats else text for n, text in enumerate(sentences)]
    return repeats + (contradictions.to_drop(rest, section) if contradictions else [])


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
