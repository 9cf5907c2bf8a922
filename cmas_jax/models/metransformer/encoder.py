"""From a study's images, and its Findings, to expert tokens and the tokens that they attend to."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import BackboneConfig
from cmas_jax.models import layout
from cmas_jax.models.backbones.vit import VIT_BASE, PatchEmbedding, VitSize
from cmas_jax.models.interface import Inputs, ModelSpec, Variables
from cmas_jax.models.layers import masked_mean, regions
from cmas_jax.models.metransformer.experts import ExpertTransformer, attention_maps, orthogonal_loss
from cmas_jax.text.vocabulary import PAD


class Encoded(NamedTuple):
    experts: Float[Array, "batch experts width"]
    tokens: Float[Array, "batch positions width"]
    mask: Bool[Array, "batch positions"]


def sinusoids(places: Int[Array, " length"], width: int) -> Float[Array, "length width"]:
    """Position embeddings that need no weights, so that the length limit may change."""
    channel = np.arange(width)
    return jnp.sin(places[:, None] * 10_000.0 ** (-(channel // 2 * 2) / width) + channel % 2 * np.pi / 2)


def trained_vit_layers(backbone: BackboneConfig) -> int:
    return VIT_BASE.layers - backbone.frozen_layers if backbone.name == "vit_base" else 0


def _small_transformer(spec: ModelSpec) -> ExpertTransformer:
    own = spec.config.metransformer
    size = VitSize(spec.config.hidden_size, own.heads, layers=1)
    return ExpertTransformer(size, own.experts, spec.compute_dtype, name="transformer")


class ImageEncoder(nn.Module):
    """The ViT's unfrozen layers or, where there are none, a new layer. Each view passes through on its own."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, inputs: Inputs) -> Encoded:
        spec, dtype = self.spec, self.spec.compute_dtype
        batch, views, positions, _ = inputs.features.shape
        x = inputs.features.reshape(batch * views, positions, -1).astype(jnp.float32)
        if layers := trained_vit_layers(spec.backbone):
            size = VIT_BASE._replace(layers=layers)
            transformer = ExpertTransformer(size, spec.config.metransformer.experts, dtype, name="transformer")
            if not spec.backbone.frozen_layers:
                x = PatchEmbedding(size.width, dtype, name="embedding")(x)
        else:
            transformer = _small_transformer(spec)
            x = nn.Dense(spec.config.hidden_size, dtype=dtype, name="projection")(x)
            x += self.param("positions", nn.initializers.normal(0.1), x.shape[1:])
        experts, tokens = transformer(x)
        mean = masked_mean(experts.reshape(batch, views, -1), inputs.views).reshape(batch, *experts.shape[1:])
        return Encoded(mean, tokens.reshape(batch, views * positions, -1), regions(inputs)[1])


class FindingsEncoder(nn.Module):
    """One token for each sentence of the Findings: the mean of its words, after a transformer layer."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, findings: Int[Array, "batch length"]) -> Encoded:
        width = self.spec.config.hidden_size
        x = nn.Embed(self.spec.vocabulary, width, embedding_init=nn.initializers.normal(1), name="words")(findings)
        x += sinusoids(jnp.arange(x.shape[1]), width)
        experts, words = _small_transformer(self.spec)(x, findings != PAD)
        owns = layout.sentence_ids(findings)[:, None] == jnp.arange(self.spec.max_sentences)[:, None]
        owns &= (findings != PAD)[:, None]
        return Encoded(experts, (owns / jnp.maximum(owns.sum(-1, keepdims=True), 1)) @ words, owns.any(-1))


class Encoder(nn.Module):
    spec: ModelSpec

    @nn.compact
    def __call__(self, inputs: Inputs) -> tuple[Encoded, Float[Array, " batch"], Array | None]:
        """What the decoder reads, the orthogonal loss, and each expert's attention map if there is an image."""
        spec, width = self.spec, self.spec.config.hidden_size
        sources, maps = [], None
        if spec.sees_image:
            sources.append(ImageEncoder(spec, name="image")(inputs))
            maps = attention_maps(*sources[0])
        if spec.sees_findings:
            assert inputs.findings is not None
            sources.append(FindingsEncoder(spec, name="findings")(inputs.findings))
        overlap = orthogonal_loss(sources[0].experts)
        if sources[0].tokens.shape[-1] != width:
            narrow = nn.Dense(width, dtype=spec.compute_dtype, name="narrow")
            sources[0] = Encoded(narrow(sources[0].experts), narrow(sources[0].tokens), sources[0].mask)
        experts, tokens, masks = zip(*sources, strict=True)
        encoded = Encoded(jnp.stack(experts).sum(0), jnp.concatenate(tokens, 1), jnp.concatenate(masks, 1))
        return encoded, overlap, maps


def with_pretrained_vit(params: dict[str, Any], vit: Variables, frozen_layers: int) -> dict[str, Any]:
    """An `Encoder`'s weights, with those of the ViT's unfrozen part put in."""
    layers = jax.tree.map(lambda stacked: stacked[frozen_layers:], vit["params"]["layers"])
    transformer = {**params["image"]["transformer"], "layers": layers, "norm": vit["params"]["norm"]}
    embedding = {} if frozen_layers else {"embedding": vit["params"]["embedding"]}
    return {**params, "image": {"transformer": transformer, **embedding}}
