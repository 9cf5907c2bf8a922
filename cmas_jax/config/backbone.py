"""The image encoder, and how it is tuned before it is frozen."""

from dataclasses import dataclass, field, fields

from cmas_jax.config.setting import setting
from cmas_jax.plugins import OPTION_FIELDS, Options


@dataclass(frozen=True)
class BackboneConfig:
    name: str = setting("resnet50", "resnet50, dinov2, vit, vit_base, tiny, precomputed, or a plug-in's backbone")
    weights: str = setting("imagenet", "'imagenet' (the usual ones, downloaded once), a hub id, a folder, or 'random'")
    image_size: int = setting(224, "the side of the image that the backbone sees", low=32, high=1024)
    frozen_layers: int = setting(
        0, "layers whose output is cached. METransformer trains vit_base's others; for dinov2, 0 is all", low=0, high=12
    )
    head_components: int = setting(0, "if above 0, a fitted head keeps this many components of each region", low=0)
    head_classes: int = setting(0, "and adds a probe's scores for this many of the commonest findings", low=0)
    reader: bool = setting(False, "fit a reader of findings and their places, in place of a head")
    options: Options = field(default=(), repr=False)


@dataclass(frozen=True)
class HubOptions:
    revision: str = setting("", "of the model hub's repository; a run records the commit that it used")


@dataclass(frozen=True)
class TransformerOptions(HubOptions):
    """A run records these from the model's config.json. Only random weights take them from the user."""

    width: int = setting(384, "of a token; config.json replaces this and the sizes below", low=1)
    heads: int = setting(6, "of attention", low=1)
    layers: int = setting(12, "all of them frozen", low=1)
    hidden: int = setting(1536, "the width of the feed-forward layer", low=1)
    gated: bool = setting(False, "whether that layer is SwiGLU")
    patch: int = setting(14, "the side of a patch", low=1)
    epsilon: float = setting(1e-6, "of layer normalisation", low=0)


@dataclass(frozen=True)
class PrecomputedOptions:
    positions: int = setting(49, "of an image's features; a run records this from the files", low=1)
    channels: int = setting(2048, "and this too", low=1)


# Registering a backbone adds its options too, but that imports JAX, which a config must not wait for.
_OWN_OPTIONS = {
    "dinov2": TransformerOptions,
    "vit": TransformerOptions,
    "vit_base": HubOptions,
    "precomputed": PrecomputedOptions,
}
OPTION_FIELDS.update({f"backbone.{name}.{one.name}": one for name, own in _OWN_OPTIONS.items() for one in fields(own)})


@dataclass(frozen=True)
class TuningConfig:
    labels: str = setting(
        "none",
        "what the backbone learns to classify: the training reports' terms, their tags, or ChestX-ray14's labels",
        choices=("none", "terms", "tags", "chestxray14"),
    )
    table: str = setting("", "ChestX-ray14's Data_Entry table")
    images: str = setting("", "ChestX-ray14's images. Empty means beside the table")
    stages: int = setting(2, "how many stages to tune, counted from the top; 5 includes the stem", low=1, high=5)
    augment: bool = setting(True, "random crop, rotation, brightness and contrast; never a flip, as sides matter")
    epochs: int = setting(5, "passes over the tuning images", low=1)
    batch_size: int = setting(16, "studies in a step, over all devices", low=1)
    learning_rate: float = setting(1e-4, "Adam's peak rate, which then falls along a cosine", low=0)
