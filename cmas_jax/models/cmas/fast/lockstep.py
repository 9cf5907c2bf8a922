"""CMAS's loops for an accelerator, where a test is dear and an idle step is cheap: passes of a fixed length.

In a pass, the rows that stand between two sentences consult the planner, and then every row takes a few words. Each
row is at its own sentence, and both writers' products are one.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models import layout
from cmas_jax.models.backend import WORDS_IN_A_PASS
from cmas_jax.models.cmas.fast import shared
from cmas_jax.models.cmas.fast.shared import Steps, Writing
from cmas_jax.models.cmas.network import Agents, Scene
from cmas_jax.models.layout import where_rows
from cmas_jax.models.products import cast_kernels
from cmas_jax.models.steps import Arrays, Step, dense_layers
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import BOS, EOS, PAD

T = TypeVar("T")

_GROUPS = 6  # of passes, in training. Each costs one test of whether any report reaches it


class Prepared(NamedTuple):
    layers: dict[str, Arrays]  # each with the writers' outputs side by side
    tables: dict[str, Float[Array, "writers vocabulary outputs"]]

    def look_up(self, choice: Int[Array, " rows"], words: Int[Array, "*steps rows"]) -> Arrays:
        return {path: table[jnp.maximum(choice - 1, 0), words] for path, table in self.tables.items()}


def prepare(agents: Agents, read: Step) -> Prepared:
    layers = [cast_kernels(dense_layers(writer.params), agents.spec.compute_dtype) for writer in agents.writers]
    return Prepared(
        jax.tree.map(lambda *each: jnp.concatenate(each, -1), *layers),
        jax.tree.map(lambda *each: jnp.stack(each), *shared.word_tables(agents, read)),
    )


def _of_own(each: list[T], choice: Int[Array, " rows"]) -> T:
    """Each row's from its own writer. A row with none gets the first's."""
    chosen = each[0]
    for index, value in enumerate(each[1:], 2):
        chosen = where_rows(choice == index, value, chosen)
    return chosen


def _call_own(
    agents: Agents, prepared: Prepared, step: Step, choice: Array, *arguments: Any, looked_up: Arrays | None = None
) -> Any:
    """A step of each row's own writer."""

    def dense(path: str, x: Array) -> Array:
        kernel, bias = prepared.layers[path]["kernel"], prepared.layers[path].get("bias", 0.0)
        both = jnp.dot(x.astype(kernel.dtype), kernel, preferred_element_type=jnp.float32) + bias
        return _of_own(jnp.split(both, len(agents.writers), -1), choice)

    others = [step.weights(writer.params).others for writer in agents.writers]
    distinct = others if others[0] else others[:1]  # where `dense` applies all the weights, one call serves both
    return _of_own([step(own, dense, *arguments, looked_up=looked_up) for own in distinct], choice)


class _Pass(NamedTuple):
    begins: Bool[Array, " rows"]  # a sentence, or the decision to stop
    choice: Int[Array, " rows"]
    cue: Float[Array, "rows hidden"]
    previous: Int[Array, "words rows"]  # PAD once the sentence is over


