"""`cmas_guided`, which only predicts: a stored linear classifier sets the agenda, and the writers are free."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cmas_jax.best.agenda import AgendaAgents, AgendaNetwork
from cmas_jax.models.cmas.model import BIAS_SETTINGS, CMAS_SETTINGS, Cmas
from cmas_jax.models.interface import Inputs, Variables
from cmas_jax.models.layers import masked_mean, regions
from cmas_jax.models.registry import register


@register("cmas_guided")
@dataclass(frozen=True)
class Guided(Cmas):
    network = AgendaNetwork
    reads_settings = (*CMAS_SETTINGS, *BIAS_SETTINGS)
    trainable = False

    def agents_for_writing(self, variables: Variables, inputs: Inputs, abnormal_bias: float = 0.0) -> AgendaAgents:
        """The Findings assert the terms that pass the classifier's threshold, and the Impression restates those."""
        if self.spec.sees_findings:
            assert inputs.stated is not None
            scores = inputs.stated.astype(jnp.float32)
        else:
            classifier = variables["constants"]["classifier"]
            chances = jnp.dot(_classifier_input(inputs), classifier["weights"], precision="highest")
            threshold = jax.nn.sigmoid(jax.scipy.special.logit(classifier["threshold"]) - abnormal_bias)
            scores = chances + classifier["offsets"] - threshold
        return AgendaAgents(self.build_network(), variables["params"], _one_term_each(scores, self.spec.max_sentences))


def _classifier_input(inputs: Inputs) -> Float[Array, "batch values"]:
    """The roots of the mean features of the upper and of the lower rows."""
    (values, mask), positions = regions(inputs), inputs.features.shape[2]
    side = math.isqrt(positions)
    upper = jnp.arange(mask.shape[1]) % positions < side // 2 * side
    means = jnp.concatenate([masked_mean(values, mask & upper), masked_mean(values, mask & ~upper)], -1)
    return jnp.sign(means) * jnp.sqrt(jnp.abs(means))


def _one_term_each(scores: Float[Array, "batch terms"], items: int) -> Bool[Array, "batch items terms"]:
    """The agenda of the terms that score above 0, the highest first."""
    rank = jnp.argsort(jnp.argsort(-scores, -1, stable=True), -1)
    return (rank[:, None] == jnp.arange(items)[:, None]) & (scores > 0)[:, None]
