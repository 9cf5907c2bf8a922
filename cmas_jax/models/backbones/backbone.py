"""What an image encoder is to tuning, the feature cache and the predictor."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, UInt8

from cmas_jax.config.schema import BackboneConfig
from cmas_jax.errors import InputError
from cmas_jax.images.sources import ImageFile
from cmas_jax.models.backbones.vit import FrozenVit
from cmas_jax.models.interface import Variables
from cmas_jax.plugins import Registry, options_of
from cmas_jax.runs.run import Run

STAGES = 5  # of a convolutional network, the stem included
# The limits of augmentation.
_SMALLEST_CROP = 0.875  # of the side
_MOST_ROTATION = 0.1  # radians
_MOST_BRIGHTNESS = 0.08
_MOST_CONTRAST = 0.15


@dataclass(frozen=True)
class Backbone:
    """`network` is a Flax module from grey images to features, with a `dtype` and a `feature_shape(image_size)`.

    `pretrained` reads the variables that `config.weights` names. `pin` reads the options that a run records.
    With `stored`, which reads the features of an image file, the network is never run.
    """

    config: BackboneConfig
    network: Any
    pretrained: Callable[[], Variables] | None = field(default=None, repr=False, compare=False)
    pin: Callable[[], dict[str, Any]] = field(default=dict, repr=False, compare=False)
    stored: Callable[[ImageFile], np.ndarray] | None = field(default=None, repr=False, compare=False)

    @property
    def feature_shape(self) -> tuple[int, int]:
        """Positions, which are a square grid in row order, and channels."""
        return self.network.feature_shape(self.config.image_size)

    def template(self) -> Variables:
        """The variables' shapes."""
        if self.stored:
            return {}
        return jax.tree.map(lambda leaf: leaf, _shapes(self.network, self.config.image_size))  # a copy

    def initial_variables(self, seed: int = 0) -> Variables:
        """The weights that the config names, on the host. Only random ones depend on the seed."""
        if self.config.weights == "random" or not self.pretrained:
            return _random_like(self.template(), seed)
        mismatch = f"{self.config.weights}: not the weights of a {self.config.name}"
        advice = "Check config.backbone.name and config.backbone.weights."
        try:
            variables = self.pretrained()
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
        top = {f"stage{number}" for number in range(STAGES - stages, STAGES)}
        trainable = {name: stage for name, stage in variables.get("params", {}).items() if name in top}
        if not trainable:
            raise InputError(
                f"The {self.config.name} backbone is not tuned on labels. "
                "Set config.tuning.labels to 'none', or use 'resnet50'."
            )
        rest = {name: stage for name, stage in variables["params"].items() if name not in top}
        return trainable, {**variables, "params": rest}

    def merge(self, trainable: Variables, frozen: Variables) -> Variables:
        return {**frozen, "params": {**frozen["params"], **trainable}}

    def describe(self, features: np.ndarray) -> np.ndarray:
        """One vector for each image, by which to find the most similar."""
        if isinstance(self.network, FrozenVit) and not self.network.frozen_layers:
            return features.mean(2, dtype=np.float32)  # these are grey patches: a thumbnail
        return features.mean(1, dtype=np.float32)


Builder = Callable[[BackboneConfig, Any, Any], Backbone]  # from the config, its own options, and the compute type

_BACKBONES = Registry[Builder]("backbone", BackboneConfig, ("cmas_jax.models.backbones",))
register_backbone = _BACKBONES.register


def build_backbone(config: BackboneConfig, dtype: str = "float32") -> Backbone:
    """Reads no file."""
    build = _BACKBONES.find(config.name)
    if config.head_classes and not config.head_components:
        raise InputError("config.backbone.head_classes needs a head. Set config.backbone.head_components too.")
    if config.reader and config.head_components:
        raise InputError("The reader replaces the head. Set config.backbone.head_components and head_classes to 0.")
    backbone = build(config, options_of("backbone", config.name, config.options), jnp.dtype(dtype))
    if config.weights != "random" and not backbone.pretrained:
        raise InputError(
            f"The {config.name!r} backbone has no pretrained weights. Set config.backbone.weights to 'random'."
        )
    return backbone


@functools.cache
def _shapes(network: Any, size: int) -> Variables:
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


def backbone_of(run: Run) -> Backbone:
    return build_backbone(run.config.backbone, run.config.runtime.dtype)


def to_images(
    pixels: UInt8[Array, "n side side"], size: int, augment_keys: Key[Array, " n"] | None = None
) -> Float[Array, "n size size"]:
    """Grey levels from 0 to 1."""
    images = jax.image.resize(jnp.asarray(pixels, jnp.float32) / 255, (len(pixels), size, size), "bilinear")
    return images if augment_keys is None else jax.vmap(_augment)(images, augment_keys)


def _augment(image: Float[Array, "size size"], key: Key[Array, ""]) -> Float[Array, "size size"]:
    """Never a flip: reports name sides."""
    zoom, down, across, turn, brightness, contrast = jax.random.uniform(key, (6,), minval=-1, maxval=1)
    crop = 1 - (1 - _SMALLEST_CROP) * jnp.abs(zoom)
    middle = (len(image) - 1) / 2
    offsets = (jnp.arange(len(image)) - middle) * crop
    cos, sin = jnp.cos(_MOST_ROTATION * turn), jnp.sin(_MOST_ROTATION * turn)
    rows = cos * offsets[:, None] - sin * offsets + middle * (1 + (1 - crop) * down)
    columns = sin * offsets[:, None] + cos * offsets + middle * (1 + (1 - crop) * across)
    image = _interpolated(image, jnp.stack([rows, columns]))
    return jnp.clip((image - 0.5) * (1 + _MOST_CONTRAST * contrast) + 0.5 + _MOST_BRIGHTNESS * brightness, 0, 1)


def _interpolated(image: Float[Array, "size size"], places: Float[Array, "2 size size"]) -> Float[Array, "size size"]:
    """Bilinear, with one gather. `map_coordinates` makes four, which took two fifths of a small network's step."""
    size, places = len(image), places.clip(0, len(image) - 1)
    corner = jnp.minimum(places.astype(jnp.int32), size - 2)
    down, across = places - corner
    squares = jnp.stack([image[:-1, :-1], image[:-1, 1:], image[1:, :-1], image[1:, 1:]], -1).reshape(-1, 4)
    near = squares.at[corner[0] * (size - 1) + corner[1]].get(mode="promise_in_bounds", wrap_negative_indices=False)
    top, bottom = (near[..., n] + across * (near[..., n + 1] - near[..., n]) for n in (0, 2))
    return top + down * (bottom - top)
