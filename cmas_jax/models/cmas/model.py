"""CMAS behind the model interface: its imitation loss, the log-probabilities that REINFORCE weights, and decoding."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Key

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.cmas import fast
from cmas_jax.models.cmas.gse import GlobalStateEncoder
from cmas_jax.models.cmas.network import Agents, Network
from cmas_jax.models.cmas.plain import Openings
from cmas_jax.models.cmas.planner import Planner
from cmas_jax.models.cmas.writer import Writer
from cmas_jax.models.interface import Batch, Corpus, Generation, Inputs, ReportModel, Reports, Term, Variables
from cmas_jax.models.layers import Attention, dropout_mask
from cmas_jax.models.registry import register
from cmas_jax.models.search import draw_uniforms
from cmas_jax.text.encoding import ABNORMAL, NORMAL, STOP
from cmas_jax.text.vocabulary import PAD

CMAS_SETTINGS = ("model.region_size", "model.abnormal_weight", "model.foresight_weight")
BIAS_SETTINGS = ("decode.abnormal_bias", "decode.findings_bias")


@register("cmas")
@dataclass(frozen=True)
class Cmas(ReportModel):
    """To change a part, set its class in a subclass of this one."""

    attention: ClassVar[type[Attention]] = Attention
    encoder: ClassVar[type[GlobalStateEncoder]] = GlobalStateEncoder
    planner: ClassVar[type[Planner]] = Planner
    writer: ClassVar[type[Writer]] = Writer
    network: ClassVar[type[Network]] = Network

    actions: tuple[int, ...] = (NORMAL, ABNORMAL)  # that each writer's sentences carry
    reads_indication = True
    reads_settings: ClassVar[tuple[str, ...]] = (*CMAS_SETTINGS, *BIAS_SETTINGS, "decode.report_end_penalty")

    def build_network(self) -> Network:
        return self.network(self.spec, len(self.actions), self.attention, self.encoder, self.planner, self.writer)

    def init(self, key: Key[Array, ""], inputs: Inputs, corpus: Corpus) -> Variables:
        return dict(self.build_network().init(key, inputs))

    def loss(self, variables: Variables, batch: Batch, keys: Key[Array, " batch"] | None) -> dict[str, Term]:
        """Eq. 20, for each study. Only the abnormality writer's lambda differs from 1."""
        config, inputs = self.spec.config, batch.inputs
        channels = dropout_mask(keys, config.dropout, (1, 1, inputs.features.shape[-1]), salt=1)
        if channels is not None:
            inputs = inputs._replace(features=inputs.features * channels.astype(inputs.features.dtype))
        targets = Reports(*(jnp.where(batch.present[:, None], part, 0) for part in batch.targets))
        agents = self.agents_for_imitating(variables, batch._replace(targets=targets))
        dropout = dropout_mask(keys, config.dropout, (config.hidden_size,))
        planned, words, states = self._score(agents, inputs, targets, dropout)
        studies = batch.present.sum(dtype=jnp.float32)
        terms = {
            "planner": Term(-jnp.where(batch.present[:, None], planned, 0).sum(), studies),
            "normal": Term(-jnp.where(targets.actions == NORMAL, words, 0).sum(), studies),
            "abnormal": Term(-jnp.where(targets.actions == ABNORMAL, words, 0).sum(), studies, config.abnormal_weight),
        }
        if config.foresight_weight:  # not in the paper: a finding is a word or two, too few to shape the state alone
            assert batch.sentence_terms is not None
            to_come = jax.lax.cummax(batch.sentence_terms.astype(jnp.float32), 1, reverse=True)
            errors = optax.sigmoid_binary_cross_entropy(agents.network.foresee(states), to_come).sum(-1)
            total = jnp.where(targets.actions != STOP, errors, 0).sum()
            terms["foresight"] = Term(total, studies, config.foresight_weight)
        return terms

    def log_probs(self, variables: Variables, inputs: Inputs, reports: Reports) -> Array:
        """Eq. 18."""
        agents = self.agents_for_writing(variables, inputs)
        planned, words, _ = self._score(agents, inputs, layout.merge_candidates(reports))
        return layout.split_candidates(jnp.pad(planned + words, ((0, 0), (0, 1))), reports.tokens.shape[1])

    def _score(
        self, agents: Agents, inputs: Inputs, reports: Reports, dropout: Array | None = None
    ) -> tuple[Float[Array, "rows sentences"], Float[Array, "rows sentences"], Float[Array, "rows sentences hidden"]]:
        """Log-probabilities of the planner's choices, STOP included, and of each sentence's words; and its state."""
        spec, choices = self.spec, jnp.minimum(reports.actions, len(self.actions))
        abnormal = jnp.cumsum(choices == ABNORMAL, -1) - (choices == ABNORMAL)  # sentences before each
        cues = agents.cue(abnormal)
        dropout = jnp.ones((len(choices), spec.config.hidden_size)) if dropout is None else dropout
        global_states, words = fast.follow(agents, agents.network.begin(inputs), reports.tokens, choices, dropout, cues)
        logits = agents.plan(global_states + cues, abnormal)
        planned = jnp.take_along_axis(jax.nn.log_softmax(logits), choices[..., None], -1)[..., 0]
        written, slot = (choices != STOP).sum(-1, keepdims=True), jnp.arange(spec.max_sentences)
        forced = layout.must_stop(written, (reports.tokens != PAD).sum(-1, keepdims=True), spec)
        return jnp.where((slot < written) | ((slot == written) & ~forced), planned, 0), words, global_states

    def generate(
        self, variables: Variables, inputs: Inputs, keys: Key[Array, " batch"], options: DecodeConfig
    ) -> Generation:
        agents, spec = self.agents_for_writing(variables, inputs, options.abnormal_bias), self.spec
        scene, live = agents.network.begin(inputs), jnp.repeat(inputs.views.any(-1), options.samples)
        uniforms = draw_uniforms(keys, options.samples, (spec.max_tokens + spec.max_sentences,))
        openings = self.openings(variables, inputs, options)
        written = fast.write(agents, scene, uniforms, live, options, openings, variables.get("prepared"))
        generation = Generation(
            Reports(written.tokens, jnp.array([STOP, *self.actions])[written.choices]),
            written.log_probs,
            jnp.where(written.choices[..., None] != STOP, written.attention, 0) if spec.sees_image else None,
        )
        return layout.split_candidates(generation, options.samples)

    def for_decoding(self, variables: Variables) -> Variables:
        return variables | {"prepared": fast.prepare(Agents(self.build_network(), variables["params"]))}

    def skips_padding(self, options: DecodeConfig) -> bool:
        return fast.can_write(self.spec, options)

    def writes_normal(self, name: str) -> bool:
        return name.startswith("writers_0/")

    # A variant, such as best's model, overrides these three to tell the agents more and to narrow what they write.

    def agents_for_imitating(self, variables: Variables, batch: Batch) -> Agents:
        return Agents(self.build_network(), variables["params"])

    def agents_for_writing(self, variables: Variables, inputs: Inputs, abnormal_bias: float = 0.0) -> Agents:
        return Agents(self.build_network(), variables["params"])

    def openings(self, variables: Variables, inputs: Inputs, options: DecodeConfig) -> Openings | None:
        return None
