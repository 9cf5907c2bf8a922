"""What the fast loops of a CPU and of an accelerator share: the agents as steps, and the loop that decodes."""

import abc
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.cmas.network import Agents, Scene, Written
from cmas_jax.models.products import apply_layer, cast_kernels
from cmas_jax.models.search import choose, penalised
from cmas_jax.models.steps import Arrays, Step
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import BOS, EOS, PAD


class Steps(NamedTuple):
    encode: Step  # the global state encoder's
    prime: Step  # and the writers' three
    read: Step
    logits: Step


def writer_steps(agents: Agents) -> tuple[Step, Step, Step]:
    writer, dtype = agents.writers[0], agents.spec.compute_dtype
    hidden, word = jnp.zeros((1, agents.spec.config.hidden_size)), jnp.zeros(1, jnp.int32)
    prime = Step(writer, "prime", dtype, hidden)
    read = Step(writer, "__call__", dtype, prime.result, word)
    return prime, read, Step(writer, "logits", dtype, read.result, hidden)


def steps_of(agents: Agents, scene: Scene) -> Steps | None:
    """None if an agent mixes the rows of a batch, because the fast loops step other rows together."""
    hidden, dtype = scene.state.hidden, agents.spec.compute_dtype
    steps = Steps(Step(agents.gse, "__call__", dtype, *scene, hidden), *writer_steps(agents))
    plan = Step(agents.planner, "__call__", dtype, hidden)
    return steps if all(step.is_row_wise for step in (*steps, plan)) else None


def word_tables(agents: Agents, read: Step) -> list[Arrays]:
    """For each writer, the output for every word of each layer that reads the word alone."""

    def table(layer: Arrays, embedding: Array) -> Array:
        return apply_layer(cast_kernels({"": layer}, agents.spec.compute_dtype)[""], embedding)

    return [{path: table(*own) for path, own in read.tables(writer.params).items()} for writer in agents.writers]


def zeros_like_result(result: Any, rows: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape[1:]), leaf.dtype), result)


def put_at(array: Array, rows: Bool[Array, " rows"], index: Int[Array, " rows"], values: Array) -> Array:
    """Sets `array[row, index[row]]` in these rows."""
    hit = rows[:, None] & (jnp.arange(array.shape[1]) == index[:, None])
    return jnp.where(jnp.expand_dims(hit, range(2, array.ndim)), values[:, None], array)


class Writing(NamedTuple):
    """Each row's writer, and what has been written."""

    choice: Int[Array, " rows"]  # the writer whose sentence is unfinished, or STOP
    state: Any
    cursor: Int[Array, "rows 3"]  # the last token, the next one's place in the sentence, and in the section
    tokens: Int[Array, "rows length"]
    log_probs: Float[Array, "rows length"]


@dataclass
class Decoder(abc.ABC):
    """How one kind of device takes the steps of `write`."""

    agents: Agents
    steps: Steps
    scene: Scene
    uniforms: Float[Array, "rows draws"]
    options: DecodeConfig
    prepared: Any

    @abc.abstractmethod
    def encode(self, waiting: Bool[Array, " rows"], state: Any, local: Array) -> tuple[Any, Array]:
        """The global states, which are advanced in the `waiting` rows, and the attention of those rows."""

    @abc.abstractmethod
    def write_words(self, writing: Writing, starting: Bool[Array, " rows"], cued: Array) -> Writing:
        """Primes the writers of the `starting` rows, and goes on with every unfinished sentence for a while."""

    def next_word(self, logits: Array, cursor: Array, rows: Array) -> tuple[Array, Array, Array]:
        """For these rows: a token, its log-probability, and the cursor after it."""
        _, word, place = cursor.T
        logits = layout.writable(logits, layout.must_end_sentence(word, place, self.agents.spec))
        token, log_prob = choose(penalised(logits, self.options), self.uniforms[rows, place], self.options)
        more = token != EOS
        return token, log_prob, jnp.stack([jnp.where(more, token, BOS), jnp.where(more, word + 1, 0), place + 1], 1)


class _Progress(NamedTuple):
    waiting: Bool[Array, " rows"]  # for the planner
    state: Any  # the global state encoder's
    writing: Writing
    choices: Int[Array, "rows sentences"]
    planned: Float[Array, "rows sentences+1"]  # the log-probabilities of the choices
    attention: Float[Array, "rows sentences positions"]


def write(decoder: Decoder, live: Bool[Array, " rows"]) -> Written:
    """`plain.write`, with each row at its own sentence, so that a long one holds up no other."""
    agents, spec, options, rows = decoder.agents, decoder.agents.spec, decoder.options, len(live)

    def plan_and_write(progress: _Progress) -> _Progress:
        waiting, writing, n = progress.waiting, progress.writing, (progress.choices != STOP).sum(-1)
        state, attention = decoder.encode(waiting, progress.state, writing.state.hidden)
        uniform = decoder.uniforms.at[jnp.arange(rows), spec.max_tokens + n].get(mode="clip")
        choice, log_prob, cued = agents.decide(state.hidden, progress.choices, uniform, options)
        writer, starting = jnp.where(waiting, choice, writing.choice), waiting & (choice != STOP)
        writing = decoder.write_words(writing._replace(choice=writer), starting, cued)
        finished = (writer != STOP) & (writing.choice == STOP)
        return _Progress(
            finished & ~layout.must_stop(n + starting, writing.cursor[:, 2], spec),
            state,
            writing,
            put_at(progress.choices, waiting, n, choice),
            put_at(progress.planned, waiting, n, log_prob),
            put_at(progress.attention, waiting, n, attention),
        )

    blank = Writing(
        jnp.full(rows, STOP, jnp.int32),
        zeros_like_result(decoder.steps.read.result, rows),
        jnp.tile(jnp.array([BOS, 0, 0], jnp.int32), (rows, 1)),
        jnp.full((rows, spec.max_tokens), PAD, jnp.int32),
        jnp.zeros((rows, spec.max_tokens)),
    )
    start = _Progress(
        live,
        layout.repeat_rows(decoder.scene.state, options.samples),
        blank,
        jnp.full((rows, spec.max_sentences), STOP, jnp.int32),
        jnp.zeros((rows, spec.max_sentences + 1)),
        jnp.zeros((rows, spec.max_sentences, *decoder.steps.encode.result[1].shape[1:])),
    )
    end = jax.lax.while_loop(lambda own: (own.waiting | (own.writing.choice != STOP)).any(), plan_and_write, start)
    words = layout.sum_by_sentence(end.writing.log_probs, end.writing.tokens, spec.max_sentences + 1)
    return Written(end.writing.tokens, end.choices, end.planned + words, end.attention)
