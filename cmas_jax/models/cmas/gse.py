"""The global state encoder, which all three agents share (CMAS section 4.2.1)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cmas_jax.models.layers import Attention, Lstm, LstmState, Memory, masked_mean


class GlobalStateEncoder(nn.Module):
    """Its state may be any tree of arrays that has a `hidden`, which is what the planner and the writers read."""

    size: int
    sources: tuple[str, ...]  # some of "image", "findings" and "indication", in that order
    dtype: Any = jnp.float32
    attention_class: type[Attention] = Attention

    def setup(self) -> None:
        self.attention = {source: self.attention_class(self.size, self.dtype) for source in self.sources}
        self.initial = nn.Dense(2 * self.size, dtype=self.dtype)
        self.context = nn.Dense(self.size, dtype=self.dtype)
        self.lstm = Lstm(self.size, self.dtype)

    def begin(self, sources: dict[str, tuple[Array, Array]]) -> tuple[dict[str, Memory], LstmState]:
        """What attention will read, and the first state (eq. 6-7), from each source's vectors and mask."""
        memories = {source: self.attention[source].remember(*sources[source]) for source in self.sources}
        state = jnp.tanh(self.initial(masked_mean(*sources[self.sources[0]])).astype(jnp.float32))
        return memories, LstmState(*jnp.split(state, 2, -1))

    def __call__(
        self, memories: dict[str, Memory], state: LstmState, local: Float[Array, "rows hidden"]
    ) -> tuple[LstmState, Float[Array, "rows positions"]]:
        """The next global state, and the attention over the first source. `local` is the last writer's state."""
        query = jnp.concatenate([local, state.hidden], -1)
        attended, weights = zip(*(self.attention[s](memories[s], query) for s in self.sources), strict=True)  # eq. 2-4
        context = jnp.tanh(self.context(jnp.concatenate([*attended, local], -1)))  # eq. 5, and eq. 21 with Findings
        return self.lstm(state, context), weights[0]  # eq. 1
