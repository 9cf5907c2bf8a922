"""DINOv2 (Oquab et al., 2023): a Vision Transformer with layer scale. With every scale at 1, it is a plain ViT."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cmas_jax.config.schema import TransformerOptions
from cmas_jax.models.backbones.convolution import patches
from cmas_jax.models.backbones.vit import PatchEmbedding
from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.products import dot, product

_MOST_ATTENTION_WEIGHTS = 2**26  # at once: they grow with the fourth power of the image's side


def _attend(dtype: Any, heads: Float[Array, "3 heads tokens channels"]) -> Float[Array, "heads tokens channels"]:
    """The softmax is divided out last, where there are fewer values."""
    query, key, value = heads
    energy = dot((query * query.shape[-1] ** -0.5).astype(dtype), key.swapaxes(1, 2).astype(dtype))
    weights = jnp.exp(energy - energy.max(-1, keepdims=True))
    return dot(weights.astype(dtype), value.astype(dtype)) / weights.sum(-1, keepdims=True)


def _gelu(x: Array) -> Array:
    """Exact, as `nn.gelu(x, approximate=False)` is, but that goes through erfc, which takes thrice as long on a CPU."""
    return x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2


class Product(nn.Module):
    """A Dense layer whose factors alone are rounded to `dtype`. XLA's CPU has a fast form only for a float32 result."""

    outputs: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.outputs))
        return product(x, kernel.astype(self.dtype)) + self.param("bias", nn.initializers.zeros, (self.outputs,))


def _norm(size: TransformerOptions, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(size.epsilon, use_fast_variance=False, dtype=jnp.float32, name=name)


class LayerScale(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "*n width"]) -> Float[Array, "*n width"]:
        return x * self.param("scale", nn.initializers.ones, x.shape[-1:])


class Dinov2Layer(nn.Module):
    size: TransformerOptions
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "n tokens width"]) -> tuple[Array, None]:
        size, (n, tokens, width) = self.size, x.shape

        def dense(name: str, x: Array, outputs: int = width) -> Array:
            return Product(outputs, self.dtype, name=name)(x)

        x = x.reshape(-1, width)
        y = _norm(size, "attention_norm")(x)
        heads = [dense(name, y).reshape(n, tokens, size.heads, -1).swapaxes(1, 2) for name in ("query", "key", "value")]
        at_once = max(1, _MOST_ATTENTION_WEIGHTS // (size.heads * tokens**2))
        # One image's attention weights fit in a CPU's cache.
        attend = functools.partial(_attend, self.dtype)
        y = jax.lax.map(attend, jnp.stack(heads, 1), batch_size=at_once if on_accelerator() else None)
        x += LayerScale(name="attention_scale")(dense("output", y.swapaxes(1, 2).reshape(-1, width)))
        y = dense("expand", _norm(size, "mlp_norm")(x), size.hidden * (1 + size.gated))
        y = nn.silu(y[:, : size.hidden]) * y[:, size.hidden :] if size.gated else _gelu(y)
        x += LayerScale(name="mlp_scale")(dense("contract", y))
        return x.reshape(n, tokens, width), None


class Dinov2(nn.Module):
    """The last layer's patch tokens, normalised. The class token takes part, and is then dropped."""

    size: TransformerOptions
    dtype: Any = jnp.float32

    @nn.nowrap
    def feature_shape(self, side: int) -> tuple[int, int]:
        return (self.size.grid or side // self.size.patch) ** 2, self.size.width

    @nn.compact
    def __call__(self, images: Float[Array, "n side side"]) -> Float[Array, "n positions width"]:
        size = self.size
        grey = patches(images[..., None], size.patch).reshape(len(images), -1, size.patch**2)
        class_token = self.param("class_token", nn.initializers.normal(0.02), (size.width,))  # its position included
        x = PatchEmbedding(size.width, name="embedding")(grey)
        x = jnp.concatenate([jnp.broadcast_to(class_token, (len(x), 1, size.width)), x], 1)
        stack = nn.scan(Dinov2Layer, variable_axes={"params": 0}, split_rngs={"params": True}, length=size.layers)
        x, _ = stack(size, self.dtype, name="layers")(x)
        x = _norm(size, "norm")(x)[:, 1:]
        if size.grid:
            side = images.shape[1] // size.patch
            x = jax.image.resize(
                x.reshape(len(x), side, side, -1), (len(x), size.grid, size.grid, size.width), "linear"
            )
        return x.reshape(len(x), -1, size.width)
