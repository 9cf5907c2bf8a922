"""CMAS with an agenda: a term classifier decides what the Findings assert, and the Impression restates that."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Key

from cmas_jax.best.agenda import one_term_each
from cmas_jax.best.agents import GuidedAgents, GuidedNetwork
from cmas_jax.best.classifier import classifier_input, fit_classifier
from cmas_jax.models import layout
from cmas_jax.models.cmas.model import CMAS_SETTINGS, Cmas
from cmas_jax.models.cmas.network import Agents, Network
from cmas_jax.models.interface import Batch, Corpus, Inputs, TrainingData, Variables
from cmas_jax.models.registry import register
from cmas_jax.text.encoding import ABNORMAL


@register("cmas_guided")
@dataclass(frozen=True)
class Guided(Cmas):
    """Imitation follows the reference's own agenda, so the writers learn to trust theirs."""

    network: ClassVar[type[Network]] = GuidedNetwork
    reads_settings = (*CMAS_SETTINGS, "decode.abnormal_bias", "decode.findings_bias")

    @property
    def classifies(self) -> bool:
        return not self.spec.sees_findings

    def init(self, key: Key[Array, ""], inputs: Inputs, corpus: Corpus) -> Variables:
        variables = super().init(key, inputs, corpus)
        if not self.classifies:
            return variables
        silent = {
            "weights": jnp.zeros((2 * inputs.features.shape[-1], self.spec.terms)),
            "offsets": jnp.zeros(self.spec.terms),
            "threshold": jnp.full((), 0.5),
        }
        return variables | {"constants": {"classifier": silent}}

    def prepare(self, variables: Variables, data: TrainingData) -> Variables:
        if not self.classifies:
            return variables
        return variables | {"constants": {"classifier": fit_classifier(data, self.spec.config.classifier_labels)}}

    def imitating(self, variables: Variables, batch: Batch) -> Agents:
        assert batch.sentence_terms is not None
        agenda = layout.keep(batch.sentence_terms, batch.targets.actions == ABNORMAL, self.spec.max_sentences) > 0
        return GuidedAgents.of(self._agents(variables), agenda)

    def writing(self, variables: Variables, inputs: Inputs, abnormal_bias: float = 0.0) -> Agents:
        return GuidedAgents.of(self._agents(variables), self.agenda(variables, inputs, abnormal_bias))

    def planned_terms(self, variables: Variables, inputs: Inputs) -> Bool[Array, "batch terms"]:
        return self.agenda(variables, inputs).any(1)

    def agenda(self, variables: Variables, inputs: Inputs, bias: float = 0.0) -> Bool[Array, "batch items terms"]:
        if not self.classifies:
            assert inputs.stated is not None
            return one_term_each(inputs.stated.astype(jnp.float32), self.spec.max_sentences)
        classifier = variables["constants"]["classifier"]
        chances = jnp.dot(classifier_input(inputs), classifier["weights"], precision="highest")
        threshold = jax.nn.sigmoid(jax.scipy.special.logit(classifier["threshold"]) - bias)
        return one_term_each(chances + classifier["offsets"] - threshold, self.spec.max_sentences)
