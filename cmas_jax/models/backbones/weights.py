"""Finds a pretrained model's files, on disk or on the model hub, and reads its weights, sizes and normalisation."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from cmas_jax.config.schema import TransformerOptions
from cmas_jax.errors import InputError
from cmas_jax.io.files import read_json

_FILE = "model.safetensors"
_ADVICE = "Set config.backbone.weights to 'imagenet', a model hub id, a .safetensors file, its folder, or 'random'."
# Hugging Face's transformers may leave out a key that has its default.
_COMMON = {"hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": 12, "hidden_act": "gelu"}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "dinov2": _COMMON | {"patch_size": 14, "layer_norm_eps": 1e-6, "mlp_ratio": 4, "use_swiglu_ffn": False},
    "vit": _COMMON | {"patch_size": 16, "layer_norm_eps": 1e-12, "intermediate_size": 3072},
}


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


class MissingFileError(InputError):
    pass


def _read(source: str, name: str, revision: str) -> tuple[str, dict[str, Any], str]:
    try:
        path = locate(source, name, revision)
    except InputError as error:
        raise MissingFileError(str(error)) from error
    if not isinstance(content := read_json(path), dict):
        raise InputError(f"{path}: holds no JSON object. Copy the model's folder again, whole.")
    return str(path), content, revision_of(source, path)


def read_sizes(source: str, kind: str, revision: str = "") -> TransformerOptions:
    """`kind` is the `model_type` that the model must have."""
    path, stated, revision = _read(source, "config.json", revision)
    if stated.get("model_type") != kind:
        raise InputError(
            f"{path}: model_type is {stated.get('model_type')!r}, not {kind!r}. Check config.backbone.name."
        )
    own = _DEFAULTS[kind] | {key: stated[key] for key in _DEFAULTS[kind] if key in stated}
    gated, width, heads = bool(own.get("use_swiglu_ffn")), own["hidden_size"], own["num_attention_heads"]
    for key, default in _DEFAULTS[kind].items():
        if type(default) in (int, float):
            fits = type(own[key]) in (int, float if key == "mlp_ratio" else type(default)) and own[key] > 0
        else:
            fits = key != "hidden_act" or own[key] == default or gated
        if not fits:
            raise InputError(f"{path}: {key} is {own[key]!r}, and only a value such as {default!r} is supported.")
    if width % heads:
        raise InputError(f"{path}: hidden_size is not a multiple of num_attention_heads.")
    hidden = own.get("intermediate_size") or int(width * own["mlp_ratio"])
    return TransformerOptions(
        revision=revision,
        width=width,
        heads=heads,
        layers=own["num_hidden_layers"],
        hidden=-(-(2 * hidden // 3) // 8) * 8 if gated else hidden,
        gated=gated,
        patch=own["patch_size"],
        epsilon=float(own["layer_norm_eps"]),
    )


def read_kind(source: str) -> str:
    """The `model_type`, or "" for weights that come without a config."""
    try:
        return str(_read(source, "config.json", "")[1].get("model_type"))
    except MissingFileError:
        return ""


def read_framing(source: str, revision: str = "") -> tuple[int, float] | None:
    """The side of the model's images, and the `data.crop` that its processor cuts them by, if its file states them."""
    path, stated, _ = _read(source, "preprocessor_config.json", revision)

    def side(name: str) -> int:
        sides = set(stated[name].values()) if isinstance(stated.get(name), dict) else [stated.get(name)]
        if len(sides) != 1 or type(own := next(iter(sides))) is not int or own < 1:
            raise InputError(f"{path}: {name} is {stated.get(name)!r}, and only a square's side is supported.")
        return own

    if "size" not in stated:
        return None
    if not stated.get("do_center_crop", "crop_size" in stated):
        return side("size"), 0.0
    return side("crop_size"), min(1.0, side("crop_size") / side("size"))


def read_normalisation(source: str, revision: str = "") -> tuple[np.ndarray, np.ndarray]:
    """Each colour's mean and deviation, for grey levels from 0 to 1."""
    path, stated, _ = _read(source, "preprocessor_config.json", revision)
    try:
        white = 255 * stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 255
        pair = (stated["image_mean"], stated["image_std"]) if stated.get("do_normalize", True) else (0, 1)
        mean, deviation = (np.float32(np.array(value, float).reshape(-1) / white) for value in pair)
        if not (np.isfinite(mean).all() and (deviation > 0).all()):
            raise ValueError("a value is out of range")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: gives no usable image_mean and image_std ({error}).") from error
    return np.asarray(mean), np.asarray(deviation)
