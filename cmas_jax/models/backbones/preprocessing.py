"""From stored grey squares to what a network sees."""

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, Key, UInt8

_SMALLEST_CROP = 0.875  # of the side
_MOST_ROTATION = 0.1  # radians
_MOST_BRIGHTNESS = 0.08
_MOST_CONTRAST = 0.15


def to_images(
    pixels: UInt8[Array, "n side side"], size: int, augment_keys: Key[Array, " n"] | None = None
) -> Float[Array, "n size size"]:
    """Grey levels from 0 to 1."""
    images = jax.image.resize(jnp.asarray(pixels, jnp.float32) / 255, (len(pixels), size, size), "bilinear")
    return images if augment_keys is None else jax.vmap(_augment)(images, augment_keys)


def _augment(image: Float[Array, "size size"], key: Key[Array, ""]) -> Float[Array, "size size"]:
    """Never a flip: reports name sides."""
    zoom, down, across, turn, brightness, contrast = jax.random.uniform(key, (6,), minval=-1, maxval=1)
    crop = 1 - (1 - _SMALLEST_CROP) * jnp.abs(zoom)
    middle = (len(image) - 1) / 2
    offsets = (jnp.arange(len(image)) - middle) * crop
    cos, sin = jnp.cos(_MOST_ROTATION * turn), jnp.sin(_MOST_ROTATION * turn)
    rows = cos * offsets[:, None] - sin * offsets + middle * (1 + (1 - crop) * down)
    columns = sin * offsets[:, None] + cos * offsets + middle * (1 + (1 - crop) * across)
    image = map_coordinates(image, [rows, columns], order=1, mode="nearest")
    return jnp.clip((image - 0.5) * (1 + _MOST_CONTRAST * contrast) + 0.5 + _MOST_BRIGHTNESS * brightness, 0, 1)
