"""CMAS's loops for a CPU, where a test is free and an idle step is not: only rows that hold a word are stepped."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models import layout, scheduled
from cmas_jax.models.cmas.fast import shared
from cmas_jax.models.cmas.fast.shared import Steps, Writing
from cmas_jax.models.cmas.network import Agents, Scene
from cmas_jax.models.products import Layer, for_few_rows
from cmas_jax.models.scheduled import NOWHERE, Program, Stage, blank_memory, pack, unpack, widths
from cmas_jax.models.search import Found, best_beams, extend_beams, penalised
from cmas_jax.models.steps import Arrays, Dense, Others, Step, dense_layers, dense_of
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import BOS, EOS, PAD

T = TypeVar("T")


def follow(
    agents: Agents,
    steps: Steps,
    scene: Scene,
    tokens: Int[Array, "rows length"],
    choices: Int[Array, "rows sentences"],
    dropout: Float[Array, "rows hidden"],
    cues: Float[Array, "rows sentences hidden"],
) -> tuple[Float[Array, "rows sentences hidden"], Float[Array, "rows sentences"]]:
    """`plain.follow` as a program of `scheduled.py`. Round n is every report's n-th sentence."""
    spec, width, (rows, length), sentences = agents.spec, widths(len(tokens)), tokens.shape, choices.shape[1]

    # A slot is a report's n-th sentence, and a node is one token.
    slots, nodes = jnp.arange(rows * sentences), jnp.arange(tokens.size)
    slot_row, slot_round = jnp.divmod(slots, sentences)
    node_round, word = layout.sentence_ids(tokens).ravel(), layout.word_positions(tokens).ravel()
    node_slot, targets = nodes // length * sentences + node_round, tokens.ravel()
    node_choice = jnp.where(targets != PAD, choices.ravel().at[node_slot].get(mode="clip"), STOP)
    previous_word = jnp.where(word == 0, BOS, jnp.roll(targets, 1))
    last_node = jnp.zeros_like(slots).at[jnp.where(targets == EOS, node_slot, len(slots))].set(nodes, mode="drop")
    study, first = slot_row // (rows // len(scene.state.hidden)), slot_round == 0
    reached = first | (jnp.roll(choices.ravel(), 1) != STOP)

    # "global" has a row for each slot, then each study's first state.
    # "local" has a row for each node, then each slot's primed writer, then a row of zeros.
    primed, zeros = len(nodes) + slots, len(nodes) + len(slots)
    global_like, local_like = jax.eval_shape(lambda: scene.state), steps.read.result
    leaves, structure = jax.tree.flatten(scene.memories)
    of_study = [f"study/{number}" for number in range(len(leaves))]
    memories = dict(zip(of_study, leaves, strict=True)) | {
        "global": jnp.concatenate([blank_memory(len(slots), global_like), pack(scene.state)]),
        "local": blank_memory(zeros + 1, local_like),
        "log_probs": jnp.zeros((len(nodes), 1)),
        "cues": cues.reshape(len(slots), -1),
        "dropout": dropout,
        "targets": targets,
        "must_end": layout.must_end_sentence(word, nodes % length, spec),
    }

    def encode(others: Others, dense: Dense, read: Arrays) -> Array:
        seen = jax.tree.unflatten(structure, [read[name] for name in of_study])
        state, local = unpack(read["global"], global_like), unpack(read["local"], local_like)
        return pack(steps.encode(others, dense, seen, state, local.hidden)[0])

    def prime(others: Others, dense: Dense, read: Arrays) -> Array:
        return pack(steps.prime(others, dense, unpack(read["global"], global_like).hidden + read["cue"]))

    def score(others: Others, dense: Dense, read: Arrays) -> Array:
        logits = steps.logits(others, dense, unpack(read["state"], local_like), read["dropout"])
        logits = layout.writable(logits, read["must_end"])
        target = jnp.where(jnp.arange(logits.shape[-1]) == read["target"][:, None], logits, 0).sum(-1, keepdims=True)
        return target - jax.nn.logsumexp(logits, -1, keepdims=True)

    reads = {name: (name, study) for name in of_study} | {
        "global": ("global", jnp.where(first, len(slots) + study, slots - 1)),
        "local": ("local", jnp.where(first, zeros, jnp.roll(last_node, 1))),
    }
    weights = steps.encode.weights(agents.gse.params)
    encoding = Stage(encode, weights, reads, ("global", slots), reached, width.heavy, "gse", slot_round)
    fillings, primings, readings, scorings = [], [], [], []
    for choice, writer in enumerate(agents.writers, 1):
        chosen, own = choices.ravel() == choice, node_choice == choice
        reads, weights = {"global": ("global", slots), "cue": ("cues", slots)}, steps.prime.weights(writer.params)
        primings.append(Stage(prime, weights, reads, ("local", primed), chosen, width.step, "prime", slot_round))

        states, time = ("local", jnp.where(word == 0, len(nodes) + node_slot, nodes - 1)), (node_round, word)
        more, tables, reading = scheduled.word_stages(
            f"writer {choice}", steps.read, writer.params, states, previous_word, own, width, *time
        )
        memories |= more
        fillings += tables
        readings.append(reading)

        reads = {"state": ("local", nodes), "target": ("targets", nodes), "must_end": ("must_end", nodes)}
        reads["dropout"] = "dropout", nodes // length
        scorings.append(Stage(score, steps.logits.weights(writer.params), reads, ("log_probs", nodes), own, width.bulk))

    each_round = (encoding, *primings, *readings)  # interleaved, XLA would copy "local" to run two backward loops
    program = Program(
        memories, ("global", "log_probs"), tuple(fillings), each_round, tuple(scorings), sentences, spec.max_words + 1
    )
    results = scheduled.run(program, width.bulk, spec.compute_dtype)
    # A slot that no report reaches repeats the first, as the planner may have no gradient at zeros.
    global_states = unpack(results["global"][jnp.where(reached, slots, slots - slot_round)], global_like).hidden
    log_probs = layout.sum_by_sentence(results["log_probs"].reshape(tokens.shape), tokens, sentences)
    return global_states.reshape(rows, sentences, -1), log_probs


