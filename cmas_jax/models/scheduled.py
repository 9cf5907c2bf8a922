"""Runs a recurrent model on a CPU: only the steps that hold a word, and with the weights' gradients formed in bulk.

A program is stages of nodes that read and write rows of named memories. A node runs once, after the nodes whose rows
it reads, and writes one row. Nodes of one stage and level are independent, so they run `width` at a time. Padding is
never a node, so it costs nothing.

Autodiff cannot reverse a loop of unknown length, and through a scan it would add into every kernel's gradient at
every step. Here the backward loop records the gradients of the layers' outputs on a tape, and each kernel's gradient
is a few large products over that tape afterwards.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.models import products
from cmas_jax.models.products import Layer, apply_layer, cast_kernels, for_few_rows
from cmas_jax.models.steps import Arrays, Dense, Others, Params, Step, Weights, dense_of

T = TypeVar("T")
Rule = Callable[[Others, Dense, Arrays], Array]  # (the other weights, the layers, the rows read) -> the rows written

NOWHERE = 2**30  # a row beyond every memory: what is written there is dropped


@dataclass(frozen=True)
class Stage:
    rule: Rule
    weights: Weights
    reads: Mapping[str, tuple[str, Int[Array, " nodes"]]]  # the rule's name for it: the memory, and each node's row
    writes: tuple[str, Int[Array, " nodes"]]
    live: Bool[Array, " nodes"]
    width: int
    # A narrow stage records its layers' inputs and outputs on this tape, so that the backward loop repeats no
    # product and forms no kernel's gradient. Stages that never share a live node can share a tape.
    tape: str | None = None
    round: Int[Array, " nodes"] | int = 0
    level: Int[Array, " nodes"] | int = 0  # within the round


@dataclass(frozen=True)
class Program:
    memories: Arrays  # rows that a node will write start as zeros
    results: tuple[str, ...]
    before: tuple[Stage, ...] = ()
    each_round: tuple[Stage, ...] = ()
    after: tuple[Stage, ...] = ()
    rounds: int = 1
    levels: int = 1


class Widths(NamedTuple):
    step: int  # rows of a recurrent step
    heavy: int  # of a step with so many weights that they come from memory, not from the cache
    bulk: int  # rows of a product that nothing waits for
    stragglers: int  # so few rows are not worth a step, if more will join them later


def widths(rows: int) -> Widths:
    """A CPU reaches its full rate on eight rows, so more would only add padding."""
    return Widths(8, 16, 128, 3) if rows <= 64 else Widths(16, 32, 128, 6)


def pack(state: Any) -> Float[Array, "rows values"]:
    """A state, which is any tree of arrays, as rows of a memory."""
    return jnp.concatenate([leaf.reshape(len(leaf), -1).astype(jnp.float32) for leaf in jax.tree.leaves(state)], -1)


def unpack(rows: Float[Array, "rows values"], like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    parts = jnp.split(rows, list(itertools.accumulate(math.prod(leaf.shape[1:]) for leaf in leaves[:-1])), -1)
    pairs = zip(parts, leaves, strict=True)
    return jax.tree.unflatten(structure, [own.reshape(-1, *leaf.shape[1:]).astype(leaf.dtype) for own, leaf in pairs])


def blank_memory(rows: int, like: Any) -> Float[Array, "rows values"]:
    return jnp.zeros((rows, sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(like))))


def word_stages(
    name: str,
    step: Step,
    params: Params,
    states: tuple[str, Int[Array, " nodes"]],
    words: Int[Array, " nodes"],
    live: Bool[Array, " nodes"],
    width: Widths,
    round_: Int[Array, " nodes"] | int,
    level: Int[Array, " nodes"],
) -> tuple[Arrays, list[Stage], Stage]:
    """For `step(state, word)`: its memories, the stages that fill its tables, and the stage of the step itself.

    Node i starts from its row of the memory in `states`, and writes row i of that memory.
    """
    nodes, tables = jnp.arange(len(words)), step.tables(params)
    memories, fillings = {f"{name}/words": words}, []
    reads = {"state": states, "word": (f"{name}/words", nodes)}
    for path, (layer, embedding) in tables.items():
        table, size = f"{name}/table/{path}", len(embedding)
        memories |= {table: jnp.zeros((size, layer["kernel"].shape[1])), f"{table}/embedding": embedding}
        reads[f"table/{path}"] = table, words
        filling = Stage(
            lambda _, dense, read: dense("layer", read["embedding"]),
            Weights({"layer": layer}, {}),
            {"embedding": (f"{table}/embedding", jnp.arange(size))},
            (table, jnp.arange(size)),
            jnp.zeros(size, bool).at[jnp.where(live, words, size)].set(True, mode="drop"),  # the words that occur
            min(width.bulk, size),
        )
        fillings.append(filling)
    paths = list(tables)

    def rule(others: Others, dense: Dense, read: Arrays) -> Array:
        looked_up = {path: read[f"table/{path}"] for path in paths}
        return pack(step(others, dense, unpack(read["state"], step.result), read["word"], looked_up=looked_up))

    stage = Stage(rule, step.weights(params), reads, (states[0], nodes), live, width.step, "words", round_, level)
    return memories, fillings, stage


# The order in which nodes run.


class _Queue(NamedTuple):
    """A stage's live nodes sorted by round and level, with a step's width of filler on either side."""

    entries: Int[Array, "places columns"]  # time, node, the row written, then the rows read
    starts: Int[Array, " rounds+1"]

    @classmethod
    def of(cls, stage: Stage, rounds: int, levels: int) -> "_Queue":
        time = jnp.where(stage.live, stage.round * levels + stage.level, NOWHERE).astype(jnp.int32)
        columns = [time, jnp.arange(len(time)), stage.writes[1], *(rows for _, rows in stage.reads.values())]
        single_level = isinstance(stage.round, int) and isinstance(stage.level, int)
        order = jnp.nonzero(stage.live, size=len(time), fill_value=len(time))[0] if single_level else jnp.argsort(time)
        filler = jnp.zeros((stage.width, len(columns)), jnp.int32).at[:, 0].set(NOWHERE)
        entries = jnp.concatenate([jnp.stack(columns, 1).astype(jnp.int32), filler])
        starts = stage.width + (time < levels * jnp.arange(rounds + 1)[:, None]).sum(-1, dtype=jnp.int32)
        return cls(jnp.concatenate([filler, entries[order], filler]), starts)

    @property
    def rounds(self) -> Int[Array, ""]:
        """How many rounds it takes to reach the last live node."""
        return (self.starts < self.starts[-1]).sum(dtype=jnp.int32)


class _Lanes(NamedTuple):
    """The nodes of one step. An idle lane writes nowhere."""

    live: Bool[Array, " width"]
    node: Int[Array, " width"]
    written: Int[Array, " width"]
    read: list[Int[Array, " width"]]

    @classmethod
    def of(cls, entries: Array, live: Array) -> "_Lanes":
        return cls(live, entries[:, 1], entries[:, 2], list(entries[:, 3:].T))

    def only_live(self, rows: Int[Array, " width"]) -> Int[Array, " width"]:
        return jnp.where(self.live, rows, NOWHERE)


def _each_step(
    queue: _Queue, round_: Array | int, width: int, body: Callable[[_Lanes, T], T], carry: T, reverse: bool
) -> T:
    """Folds `body` over the steps of one round."""
    first, last = queue.starts[round_], queue.starts[round_ + 1]

    def advance(state: tuple[Array, T]) -> tuple[Array, T]:
        done, carry = state
        entries = jax.lax.dynamic_slice_in_dim(queue.entries, last - done - width if reverse else first + done, width)
        leader = entries[-1 if reverse else 0]
        live = entries[:, 0] == leader[0]
        # Idle lanes repeat a live node. On a row of zeros a module may have no gradient, and 0 * NaN is NaN.
        lanes = _Lanes.of(jnp.where(live[:, None], entries, leader), live)
        return done + live.sum(dtype=jnp.int32), body(lanes, carry)

    return jax.lax.while_loop(lambda state: state[0] < last - first, advance, (jnp.int32(0), carry))[1]


def _each_chunk(queue: _Queue, width: int, body: Callable[[_Lanes, T], T], carry: T) -> T:
    """Folds `body` over all live nodes, whatever their level."""
    first, last = queue.starts[0], queue.starts[-1]

    def advance(index: Array, carry: T) -> T:
        places = first + index * width + jnp.arange(width)
        return body(_Lanes.of(queue.entries.at[places].get(mode="clip"), places < last), carry)

    return jax.lax.fori_loop(0, (last - first + width - 1) // width, advance, carry)


# Running a program, forwards and backwards.


class _Code(NamedTuple):
    """What is static of a stage."""

    rule: Rule
    reads: tuple[tuple[str, str], ...]
    writes: str
    width: int
    tape: str | None
    nodes: int


class _Plan(NamedTuple):
    stages: tuple[_Code, ...]
    repeated: range  # which stages run in every round
    results: tuple[str, ...]
    bulk: int
    dtype: Any


def run(program: Program, bulk: int, dtype: Any) -> Arrays:
    """The memories named in `program.results`; differentiable with respect to the memories and the weights."""
    stages = (*program.before, *program.each_round, *program.after)
    repeated = range(len(program.before), len(stages) - len(program.after))
    codes = tuple(
        _Code(
            s.rule, tuple((name, read[0]) for name, read in s.reads.items()), s.writes[0], s.width, s.tape, len(s.live)
        )
        for s in stages
    )
    queues = [_Queue.of(s, program.rounds if i in repeated else 1, program.levels) for i, s in enumerate(stages)]
    plan = _Plan(codes, repeated, program.results, bulk, dtype)
    return _run(plan, [s.weights for s in stages], program.memories, queues)


def _fold(plan: _Plan, queues: list[_Queue], body: Callable[[int, _Lanes, T], T], carry: T, reverse: bool) -> T:
    """Folds `body(stage, lanes, carry)` over every step of the program."""

    def through(indices: range, round_: Array | int, carry: T) -> T:
        for i in reversed(indices) if reverse else indices:
            carry = _each_step(queues[i], round_, plan.stages[i].width, functools.partial(body, i), carry, reverse)
        return carry

    before, after = range(plan.repeated.start), range(plan.repeated.stop, len(plan.stages))
    rounds = jnp.stack([queues[i].rounds for i in plan.repeated]).max()
    carry = through(after if reverse else before, 0, carry)
    carry = jax.lax.fori_loop(
        0, rounds, lambda r, c: through(plan.repeated, rounds - 1 - r if reverse else r, c), carry
    )
    return through(before if reverse else after, 0, carry)


def _take(memory: Array, rows: Array) -> Array:
    return jnp.take(memory, rows, 0, mode="clip")


def _gather(code: _Code, lanes: _Lanes, memories: Arrays) -> Arrays:
    """What a step reads from these memories."""
    pairs = zip(code.reads, lanes.read, strict=True)
    return {name: _take(memories[memory], rows) for (name, memory), rows in pairs if memory in memories}


def _blank_tapes(plan: _Plan, weights: list[Weights], axis: int) -> Arrays:
    """Room for the inputs (axis 0) or the outputs (axis 1) of every taped layer."""
    return {
        f"{code.tape}/{name}": jnp.zeros((code.nodes, layer["kernel"].shape[axis]))
        for code, own in zip(plan.stages, weights, strict=True)
        if code.tape
        for name, layer in own.layers.items()
    }


def _record(tapes: Arrays, code: _Code, lanes: _Lanes, values: Arrays) -> Arrays:
    nodes = lanes.only_live(lanes.node)
    named = {f"{code.tape}/{name}": value for name, value in values.items()}
    return tapes | {key: tapes[key].at[nodes].set(value, mode="drop") for key, value in named.items()}


def _forward(
    plan: _Plan, weights: list[Weights], memories: Arrays, queues: list[_Queue], record: bool
) -> tuple[Arrays, Arrays, Arrays]:
    """The memories, and the tapes of the layers' inputs and outputs."""
    cast = [
        (for_few_rows if code.tape else cast_kernels)(own.layers, plan.dtype)
        for code, own in zip(plan.stages, weights, strict=True)
    ]

    def step(i: int, lanes: _Lanes, carry: tuple[Arrays, Arrays, Arrays]) -> tuple[Arrays, Arrays, Arrays]:
        memories, inputs, outputs = carry
        code, xs, ys = plan.stages[i], {}, {}

        def dense(name: str, x: Array) -> Array:
            xs[name], ys[name] = x, apply_layer(cast[i][name], x)
            return ys[name]

        row = code.rule(weights[i].others, dense, _gather(code, lanes, memories))
        written = memories[code.writes].at[lanes.only_live(lanes.written)].set(row, mode="drop")
        if code.tape and record:
            inputs, outputs = _record(inputs, code, lanes, xs), _record(outputs, code, lanes, ys)
        return memories | {code.writes: written}, inputs, outputs

    tapes = (_blank_tapes(plan, weights, 0), _blank_tapes(plan, weights, 1)) if record else ({}, {})
    return _fold(plan, queues, step, (memories, *tapes), reverse=False)


