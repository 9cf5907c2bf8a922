"""A reward for writing the reference's own sentences."""

from dataclasses import dataclass

import numpy as np

from cmas_jax.config.setting import setting
from cmas_jax.rewards.registry import Episodes, register


@dataclass(frozen=True)
class ExactOptions:
    cost: float = setting(0.1, "what any other sentence costs", low=0)


@register("exact", options=ExactOptions)
def exact(episodes: Episodes, options: ExactOptions) -> np.ndarray:
    """1 for the first use of each of the reference's sentences."""
    gains = np.zeros(episodes.actions.shape)
    for row, (written, wanted) in enumerate(zip(episodes.sentences, episodes.reference_sentences, strict=True)):
        for n, sentence in enumerate(written):
            gains[row, n] = 1 if sentence in wanted and sentence not in written[:n] else -options.cost
    return gains
