"""How reports lie in arrays: a section's flat tokens and its sentences, their length limits, and rows."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models.interface import ModelSpec
from cmas_jax.models.search import IMPOSSIBLE
from cmas_jax.text.vocabulary import BOS, END, EOS, PAD

T = TypeVar("T")


def sentence_ids(tokens: Int[Array, "*batch length"]) -> Int[Array, "*batch length"]:
    """Each token's sentence. Padding has the id that follows the last sentence."""
    ends = tokens == EOS
    return jnp.cumsum(ends, -1) - ends


def word_positions(tokens: Int[Array, "*batch length"]) -> Int[Array, "*batch length"]:
    """Each token's place in its sentence."""
    place = jnp.arange(tokens.shape[-1])
    next_start = jax.lax.cummax(jnp.where(tokens == EOS, place + 1, 0), axis=tokens.ndim - 1)
    return place - shift_right(next_start, 0)


def shift_right(values: Int[Array, "*batch length"], first: int) -> Int[Array, "*batch length"]:
    return jnp.concatenate([jnp.full_like(values[..., :1], first), values[..., :-1]], -1)


def sum_by_sentence(values: Float[Array, "*batch length"], tokens: Int[Array, "*batch length"], slots: int) -> Array:
    owner = sentence_ids(tokens)[..., None] == jnp.arange(slots)
    return jnp.where(owner, values[..., None], 0).sum(-2)


def to_grid(tokens: Int[Array, "batch length"], spec: ModelSpec) -> Int[Array, "batch sentences words+1"]:
    grid = jnp.full((len(tokens), spec.max_sentences, spec.max_words + 1), PAD, tokens.dtype)
    rows = jnp.arange(len(tokens))[:, None]
    return grid.at[rows, sentence_ids(tokens), word_positions(tokens)].set(tokens, mode="drop")


def from_grid(grid: Int[Array, "batch sentences words+1"], length: int) -> Int[Array, "batch length"]:
    flat = grid.reshape(len(grid), -1)
    place = jnp.where(flat != PAD, jnp.cumsum(flat != PAD, -1) - 1, length)
    tokens = jnp.full((len(grid), length), PAD, grid.dtype)
    return tokens.at[jnp.arange(len(grid))[:, None], place].set(flat, mode="drop")


def keep(values: Array, kept: Bool[Array, "... places"], size: int) -> Array:
    """The kept places, in order, then zeros. Places lie along the last axis of `kept`."""
    axis, extra = kept.ndim - 1, (1,) * (values.ndim - kept.ndim)
    order = jnp.argsort(~kept, -1, stable=True)[..., :size]
    return jnp.take_along_axis(
        jnp.where(kept.reshape(*kept.shape, *extra), values, 0), order.reshape(*order.shape, *extra), axis
    )


def must_end_sentence(word: Int[Array, "..."], place: Int[Array, "..."], spec: ModelSpec) -> Bool[Array, "..."]:
    """Where a length limit forces EOS. A forced choice is certain, so it is never scored."""
    return (word >= spec.max_words) | (place >= spec.max_tokens - 1)


def must_stop(sentences: Int[Array, "..."], place: Int[Array, "..."], spec: ModelSpec) -> Bool[Array, "..."]:
    """Where a length limit forces the section to end, between two sentences."""
    return (sentences >= spec.max_sentences) | (place >= spec.max_tokens)


def writable(logits: Float[Array, "*rows vocabulary"], must_end: Bool[Array, "*rows"]) -> Array:
    """Within a sentence, leaves words and EOS, or EOS alone where a length limit is reached."""
    token = jnp.arange(logits.shape[-1])
    allowed = jnp.where(must_end[..., None], token == EOS, (token != PAD) & (token != BOS) & (token != END))
    return jnp.where(allowed, logits.astype(jnp.float32), IMPOSSIBLE)


def where_rows(rows: Bool[Array, " rows"], new: T, old: T) -> T:
    """Of two trees of arrays, these rows from the first and the rest from the second."""
    return jax.tree.map(lambda one, other: jnp.where(jnp.expand_dims(rows, range(1, one.ndim)), one, other), new, old)


def repeat_rows(tree: T, times: int) -> T:
    return jax.tree.map(lambda leaf: jnp.repeat(leaf, times, 0), tree)


def merge_candidates(tree: T) -> T:
    """[batch, candidates, ...] to [batch * candidates, ...]."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def split_candidates(tree: T, candidates: int) -> T:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, candidates, *leaf.shape[1:]), tree)
