"""From what each sentence earns to the weight of its log-probability."""

import numpy as np


def discounted_returns(gains: np.ndarray, gamma: float) -> np.ndarray:
    """CMAS eq. 15: [..., sentences] to [..., sentences + 1]. The last column is the STOP after a full report."""
    returns = np.zeros((*gains.shape[:-1], gains.shape[-1] + 1))
    for sentence in reversed(range(gains.shape[-1])):
        returns[..., sentence] = gains[..., sentence] + gamma * returns[..., sentence + 1]
    return returns


def leave_one_out(returns: np.ndarray) -> np.ndarray:
    """Returns less the mean of the study's other rollouts at the same position: [studies, rollouts, positions].

    The baseline does not depend on the rollout's own choices, so the gradient stays unbiased.
    """
    others = returns.shape[1] - 1
    if others < 1:
        raise ValueError("A leave-one-out baseline needs at least two rollouts of each study.")
    return returns - (returns.sum(axis=1, keepdims=True) - returns) / others
