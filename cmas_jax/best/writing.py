"""CMAS's decoding, in which a writer may only choose a word that continues one of the sentences open to it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.best.agenda import keep_to_agenda
from cmas_jax.best.agents import GuidedAgents
from cmas_jax.best.wording import Wording
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.cmas.network import Scene, Written
from cmas_jax.models.cmas.plain import each_row
from cmas_jax.models.cmas.writer import writable
from cmas_jax.models.layers import LstmState
from cmas_jax.models.search import IMPOSSIBLE, choose, hypotheses, search_with_state
from cmas_jax.text.encoding import ABNORMAL, NORMAL, STOP
from cmas_jax.text.vocabulary import BOS, EOS, PAD


class _Pen(NamedTuple):
    state: LstmState
    open: Bool[Array, "rows sentences"]  # those that begin with the words so far
    shortfall: Float[Array, " rows"]  # the log of the probability that the writer gave to the words that were open


def _write_one(
    agents: GuidedAgents,
    writer: int,
    primer: Array,
    sentences: Int[Array, "rows sentences words"],
    allowed: Bool[Array, "rows sentences"],
    draws: Array,
    options: DecodeConfig,
) -> tuple[Int[Array, "rows words"], Float[Array, " rows"], Float[Array, "rows hidden"]]:
    """The words, the free writer's log-probability of them, and its last state. A row with none allowed gets zeros."""
    by_word = jnp.moveaxis(jnp.repeat(sentences, hypotheses(options), 0) if len(sentences) > 1 else sentences, -1, 0)

    def step(pen: _Pen, previous: Array, word: Array) -> tuple[_Pen, Array]:
        ended, rows = (previous == EOS) | (previous == PAD), jnp.arange(len(previous))[:, None]
        state, logits = agents.write(writer, pen.state, previous)
        logits = writable(logits, jnp.broadcast_to(word >= agents.spec.max_words, ended.shape))
        still = pen.open & ((previous == BOS)[:, None] | (by_word[word - 1] == previous[:, None]))
        continues = jnp.zeros(logits.shape, bool).at[rows, jnp.where(still, by_word[word], PAD)].set(True)
        narrowed = jnp.where(continues, logits, IMPOSSIBLE)
        shortfall = pen.shortfall + jax.nn.logsumexp(narrowed, -1) - jax.nn.logsumexp(logits, -1)
        state = jax.tree.map(lambda old, new: jnp.where(ended[:, None], old, new), pen.state, state)
        return _Pen(state, still, jnp.where(ended, pen.shortfall, shortfall)), narrowed

    idle, start = ~allowed.any(-1), _Pen(agents.prime(writer, primer), allowed, jnp.zeros(len(primer)))
    found, pen = search_with_state(step, start, draws, options, EOS, idle)
    log_prob = jnp.where(idle, 0, found.log_probs.sum(-1) + pen.shortfall)
    return found.tokens, log_prob, jnp.where(idle[:, None], 0, pen.state.hidden)


def write(
    agents: GuidedAgents,
    scene: Scene,
    wording: Wording,
    items: Int[Array, "rows items wordings words"],
    barred: Bool[Array, "rows normal"],
    uniforms: Float[Array, "rows draws"],
    live: Bool[Array, " rows"],
    options: DecodeConfig,
) -> Written:
    """Each of a row's `items` gets one sentence. Normal sentences take the room that those leave."""
    spec, rows, every = agents.spec, len(uniforms), jnp.arange(len(uniforms))
    memories, state = each_row(scene, rows)
    room, lengths = (items != PAD).sum(-1).max(-1), (wording.normal != PAD).sum(-1)

    def sentence(carry: tuple[Any, ...], n: Array) -> tuple[tuple[Any, ...], tuple[Array, Array]]:
        state, local, place, choices, barred, live = carry
        live &= ~layout.must_stop(n, place, spec)
        said = (choices == ABNORMAL).sum(-1)
        kept = jnp.where(jnp.arange(room.shape[1]) >= said[:, None], room, 0)
        fits = (place + kept.sum(-1))[:, None] + lengths <= spec.max_tokens
        normal = ~barred & fits & (lengths > 0) & (n + (kept > 0).sum(-1) < spec.max_sentences)[:, None]
        cue, due = agents.cues.after(said)
        if spec.section == "impression":  # it says once, and last, that all else is well
            normal &= ~(due | (choices == NORMAL).any(-1))[:, None]
        state, _ = agents.advance(memories, state, local)
        logits = keep_to_agenda(agents.plan(state.hidden + cue), due)
        can_stop = (n > 0) | ~normal.any(-1)
        narrowed = logits.at[:, STOP].add(jnp.where(can_stop, -options.report_end_penalty, IMPOSSIBLE))
        narrowed = narrowed.at[:, NORMAL].add(jnp.where(normal.any(-1), 0, IMPOSSIBLE))
        choice = jnp.where(live, choose(narrowed, uniforms[:, spec.max_tokens + n], options)[0], STOP)
        planned = jnp.where(live, jax.nn.log_softmax(logits)[every, choice], 0)
        draws = jnp.take_along_axis(uniforms, place[:, None] + jnp.arange(items.shape[-1]), 1, mode="clip")
        wordings = items.at[every, said].get(mode="clip")
        books: dict[int, tuple[Any, Array]] = {
            NORMAL: (wording.normal[None], normal),
            ABNORMAL: (wordings, wordings[..., 0] != PAD),
        }
        written = [
            _write_one(agents, who - 1, state.hidden + cue, book, allowed & (choice == who)[:, None], draws, options)
            for who, (book, allowed) in books.items()
        ]
        words, log_prob, local = map(jnp.add, *written)
        barred |= (wording.normal == words[:, None]).all(-1) @ wording.overlaps
        carry = state, local, place + (words != PAD).sum(-1), choices.at[:, n].set(choice), barred, choice != STOP
        return carry, (words, planned + log_prob)

    def unless_finished(carry: tuple[Any, ...], n: Array) -> tuple[tuple[Any, ...], tuple[Array, Array]]:
        nothing = jnp.zeros((rows, items.shape[-1]), jnp.int32), jnp.zeros(rows)
        return jax.lax.cond(carry[-1].any(), sentence, lambda carry, _: (carry, nothing), carry, n)

    unchosen = jnp.zeros((rows, spec.max_sentences), jnp.int32)
    start = (state, jnp.zeros_like(state.hidden), jnp.zeros(rows, jnp.int32), unchosen, barred, live)
    (*_, choices, _, _), (grid, log_probs) = jax.lax.scan(unless_finished, start, jnp.arange(spec.max_sentences))
    tokens = layout.from_grid(grid.swapaxes(0, 1), spec.max_tokens)
    return Written(tokens, choices, jnp.pad(log_probs.T, ((0, 0), (0, 1))), jnp.zeros((rows, 0, 0)))
