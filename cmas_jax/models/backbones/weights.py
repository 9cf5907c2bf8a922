"""Finds a model's files, and reads its weights: on disk, in the model hub's cache, or on the hub."""

import sys
from pathlib import Path

import numpy as np

from cmas_jax.errors import InputError

_FILE = "model.safetensors"
_ADVICE = "Set config.backbone.weights to 'imagenet', a model hub id, a .safetensors file, its folder, or 'random'."


def read_tensors(source: str, revision: str = "") -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = locate(source, _FILE, revision)
    try:
        return {name: tensor.astype(np.float32, copy=False) for name, tensor in load_file(path).items()}
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"{path}: not a readable safetensors file ({error}). {_ADVICE}") from error


def locate(source: str, name: str, revision: str = "") -> Path:
    """One of a model's files. `source` is a folder, a file of weights, or a model hub id."""
    path = Path(source).expanduser()
    if path.exists() and name != _FILE:
        if not (beside := (path if path.is_dir() else path.parent) / name).is_file():
            raise InputError(f"{beside}: no such file. Name the model's whole folder in config.backbone.weights.")
        return beside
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
    return _from_hub(source, name, revision or None)


def revision_of(source: str, located: Path) -> str:
    """The hub's cache names a folder for each commit. A local model has no revision."""
    return "" if Path(source).expanduser().exists() else located.parent.name


def _from_hub(model: str, name: str, revision: str | None) -> Path:
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        print(f"Downloading {name} of {model} from the model hub, once.", file=sys.stderr)
        return Path(huggingface_hub.hf_hub_download(model, name, revision=revision))
    except Exception as error:  # the hub's client lets those of its HTTP library through, and has changed library
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{model}: no such folder, and its {name} could not be downloaded from the model hub ({cause}). "
            "Check the name and the network, or fetch the file elsewhere and name it in config.backbone.weights."
        ) from error
