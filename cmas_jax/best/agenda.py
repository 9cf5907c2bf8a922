"""An agenda: the terms of each abnormal sentence to come. It cues the planner and the writers."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models.search import IMPOSSIBLE
from cmas_jax.text.encoding import ABNORMAL, STOP


class Cues(NamedTuple):
    vectors: Float[Array, "batch items hidden"]  # what is added to the global state while an item is the next
    items: Int[Array, " batch"]

    def after(self, said: Int[Array, "rows *slots"]) -> tuple[Float[Array, "rows *slots hidden"], Bool[Array, "..."]]:
        """The cue once `said` abnormal sentences are written, and whether more are due. A study has several rows."""
        study = (jnp.arange(len(said)) // (len(said) // len(self.items))).reshape(-1, *(1,) * (said.ndim - 1))
        return self.vectors.at[study, said].get(mode="clip"), said < self.items[study]


class AgendaEncoder(nn.Module):
    size: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, agenda: Bool[Array, "batch items terms"]) -> Cues:
        def embed(terms: Array, name: str, spread: float) -> Array:
            start = nn.initializers.normal(spread)
            return nn.Dense(self.size, False, self.dtype, kernel_init=start, name=name)(terms).astype(jnp.float32)

        # With the whole agenda in view, the normality writer can avoid denying what the other will assert.
        vectors = embed(agenda, "next", 1.0) + embed(agenda.any(1, keepdims=True), "whole", 0.3)
        return Cues(vectors, agenda.any(-1).sum(-1))


def keep_to_agenda(logits: Float[Array, "*rows choices"], due: Bool[Array, "*rows"]) -> Float[Array, "*rows choices"]:
    """The planner chooses when to take up an item. It can neither stop before the last nor add one."""
    barred = jnp.where(due, STOP, ABNORMAL)[..., None]
    return jnp.where(jnp.arange(logits.shape[-1]) == barred, IMPOSSIBLE, logits)


def one_term_each(scores: Float[Array, "batch terms"], items: int) -> Bool[Array, "batch items terms"]:
    """The agenda of the terms that score above 0, the highest first."""
    rank = jnp.argsort(jnp.argsort(-scores, -1, stable=True), -1)
    return (rank[:, None] == jnp.arange(items)[:, None]) & (scores > 0)[:, None]
