"""A writer, of normal or of abnormal sentences (CMAS section 4.2.3)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models.layers import Lstm, LstmState, zero_state
from cmas_jax.models.search import IMPOSSIBLE
from cmas_jax.text.vocabulary import BOS, END, EOS, PAD


class Writer(nn.Module):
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
        first_input = self.resize(global_state) if self.resize else global_state
        return self.lstm(zero_state(len(global_state), self.size), first_input)

    def __call__(
        self, state: LstmState, word: Int[Array, " rows"], dropout: Array | float = 1.0
    ) -> tuple[LstmState, Float[Array, "rows vocabulary"]]:
        state = self.lstm(state, self.embed(word))  # eq. 10
        return state, self.output(state.hidden * dropout)  # eq. 11


def writable(
    logits: Float[Array, "rows vocabulary"], must_end: Bool[Array, " rows"]
) -> Float[Array, "rows vocabulary"]:
    """Leaves words and EOS, or EOS alone where a length limit is reached."""
    token = jnp.arange(logits.shape[-1])
    allowed = jnp.where(must_end[:, None], token == EOS, (token != PAD) & (token != BOS) & (token != END))
    return jnp.where(allowed, logits.astype(jnp.float32), IMPOSSIBLE)
