"""From PyTorch's names and axes to ours. A missing tensor raises KeyError."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from cmas_jax.config.schema import TransformerOptions
from cmas_jax.models.backbones.resnet import DEPTHS

Tensors = dict[str, np.ndarray]

_BATCH_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
_VIT_LAYER = {
    "attention_norm": "layernorm_before",
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "output": "attention.output.dense",
    "mlp_norm": "layernorm_after",
    "expand": "intermediate.dense",
    "contract": "output.dense",
}
_DINOV2_LAYER = _VIT_LAYER | {
    "attention_norm": "norm1",
    "mlp_norm": "norm2",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
}
_SWIGLU = {"expand": "mlp.weights_in", "contract": "mlp.weights_out"}
_LAYER_SCALES = {"attention_scale": "layer_scale1", "mlp_scale": "layer_scale2"}


def resnet_variables(tensors: Tensors) -> dict[str, Any]:
    """Reads the names of Hugging Face's transformers, and those of timm and torchvision."""
    tensors = {name.removeprefix("resnet."): tensor for name, tensor in tensors.items()}

    def unit(transformers: str, *torchvision: str) -> Tensors:
        names = f"{transformers}.convolution", f"{transformers}.normalization"
        conv, norm = torchvision if "conv1.weight" in tensors else names
        kernel = np.ascontiguousarray(tensors[f"{conv}.weight"].transpose(2, 3, 1, 0))
        return {"kernel": kernel, **{ours: tensors[f"{norm}.{theirs}"] for ours, theirs in _BATCH_NORM.items()}}

    def block_unit(stage: int, block: int, n: int) -> Tensors:
        transformers, torchvision = f"encoder.stages.{stage - 1}.layers.{block}", f"layer{stage}.{block}"
        if n == 3:
            return unit(f"{transformers}.shortcut", f"{torchvision}.downsample.0", f"{torchvision}.downsample.1")
        return unit(f"{transformers}.layer.{n}", f"{torchvision}.conv{n + 1}", f"{torchvision}.bn{n + 1}")

    units = {"stage0": unit("embedder.embedder", "conv1", "bn1")}
    for stage, depth in enumerate(DEPTHS, 1):
        for n in range(4):
            units[f"stage{stage}/first{n}"] = block_unit(stage, 0, n)
        for n in range(3):
            units[f"stage{stage}/rest{n}"] = _stacked([block_unit(stage, block, n) for block in range(1, depth)])
    leaves = {
        f"{'constants' if name in ('mean', 'variance') else 'params'}/{path}/{name}": tensor
        for path, named in units.items()
        for name, tensor in named.items()
    }
    return unflatten_dict(leaves, sep="/")


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.ascontiguousarray(np.stack(leaves)), *trees)


def vit_variables(tensors: Tensors, layers: int, grid: int, mean: np.ndarray, deviation: np.ndarray) -> dict[str, Any]:
    """Reads the names of Hugging Face's transformers. Positions are resized to a square of side `grid`."""
    tensors = {name.removeprefix("vit."): tensor for name, tensor in tensors.items()}

    def resized(positions: np.ndarray) -> np.ndarray:
        return np.asarray(jax.image.resize(positions, (grid, grid, positions.shape[-1]), "cubic"))

    each = [_layer(tensors, n, _VIT_LAYER) for n in range(layers)]
    return _transformer(tensors, each, resized, mean, deviation)


def dinov2_variables(
    tensors: Tensors, size: TransformerOptions, grid: int, mean: np.ndarray, deviation: np.ndarray
) -> dict[str, Any]:
    """The same for `Dinov2`, from a DINOv2's tensors or a ViT's."""
    tensors = {name.removeprefix("dinov2.").removeprefix("vit."): tensor for name, tensor in tensors.items()}
    scaled = "encoder.layer.0.layer_scale1.lambda1" in tensors
    names = (_DINOV2_LAYER if scaled else _VIT_LAYER) | (_SWIGLU if size.gated else {})
    each = [_layer(tensors, n, names) for n in range(size.layers)]
    for n, layer in enumerate(each):
        for ours, theirs in _LAYER_SCALES.items():
            scale = tensors[f"encoder.layer.{n}.{theirs}.lambda1"] if scaled else np.ones(size.width, np.float32)
            layer[ours] = {"scale": scale}

    def resized(positions: np.ndarray) -> np.ndarray:
        weights = _bicubic(len(positions), grid)
        return np.einsum("yi,xj,ijc->yxc", weights, weights, positions, optimize=True).astype(np.float32)

    return _transformer(tensors, each, resized, mean, deviation)


def _bicubic(old: int, new: int) -> np.ndarray:
    """[new, old], as PyTorch resizes. JAX's cubic has another kernel, and treats the edges otherwise."""
    a, centres = -0.75, (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    x = np.abs(centres - taps)
    kernel = np.where(x <= 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x**3 - 5 * x**2 + 8 * x - 4))
    return np.einsum("nt,nto->no", kernel, np.eye(old)[taps.clip(0, old - 1)])


def _affine(tensors: Tensors, name: str) -> Tensors:
    weight = tensors[f"{name}.weight"]
    optional = name.endswith(("query", "key", "value"))
    bias = tensors.get(f"{name}.bias", np.zeros(len(weight), np.float32)) if optional else tensors[f"{name}.bias"]
    return {"scale": weight, "bias": bias} if weight.ndim == 1 else {"kernel": weight.T, "bias": bias}


def _layer(tensors: Tensors, n: int, names: dict[str, str]) -> dict[str, Tensors]:
    return {ours: _affine(tensors, f"encoder.layer.{n}.{theirs}") for ours, theirs in names.items()}


def _transformer(
    tensors: Tensors,
    layers: list[dict[str, Tensors]],
    resized: Callable[[np.ndarray], np.ndarray],
    mean: np.ndarray,
    deviation: np.ndarray,
) -> dict[str, Any]:
    positions = tensors["embeddings.position_embeddings"][0]
    side, width = math.isqrt(len(positions) - 1), positions.shape[-1]
    colours = _affine(tensors, "embeddings.patch_embeddings.projection")
    # Every colour is the same grey, so their kernels add. They take in the normalisation, as ours is 2 * grey - 1.
    kernels = colours["kernel"].T / (2 * deviation[:, None, None])
    projection = {
        "kernel": kernels.sum(1).reshape(width, -1).T.copy(),
        "bias": colours["bias"] + (kernels.sum((2, 3)) * (1 - 2 * mean)).sum(1),
    }
    grid = resized(positions[1:].reshape(side, side, width))
    params = {
        "class_token": tensors["embeddings.cls_token"][0, 0] + positions[0],
        "embedding": {"projection": projection, "positions": grid.reshape(-1, width)},
        "layers": _stacked(layers),
        "norm": _affine(tensors, "layernorm"),
    }
    return {"params": params}
