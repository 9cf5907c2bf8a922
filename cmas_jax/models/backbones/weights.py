"""Finds and reads a safetensors file: on disk, in the model hub's cache, or on the hub."""

import sys
from pathlib import Path

import numpy as np

from cmas_jax.errors import InputError

_FILE = "model.safetensors"
_ADVICE = "Set config.backbone.weights to 'imagenet', a model hub id, a .safetensors file, its folder, or 'random'."


def read_tensors(source: str) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = _locate(source)
    try:
        return {name: tensor.astype(np.float32, copy=False) for name, tensor in load_file(path).items()}
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"{path}: not a readable safetensors file ({error}). {_ADVICE}") from error


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        found = [path / _FILE] if (path / _FILE).exists() else sorted(path.glob("*.safetensors"))
        if len(found) != 1:
            raise InputError(f"{path}: holds {len(found)} .safetensors files, and no {_FILE}. {_ADVICE}")
        return found[0]
    if path.exists():
        return path
    # A mistyped path must not be sent to the hub.
    if source.count("/") != 1 or source.startswith(("/", ".", "~")) or path.suffix == ".safetensors":
        raise InputError(f"{source!r}: no such file or folder of weights. {_ADVICE}")
    return _from_hub(source)


def _from_hub(name: str) -> Path:
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(name, _FILE)
        if isinstance(cached, str):
            return Path(cached)
        print(f"Downloading the weights of {name} from the model hub, once.", file=sys.stderr)
        return Path(huggingface_hub.hf_hub_download(name, _FILE))
    except Exception as error:  # the hub's client lets those of its HTTP library through, and has changed library
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{name}: no such folder, and its {_FILE} could not be downloaded from the model hub ({cause}). "
            "Check the name and the network, or fetch the file elsewhere and name it in config.backbone.weights."
        ) from error
