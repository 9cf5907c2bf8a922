"""What a caller of `generate` gave, as names. Images that are in memory are decoded here."""

import os
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cmas_jax.errors import InputError
from cmas_jax.images.in_memory import from_array, from_picture

View = str | os.PathLike[str] | Image.Image | ArrayLike
Images = View | Iterable[View | Iterable[View]]


def name_images(images: Images, side: int) -> tuple[list[str | list[str]], dict[str, np.ndarray]]:
    """A name for each item, or a list of them for a study's views, and the pixels of the names that are no path."""
    held: dict[str, np.ndarray] = {}

    def name_of(view: Any, place: str) -> str:
        if isinstance(view, str | os.PathLike):
            if view == "":  # it would mean the current folder
                raise InputError("An image's path is empty. Name a file or a folder.")
            return os.fspath(view)
        if isinstance(view, Image.Image):
            held[place] = from_picture(view, side, place)
        elif _is_array(view):
            held[place] = from_array(view, side, place)
        else:
            raise InputError(f"{place} is a {type(view).__name__}. An image is a path, a PIL image or an array.")
        return place

    def study_of(item: Any, place: str) -> str | list[str]:
        if not _is_list(item):
            return name_of(item, place)
        if not (views := [name_of(view, f"{place}[{n}]") for n, view in enumerate(item)]):
            raise InputError(f"{place} is empty. A study needs at least one view.")
        return views

    items: Any = images if _is_list(images) or isinstance(images, Set) else [images]
    return [study_of(item, f"images[{n}]") for n, item in enumerate(items)], held


def _is_array(value: object) -> bool:
    """A column of paths or of images is a list."""
    return hasattr(value, "__array__") and getattr(value, "ndim", 0) > 1


def _is_list(value: object) -> bool:
    single = isinstance(value, str | bytes | os.PathLike | Image.Image | Mapping | Set) or _is_array(value)
    return isinstance(value, Iterable) and not single
