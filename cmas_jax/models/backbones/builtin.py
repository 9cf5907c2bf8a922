"""Our own backbones, registered as a plug-in's would be."""

import dataclasses
import logging
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from cmas_jax.config.schema import BackboneConfig, HubOptions, TransformerOptions
from cmas_jax.errors import InputError
from cmas_jax.models.backbones import conversion
from cmas_jax.models.backbones.backbone import Backbone, register_backbone
from cmas_jax.models.backbones.dinov2 import Dinov2
from cmas_jax.models.backbones.resnet import ResNet50
from cmas_jax.models.backbones.tiny import TinyNetwork
from cmas_jax.models.backbones.vit import EPSILON, PATCH, VIT_BASE, FrozenVit
from cmas_jax.models.backbones.weights import (
    MissingFileError,
    read_framing,
    read_kind,
    read_normalisation,
    read_sizes,
    read_tensors,
)
from cmas_jax.models.interface import Variables

_logger = logging.getLogger(__name__)

_VIT = "google/vit-base-patch16-224"
_DEFAULT_WEIGHTS = {"resnet50": "microsoft/resnet-50", "vit_base": _VIT, "vit": _VIT, "dinov2": "facebook/dinov2-small"}
_FROZEN = ("dinov2", "vit")
_MOST_VALUES_FOR_READER = 112_000  # of one image. MIMIC-CXR's features then take 83 GB
_BASE = TransformerOptions("", *VIT_BASE, hidden=4 * VIT_BASE.width, patch=PATCH, epsilon=EPSILON)


def weights_source(config: BackboneConfig) -> str:
    return _DEFAULT_WEIGHTS.get(config.name, config.weights) if config.weights == "imagenet" else config.weights


def name_for(config: BackboneConfig) -> str:
    """The backbone that the named weights need, if their files say that they are a transformer's."""
    if config.name in ("resnet50", *_FROZEN) and not _has_usual_weights(config):
        return kind if (kind := read_kind(config.weights)) in _FROZEN else config.name
    return config.name


def settings_for(config: BackboneConfig, revision: str) -> dict[str, Any]:
    """What a transformer was trained with. The recipes are tuned for the usual weights, and know better for those."""
    if config.name not in _FROZEN or _has_usual_weights(config):
        return {}
    framing = read_framing(config.weights, revision) or ()
    return {"backbone.frozen_layers": 0, **dict(zip(("backbone.image_size", "data.crop"), framing, strict=False))}


def _has_usual_weights(config: BackboneConfig) -> bool:
    return weights_source(config) == _DEFAULT_WEIGHTS[config.name]


def _require_multiple(config: BackboneConfig, multiple: int) -> None:
    if config.image_size % multiple:
        raise InputError(
            f"config.backbone.image_size is {config.image_size}, but {config.name} needs a multiple of {multiple}."
        )


@register_backbone("resnet50")
def resnet50(config: BackboneConfig, _: None, dtype: Any) -> Backbone:
    return Backbone(config, ResNet50(dtype), lambda: conversion.resnet_variables(read_tensors(weights_source(config))))


@register_backbone("tiny")
def tiny(config: BackboneConfig, _: None, dtype: Any) -> Backbone:
    _require_multiple(config, 8)
    return Backbone(config, TinyNetwork(dtype))


@register_backbone("vit_base", HubOptions)
def vit_base(config: BackboneConfig, options: HubOptions, dtype: Any) -> Backbone:
    """ViT-B/16, whose upper layers a model may train. It also takes a bare file of weights."""
    _require_multiple(config, PATCH)
    if config.head_components and config.frozen_layers < VIT_BASE.layers:
        raise InputError(
            f"A head needs a wholly frozen ViT. Set config.backbone.frozen_layers to {VIT_BASE.layers}, "
            "or config.backbone.head_components and config.backbone.head_classes to 0."
        )

    def pin() -> dict[str, Any]:
        try:
            sizes = read_sizes(weights_source(config), "vit", options.revision)
        except MissingFileError:
            return {}
        if dataclasses.replace(sizes, revision="") != _BASE:
            raise InputError(f"{weights_source(config)} is not of ViT-B/16's size. Set config.backbone.name to 'vit'.")
        return {"revision": sizes.revision}

    def read() -> Variables:
        tensors = read_tensors(weights_source(config), options.revision)
        try:
            colours = read_normalisation(weights_source(config), options.revision)
        except MissingFileError:
            _logger.warning(
                "%s gives no preprocessor_config.json, so mean and deviation are 0.5.", weights_source(config)
            )
            colours = np.full(1, 0.5, np.float32), np.full(1, 0.5, np.float32)
        return conversion.vit_variables(tensors, VIT_BASE.layers, config.image_size // PATCH, *colours)

    return Backbone(config, FrozenVit(config.frozen_layers, dtype=dtype), read, pin)


@register_backbone("dinov2", TransformerOptions)
@register_backbone("vit", TransformerOptions)
def frozen_transformer(config: BackboneConfig, sizes: TransformerOptions, dtype: Any) -> Backbone:
    """Of any size, and wholly frozen. `frozen_layers` leaves out those above. The name is the model's `model_type`."""
    if not (grid := config.image_size // sizes.patch):
        raise InputError(f"config.backbone.image_size is below the size of one patch, which is {sizes.patch}.")

    used = dataclasses.replace(sizes, layers=min(config.frozen_layers or sizes.layers, sizes.layers))

    def pin() -> dict[str, Any]:
        own = read_sizes(weights_source(config), config.name, sizes.revision)
        finest = math.isqrt(_MOST_VALUES_FOR_READER // own.width)
        is_too_fine = config.reader and finest < config.image_size // own.patch
        return dataclasses.asdict(own) | {"grid": finest if is_too_fine else 0}

    def read() -> Variables:
        if pin() | {"revision": sizes.revision, "grid": sizes.grid} != dataclasses.asdict(sizes):
            raise InputError(f"{weights_source(config)} has other sizes than the run records. Name a new --workdir.")
        colours = read_normalisation(weights_source(config), sizes.revision)
        return conversion.dinov2_variables(read_tensors(weights_source(config), sizes.revision), used, grid, *colours)

    # The image is resized to whole patches, and not cut. A run records the default model by its name.
    resolved = dataclasses.replace(config, image_size=grid * sizes.patch, weights=weights_source(config))
    return Backbone(resolved, Dinov2(used, jnp.dtype(jnp.bfloat16) if config.bfloat16 else dtype), read, pin)