def follow(
    agents: Agents,
    steps: Steps,
    scene: Scene,
    tokens: Int[Array, "rows length"],
    choices: Int[Array, "rows sentences"],
    dropout: Float[Array, "rows hidden"],
    cues: Float[Array, "rows sentences hidden"],
) -> tuple[Float[Array, "rows sentences hidden"], Float[Array, "rows sentences"]]:
    """`plain.follow`."""
    spec, prepared, (rows, length) = agents.spec, prepare(agents, steps.read), tokens.shape
    call = functools.partial(_call_own, agents, prepared)
    memories, state = layout.repeat_rows(scene, rows // len(scene.state.hidden))
    row, place, slots = jnp.arange(rows)[:, None], jnp.arange(length), spec.max_sentences
    word, sentence, real = layout.word_positions(tokens), layout.sentence_ids(tokens), tokens != PAD
    choice = jnp.where(real, jnp.take_along_axis(choices, sentence, 1, mode="clip"), STOP)
    opens = (word % WORDS_IN_A_PASS == 0) & (place <= real.sum(-1, keepdims=True)) & (sentence < slots)
    of_token, passes = jnp.cumsum(opens, -1) - 1, slots + length // WORDS_IN_A_PASS
    passes += -passes % _GROUPS

    def by_pass(values: Array) -> Array:
        """Of the token that opens each pass."""
        blank = jnp.zeros((passes, rows), values.dtype)
        return blank.at[jnp.where(opens, of_token, passes), row].set(values, mode="drop")

    in_pass, previous = word % WORDS_IN_A_PASS, jnp.where(word == 0, BOS, layout.shift_right(tokens, BOS))
    unread = jnp.full((passes, WORDS_IN_A_PASS, rows), PAD, jnp.int32)
    schedule = _Pass(
        by_pass(word == 0),
        by_pass(choice),
        cues[row.T, by_pass(sentence)],
        unread.at[jnp.where(real, of_token, passes), in_pass, row].set(previous, mode="drop"),
    )

    def one_pass(carry: tuple[Any, Any], own: _Pass) -> tuple[tuple[Any, Any], tuple[Array, Any]]:
        state, local = carry
        state = where_rows(own.begins, agents.gse(memories, state, local.hidden)[0], state)
        local = where_rows(own.begins, call(steps.prime, own.choice, state.hidden + own.cue), local)

        def one_word(local: Any, given: tuple[Array, Arrays]) -> tuple[Any, Any]:
            previous, looked_up = given
            stepped = call(steps.read, own.choice, local, previous, looked_up=looked_up)
            local = where_rows(previous != PAD, stepped, local)
            return local, local

        local, after_words = jax.lax.scan(one_word, local, (own.previous, prepared.look_up(own.choice, own.previous)))
        return (state, local), (state.hidden, after_words)

    def one_group(carry: tuple[Any, Any], own: _Pass) -> tuple[tuple[Any, Any], tuple[Array, Any]]:
        def zeros(leaf: Array, *axes: int) -> Array:
            return jnp.zeros((*axes, *leaf.shape), leaf.dtype)

        count = len(own.begins)
        skipped = zeros(carry[0].hidden, count), jax.tree.map(lambda x: zeros(x, count, WORDS_IN_A_PASS), carry[1])
        is_reached = own.begins.any() | (own.previous != PAD).any()
        return jax.lax.cond(is_reached, lambda: jax.lax.scan(one_pass, carry, own), lambda: (carry, skipped))

    start = state, shared.zeros_like_result(steps.read.result, rows)
    groups = layout.split_candidates(schedule, passes // _GROUPS)
    global_states, after_words = layout.merge_candidates(jax.lax.scan(one_group, start, groups)[1])

    # Padding reads the first pass, which always runs, as a writer may have no gradient at zeros.
    cells = jnp.where(real, of_token, 0), in_pass, row
    local = layout.merge_candidates(jax.tree.map(lambda leaf: leaf[cells], after_words))
    logits = call(steps.logits, choice.ravel(), local, jnp.repeat(dropout, length, 0))
    logits = layout.writable(logits, layout.must_end_sentence(word, place, spec).ravel())
    log_probs = jnp.take_along_axis(jax.nn.log_softmax(logits), tokens.reshape(-1, 1), 1).reshape(tokens.shape)
    first_token = (sentence[:, None] == jnp.arange(slots)[:, None]).argmax(-1)
    return (
        global_states[jnp.take_along_axis(of_token, first_token, 1), row],
        layout.sum_by_sentence(jnp.where(choice != STOP, log_probs, 0), tokens, slots),
    )


@dataclass
class Decoder(shared.Decoder):
    prepared: Prepared

    def __post_init__(self) -> None:
        self.memories = layout.repeat_rows(self.scene.memories, self.options.samples)

    def encode(self, waiting: Array, state: Any, local: Array) -> tuple[Any, Array]:
        advanced, attention = self.agents.gse(self.memories, state, local)
        return where_rows(waiting, advanced, state), attention

    def write_words(self, writing: Writing, starting: Array, cued: Array) -> Writing:
        call = functools.partial(_call_own, self.agents, self.prepared)

        def one_word(writing: Writing, _: None) -> tuple[Writing, None]:
            choice, (previous, _, place), live = writing.choice, writing.cursor.T, writing.choice != STOP
            looked_up = self.prepared.look_up(choice, previous)
            state = call(self.steps.read, choice, writing.state, previous, looked_up=looked_up)
            logits = call(self.steps.logits, choice, state, jnp.ones(state.hidden.shape))
            token, log_prob, cursor = self.next_word(logits, writing.cursor, jnp.arange(len(choice)))
            return Writing(
                jnp.where(token == EOS, STOP, choice),
                *where_rows(live, (state, cursor), (writing.state, writing.cursor)),
                shared.put_at(writing.tokens, live, place, token),
                shared.put_at(writing.log_probs, live, place, log_prob),
            ), None

        primed = where_rows(starting, call(self.steps.prime, writing.choice, cued), writing.state)
        return jax.lax.scan(one_word, writing._replace(state=primed), length=WORDS_IN_A_PASS)[0]