class Prepared(NamedTuple):
    gse: dict[str, Layer]
    writers: list[dict[str, Layer]]
    tables: list[Arrays]


def prepare(agents: Agents, read: Step) -> Prepared:
    parts, dtype = (agents.gse, *agents.writers), agents.spec.compute_dtype
    gse, *writers = (for_few_rows(dense_layers(part.params), dtype) for part in parts)
    return Prepared(gse, writers, shared.word_tables(agents, read))


def _take(tree: T, rows: Array) -> T:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _put(tree: T, index: Any, values: T) -> T:
    return jax.tree.map(lambda leaf, own: leaf.at[index].set(own.astype(leaf.dtype), mode="drop"), tree, values)


def _while_pending(
    pending: Bool[Array, " rows"],
    width: int,
    body: Callable[[Array, Array, T], tuple[Array, T]],
    carry: T,
    leave: Array | int = 0,
) -> tuple[Bool[Array, " rows"], T]:
    """Steps `width` rows at a time. `body(rows to read, rows to write, carry)` says which of them have more to do.

    It stops with at most `leave` rows still pending, and returns those too.
    """

    def advance(state: tuple[Array, T]) -> tuple[Array, T]:
        pending, carry = state
        live, rows = jax.lax.top_k(pending.astype(jnp.float32), min(width, len(pending)))
        written = jnp.where(live > 0, rows, NOWHERE)
        more, carry = body(rows, written, carry)
        return pending.at[written].set(more, mode="drop"), carry

    return jax.lax.while_loop(lambda state: state[0].sum() > leave, advance, (pending, carry))


class _Beams(NamedTuple):
    """Every part is [rows, hypotheses, ...]."""

    state: Any
    previous: Array
    word: Array  # its place in the sentence
    done: Array
    found: Found


