"""HRGR-Agent (Li et al., 2018): for each sentence's topic, a policy retrieves a template or has it generated.

Paraphrases are not grouped into one template, and rewards are for whole sentences, not single words.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from cmas_jax.models import layout
from cmas_jax.models.baselines.baseline import RegionEncoder
from cmas_jax.models.baselines.hierarchical import HierarchicalBaseline, Plan, SentenceNetwork
from cmas_jax.models.baselines.templates import fit_templates, mine_templates
from cmas_jax.models.interface import FIRST_TEMPLATE, NO_WRITER, Corpus, Inputs, Reports, Variables
from cmas_jax.models.layers import Attention, Lstm, LstmState, Memory, zero_state
from cmas_jax.models.registry import register
from cmas_jax.models.search import IMPOSSIBLE
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import PAD


class HrgrNetwork(SentenceNetwork):
    def setup(self) -> None:
        size, dtype = self.spec.config.hidden_size, self.spec.compute_dtype
        self.regions = RegionEncoder(self.spec)
        self.attention = Attention(size, dtype)
        self.lstm = Lstm(size, dtype)
        self.topic = nn.Dense(size, dtype=dtype)
        self.stop = nn.Dense(2, dtype=dtype)
        self.policy = nn.Dense(1 + self.spec.config.baselines.templates, dtype=dtype)

    def start(self, inputs: Inputs) -> tuple[Memory, LstmState]:
        memory = self.attention.remember(*self.regions(inputs))
        return memory, zero_state(len(memory.mask), self.lstm.size)

    def step(self, context: Memory, state: LstmState) -> tuple[LstmState, Plan]:
        attended, weights = self.attention(context, state.hidden)
        state = self.lstm(state, attended)
        topic = jnp.tanh(self.topic(state.hidden))
        return state, Plan(topic, self.stop(state.hidden), self.policy(topic), weights)


@register("hrgr")
class Hrgr(HierarchicalBaseline):
    network = HrgrNetwork
    reads_settings = (
        *HierarchicalBaseline.reads_settings,
        "model.baselines.templates",
        "model.baselines.template_min_reports",
    )

    def init(self, key: Array, inputs: Inputs, corpus: Corpus) -> Variables:
        templates = jnp.asarray(mine_templates(corpus.tokens, self.spec))
        return super().init(key, inputs, corpus) | {"constants": {"templates": templates}}

    def quoted_sentences(self, variables: Variables) -> list[Array]:
        return list(variables["constants"]["templates"])

    def plan(self, variables: Variables, inputs: Inputs) -> tuple[Any, Plan]:
        context, plan = super().plan(variables, inputs)
        exists = jnp.pad(variables["constants"]["templates"][:, 0] != PAD, (1, 0), constant_values=True)
        return context, plan._replace(source=jnp.where(exists, plan.source, IMPOSSIBLE))

    def imitated_actions(self, variables: Variables, targets: Reports) -> Array:
        table = variables["constants"]["templates"]
        templates = fit_templates(table, jnp.zeros(len(table), jnp.int32), self.spec)
        matches = (layout.to_grid(targets.tokens, self.spec)[:, :, None] == templates).all(-1)
        actions = jnp.where(matches.any(-1), FIRST_TEMPLATE + matches.argmax(-1), NO_WRITER)
        return jnp.where(targets.actions == STOP, STOP, actions)

    def retrieve(self, variables: Variables, action: Array, start: Array) -> Array:
        templates = jnp.asarray(variables["constants"]["templates"])[jnp.maximum(action - FIRST_TEMPLATE, 0)]
        return jnp.where((action >= FIRST_TEMPLATE)[:, None], fit_templates(templates, start, self.spec), PAD)