def _forward_for_gradient(plan: _Plan, *given: Any) -> tuple[Arrays, tuple[Any, ...]]:
    """JAX says which memories depend on what is being differentiated. The rest, such as the images, get no gradient."""
    weights, memories, queues = jax.tree.map(lambda own: own.value, given)
    floats = [name for name, own in memories.items() if jnp.issubdtype(own.dtype, jnp.floating)]
    varying = {name for name in floats if given[1][name].perturbed} | {code.writes for code in plan.stages}
    memories, inputs, outputs = _forward(plan, weights, memories, queues, record=True)
    constants = {name: memories.pop(name) for name in sorted(memories.keys() - varying)}
    return {name: memories[name] for name in plan.results}, (weights, memories, constants, queues, inputs, outputs)


@jax.custom_vjp
def _replay(x: Array, y: Array, backwards: Layer) -> Array:
    """A layer whose output is on the tape."""
    return y


_replay.defvjp(lambda x, y, backwards: (y, backwards), lambda backwards, dy: (apply_layer(backwards, dy), dy, None))


def _backwards(layer: Layer) -> Layer:
    """The layer that takes the gradient of this one's output to that of its input."""
    kernel = layer["kernel"]
    return {"turned": kernel} if kernel.size >= products.LARGE_KERNEL else {"kernel": products.transposed(kernel)}


