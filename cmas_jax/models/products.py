"""Matrix products in the forms that XLA's CPU backend runs at its full rate.

It halves that rate when it fuses a neighbour into a product, or when the left operand is transposed. The barriers
here prevent both. Results are float32, whatever the kernel's type.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

LARGE_KERNEL = 2**17  # values, from which it no longer fits in a core's own cache

Layer = dict[str, Array]  # a Dense layer's "kernel", or that "turned" for `narrow_product`, and any "bias"


def dot(left: Array, right: Array) -> Array:
    return optimization_barrier(jnp.matmul(left, right, preferred_element_type=jnp.float32))


def transposed(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    return optimization_barrier(matrix.T)


def narrow_product(
    x: Float[Array, "rows inputs"], turned: Float[Array, "outputs inputs"]
) -> Float[Array, "rows outputs"]:
    """`x @ turned.T`, for a few rows. A left operand is read in order, and a right one in strides: half as fast."""
    return transposed(dot(turned, transposed(x.astype(turned.dtype))))


def weight_gradient(x: Float[Array, "rows inputs"], dy: Float[Array, "rows outputs"]) -> Float[Array, "inputs outputs"]:
    """`x.T @ dy`, by whichever way transposes the fewer numbers."""
    (rows, inputs), outputs, dy = x.shape, dy.shape[1], dy.astype(x.dtype)
    if rows * inputs <= (rows + inputs) * outputs:
        return dot(transposed(x), dy)
    return dot(transposed(dy), x).T


@jax.custom_vjp
def product(x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]) -> Float[Array, "rows outputs"]:
    return dot(x.astype(kernel.dtype), kernel)


def _product_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    dx, d_kernel = dot(dy.astype(kernel.dtype), kernel.T), weight_gradient(x.astype(kernel.dtype), dy)
    return dx.astype(x.dtype), d_kernel.astype(kernel.dtype)


product.defvjp(lambda x, kernel: (product(x, kernel), (x, kernel)), _product_backward)


def dense_product(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """`product` as the `dot_general` of a Flax Dense layer."""
    return product(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], -1)


def apply_layer(layer: Layer, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
    y = narrow_product(x, layer["turned"]) if "turned" in layer else product(x, layer["kernel"])
    return y + layer["bias"] if "bias" in layer else y


def cast_kernels(layers: Mapping[str, Layer], dtype: Any) -> dict[str, Layer]:
    return {name: {**layer, "kernel": layer["kernel"].astype(dtype)} for name, layer in layers.items()}


def for_few_rows(layers: Mapping[str, Layer], dtype: Any) -> dict[str, Layer]:
    """Cast, and with each large kernel turned. A loop does this once, before it starts."""
    cast = cast_kernels(layers, dtype)
    for layer in cast.values():
        if layer["kernel"].size >= LARGE_KERNEL:
            layer["turned"] = transposed(layer.pop("kernel"))
    return cast
