"""What each written sentence earns."""

from dataclasses import dataclass

import numpy as np

from cmas_jax.config.training import ReinforceConfig
from cmas_jax.metrics.cider import DocumentFrequencies
from cmas_jax.metrics.rewards import cider_gains, two_stream_gains
from cmas_jax.models.interface import NO_WRITER, Reports
from cmas_jax.text.encoding import NORMAL
from cmas_jax.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Reward:
    config: ReinforceConfig
    frequencies: DocumentFrequencies
    punctuation: tuple[int, ...] = ()  # ids that BLEU does not count as words

    @classmethod
    def of(cls, config: ReinforceConfig, frequencies: DocumentFrequencies, vocabulary: Vocabulary) -> "Reward":
        marks = (index for index, word in enumerate(vocabulary.words) if not any(map(str.isalnum, word)))
        return cls(config, frequencies, tuple(marks))

    def gains(self, written: Reports, references: Reports) -> np.ndarray:
        """[reports, sentences]. Row i is rewarded against reference row i."""
        (tokens, actions), (wanted, writers) = (map(np.asarray, reports) for reports in (written, references))
        if self.config.reward == "cider":
            return cider_gains(tokens, wanted, self.frequencies, actions.shape[-1])
        # A model without the two writers has one stream: the whole section.
        one_stream = (actions >= NO_WRITER).any(-1, keepdims=True)
        actions, writers = (np.where(one_stream, np.minimum(part, NORMAL), part) for part in (actions, writers))
        return two_stream_gains(tokens, actions, wanted, writers, self.config.smooth, self.punctuation)
