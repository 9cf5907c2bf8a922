"""Att2in (Rennie et al., 2017): the attended feature enters the LSTM's cell candidate, and none of its gates."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from cmas_jax.models.baselines.baseline import RegionEncoder
from cmas_jax.models.baselines.flat_baseline import FlatBaseline, FlatNetwork
from cmas_jax.models.interface import Inputs
from cmas_jax.models.layers import Attention, LstmState, Memory, lstm_update, zero_state
from cmas_jax.models.registry import register


class Att2inNetwork(FlatNetwork):
    def setup(self) -> None:
        super().setup()
        size, dtype = self.spec.config.hidden_size, self.spec.compute_dtype
        self.regions = RegionEncoder(self.spec)
        self.attention = Attention(size, dtype)
        self.gates = nn.Dense(4 * size, dtype=dtype)
        self.to_candidate = nn.Dense(size, use_bias=False, dtype=dtype)

    def start(self, inputs: Inputs) -> tuple[Memory, LstmState]:
        memory = self.attention.remember(*self.regions(inputs))
        return memory, zero_state(len(memory.mask), self.spec.config.hidden_size)

    def step(self, context: Memory, state: LstmState, word: Array) -> tuple[LstmState, Array, Array]:
        attended, weights = self.attention(context, state.hidden)
        write, forget, candidate, read = jnp.split(self.gates(jnp.concatenate([word, state.hidden], -1)), 4, -1)
        gates = jnp.concatenate([write, forget, candidate + self.to_candidate(attended), read], -1)
        state = lstm_update(gates, state.cell)
        return state, state.hidden, weights


@register("att2in")
class Att2in(FlatBaseline):
    network = Att2inNetwork
    reads_settings = FlatBaseline.reads_settings
