"""The image encoder, and how it is tuned before it is frozen."""

from dataclasses import dataclass

from cmas_jax.config.setting import setting


@dataclass(frozen=True)
class BackboneConfig:
    name: str = setting("resnet50", "the architecture", choices=("resnet50", "vit_base", "tiny"))
    weights: str = setting("imagenet", "'imagenet' (downloaded once), a model hub id, a folder, or 'random'")
    image_size: int = setting(224, "the side of the image that the backbone sees", low=32, high=1024)
    frozen_layers: int = setting(0, "ViT layers that are frozen and cached; the model trains the rest", low=0, high=12)
    head_components: int = setting(0, "if above 0, a fitted head keeps this many components of each region", low=0)
    head_classes: int = setting(0, "and adds a probe's scores for this many of the commonest findings", low=0)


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
