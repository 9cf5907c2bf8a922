"""Runs a program, forwards and backwards.

Autodiff cannot reverse a loop of unknown length, and through a scan it would add into every weight's gradient at
every step. Here the backward loop carries only the gradients of memories, and each weight's gradient is a few
large products over the tape afterwards.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cmas_jax.models import products
from cmas_jax.models.scheduled.program import Dense, Layer, Program, apply_layer, cast_kernels, dense_of, for_few_rows
from cmas_jax.models.scheduled.queue import Lanes, Queue, each_chunk, each_step, enqueue

T = TypeVar("T")
Arrays = dict[str, Array]
Layers = dict[str, Layer]


class _Code(NamedTuple):
    """What is static of a stage."""

    step: Callable[[Dense, Arrays], Array]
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
    """The memories named in `program.results`; differentiable with respect to the memories and the layers."""
    stages = (*program.before, *program.each_round, *program.after)
    repeated = range(len(program.before), len(stages) - len(program.after))
    codes = tuple(
        _Code(
            s.step, tuple((name, read[0]) for name, read in s.reads.items()), s.writes[0], s.width, s.tape, len(s.live)
        )
        for s in stages
    )
    queues = [enqueue(s, program.rounds if i in repeated else 1, program.levels) for i, s in enumerate(stages)]
    plan = _Plan(codes, repeated, program.results, bulk, dtype)
    return _run(plan, [dict(s.layers) for s in stages], program.memories, program.constants, queues)


def _fold(plan: _Plan, queues: list[Queue], body: Callable[[int, Lanes, T], T], carry: T, reverse: bool) -> T:
    """Folds `body(stage, lanes, carry)` over every step of the program."""

    def through(indices: range, round_: Array | int, carry: T) -> T:
        for i in reversed(indices) if reverse else indices:
            carry = each_step(queues[i], round_, plan.stages[i].width, functools.partial(body, i), carry, reverse)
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


def _gather(code: _Code, lanes: Lanes, memories: Arrays) -> Arrays:
    """What a step reads from these memories."""
    pairs = zip(code.reads, lanes.read, strict=True)
    return {name: _take(memories[memory], rows) for (name, memory), rows in pairs if memory in memories}


def _blank_tapes(plan: _Plan, layers: list[Layers], axis: int) -> Arrays:
    """Room for the inputs (axis 0) or the outputs (axis 1) of every taped layer."""
    return {
        f"{code.tape}/{name}": jnp.zeros((code.nodes, layer["kernel"].shape[axis]))
        for code, own in zip(plan.stages, layers, strict=True)
        if code.tape
        for name, layer in own.items()
    }


def _record(tapes: Arrays, code: _Code, lanes: Lanes, values: Arrays) -> Arrays:
    nodes = lanes.only_live(lanes.node)
    named = {f"{code.tape}/{name}": value for name, value in values.items()}
    return tapes | {key: tapes[key].at[nodes].set(value, mode="drop") for key, value in named.items()}


def _forward(
    plan: _Plan, layers: list[Layers], memories: Arrays, constants: Arrays, queues: list[Queue], record: bool = True
) -> tuple[Arrays, tuple[Any, ...]]:
    cast = [
        (for_few_rows if code.tape else cast_kernels)(own, plan.dtype)
        for code, own in zip(plan.stages, layers, strict=True)
    ]

    def step(i: int, lanes: Lanes, carry: tuple[Arrays, Arrays, Arrays]) -> tuple[Arrays, Arrays, Arrays]:
        memories, inputs, outputs = carry
        code, xs, ys = plan.stages[i], {}, {}

        def dense(name: str, x: Array) -> Array:
            xs[name], ys[name] = x, apply_layer(cast[i][name], x)
            return ys[name]

        row = code.step(dense, _gather(code, lanes, memories) | _gather(code, lanes, constants))
        written = memories[code.writes].at[lanes.only_live(lanes.written)].set(row, mode="drop")
        if code.tape and record:
            inputs, outputs = _record(inputs, code, lanes, xs), _record(outputs, code, lanes, ys)
        return memories | {code.writes: written}, inputs, outputs

    tapes = (_blank_tapes(plan, layers, 0), _blank_tapes(plan, layers, 1)) if record else ({}, {})
    memories, inputs, outputs = _fold(plan, queues, step, (memories, *tapes), reverse=False)
    return {name: memories[name] for name in plan.results}, (layers, memories, constants, queues, inputs, outputs)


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
    layers, memories, constants, queues, inputs, outputs = saved
    backwards = [
        {name: _backwards(layer) for name, layer in cast_kernels(own, plan.dtype).items()} if code.tape else {}
        for code, own in zip(plan.stages, layers, strict=True)
    ]

    def step(i: int, lanes: Lanes, carry: tuple[Arrays, Arrays, list[Layers]]) -> tuple[Arrays, Arrays, list[Layers]]:
        d_memories, d_outputs, d_layers = carry
        code, fixed = plan.stages[i], _gather(plan.stages[i], lanes, constants)
        d_row = jnp.where(lanes.live[:, None], _take(d_memories[code.writes], lanes.written), 0)

        def replayed(ys: Arrays, read: Arrays) -> Array:
            return code.step(lambda name, x: _replay(x, ys[name], backwards[i][name]), read | fixed)

        def recomputed(own: Layers, read: Arrays) -> Array:
            return code.step(dense_of(cast_kernels(own, plan.dtype)), read | fixed)

        if code.tape:
            ys = {name: _take(d_outputs[f"{code.tape}/{name}"], lanes.node) for name in layers[i]}
            d_ys, d_read = jax.vjp(replayed, ys, _gather(code, lanes, memories))[1](d_row)
            d_outputs = _record(d_outputs, code, lanes, d_ys)
        else:
            d_own, d_read = jax.vjp(recomputed, layers[i], _gather(code, lanes, memories))[1](d_row)
            d_layers = [*d_layers[:i], jax.tree.map(jnp.add, d_layers[i], d_own), *d_layers[i + 1 :]]
        for (name, memory), rows in zip(code.reads, lanes.read, strict=True):
            if name in d_read:
                added = d_memories[memory].at[lanes.only_live(rows)].add(d_read[name], mode="drop")
                d_memories = d_memories | {memory: added}
        return d_memories, d_outputs, d_layers

    start = (
        jax.tree.map(jnp.zeros_like, memories) | d_results,
        outputs,  # each node's outputs give way to their gradients
        jax.tree.map(jnp.zeros_like, layers),
    )
    d_memories, d_outputs, d_layers = _fold(plan, queues, step, start, reverse=True)
    for i, code in enumerate(plan.stages):
        if code.tape:
            add = functools.partial(_add_weight_gradients, code.tape, inputs, d_outputs, plan.dtype)
            d_layers[i] = each_chunk(queues[i], min(plan.bulk, code.nodes), add, d_layers[i])
    return d_layers, d_memories, None, None


def _add_weight_gradients(
    tape: str, inputs: Arrays, d_outputs: Arrays, dtype: Any, lanes: Lanes, sums: Layers
) -> Layers:
    added = {}
    for name, layer in sums.items():
        dy = jnp.where(lanes.live[:, None], _take(d_outputs[f"{tape}/{name}"], lanes.node), 0)
        x = _take(inputs[f"{tape}/{name}"], lanes.node)
        gradients = {"kernel": products.weight_gradient(x.astype(dtype), dy), "bias": dy.sum(0)}
        added[name] = {part: total + gradients[part] for part, total in layer.items()}
    return added


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run(plan: _Plan, layers: list[Layers], memories: Arrays, constants: Arrays, queues: list[Queue]) -> Arrays:
    return _forward(plan, layers, memories, constants, queues, record=False)[0]


_run.defvjp(_forward, _backward)
