"""REINFORCE (CMAS section 4.4.1): sample on the devices, reward on the host, then weight the log-probabilities."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.interface import Batch, Inputs, ReportModel, Reports, Term, Variables
from cmas_jax.parallel.mesh import DataMesh, as_keys
from cmas_jax.rewards.returns import discounted_returns, leave_one_out
from cmas_jax.training.examples import Examples
from cmas_jax.training.objective import Objective
from cmas_jax.training.reward import Reward


class Rollouts(NamedTuple):
    inputs: Inputs
    reports: Reports  # [batch, rollouts, ...]
    advantages: Float[Array, "batch rollouts sentences+1"]
    rewards: Float[Array, "batch rollouts"]
    present: Bool[Array, " batch"]


class Sampled(NamedTuple):
    """What the host needs to reward a study's reports."""

    reports: Reports  # for the greedy baseline, the last is the greedy one
    log_probs: Float[Array, "batch rollouts sentences+1"] | None = None
    planned: Bool[Array, "batch terms"] | None = None  # the model's `planned_terms`


def advantages(returns: np.ndarray, baseline: str) -> np.ndarray:
    """`returns` is [studies, rollouts, sentences + 1]. For the greedy baseline, the last rollout is the greedy one."""
    if baseline == "greedy":
        return returns[:, :-1] - returns[:, -1:]
    return leave_one_out(returns) if baseline == "leave_one_out" else returns


class Reinforce(Objective):
    def __init__(self, model: ReportModel, examples: Examples, reward: Reward, mesh: DataMesh) -> None:
        self.examples = len(examples)
        self._model, self._batch, self._reward, self._mesh = model, examples.batch, reward, mesh
        self.roll_out = jax.jit(mesh.per_device(self._roll_out))

    def load(self, rows: np.ndarray) -> Batch:
        return self._batch(rows)

    def _roll_out(self, variables: Variables, rows: tuple[Inputs, Array]) -> tuple[Reports, Sampled]:
        """The reports to learn from, and all that is rewarded."""
        config, variables, keys = self._reward.config, self._model.for_decoding(variables), as_keys(rows[1])
        every = sampled = self._model.generate(
            variables, rows[0], keys, DecodeConfig("sample", samples=config.rollouts)
        )
        if config.baseline == "greedy":
            greedy = self._model.generate(variables, rows[0], keys, DecodeConfig("greedy"))
            every = jax.tree.map(lambda ours, base: jnp.concatenate([ours, base[:, :1]], 1), sampled, greedy)
        return sampled.reports, Sampled(every.reports, every.log_probs, self._model.planned_terms(variables, rows[0]))

    def reward(self, sampled: Sampled, references: Reports, done: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The sampled reports' advantages, and their undiscounted rewards."""
        config, (studies, rollouts) = self._reward.config, sampled.reports.tokens.shape[:2]
        rows = Reports(*(part.reshape(studies * rollouts, -1) for part in sampled.reports))
        wanted, planned = jax.tree.map(lambda leaf: leaf.repeat(rollouts, 0), (references, sampled.planned))
        surprise = (
            None
            if sampled.log_probs is None
            else (done - 1) * np.asarray(sampled.log_probs).reshape(len(rows.tokens), -1)
        )
        gains = self._reward.gains(rows, wanted, planned, surprise).reshape(studies, rollouts, -1)
        weights = advantages(discounted_returns(gains, config.discount), config.baseline)
        return weights.astype(np.float32), gains[:, : weights.shape[1]].sum(-1, dtype=np.float32)

    def prepare(self, variables: Variables, batch: Batch, seeds: Array, done: float = 0.0) -> Rollouts:
        sampled, rewarded = self.roll_out(variables, (batch.inputs, seeds))
        weights, rewards = self._mesh.shard(self.reward(*self._mesh.fetch_own((rewarded, batch.targets)), done))
        return Rollouts(batch.inputs, sampled, weights, rewards, batch.present)

    def loss(self, variables: Variables, batch: Rollouts, keys: Array) -> dict[str, Term]:
        """Eq. 19, with no dropout, as the sampler had none."""
        weighted = (batch.advantages * self._model.log_probs(variables, batch.inputs, batch.reports)).sum(-1)
        present = jnp.broadcast_to(batch.present[:, None], weighted.shape)
        count = present.sum(dtype=jnp.float32)
        return {
            "policy": Term(-jnp.where(present, weighted, 0).sum(), count),
            "reward": Term(jnp.where(present, batch.rewards, 0).sum(), count, weight=0.0),
        }
