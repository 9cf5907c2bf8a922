"""Layers that several models share."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key

from cmas_jax.models.interface import Inputs
from cmas_jax.models.products import dense_product
from cmas_jax.models.search import IMPOSSIBLE


class LstmState(NamedTuple):
    hidden: Float[Array, "rows hidden"]
    cell: Float[Array, "rows hidden"]


class Memory(NamedTuple):
    """What attention reads."""

    values: Float[Array, "rows positions channels"]
    keys: Float[Array, "rows positions hidden"]
    mask: Bool[Array, "rows positions"]


def lstm_update(gates: Float[Array, "rows 4*hidden"], cell: Float[Array, "rows hidden"] | float) -> LstmState:
    """The gates are input, forget, candidate and output. The forget gate starts open."""
    write, forget, candidate, read = jnp.split(gates.astype(jnp.float32), 4, -1)
    cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * jnp.tanh(candidate)
    return LstmState(nn.sigmoid(read) * jnp.tanh(cell), cell)


def zero_state(rows: int, size: int) -> LstmState:
    return LstmState(jnp.zeros((rows, size)), jnp.zeros((rows, size)))


class Lstm(nn.Module):
    size: int
    dtype: Any = jnp.float32

    def setup(self) -> None:
        self.input = nn.Dense(4 * self.size, dtype=self.dtype)
        self.recurrent = nn.Dense(4 * self.size, use_bias=False, dtype=self.dtype)

    def __call__(self, state: LstmState | None, x: Float[Array, "rows channels"]) -> LstmState:
        """No state stands for one of zeros, and saves its product."""
        recurrent, cell = (0.0, 0.0) if state is None else (self.recurrent(state.hidden), state.cell)
        return lstm_update(self.input(x) + recurrent, cell)


class Attention(nn.Module):
    """Additive attention (CMAS eq. 2-4)."""

    size: int
    dtype: Any = jnp.float32

    def setup(self) -> None:
        self.key = nn.Dense(self.size, dtype=self.dtype, dot_general=dense_product)
        self.query = nn.Dense(self.size, use_bias=False, dtype=self.dtype)
        self.score = self.param("score", nn.initializers.normal(self.size**-0.5), (self.size,))

    def remember(self, values: Float[Array, "rows positions channels"], mask: Bool[Array, "rows positions"]) -> Memory:
        """Projects the keys, once for a study."""
        return Memory(values, self.key(values).astype(jnp.float32), mask)

    def energy(self, memory: Memory, state: Float[Array, "rows channels"]) -> Float[Array, "rows positions"]:
        """How well each position suits the state, before the softmax."""
        hidden = jnp.tanh(memory.keys + self.query(state)[:, None])  # eq. 2
        return jnp.einsum("rph,rh->rp", hidden, jnp.broadcast_to(self.score, (len(state), self.size)))

    def __call__(self, memory: Memory, state: Float[Array, "rows channels"]) -> tuple[Array, Array]:
        """The attended value, and the weights."""
        energy = jnp.where(memory.mask, self.energy(memory, state), IMPOSSIBLE)
        weights = jnp.where(memory.mask, nn.softmax(energy), 0)  # eq. 3
        return jnp.einsum("rp,rpc->rc", weights, memory.values.astype(jnp.float32)), weights  # eq. 4


def regions(inputs: Inputs) -> tuple[Float[Array, "batch regions channels"], Bool[Array, "batch regions"]]:
    """The positions of all views side by side, and which of them exist."""
    batch, views, positions, channels = inputs.features.shape
    return inputs.features.reshape(batch, views * positions, channels), jnp.repeat(inputs.views, positions, 1)


def masked_mean(values: Float[Array, "rows positions channels"], mask: Bool[Array, "rows positions"]) -> Array:
    total = jnp.einsum("rp,rpc->rc", mask.astype(jnp.float32), values.astype(jnp.float32))
    return total / jnp.maximum(mask.sum(1, keepdims=True), 1)


def dropout_mask(keys: Key[Array, " rows"] | None, rate: float, shape: tuple[int, ...], salt: int = 0) -> Array | None:
    """A scaled mask for each row, or None where there is no dropout. Each use in a model needs its own salt."""
    if keys is None or not rate:
        return None
    keep = jax.vmap(lambda key: jax.random.bernoulli(jax.random.fold_in(key, salt), 1 - rate, shape))(keys)
    return keep / (1 - rate)


def dropout(x: Float[Array, "rows ..."], keys: Key[Array, " rows"] | None, rate: float, salt: int = 0) -> Array:
    mask = dropout_mask(keys, rate, x.shape[1:], salt)
    return x if mask is None else (x * mask).astype(x.dtype)
