"""Tuning the backbone by multi-label classification, before it is frozen."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, UInt8

from cmas_jax.data.prepared import Views
from cmas_jax.data.shares import Read
from cmas_jax.inference.decoder import take_rows
from cmas_jax.models.backbones.backbone import Backbone
from cmas_jax.models.interface import Term, Variables
from cmas_jax.training.trainer import Objective, adam


class LabelledViews(NamedTuple):
    pixels: UInt8[Array, "batch views side side"]
    views: Bool[Array, "batch views"]
    labels: Float[Array, "batch labels"]


class BackboneTuning(Objective):
    """`labels` has a row for each of `studies`, whose pixels `read` gives. So many top `stages` learn."""

    def __init__(
        self, backbone: Backbone, stages: int, read: Read[Views], studies: np.ndarray, labels: np.ndarray
    ) -> None:
        self.examples = len(studies)
        self._backbone, self._stages, self._read, self._studies, self._labels = backbone, stages, read, studies, labels

    def variables(self, pretrained: Variables) -> Variables:
        """The tuned stages and a linear head, which starts at each label's base rate."""
        trainable, frozen = self._backbone.split(pretrained, self._stages)
        rate = (self._labels.sum(0) + 0.5) / (self.examples + 1)
        head = {
            "kernel": np.zeros((2 * self._backbone.feature_shape[1], len(rate)), np.float32),
            "bias": np.log(rate / (1 - rate)).astype(np.float32),
        }
        return {"params": {"backbone": trainable, "head": head}, "constants": frozen}

    def tuned(self, variables: Variables) -> Variables:
        return self._backbone.merge(variables["params"]["backbone"], variables["constants"])

    def load(self, rows: np.ndarray) -> LabelledViews:
        views = self._read(np.where(rows >= 0, self._studies[rows], rows))
        return LabelledViews(*views, take_rows(self._labels, rows).astype(np.float32))  # type: ignore[arg-type]

    def loss(self, variables: Variables, batch: LabelledViews, keys: Array | None) -> dict[str, Term]:
        rows, views = batch.views.shape
        keys = None if keys is None else jnp.repeat(keys, views)  # with keys, the images are augmented
        features = self._backbone.features(
            self.tuned(variables), batch.pixels.reshape(-1, *batch.pixels.shape[2:]), keys
        )
        # The mean serves diffuse findings, and the maximum small ones.
        pooled = jnp.concatenate([features.mean(1), features.max(1)], -1).reshape(rows, views, -1)
        pooled = jnp.where(batch.views[..., None], pooled, 0).sum(1) / jnp.maximum(batch.views.sum(1, keepdims=True), 1)
        head, present = variables["params"]["head"], batch.views.any(1)
        losses = optax.sigmoid_binary_cross_entropy(pooled @ head["kernel"] + head["bias"], batch.labels).sum(-1)
        return {"labels": Term(jnp.where(present, losses, 0).sum(), present.sum(dtype=jnp.float32))}


def tuning_optimiser(peak: float, steps: int) -> optax.GradientTransformation:
    """Adam, with a short memory of the gradients' size: with the usual one, a rare finding takes twice the steps."""

    def rate(step: Array) -> Array:
        return peak * jnp.minimum(1, jnp.minimum(5 * (step + 1) / steps, 3 * (1 - step / steps)))

    return adam(rate, b2=0.9)
