"""Convolutions as matrix products, which XLA runs and differentiates faster on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def convolve(
    x: Float[Array, "n side side inputs"], kernel: Float[Array, "size size inputs outputs"], stride: int = 1
) -> Float[Array, "n side/stride side/stride outputs"]:
    """Padded with `size // 2` zeros on every edge, as PyTorch's models are."""
    size, outputs = len(kernel), kernel.shape[-1]
    if size == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], outputs)
    padding = [(size // 2, size // 2)] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def patches(images: Float[Array, "n side side channels"], size: int) -> Float[Array, "n side/size side/size values"]:
    """Cuts images into squares that do not overlap."""
    n, side, _, channels = images.shape
    grid = side // size
    squares = jnp.swapaxes(images.reshape(n, grid, size, grid, size * channels), 2, 3)
    return squares.reshape(n, grid, grid, -1)


def neighbourhoods(x: Float[Array, "n side side channels"]) -> Float[Array, "n side side 9*channels"]:
    """Each position's 3 x 3 surroundings."""
    side = x.shape[1]
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return jnp.concatenate([x[:, i : i + side, j : j + side] for i in range(3) for j in range(3)], -1)
