"""`search.search` with a beam, for one writer's sentences, stepping only the rows that are still searching."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.cmas.writer import writable
from cmas_jax.models.interface import ModelSpec
from cmas_jax.models.scheduled.lstm import hidden_of, word_step
from cmas_jax.models.scheduled.program import Dense
from cmas_jax.models.scheduled.queue import while_pending
from cmas_jax.models.search import Found, best_beams, extend_beams, penalised
from cmas_jax.text.vocabulary import BOS, EOS, PAD


class _Beams(NamedTuple):
    """Every part is [rows, hypotheses, ...]."""

    state: Array
    previous: Array
    word: Array  # its place in the sentence
    done: Array
    found: Found


def _flat(beams: _Beams) -> _Beams:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), beams)


def search_sentences(
    dense: Dense,
    table: Float[Array, "vocabulary 4*hidden"],
    primed: Float[Array, "rows 2*hidden"],
    place: Int[Array, " rows"],
    writing: Bool[Array, " rows"],
    width: int,
    options: DecodeConfig,
    spec: ModelSpec,
) -> tuple[Found, Float[Array, "rows 2*hidden"]]:
    """The sentence of each `writing` row, which starts at `place` in its section, and the state that it ends in."""
    size = options.beam_size

    def next_word(rows: Array, written: Array, beams: _Beams) -> tuple[Array, _Beams]:
        state, previous, word, done, found = _flat(jax.tree.map(lambda leaf: leaf[rows], beams))
        stepped = word_step(dense, {"gates": table[previous], "state": state})
        must_end = layout.must_end_sentence(word, jnp.repeat(place[rows], size) + word, spec)
        logits = penalised(writable(dense("output", hidden_of(stepped)), must_end), options)
        parent, token, log_prob = extend_beams(logits, found, done, word, size)
        state, done = jnp.where(done[:, None], state, stepped)[parent], done[parent]
        here = (jnp.arange(spec.max_words + 1) == word[:, None]) & ~done[:, None]
        found = Found(
            jnp.where(here, token[:, None], found.tokens[parent]),
            jnp.where(here, log_prob[:, None], found.log_probs[parent]),
        )
        after = _Beams(state, token, word + 1, done | (token == EOS), found)
        after = jax.tree.map(lambda leaf: leaf.reshape(len(rows), size, *leaf.shape[1:]), after)
        more = ~after.done.all(-1) & (after.word[:, 0] <= spec.max_words)
        return more, jax.tree.map(lambda whole, part: whole.at[written].set(part, mode="drop"), beams, after)

    shape = (len(writing), size)
    blank = jnp.zeros((*shape, spec.max_words + 1))
    start = _Beams(
        jnp.repeat(primed[:, None], size, 1),
        jnp.full(shape, BOS, jnp.int32),
        jnp.zeros(shape, jnp.int32),
        jnp.zeros(shape, bool),
        Found(jnp.full(blank.shape, PAD, jnp.int32), blank),
    )
    ended = _flat(while_pending(writing, max(width // size, 1), next_word, start)[1])
    best = best_beams(ended.found, size)
    return jax.tree.map(lambda leaf: leaf[best], (ended.found, ended.state))
