"""`plain.write`, stepping only the rows that are still writing."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.cmas import steps
from cmas_jax.models.cmas.fast_beam import search_sentences
from cmas_jax.models.cmas.network import Agents, Scene, Written
from cmas_jax.models.cmas.writer import writable
from cmas_jax.models.scheduled.lstm import hidden_of, word_step
from cmas_jax.models.scheduled.program import NOWHERE, Layer, apply_layer, cast_kernels, dense_of, for_few_rows, widths
from cmas_jax.models.scheduled.queue import while_pending
from cmas_jax.models.search import choose, penalised
from cmas_jax.text.vocabulary import BOS, EOS, PAD


class _Page(NamedTuple):
    """What the writers change."""

    local: Float[Array, "rows 2*hidden"]
    cursor: Int[Array, "rows 3"]  # the last word, its place in the sentence, and its place in the section
    tokens: Int[Array, "rows length"]
    log_probs: Float[Array, "rows length"]


class _Desk(NamedTuple):
    """Each row is at its own sentence, so that a long one holds up no other."""

    sentence: Int[Array, " rows"]  # how many it has begun
    waiting: Bool[Array, " rows"]  # for the planner
    writer: Int[Array, " rows"]  # the choice whose sentence is unfinished, or 0
    global_states: Float[Array, "rows 2*hidden"]
    page: _Page
    choices: Int[Array, "rows sentences"]
    planned: Float[Array, "rows sentences+1"]
    attention: Float[Array, "rows sentences positions"]


def gate_tables(agents: Agents) -> list[Float[Array, "vocabulary 4*hidden"]]:
    """Every word's share of each writer's gates."""
    writers = [agents.params[f"writers_{index}"] for index in agents.writers]
    inputs = [cast_kernels(writer["lstm"], agents.spec.compute_dtype)["input"] for writer in writers]
    return [apply_layer(layer, writer["embed"]["embedding"]) for layer, writer in zip(inputs, writers, strict=True)]


class Prepared(NamedTuple):
    """The weights in the forms that the loops read."""

    gse: dict[str, Layer]
    writers: list[dict[str, Layer]]
    tables: list[Float[Array, "vocabulary 4*hidden"]]


def prepare(agents: Agents) -> Prepared:
    writers = [agents.params[f"writers_{index}"] for index in agents.writers]
    layers = [steps.prime_layers(w) | {"recurrent": w["lstm"]["recurrent"], "output": w["output"]} for w in writers]
    dtype, gse = agents.spec.compute_dtype, steps.gse_layers(agents.params, agents.network.sources)
    return Prepared(for_few_rows(gse, dtype), [for_few_rows(own, dtype) for own in layers], gate_tables(agents))


def _put(array: Array, index: Any, values: Array) -> Array:
    return array.at[index].set(values, mode="drop")


def _write_sentences(
    agents: Agents,
    index: int,
    prepared: Prepared,
    page: _Page,
    global_states: Array,
    starting: Array,
    writing: Array,
    stragglers: Array,
    uniforms: Array,
    options: DecodeConfig,
) -> tuple[Bool[Array, " rows"], _Page]:
    """One writer finishes the sentence of each `writing` row, but for a few stragglers, which it returns."""
    spec, layers, table = agents.spec, prepared.writers[index], prepared.tables[index]
    dense, width = dense_of(layers), widths(len(writing)).step

    def prime(rows: Array, written: Array, local: Array) -> tuple[Array, Array]:
        state = steps.prime("resize" in layers, dense, global_states[rows])
        return jnp.zeros(len(rows), bool), _put(local, written, state)

    def next_word(rows: Array, written: Array, page: _Page) -> tuple[Array, _Page]:
        previous, word, place = page.cursor[rows].T
        state = word_step(dense, {"gates": table[previous], "state": page.local[rows]})
        logits = writable(dense("output", hidden_of(state)), layout.must_end_sentence(word, place, spec))
        token, log_prob = choose(penalised(logits, options), uniforms[rows, place], options)
        more = token != EOS
        cursor = jnp.stack([jnp.where(more, token, BOS), jnp.where(more, word + 1, 0), place + 1], 1)
        return more, _Page(
            _put(page.local, written, state),
            _put(page.cursor, written, cursor),
            _put(page.tokens, (written, place), token),
            _put(page.log_probs, (written, place), log_prob),
        )

    page = page._replace(local=while_pending(starting, width, prime, page.local)[1])
    if options.method != "beam":
        return while_pending(writing, width, next_word, page, stragglers)
    found, local = search_sentences(dense, table, page.local, page.cursor[:, 2], writing, width, options, spec)
    places = page.cursor[:, 2:] + jnp.arange(found.tokens.shape[1])
    slots = jnp.arange(len(writing))[:, None], jnp.where(found.tokens != PAD, places, NOWHERE)
    cursor = page.cursor.at[:, 2].add((found.tokens != PAD).sum(-1))
    tokens, log_probs = _put(page.tokens, slots, found.tokens), _put(page.log_probs, slots, found.log_probs)
    return jnp.zeros_like(writing), _Page(local, cursor, tokens, log_probs)


def write(
    agents: Agents,
    scene: Scene,
    uniforms: Float[Array, "rows draws"],
    live: Bool[Array, " rows"],
    options: DecodeConfig,
    prepared: Prepared,
) -> Written:
    spec, sources, count = agents.spec, agents.network.sources, len(uniforms)
    candidates, every, width = count // len(scene.state.hidden), jnp.arange(count), widths(count)
    of_study, dense = steps.study_rows(agents.params, scene), dense_of(prepared.gse)

    def plan_and_write(desk: _Desk) -> _Desk:
        n, waiting, page = desk.sentence, desk.waiting, desk.page

        def advance(rows: Array, written: Array, outputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            read = {name: value[rows // candidates] for name, value in of_study.items()}
            read |= {"global": outputs[0][rows], "local": page.local[rows]}
            state, weights = steps.gse_step(sources, dense, read)
            updated = _put(outputs[0], written, state), _put(outputs[1], (written, n[rows]), weights)
            return jnp.zeros(len(rows), bool), updated

        global_states, attention = while_pending(waiting, width.heavy, advance, (desk.global_states, desk.attention))[1]
        uniform = uniforms.at[every, spec.max_tokens + n].get(mode="clip")
        choice, log_prob, primer = agents.decide(hidden_of(global_states), desk.choices, uniform, options)
        slots, choice = (jnp.where(waiting, every, NOWHERE), n), jnp.where(waiting, choice, 0)
        n, writer = n + (choice > 0), desk.writer + choice
        stragglers, unfinished = jnp.minimum(width.stragglers, (writer > 0).sum() // 4), jnp.zeros(count, bool)
        for index in agents.writers:
            rows = choice == 1 + index, writer == 1 + index
            left, page = _write_sentences(agents, index, prepared, page, primer, *rows, stragglers, uniforms, options)
            unfinished |= left
        waiting = (writer > 0) & ~unfinished & ~layout.must_stop(n, page.cursor[:, 2], spec)
        choices, planned = _put(desk.choices, slots, choice), _put(desk.planned, slots, log_prob)
        return _Desk(n, waiting, jnp.where(unfinished, writer, 0), global_states, page, choices, planned, attention)

    global_states = jnp.repeat(jnp.concatenate(scene.state, -1), candidates, 0)
    blank = _Page(
        jnp.zeros_like(global_states),
        jnp.tile(jnp.array([BOS, 0, 0], jnp.int32), (count, 1)),
        jnp.full((count, spec.max_tokens), PAD, jnp.int32),
        jnp.zeros((count, spec.max_tokens)),
    )
    start = _Desk(
        jnp.zeros(count, jnp.int32),
        live,
        jnp.zeros(count, jnp.int32),
        global_states,
        blank,
        jnp.zeros((count, spec.max_sentences), jnp.int32),
        jnp.zeros((count, spec.max_sentences + 1)),
        jnp.zeros((count, spec.max_sentences, scene.memories[sources[0]].mask.shape[1])),
    )
    *_, page, choices, planned, attention = jax.lax.while_loop(
        lambda desk: (desk.waiting | (desk.writer > 0)).any(), plan_and_write, start
    )
    words = layout.sum_by_sentence(page.log_probs, page.tokens, spec.max_sentences + 1)
    return Written(page.tokens, choices, planned + words, attention)
