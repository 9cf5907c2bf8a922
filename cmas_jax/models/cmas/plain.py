"""CMAS's loop over sentences (section 4.1), as the paper states it: every row, both writers, every word.

`follow` runs along given reports, and `write` makes new ones. The fast paths are tested against these two.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.cmas.network import Agents, Scene, Written
from cmas_jax.models.interface import ModelSpec
from cmas_jax.models.search import IMPOSSIBLE, hypotheses, search_with_state
from cmas_jax.models.steps import Part
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import BOS, EOS, PAD


def follow(
    agents: Agents,
    scene: Scene,
    tokens: Int[Array, "rows length"],
    choices: Int[Array, "rows sentences"],
    dropout: Float[Array, "rows hidden"],
    cues: Float[Array, "rows sentences hidden"],
) -> tuple[Float[Array, "rows sentences hidden"], Float[Array, "rows sentences"]]:
    """Teacher forcing: the global state before each sentence, and the log-probability of its words."""
    memories, state = layout.repeat_rows(scene, len(tokens) // len(scene.state.hidden))

    def sentence(carry: tuple[Any, ...], given: tuple[Array, ...]) -> tuple[tuple[Any, ...], tuple[Array, Array]]:
        (state, local, place), (choice, words, cue) = carry, given
        state, _ = agents.gse(memories, state, local)
        local, log_prob = jnp.zeros_like(local), jnp.zeros(len(words))
        for index, writer in enumerate(agents.writers, 1):
            read = _read_sentence(writer, state.hidden + cue, words, place, dropout, agents.spec)
            local, log_prob = layout.where_rows(choice == index, read, (local, log_prob))
        return (state, local, place + (words != PAD).sum(-1)), (state.hidden, log_prob)

    start = (state, jnp.zeros(state.hidden.shape), jnp.zeros(len(tokens), jnp.int32))
    by_sentence = tuple(part.swapaxes(0, 1) for part in (choices, layout.to_grid(tokens, agents.spec), cues))
    global_states, log_probs = jax.lax.scan(sentence, start, by_sentence)[1]
    return global_states.swapaxes(0, 1), log_probs.T


def _read_sentence(
    writer: Part, global_state: Array, words: Array, place: Array, dropout: Array, spec: ModelSpec
) -> tuple[Float[Array, "rows hidden"], Float[Array, " rows"]]:
    """The writer's last state, and the log-probability of the words, which start at `place` in the section."""

    def read(state: Any, given: tuple[Array, ...]) -> tuple[Any, tuple[Array, Array]]:
        word, previous, target = given
        state = writer(state, previous)
        logits = layout.writable(writer.logits(state, dropout), layout.must_end_sentence(word, place + word, spec))
        return state, (state.hidden, jnp.take_along_axis(jax.nn.log_softmax(logits), target[:, None], 1)[:, 0])

    by_word = (jnp.arange(words.shape[1]), layout.shift_right(words, BOS).T, words.T)
    hidden, log_probs = jax.lax.scan(read, writer.prime(global_state), by_word)[1]
    return jnp.where(words.T[..., None] == EOS, hidden, 0).sum(0), jnp.where(words.T != PAD, log_probs, 0).sum(0)


class Draft(NamedTuple):
    """The sentences written so far. The slots after them hold STOP and PAD."""

    choices: Int[Array, "rows sentences"]
    words: Int[Array, "rows sentences words+1"]

    @property
    def length(self) -> Int[Array, " rows"]:
        return (self.words != PAD).sum((1, 2))


# (the sentence so far, how many words that is) -> which tokens may follow. A beam has a row for each hypothesis.
OpenWords = Callable[[Int[Array, "rows words+1"], Int[Array, ""]], Bool[Array, "rows vocabulary"] | bool]


class Openings:
    """Hooks for what the agents may write next. In the paper, everything is open.

    They narrow what is chosen, while the log-probabilities stay those of the free agents, which `follow` recomputes.
    """

    def choices(self, draft: Draft) -> Float[Array, "rows choices"] | float:
        """What is added to the planner's logits: IMPOSSIBLE for a choice that is closed."""
        return 0.0

    def words(self, draft: Draft, choice: int) -> OpenWords:
        """For the writer that this choice calls."""
        return lambda begun, count: True


