"""`plain.follow` and `plain.write` for accelerators, in passes of a fixed length.

In a pass, the rows that stand between two sentences consult the planner, and then every row takes a few words. Each
row is at its own sentence, and both writers' products are one.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.backend import WORDS_IN_A_PASS
from cmas_jax.models.cmas.fast_write import gate_tables
from cmas_jax.models.cmas.network import Agents, Scene, Written
from cmas_jax.models.cmas.plain import each_row
from cmas_jax.models.cmas.writer import writable
from cmas_jax.models.layers import LstmState, lstm_update
from cmas_jax.models.search import choose, penalised
from cmas_jax.text.vocabulary import BOS, EOS, PAD

_GROUPS = 6  # of passes, in training. Each costs one test of whether any report reaches it


def _where(rows: Bool[Array, " rows"], new: Any, old: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(rows[:, None], one, other), new, old)


def _of_own(values: list[Array], choice: Int[Array, " rows"]) -> Array:
    """Each row's from its own writer. A row with none gets the first's."""
    chosen = values[0]
    for index, value in enumerate(values[1:], 2):
        chosen = _where(choice == index, value, chosen)
    return chosen


class _Writers:
    def __init__(self, agents: Agents, tables: list[Array]) -> None:
        own = [agents.params[f"writers_{index}"] for index in agents.writers]
        self._agents, self._tables, dtype = agents, jnp.stack(tables), agents.spec.compute_dtype
        self._recurrent = jnp.concatenate([one["lstm"]["recurrent"]["kernel"] for one in own], 1).astype(dtype)
        self._output = jnp.concatenate([one["output"]["kernel"] for one in own], 1).astype(dtype)
        self._bias = jnp.concatenate([one["output"]["bias"] for one in own])

    def _product(self, x: Array, kernel: Array, choice: Array, bias: Array | float = 0.0) -> Array:
        both = jnp.dot(x.astype(kernel.dtype), kernel, preferred_element_type=jnp.float32) + bias
        return _of_own(jnp.split(both, len(self._tables), -1), choice)

    def primed(self, primer: Array, choice: Array) -> LstmState:
        each = [self._agents.prime(index, primer) for index in self._agents.writers]
        return LstmState(*(_of_own(list(part), choice) for part in zip(*each, strict=True)))

    def gates(self, words: Int[Array, "*steps rows"], choice: Array) -> Array:
        return self._tables[jnp.maximum(choice - 1, 0), words]

    def step(self, state: LstmState, gates: Array, choice: Array) -> LstmState:
        return lstm_update(gates + self._product(state.hidden, self._recurrent, choice), state.cell)

    def logits(self, hidden: Array, choice: Array, must_end: Array) -> Array:
        return writable(self._product(hidden, self._output, choice, self._bias), must_end)


class _Pass(NamedTuple):
    begins: Bool[Array, " rows"]  # a sentence, or the decision to stop
    choice: Int[Array, " rows"]
    cue: Float[Array, "rows hidden"] | None
    previous: Int[Array, "words rows"]  # PAD once the sentence is over


def follow(
    agents: Agents,
    scene: Scene,
    tokens: Int[Array, "rows length"],
    choices: Int[Array, "rows sentences"],
    dropout: Array | None,
    cues: Float[Array, "rows sentences hidden"] | None,
) -> tuple[Float[Array, "rows sentences hidden"], Float[Array, "rows sentences"]]:
    spec, writers, (rows, length) = agents.spec, _Writers(agents, gate_tables(agents)), tokens.shape
    memories, state = each_row(scene, rows)
    row, place, slots = jnp.arange(rows)[:, None], jnp.arange(length), spec.max_sentences
    word, sentence, real = layout.word_positions(tokens), layout.sentence_ids(tokens), tokens != PAD
    choice = jnp.where(real, jnp.take_along_axis(choices, sentence, 1, mode="clip"), 0)
    opens = (word % WORDS_IN_A_PASS == 0) & (place <= real.sum(-1, keepdims=True)) & (sentence < slots)
    of_token, passes = jnp.cumsum(opens, -1) - 1, slots + length // WORDS_IN_A_PASS
    passes += -passes % _GROUPS

    def by_pass(values: Array) -> Array:
        """Of the token that opens each pass."""
        blank = jnp.zeros((passes, rows), values.dtype)
        return blank.at[jnp.where(opens, of_token, passes), row].set(values, mode="drop")

    cells = (jnp.where(real, of_token, passes), word % WORDS_IN_A_PASS, row)
    previous = jnp.where(word == 0, BOS, layout.shift_right(tokens, BOS))
    schedule = _Pass(
        by_pass(word == 0),
        by_pass(choice),
        None if cues is None else cues[row.T, by_pass(sentence)],
        jnp.full((passes, WORDS_IN_A_PASS, rows), PAD).at[cells].set(previous, mode="drop"),
    )

    def one_pass(carry: tuple[LstmState, LstmState], own: _Pass) -> tuple[Any, tuple[Array, Array]]:
        state, local = carry
        state = _where(own.begins, agents.advance(memories, state, local.hidden)[0], state)
        primed = writers.primed(state.hidden if own.cue is None else state.hidden + own.cue, own.choice)

        def one_word(local: LstmState, read: tuple[Array, Array]) -> tuple[LstmState, Array]:
            local = _where(read[0] != PAD, writers.step(local, read[1], own.choice), local)
            return local, local.hidden

        words = own.previous, writers.gates(own.previous, own.choice)
        local, hidden = jax.lax.scan(one_word, _where(own.begins, primed, local), words)
        return (state, local), (state.hidden, hidden)

    def one_group(carry: Any, own: _Pass) -> tuple[Any, tuple[Array, Array]]:
        shapes = ((len(own.begins), *state.hidden.shape), (*own.previous.shape, state.hidden.shape[-1]))
        return jax.lax.cond(
            own.begins.any() | (own.previous != PAD).any(),
            lambda: jax.lax.scan(one_pass, carry, own),
            lambda: (carry, tuple(map(jnp.zeros, shapes))),
        )

    groups = jax.tree.map(lambda leaf: leaf.reshape(_GROUPS, -1, *leaf.shape[1:]), schedule)
    results = jax.lax.scan(one_group, (state, jax.tree.map(jnp.zeros_like, state)), groups)[1]
    global_states, hidden = (part.reshape(passes, *part.shape[2:]) for part in results)

    read = hidden.at[cells].get(mode="clip") * (1.0 if dropout is None else dropout[:, None])
    logits = writers.logits(
        read.reshape(tokens.size, -1), choice.ravel(), layout.must_end_sentence(word, place, spec).ravel()
    )
    log_probs = jnp.take_along_axis(jax.nn.log_softmax(logits), tokens.reshape(-1, 1), 1).reshape(tokens.shape)
    first_token = (sentence[:, None] == jnp.arange(slots)[:, None]).argmax(-1)
    return (
        global_states[jnp.take_along_axis(of_token, first_token, 1), row],
        layout.sum_by_sentence(jnp.where(choice > 0, log_probs, 0), tokens, slots),
    )


class _Pen(NamedTuple):
    local: LstmState
    choice: Int[Array, " rows"]  # whose sentence is unfinished, or 0
    previous: Int[Array, " rows"]
    word: Int[Array, " rows"]
    place: Int[Array, " rows"]
    tokens: Int[Array, "rows length"]
    log_probs: Float[Array, "rows length"]


class _Desk(NamedTuple):
    waiting: Bool[Array, " rows"]  # for the planner
    state: LstmState
    pen: _Pen
    choices: Int[Array, "rows sentences"]
    planned: Float[Array, "rows sentences+1"]
    attention: Float[Array, "rows sentences positions"]


def write(
    agents: Agents,
    scene: Scene,
    uniforms: Float[Array, "rows draws"],
    live: Bool[Array, " rows"],
    options: DecodeConfig,
    tables: list[Array],
) -> Written:
    spec, writers, rows = agents.spec, _Writers(agents, tables), len(uniforms)
    memories, state = each_row(scene, rows)

    def draw(index: Array) -> Array:
        return jnp.take_along_axis(uniforms, index[:, None], 1, mode="clip")[:, 0]

    def put(array: Array, which: Array, index: Array, values: Array) -> Array:
        hit = which[:, None] & (jnp.arange(array.shape[1]) == index[:, None])
        return jnp.where(jnp.expand_dims(hit, range(2, array.ndim)), values[:, None], array)

    def one_word(pen: _Pen, _: None) -> tuple[_Pen, None]:
        local, writing = writers.step(pen.local, writers.gates(pen.previous, pen.choice), pen.choice), pen.choice > 0
        logits = writers.logits(local.hidden, pen.choice, layout.must_end_sentence(pen.word, pen.place, spec))
        token, log_prob = choose(penalised(logits, options), draw(pen.place), options)
        more = writing & (token != EOS)
        return _Pen(
            _where(writing, local, pen.local),
            jnp.where(more, pen.choice, 0),
            jnp.where(more, token, BOS),
            jnp.where(more, pen.word + 1, 0),
            pen.place + writing,
            put(pen.tokens, writing, pen.place, token),
            put(pen.log_probs, writing, pen.place, log_prob),
        ), None

    def one_pass(desk: _Desk) -> _Desk:
        waiting, pen, n = desk.waiting, desk.pen, (desk.choices > 0).sum(-1)
        state, weights = agents.advance(memories, desk.state, pen.local.hidden)
        choice, log_prob, primer = agents.decide(state.hidden, desk.choices, draw(spec.max_tokens + n), options)
        local, choice = _where(waiting, writers.primed(primer, choice), pen.local), jnp.where(waiting, choice, 0)
        begun = pen._replace(local=local, choice=pen.choice + choice)
        pen = jax.lax.scan(one_word, begun, length=WORDS_IN_A_PASS)[0]
        return _Desk(
            (begun.choice > 0) & (pen.choice == 0) & ~layout.must_stop(n + (choice > 0), pen.place, spec),
            _where(waiting, state, desk.state),
            pen,
            put(desk.choices, waiting, n, choice),
            put(desk.planned, waiting, n, log_prob),
            put(desk.attention, waiting, n, weights),
        )

    zeros, page = jnp.zeros(rows, jnp.int32), (rows, spec.max_tokens)
    local, tokens = jax.tree.map(jnp.zeros_like, state), jnp.full(page, PAD, jnp.int32)
    start = _Desk(
        live,
        state,
        _Pen(local, zeros, zeros + BOS, zeros, zeros, tokens, jnp.zeros(page)),
        jnp.zeros((rows, spec.max_sentences), jnp.int32),
        jnp.zeros((rows, spec.max_sentences + 1)),
        jnp.zeros((rows, spec.max_sentences, memories[agents.network.sources[0]].mask.shape[1])),
    )
    *_, pen, choices, planned, attention = jax.lax.while_loop(
        lambda desk: (desk.waiting | (desk.pen.choice > 0)).any(), one_pass, start
    )
    words = layout.sum_by_sentence(pen.log_probs, pen.tokens, spec.max_sentences + 1)
    return Written(pen.tokens, choices, planned + words, attention)
