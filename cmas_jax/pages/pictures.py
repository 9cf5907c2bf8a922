"""Images, and the maps that are laid over them, for a browser."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

_AMBER = (255, 170, 0)
_PEAK_OPACITY = 175
_PLACES = (("top left", "top", "top right"), ("left", "centre", "right"), ("bottom left", "bottom", "bottom right"))


class Overlay(NamedTuple):
    maps: list[str]  # for the first views, or for all
    description: str


def reduced(pixels: np.ndarray, largest_side: int) -> bytes:
    """A JPEG."""
    image = Image.fromarray(pixels)
    image.thumbnail((largest_side, largest_side))
    return _encoded(image, "jpeg", quality=88)


def lossless(pixels: np.ndarray) -> bytes:
    """A PNG, with nothing of its source's header."""
    return _encoded(Image.fromarray(pixels), "png", compress_level=1)


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(pixels: np.ndarray, largest_side: int = 512) -> str:
    return data_uri(reduced(pixels, largest_side), "jpeg")


def overlay(attention: list[list[list[float]]] | None) -> Overlay | None:
    """From [views, side, side]. A map has one pixel a region, and the browser stretches it over the image."""
    weights = np.nan_to_num(np.array(attention or [[[0.0]]]))
    if weights.max() <= 0:
        return None
    share = f"{weights.max() / weights.sum():.0%} on one of {weights.size} regions"
    return Overlay(_layers(weights), f"Attention peaks at the {_peak(weights)}: {share}.")


def finding_overlay(term: str, rows: list[list[float]] | None) -> Overlay | None:
    """A finding's own map, which lies over the first view."""
    weights = np.nan_to_num(np.array([rows or [[0.0]]]))
    if weights.max() <= 0:
        return None
    return Overlay(_layers(weights), f"The map of {term.replace('_', ' ')}, scaled to its own peak.")


def _layers(weights: np.ndarray) -> list[str]:
    colours = np.empty((*weights.shape, 4), np.uint8)
    colours[..., :3], colours[..., 3] = _AMBER, np.rint(weights / weights.max() * _PEAK_OPACITY)
    return [data_uri(lossless(layer), "png") for layer in colours]


def _peak(weights: np.ndarray) -> str:
    view, *cell = np.unravel_index(weights.argmax(), weights.shape)
    row, column = (int(3 * (index + 0.5) / size) for index, size in zip(cell, weights.shape[1:], strict=True))
    return f"{_PLACES[row][column]} of {f'view {view + 1}' if len(weights) > 1 else 'the picture'}"


def _encoded(image: Image.Image, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()
