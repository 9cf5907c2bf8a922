"""From PyTorch's names and axes to ours. A missing tensor raises KeyError."""

import math
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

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


def vit_variables(tensors: Tensors, layers: int, grid: int) -> dict[str, Any]:
    """Reads the names of Hugging Face's transformers. Positions are resized to a square of side `grid`."""
    tensors = {name.removeprefix("vit."): tensor for name, tensor in tensors.items()}

    def affine(name: str) -> Tensors:
        weight, bias = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
        return {"scale": weight, "bias": bias} if weight.ndim == 1 else {"kernel": weight.T, "bias": bias}

    positions = tensors["embeddings.position_embeddings"][0]
    side, width = math.isqrt(len(positions) - 1), positions.shape[-1]
    resized = jax.image.resize(positions[1:].reshape(side, side, width), (grid, grid, width), "cubic")
    projection = affine("embeddings.patch_embeddings.projection")
    # Every colour is the same grey, normalised alike, so their kernels add.
    projection["kernel"] = projection["kernel"].T.sum(1).reshape(width, -1).T.copy()
    each = [{ours: affine(f"encoder.layer.{n}.{theirs}") for ours, theirs in _VIT_LAYER.items()} for n in range(layers)]
    params = {
        "class_token": tensors["embeddings.cls_token"][0, 0] + positions[0],
        "embedding": {"projection": projection, "positions": np.asarray(resized).reshape(-1, width)},
        "layers": _stacked(each),
        "norm": affine("layernorm"),
    }
    return {"params": params}
