"""Greedy, sampled and beam decoding. Search sees a step function, never a model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.backend import WORDS_IN_A_PASS, on_accelerator
from cmas_jax.text.vocabulary import BOS, EOS, PAD, UNK

IMPOSSIBLE = -1e9  # finite, so that masked rows and gradients never hold NaN
_BLOCK = 32

# (state, previous tokens, position) -> (state, logits). Every leaf of the state has the rows as its first axis.
Step = Callable[[Any, Int[Array, " rows"], Int[Array, ""]], tuple[Any, Float[Array, "rows vocabulary"]]]


class Found(NamedTuple):
    tokens: Int[Array, "rows length"]  # the end token included, then PAD
    log_probs: Float[Array, "rows length"]


def hypotheses(options: DecodeConfig) -> int:
    """How many neighbouring rows of the step function belong to one row of the search."""
    return options.beam_size if options.method == "beam" else 1


def draw_uniforms(keys: Key[Array, " batch"], copies: int, shape: tuple[int, ...]) -> Float[Array, "batch*copies ..."]:
    """All the randomness that decoding needs, so that a row's report does not depend on its neighbours."""
    return jax.vmap(lambda key: jax.random.uniform(key, (copies, *shape)))(keys).reshape(-1, *shape)


def penalised(logits: Float[Array, "... vocabulary"], options: DecodeConfig) -> Float[Array, "... vocabulary"]:
    token = jnp.arange(logits.shape[-1])
    logits = logits - options.sentence_end_penalty * (token == EOS)
    # Half as low as the impossible, so that it still beats them where nothing else is allowed.
    return logits + jnp.where(token == UNK, IMPOSSIBLE / 2, 0) if options.clean != "off" else logits


def choose(
    logits: Float[Array, "rows choices"], uniform: Float[Array, " rows"], options: DecodeConfig
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """A choice for each row, and its log-probability at temperature 1."""
    log_probs = jax.nn.log_softmax(logits.astype(jnp.float32))
    if options.method == "sample":
        choice = _invert(
            jnp.exp(log_probs) if options.temperature == 1 else jax.nn.softmax(log_probs / options.temperature), uniform
        )
    else:
        choice = jnp.argmax(log_probs, -1)
    return choice.astype(jnp.int32), jnp.take_along_axis(log_probs, choice[:, None], -1)[:, 0]


def _invert(mass: Float[Array, "rows choices"], uniform: Float[Array, " rows"]) -> Int[Array, " rows"]:
    """Samples with one random number a row, where Gumbel noise needs one a word.

    It finds a block and then a place in it, as a cumulative sum over a whole vocabulary is slow.
    """

    def locate(mass: Array, uniform: Array) -> tuple[Array, Array]:
        """The index that holds `uniform`, and how far into it that lies."""
        below = jnp.cumsum(mass, -1)
        target = jnp.clip(uniform, 0, 1 - 1e-6)[:, None] * below[:, -1:]
        passed = below <= target
        index = passed.sum(-1, keepdims=True)
        start = jnp.where(passed, mass, 0).sum(-1, keepdims=True)
        return index[:, 0], ((target - start) / jnp.maximum(jnp.take_along_axis(mass, index, -1), 1e-30))[:, 0]

    blocks = jnp.pad(mass, ((0, 0), (0, -mass.shape[1] % _BLOCK))).reshape(len(mass), -1, _BLOCK)
    block, within = locate(blocks.sum(-1), uniform)
    return block * _BLOCK + locate(blocks[jnp.arange(len(mass)), block], within)[0]


def search(
    step: Step,
    state: Any,
    uniforms: Float[Array, "rows length"],
    options: DecodeConfig,
    end: int,
    done: Bool[Array, " rows"],
) -> Found:
    """Decodes from BOS until every row has written `end`. Rows that are `done` write nothing.

    Under beam search, `step` sees each row `hypotheses(options)` times over: the state is repeated here, and
    whatever `step` closes over must be repeated, or broadcast, by the caller.
    """
    return search_with_state(step, state, uniforms, options, end, done)[0]


def search_with_state(
    step: Step, state: Any, uniforms: Array, options: DecodeConfig, end: int, done: Array
) -> tuple[Found, Any]:
    """With each row's last state. `step` goes on being called for a row that has ended, until all have."""
    width = hypotheses(options)
    rows, length = uniforms.shape

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        position, state, previous, found, done = carry
        state, logits = step(state, previous, position)
        logits = penalised(logits.astype(jnp.float32), options)
        if width == 1:
            token, log_prob = choose(logits, uniforms[:, position], options)
        else:
            parent, token, log_prob = extend_beams(logits, found, done, position, width)
            state, found, done = jax.tree.map(lambda leaf: leaf[parent], (state, found, done))
        token = jnp.where(done, PAD, token)
        found = Found(
            found.tokens.at[:, position].set(token), found.log_probs.at[:, position].set(jnp.where(done, 0, log_prob))
        )
        return position + 1, state, token, found, done | (token == end)

    def one_pass(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        if not on_accelerator():
            return advance(carry)
        # A pass may run past the last position, where every row counts as done.
        return jax.lax.fori_loop(0, WORDS_IN_A_PASS, lambda _, c: advance((*c[:-1], c[-1] | (c[0] >= length))), carry)

    state, done = jax.tree.map(lambda leaf: jnp.repeat(leaf, width, 0), (state, done))
    empty = Found(jnp.full((rows * width, length), PAD, jnp.int32), jnp.zeros((rows * width, length)))
    start = (jnp.int32(0), state, jnp.full(rows * width, BOS, jnp.int32), empty, done)
    _, state, _, found, _ = jax.lax.while_loop(lambda carry: (carry[0] < length) & ~carry[-1].all(), one_pass, start)
    best = best_beams(found, width)
    return jax.tree.map(lambda leaf: leaf[best], (found, state))


def best_beams(found: Found, width: int) -> Int[Array, " rows"]:
    """By the mean log-probability and not the sum, which would always favour the shortest text."""
    mean = found.log_probs.sum(-1) / jnp.maximum((found.tokens != PAD).sum(-1), 1)
    return jnp.arange(0, len(mean), width) + mean.reshape(-1, width).argmax(-1)


def extend_beams(logits: Array, found: Found, done: Array, position: Array, width: int) -> tuple[Array, Array, Array]:
    """The parent, token and log-probability of each row's `width` likeliest continuations."""
    size = logits.shape[-1]
    carried_over = jnp.where(jnp.arange(size) == PAD, 0, IMPOSSIBLE)
    log_probs = jnp.where(done[:, None], carried_over, jax.nn.log_softmax(logits))
    is_copy = (position == 0) & (jnp.arange(len(logits)) % width > 0)
    totals = jnp.where(is_copy, 2 * IMPOSSIBLE, found.log_probs.sum(-1))[:, None] + log_probs
    _, kept = jax.lax.top_k(totals.reshape(-1, width * size), width)
    parent = (kept // size + width * jnp.arange(len(kept))[:, None]).reshape(-1)
    token = (kept % size).reshape(-1)
    return parent, token, log_probs[parent, token]
