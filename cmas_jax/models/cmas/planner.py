"""The planner (CMAS section 4.2.2)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float


class Planner(nn.Module):
    """Logits for STOP, then for each writer (eq. 8-9)."""

    size: int
    writers: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, global_state: Float[Array, "rows hidden"]) -> Float[Array, "rows choices"]:
        hidden = jnp.tanh(nn.Dense(self.size, dtype=self.dtype, name="first")(global_state))
        hidden = jnp.tanh(nn.Dense(self.size, dtype=self.dtype, name="second")(hidden))
        return nn.Dense(1 + self.writers, dtype=self.dtype, name="choice")(hidden)
