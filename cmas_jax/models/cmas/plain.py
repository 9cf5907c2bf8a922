"""CMAS as the paper states it: every row, both writers, every word. The fast path is tested against this."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.cmas.network import Agents, Scene, Written
from cmas_jax.models.cmas.writer import writable
from cmas_jax.models.layers import LstmState
from cmas_jax.models.search import hypotheses, search
from cmas_jax.text.vocabulary import BOS, EOS, PAD


def each_row(scene: Scene, rows: int) -> Scene:
    """Gives each of a study's candidates a copy of it."""
    return jax.tree.map(lambda leaf: jnp.repeat(leaf, rows // len(leaf), 0), scene)


def _read_sentence(
    agents: Agents, global_state: Array, choice: Array, sentence: Array, place: Array, dropout: Array | float = 1.0
) -> tuple[Float[Array, "rows hidden"], Float[Array, " rows"]]:
    """The chosen writer's last state and the log-probability of the words, which start at `place` in the section."""
    local, log_prob = jnp.zeros_like(global_state), jnp.zeros(len(sentence))
    for writer in agents.writers:

        def read(
            state: LstmState, step: tuple[Array, ...], writer: int = writer
        ) -> tuple[LstmState, tuple[Array, Array]]:
            word, previous, target = step
            state, logits = agents.write(writer, state, previous, dropout)
            log_probs = jax.nn.log_softmax(writable(logits, layout.must_end_sentence(word, place + word, agents.spec)))
            return state, (state.hidden, jnp.take_along_axis(log_probs, target[:, None], 1)[:, 0])

        steps = (jnp.arange(sentence.shape[1]), layout.shift_right(sentence, BOS).T, sentence.T)
        hidden, log_probs = jax.lax.scan(read, agents.prime(writer, global_state), steps)[1]
        own = jnp.where(choice == 1 + writer, sentence.T, PAD)
        local += jnp.where(own[..., None] == EOS, hidden, 0).sum(0)
        log_prob += jnp.where(own != PAD, log_probs, 0).sum(0)
    return local, log_prob


def follow(
    agents: Agents,
    scene: Scene,
    tokens: Int[Array, "rows length"],
    choices: Int[Array, "rows sentences"],
    dropout: Array | None,
    cues: Float[Array, "rows sentences hidden"] | None,
) -> tuple[Float[Array, "rows sentences hidden"], Float[Array, "rows sentences"]]:
    """Teacher forcing: the global state before each sentence, and the log-probability of its words."""
    memories, state = each_row(scene, len(tokens))
    mask = 1.0 if dropout is None else dropout

    def sentence(carry: tuple[Any, ...], step: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Array, Array]]:
        (state, local, place), (choice, words, cue) = carry, step
        state, _ = agents.advance(memories, state, local)
        primer = state.hidden if cue is None else state.hidden + cue
        local, log_prob = _read_sentence(agents, primer, choice, words, place, mask)
        return (state, local, place + (words != PAD).sum(-1)), (state.hidden, log_prob)

    start = (state, jnp.zeros_like(state.hidden), jnp.zeros(len(tokens), jnp.int32))
    steps = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), (choices, layout.to_grid(tokens, agents.spec), cues))
    global_states, log_probs = jax.lax.scan(sentence, start, steps)[1]
    return global_states.swapaxes(0, 1), log_probs.T


def write(
    agents: Agents,
    scene: Scene,
    uniforms: Float[Array, "rows draws"],
    live: Array,
    options: DecodeConfig,
) -> Written:
    """Beam search finds each sentence; the planner takes its likeliest choice."""
    spec, rows = agents.spec, len(uniforms)
    memories, state = each_row(scene, rows)

    def sentence(carry: tuple[Any, ...], n: Array) -> tuple[tuple[Any, ...], tuple[Array, ...]]:
        state, local, place, choices, live = carry
        live &= ~layout.must_stop(n, place, spec)
        state, attention = agents.advance(memories, state, local)
        choice, planned, primer = agents.decide(state.hidden, choices, uniforms[:, spec.max_tokens + n], options)
        choice, planned = jnp.where(live, choice, 0), jnp.where(live, planned, 0)
        draws = jnp.take_along_axis(uniforms, place[:, None] + jnp.arange(spec.max_words + 1), 1, mode="clip")
        words, log_prob = jnp.full(draws.shape, PAD), planned
        for writer in agents.writers:

            def step(state: LstmState, previous: Array, word: Array, writer: int = writer) -> tuple[LstmState, Array]:
                state, logits = agents.write(writer, state, previous)
                must_end = layout.must_end_sentence(word, place + word, spec)
                return state, writable(logits, jnp.repeat(must_end, hypotheses(options)))

            found = search(step, agents.prime(writer, primer), draws, options, EOS, choice != 1 + writer)
            words = jnp.where(choice[:, None] == 1 + writer, found.tokens, words)
            log_prob += found.log_probs.sum(-1)
        local, _ = _read_sentence(agents, primer, choice, words, place)
        place, choices = place + (words != PAD).sum(-1), choices.at[:, n].set(choice)
        return (state, local, place, choices, choice > 0), (words, log_prob, attention)

    def unless_finished(carry: tuple[Any, ...], n: Array) -> tuple[tuple[Any, ...], tuple[Array, ...]]:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(sentence, carry, n)[1])
        return jax.lax.cond(carry[-1].any(), sentence, lambda carry, _: (carry, nothing), carry, n)

    unchosen = jnp.zeros((rows, spec.max_sentences), jnp.int32)
    start = (state, jnp.zeros_like(state.hidden), jnp.zeros(rows, jnp.int32), unchosen, live)
    (*_, choices, _), steps = jax.lax.scan(unless_finished, start, jnp.arange(spec.max_sentences))
    grid, log_probs, attention = (step.swapaxes(0, 1) for step in steps)
    return Written(layout.from_grid(grid, spec.max_tokens), choices, jnp.pad(log_probs, ((0, 0), (0, 1))), attention)
