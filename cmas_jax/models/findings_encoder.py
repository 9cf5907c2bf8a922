"""Turns Findings, generated or typed, into what the Impression module attends over (CMAS eq. 21)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models import layout, scheduled
from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.layers import Lstm, LstmState, zero_state
from cmas_jax.models.steps import Part, Step
from cmas_jax.text.vocabulary import EOS, PAD


class FindingsEncoder(nn.Module):
    """One vector for each sentence: an LSTM's state once it has read that sentence alone."""

    vocabulary: int
    embedding_size: int
    hidden_size: int
    max_sentences: int
    dtype: Any = jnp.float32
    fast: bool = True

    def setup(self) -> None:
        self.embed = nn.Embed(self.vocabulary, self.embedding_size, embedding_init=nn.initializers.normal(1.0))
        self.lstm = Lstm(self.hidden_size, self.dtype)

    def read(self, state: LstmState, word: Int[Array, " rows"]) -> LstmState:
        return self.lstm(state, self.embed(word))

    def __call__(
        self, tokens: Int[Array, "batch length"]
    ) -> tuple[Float[Array, "batch sentences hidden"], Bool[Array, "batch sentences"]]:
        ends = (tokens == EOS)[:, None] & (
            layout.sentence_ids(tokens)[:, None] == jnp.arange(self.max_sentences)[:, None]
        )
        last = jnp.take_along_axis(self._after_each_word(tokens), ends.argmax(-1)[..., None], 1)
        return jnp.where(ends.any(-1, keepdims=True), last, 0), ends.any(-1)

    def _after_each_word(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length hidden"]:
        start = zero_state(len(tokens), self.hidden_size)
        if self.fast and not (self.is_initializing() or on_accelerator()):
            step = Step(Part.of(self), "read", self.dtype, start, tokens[:, 0])
            if step.is_row_wise:
                return self._skipping_padding(step, tokens)

        def read(module: "FindingsEncoder", state: LstmState, word: Array) -> tuple[LstmState, Array]:
            state = module.read(state, word)
            return layout.where_rows(word == EOS, jax.tree.map(jnp.zeros_like, state), state), state.hidden

        scan = nn.scan(read, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1)
        return scan(self, start, tokens)[1]

    def _skipping_padding(self, step: Step, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length hidden"]:
        words, position = tokens.ravel(), layout.word_positions(tokens).ravel()
        width = scheduled.widths(8 * len(tokens))  # a row has several sentences, which are read at once
        before = jnp.where(position == 0, tokens.size, jnp.arange(tokens.size) - 1)  # the last row stays zeros
        memories, fillings, reading = scheduled.word_stages(
            "encoder", step, Part.of(self).params, ("states", before), words, words != PAD, width, 0, position
        )
        memories["states"] = scheduled.blank_memory(tokens.size + 1, step.result)
        program = scheduled.Program(memories, ("states",), tuple(fillings), (reading,), levels=tokens.shape[1])
        states = scheduled.run(program, width.bulk, self.dtype)["states"][:-1]
        return scheduled.unpack(states, step.result).hidden.reshape(*tokens.shape, -1)
