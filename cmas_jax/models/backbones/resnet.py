"""ResNet-50 (He et al., 2016), in the version that strides in its 3 x 3 convolutions."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cmas_jax.models.backbones.convolution import convolve, max_pool
from cmas_jax.models.backend import on_accelerator

DEPTHS = (3, 4, 6, 3)
_LARGE_STAGES = 2  # whose activations for a whole batch would overflow a CPU's cache
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # ImageNet's, by colour


class Unit(NamedTuple):
    """A convolution and its batch norm. The norm's statistics never change, so it is a scale and a shift."""

    kernel: Float[Array, "*blocks size size inputs outputs"]
    scale: Float[Array, "*blocks outputs"]
    shift: Float[Array, "*blocks outputs"]

    def __call__(self, x: Float[Array, "n side side inputs"], stride: int = 1) -> Array:
        return (convolve(x, self.kernel.astype(x.dtype), stride) * self.scale + self.shift).astype(x.dtype)


class UnitWeights(nn.Module):
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self) -> Unit:
        channels = self.shape[:-4] + self.shape[-1:]
        mean = self.variable("constants", "mean", jnp.zeros, channels).value
        variance = self.variable("constants", "variance", jnp.ones, channels).value
        scale = self.param("scale", nn.initializers.ones, channels) * jax.lax.rsqrt(variance + 1e-5)
        shift = self.param("bias", nn.initializers.zeros, channels) - mean * scale
        return Unit(self.param("kernel", nn.initializers.zeros, self.shape), scale, shift)


class StageWeights(nn.Module):
    """The first block and its shortcut, then the other blocks, stacked so that they compile once."""

    number: int

    @nn.compact
    def __call__(self) -> tuple[list[Unit], list[Unit]]:
        width = 32 * 2**self.number
        inputs = 2 * width if self.number > 1 else width
        shared = [(3, 3, width, width), (1, 1, width, 4 * width)]
        first = [(1, 1, inputs, width), *shared, (1, 1, inputs, 4 * width)]
        rest = [(DEPTHS[self.number - 1] - 1, *shape) for shape in [(1, 1, 4 * width, width), *shared]]
        return (
            [UnitWeights(shape, name=f"first{n}")() for n, shape in enumerate(first)],
            [UnitWeights(shape, name=f"rest{n}")() for n, shape in enumerate(rest)],
        )


def _bottleneck(x: Array, units: list[Unit], stride: int = 1) -> Array:
    narrow, mix, widen, *shortcut = units
    return nn.relu(widen(nn.relu(mix(nn.relu(narrow(x)), stride))) + (shortcut[0](x, stride) if shortcut else x))


def _stage(first: list[Unit], rest: list[Unit], stride: int, x: Array) -> Array:
    return jax.lax.scan(lambda x, units: (_bottleneck(x, units), None), _bottleneck(x, first, stride), rest)[0]


def _for_grey(stem: Unit, side: int) -> Unit:
    """Takes in the normalisation of three equal colours. The mean's share is a map, as it differs at the edges."""
    grey, mean = ((stem.kernel * x[:, None]).sum(2, keepdims=True) for x in (1 / _DEVIATION, _MEAN / _DEVIATION))
    return Unit(grey, stem.scale, stem.shift - stem.scale * convolve(jnp.ones((1, side, side, 1)), mean, 2))


class ResNet50(nn.Module):
    dtype: Any = jnp.float32

    @nn.nowrap
    def feature_shape(self, size: int) -> tuple[int, int]:
        return (-(-size // 32)) ** 2, 2048

    @nn.compact
    def __call__(self, images: Float[Array, "n side side"]) -> Float[Array, "n positions 2048"]:
        stem = _for_grey(UnitWeights((7, 7, 3, 64), name="stage0")(), images.shape[1])
        stages = [functools.partial(_stage, *StageWeights(n, name=f"stage{n}")(), min(n, 2)) for n in range(1, 5)]

        def begin(images: Array) -> Array:
            x = max_pool(nn.relu(stem(images[..., None].astype(self.dtype), 2)))
            for stage in stages[:_LARGE_STAGES]:
                x = stage(x)
            return x

        x = begin(images) if on_accelerator() else jax.lax.map(begin, images[:, None])[:, 0]
        for stage in stages[_LARGE_STAGES:]:
            x = stage(x)
        return x.reshape(len(x), -1, x.shape[-1])
