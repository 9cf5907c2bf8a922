"""Trees of arrays as safetensors files."""

import json
import zlib
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from cmas_jax.config.values import flatten, nested
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, write_bytes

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
