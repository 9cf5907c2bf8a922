"""What a reward is given, and how it is found by name."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cmas_jax.config.schema import ReinforceConfig
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.metrics.registry import mix_weights
from cmas_jax.plugins import Registry
from cmas_jax.text.encoding import SectionCodec


@dataclass(frozen=True)
class Episodes:
    """Sampled reports, in the layout of `text.encoding`. Row i answers reference row i.

    A reward takes these, and returns what each sentence earns, in the shape of `actions`, or an `Earned`.
    """

    tokens: np.ndarray  # [reports, length]
    actions: np.ndarray  # [reports, sentences]
    reference_tokens: np.ndarray
    reference_actions: np.ndarray
    section: str
    codec: SectionCodec
    frequencies: DocumentFrequencies  # of n-grams in the training reports
    config: ReinforceConfig
    # Adds up counts over all hosts, each of which has some of the batch. Every host must call it.
    over_hosts: Callable[[np.ndarray], np.ndarray]

    @functools.cached_property
    def sentences(self) -> list[list[str]]:
        """Each report's sentences, as text."""
        return list(map(self.codec.decode, self.tokens))

    @functools.cached_property
    def reference_sentences(self) -> list[list[str]]:
        return list(map(self.codec.decode, self.reference_tokens))


class Earned(NamedTuple):
    """For a reward whose gains do not add up to the score that they raise."""

    gains: np.ndarray  # [reports, sentences]: what is learned from
    scores: np.ndarray  # [reports]: their mean is logged, and can select the weights


RewardFunction = Callable[[Episodes], np.ndarray | Earned]

_REWARDS = Registry[RewardFunction]("reinforce", ReinforceConfig, ("cmas_jax.rewards",))

register = _REWARDS.register


def weighted_rewards(config: ReinforceConfig) -> dict[str, tuple[float, RewardFunction]]:
    """Those that `config.reward` mixes, by name."""
    weights = mix_weights(
        config.reward,
        _REWARDS.names(),
        "config.reinforce.reward",
        "; a plug-in's reward needs its plug-in to be installed, or named by --plugin",
    )
    return {name: (weight, _REWARDS.bound(name, config.options)) for name, weight in weights.items()}
