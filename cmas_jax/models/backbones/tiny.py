"""A small network that learns the phantoms from scratch in seconds."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cmas_jax.models.backbones.convolution import neighbourhoods, patches
from cmas_jax.models.products import dense_product

_WIDTH = 32


class TinyNetwork(nn.Module):
    """Five layers, each a matrix product, since XLA's convolution gradients are slow on a CPU.

    It learns all seven findings in about 900 steps of Adam at 5e-3, in augmented batches of 16.
    """

    dtype: Any = jnp.float32

    @nn.nowrap
    def feature_shape(self, size: int) -> tuple[int, int]:
        return (size // 8) ** 2, 2 * _WIDTH

    @nn.compact
    def __call__(self, images: Float[Array, "n side side"]) -> Float[Array, "n positions channels"]:
        def layer(stage: int, x: Array, outputs: int) -> Array:
            return nn.Dense(outputs, dtype=self.dtype, dot_general=dense_product, name=f"stage{stage}")(x)

        x = images - images.mean((1, 2), keepdims=True)
        x = x / (x.std((1, 2), keepdims=True) + 1e-3)
        x = nn.relu(layer(0, patches(x[..., None], 4), 24))
        x = nn.relu(nn.standardize(layer(1, patches(x, 2), _WIDTH)))
        line = jnp.linspace(-2, 2, x.shape[1])
        across, down = (jnp.broadcast_to(axis, (*x.shape[:3], 1)) for axis in (line[:, None], line[:, None, None]))
        x = nn.relu(nn.standardize(layer(2, neighbourhoods(jnp.concatenate([x, jnp.abs(across), down], -1)), _WIDTH)))
        x = nn.relu(nn.standardize(layer(3, neighbourhoods(x), _WIDTH)))
        x = nn.relu(layer(4, x, _WIDTH))
        # Tuning teaches what is there, never on which side. The second half of the channels says that.
        return jnp.concatenate([x, x * jnp.sign(across)], -1).reshape(len(x), -1, 2 * _WIDTH)
