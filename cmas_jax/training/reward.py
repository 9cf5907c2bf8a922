"""What each written sentence earns: the mix of rewards, less a penalty for faults."""

from collections.abc import Callable

import numpy as np

from cmas_jax.config.schema import ReinforceConfig
from cmas_jax.errors import InputError
from cmas_jax.inference.cleaning import remove_sentences
from cmas_jax.metrics.ngrams import NGrams
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.models.interface import Reports
from cmas_jax.rewards.built_in import sentence_numbers
from cmas_jax.rewards.registry import Earned, Episodes, weighted_rewards
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.vocabulary import EOS, PAD, UNK
from cmas_jax.training.imitation import blank_ids


class Reward:
    def __init__(
        self, config: ReinforceConfig, frequencies: DocumentFrequencies, codec: SectionCodec, section: str = "findings"
    ) -> None:
        self.config, self._frequencies, self._codec, self._section = config, frequencies, codec, section
        self._rewards = weighted_rewards(config)
        self._faults = FaultFinder(frequencies, codec, section) if config.fault_penalty else None

    def __call__(
        self, written: Reports, references: Reports, over_hosts: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> Earned:
        """Row i is rewarded against reference row i. If other hosts have the rest of the batch, pass `over_hosts`."""
        (tokens, actions), (wanted, writers) = (map(np.array, reports) for reports in (written, references))
        faulty = self._faults(tokens, actions.shape[-1]) if self._faults else np.zeros(actions.shape, bool)
        for row in np.flatnonzero(faulty.any(-1)):
            remove_sentences(np.flatnonzero(faulty[row]).tolist(), tokens[row], actions[row])
        setting = (self._section, self._codec, self._frequencies, self.config)
        episodes = Episodes(tokens, actions, wanted, writers, *setting, over_hosts)
        gains, scores = np.zeros(actions.shape), np.zeros(len(actions))
        for name, (weight, reward) in self._rewards.items():
            earned = _checked(name, reward(episodes), actions.shape)
            gains, scores = gains + weight * earned.gains, scores + weight * earned.scores
        in_place = np.take_along_axis(gains, np.cumsum(~faulty, -1) - ~faulty, -1)  # as before the faults were removed
        penalty = self.config.fault_penalty
        return Earned(np.where(faulty, -penalty, in_place), scores - penalty * faulty.sum(-1))


def _checked(name: str, earned: np.ndarray | Earned, shape: tuple[int, ...]) -> Earned:
    gains = np.asarray(earned.gains if isinstance(earned, Earned) else earned)
    if gains.shape != shape or not np.isfinite(gains).all():
        raise InputError(f"The reward {name} must give finite numbers in the shape of the episodes' actions.")
    return earned if isinstance(earned, Earned) else Earned(gains, gains.sum(-1))


class FaultFinder:
    """Finds the sentences with which a policy could raise its word overlap while writing a worse report."""

    def __init__(self, frequencies: DocumentFrequencies, codec: SectionCodec, section: str) -> None:
        self._frequencies, self._codec, self._section = frequencies, codec, section
        self._no_words = [UNK, *blank_ids(codec.vocabulary)]
        self._contradictions = Contradictions(codec.labeller.lexicon)

    def __call__(self, tokens: np.ndarray, max_sentences: int) -> np.ndarray:
        """[reports, sentences]: those that are garbled, that cleaning removes, or that deny only what others do."""
        faulty, claims_of = self._garbled(tokens, max_sentences), self._contradictions.claims
        for row, report in enumerate(tokens):
            sentences = ["" if faulty[row, n] else text for n, text in enumerate(self._codec.decode(report))]
            faulty[row, self._contradictions.to_drop(sentences, self._section)] = True
            kept = {n: claims_of(text, self._section) for n, text in enumerate(sentences) if not faulty[row, n]}
            for n, own in reversed(list(kept.items())):
                others = (claims.denied for place, claims in kept.items() if place != n)
                if own.denied and not own.asserted and own.denied <= frozenset().union(*others):
                    faulty[row, n] = True
                    del kept[n]
        return faulty

    def _garbled(self, tokens: np.ndarray, max_sentences: int) -> np.ndarray:
        """Holding a blank, or up to four tokens in a row, its stops included, that no two training reports share."""
        owners = (np.arange(len(tokens))[:, None] * max_sentences + sentence_numbers(tokens))[tokens != PAD]
        words, count = tokens[tokens != PAD], len(tokens) * max_sentences
        lengths = np.bincount(owners, minlength=count)
        grams = NGrams.of_flat(np.insert(words, np.cumsum(lengths) - lengths, EOS), lengths + 1)
        unseen = ~np.isin(grams.keys, self._frequencies.keys)[grams.grams]
        faults = np.bincount(grams.rows, unseen, count) + np.bincount(owners, np.isin(words, self._no_words), count)
        return ((faults > 0) & (lengths > 0)).reshape(-1, max_sentences)
