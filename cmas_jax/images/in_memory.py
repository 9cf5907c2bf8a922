"""PIL images and arrays, through the decoder that reads files."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cmas_jax.errors import InputError
from cmas_jax.images.decoding import FORMATS, read_picture, to_grey, to_square
from cmas_jax.images.dicom_display import LUMA
from cmas_jax.images.limits import MAX_PIXELS, too_many_pixels

_MOST_CHANNELS = 4
_ROUNDING = 1e-3  # of a grey level


def from_picture(image: Image.Image, size: int, name: str) -> np.ndarray:
    """What `read_image` gives for the image's file. The image is left as it is."""
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise too_many_pixels(name) if image.width * image.height else InputError(f"{name}: the image is empty.")
    if getattr(image, "tile", None) and image.format in FORMATS and not image.tell():  # opened, but not yet decoded
        if (file := getattr(image, "fp", None)) is None or file.closed:
            raise InputError(
                f"{name}: its file was closed before it was read. Give the path, or call its load() first."
            )
        return to_square(read_picture(file, size, name), size, name)
    try:
        return to_square(to_grey(image), size, name)
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: the image cannot be read ({error}).") from error


def from_array(array: ArrayLike, size: int, name: str) -> np.ndarray:
    """Takes [height, width] or [height, width, channels], of numbers in any range, with bone bright."""
    pixels = np.asarray(array)
    if not (np.issubdtype(pixels.dtype, np.integer) or np.issubdtype(pixels.dtype, np.floating)):
        raise InputError(f"{name}: an array of {pixels.dtype} holds no grey levels. Give whole numbers or floats.")
    channels = pixels.shape[2:]
    if pixels.ndim > 3 or min(pixels.shape[:2]) <= _MOST_CHANNELS or not 0 < max(channels, default=1) <= _MOST_CHANNELS:
        raise InputError(
            f"{name}: an array of shape {pixels.shape} is not one image. Give (height, width), or (height, width, "
            "channels) with the channels last. Several images go in a list."
        )
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise too_many_pixels(name)
    if not np.isfinite(pixels).all():
        raise InputError(f"{name}: some pixels are not finite numbers.")
    pixels = _as_bytes(pixels[..., 0] if channels == (1,) else pixels)
    if pixels.dtype != np.uint8:
        if pixels.ndim == 3:
            pixels = pixels[..., :3] @ LUMA if pixels.shape[2] >= 3 else pixels[..., 0]
        pixels = pixels.astype(np.float32)
    return to_square(to_grey(Image.fromarray(pixels)), size, name)


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    """An 8-bit file's pixels get their type back, if a library gave them another or divided them by 255."""
    if pixels.dtype in (np.uint8, np.uint16) or pixels.min() < 0 or pixels.max() > 255:
        return pixels
    levels = pixels.astype(np.float32) * (255 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 1)
    return np.rint(levels).astype(np.uint8) if np.abs(levels - np.rint(levels)).max() < _ROUNDING else pixels
