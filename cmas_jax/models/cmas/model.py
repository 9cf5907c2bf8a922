"""CMAS behind the model interface."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.cmas import fast_follow, fast_write, lockstep, plain
from cmas_jax.models.cmas.network import Agents, Network
from cmas_jax.models.interface import Batch, Corpus, Generation, Inputs, ReportModel, Reports, Term, Variables
from cmas_jax.models.layers import dropout_mask
from cmas_jax.models.registry import register
from cmas_jax.models.search import draw_uniforms
from cmas_jax.text.encoding import ABNORMAL, NORMAL, STOP
from cmas_jax.text.vocabulary import PAD

CMAS_SETTINGS = ("model.region_size", "model.planner_weight", "model.normal_weight", "model.abnormal_weight")


@register("cmas")
@dataclass(frozen=True)
class Cmas(ReportModel):
    writers: tuple[int, ...] = (NORMAL, ABNORMAL)  # the action that each writer's sentences carry
    network: ClassVar[type[Network]] = Network
    reads_indication = True
    reads_settings = (*CMAS_SETTINGS, "decode.abnormal_bias", "decode.findings_bias", "decode.report_end_penalty")

    def _agents(self, variables: Variables) -> Agents:
        return Agents(self.network(self.spec, len(self.writers)), variables["params"])

    def imitating(self, variables: Variables, batch: Batch) -> Agents:
        """The agents that learn this batch. A variant can tell them more, here and in `writing`."""
        return self._agents(variables)

    def writing(self, variables: Variables, inputs: Inputs, abnormal_bias: float = 0.0) -> Agents:
        return self._agents(variables)

    def writes_normal(self, name: str) -> bool:
        return name.startswith("writers_0/")

    def skips_padding(self, options: DecodeConfig) -> bool:
        """The fast path does. On an accelerator, it has no beam search."""
        return self.spec.config.fast and not (options.method == "beam" and on_accelerator())

    def init(self, key: Key[Array, ""], inputs: Inputs, corpus: Corpus) -> Variables:
        return dict(self.network(self.spec, len(self.writers)).init(key, inputs))

    def _score(
        self, agents: Agents, inputs: Inputs, reports: Reports, dropout: Array | None = None
    ) -> tuple[Float[Array, "rows sentences"], Float[Array, "rows sentences"]]:
        """Log-probabilities of the planner's choices, STOP included, and of each sentence's words."""
        spec, choices = self.spec, jnp.minimum(reports.actions, len(self.writers))
        fast = lockstep.follow if on_accelerator() else fast_follow.follow
        follow = fast if spec.config.fast else plain.follow
        logits, words = agents.read(
            lambda cues: follow(agents, agents.begin(inputs), reports.tokens, choices, dropout, cues), choices
        )
        planned = jnp.take_along_axis(jax.nn.log_softmax(logits), choices[..., None], -1)[..., 0]
        written, slot = (choices != STOP).sum(-1, keepdims=True), jnp.arange(spec.max_sentences)
        forced = layout.must_stop(written, (reports.tokens != PAD).sum(-1, keepdims=True), spec)
        return jnp.where((slot < written) | ((slot == written) & ~forced), planned, 0), words

    def loss(self, variables: Variables, batch: Batch, keys: Key[Array, " batch"] | None) -> dict[str, Term]:
        """Eq. 20, for each study."""
        config, inputs = self.spec.config, batch.inputs
        channels = dropout_mask(keys, config.dropout, (1, 1, inputs.features.shape[-1]), salt=1)
        if channels is not None:
            inputs = inputs._replace(features=inputs.features * channels.astype(inputs.features.dtype))
        targets = Reports(*(jnp.where(batch.present[:, None], part, 0) for part in batch.targets))
        agents = self.imitating(variables, batch._replace(targets=targets))
        dropout = dropout_mask(keys, config.dropout, (config.hidden_size,))
        planned, words = self._score(agents, inputs, targets, dropout)
        studies = batch.present.sum(dtype=jnp.float32)
        return {
            "planner": Term(-jnp.where(batch.present[:, None], planned, 0).sum(), studies, config.planner_weight),
            "normal": Term(-jnp.where(targets.actions == NORMAL, words, 0).sum(), studies, config.normal_weight),
            "abnormal": Term(-jnp.where(targets.actions == ABNORMAL, words, 0).sum(), studies, config.abnormal_weight),
        }

    def log_probs(self, variables: Variables, inputs: Inputs, reports: Reports) -> Array:
        """Eq. 18."""
        rows = Reports(*(part.reshape(-1, part.shape[-1]) for part in reports))
        planned, words = self._score(self.writing(variables, inputs), inputs, rows)
        return jnp.pad(planned + words, ((0, 0), (0, 1))).reshape(*reports.tokens.shape[:2], -1)

    def for_decoding(self, variables: Variables) -> Variables:
        prepare = fast_write.gate_tables if on_accelerator() else fast_write.prepare
        return variables if "prepared" in variables else variables | {"prepared": prepare(self._agents(variables))}

    def generate(
        self, variables: Variables, inputs: Inputs, keys: Key[Array, " batch"], options: DecodeConfig
    ) -> Generation:
        agents, spec = self.writing(variables, inputs, options.abnormal_bias), self.spec
        scene, live = agents.begin(inputs), jnp.repeat(inputs.views.any(-1), options.samples)
        uniforms = draw_uniforms(keys, options.samples, (spec.max_tokens + spec.max_sentences,))
        if self.skips_padding(options):
            write = lockstep.write if on_accelerator() else fast_write.write
            written = write(agents, scene, uniforms, live, options, self.for_decoding(variables)["prepared"])
        else:
            written = plain.write(agents, scene, uniforms, live, options)
        generation = Generation(
            Reports(written.tokens, jnp.array([STOP, *self.writers])[written.choices]),
            written.log_probs,
            jnp.where(written.choices[..., None] > 0, written.attention, 0) if spec.sees_image else None,
        )
        return jax.tree.map(lambda leaf: leaf.reshape(len(keys), options.samples, *leaf.shape[1:]), generation)
