"""The word LSTM of the hierarchical baselines: it writes one sentence from one topic."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.baselines.baseline import embedding
from cmas_jax.models.baselines.teacher import follow
from cmas_jax.models.interface import ModelSpec
from cmas_jax.models.layers import Lstm, LstmState, dropout_mask, zero_state
from cmas_jax.models.search import IMPOSSIBLE, Found, search
from cmas_jax.text.vocabulary import BOS, END, EOS, PAD


class WordDecoder(nn.Module):
    spec: ModelSpec

    def setup(self) -> None:
        self.embedding = embedding(self.spec.vocabulary, self.spec)
        self.lstm = Lstm(self.spec.config.hidden_size, self.spec.compute_dtype)
        self.output = nn.Dense(self.spec.vocabulary, dtype=self.spec.compute_dtype)

    def read(self, previous: Int[Array, "*rows"], topic: Float[Array, "*rows hidden"]) -> Array:
        return jnp.concatenate([self.embedding(previous), topic], -1)

    def logits(self, hidden: Array, word: Array, place: Array) -> Array:
        token = jnp.arange(self.spec.vocabulary)
        ending = layout.must_end_sentence(word, place, self.spec)[..., None]
        allowed = jnp.where(ending, token == EOS, (token != PAD) & (token != BOS) & (token != END))
        return jnp.where(allowed, self.output(hidden).astype(jnp.float32), IMPOSSIBLE)

    def __call__(
        self, carry: tuple[LstmState, Array, Array], previous: Int[Array, " rows"], word: Int[Array, ""]
    ) -> tuple[Any, Array]:
        """A step of search. The carry is the state, the topic and the sentence's place in the section."""
        state, topic, start = carry
        state = self.lstm(state, self.read(previous, topic))
        return (state, topic, start), self.logits(state.hidden, word, start + word)


def write_sentence(
    spec: ModelSpec,
    params: Any,
    topic: Float[Array, "rows hidden"],
    start: Int[Array, " rows"],
    uniforms: Float[Array, "rows words+1"],
    options: DecodeConfig,
    silent: Bool[Array, " rows"],
) -> Found:
    step: Any = partial(WordDecoder(spec).apply, {"params": params})
    return search(step, (zero_state(*topic.shape), topic, start), uniforms, options, EOS, silent)


def word_log_probs(
    spec: ModelSpec,
    params: Any,
    topics: Float[Array, "rows sentences hidden"],
    tokens: Int[Array, "rows length"],
    keys: Array | None,
) -> Float[Array, "rows length"]:
    """Runs along the section and starts afresh at each sentence, so that no sentence is padded."""
    apply: Any = partial(WordDecoder(spec).apply, {"params": params})
    kept = dropout_mask(keys, spec.config.dropout, (spec.config.hidden_size,))

    def step(state: LstmState, fed: tuple[Array, Array]) -> tuple[LstmState, Array, None]:
        seen, is_first = fed
        state = LstmState(*(jnp.where(is_first[:, None], 0, part) for part in state))
        state = apply(method=lambda decoder: decoder.lstm(state, seen))
        return state, state.hidden, None

    def logits(hidden: Array, word: Array, sentence: Array, place: Array) -> Array:
        return apply(hidden if kept is None else hidden * kept, word, place, method="logits")

    is_first = layout.word_positions(tokens) == 0
    topic = jnp.take_along_axis(topics, layout.sentence_ids(tokens)[..., None], 1, mode="clip")
    seen = apply(jnp.where(is_first, BOS, layout.shift_right(tokens, BOS)), topic, method="read")
    return follow(step, logits, zero_state(len(tokens), spec.config.hidden_size), (seen, is_first), tokens)[0]
