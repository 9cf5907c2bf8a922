"""The documented import path of the image decoder."""

from cmas_jax.images.decoding import read_image

__all__ = ["read_image"]
