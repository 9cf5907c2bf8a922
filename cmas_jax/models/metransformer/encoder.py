"""From a study's images, and its Findings, to the expert tokens and the tokens that they attend to."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import BackboneConfig
from cmas_jax.models import layout
from cmas_jax.models.backbones.vit import VIT_BASE, PatchEmbedding, VitSize, layer_norm, layer_stack
from cmas_jax.models.interface import Inputs, ModelSpec, Variables
from cmas_jax.models.layers import masked_mean, regions
from cmas_jax.models.search import IMPOSSIBLE
from cmas_jax.text.vocabulary import PAD

_MOST_STORED_LAYERS = 2  # a deeper stack recomputes its activations in the backward pass


class ExpertTransformer(nn.Module):
    """ViT layers over [tokens; experts]. A learned expert token is its own position embedding."""

    size: VitSize
    experts: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "n positions width"], mask: Bool[Array, "n positions"] | None = None
    ) -> tuple[Float[Array, "n experts width"], Float[Array, "n positions width"]]:
        width, heads, layers = self.size
        segments = self.param("segments", nn.initializers.zeros, (2, width))
        # Much smaller than the tokens, the experts would be drowned by what they attend to, and come out alike.
        start = nn.initializers.normal(jnp.maximum(tokens.std(), 1) if self.is_initializing() else 1)
        experts = self.param("experts", start, (self.experts, width)) + segments[1]
        x = jnp.concatenate([tokens + segments[0], jnp.broadcast_to(experts, (len(tokens), *experts.shape))], 1)
        if mask is not None:
            mask = jnp.pad(mask, ((0, 0), (0, self.experts)), constant_values=True)
        x, _ = layer_stack(layers, heads, self.dtype, rematerialise=layers > _MOST_STORED_LAYERS)(x, mask)
        x = layer_norm("norm")(x)
        return x[:, -self.experts :], x[:, : -self.experts]


def orthogonal_loss(experts: Float[Array, "batch experts width"]) -> Float[Array, " batch"]:
    """L_orth = |U U^T - I|^2 / M, where U holds the M experts' outputs at unit length."""
    count = experts.shape[1]
    unit = experts * jax.lax.rsqrt(jnp.square(experts).sum(-1, keepdims=True) + 1e-12)
    return jnp.square(unit @ unit.swapaxes(1, 2) - jnp.eye(count)).sum((1, 2)) / count


def attention_maps(
    experts: Float[Array, "batch experts width"],
    tokens: Float[Array, "batch positions width"],
    mask: Bool[Array, "batch positions"],
) -> Float[Array, "batch experts positions"]:
    """softmax(z_e z_v^T), unscaled, as in section 2 of the supplement."""
    return nn.softmax(jnp.where(mask[:, None], experts @ tokens.swapaxes(1, 2), IMPOSSIBLE)) * mask[:, None]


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
