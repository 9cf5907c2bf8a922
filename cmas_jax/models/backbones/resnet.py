"""ResNet-50 (He et al., 2016), in the version that strides in its 3 x 3 convolutions."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cmas_jax.models.backbones.convolution import convolve

DEPTHS = (3, 4, 6, 3)
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # ImageNet's, by colour


class NormalisedKernel(nn.Module):
    """A convolution's kernel, and the scale and shift of the batch norm after it, whose statistics never change."""

    shape: tuple[int, int, int, int]

    @nn.compact
    def __call__(self) -> tuple[Array, Array, Array]:
        channels = self.shape[-1:]
        mean = self.variable("constants", "mean", jnp.zeros, channels).value
        variance = self.variable("constants", "variance", jnp.ones, channels).value
        scale = self.param("scale", nn.initializers.ones, channels) * jax.lax.rsqrt(variance + 1e-5)
        shift = self.param("bias", nn.initializers.zeros, channels) - mean * scale
        return self.param("kernel", nn.initializers.zeros, self.shape), scale, shift


class Stem(nn.Module):
    dtype: Any

    @nn.compact
    def __call__(self, images: Float[Array, "n side side"]) -> Float[Array, "n side/4 side/4 64"]:
        kernel, scale, shift = NormalisedKernel((7, 7, 3, 64), name="conv")()

        def respond(grey: Array, colours: np.ndarray) -> Array:
            folded = (kernel * scale * colours[:, None]).sum(2, keepdims=True)
            return convolve(grey[..., None].astype(self.dtype), folded.astype(self.dtype), 2)

        # Each colour is the same grey, so one channel does. The mean's share differs at the padded edges.
        shift -= respond(jnp.ones((1, *images.shape[1:])), _MEAN / _DEVIATION)
        x = nn.relu(respond(images, 1 / _DEVIATION) + shift).astype(self.dtype)
        return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


class Bottleneck(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Float[Array, "n side side channels"]) -> Array:
        def conv(name: str, x: Array, size: int, outputs: int, stride: int = 1) -> Array:
            kernel, scale, shift = NormalisedKernel((size, size, x.shape[-1], outputs), name=name)()
            return (convolve(x, kernel.astype(x.dtype), stride) * scale + shift).astype(x.dtype)

        y = nn.relu(conv("conv0", x, 1, self.width))
        y = nn.relu(conv("conv1", y, 3, self.width, self.stride))
        y = conv("conv2", y, 1, 4 * self.width)
        return nn.relu(y + (x if x.shape == y.shape else conv("shortcut", x, 1, 4 * self.width, self.stride)))


class Stage(nn.Module):
    number: int

    @nn.compact
    def __call__(self, x: Float[Array, "n side side channels"]) -> Array:
        for block in range(DEPTHS[self.number - 1]):
            stride = 2 if block == 0 and self.number > 1 else 1
            x = Bottleneck(32 * 2**self.number, stride, name=f"block{block}")(x)
        return x


class ResNet50(nn.Module):
    dtype: Any = jnp.float32

    @nn.nowrap
    def feature_shape(self, size: int) -> tuple[int, int]:
        return (-(-size // 32)) ** 2, 2048

    @nn.compact
    def __call__(self, images: Float[Array, "n side side"]) -> Float[Array, "n positions 2048"]:
        x = Stem(self.dtype, name="stage0")(images)
        for number in range(1, 5):
            x = Stage(number, name=f"stage{number}")(x)
        return x.reshape(len(x), -1, x.shape[-1])
