"""AdaAtt (Lu et al., 2017): a visual sentinel competes with the regions, so that a word may attend to none."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from cmas_jax.models.baselines.baseline import RegionEncoder
from cmas_jax.models.baselines.flat_baseline import FlatBaseline, FlatNetwork
from cmas_jax.models.interface import Inputs
from cmas_jax.models.layers import Attention, Lstm, LstmState, Memory, masked_mean, regions, zero_state
from cmas_jax.models.registry import register
from cmas_jax.models.search import IMPOSSIBLE


class AdaAttNetwork(FlatNetwork):
    def setup(self) -> None:
        super().setup()
        size, dtype = self.spec.config.hidden_size, self.spec.compute_dtype
        self.regions = RegionEncoder(self.spec)
        self.image = nn.Dense(self.spec.config.embedding_size, dtype=dtype)
        self.lstm = Lstm(size, dtype)
        self.attention = Attention(size, dtype)
        self.sentinel_gate = nn.Dense(size, dtype=dtype)
        self.sentinel_key = nn.Dense(size, dtype=dtype)

    def start(self, inputs: Inputs) -> tuple[tuple[Memory, Array], LstmState]:
        image = nn.relu(self.image(masked_mean(*regions(inputs))))
        return (self.attention.remember(*self.regions(inputs)), image), zero_state(len(image), self.lstm.size)

    def step(self, context: tuple[Memory, Array], state: LstmState, word: Array) -> tuple[LstmState, Array, Array]:
        """The regions' weights sum to one less the sentinel's."""
        memory, image = context
        seen = jnp.concatenate([word, image], -1)
        gate = nn.sigmoid(self.sentinel_gate(jnp.concatenate([seen, state.hidden], -1)))
        state = self.lstm(state, seen)
        sentinel = gate * jnp.tanh(state.cell)

        query = self.attention.query(state.hidden)[:, None]
        of_regions, of_sentinel = (
            (jnp.tanh(keys + query) * self.attention.score).sum(-1)
            for keys in (memory.keys, self.sentinel_key(sentinel)[:, None])
        )
        shares = nn.softmax(jnp.concatenate([jnp.where(memory.mask, of_regions, IMPOSSIBLE), of_sentinel], -1))
        weights, unseen = shares[:, :-1], shares[:, -1:]
        attended = (weights[..., None] * memory.values).sum(1) + unseen * sentinel
        return state, attended + state.hidden, weights


@register("adaatt")
class AdaAtt(FlatBaseline):
    network = AdaAttNetwork
    reads_settings = FlatBaseline.reads_settings