class Decoder(shared.Decoder):
    prepared: Prepared

    def encode(self, waiting: Array, state: Any, local: Array) -> tuple[Any, Array]:
        step, dense = self.steps.encode, dense_of(self.prepared.gse)
        others = step.weights(self.agents.gse.params).others

        def advance(rows: Array, written: Array, results: tuple[Any, Array]) -> tuple[Array, tuple[Any, Array]]:
            memories = _take(self.scene.memories, rows // self.options.samples)
            new = step(others, dense, memories, _take(results[0], rows), local[rows])
            return jnp.zeros(len(rows), bool), _put(results, written, tuple(new))

        start = state, shared.zeros_like_result(step.result[1], len(waiting))
        return _while_pending(waiting, widths(len(waiting)).heavy, advance, start)[1]

    def write_words(self, writing: Writing, starting: Array, cued: Array) -> Writing:
        """Each writer finishes its sentences, but for a few stragglers, which wait until more rows join them."""
        stragglers = jnp.minimum(widths(len(starting)).stragglers, (writing.choice != STOP).sum() // 4)
        for index in range(len(self.agents.writers)):
            own = writing.choice == 1 + index
            writing = writing._replace(state=self._prime(index, starting & own, cued, writing.state))
            if self.options.method == "beam":
                unfinished, writing = jnp.zeros_like(own), self._search(index, own, writing)
            else:
                unfinished, writing = self._choose_words(index, own, writing, stragglers)
            writing = writing._replace(choice=jnp.where(own & ~unfinished, STOP, writing.choice))
        return writing

    def _call(self, step: Step, writer: int, *arguments: Any, looked_up: Arrays | None = None) -> Any:
        others = step.weights(self.agents.writers[writer].params).others
        return step(others, dense_of(self.prepared.writers[writer]), *arguments, looked_up=looked_up)

    def _prime(self, writer: int, starting: Array, cued: Array, state: Any) -> Any:
        def prime(rows: Array, written: Array, state: Any) -> tuple[Array, Any]:
            return jnp.zeros(len(rows), bool), _put(state, written, self._call(self.steps.prime, writer, cued[rows]))

        return _while_pending(starting, widths(len(starting)).step, prime, state)[1]

    def _read(self, writer: int, state: Any, word: Array) -> tuple[Any, Array]:
        """The state after a word, and the logits of the next."""
        state = self._call(self.steps.read, writer, state, word, looked_up=_take(self.prepared.tables[writer], word))
        return state, self._call(self.steps.logits, writer, state, jnp.ones(state.hidden.shape))

    def _choose_words(self, writer: int, own: Array, writing: Writing, stragglers: Array) -> tuple[Array, Writing]:
        def next_word(rows: Array, written: Array, writing: Writing) -> tuple[Array, Writing]:
            cursor = writing.cursor[rows]
            state, logits = self._read(writer, _take(writing.state, rows), cursor[:, 0])
            token, log_prob, after = self.next_word(logits, cursor, rows)
            state, after = _put((writing.state, writing.cursor), written, (state, after))
            words = _put((writing.tokens, writing.log_probs), (written, cursor[:, 2]), (token, log_prob))
            return token != EOS, Writing(writing.choice, state, after, *words)

        return _while_pending(own, widths(len(own)).step, next_word, writing, stragglers)

    def _search(self, writer: int, own: Array, writing: Writing) -> Writing:
        """`search.search` with a beam, stepping only the rows that are still searching."""
        spec, size, place = self.agents.spec, self.options.beam_size, writing.cursor[:, 2]

        def next_word(rows: Array, written: Array, beams: _Beams) -> tuple[Array, _Beams]:
            state, previous, word, done, found = layout.merge_candidates(_take(beams, rows))
            stepped, logits = self._read(writer, state, previous)
            logits = layout.writable(logits, layout.must_end_sentence(word, jnp.repeat(place[rows], size) + word, spec))
            parent, token, log_prob = extend_beams(penalised(logits, self.options), found, done, word, size)
            state, found, done = _take((layout.where_rows(done, state, stepped), found, done), parent)
            found = Found(shared.put_at(found[0], ~done, word, token), shared.put_at(found[1], ~done, word, log_prob))
            after = layout.split_candidates(_Beams(state, token, word + 1, done | (token == EOS), found), size)
            return ~after.done.all(-1) & (after.word[:, 0] <= spec.max_words), _put(beams, written, after)

        zeros, shape = jnp.zeros(len(own), jnp.int32), (len(own), spec.max_words + 1)
        nothing = Found(jnp.full(shape, PAD, jnp.int32), jnp.zeros(shape))
        start = _Beams(writing.state, zeros + BOS, zeros, jnp.zeros_like(own), nothing)
        start = layout.split_candidates(layout.repeat_rows(start, size), size)
        ended = _while_pending(own, max(widths(len(own)).step // size, 1), next_word, start)[1]
        ended = layout.merge_candidates(ended)
        state, found = _take((ended.state, ended.found), best_beams(ended.found, size))
        places = jnp.where(found.tokens != PAD, place[:, None] + jnp.arange(shape[1]), NOWHERE)
        words = _put((writing.tokens, writing.log_probs), (jnp.arange(len(own))[:, None], places), tuple(found))
        return Writing(writing.choice, state, writing.cursor.at[:, 2].add((found.tokens != PAD).sum(-1)), *words)