def _backward(plan: _Plan, saved: tuple[Any, ...], d_results: Arrays) -> tuple[Any, ...]:
    weights, memories, constants, queues, inputs, outputs = saved
    backwards = [
        {name: _backwards(layer) for name, layer in cast_kernels(own.layers, plan.dtype).items()} if code.tape else {}
        for code, own in zip(plan.stages, weights, strict=True)
    ]

    def step(i: int, lanes: _Lanes, carry: tuple[Arrays, Arrays, list[Weights]]) -> tuple[Arrays, Arrays, list[Any]]:
        d_memories, d_outputs, d_weights = carry
        code, own, fixed = plan.stages[i], weights[i], _gather(plan.stages[i], lanes, constants)
        d_row = jnp.where(lanes.live[:, None], _take(d_memories[code.writes], lanes.written), 0)

        def replayed(ys: Arrays, others: Others, read: Arrays) -> Array:
            return code.rule(others, lambda name, x: _replay(x, ys[name], backwards[i][name]), read | fixed)

        def recomputed(layers: dict[str, Layer], others: Others, read: Arrays) -> Array:
            return code.rule(others, dense_of(cast_kernels(layers, plan.dtype)), read | fixed)

        (d_layers, d_others), read = d_weights[i], _gather(code, lanes, memories)
        if code.tape:
            ys = {name: _take(d_outputs[f"{code.tape}/{name}"], lanes.node) for name in own.layers}
            d_ys, more_others, d_read = jax.vjp(replayed, ys, own.others, read)[1](d_row)
            d_outputs = _record(d_outputs, code, lanes, d_ys)
        else:
            more_layers, more_others, d_read = jax.vjp(recomputed, own.layers, own.others, read)[1](d_row)
            d_layers = jax.tree.map(jnp.add, d_layers, more_layers)
        for (name, memory), rows in zip(code.reads, lanes.read, strict=True):
            if name in d_read:
                added = d_memories[memory].at[lanes.only_live(rows)].add(d_read[name], mode="drop")
                d_memories = d_memories | {memory: added}
        d_own = Weights(d_layers, jax.tree.map(jnp.add, d_others, more_others))
        return d_memories, d_outputs, [*d_weights[:i], d_own, *d_weights[i + 1 :]]

    d_results = {name: own for name, own in d_results.items() if not isinstance(own, SymbolicZero)}
    start = (
        jax.tree.map(jnp.zeros_like, memories) | d_results,
        outputs,  # each node's outputs give way to their gradients
        jax.tree.map(jnp.zeros_like, weights),
    )
    d_memories, d_outputs, d_weights = _fold(plan, queues, step, start, reverse=True)
    for i, code in enumerate(plan.stages):
        if code.tape:
            add = functools.partial(_add_layer_gradients, code.tape, inputs, d_outputs, plan.dtype)
            d_layers = _each_chunk(queues[i], min(plan.bulk, code.nodes), add, d_weights[i].layers)
            d_weights[i] = d_weights[i]._replace(layers=d_layers)
    return d_weights, d_memories | dict.fromkeys(constants), None


def _add_layer_gradients(
    tape: str, inputs: Arrays, d_outputs: Arrays, dtype: Any, lanes: _Lanes, sums: dict[str, Layer]
) -> dict[str, Layer]:
    added = {}
    for name, layer in sums.items():
        dy = jnp.where(lanes.live[:, None], _take(d_outputs[f"{tape}/{name}"], lanes.node), 0)
        x = _take(inputs[f"{tape}/{name}"], lanes.node)
        gradients = {"kernel": products.weight_gradient(x.astype(dtype), dy), "bias": dy.sum(0)}
        added[name] = {part: total + gradients[part] for part, total in layer.items()}
    return added


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run(plan: _Plan, weights: list[Weights], memories: Arrays, queues: list[_Queue]) -> Arrays:
    memories = _forward(plan, weights, memories, queues, record=False)[0]
    return {name: memories[name] for name in plan.results}


_run.defvjp(_forward_for_gradient, _backward, symbolic_zeros=True)
