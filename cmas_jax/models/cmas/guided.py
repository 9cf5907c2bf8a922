"""CMAS with an agenda: a term classifier decides what the Findings assert, and the Impression restates that."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key

from cmas_jax.models import layout
from cmas_jax.models.cmas.agenda import one_term_each
from cmas_jax.models.cmas.model import Cmas
from cmas_jax.models.interface import Batch, Corpus, Inputs, Variables
from cmas_jax.models.layers import masked_mean, regions
from cmas_jax.models.registry import register
from cmas_jax.text.encoding import ABNORMAL


@register("cmas_guided")
@dataclass(frozen=True)
class Guided(Cmas):
    """Imitation follows the reference's own agenda, so the writers learn to trust theirs."""

    has_agenda: ClassVar[bool] = True

    @property
    def classifies(self) -> bool:
        return not self.spec.sees_findings

    def classifier_input(self, inputs: Inputs) -> Float[Array, "batch values"]:
        """The roots of the mean features of the upper and of the lower rows, as most findings keep to one."""
        (values, mask), positions = regions(inputs), inputs.features.shape[2]
        side = math.isqrt(positions)
        upper = jnp.arange(mask.shape[1]) % positions < side // 2 * side
        means = jnp.concatenate([masked_mean(values, mask & upper), masked_mean(values, mask & ~upper)], -1)
        return jnp.sign(means) * jnp.sqrt(jnp.abs(means))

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

    def _reference_agenda(self, batch: Batch) -> Bool[Array, "batch items terms"]:
        assert batch.sentence_terms is not None
        return layout.keep(batch.sentence_terms, batch.targets.actions == ABNORMAL, self.spec.max_sentences) > 0

    def agenda(self, variables: Variables, inputs: Inputs, bias: float = 0.0) -> Bool[Array, "batch items terms"]:
        if not self.classifies:
            assert inputs.stated is not None
            return one_term_each(inputs.stated.astype(jnp.float32), self.spec.max_sentences)
        classifier = variables["constants"]["classifier"]
        chances = jnp.dot(self.classifier_input(inputs), classifier["weights"], precision="highest")
        threshold = jax.nn.sigmoid(jax.scipy.special.logit(classifier["threshold"]) - bias)
        return one_term_each(chances + classifier["offsets"] - threshold, self.spec.max_sentences)
