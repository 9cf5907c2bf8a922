"""The baselines that attend at every word: SoftAtt, and its successors Att2in and AdaAtt."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cmas_jax.models.baselines.baseline import RegionEncoder
from cmas_jax.models.baselines.flat_baseline import FlatBaseline, FlatNetwork
from cmas_jax.models.findings_encoder import FindingsEncoder
from cmas_jax.models.interface import Inputs, Term
from cmas_jax.models.layers import Attention, Lstm, LstmState, Memory, lstm_update, masked_mean, regions, zero_state
from cmas_jax.models.registry import register
from cmas_jax.models.search import IMPOSSIBLE


class SoftAttNetwork(FlatNetwork):
    """SoftAtt (Xu et al., 2015): gated attention at every word, over image regions, Findings sentences or both."""

    def setup(self) -> None:
        super().setup()
        spec, size, dtype = self.spec, self.spec.config.hidden_size, self.spec.compute_dtype
        self.regions = RegionEncoder(spec)
        self.findings = FindingsEncoder(
            spec.vocabulary, spec.config.embedding_size, size, spec.max_sentences, dtype, spec.config.fast
        )
        self.first_state = nn.Dense(2 * size, dtype=dtype)
        self.attention = Attention(size, dtype)
        self.gate = nn.Dense(1, dtype=dtype)
        self.lstm = Lstm(size, dtype)
        self.deep_output = nn.Dense(size, dtype=dtype)

    def start(self, inputs: Inputs) -> tuple[Memory, LstmState]:
        sources = [self.regions(inputs)] if self.spec.sees_image else []
        if self.spec.sees_findings:
            assert inputs.findings is not None
            sources.append(self.findings(inputs.findings))
        values, mask = (jnp.concatenate(parts, 1) for parts in zip(*sources, strict=True))
        first = jnp.tanh(self.first_state(masked_mean(values, mask)).astype(jnp.float32))
        return self.attention.remember(values, mask), LstmState(*jnp.split(first, 2, -1))

    def step(self, context: Memory, state: LstmState, word: Array) -> tuple[LstmState, Array, Array]:
        attended, weights = self.attention(context, state.hidden)
        seen = jnp.concatenate([word, nn.sigmoid(self.gate(state.hidden)) * attended], -1)
        state = self.lstm(state, seen)
        return state, jnp.tanh(self.deep_output(jnp.concatenate([state.hidden, seen], -1))), weights


@register("softatt")
class SoftAtt(FlatBaseline):
    network = SoftAttNetwork
    reads_settings = FlatBaseline.reads_settings
    reads_findings = True

    def penalties(
        self, context: Memory, weights: Float[Array, "rows steps positions"], live: Bool[Array, "rows steps"]
    ) -> dict[str, Term]:
        """The doubly stochastic penalty, sum_i (1 - sum_t alpha_ti)^2, less its least possible value.

        That value depends only on the numbers of words and positions, so the gradient is the same.
        """
        received = jnp.where(live[..., None], weights, 0).sum(1)
        even_share = masked_mean(received[..., None], context.mask)
        total = jnp.where(context.mask, (received - even_share) ** 2, 0).sum()
        return {"attention": Term(total, live.sum(dtype=jnp.float32))}


class Att2inNetwork(FlatNetwork):
    """Att2in (Rennie et al., 2017): the attended feature enters the LSTM's cell candidate, and none of its gates."""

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


class AdaAttNetwork(FlatNetwork):
    """AdaAtt (Lu et al., 2017): a visual sentinel competes with the regions, so that a word may attend to none."""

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
