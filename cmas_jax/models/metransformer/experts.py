"""The expert tokens: the transformer that they join, their orthogonal loss and their attention maps."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cmas_jax.models.backbones.vit import VitSize, layer_norm, layer_stack
from cmas_jax.models.search import IMPOSSIBLE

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
