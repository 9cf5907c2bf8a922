"""Trees of arrays as safetensors files."""

import json
import logging
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from cmas_jax.config.values import flatten, nested
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, write_bytes

_logger = logging.getLogger(__name__)

_CHECKSUM = "crc32"


def checksum(arrays: dict[str, Any]) -> int:
    value = 0
    for _, leaf in sorted(flatten(arrays, "\0").items()):
        value = zlib.crc32(np.ascontiguousarray(leaf).data, value)
    return value


def write_tree(path: PathLike, arrays: dict[str, Any]) -> None:
    flat = {name: np.array(leaf, order="C") for name, leaf in flatten(arrays, "/").items()}
    write_bytes(path, safetensors.numpy.save(flat, {_CHECKSUM: str(checksum(flat))}))


def read_tree(path: PathLike) -> dict[str, Any]:
    advice = "Copy the run folder again, whole."
    try:
        content = epath.Path(path).read_bytes()
        flat = safetensors.numpy.load(content)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot be read ({error}). {advice}") from error
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if header.get("__metadata__", {}).get(_CHECKSUM) != str(checksum(flat)):
        raise InputError(f"{path}: damaged, as its checksum does not match. {advice}")
    return nested(flat, "/")


def sound_tree(path: PathLike) -> dict[str, Any] | None:
    """The arrays of a file that can be made again, unless it is missing or damaged."""
    if epath.Path(path).exists():
        try:
            return read_tree(path)
        except InputError:
            _logger.warning("%s is damaged, and will be made again.", path)
    return None


def cached_tree(path: PathLike, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if (arrays := sound_tree(path)) is None:
        write_tree(path, arrays := compute())
    return arrays
