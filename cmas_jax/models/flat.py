"""For models that write a section as one sequence: its tokens, then END."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.interface import NO_WRITER, ModelSpec, Reports
from cmas_jax.models.search import IMPOSSIBLE, Step, search
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import BOS, END, EOS, PAD


def teacher_forcing(tokens: Int[Array, "*rows length"]) -> tuple[Array, Array]:
    """What the decoder reads and what it should write, both one longer than `tokens`."""
    padded = jnp.concatenate([tokens, jnp.full_like(tokens[..., :1], PAD)], -1)
    is_end = jnp.arange(padded.shape[-1]) == (tokens != PAD).sum(-1, keepdims=True)
    return layout.shift_right(padded, BOS), jnp.where(is_end, END, padded)


def constrain(logits: Array, word: Array, sentences: Array, place: Array, spec: ModelSpec) -> Array:
    """Keeps a sequence well formed and within the length limits, in training and decoding alike."""
    token = jnp.arange(logits.shape[-1])
    between = (word == 0)[..., None]
    allowed = (token != PAD) & (token != BOS) & ((token != END) | between)
    ending = layout.must_end_sentence(word, place, spec)[..., None]
    allowed = jnp.where(ending, (token == EOS) | ((token == END) & between), allowed)
    allowed = jnp.where(layout.must_stop(sentences, place, spec)[..., None], token == END, allowed)
    return jnp.where(allowed, logits.astype(jnp.float32), IMPOSSIBLE)


def decode(
    step: Step,
    state: Any,
    uniforms: Float[Array, "rows max_tokens+1"],
    options: DecodeConfig,
    spec: ModelSpec,
    done: Bool[Array, " rows"],
) -> tuple[Reports, Float[Array, "rows sentences+1"]]:
    """Each row's report, and the log-probability of each of its sentences."""

    def constrained(carry: Any, previous: Array, place: Array) -> tuple[Any, Array]:
        state, word, sentences = carry
        word = jnp.where((previous == EOS) | (previous == BOS), 0, word + 1)
        sentences += previous == EOS
        state, logits = step(state, previous, place)
        logits -= options.report_end_penalty * (jnp.arange(logits.shape[-1]) == END)
        return (state, word, sentences), constrain(logits, word, sentences, place, spec)

    zeros = jnp.zeros(len(uniforms), jnp.int32)
    found = search(constrained, (state, zeros, zeros), uniforms, options, END, done)
    tokens = jnp.where(found.tokens == END, PAD, found.tokens)[:, :-1]
    written = jnp.arange(spec.max_sentences) < (tokens == EOS).sum(-1, keepdims=True)
    log_probs = layout.sum_by_sentence(found.log_probs, found.tokens, spec.max_sentences + 1)
    return Reports(tokens, jnp.where(written, NO_WRITER, STOP)), log_probs
