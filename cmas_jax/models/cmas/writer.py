"""A writer, of normal or of abnormal sentences (CMAS section 4.2.3)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cmas_jax.models.layers import Lstm, LstmState


class Writer(nn.Module):
    """Its state may be any tree of arrays that has a `hidden`. The last `hidden` of a sentence is the local state."""

    vocabulary: int
    embedding_size: int
    size: int
    dtype: Any = jnp.float32

    def setup(self) -> None:
        self.embed = nn.Embed(self.vocabulary, self.embedding_size, embedding_init=nn.initializers.normal(1.0))
        self.lstm = Lstm(self.size, self.dtype)
        self.output = nn.Dense(self.vocabulary, dtype=self.dtype)
        # The global state is the LSTM's first input, so it must be as wide as a word.
        self.resize = nn.Dense(self.embedding_size, dtype=self.dtype) if self.embedding_size != self.size else None

    def prime(self, global_state: Float[Array, "rows hidden"]) -> LstmState:
        """Refreshes the writer's memory, before it reads BOS."""
        return self.lstm(None, self.resize(global_state) if self.resize else global_state)

    def __call__(self, state: LstmState, word: Int[Array, " rows"]) -> LstmState:
        return self.lstm(state, self.embed(word))  # eq. 10

    def logits(self, state: LstmState, dropout: Float[Array, "rows hidden"]) -> Float[Array, "rows vocabulary"]:
        """Of the next word. `dropout` is a mask, which is all ones but in imitation."""
        return self.output(state.hidden * dropout)  # eq. 11
