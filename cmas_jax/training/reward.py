"""What each written sentence earns: the mix of rewards, the penalty for faults, and the entropy bonus."""

import numpy as np

from cmas_jax.config.schema import ReinforceConfig
from cmas_jax.errors import InputError
from cmas_jax.inference.cleaning import remove_sentences
from cmas_jax.metrics.cider import DocumentFrequencies
from cmas_jax.models.interface import Reports
from cmas_jax.rewards.registry import Episodes, weighted_rewards
from cmas_jax.text.encoding import STOP, SectionCodec
from cmas_jax.training.fault_finder import FaultFinder


class Reward:
    def __init__(
        self, config: ReinforceConfig, frequencies: DocumentFrequencies, codec: SectionCodec, section: str = "findings"
    ) -> None:
        self.config, self._frequencies, self._codec, self._section = config, frequencies, codec, section
        self._rewards = weighted_rewards(config)
        self._faults = FaultFinder(frequencies, codec, section) if config.fault_penalty else None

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
        episodes = Episodes(
            tokens, actions, wanted, writers, planned, self._section, self._codec, self._frequencies, self.config
        )
        for name, (weight, reward) in self._rewards.items():
            gains = np.asarray(reward(episodes))
            if gains.shape != earned.shape or not np.isfinite(gains).all():
                raise InputError(f"The reward {name} must give finite numbers in the shape of the episodes' actions.")
            earned += weight * gains
        in_place = np.take_along_axis(earned, np.cumsum(~faulty, -1) - ~faulty, -1)
        if surprise is not None:
            in_place += self.config.entropy * np.where(np.asarray(written.actions) != STOP, surprise[:, :-1], 0)
        return np.where(faulty, -self.config.fault_penalty, in_place)
