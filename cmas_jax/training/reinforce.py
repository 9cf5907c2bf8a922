"""REINFORCE (CMAS section 4.4.1): sample on the devices, reward on the host, then weight the log-probabilities."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.interface import Batch, Inputs, ReportModel, Reports, Term, Variables
from cmas_jax.parallel import hosts
from cmas_jax.parallel.mesh import DataMesh, as_keys
from cmas_jax.training.imitation import Examples
from cmas_jax.training.reward import Reward
from cmas_jax.training.trainer import Objective


class Rollouts(NamedTuple):
    given: Batch
    reports: Reports  # [batch, rollouts, ...]
    advantages: Float[Array, "batch rollouts sentences+1"]
    rewards: Float[Array, "batch rollouts"]


def discounted_returns(gains: np.ndarray, gamma: float) -> np.ndarray:
    """CMAS eq. 15: [..., sentences] to [..., sentences + 1]. The last column is the STOP after a full report."""
    returns = np.zeros((*gains.shape[:-1], gains.shape[-1] + 1))
    for sentence in reversed(range(gains.shape[-1])):
        returns[..., sentence] = gains[..., sentence] + gamma * returns[..., sentence + 1]
    return returns


def advantages(returns: np.ndarray, baseline: str) -> np.ndarray:
    """The returns, [studies, rollouts, sentences + 1], less a baseline.

    No baseline depends on the rollout's own choices, so the gradient stays unbiased.
    """
    if baseline == "greedy":  # the last rollout is the greedy one
        return returns[:, :-1] - returns[:, -1:]
    if baseline == "leave_one_out":  # the mean of the study's other rollouts
        return returns - (returns.sum(axis=1, keepdims=True) - returns) / (returns.shape[1] - 1)
    return returns


class Reinforce(Objective):
    def __init__(self, model: ReportModel, examples: Examples, reward: Reward, mesh: DataMesh) -> None:
        self.examples = len(examples)
        self._model, self._batch, self._reward, self._mesh = model, examples.batch, reward, mesh
        self.roll_out = jax.jit(mesh.per_device(self._roll_out))

    def load(self, rows: np.ndarray) -> Batch:
        return self._batch(rows)

    def _roll_out(self, variables: Variables, rows: tuple[Inputs, Array]) -> tuple[Reports, Reports]:
        """The reports to learn from, and those to reward, which end with the greedy one if that is the baseline."""
        config, variables, keys = self._reward.config, self._model.for_decoding(variables), as_keys(rows[1])
        sampling = DecodeConfig("sample", samples=config.rollouts, clean="off")
        sampled = self._model.generate(variables, rows[0], keys, sampling).reports
        if config.baseline != "greedy":
            return sampled, sampled
        greedy = self._model.generate(variables, rows[0], keys, DecodeConfig("greedy", clean="off")).reports
        return sampled, jax.tree.map(lambda ours, base: jnp.concatenate([ours, base[:, :1]], 1), sampled, greedy)

    def reward(self, sampled: Reports, references: Reports) -> tuple[np.ndarray, np.ndarray]:
        """The sampled reports' advantages, and their scores, which are logged as the reward."""
        config, (studies, rollouts) = self._reward.config, sampled.tokens.shape[:2]
        rows = Reports(*(part.reshape(studies * rollouts, -1) for part in sampled))
        wanted = Reports(*(part.repeat(rollouts, 0) for part in references))
        gains, scores = self._reward(rows, wanted, hosts.summed)
        returns = discounted_returns(gains.reshape(studies, rollouts, -1), config.discount)
        weights = advantages(returns, config.baseline).astype(np.float32)
        return weights, scores.reshape(studies, rollouts)[:, : weights.shape[1]].astype(np.float32)

    def prepare(self, variables: Variables, batch: Batch, seeds: Array) -> Rollouts:
        sampled, rewarded = self.roll_out(variables, (batch.inputs, seeds))
        weights, rewards = self._mesh.shard(self.reward(*self._mesh.fetch_own((rewarded, batch.targets))))
        return Rollouts(batch, sampled, weights, rewards)

    def loss(self, variables: Variables, batch: Rollouts, keys: Array) -> dict[str, Term]:
        """Eq. 19, with no dropout, as the sampler had none. Some of the imitation loss may be added."""
        given, share = batch.given, self._reward.config.imitation_weight
        weighted = (batch.advantages * self._model.log_probs(variables, given.inputs, batch.reports)).sum(-1)
        present = jnp.broadcast_to(given.present[:, None], weighted.shape)
        count = present.sum(dtype=jnp.float32)
        imitated = self._model.loss(variables, given, keys) if share else {}
        return {name: term._replace(weight=share * term.weight) for name, term in imitated.items()} | {
            "policy": Term(-jnp.where(present, weighted, 0).sum(), count),
            "reward": Term(jnp.where(present, batch.rewards, 0).sum(), count, weight=0.0),
        }
