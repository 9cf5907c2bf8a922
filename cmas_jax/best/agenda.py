"""An agenda: the terms of each abnormal sentence to come. It cues CMAS's planner and writers, and they keep to it."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.cmas.network import Agents, Network
from cmas_jax.models.interface import Inputs
from cmas_jax.models.search import IMPOSSIBLE
from cmas_jax.models.steps import Params
from cmas_jax.text.encoding import ABNORMAL, STOP


class AgendaEncoder(nn.Module):
    """The cue for each item: what is added to the global state while that item is the next."""

    size: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, agenda: Bool[Array, "batch items terms"]) -> Float[Array, "batch items hidden"]:
        def embed(terms: Array, name: str, spread: float) -> Array:
            start = nn.initializers.normal(spread)
            return nn.Dense(self.size, False, self.dtype, kernel_init=start, name=name)(terms).astype(jnp.float32)

        # With the whole agenda in view, the normality writer can avoid denying what the other will assert.
        return embed(agenda, "next", 1.0) + embed(agenda.any(1, keepdims=True), "whole", 0.3)


class AgendaNetwork(Network):
    def setup(self) -> None:
        super().setup()
        self.agenda = AgendaEncoder(self.spec.config.hidden_size, self.spec.compute_dtype)

    def cues(self, agenda: Bool[Array, "batch items terms"]) -> Float[Array, "batch items hidden"]:
        return self.agenda(agenda)

    def __call__(self, inputs: Inputs) -> None:
        self.cues(jnp.zeros((1, 1, self.spec.terms), bool))
        super().__call__(inputs)


class AgendaAgents(Agents):
    def __init__(self, network: Network, params: Params, agenda: Bool[Array, "batch items terms"]) -> None:
        super().__init__(network, params)
        self._cues, self._items = self.network.cues(agenda), agenda.any(-1).sum(-1)

    def cue(self, abnormal: Int[Array, "*rows"]) -> Float[Array, "*rows hidden"]:
        return self._cues.at[self._study(abnormal), abnormal].get(mode="clip")

    def plan(self, cued: Float[Array, "*rows hidden"], abnormal: Int[Array, "*rows"]) -> Float[Array, "*rows choices"]:
        """The planner chooses when to take up an item. It can neither stop before the last nor add one."""
        logits = super().plan(cued, abnormal)
        barred = jnp.where(abnormal < self._items[self._study(abnormal)], STOP, ABNORMAL)
        return jnp.where(jnp.arange(logits.shape[-1]) == barred[..., None], IMPOSSIBLE, logits)

    def decide(
        self, global_state: Array, earlier: Array, uniform: Array, options: DecodeConfig, steer: Array | float = 0.0
    ) -> tuple[Array, Array, Array]:
        """The agenda settles how much is asserted, so the planner does without its biases."""
        unbiased = dataclasses.replace(options, abnormal_bias=0.0, report_end_penalty=0.0)
        return super().decide(global_state, earlier, uniform, unbiased, steer)

    def _study(self, rows: Array) -> Array:
        """Of each row, as a study has a row for each of its candidates."""
        study = jnp.arange(len(rows)) // (len(rows) // len(self._items))
        return jnp.expand_dims(study, range(1, rows.ndim))
