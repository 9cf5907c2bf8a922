"""CoAtt (Jing et al., 2018): a sentence LSTM attends both to image regions and to the tags predicted for them."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from cmas_jax.models.baselines.baseline import RegionEncoder, embedding
from cmas_jax.models.baselines.hierarchical import HierarchicalBaseline, Plan, SentenceNetwork
from cmas_jax.models.interface import Batch, Inputs, Term
from cmas_jax.models.layers import Attention, Lstm, LstmState, Memory, masked_mean, zero_state
from cmas_jax.models.registry import register


class CoAttContext(NamedTuple):
    regions: Memory
    tags: Memory
    tag_logits: Float[Array, "batch terms"]


class CoAttNetwork(SentenceNetwork):
    def setup(self) -> None:
        size, dtype = self.spec.config.hidden_size, self.spec.compute_dtype
        self.regions = RegionEncoder(self.spec)
        self.classifier = nn.Dense(self.spec.terms, dtype=dtype)
        self.tag_embedding = embedding(self.spec.terms, self.spec)
        self.visual = Attention(size, dtype)
        self.semantic = Attention(size, dtype)
        self.joint = nn.Dense(size, dtype=dtype)
        self.lstm = Lstm(size, dtype)
        self.topic = nn.Dense(size, dtype=dtype)
        self.stop = nn.Sequential([nn.Dense(size, dtype=dtype), jnp.tanh, nn.Dense(2, dtype=dtype)])

    def start(self, inputs: Inputs) -> tuple[CoAttContext, LstmState]:
        values, mask = self.regions(inputs)
        logits = self.classifier(masked_mean(values, mask)).astype(jnp.float32)
        top_logits, top = jax.lax.top_k(logits, min(self.spec.config.baselines.top_tags, self.spec.terms))
        # A normal study has top tags too. Scaling by probability tells them from tags that are present.
        tags = self.tag_embedding(top) * jax.lax.stop_gradient(nn.sigmoid(top_logits))[..., None]
        context = CoAttContext(
            self.visual.remember(values, mask), self.semantic.remember(tags, jnp.ones(top.shape, bool)), logits
        )
        return context, zero_state(len(mask), self.lstm.size)

    def step(self, context: CoAttContext, state: LstmState) -> tuple[LstmState, Plan]:
        visual, weights = self.visual(context.regions, state.hidden)
        semantic, _ = self.semantic(context.tags, state.hidden)
        joint = self.joint(jnp.concatenate([visual, semantic], -1))
        after = self.lstm(state, joint)
        topic = jnp.tanh(self.topic(jnp.concatenate([after.hidden, joint], -1)))
        stop = self.stop(jnp.concatenate([state.hidden, after.hidden], -1))
        return after, Plan(topic, stop, jnp.zeros((len(topic), 1)), weights)


@register("coatt")
class CoAtt(HierarchicalBaseline):
    network = CoAttNetwork
    reads_settings = (*HierarchicalBaseline.reads_settings, "model.baselines.top_tags")

    def penalties(self, context: CoAttContext, batch: Batch, count: Array) -> dict[str, Term]:
        errors = optax.sigmoid_binary_cross_entropy(context.tag_logits, batch.terms).sum(1)
        return {"tags": Term(jnp.where(batch.present, errors, 0).sum(), count)}
