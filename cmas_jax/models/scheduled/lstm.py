"""An LSTM over words, as stages. A state is one row: the hidden vector, then the cell."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from cmas_jax.models.layers import lstm_update
from cmas_jax.models.scheduled.program import Dense, Layer, Stage


def hidden_of(state: Array) -> Array:
    return state[..., : state.shape[-1] // 2]


def cell_of(state: Array) -> Array:
    return state[..., state.shape[-1] // 2 :]


def next_state(gates: Array, cell: Array | float) -> Array:
    return jnp.concatenate(lstm_update(gates, jnp.asarray(cell)), -1)


def word_step(dense: Dense, read: dict[str, Array]) -> Array:
    """The input's share of the gates is looked up, which leaves one product in the loop."""
    return next_state(read["gates"] + dense("recurrent", hidden_of(read["state"])), cell_of(read["state"]))


def _input_gates(dense: Dense, read: dict[str, Array]) -> Array:
    return dense("input", read["embedding"])


def gates_stage(
    embedding: str,
    gates: str,
    layer: Layer,
    size: int,
    words: Int[Array, " nodes"],
    live: Bool[Array, " nodes"],
    width: int,
) -> Stage:
    """Fills the memory `gates` with `embedding @ W`, for the words that live nodes read."""
    used = jnp.zeros(size, bool).at[jnp.where(live, words, size)].set(True, mode="drop")
    rows = jnp.arange(size)
    return Stage(
        _input_gates, {"input": layer}, {"embedding": (embedding, rows)}, (gates, rows), used, min(width, size)
    )
