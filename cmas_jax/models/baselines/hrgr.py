"""HRGR-Agent (Li et al., 2018): for each sentence's topic, a policy retrieves a template or has it generated.

Paraphrases are not grouped into one template, and rewards are for whole sentences, not single words.
"""

from collections import Counter
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from cmas_jax.models import layout
from cmas_jax.models.baselines.baseline import RegionEncoder
from cmas_jax.models.baselines.hierarchical import HierarchicalBaseline, Plan, SentenceNetwork
from cmas_jax.models.interface import FIRST_TEMPLATE, NO_WRITER, Corpus, Inputs, ModelSpec, Reports, Variables
from cmas_jax.models.layers import Attention, Lstm, LstmState, Memory, zero_state
from cmas_jax.models.registry import register
from cmas_jax.models.search import IMPOSSIBLE
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import EOS, PAD, UNK

_LEAST_REPORTS = 2  # that hold a template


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
    reads_settings = (*HierarchicalBaseline.reads_settings, "model.baselines.templates")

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


def mine_templates(tokens: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """The sentences that the most reports hold, commonest first. None is empty or has an unknown word.

    The table has a row for each (its words, EOS, then PAD), and empty rows after the last.
    """
    reports: Counter[tuple[int, ...]] = Counter()
    for report in np.asarray(tokens):
        reports.update({tuple(part.tolist()) for part in np.split(report, np.flatnonzero(report == EOS) + 1)[:-1]})
    usable = [
        sentence
        for sentence, count in reports.items()
        if count >= _LEAST_REPORTS and UNK not in sentence and 1 < len(sentence) <= spec.max_words + 1
    ]
    usable.sort(key=lambda sentence: (-reports[sentence], sentence))
    table = np.full((spec.config.baselines.templates, spec.max_words + 1), PAD, np.int32)
    for row, sentence in zip(table, usable, strict=False):
        row[: len(sentence)] = sentence
    return table


def fit_templates(
    templates: Int[Array, "rows stored"], start: Int[Array, " rows"], spec: ModelSpec
) -> Int[Array, "rows words+1"]:
    """Templates as they are written at `start`: a length limit ends them as it would end any sentence."""
    width = spec.max_words + 1  # not the stored width, if the limit has changed since they were mined
    templates = jnp.pad(templates, ((0, 0), (0, width)), constant_values=PAD)[:, :width]
    word = jnp.arange(width)
    ended = jnp.where(layout.must_end_sentence(word, start[:, None] + word, spec), EOS, templates)
    return jnp.where((layout.sentence_ids(ended) == 0) & (templates[:, :1] != PAD), ended, PAD)
