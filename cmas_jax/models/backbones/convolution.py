"""Convolution and pooling, in the forms that XLA runs fastest on a CPU."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.products import product

# Winograd's F(4, 3), from Lavin and Gray (2016): four outputs of a three-tap filter for six products, not twelve.
_FROM_INPUTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FROM_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TO_OUTPUTS = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def convolve(
    x: Float[Array, "n side side inputs"], kernel: Float[Array, "size size inputs outputs"], stride: int = 1
) -> Float[Array, "n side/stride side/stride outputs"]:
    """Padded with `size // 2` zeros on every edge, as PyTorch's models are."""
    return (_direct if on_accelerator() else _on_cpu)(x, kernel, stride)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    if len(kernel) == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    if (len(kernel), stride) == (3, 1) and x.dtype == jnp.float32:
        return _winograd(x, kernel)
    return _direct(x, kernel, stride)


def _on_cpu_backward(stride: int, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """As matrix products: XLA's own gradient of a convolution is many times slower on a CPU."""

    def as_product(x: Array, kernel: Array) -> Array:
        squares = neighbourhoods(x, len(kernel), stride)
        flat = product(squares.reshape(-1, squares.shape[-1]), kernel.reshape(-1, kernel.shape[-1]))
        return flat.reshape(dy.shape).astype(dy.dtype)

    return jax.vjp(as_product, *saved)[1](dy)


_on_cpu.defvjp(lambda x, kernel, stride: (_on_cpu(x, kernel, stride), (x, kernel)), _on_cpu_backward)


def _direct(x: Array, kernel: Array, stride: int = 1) -> Array:
    padding = [(size // 2, size // 2) for size in kernel.shape[:2]]
    axes = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=axes)


def _winograd(x: Float[Array, "n side side inputs"], kernel: Float[Array, "3 3 inputs outputs"]) -> Array:
    """Down the image only. Across it too saves little more, and takes several times as long to compile."""
    n, side = x.shape[:2]
    rows = side + -side % 4
    x = jnp.pad(x, ((0, 0), (1, rows - side + 1), (0, 0), (0, 0)))
    inputs = _combine(_FROM_INPUTS, [jax.lax.slice_in_dim(x, i, i + rows - 3, 4, axis=1) for i in range(6)])
    taps = _combine(_FROM_TAPS, jnp.split(kernel, 3))
    outputs = _combine(_TO_OUTPUTS, [_direct(*pair) for pair in zip(inputs, taps, strict=True)])
    return jnp.stack(outputs, 2).reshape(n, rows, side, -1)[:, :side]


def _combine(matrix: np.ndarray, parts: Sequence[Array]) -> list[Array]:
    terms = [[weight * part for weight, part in zip(row, parts, strict=True) if weight] for row in matrix.tolist()]
    return [sum(rest, first) for first, *rest in terms]


def max_pool(x: Float[Array, "n side side channels"]) -> Float[Array, "n side/2 side/2 channels"]:
    """Over 3 x 3 squares, two apart. `x` must not be negative."""
    side = x.shape[1]
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    for axis in (1, 2):
        before, middle, after = (jax.lax.slice_in_dim(x, i, i + side, 2, axis) for i in range(3))
        x = jnp.maximum(jnp.maximum(before, middle), after)
    return x


def patches(images: Float[Array, "n side side channels"], size: int) -> Float[Array, "n side/size side/size values"]:
    """Cuts images into squares that do not overlap."""
    n, side, _, channels = images.shape
    grid = side // size
    squares = jnp.swapaxes(images.reshape(n, grid, size, grid, size * channels), 2, 3)
    return squares.reshape(n, grid, grid, -1)


def neighbourhoods(
    x: Float[Array, "n side side channels"], size: int = 3, stride: int = 1
) -> Float[Array, "n side/stride side/stride size*size*channels"]:
    """The square around each position."""
    (n, side, _, channels), edge = x.shape, (size // 2, size // 2)
    x = jnp.pad(x, ((0, 0), edge, edge, (0, 0)))
    corners = [(i, j) for i in range(size) for j in range(size)]
    parts = [
        jax.lax.slice(x, (0, i, j, 0), (n, i + side, j + side, channels), (1, stride, stride, 1)) for i, j in corners
    ]
    return jnp.concatenate(parts, -1)
