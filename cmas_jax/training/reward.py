"""What each written sentence earns."""

import numpy as np

from cmas_jax.config.training import ReinforceConfig
from cmas_jax.inference.cleaning import remove_sentences
from cmas_jax.metrics.cider import DocumentFrequencies
from cmas_jax.metrics.tags import tag_name
from cmas_jax.models.interface import NO_WRITER, Reports
from cmas_jax.rewards.overlap import (
    agenda_gains,
    cider_gains,
    corpus_bleu_gains,
    f1_gains,
    reward_weights,
    two_stream_gains,
)
from cmas_jax.text.encoding import NORMAL, STOP, SectionCodec
from cmas_jax.training.fault_finder import FaultFinder


class Reward:
    def __init__(
        self, config: ReinforceConfig, frequencies: DocumentFrequencies, codec: SectionCodec, section: str = "findings"
    ) -> None:
        self.config, self._frequencies, self._codec, self._section = config, frequencies, codec, section
        self._weights = reward_weights(config.reward)
        self._punctuation = [n for n, word in enumerate(codec.vocabulary.words) if not any(map(str.isalnum, word))]
        self._faults = FaultFinder(frequencies, codec, section) if config.fault_penalty else None
        self._groups = {term: tag_name(term) for term in codec.labeller.lexicon.terms}

    def gains(
        self,
        written: Reports,
        references: Reports,
        planned: np.ndarray | None = None,
        surprise: np.ndarray | None = None,
    ) -> np.ndarray:
        """[reports, sentences]. Row i is rewarded against reference row i, and for stating its `planned` terms."""
        (tokens, actions), (wanted, writers) = (map(np.array, reports) for reports in (written, references))
        faulty = self._faults(tokens, actions.shape[-1]) if self._faults else np.zeros(actions.shape, bool)
        for row in np.flatnonzero(faulty.any(-1)):
            remove_sentences(np.flatnonzero(faulty[row]).tolist(), tokens[row], actions[row])
        earned = np.zeros(actions.shape)
        for name, weight in self._weights.items():
            if name != "agenda":
                earned += weight * self._gains(name, tokens, actions, wanted, writers)
            elif planned is not None:
                groups = np.array(list(self._groups.values()))
                due = [set(groups[own].tolist()) for own in planned]
                earned += weight * agenda_gains([self._terms(report) for report in tokens], due, actions.shape[-1])
        in_place = np.take_along_axis(earned, np.cumsum(~faulty, -1) - ~faulty, -1)
        if surprise is not None:
            in_place += self.config.entropy * np.where(np.asarray(written.actions) != STOP, surprise[:, :-1], 0)
        return np.where(faulty, -self.config.fault_penalty, in_place)

    def _gains(
        self, name: str, tokens: np.ndarray, actions: np.ndarray, wanted: np.ndarray, writers: np.ndarray
    ) -> np.ndarray:
        sentences = actions.shape[-1]
        if name == "cider":
            return cider_gains(tokens, wanted, self._frequencies, sentences)
        if name == "corpus_bleu4":
            return corpus_bleu_gains(tokens, wanted, sentences, self._punctuation, self.config.length)
        if name == "clinical_f1":
            true = [frozenset().union(*self._terms(reference)) for reference in wanted]
            return f1_gains([self._terms(report) for report in tokens], true, sentences)
        # A model without the two writers has one stream: the whole section.
        one_stream = (actions >= NO_WRITER).any(-1, keepdims=True)
        actions, writers = (np.where(one_stream, np.minimum(part, NORMAL), part) for part in (actions, writers))
        return two_stream_gains(tokens, actions, wanted, writers, self.config.smooth, self._punctuation)

    def _terms(self, tokens: np.ndarray) -> list[frozenset[str]]:
        """Of each sentence. Terms that tag F1 counts as one are one here too."""
        labelled = (self._codec.labeller.label(text, self._section) for text in self._codec.decode(tokens))
        return [frozenset(self._groups[term] for term in sentence.terms) for sentence in labelled]
