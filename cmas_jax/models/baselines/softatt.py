"""SoftAtt (Xu et al., 2015): gated attention at every word, over image regions, Findings sentences or both."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cmas_jax.models.baselines.baseline import RegionEncoder
from cmas_jax.models.baselines.flat_baseline import FlatBaseline, FlatNetwork
from cmas_jax.models.findings_encoder import FindingsEncoder
from cmas_jax.models.interface import Inputs, Term
from cmas_jax.models.layers import Attention, Lstm, LstmState, Memory, masked_mean
from cmas_jax.models.registry import register


class SoftAttNetwork(FlatNetwork):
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
    reads_settings = (*FlatBaseline.reads_settings, "model.baselines.attention_penalty")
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
        return {"attention": Term(total, live.sum(dtype=jnp.float32), self.spec.config.baselines.attention_penalty)}
