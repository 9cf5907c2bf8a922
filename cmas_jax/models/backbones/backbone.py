"""What an image encoder is to tuning, the feature cache and the predictor."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, UInt8

from cmas_jax.config.backbone import BackboneConfig
from cmas_jax.errors import InputError
from cmas_jax.models.backbones import conversion
from cmas_jax.models.backbones.preprocessing import to_images
from cmas_jax.models.backbones.resnet import ResNet50
from cmas_jax.models.backbones.tiny import TinyNetwork
from cmas_jax.models.backbones.vit import PATCH, VIT_BASE, FrozenVit
from cmas_jax.models.backbones.weights import read_tensors
from cmas_jax.models.interface import Variables

STAGES = 5  # of a convolutional network, the stem included
_IMAGENET = {"resnet50": "microsoft/resnet-50", "vit_base": "google/vit-base-patch16-224"}


@dataclass(frozen=True)
class Backbone:
    config: BackboneConfig
    network: ResNet50 | TinyNetwork | FrozenVit

    @property
    def feature_shape(self) -> tuple[int, int]:
        """Positions, which are a square grid in row order, and channels."""
        return self.network.feature_shape(self.config.image_size)

    def template(self) -> Variables:
        """The variables' shapes."""
        return jax.tree.map(lambda leaf: leaf, _shapes(self.network, self.config.image_size))  # a copy

    def initial_variables(self, seed: int = 0) -> Variables:
        """The weights that the config names, on the host. Only random ones depend on the seed."""
        if self.config.weights == "random":
            return _random_like(self.template(), seed)
        source = _IMAGENET[self.config.name] if self.config.weights == "imagenet" else self.config.weights
        tensors = read_tensors(source)
        mismatch = f"{source}: not the weights of a {self.config.name}"
        advice = "Check config.backbone.name and config.backbone.weights."
        try:
            if isinstance(self.network, FrozenVit):
                variables = conversion.vit_variables(tensors, self.network.size.layers, self.config.image_size // PATCH)
            else:
                variables = conversion.resnet_variables(tensors)
        except KeyError as error:
            raise InputError(f"{mismatch}, as the tensor {error} is missing. {advice}") from error
        except ValueError as error:
            raise InputError(f"{mismatch} ({error}). {advice}") from error
        for (path, leaf), wanted in zip(
            jax.tree.leaves_with_path(variables), jax.tree.leaves(self.template()), strict=True
        ):
            if leaf.shape != wanted.shape:
                name = jax.tree_util.keystr(path, simple=True, separator="/")
                raise InputError(f"{mismatch}, as {name} has shape {leaf.shape}, not {wanted.shape}. {advice}")
        return variables

    def features(
        self, variables: Variables, pixels: UInt8[Array, "n side side"], augment_keys: Key[Array, " n"] | None = None
    ) -> Float[Array, "n positions channels"]:
        images = to_images(pixels, self.config.image_size, augment_keys)
        return jnp.asarray(self.network.apply(variables, images), jnp.float32)

    def split(self, variables: Variables, stages: int) -> tuple[Variables, Variables]:
        """The weights of the top stages, and all else. Batch-norm statistics are never tuned."""
        if isinstance(self.network, FrozenVit):
            raise InputError(
                "A ViT backbone is not tuned on labels: METransformer trains the layers above "
                "config.backbone.frozen_layers itself. Set config.tuning.labels to 'none', or use 'resnet50'."
            )
        top = {f"stage{number}" for number in range(STAGES - stages, STAGES)}
        trainable = {name: stage for name, stage in variables["params"].items() if name in top}
        rest = {name: stage for name, stage in variables["params"].items() if name not in top}
        return trainable, {**variables, "params": rest}

    def merge(self, trainable: Variables, frozen: Variables) -> Variables:
        return {**frozen, "params": {**frozen["params"], **trainable}}

    def describe(self, features: np.ndarray) -> np.ndarray:
        """One vector for each image, by which to find the most similar."""
        if isinstance(self.network, FrozenVit) and not self.network.frozen_layers:
            return features.mean(2, dtype=np.float32)  # these are grey patches: a thumbnail
        return features.mean(1, dtype=np.float32)


def build_backbone(config: BackboneConfig, dtype: str = "float32") -> Backbone:
    multiple = {"resnet50": 1, "vit_base": PATCH, "tiny": 8}[config.name]
    if config.image_size % multiple:
        raise InputError(
            f"config.backbone.image_size is {config.image_size}, but {config.name} needs a multiple of {multiple}."
        )
    if config.head_classes and not config.head_components:
        raise InputError("config.backbone.head_classes needs a head. Set config.backbone.head_components too.")
    if config.name == "vit_base":
        if config.head_components and config.frozen_layers < VIT_BASE.layers:
            raise InputError(
                f"A head needs a wholly frozen ViT. Set config.backbone.frozen_layers to {VIT_BASE.layers}, "
                "or config.backbone.head_components and config.backbone.head_classes to 0."
            )
        return Backbone(config, FrozenVit(config.frozen_layers, dtype=jnp.dtype(dtype)))
    if config.name == "resnet50":
        return Backbone(config, ResNet50(jnp.dtype(dtype)))
    if config.weights != "random":
        raise InputError("The 'tiny' backbone has no pretrained weights. Set config.backbone.weights to 'random'.")
    return Backbone(config, TinyNetwork(jnp.dtype(dtype)))


@functools.cache
def _shapes(network: ResNet50 | TinyNetwork | FrozenVit, size: int) -> Variables:
    return jax.eval_shape(lambda: dict(network.init(jax.random.key(0), jnp.zeros((1, size, size)))))


def _random_like(template: Variables, seed: int) -> Variables:
    """Drawn in NumPy, since compiling a deep network's initialiser takes many seconds."""
    random = np.random.default_rng(seed)

    def draw(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        *_, owner, name = (step.key for step in path)
        if name in ("bias", "mean"):
            return np.zeros(leaf.shape, np.float32)
        if name in ("scale", "variance"):
            # With frozen statistics, only a faint end to each residual branch keeps the sum from growing with depth.
            return np.full(leaf.shape, 0.2 if name == "scale" and owner in ("first2", "rest2") else 1, np.float32)
        in_a_stage = path[1].key.startswith("stage")
        deviation = (2 / math.prod(leaf.shape[-4:-1])) ** 0.5 if in_a_stage else 0.02  # He's, or the ViT's
        return random.standard_normal(leaf.shape, np.float32) * np.float32(deviation)

    return jax.tree.map_with_path(draw, template)
