"""Turns Findings, generated or typed, into what the Impression module attends over (CMAS eq. 21)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models import layout
from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.layers import Lstm, LstmState, zero_state
from cmas_jax.models.scheduled.lstm import gates_stage, word_step
from cmas_jax.models.scheduled.program import Program, Stage, widths
from cmas_jax.models.scheduled.run import run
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

    def __call__(
        self, tokens: Int[Array, "batch length"]
    ) -> tuple[Float[Array, "batch sentences hidden"], Bool[Array, "batch sentences"]]:
        scheduled = self.fast and not (self.is_initializing() or on_accelerator())
        states = self._live_words(tokens) if scheduled else self._every_word(tokens)
        ends = (tokens == EOS)[:, None] & (
            layout.sentence_ids(tokens)[:, None] == jnp.arange(self.max_sentences)[:, None]
        )
        last = jnp.take_along_axis(states, ends.argmax(-1)[..., None], 1)[..., : self.hidden_size]
        return jnp.where(ends.any(-1, keepdims=True), last, 0), ends.any(-1)

    def _every_word(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length hidden"]:
        def read(module: "FindingsEncoder", state: LstmState, word: Array) -> tuple[LstmState, Array]:
            state = module.lstm(state, module.embed(word))
            return LstmState(*(jnp.where(word[:, None] == EOS, 0, part) for part in state)), state.hidden

        scan = nn.scan(read, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1)
        return scan(self, zero_state(len(tokens), self.hidden_size), tokens)[1]

    def _live_words(self, tokens: Int[Array, "batch length"]) -> Float[Array, "batch length 2*hidden"]:
        lstm, words, nodes = self.variables["params"]["lstm"], tokens.ravel(), jnp.arange(tokens.size)
        position, live, width = layout.word_positions(tokens).ravel(), words != PAD, widths(8 * len(tokens))
        reading = Stage(
            word_step,
            {"recurrent": lstm["recurrent"]},
            {"state": ("states", jnp.where(position == 0, tokens.size, nodes - 1)), "gates": ("gates", words)},
            ("states", nodes),
            live,
            width.step,
            tape="words",
            level=position,
        )
        program = Program(
            memories={
                "embedding": self.embed.embedding,
                "gates": jnp.zeros((self.vocabulary, 4 * self.hidden_size)),
                "states": jnp.zeros((tokens.size + 1, 2 * self.hidden_size)),  # the last row starts each sentence
            },
            results=("states",),
            before=(gates_stage("embedding", "gates", lstm["input"], self.vocabulary, words, live, width.bulk),),
            each_round=(reading,),
            levels=tokens.shape[1],
        )
        return run(program, width.bulk, self.dtype)["states"][:-1].reshape(*tokens.shape, -1)