def write(
    agents: Agents,
    scene: Scene,
    uniforms: Float[Array, "rows draws"],
    live: Bool[Array, " rows"],
    options: DecodeConfig,
    openings: Openings,
) -> Written:
    """Beam search runs within each sentence, and the planner then takes its likeliest choice."""
    spec, rows = agents.spec, len(uniforms)
    memories, state = layout.repeat_rows(scene, options.samples)

    def sentence(carry: tuple[Any, ...], n: Array) -> tuple[tuple[Any, ...], tuple[Array, Array]]:
        state, local, draft, live = carry
        place, uniform = draft.length, uniforms[:, spec.max_tokens + n]
        live &= ~layout.must_stop(n, place, spec)
        state, attention = agents.gse(memories, state, local)
        choice, planned, cued = agents.decide(state.hidden, draft.choices, uniform, options, openings.choices(draft))
        choice, planned = jnp.where(live, choice, STOP), jnp.where(live, planned, 0)
        draws = jnp.take_along_axis(uniforms, place[:, None] + jnp.arange(spec.max_words + 1), 1, mode="clip")
        words, log_prob = jnp.full(draws.shape, PAD), jnp.zeros(rows)
        for index, writer in enumerate(agents.writers, 1):
            is_open, own = openings.words(draft, index), choice == index
            written = _write_sentence(writer, cued, own, place, draws, is_open, options, spec)
            words, log_prob, local = layout.where_rows(own, written, (words, log_prob, local))
        draft = Draft(draft.choices.at[:, n].set(choice), draft.words.at[:, n].set(words))
        return (state, local, draft, choice != STOP), (planned + log_prob, attention)

    def unless_finished(carry: tuple[Any, ...], n: Array) -> tuple[tuple[Any, ...], tuple[Array, Array]]:
        return jax.lax.cond(carry[-1].any(), sentence, lambda carry, _: (carry, nothing), carry, n)

    slots, local = (rows, spec.max_sentences), jnp.zeros(state.hidden.shape)
    nothing = jnp.zeros(rows), jnp.zeros_like(jax.eval_shape(lambda: agents.gse(memories, state, local)[1]))
    start = (state, local, Draft(jnp.full(slots, STOP), jnp.full((*slots, spec.max_words + 1), PAD)), live)
    (_, _, draft, _), (log_probs, attention) = jax.lax.scan(unless_finished, start, jnp.arange(spec.max_sentences))
    tokens = layout.from_grid(draft.words, spec.max_tokens)
    return Written(tokens, draft.choices, jnp.pad(log_probs.T, ((0, 0), (0, 1))), attention.swapaxes(0, 1))


def _write_sentence(
    writer: Part,
    global_state: Array,
    writing: Bool[Array, " rows"],
    place: Int[Array, " rows"],
    draws: Float[Array, "rows words+1"],
    is_open: OpenWords,
    options: DecodeConfig,
    spec: ModelSpec,
) -> tuple[Int[Array, "rows words+1"], Float[Array, " rows"], Float[Array, "rows hidden"]]:
    """The words, their log-probability, and the writer's last state."""
    place = jnp.repeat(place, hypotheses(options))

    def step(carry: tuple[Any, ...], previous: Array, word: Array) -> tuple[tuple[Any, ...], Array]:
        state, begun, open_share = carry  # the last is the log of the probability that went to open words
        begun = jnp.where(jnp.arange(begun.shape[1]) == word - 1, previous[:, None], begun)
        state = writer(state, previous)
        logits = writer.logits(state, jnp.ones(state.hidden.shape))
        logits = layout.writable(logits, layout.must_end_sentence(word, place + word, spec))
        narrowed = jnp.where(is_open(begun, word), logits, IMPOSSIBLE)
        open_share += jax.nn.logsumexp(narrowed, -1) - jax.nn.logsumexp(logits, -1)
        return layout.where_rows((previous == EOS) | (previous == PAD), carry, (state, begun, open_share)), narrowed

    start = (writer.prime(global_state), jnp.full(draws.shape, PAD, jnp.int32), jnp.zeros(len(draws)))
    found, (state, _, open_share) = search_with_state(step, start, draws, options, EOS, ~writing)
    return found.tokens, found.log_probs.sum(-1) + open_share, state.hidden
