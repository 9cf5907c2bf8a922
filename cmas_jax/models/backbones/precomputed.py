"""Features that another program computed, as one .npy file for each image.

A file is named for the SHA-256 of its image file, and never for a path. So it cannot be taken for that of another
image of the same name, nor outlive a change to its image.
"""

import dataclasses
import hashlib
import logging
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from cmas_jax.config.schema import BackboneConfig, PrecomputedOptions
from cmas_jax.errors import InputError
from cmas_jax.images.sources import ImageFile, open_image
from cmas_jax.io.files import absolute
from cmas_jax.models.backbones.backbone import Backbone, register_backbone

_logger = logging.getLogger(__name__)

_VARIABLE = "CMAS_JAX_FEATURES"
_NO_FOLDER = f"Name the folder of features files in config.backbone.weights, or in {_VARIABLE}."
_LARGEST = float(np.finfo(np.float16).max)


@dataclasses.dataclass(frozen=True)
class FeatureFiles:
    """Stands where other backbones have their network."""

    folders: tuple[Path, ...]
    shape: tuple[int, int]
    dtype = np.float16

    def feature_shape(self, _: int) -> tuple[int, int]:
        return self.shape

    def read(self, image: ImageFile) -> np.ndarray:
        """Errors leave it to the caller to name the image, as its path may hold a patient's id."""
        path = self._find(image)
        features = _open(path)
        if features.shape != self.shape:
            raise InputError(f"{path} has the shape {features.shape}, but this run's features have {self.shape}.")
        if not np.isfinite(features).all():
            raise InputError(f"{path} holds NaN or infinity. Compute it again.")
        if np.abs(features).max() > _LARGEST:
            raise InputError(f"{path} holds a value past {_LARGEST:.0f}, the limit of float16. Scale the features.")
        return np.array(features, np.float16, order="C")

    def first_shape(self) -> dict[str, Any]:
        """That of the folder's first file, which every other must have too."""
        if not self.folders:
            raise InputError(f"The precomputed backbone has no features. {_NO_FOLDER}")
        if not (path := min(self.folders[0].glob(f"{'[0-9a-f]' * 64}.npy"), default=None)):
            raise InputError(f"{self.folders[0]}: not a folder that holds any SHA256.npy. See docs/images.md.")
        shape = _open(path).shape
        if len(shape) != 2 or not math.prod(shape) or math.isqrt(shape[0]) ** 2 != shape[0]:
            raise InputError(
                f"{path} has the shape {shape}, but needs (positions, channels), where the positions are a square "
                "grid in row order. Leave out a class token."
            )
        _logger.info("The features have %d positions and %d channels, as %s has.", *shape, path)
        return {"positions": shape[0], "channels": shape[1]}

    def _find(self, image: ImageFile) -> Path:
        with open_image(image) as file:
            name = f"{hashlib.sha256(file.read()).hexdigest()}.npy"
        for folder in self.folders:
            if (folder / name).exists():
                return folder / name
        if not self.folders:
            raise InputError(f"its features file is {name}. {_NO_FOLDER}")
        raise InputError(f"its features file, {name}, is not in {' or '.join(map(str, self.folders))}. Compute it.")


def _open(path: Path) -> np.ndarray:
    """Mapped, so that a huge file is refused unread. This never unpickles."""
    try:
        features = np.lib.format.open_memmap(path, "r")
    except Exception as error:  # NumPy passes on whatever its parser of the header raises
        raise InputError(f"{path} is not a whole .npy file of numbers ({error}). Save it with numpy.save.") from error
    if features.dtype.kind != "f":
        raise InputError(f"{path} holds {features.dtype}, and not floating-point numbers.")
    return features


@register_backbone("precomputed", PrecomputedOptions)
def precomputed(config: BackboneConfig, options: PrecomputedOptions, _: Any) -> Backbone:
    """`config.weights` is the folder. An export has the default in its place, as it holds no path."""
    if config.weights == "random":
        raise InputError(f"The precomputed backbone has no random weights. {_NO_FOLDER}")
    own = "" if config.weights == "imagenet" else absolute(config.weights)
    folders = tuple(Path(folder).expanduser() for folder in (own, os.environ.get(_VARIABLE)) if folder)
    files = FeatureFiles(folders, (options.positions, options.channels))
    config = dataclasses.replace(config, weights=own or config.weights)
    return Backbone(config, files, pretrained=dict, pin=files.first_shape, stored=files.read)
