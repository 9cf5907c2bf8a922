"""A GRU whose image vector must also predict the report's abnormality terms."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from cmas_jax.config.setting import setting
from cmas_jax.models.baselines.flat_baseline import FlatBaseline, FlatNetwork
from cmas_jax.models.interface import Batch, Inputs, Term, Variables
from cmas_jax.models.layers import masked_mean, regions
from cmas_jax.models.registry import register


@dataclass(frozen=True)
class TaggerOptions:
    vector_size: int = setting(32, "the length of the image's vector", low=1)
    term_weight: float = setting(1.0, "the weight of the term classifier's loss", low=0, may_change=True)


class TaggerNetwork(FlatNetwork):
    def setup(self) -> None:
        super().setup()
        spec, dtype = self.spec, self.spec.compute_dtype
        self.image = nn.Dense(spec.options.vector_size, dtype=dtype)
        self.terms = nn.Dense(spec.terms, dtype=dtype)
        self.cell = nn.GRUCell(spec.config.hidden_size, dtype=dtype)

    def start(self, inputs: Inputs) -> tuple[dict[str, jax.Array], jax.Array]:
        image = jnp.tanh(self.image(masked_mean(*regions(inputs))))
        context = {"image": image, "terms": self.terms(image).astype(jnp.float32)}
        return context, jnp.zeros((len(image), self.spec.config.hidden_size))

    def step(
        self, context: dict[str, jax.Array], state: jax.Array, word: jax.Array
    ) -> tuple[jax.Array, jax.Array, None]:
        state, output = self.cell(state, jnp.concatenate([word, context["image"]], -1))
        return state, output, None


@register("tagger", options=TaggerOptions)
class Tagger(FlatBaseline):
    network = TaggerNetwork

    def loss(self, variables: Variables, batch: Batch, keys: jax.Array | None) -> dict[str, Term]:
        context, _ = self.network(self.spec).apply(variables, batch.inputs, method="start")
        losses = optax.sigmoid_binary_cross_entropy(context["terms"], batch.terms).mean(-1)
        total, studies = jnp.where(batch.present, losses, 0).sum(), batch.present.sum(dtype=jnp.float32)
        return super().loss(variables, batch, keys) | {"terms": Term(total, studies, self.spec.options.term_weight)}
