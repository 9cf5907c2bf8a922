"""Warns, from the pixels alone, when an image is unlike the training images.

Thumbnails are modelled by probabilistic PCA, and an image is unfamiliar when its Mahalanobis distance is greater
than that of nearly all held-out training images.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace

import numpy as np
from PIL import Image

from cmas_jax.errors import InputError

FORMAT_VERSION = 1

_SIDE = 16
_MOST_COMPONENTS = 8
_IMAGES_PER_COMPONENT = 25  # so that no component is one patient's image
_FOLDS = 5
_FAMILIAR_SHARE = 0.985
_PAST_MEDIAN, _SHORT_OF_NOISE = 1.7, 0.85
_LEAST_VARIANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Familiarity:
    mean: np.ndarray  # [pixels]
    components: np.ndarray  # [components, pixels]
    variances: np.ndarray  # [components + 1]: along each component, then along every other direction
    limit: np.ndarray  # [], the greatest familiar distance

    @classmethod
    def fit(cls, images: Iterable[np.ndarray]) -> "Familiarity":
        """Keeps 2 kB of each image while it fits. With under five distinct images, only blank ones are warned of."""
        thumbnails = np.unique(np.reshape([_thumbnail(image) for image in images], (-1, _SIDE**2)), axis=0)
        thumbnails = thumbnails[thumbnails.any(axis=1)]
        if len(thumbnails) < _FOLDS:
            return cls(np.zeros(_SIDE**2), np.zeros((0, _SIDE**2)), np.ones(1), np.array(np.inf))
        count = min(_MOST_COMPONENTS, len(thumbnails) // _IMAGES_PER_COMPONENT)
        held_out = np.concatenate(
            [
                cls._gaussian(np.delete(thumbnails, fold, axis=0), count)._distance(thumbnails[fold])
                for fold in (slice(first, None, _FOLDS) for first in range(_FOLDS))
            ]
        )
        model = cls._gaussian(thumbnails, count)
        of_noise = np.sqrt(model._distance(np.zeros(_SIDE**2)) ** 2 + 1 / model.variances[-1])
        # The tail of a few images says little, so the limit has a floor: well past the median, but short of noise.
        floor = min(_PAST_MEDIAN * np.median(held_out), _SHORT_OF_NOISE * of_noise)
        return replace(model, limit=np.array(max(np.quantile(held_out, _FAMILIAR_SHARE), floor)))

    def warning(self, image: np.ndarray) -> str | None:
        """What is wrong with an image from `read_image`, or None. No warning does not prove that it is a chest."""
        thumbnail = _thumbnail(image)
        if not thumbnail.any():
            return "The image is blank. Its report means nothing."
        if self._distance(thumbnail) <= self.limit:
            return None
        if self._distance(-thumbnail) <= self.limit:
            return "The image is unlike the training images, and looks inverted. Its report may mean nothing."
        return "The image is unlike the training images. Its report may mean nothing."

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"format": np.array(FORMAT_VERSION), **asdict(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Familiarity":
        names = [field.name for field in fields(cls)]
        if not all(name in arrays for name in ("format", *names)) or arrays["format"] != FORMAT_VERSION:
            raise InputError(
                "The run's statistics of its training images are damaged, or of another format. "
                "Use the version of cmas-jax that trained it."
            )
        return cls(*(np.asarray(arrays[name]) for name in names))

    @classmethod
    def _gaussian(cls, thumbnails: np.ndarray, count: int) -> "Familiarity":
        mean = thumbnails.mean(axis=0)
        ascending, directions = np.linalg.eigh(np.cov(thumbnails, rowvar=False))
        variances = np.append(ascending[::-1][:count], ascending[::-1][count:].mean())
        return cls(mean, directions.T[::-1][:count].copy(), variances.clip(_LEAST_VARIANCE), np.array(np.inf))

    def _distance(self, thumbnails: np.ndarray) -> np.ndarray:
        centred = thumbnails - self.mean
        along = centred @ self.components.T
        rest = centred - along @ self.components
        return np.sqrt((along**2 / self.variances[:-1]).sum(axis=-1) + (rest**2).sum(axis=-1) / self.variances[-1])


def _thumbnail(image: np.ndarray) -> np.ndarray:
    """Of mean 0 and length 1, so that exposure does not count. All zeros for a blank image."""
    small = Image.fromarray(image.astype(np.float32)).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    pixels = np.asarray(small, np.float64).ravel()
    centred = pixels - pixels.mean()
    return centred / np.linalg.norm(centred) if np.ptp(pixels) > 0.01 else np.zeros_like(pixels)
