"""Images and attention maps as data URIs."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

_LARGEST_SIDE = 512
_AMBER = (255, 170, 0)
_PEAK_OPACITY = 175
_PLACES = (("top left", "top", "top right"), ("left", "centre", "right"), ("bottom left", "bottom", "bottom right"))


class Overlay(NamedTuple):
    maps: list[str]  # one for each view
    description: str


def picture(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return _data_uri(image, "jpeg", quality=88)


def overlay(attention: list[list[list[float]]] | None) -> Overlay | None:
    """From [views, side, side]. A map has one pixel a region, and the browser stretches it over the image."""
    weights = np.nan_to_num(np.array(attention or [[[0.0]]]))
    if weights.max() <= 0:
        return None
    colours = np.empty((*weights.shape, 4), np.uint8)
    colours[..., :3], colours[..., 3] = _AMBER, np.rint(weights / weights.max() * _PEAK_OPACITY)
    view, *cell = np.unravel_index(weights.argmax(), weights.shape)
    row, column = (int(3 * (index + 0.5) / weights.shape[1]) for index in cell)
    place = f"{_PLACES[row][column]} of {f'view {view + 1}' if len(weights) > 1 else 'the picture'}"
    return Overlay(
        [_data_uri(Image.fromarray(layer), "png") for layer in colours],
        f"Attention peaks at the {place}: {weights.max() / weights.sum():.0%} on one of {weights.size} regions.",
    )


def _data_uri(image: Image.Image, kind: str, **options: int) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
