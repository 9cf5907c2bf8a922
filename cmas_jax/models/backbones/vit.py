"""The Vision Transformer (Dosovitskiy et al., 2021). Its layers' weights are stacked, so they compile once."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cmas_jax.models.backbones.convolution import patches
from cmas_jax.models.search import IMPOSSIBLE

PATCH = 16
EPSILON = 1e-12


class VitSize(NamedTuple):
    width: int
    heads: int
    layers: int


VIT_BASE = VitSize(width=768, heads=12, layers=12)


def layer_norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(EPSILON, use_fast_variance=False, dtype=jnp.float32, name=name)


class PatchEmbedding(nn.Module):
    width: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, grey: Float[Array, "n positions 256"]) -> Float[Array, "n positions width"]:
        """Takes grey levels from 0 to 1."""
        positions = self.param("positions", nn.initializers.normal(0.02), (grey.shape[1], self.width))
        return nn.Dense(self.width, dtype=self.dtype, name="projection")(2 * grey.astype(jnp.float32) - 1) + positions


class VitLayer(nn.Module):
    heads: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, x: Float[Array, "n tokens width"], mask: Bool[Array, "n tokens"] | None = None
    ) -> tuple[Array, None]:
        n, tokens, width = x.shape

        def dense(name: str, x: Array, outputs: int = width) -> Array:
            return nn.Dense(outputs, dtype=self.dtype, name=name)(x)

        x = x.reshape(-1, width)
        y = layer_norm("attention_norm")(x)
        query, key, value = (
            dense(name, y).reshape(n, tokens, self.heads, -1).swapaxes(1, 2) for name in ("query", "key", "value")
        )
        energy = (query @ key.swapaxes(2, 3)).astype(jnp.float32) * query.shape[-1] ** -0.5
        if mask is not None:
            energy = jnp.where(mask[:, None, None], energy, IMPOSSIBLE)
        x += dense("output", (nn.softmax(energy).astype(self.dtype) @ value).swapaxes(1, 2).reshape(-1, width))
        y = nn.gelu(dense("expand", layer_norm("mlp_norm")(x), 4 * width), approximate=False)
        return (x + dense("contract", y)).reshape(n, tokens, width), None


def layer_stack(layers: int, heads: int, dtype: Any, rematerialise: bool = False) -> nn.Module:
    """Call it as `x, _ = stack(x, mask)`."""
    layer = nn.remat(VitLayer, prevent_cse=False) if rematerialise else VitLayer
    stack = nn.scan(
        layer, variable_axes={"params": 0}, split_rngs={"params": True}, in_axes=nn.broadcast, length=layers
    )
    return stack(heads, dtype, name="layers")


class FrozenVit(nn.Module):
    """The patch tokens after the lowest layers. It holds the weights of all layers, for a model to start from.

    The class token takes part in these layers and is then dropped. With no layer, the tokens are the grey patches.
    """

    frozen_layers: int
    size: VitSize = VIT_BASE
    dtype: Any = jnp.float32

    @nn.nowrap
    def feature_shape(self, size: int) -> tuple[int, int]:
        return (size // PATCH) ** 2, self.size.width if self.frozen_layers else PATCH**2

    @nn.compact
    def __call__(self, images: Float[Array, "n side side"]) -> Float[Array, "n positions channels"]:
        width, heads, layers = self.size
        grey = patches(images[..., None], PATCH).reshape(len(images), -1, PATCH**2)
        class_token = self.param("class_token", nn.initializers.normal(0.02), (width,))  # its position included
        x = PatchEmbedding(width, self.dtype, name="embedding")(grey)
        x = jnp.concatenate([jnp.broadcast_to(class_token, (len(x), 1, width)), x], 1)
        norm = layer_norm("norm")
        if self.is_initializing():
            norm(layer_stack(layers, heads, self.dtype)(x, None)[0])
        lowest = jax.tree.map(lambda stacked: stacked[: self.frozen_layers], self.get_variable("params", "layers"))
        layer = VitLayer(heads, self.dtype, parent=None)
        x, _ = jax.lax.scan(lambda x, params: layer.apply({"params": params}, x), x, lowest)
        if not self.frozen_layers:
            return grey
        return (norm(x) if self.frozen_layers == layers else x)[:, 1:]
