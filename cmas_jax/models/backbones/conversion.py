"""From PyTorch's names and axes to ours. A missing tensor raises KeyError."""

import math
from typing import Any

import jax
import numpy as np

from cmas_jax.models.backbones.resnet import DEPTHS

Tensors = dict[str, np.ndarray]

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
    variables: dict[str, Any] = {}
    for path, unit, torchvision in _resnet_names():
        conv, norm = torchvision if "conv1.weight" in tensors else (f"{unit}.convolution", f"{unit}.normalization")
        kernel = np.ascontiguousarray(tensors[f"{conv}.weight"].transpose(2, 3, 1, 0))
        params = {"kernel": kernel, "scale": tensors[f"{norm}.weight"], "bias": tensors[f"{norm}.bias"]}
        constants = {"mean": tensors[f"{norm}.running_mean"], "variance": tensors[f"{norm}.running_var"]}
        for collection, leaves in (("params", params), ("constants", constants)):
            node = variables
            for name in (collection, *path):
                node = node.setdefault(name, {})
            node.update(leaves)
    return variables


def _resnet_names() -> list[tuple[tuple[str, ...], str, tuple[str, str]]]:
    """Each convolution's path here, its unit in transformers, and it and its norm in torchvision."""
    names: list[tuple[tuple[str, ...], str, tuple[str, str]]]
    names = [(("stage0", "conv"), "embedder.embedder", ("conv1", "bn1"))]
    for stage, depth in enumerate(DEPTHS, 1):
        for block in range(depth):
            path = f"stage{stage}", f"block{block}"
            unit, layer = f"encoder.stages.{stage - 1}.layers.{block}", f"layer{stage}.{block}"
            for n in range(3):
                names.append(((*path, f"conv{n}"), f"{unit}.layer.{n}", (f"{layer}.conv{n + 1}", f"{layer}.bn{n + 1}")))
            if block == 0:
                shortcut = f"{layer}.downsample.0", f"{layer}.downsample.1"
                names.append(((*path, "shortcut"), f"{unit}.shortcut", shortcut))
    return names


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
        "layers": jax.tree.map(lambda *leaves: np.ascontiguousarray(np.stack(leaves)), *each),
        "norm": affine("layernorm"),
    }
    return {"params": params}
