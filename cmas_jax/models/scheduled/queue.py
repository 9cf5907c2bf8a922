"""The order in which a stage's nodes run."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from cmas_jax.models.scheduled.program import NOWHERE, Stage

T = TypeVar("T")


class Queue(NamedTuple):
    """Live nodes sorted by round and level, with a step's width of filler on either side."""

    entries: Int[Array, "places columns"]  # time, node, the row written, then the rows read
    starts: Int[Array, " rounds+1"]

    @property
    def rounds(self) -> Int[Array, ""]:
        """How many rounds it takes to reach the last live node."""
        return (self.starts < self.starts[-1]).sum(dtype=jnp.int32)


class Lanes(NamedTuple):
    """The nodes of one step. An idle lane reads valid rows, and writes nowhere."""

    live: Bool[Array, " width"]
    node: Int[Array, " width"]
    written: Int[Array, " width"]
    read: list[Int[Array, " width"]]

    def only_live(self, rows: Int[Array, " width"]) -> Int[Array, " width"]:
        return jnp.where(self.live, rows, NOWHERE)


def enqueue(stage: Stage, rounds: int, levels: int) -> Queue:
    time = jnp.where(stage.live, stage.round * levels + stage.level, NOWHERE).astype(jnp.int32)
    columns = [time, jnp.arange(len(time)), stage.writes[1], *(rows for _, rows in stage.reads.values())]
    single_level = isinstance(stage.round, int) and isinstance(stage.level, int)
    order = jnp.nonzero(stage.live, size=len(time), fill_value=len(time))[0] if single_level else jnp.argsort(time)
    filler = jnp.zeros((stage.width, len(columns)), jnp.int32).at[:, 0].set(NOWHERE)
    entries = jnp.concatenate([jnp.stack(columns, 1).astype(jnp.int32), filler])
    starts = stage.width + (time < levels * jnp.arange(rounds + 1)[:, None]).sum(-1, dtype=jnp.int32)
    return Queue(jnp.concatenate([filler, entries[order], filler]), starts)


def _lanes(entries: Array, live: Array) -> Lanes:
    return Lanes(live, entries[:, 1], entries[:, 2], list(entries[:, 3:].T))


def each_step(
    queue: Queue, round_: Array | int, width: int, body: Callable[[Lanes, T], T], carry: T, reverse: bool
) -> T:
    """Folds `body` over the steps of one round."""
    first, last = queue.starts[round_], queue.starts[round_ + 1]

    def advance(state: tuple[Array, T]) -> tuple[Array, T]:
        done, carry = state
        entries = jax.lax.dynamic_slice_in_dim(queue.entries, last - done - width if reverse else first + done, width)
        live = entries[:, 0] == entries[-1 if reverse else 0, 0]
        return done + live.sum(dtype=jnp.int32), body(_lanes(entries, live), carry)

    return jax.lax.while_loop(lambda state: state[0] < last - first, advance, (jnp.int32(0), carry))[1]


def each_chunk(queue: Queue, width: int, body: Callable[[Lanes, T], T], carry: T) -> T:
    """Folds `body` over all live nodes, whatever their level."""
    first, last = queue.starts[0], queue.starts[-1]

    def advance(index: Array, carry: T) -> T:
        places = first + index * width + jnp.arange(width)
        return body(_lanes(queue.entries.at[places].get(mode="clip"), places < last), carry)

    return jax.lax.fori_loop(0, (last - first + width - 1) // width, advance, carry)


def while_pending(
    pending: Bool[Array, " rows"],
    width: int,
    body: Callable[[Array, Array, T], tuple[Array, T]],
    carry: T,
    leave: Array | int = 0,
) -> tuple[Bool[Array, " rows"], T]:
    """For work that is not known ahead. `body(rows to read, rows to write, carry)` says which rows have more to do.

    It stops with at most `leave` rows still pending, and returns them too.
    """

    def advance(state: tuple[Array, T]) -> tuple[Array, T]:
        pending, carry = state
        live, rows = jax.lax.top_k(pending.astype(jnp.float32), min(width, len(pending)))
        written = jnp.where(live > 0, rows, NOWHERE)
        more, carry = body(rows, written, carry)
        return pending.at[written].set(more, mode="drop"), carry

    return jax.lax.while_loop(lambda state: state[0].sum() > leave, advance, (pending, carry))
